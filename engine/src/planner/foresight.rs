//! Runs the planner ahead, on nodes that take every change at once, to show its canaries and its order.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

use drover_spec::RolloutPolicy;

use super::canary::zone_rank;
use super::observed::Observed;
use super::pass::Pass;
use super::state::{NodeState, Purpose, Rollout, Skip, Visit};
use super::wait::Reason;
use super::world::{Decision, NodeView, PoolView, World};
use crate::Time;

/// A pool with more rounds of canaries than this is foreseen as if it had no budget.
const ROUNDS_WITH_BUDGET: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Foreseen {
    /// An index into the nodes that were given.
    pub node: usize,
    pub is_canary: bool,
    /// Why the planner would stop at this node.
    pub refusal: Option<String>,
}

/// One pool, as it would be after each round.
struct Rehearsal<'a> {
    now: Time,
    pool: &'a PoolView<'a>,
    nodes: &'a [NodeView<'a>],
    policy: RolloutPolicy,
    rollout: Rollout,
    states: Vec<NodeState>,
    seen: Vec<Cow<'a, Observed>>,
    has_budget: bool,
    canaries: Vec<Foreseen>,
}

/// The nodes of one pool that would change, in the order in which they would start. Each of those must come with its
/// assessment. `rollout` is the one that would begin now.
pub fn foresee(rollout: &Rollout, pool: &PoolView<'_>, nodes: &[NodeView<'_>]) -> Vec<Foreseen> {
    let mut order = Vec::new();
    if rollout.is_forward() && pool.policy.canary > 0 {
        order = Rehearsal::new(rollout, pool, nodes).run();
    }
    let canaries: HashSet<_> = order.iter().map(|it| it.node).collect();
    let changes =
        |node: &NodeView<'_>| node.want.is_some_and(|it| it.config != node.state.have.config);
    let mut rest: Vec<_> =
        (0..nodes.len()).filter(|it| changes(&nodes[*it]) && !canaries.contains(it)).collect();
    rest.sort_by_cached_key(|index| {
        let node = &nodes[*index];
        let comes_later = node.maintenance
            || node.seen.report().is_none()
            || node.seen.taken_by().is_some()
            || node.seen.own_hold.is_some()
            || node.state.hold.is_some()
            || node.state.skip == Some(Skip::UntilBack);
        let rank = node.seen.assessment.as_ref().map(|it| it.canary_rank(node.seen.health()));
        (comes_later, zone_rank(node.zone), rank, node.name)
    });
    order.extend(rest.into_iter().map(|node| Foreseen { node, is_canary: false, refusal: None }));
    order
}

impl<'a> Rehearsal<'a> {
    fn new(rollout: &Rollout, pool: &'a PoolView<'a>, nodes: &'a [NodeView<'a>]) -> Rehearsal<'a> {
        // The apply ends every other skip, and a job that runs now ends before the next begins.
        let at_rest = |node: &NodeView<'_>| NodeState {
            skip: node.state.skip.filter(|it| *it == Skip::UntilBack),
            hold: node.state.hold.clone(),
            ..NodeState::new(node.state.generation, node.state.have)
        };
        // The plan shows a node's own refusal by itself.
        let without_refusal = |node: &NodeView<'a>| {
            let mut seen = Cow::Borrowed(node.seen);
            if seen.assessment.as_ref().is_some_and(|it| it.refusal.is_some())
                && let Some(assessment) = &mut seen.to_mut().assessment
            {
                assessment.refusal = None;
            }
            seen
        };
        Rehearsal {
            now: rollout.resumed,
            pool,
            nodes,
            policy: RolloutPolicy {
                soak: Duration::ZERO,
                gates: Vec::new(),
                ..pool.policy.clone()
            },
            rollout: rollout.clone(),
            states: nodes.iter().map(at_rest).collect(),
            seen: nodes.iter().map(without_refusal).collect(),
            has_budget: true,
            canaries: Vec::new(),
        }
    }

    fn run(mut self) -> Vec<Foreseen> {
        for round in 1.. {
            let Some(decision) = self.admit() else { break };
            let has_moved = self.take_refusal(&decision) || self.take_canaries(&decision);
            if !has_moved && !self.has_budget && !self.skip_the_absent(&decision) {
                break;
            }
            // Whatever uses up the budget will be mended, and the order after that is the one to show.
            self.has_budget &= has_moved && round < ROUNDS_WITH_BUDGET;
        }
        self.canaries
    }

    /// `None` once the canaries have passed.
    fn admit(&self) -> Option<Decision> {
        let pool = PoolView {
            policy: &self.policy,
            budget: if self.has_budget { self.pool.budget } else { usize::MAX },
            is_control_plane: self.has_budget && self.pool.is_control_plane,
            runs_etcd: self.has_budget && self.pool.runs_etcd,
            closed_until: None,
            ..*self.pool
        };
        let nodes: Vec<_> = (self.nodes.iter().zip(&self.states).zip(&self.seen))
            .map(|((node, state), seen)| NodeView { pool: 0, paused: false, state, seen, ..*node })
            .collect();
        let world = World {
            now: self.now,
            awake_since: self.now,
            rollout: &self.rollout,
            pools: &[pool],
            nodes: &nodes,
            claims: &[],
        };
        if Pass::new(&world).clears(0, &Vec::from_iter(0..nodes.len())) {
            return None;
        }
        let mut pass = Pass::new(&world);
        pass.admit();
        Some(pass.finish())
    }

    /// The node is noted as a canary that cannot be one, and the rehearsal goes on as if it could.
    fn take_refusal(&mut self, decision: &Decision) -> bool {
        let refused = decision.waits.iter().find_map(|(node, wait)| match &wait.reason {
            Reason::Refused(why) => Some((*node, why.clone())),
            _ => None,
        });
        let Some((node, why)) = refused else { return false };
        let Some(assessment) = &mut self.seen[node].to_mut().assessment else { return false };
        if assessment.no_pod.take().is_none() {
            return false;
        }
        // Those that started before it in the same round come first.
        self.take_canaries(decision);
        self.canaries.push(Foreseen { node, is_canary: true, refusal: Some(why) });
        true
    }

    fn take_canaries(&mut self, decision: &Decision) -> bool {
        let mut has_started = false;
        // The notes are in the order of the starts.
        for node in decision.notes.iter().filter_map(|note| note.node) {
            let Ok(at) = decision.nodes.binary_search_by_key(&node, |(index, _)| *index) else {
                continue;
            };
            let state = &decision.nodes[at].1;
            let Some(job) = state.job().filter(|job| job.purpose == Purpose::Canary) else {
                continue;
            };
            let visit = state.visit.map(|visit| Visit { settled: Some(self.now), ..visit });
            self.states[node] = NodeState { visit, ..NodeState::new(state.generation, job.to) };
            if self.canaries.iter().all(|it| it.node != node) {
                self.canaries.push(Foreseen { node, is_canary: true, refusal: None });
            }
            has_started = true;
        }
        has_started
    }

    /// The rollout would wait for these, until they are back or an operator skips them.
    fn skip_the_absent(&mut self, decision: &Decision) -> bool {
        let mut has_skipped = false;
        for (node, wait) in &decision.waits {
            if matches!(wait.reason, Reason::Offline | Reason::Held | Reason::Taken(_))
                && self.states[*node].skip.is_none()
            {
                self.states[*node].skip = Some(Skip::UntilBack);
                has_skipped = true;
            }
        }
        has_skipped
    }
}
