//! What each node should have, given the rollout and the specs. The plan and the executor share it.

use std::collections::HashMap;
use std::sync::Arc;

use drover_engine::message::Version;
use drover_engine::planner::{Goal, Management};
use drover_spec::{Cluster, Digest, NodeConfig, Placement, Pool, RolloutPolicy};

use super::Fleet;
use super::node::Node;
use super::records::NodeRecord;

pub fn policy_of(spec: Option<&Cluster>, pool: Option<usize>) -> RolloutPolicy {
    spec.zip(pool)
        .and_then(|(spec, pool)| spec.pools.get(pool))
        .map(|pool| pool.rollout.clone())
        .unwrap_or_default()
}

/// Resolves nodes against one revision, each distinct config once.
pub struct Resolver {
    pub revision: u64,
    /// `None` for revision 0.
    pub spec: Option<Arc<Cluster>>,
    /// The revision whose disks count. A plan starts from those in force.
    pub disks_of: u64,
    digests: HashMap<Placement, Digest>,
}

impl Resolver {
    pub fn new(revision: u64, spec: Option<Arc<Cluster>>) -> Resolver {
        Resolver { revision, spec, disks_of: revision, digests: HashMap::new() }
    }

    /// A node that two pools match has none; the plan is where that is refused.
    pub fn place(&self, name: &str, record: &NodeRecord) -> Option<Placement> {
        self.spec.as_ref()?.place(&record.identity(name)).ok().flatten()
    }

    fn resolve(
        &mut self,
        name: &str,
        record: &NodeRecord,
        configs: &mut HashMap<Digest, Arc<NodeConfig>>,
    ) -> Option<Version> {
        let spec = self.spec.as_ref()?;
        let at = self.place(name, record)?;
        let mut config = *self.digests.entry(at).or_insert_with(|| {
            let config = spec.config(at);
            let digest = config.digest();
            configs.entry(digest).or_insert_with(|| Arc::new(config));
            digest
        });
        let disks = record.disks.at(self.disks_of);
        if let Some(shared) = configs.get(&config).filter(|_| !disks.is_empty()) {
            let own = shared.with_disks(disks);
            config = own.digest();
            configs.entry(config).or_insert_with(|| Arc::new(own));
        }
        Some(Version { revision: self.revision, config })
    }
}

impl Fleet {
    pub fn pool_of(&self, node: &Node) -> Option<&Pool> {
        node.goal.pool_in(self.governing_spec().map(|it| &**it))
    }

    /// It is in maintenance whatever the spec says.
    pub fn keeps_drained(&self, name: &str, node: &Node) -> bool {
        node.record.drain.is_some() || self.operations.keeps_drained(name)
    }

    /// The spec in force has other settings for it, and it was left out of the apply that brought them.
    pub fn is_deferred(&self, node: &Node) -> bool {
        let config = |version: Option<Version>| version.map(|it| it.config);
        matches!(node.record.management, Management::Managed { since, .. } if since > self.revision_in_force())
            && node.goal.resolved.is_some()
            && config(node.goal.resolved) != config(node.goal.want)
    }

    /// What the resolver's revision gives each node, in the fleet's order. Those configs are known from then on.
    pub fn resolve_all(&mut self, resolver: &mut Resolver) -> Vec<Option<Version>> {
        let configs = &mut self.derived.configs;
        self.nodes
            .iter()
            .map(|(name, node)| resolver.resolve(name, &node.record, configs))
            .collect()
    }

    pub fn resolver(&self, revision: u64) -> Resolver {
        Resolver::new(revision, self.specs().get(&revision).cloned())
    }

    /// The revision that nodes follow, or last followed.
    pub fn revision_in_force(&self) -> u64 {
        self.rollout().goal().unwrap_or(self.rollout().revision)
    }

    pub(super) fn aim(&mut self, name: &str) {
        self.aim_with(name, &mut self.resolver(self.revision_in_force()));
    }

    pub(super) fn aim_all(&mut self) {
        let mut resolver = self.resolver(self.revision_in_force());
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            self.aim_with(&name, &mut resolver);
            self.refresh(&name);
        }
    }

    fn aim_with(&mut self, name: &str, resolver: &mut Resolver) {
        let governing = Resolver::new(0, self.governing_spec().cloned());
        let Some(node) = self.nodes.get_mut(name) else { return };
        let record = &node.record;
        let resolved = resolver.resolve(name, record, &mut self.derived.configs);
        let newest = self.stored.specs.get(&self.stored.rollout.revision);
        let is_listed = newest.is_some_and(|spec| spec.maintenance.covers(&record.identity(name)));
        let pool = governing.place(name, record).zip(governing.spec.as_ref());
        let pool = pool.map(|(at, spec)| (at.pool, &*spec.pools[at.pool].name));
        let is_to_be_empty =
            is_listed || record.drain.is_some() || self.operations.keeps_drained(name);
        node.goal =
            Goal::of(record.management, &self.stored.rollout, pool, resolved, is_to_be_empty);
    }
}
