//! The cluster as a whole: the spec's `kubernetes` section and its `apiServices`.
//!
//! What changes a node is in its config, and goes through the planner and the trial like all else. A new
//! key or a renewal becomes such a change by a revision that Drover makes itself. Joins, resets, snapshots
//! and restores are operations. The rest is here: [`decide`] says what is due, and [`chores`] and [`upkeep`] do it.

mod access;
pub mod chores;
pub mod decide;
mod encryption;
mod objects;
pub mod review;
mod snapshot_keys;
pub mod snapshots;
pub mod upkeep;

use std::collections::BTreeSet;

use drover_engine::Time;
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
    /// The first expiry when that renewal began.
    pub renewed_before: Option<Time>,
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
    /// Format 1's mark of a restore that was cut short. It is only read.
    #[serde(skip_serializing)]
    pub restoring: bool,
    /// When the last backup with the vault's key was taken.
    pub backed_up: Time,
}

impl Record {
    /// What Drover has done in the cluster since the snapshot may be gone, and is done again.
    pub fn forget_what_a_restore_undoes(&mut self) {
        self.applied = None;
        self.rewritten = 0;
    }
}

/// What the executor's last pass found, and how the work on it goes.
#[derive(Default)]
pub struct State {
    pub record: Record,
    pub chore: Option<decide::Chore>,
    /// With the revision that it is about.
    pub failure: Option<(u64, String)>,
    pub renewal_failure: Option<String>,
    pub api_services: Vec<v1::ApiServiceStatus>,
    /// By revision, since add-ons are too large to digest in every pass.
    pub objects_digest: Option<(u64, Digest)>,
    /// The digest and the time of the last backup that was handed out.
    pub last_backup: Option<(Digest, Time)>,
}

impl Fleet {
    pub fn section(&self) -> Option<&Kubernetes> {
        self.governing_spec()?.kubernetes.as_ref()
    }

    pub fn require_section(&self) -> Result<(&Cluster, &Kubernetes), Error> {
        self.governing_spec().map(|it| &**it).zip(self.section()).ok_or(Error::Refused(
            "the spec has no `kubernetes` section; apply one that has".into(),
        ))
    }

    /// Its confirmed settings are a control plane's, whether or not it has joined.
    pub fn is_control_plane(&self, node: &Node) -> bool {
        let config = self.configs.get(&node.record.state.have.config);
        config.is_some_and(|it| it.control_plane().is_some())
    }

    pub fn control_planes(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.nodes.iter().filter(|(_, node)| self.is_control_plane(node))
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
    pub fn working_control_planes(&self) -> Vec<String> {
        let mut found: Vec<_> =
            self.control_planes().filter(|(_, node)| node.seen.has_joined()).collect();
        found.sort_by_key(|(_, node)| {
            (!node.seen.health().is_available(), node.record.state.job().is_some())
        });
        found.into_iter().map(|(name, _)| name.clone()).collect()
    }
}

impl Coordinator {
    pub(crate) async fn ask(&self, node: &str, task: Task) -> Result<v1::ErrandResult, Error> {
        self.ask_once(node, "", task).await
    }

    /// See [`Coordinator::errand_once`].
    pub(crate) async fn ask_once(
        &self,
        node: &str,
        key: &str,
        task: Task,
    ) -> Result<v1::ErrandResult, Error> {
        let snapshot_keys = match task {
            // A snapshot on the node needs none, and an upload without them fails.
            Task::TakeSnapshot(_) | Task::FetchSnapshot(_) => {
                self.snapshot_keys().await.unwrap_or_default()
            }
            _ => String::new(),
        };
        self.errand_once(
            node,
            key,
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
