//! What operators and enrolling machines ask for. Each command checks, and stores its decision.

pub mod autoscaler;
pub mod backup;
pub mod boot_answers;
pub mod cluster_ca;
pub mod describe;
pub mod disk_keys;
pub mod doctor;
pub mod enroll;
pub mod history;
pub mod install_requests;
mod machines;
pub mod node_actions;
pub mod on_call;
pub mod operations;
mod owners;
pub mod plan;
mod rename;
pub mod secrets;
pub mod steer;
pub mod storage;
pub mod tokens;
pub mod trust;
pub mod user_data;
