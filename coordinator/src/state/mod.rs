//! Everything that the coordinator knows: what it has stored, and what it sees now.
//!
//! No field of the fleet or of a node is open to other modules. What is stored changes by a [`Batch`], and what is observed by a
//! method that refreshes whatever follows from it.

pub mod allowance;
pub mod assess;
pub mod batch;
pub mod certificates;
pub mod cluster;
pub mod disk_history;
pub mod disk_keys;
pub mod due;
pub mod estate;
pub mod etcd_nodes;
pub mod facts;
pub mod goal;
pub mod hearing;
pub mod lifetimes;
pub mod load;
pub mod lock;
pub mod machines;
pub mod node;
mod node_storage;
mod node_tasks;
mod observed;
pub mod operation_batches;
pub mod operations;
mod patches;
pub mod patching;
mod peers;
pub mod persist;
pub mod provision;
pub mod reach;
pub mod records;
pub mod reservations;
pub mod revisions;
pub mod secrets;
pub mod session;
mod sightings;
pub mod steering;
mod storage_work;
pub mod supply;
pub mod supply_views;
pub mod views;
pub mod volumes;
pub mod world;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use drover_engine::Time;
use drover_engine::estate::Made;
use drover_engine::operation::ClusterStep;
use drover_engine::planner::{self, Labels, Management, Rollout, Wait};
use drover_proto::{now, v1};
use drover_spec::{Cluster, Digest, NodeConfig};

use self::batch::Batch;
use self::node::Node;
use self::node_storage::Standing;
use self::operations::Operations;
use self::records::{
    ClusterRecord, FormerNode, Meta, NodeRecord, PoolRecord, Revision, Secrets, TokenRecord,
};
use self::session::Session;
use crate::boot::decide::Machine;
use crate::boot::lobby::Lobby;
use crate::error::Error;
use crate::kubernetes::cache::Cache;
use crate::store::Store;

/// The actor of events that no person caused.
pub const DROVER: &str = "drover";

pub struct Fleet {
    store: Arc<dyn Store>,
    stored: Stored,
    derived: Derived,
    observed: Observed,
    /// Each of these two keeps its own stored, observed and derived parts apart.
    nodes: BTreeMap<String, Node>,
    operations: Operations,
}

/// What the store holds. It changes only once a [`Batch`] is committed.
struct Stored {
    meta: Meta,
    /// Revision 0, already done, until the first apply.
    rollout: Rollout,
    revisions: BTreeMap<u64, Revision>,
    /// The rollout's revision and its fallback.
    specs: HashMap<u64, Arc<Cluster>>,
    configs: HashSet<Digest>,
    former: BTreeMap<String, FormerNode>,
    tokens: HashMap<Digest, TokenRecord>,
    machines: BTreeMap<String, Machine>,
    made: BTreeMap<String, Made>,
    pools: BTreeMap<String, PoolRecord>,
    events: VecDeque<v1::Event>,
    secrets: Secrets,
    cluster_record: ClusterRecord,
    /// The CA's key is sealed.
    seals_trust: bool,
}

/// What this coordinator has seen in its term. The next one sees it afresh.
#[derive(Default)]
struct Observed {
    awake_since: Time,
    cluster: Option<Cache>,
    has_credentials: bool,
    /// With the revision under which it happened.
    credentials_failure: Option<(u64, String)>,
    api_services: Vec<v1::ApiServiceStatus>,
    lobby: Lobby,
    is_shared: bool,
    /// Which coordinators cannot open the vault.
    roll_warning: Option<String>,
    last_backup: Option<(Digest, Time)>,
    last_check: Arc<v1::CheckResult>,
    /// Whom the firewalls were last told to admit.
    peers: Option<Arc<v1::Peers>>,
    /// By pool, the machines that its driver lists and Drover does not know, or why there is no list.
    strangers: BTreeMap<String, Result<Vec<String>, String>>,
}

/// What follows from the other two.
#[derive(Default)]
struct Derived {
    configs: HashMap<Digest, Arc<NodeConfig>>,
    /// By revision, since add-ons are too large to digest in every pass.
    objects_digest: Option<(u64, Option<Digest>)>,
    pass: Pass,
    /// Why the executor cannot store its decisions.
    trouble: Option<String>,
    /// Why ill nodes are not being repaired.
    unrepaired: Vec<String>,
}

/// What the executor's last pass found.
#[derive(Default)]
pub struct Pass {
    /// The one wait that holds up the others, and its node.
    pub headline: Option<(String, Wait)>,
    /// Why this coordinator cannot read the secrets.
    pub secrets_fault: Option<String>,
    pub needs_credentials: bool,
    pub cluster_step: Option<ClusterStep>,
}

impl Fleet {
    pub fn meta(&self) -> &Meta {
        &self.stored.meta
    }

