//! What an operator's pools let them touch.

use std::collections::BTreeSet;

use drover_engine::planner::Rollout;
use drover_proto::text::some_of;
use drover_spec::Cluster;

use super::Fleet;
use super::node::Node;
use crate::error::Error;
use crate::kubernetes::CONTROL_PLANE_LABEL;
use crate::trust::caller::Caller;

impl Fleet {
    /// A control plane is never an operator's, even if the spec has it in a worker pool.
    pub fn is_within(&self, name: &str, pools: &BTreeSet<String>) -> bool {
        let Some(node) = self.nodes.get(name) else { return false };
        let info = self.observed.cluster.as_ref().and_then(|it| it.nodes.get(name));
        self.pool_of(node).is_some_and(|it| pools.contains(&it.name) && !it.is_control_plane())
            && info.is_none_or(|it| !it.labels.contains_key(CONTROL_PLANE_LABEL))
    }

    /// The node, if the caller may act on it.
    pub fn node_for(&self, caller: &Caller, name: &str) -> Result<&Node, Error> {
        let node = self.node(name)?;
        match caller.pools() {
            Some(pools) if !self.is_within(name, pools) => {
                Err(beyond(pools, &format!("{name} is not one of their workers")))
            }
            _ => Ok(node),
        }
    }

    /// Refuses an operator a spec that differs from the last completed one outside their pools.
    pub fn check_spec_for(&self, caller: &Caller, spec: &Cluster) -> Result<(), Error> {
        let Some(pools) = caller.pools() else { return Ok(()) };
        if self.on_hold().next().is_some() {
            return Err(beyond(pools, "the first apply after a restore is an admin's"));
        }
        let what = self.change_beyond(self.rollout().last_completed(), spec, pools);
        match what.or_else(|| self.maintenance_beyond(spec, pools)) {
            Some(what) => Err(beyond(pools, &format!("this spec changes {what}"))),
            None => Ok(()),
        }
    }

    /// Refuses an operator any say over a rollout that reaches outside their pools.
    pub fn check_rollout_for(&self, caller: &Caller) -> Result<(), Error> {
        let Rollout { revision, fallback, .. } = self.rollout();
        let (Some(pools), Some(spec)) = (caller.pools(), self.specs().get(revision)) else {
            return Ok(());
        };
        let other_pool = match self.revisions().get(revision).and_then(|it| it.reached.as_ref()) {
            Some(reached) => reached.difference(pools).next().map(|it| format!("pool {it}")),
            None => Some("the whole cluster".into()),
        };
        match self.change_beyond(*fallback, spec, pools).or(other_pool) {
            Some(what) => Err(beyond(pools, &format!("revision {revision} changes {what}"))),
            None => Ok(()),
        }
    }

    fn change_beyond(&self, base: u64, spec: &Cluster, pools: &BTreeSet<String>) -> Option<String> {
        let Some(old) = self.specs().get(&base) else { return Some("the list of pools".into()) };
        spec.change_beyond(old, pools)
    }

    /// Maintenance follows the newest spec, even if that was rolled back.
    fn maintenance_beyond(&self, spec: &Cluster, pools: &BTreeSet<String>) -> Option<String> {
        let old = &self.specs().get(&self.rollout().revision)?.maintenance;
        let new = &spec.maintenance;
        if (&old.addresses, &old.cidrs) != (&new.addresses, &new.cidrs) {
            return Some("`maintenance` by address".into());
        }
        let mut listed = old.names.symmetric_difference(&new.names);
        listed
            .find(|name| !self.is_within(name, pools))
            .map(|it| format!("the maintenance of {it}"))
    }
}

pub fn beyond(pools: &BTreeSet<String>, what: &str) -> Error {
    let pools = some_of(&Vec::from_iter(pools), 5);
    Error::Denied(format!("an operator of the pools {pools} may not do this: {what}; ask an admin"))
}
