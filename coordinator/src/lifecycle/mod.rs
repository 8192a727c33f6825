//! The cluster as a whole: the spec's `kubernetes` section and its `apiServices`.
//!
//! What changes a node is in its config, and goes through the planner and the trial like all else. A new
//! key or a renewal becomes such a change by a revision that Drover makes itself. The rest is here:
//! [`decide`] says what is due, and [`chores`] and [`upkeep`] do it.

mod access;
pub mod chores;
pub mod decide;
mod encryption;
mod objects;
pub mod review;
mod shrink;
mod snapshot_keys;
mod snapshots;
pub mod upkeep;

use std::collections::BTreeSet;

use drover_engine::Time;
use drover_engine::message::Kubelet;
use drover_proto::v1::cluster_errand::Task;
use drover_proto::v1::{self, errand};
use drover_spec::kubernetes::Kubernetes;
use drover_spec::{Cluster, Digest};
use serde::{Deserialize, Serialize};

pub use self::snapshot_keys::SNAPSHOT_KEYS;
use crate::fleet::{Batch, Fleet, Node};
use crate::kubernetes::objects::ObjectName;
use crate::{Coordinator, Error};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// Stored before it runs `kubeadm init`, so that no second node ever does.
    pub founder: Option<String>,
    /// The coordinator has had credentials of its own for it.
    pub exists: bool,
    pub renewal: u64,
    pub renewed: Time,
    pub last_snapshot: Option<Time>,
    /// The version of the keyring after which every Secret was written again.
    pub rewritten: u64,
    /// Of the objects that were last applied in full.
    pub applied: Option<Digest>,
    /// Those that Drover may have made.
    pub objects: BTreeSet<ObjectName>,
    /// The APIServices among them that came with an add-on.
    pub of_addons: BTreeSet<ObjectName>,
    pub proxy_fields: BTreeSet<String>,
    /// Stored before a snapshot is restored, since this coordinator may not see the end of that.
    pub restoring: bool,
    /// When the last backup with the vault's key was taken.
    pub backed_up: Time,
}

impl Record {
    /// However it ended, what Drover has done in the cluster since the snapshot may be gone.
    pub fn end_restore(&mut self) {
        if std::mem::take(&mut self.restoring) {
            (self.applied, self.rewritten) = (None, 0);
        }
    }
}

/// What the executor's last pass found, and how the work on it goes.
#[derive(Default)]
pub struct State {
    pub record: Record,
    pub turn: decide::Turn,
    pub chore: Option<decide::Chore>,
    /// With the revision that it is about.
    pub failure: Option<(u64, String)>,
    pub upkeep_failure: Option<String>,
    /// The newest scheduled snapshot, and when it was first tried.
    pub owed_snapshot: Option<(String, Time)>,
    pub api_services: Vec<v1::ApiServiceStatus>,
    /// By revision, since add-ons are too large to digest in every pass.
    pub objects_digest: Option<(u64, Digest)>,
    /// The digest and the time of the last backup that was handed out.
    pub last_backup: Option<(Digest, Time)>,
}

impl Node {
    pub fn is_dormant(&self) -> bool {
        self.seen.report().is_some_and(|report| report.kubelet == Kubelet::Dormant)
    }

    /// Its agent is connected, and its kubelet is in a cluster.
    pub fn has_joined(&self) -> bool {
        self.seen.report().is_some() && !self.is_dormant()
    }
}

impl Fleet {
    pub fn section(&self) -> Option<&Kubernetes> {
        self.governing_spec()?.kubernetes.as_ref()
    }

    fn require_section(&self) -> Result<(&Cluster, &Kubernetes), Error> {
        self.governing_spec().map(|it| &**it).zip(self.section()).ok_or(Error::Refused(
            "the spec has no `kubernetes` section; apply one that has".into(),
        ))
    }

    /// The nodes whose confirmed settings are a control plane's, whether or not they have joined.
    pub fn control_planes(&self) -> impl Iterator<Item = (&String, &Node)> {
        let is_one = |node: &Node| {
            self.configs
                .get(&node.record.state.have.config)
                .is_some_and(|it| it.control_plane().is_some())
        };
        self.nodes.iter().filter(move |(_, node)| is_one(node))
    }

    /// Names a control plane that is out of Drover's reach, and so cannot get what it `needs`.
    fn unmanaged_obstacle(&self, needs: &str, is_managed: impl Fn(&str) -> bool) -> Option<String> {
        let (name, _) = self.cluster.as_ref()?.nodes.iter().find(|(name, node)| {
            node.labels.contains_key(crate::kubernetes::CONTROL_PLANE_LABEL) && !is_managed(name)
        })?;
        Some(format!(
            "every control plane needs {needs}; enroll {name} in a control-plane pool, or delete its Node"
        ))
    }

    /// An API server that Drover cannot give the keys could read no Secret.
    fn obstacle_to_encryption(&self, is_managed: impl Fn(&str) -> bool) -> Option<String> {
        self.unmanaged_obstacle("the keys that encrypt Secrets", is_managed)
    }

    /// Those that can be asked for something, the healthy ones first.
    fn working_control_planes(&self) -> Vec<String> {
        let mut found: Vec<_> =
            self.control_planes().filter(|(_, node)| node.has_joined()).collect();
        found.sort_by_key(|(_, node)| {
            (!node.seen.health().is_available(), node.record.state.job().is_some())
        });
        found.into_iter().map(|(name, _)| name.clone()).collect()
    }
}

impl Coordinator {
    pub(crate) async fn ask(&self, node: &str, task: Task) -> Result<v1::ErrandResult, Error> {
        let snapshot_keys = match task {
            // A snapshot on the node needs none, and an upload without them fails.
            Task::TakeSnapshot(_) | Task::FetchSnapshot(_) => {
                self.snapshot_keys().await.unwrap_or_default()
            }
            _ => String::new(),
        };
        self.errand(
            node,
            errand::Task::Cluster(v1::ClusterErrand { task: Some(task), snapshot_keys }),
        )
        .await
    }

    /// The answer of the first control plane that can give one, other than `except`.
    pub(crate) async fn ask_any(
        &self,
        except: &str,
        task: Task,
    ) -> Result<(String, v1::ErrandResult), Error> {
        let names = self.fleet.lock().await.working_control_planes();
        let mut last = Error::Refused("no control plane is connected".into());
        for name in names.into_iter().filter(|name| name != except) {
            match self.ask(&name, task.clone()).await {
                Ok(answer) => return Ok((name, answer)),
                Err(error) => last = error,
            }
        }
        Err(last)
    }

    pub(crate) async fn record(
        &self,
        mut batch: Batch,
        change: impl FnOnce(&mut Record),
    ) -> Result<(), Error> {
        let mut fleet = self.fleet.lock().await;
        change(batch.lifecycle.insert(fleet.lifecycle.record.clone()));
        fleet.commit(batch).await?;
        self.wake.notify_one();
        Ok(())
    }
}
