//! The names of the snapshots of the cluster's etcd, and where each is.

use std::collections::BTreeMap;

use drover_proto::text::one_line;
use drover_proto::v1::cluster_errand::Task;
use drover_proto::v1::{self, Ping};
use futures::future::join_all;

use super::Coordinator;
use crate::error::Error;

pub const SCHEDULED: &str = "scheduled";

pub fn named(kind: &str) -> String {
    format!("{kind}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"))
}

impl Coordinator {
    pub async fn list_snapshots(&self) -> Result<v1::SnapshotList, Error> {
        let fleet = self.fleet.read().await;
        fleet.require_section()?;
        let planes: Vec<_> = fleet.control_planes().map(|(name, _)| name.clone()).collect();
        // Before a rebuild, there are only blank ones.
        let working = Some(fleet.working_control_planes()).filter(|it| !it.is_empty());
        drop(fleet);
        let on_nodes =
            join_all(planes.iter().map(|node| self.ask(node, Task::ListSnapshots(Ping {})))).await;
        let in_bucket =
            self.ask_among(working.unwrap_or(planes.clone()), Task::ListBucket(Ping {}));
        let in_bucket = in_bucket.await.map(|(_, answer)| answer);
        let mut all = BTreeMap::new();
        let mut warnings = Vec::new();
        for (place, answer) in planes.into_iter().zip(on_nodes).chain([("s3".into(), in_bucket)]) {
            let found =
                answer.map_err(|error| warnings.push(error.to_string())).unwrap_or_default();
            for snapshot in found.snapshots {
                let blank =
                    v1::Snapshot { name: one_line(&snapshot.name), places: Vec::new(), ..snapshot };
                all.entry(blank.name.clone()).or_insert(blank).places.push(place.clone());
            }
        }
        let mut snapshots: Vec<_> = all.into_values().collect();
        snapshots.sort_by(|a, b| a.time.cmp(&b.time));
        Ok(v1::SnapshotList { snapshots, warnings })
    }
}
