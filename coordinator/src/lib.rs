//! The coordinator: holds the spec, and orders rollouts.
//!
//! Start at [`serve`]. All state is one `Fleet` behind a lock. The API and the Kubernetes watch write
//! what they see into it and wake the executor, which runs the planner, stores its decision, and
//! only then acts on it.

mod api;
mod assess;
mod enroll;
mod error;
mod executor;
mod fleet;
mod kubernetes;
mod pki;
mod plan;
mod server;
mod steer;
pub mod store;

use tokio::sync::{Mutex, Notify, watch};

pub use api::access::{ACCESS, Access};
pub use error::Error;
pub use server::{Options, serve};

struct Coordinator {
    fleet: Mutex<fleet::Fleet>,
    authority: pki::Authority,
    kubernetes: Option<kubernetes::Kubernetes>,
    /// Asks the executor to run the planner.
    wake: Notify,
    /// Tells watchers that it has.
    ticked: watch::Sender<()>,
    enrollment_failures: Mutex<enroll::Failures>,
}
