//! The coordinator: holds the spec, and orders rollouts.
//!
//! Start at [`serve`]. While this process leads, all state is one `Fleet` behind a lock. The API and the Kubernetes watch write
//! what they see into it and wake the executor, which runs the planner, stores its decision, and
//! only then acts on it.

mod api;
mod assess;
pub mod backup;
mod boot;
mod describe;
mod doctor;
mod enroll;
mod ephemeral;
mod errand;
mod error;
mod executor;
mod fleet;
mod folder;
mod history;
mod kubernetes;
mod lifecycle;
mod listener;
mod metrics;
mod operations;
mod pki;
mod plan;
mod proof;
mod provision;
mod retry;
mod roll;
mod secrets;
mod server;
mod steer;
mod storage;
pub mod store;
mod tokens;
mod trust;
mod vault;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use boot::BootOptions;
pub use error::Error;
pub use secrets::MAX_SECRET_BYTES;
pub use server::{Options, serve};
use tokio::sync::{Mutex, Notify, Semaphore, SetOnce, watch};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// One term of leadership. The next one starts from the store alone.
struct Coordinator {
    fleet: Mutex<fleet::Fleet>,
    store: Arc<dyn store::Store>,
    ended: AtomicBool,
    /// Shared with the listener, which outlives terms.
    authority: watch::Sender<Arc<pki::Authority>>,
    /// From the start, or once the cluster of a `kubernetes` section has given it credentials.
    kubernetes: SetOnce<Arc<kubernetes::Kubernetes>>,
    vault: Arc<vault::Vault>,
    /// Asks the executor to run the planner.
    wake: Notify,
    /// Tells watchers that it has.
    ticked: watch::Sender<()>,
    /// Marks each time that the Kubernetes API is lost from sight.
    api_outages: watch::Sender<()>,
    /// Bounds the handshakes that the proof asks for, so that it cannot fail by its own load.
    new_connections: Semaphore,
    enrollment_failures: Mutex<enroll::Failures>,
    site: Arc<boot::Site>,
}

impl Coordinator {
    /// The store fences its own writes. Whatever acts anywhere else asks this first.
    fn is_leading(&self) -> bool {
        !self.ended.load(Ordering::SeqCst) && self.store.is_leading()
    }

    async fn note(&self, actor: &str, node: &str, message: &str) -> Result<(), Error> {
        let mut batch = fleet::Batch::default();
        batch.note(actor, node, message);
        Ok(self.fleet.lock().await.commit(batch).await?)
    }

    /// Looks after each pass of the executor. Returns whether it came to hold in time.
    async fn until(&self, patience: Duration, holds: impl Fn(&fleet::Fleet) -> bool) -> bool {
        let mut ticked = self.ticked.subscribe();
        let wait = async {
            while !holds(&*self.fleet.lock().await) {
                drop(ticked.changed().await);
            }
        };
        tokio::time::timeout(patience, wait).await.is_ok()
    }

    fn authority(&self) -> Arc<pki::Authority> {
        self.authority.borrow().clone()
    }
}
