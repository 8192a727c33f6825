//! The cluster spec: read it, check it, resolve it per node and compare the results. No I/O.

mod config;
mod digest;
mod disruption;
mod mount;
pub mod names;
mod policy;
pub mod quantity;
mod setting;
mod taint;
mod text;
mod window;

pub use config::{KubeletSettings, NodeConfig};
pub use digest::{Digest, DigestError};
pub use disruption::{Disruption, Rule};
pub use mount::{Mount, MountSource};
pub use policy::{DrainPolicy, Gate, MaxUnavailable, OnFailure, RolloutPolicy, WorkloadKind};
pub use taint::{Taint, TaintEffect, TaintError};
pub use window::Window;
