//! The coordinator's view of the cluster.

use std::time::{Duration, Instant};

use drover_proto::v1;
use drover_proto::v1::errand::Task;
use futures::{FutureExt, StreamExt};

use super::Coordinator;
use super::errand::CONCURRENT_LOOKS;
use crate::kubernetes::cache::Cache;
use crate::kubernetes::describe;
use crate::kubernetes::surroundings::{daemon_sets, ranges};
use crate::kubernetes::volumes::NOT_LISTED_YET;
use crate::state::reservations::LOOK_PATIENCE;

/// For a request that comes just after the coordinator or an API server has started.
pub const VIEW_PATIENCE: Duration = Duration::from_secs(15);
/// While a list is under way. The API server lets none take longer.
const READING_PATIENCE: Duration = Duration::from_secs(300);

impl Coordinator {
    /// What cannot be read stays as it was last seen.
    pub(crate) async fn look_around(&self) {
        let Some(kubernetes) = self.kubernetes.get() else { return };
        let (sets, ranges) = tokio::join!(daemon_sets(kubernetes), ranges(kubernetes));
        let mut fleet = self.fleet.lock().await;
        let Some(known) = fleet.surroundings_mut() else {
            return;
        };
        known.error = sets.map(|sets| known.daemon_sets = sets).err().map(|it| describe(&it));
        known.ranges = ranges.unwrap_or_else(|| std::mem::take(&mut known.ranges));
    }

    /// Gives the view of the cluster time to fill. The caller finds out whether it has.
    pub(crate) async fn await_view(&self, patience: Duration) {
        let is_filling = |cache: &Cache| {
            cache.outage().is_some()
                || cache.volumes.as_ref().is_err_and(|why| why == NOT_LISTED_YET)
        };
        let began = Instant::now();
        while !self.until(patience, |fleet| !fleet.cluster().is_some_and(is_filling)).await {
            let is_reading = self.fleet.read().await.cluster().is_some_and(Cache::is_reading);
            if !is_reading || began.elapsed() > READING_PATIENCE {
                return;
            }
        }
    }

    /// A disk that was attached a moment ago is not in any node's facts yet.
    pub(crate) async fn look_at_all_disks(&self) {
        let fleet = self.fleet.read().await;
        let names: Vec<_> = fleet
            .nodes()
            .iter()
            .filter(|(_, it)| it.has_current_agent())
            .map(|it| it.0.clone())
            .collect();
        drop(fleet);
        let look = |name: String| async move {
            if let Ok(answer) = self.errand(&name, Task::TellDisks(v1::Ping {})).await
                && let Some(node) = self.fleet.lock().await.node_mut(&name)
            {
                node.see_disks(answer.hardware);
            }
        };
        let all = futures::stream::iter(names).for_each_concurrent(CONCURRENT_LOOKS, look).boxed();
        drop(tokio::join!(
            tokio::time::timeout(LOOK_PATIENCE, all),
            self.await_view(VIEW_PATIENCE)
        ));
    }
}
