//! Keeps the nodes that a rollout has updated under watch until it ends.

use std::time::Duration;

use super::observed::{GateKind, GateRun};
use super::pass::Pass;
use super::state::{Mode, Stage, Visit};
use crate::message::Kubelet;
use crate::time::Time;

/// Someone restarting a kubelet by hand, or a gate that misses once, is no failure.
pub(super) const GRACE: Duration = Duration::from_secs(5);
/// A kubelet turns pods away within seconds of its start. Later deaths are the pods' own.
const POD_WATCH: Duration = Duration::from_secs(30);

impl Pass<'_> {
    /// The visit of the rollout that is open and going forward.
    pub(super) fn visit(&self, index: usize) -> Option<Visit> {
        let state = &self.states[index];
        let counts =
            self.rollout.is_open() && self.rollout.is_forward() && !self.is_left_out(index);
        // A node that was released since says nothing about the revision any more.
        let follows =
            self.node(index).want.is_none_or(|want| want.revision == self.rollout.revision);
        state.visit.filter(|visit| counts && follows && visit.revision == self.rollout.revision)
    }

    pub(super) fn is_left_out(&self, index: usize) -> bool {
        self.states[index].skip.is_some() || self.node(index).maintenance
    }

    pub(super) fn watch(&mut self, index: usize) {
        let Some(visit) = self.visit(index) else { return };
        let confirmed = match &self.states[index].mode {
            Mode::Idle => self.lacks(index).is_none(),
            Mode::Working { stage, .. } => {
                visit.settled.is_none() && matches!(stage, Stage::Probing | Stage::Returning)
            }
            Mode::Parking { .. } | Mode::Parked { .. } => false,
        };
        if confirmed
            && visit.before.healthy
            && let Some(why) = self.harm(index, &visit)
        {
            self.fail(index, &why);
        }
    }

    fn harm(&mut self, index: usize, visit: &Visit) -> Option<String> {
        let seen = self.node(index).seen;
        if let Some(Kubelet::Crashed { error }) = seen.report().map(|report| &report.kubelet) {
            return Some(format!("its kubelet died after the change: {error}"));
        }
        if seen.health().is_broken() && self.reached(self.clock_start(seen.health_since()) + GRACE)
        {
            return Some(format!("after the change, {}", seen.health()));
        }
        if let Some(condition) = seen.new_pressure(&visit.before) {
            return Some(format!("after the change, its Node reports {condition}"));
        }
        let watch_ends = visit
            .settled
            .map_or(Time(i64::MAX), |settled| settled + POD_WATCH.max(self.policy(index).soak));
        if let Some((at, what)) = &seen.casualty
            && visit.guards_pods
            && (visit.before.at.max(self.rollout.resumed)..=watch_ends).contains(at)
        {
            return Some(format!("after the change, {what}"));
        }
        let (since, why) = self.soak_gate(index, visit)?;
        self.reached(self.clock_start(since) + GRACE)
            .then(|| format!("a gate failed during the soak: {why}"))
    }

    /// Runs the cluster's gates for a canary that is soaking, and returns what fails.
    fn soak_gate(&mut self, index: usize, visit: &Visit) -> Option<(Time, String)> {
        let node = self.node(index);
        let soaking =
            visit.soak && !self.rollout.cleared.contains(self.world.pools[node.pool].name);
        if !soaking || !self.has_cluster_gates(index) {
            return None;
        }
        let run = GateRun { kind: GateKind::KubeView, round: visit.settled? };
        self.decision.gates.push((index, run));
        node.seen.gate(run)?.failing.clone()
    }

    /// Nothing has failed yet, but something is wrong that may turn into a failure.
    pub(super) fn is_doubtful(&self, index: usize, visit: &Visit) -> bool {
        let seen = self.node(index).seen;
        let soak = visit.settled.map(|round| GateRun { kind: GateKind::KubeView, round });
        let pool = self.world.pools[self.node(index).pool].name;
        let gate_fails = !self.rollout.cleared.contains(pool)
            && soak.and_then(|run| seen.gate(run)).is_some_and(|result| result.failing.is_some());
        gate_fails || (visit.before.healthy && !seen.health().is_available())
    }
}
