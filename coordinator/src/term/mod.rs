//! One term of leadership, and what both commands and the executor ask of the agents in it.

pub mod access;
pub mod cluster_ca;
pub mod cluster_work;
pub mod control_planes;
pub mod disks;
pub mod driver_calls;
pub mod errand;
pub mod failures;
pub mod refusals;
pub mod snapshot_keys;
pub mod snapshots;
pub mod updates;
pub mod view;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, Notify, Semaphore, SetOnce, watch};

use self::failures::Failures;
use crate::state::lock::FleetLock;
use crate::state::{self, Fleet};
use crate::store::Store;
use crate::trust::{pki, vault};
use crate::{boot, drivers, kubernetes};

/// For a command's effect to show, so that the next command meets it.
const SETTLE_PATIENCE: Duration = Duration::from_secs(15);

/// One term of leadership. The next one starts from the store alone.
pub struct Coordinator {
    pub fleet: FleetLock,
    pub store: Arc<dyn Store>,
    pub ended: AtomicBool,
    /// Shared with the listener, which outlives terms.
    pub authority: watch::Sender<Arc<pki::Authority>>,
    /// From the start, or once the cluster of a `kubernetes` section has given it credentials.
    pub kubernetes: SetOnce<Arc<kubernetes::Kubernetes>>,
    /// The digest of the token in those, if the coordinator fetched it itself.
    pub own_token: SetOnce<drover_spec::Digest>,
    pub credentials_are_stale: Notify,
    pub vault: Arc<vault::Vault>,
    /// Asks the executor to run the planner.
    pub wake: Arc<Notify>,
    /// Tells watchers that it has.
    pub ticked: watch::Sender<()>,
    /// Bounds the handshakes that the proof asks for, so that it cannot fail by its own load.
    pub new_connections: Semaphore,
    pub enrollment_failures: Mutex<Failures>,
    pub refusals: Mutex<refusals::Refusals>,
    pub site: Arc<boot::Site>,
    pub drivers: Arc<drivers::Drivers>,
}

impl Coordinator {
    /// The store fences its own writes. Whatever acts anywhere else asks this first.
    pub fn is_leading(&self) -> bool {
        !self.ended.load(Ordering::SeqCst) && self.store.is_leading()
    }

    /// Looks after each pass of the executor. Returns whether it came to hold in time.
    pub async fn until(&self, patience: Duration, holds: impl Fn(&state::Fleet) -> bool) -> bool {
        let mut ticked = self.ticked.subscribe();
        let wait = async {
            while !holds(&*self.fleet.lock().await) {
                drop(ticked.changed().await);
            }
        };
        tokio::time::timeout(patience, wait).await.is_ok()
    }

    /// Returns whether it came to hold in time.
    pub async fn settle(&self, holds: impl Fn(&Fleet) -> bool) -> bool {
        self.wake.notify_one();
        self.until(SETTLE_PATIENCE, holds).await
    }

    pub fn authority(&self) -> Arc<pki::Authority> {
        self.authority.borrow().clone()
    }
}