    pub fn rollout(&self) -> &Rollout {
        &self.stored.rollout
    }

    pub fn revisions(&self) -> &BTreeMap<u64, Revision> {
        &self.stored.revisions
    }

    pub fn specs(&self) -> &HashMap<u64, Arc<Cluster>> {
        &self.stored.specs
    }

    pub fn former(&self) -> &BTreeMap<String, FormerNode> {
        &self.stored.former
    }

    pub fn tokens(&self) -> &HashMap<Digest, TokenRecord> {
        &self.stored.tokens
    }

    pub fn machines(&self) -> &BTreeMap<String, Machine> {
        &self.stored.machines
    }

    pub fn made(&self) -> &BTreeMap<String, Made> {
        &self.stored.made
    }

    pub fn pool_record(&self, name: &str) -> Option<&PoolRecord> {
        self.stored.pools.get(name)
    }

    pub fn events(&self) -> &VecDeque<v1::Event> {
        &self.stored.events
    }

    pub fn secrets(&self) -> &Secrets {
        &self.stored.secrets
    }

    pub fn cluster_record(&self) -> &ClusterRecord {
        &self.stored.cluster_record
    }

    pub fn seals_trust(&self) -> bool {
        self.stored.seals_trust
    }

    pub fn configs(&self) -> &HashMap<Digest, Arc<NodeConfig>> {
        &self.derived.configs
    }

    pub fn pass(&self) -> &Pass {
        &self.derived.pass
    }

    pub fn set_pass(&mut self, pass: Pass) {
        self.derived.pass = pass;
    }

    pub fn trouble(&self) -> Option<&str> {
        self.derived.trouble.as_deref()
    }

    pub fn set_trouble(&mut self, trouble: Option<String>) {
        if let Some(news) = trouble.as_deref().filter(|it| self.trouble() != Some(it)) {
            log::error!("{news}");
        }
        self.derived.trouble = trouble;
    }

    pub fn nodes(&self) -> &BTreeMap<String, Node> {
        &self.nodes
    }

    /// Nodes come and go only by a [`Batch`].
    pub fn nodes_mut(&mut self) -> impl Iterator<Item = (&String, &mut Node)> {
        self.nodes.iter_mut()
    }

    pub fn node_mut(&mut self, name: &str) -> Option<&mut Node> {
        self.nodes.get_mut(name)
    }

    /// `None` while the node's agent is offline.
    pub fn session_mut(&mut self, name: &str) -> Option<&mut Session> {
        self.nodes.get_mut(name)?.session_mut()
    }

    pub fn operations(&self) -> &Operations {
        &self.operations
    }

    pub fn operations_mut(&mut self) -> &mut Operations {
        &mut self.operations
    }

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
        self.configs().get(&digest).cloned().unwrap_or_default()
    }

    pub fn remember(&mut self, config: NodeConfig) -> Digest {
        let digest = config.digest();
        self.derived.configs.entry(digest).or_insert_with(|| Arc::new(config));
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
        self.events().back().map_or(0, |event| event.number)
    }

    /// The spec whose pools and policies apply. Those of a failed revision end with its rollback.
    pub fn governing_spec(&self) -> Option<&Arc<Cluster>> {
        let settled = self.rollout().goal().filter(|_| !self.rollout().is_open());
        settled
            .and_then(|goal| self.specs().get(&goal))
            .or(self.specs().get(&self.rollout().revision))
    }

    /// Works out again how a node stands in the cluster. Call it after any change to either.
    fn refresh(&mut self, name: &str) {
        let patch = self.patch_for(name);
        let volumes = self.refresh_storage(name);
        let spec = self.governing_spec().cloned();
        let Some(node) = self.nodes.get_mut(name) else { return };
        let info = self.observed.cluster.as_ref().and_then(|cache| cache.node(name));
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
            .observed
            .cluster
            .as_ref()
            .map_or(planner::KubeView::NoAccess, |cache| cache.view(name, labels));
        node.seen.watched_since = self
            .observed
            .cluster
            .as_ref()
            .map_or(self.observed.awake_since, |cache| cache.watched_since);
        if let Some(cache) = &self.observed.cluster {
            node.seen.etcd = cache.etcd_pod(name);
        }
        node.seen.assessment = None;
        node.seen.judge(now());
        let key =
            node.goal.pool_in(spec.as_deref()).and_then(|it| it.rollout.topology_key.as_ref());
        let wanted =
            node.goal.resolved.and_then(|version| self.derived.configs.get(&version.config));
        node.zone = key
            .and_then(|key| zone_of(key, info.map(|info| &info.labels), wanted))
            .unwrap_or_default();
    }

    fn refresh_all(&mut self) {
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            self.refresh(&name);
        }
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
