//! What the `drover` command and the Terraform provider share: finding the coordinator, reading a spec's files, and
//! making sense of a plan and of a rollout.

pub mod config;
pub mod connection;
pub mod failure;
mod helm;
pub mod plan_text;
pub mod planning;
pub mod rollout;
pub mod spec_files;
