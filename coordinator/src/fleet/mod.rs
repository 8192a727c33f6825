//! Everything that the coordinator knows: what it has stored, and what it sees now.

pub mod allowance;
mod goal;
mod load;
mod node;
mod operations;
mod persist;
pub mod records;
mod views;
mod volumes;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use drover_engine::Time;
use drover_engine::planner::{self, Labels, Management, Rollout, Wait};
use drover_proto::{now, v1};
use drover_spec::{Cluster, Digest, NodeConfig};
pub use goal::policy_of;
pub use goal::{Goal, Resolver};
pub use load::peek;
pub use node::{Answer, Joining, Node, Session};
pub use operations::call_off_reboot;
pub use persist::{AUTHORITY, Batch, LIFECYCLE, META, SECRETS, TOKENS};
use records::{FormerNode, Meta, NodeRecord, Revision, TokenRecord};
pub use views::is_in_sync;
use volumes::Standing;

use crate::Error;
use crate::boot::{Lobby, Machine};
use crate::kubernetes::cache::Cache;
use crate::kubernetes::ownership::{self, Patch, Wanted};
use crate::store::Store;

/// The actor of events that no person caused.
pub const DROVER: &str = "drover";

pub struct Fleet {
    store: Arc<dyn Store>,
    pub meta: Meta,
    /// Revision 0, already done, until the first apply.
    pub rollout: Rollout,
    pub revisions: BTreeMap<u64, Revision>,
    /// The rollout's revision and its fallback.
    pub specs: HashMap<u64, Arc<Cluster>>,
    pub configs: HashMap<Digest, Arc<NodeConfig>>,
    stored_configs: HashSet<Digest>,
    pub nodes: BTreeMap<String, Node>,
    pub operations: operations::Operations,
    pub former: BTreeMap<String, FormerNode>,
    pub tokens: HashMap<Digest, TokenRecord>,
    pub machines: BTreeMap<String, Machine>,
    pub lobby: Lobby,
    pub events: VecDeque<v1::Event>,
    pub secrets: crate::secrets::Secrets,
    /// Why this coordinator cannot read them.
    pub secrets_fault: Option<String>,
    /// The CA's key is stored sealed.
    pub seals_trust: bool,
    /// Other coordinators may use the store.
    pub is_shared: bool,
    /// Which coordinators cannot open the vault.
    pub roll_warning: Option<String>,
    /// `None` without Kubernetes access.
    pub cluster: Option<Cache>,
    pub lifecycle: crate::lifecycle::State,
    pub awake_since: Time,
    pub headline: Option<(String, Wait)>,
    /// Why the executor cannot store its decisions.
    pub trouble: Option<String>,
}

impl Fleet {
    pub fn node(&self, name: &str) -> Result<&Node, Error> {
        self.nodes.get(name).ok_or_else(|| Error::UnknownNode(name.to_owned()))
    }

    /// Every node, if `name` is empty.
    pub fn one_or_all(&self, name: &str) -> Result<Vec<String>, Error> {
        match name {
            "" => Ok(self.nodes.keys().cloned().collect()),
            _ => self.node(name).map(|_| vec![name.to_owned()]),
        }
    }

    /// Every digest in a record or a goal is known, and the empty config needs no entry.
    pub fn config(&self, digest: Digest) -> Arc<NodeConfig> {
        self.configs.get(&digest).cloned().unwrap_or_default()
    }

    pub fn remember(&mut self, config: NodeConfig) -> Digest {
        let digest = config.digest();
        self.configs.entry(digest).or_insert_with(|| Arc::new(config));
        digest
    }

    /// Revokes a node, and keeps what its next enrollment must know.
    pub fn remove(&self, name: &str, batch: &mut Batch) {
        let former = self.nodes.get(name).map(|node| {
            let NodeRecord { key, disks, claims, .. } = node.record.clone();
            FormerNode { key, disks, claims }
        });
        batch.former.push((name.to_owned(), former));
        batch.nodes.push((name.to_owned(), None));
    }

    pub fn on_hold(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.nodes.iter().filter(|(_, node)| node.record.management == Management::Held)
    }

    pub fn last_event(&self) -> u64 {
        self.events.back().map_or(0, |event| event.number)
    }

    /// The spec whose pools and policies apply. Those of a failed revision end with its rollback.
    pub fn governing_spec(&self) -> Option<&Arc<Cluster>> {
        let settled = self.rollout.goal().filter(|_| !self.rollout.is_open());
        settled.and_then(|goal| self.specs.get(&goal)).or(self.specs.get(&self.rollout.revision))
    }

    /// Works out again how a node stands in the cluster. Call it after any change to either.
    pub fn refresh(&mut self, name: &str) {
        let (patch, volumes) = (self.patch_for(name), self.refresh_storage(name));
        let spec = self.governing_spec().cloned();
        let Some(node) = self.nodes.get_mut(name) else { return };
        let info = self.cluster.as_ref().and_then(|cache| cache.node(name));
        node.had_node |= info.is_some();
        let labels = match &patch {
            Some(patch) if !patch.changed.is_empty() => Labels::Behind(node.sync.error.clone()),
            Some(patch) if patch.needs_drain => Labels::NeedDrain,
            _ if node.sync.conflict.is_some() => {
                Labels::Behind(node.sync.conflict.clone().map(|(_, what)| what))
            }
            _ => match volumes {
                Standing::Behind(why) => Labels::Behind(why),
                Standing::InStep => Labels::InSync(node.record.state.have.config),
            },
        };
        node.sync.due = patch.is_some_and(|patch| patch.body.is_some());
        node.seen.cluster = self
            .cluster
            .as_ref()
            .map_or(planner::Cluster::NoAccess, |cache| cache.view(name, labels));
        node.seen.watched_since =
            self.cluster.as_ref().map_or(self.awake_since, |cache| cache.watched_since);
        node.seen.assessment = None;
        node.seen.judge(now());
        let key =
            node.goal.pool_in(spec.as_deref()).and_then(|it| it.rollout.topology_key.as_ref());
        let wanted = node.goal.resolved.and_then(|version| self.configs.get(&version.config));
        node.zone = key
            .and_then(|key| zone_of(key, info.map(|info| &info.labels), wanted))
            .unwrap_or_default();
    }

    pub fn refresh_all(&mut self) {
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            self.refresh(&name);
        }
    }

    /// What the Node lacks. `None` if there is no Node in view.
    pub fn patch_for(&self, name: &str) -> Option<Patch> {
        let (node, info) = (self.nodes.get(name)?, self.cluster.as_ref()?.node(name)?);
        if node.record.management == Management::Held && node.record.state.job().is_none() {
            return None;
        }
        let state = &node.record.state;
        let publishing = node.is_publishing();
        // A reinstalled machine has nothing yet. Its Node keeps its taints until it has caught up.
        let starting_over = state.have.revision == 0
            && node.goal.want.is_some_and(|want| want.config != state.have.config);
        let hands_off = node.record.management == Management::Waiting
            || starting_over
            || node.sync.conflict.is_some();
        let config = self.config(state.have.config);
        let config = Some(&*config).filter(|_| publishing || !hands_off);
        Some(ownership::patch(info, &Wanted { config, publishing, cordon: state.cordon }))
    }
}

/// The Node's own label, or else the one that the spec is about to give it.
pub fn zone_of(
    key: &str,
    live: Option<&BTreeMap<String, String>>,
    wanted: Option<&Arc<NodeConfig>>,
) -> Option<String> {
    live.and_then(|labels| labels.get(key))
        .or(wanted.and_then(|config| config.labels.get(key)))
        .cloned()
}

/// The configs that a record refers to, which must be stored with it.
fn configs_of(record: &NodeRecord) -> impl Iterator<Item = Digest> + use<> {
    let had =
        if let Management::Managed { had, .. } = record.management { Some(had) } else { None };
    [Some(record.state.have), record.state.job().map(|job| job.to), had]
        .into_iter()
        .flatten()
        .map(|it| it.config)
}

pub fn timestamp(time: Time) -> String {
    jiff::Timestamp::from_millisecond(time.whole_second().0)
        .map(|time| time.to_string())
        .unwrap_or_default()
}
