//! The planner: `(rollout, nodes as observed, now) → decision`.
//!
//! One call to [`plan`] moves the jobs in flight ([`job`]), looks at the nodes already updated
//! ([`watch`]), and starts what the order and the budget allow ([`admit`]). The executor stores the
//! new states, acts on them, and calls again until nothing changes.

mod admit;
mod budget;
mod canary;
mod claim;
mod heartbeat;
mod job;
mod maintenance;
mod management;
mod observed;
mod proof;
mod state;
mod wait;
mod watch;

use std::borrow::Cow;
use std::collections::HashMap;

pub use claim::{Claim, Scope, obstacle_to_claim};
use drover_spec::{OnFailure, RolloutPolicy};
pub use management::Management;
pub use observed::{
    Agent, Assessment, Cluster, Cordon, Drain, GateKind, GateResult, GateRun, Health, KubeNode,
    Labels, Observed, Pressure, ProofResult, ProofRun, Verdict,
};
pub use state::{
    Baseline, Direction, Job, NodeState, Purpose, Rollout, RolloutState, Setback, Skip, Stage,
    Step, Visit,
};
pub use wait::{Reason, Wait};

use crate::Time;
use crate::message::Version;

pub struct World<'a> {
    pub now: Time,
    /// When this coordinator started. Time that nobody watched counts against no timeout.
    pub awake_since: Time,
    pub rollout: &'a Rollout,
    /// In rollout order.
    pub pools: &'a [PoolView<'a>],
    pub nodes: &'a [NodeView<'a>],
    /// What operations hold or wait for.
    pub claims: &'a [Claim],
}

pub struct PoolView<'a> {
    pub name: &'a str,
    pub policy: &'a RolloutPolicy,
    pub budget: usize,
    /// All such pools share one slot.
    pub is_control_plane: bool,
    pub runs_etcd: bool,
    /// Set while the pool is outside its rollout windows.
    pub closed_until: Option<Time>,
}

pub struct NodeView<'a> {
    pub name: &'a str,
    /// An index into [`World::pools`].
    pub pool: usize,
    /// The value of the pool's topology key; empty without one.
    pub zone: &'a str,
    /// `None`: the node keeps what it has.
    pub want: Option<Version>,
    pub maintenance: bool,
    /// The operation that has work for it is paused.
    pub paused: bool,
    pub state: &'a NodeState,
    pub seen: &'a Observed,
}

/// Nodes are named by their index into [`World::nodes`].
#[derive(Debug, Default)]
pub struct Decision {
    pub rollout: Option<Rollout>,
    pub nodes: Vec<(usize, NodeState)>,
    pub notes: Vec<Note>,
    /// Nodes that need an [`Assessment`] of this version before they can start.
    pub checks: Vec<(usize, Version)>,
    pub gates: Vec<(usize, GateRun)>,
    pub proofs: Vec<(usize, ProofRun)>,
    pub waits: Vec<(usize, Wait)>,
    /// The next moment at which time alone changes the answer.
    pub wake_at: Option<Time>,
}

/// Something that happened, for the record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub node: Option<usize>,
    pub warning: bool,
    pub text: String,
}

impl Decision {
    pub fn changes_nothing(&self) -> bool {
        self.rollout.is_none() && self.nodes.is_empty()
    }

    /// The one wait that holds up the others.
    pub fn headline(&self) -> Option<&(usize, Wait)> {
        self.waits.iter().min_by_key(|(_, wait)| (wait.reason.rank(), wait.since))
    }
}

pub fn plan(world: &World<'_>) -> Decision {
    let mut pass = Pass::new(world);
    for index in 0..world.nodes.len() {
        pass.advance(index);
        pass.watch(index);
    }
    // After a turn every `want` is out of date, so nothing may start until the next call.
    if pass.rollout.goal() == world.rollout.goal() {
        pass.admit();
    }
    pass.finish()
}

/// The working copy of one call to [`plan`].
struct Pass<'a> {
    world: &'a World<'a>,
    rollout: Rollout,
    states: Vec<Cow<'a, NodeState>>,
    decision: Decision,
    /// By pool, revision and variant. Gathered when the first job needs it.
    evidence: Option<HashMap<(usize, u64, u64), proof::Evidence>>,
}

impl<'a> Pass<'a> {
    fn new(world: &'a World<'a>) -> Pass<'a> {
        Pass {
            world,
            rollout: world.rollout.clone(),
            states: world.nodes.iter().map(|node| Cow::Borrowed(node.state)).collect(),
            decision: Decision::default(),
            evidence: None,
        }
    }

    fn node(&self, index: usize) -> &'a NodeView<'a> {
        &self.world.nodes[index]
    }

    fn policy(&self, index: usize) -> &'a RolloutPolicy {
        self.world.pools[self.node(index).pool].policy
    }

    fn edit(&mut self, index: usize) -> &mut NodeState {
        self.states[index].to_mut()
    }

    /// The version that the node should have and does not.
    fn lacks(&self, index: usize) -> Option<Version> {
        self.node(index).want.filter(|want| want.config != self.states[index].have.config)
    }

    fn note(&mut self, node: Option<usize>, text: String) {
        self.decision.notes.push(Note { node, warning: false, text });
    }

    fn warn(&mut self, node: Option<usize>, text: String) {
        self.decision.notes.push(Note { node, warning: true, text });
    }

    fn wait(&mut self, index: usize, reason: Reason, since: Time, until: Option<Time>) {
        self.decision.waits.push((index, Wait { reason, since, until }));
    }

    /// Whether `moment` has come. If not, the planner is woken then.
    fn reached(&mut self, moment: Time) -> bool {
        let reached = self.world.now >= moment;
        if !reached {
            self.decision.wake_at =
                Some(self.decision.wake_at.map_or(moment, |other| other.min(moment)));
        }
        reached
    }

    /// When a timeout for something that began at `since` starts to run.
    fn clock_start(&self, since: Time) -> Time {
        since.max(self.rollout.resumed).max(self.world.awake_since)
    }

    /// The change broke this node.
    fn fail(&mut self, index: usize, why: &str) {
        if !self.world.rollout.is_forward() || self.policy(index).on_failure == OnFailure::Pause {
            self.pause(index, why);
        } else if self.rollout.is_open() && self.rollout.is_forward() {
            let why = format!("{}: {why}", self.node(index).name);
            self.warn(
                None,
                format!(
                    "revision {} failed and is being rolled back: {why}",
                    self.rollout.revision
                ),
            );
            self.rollout.turn_back(why, true, self.world.now);
        }
    }

    /// The rollout cannot go on at this node without a person.
    fn pause(&mut self, index: usize, why: &str) {
        let turned = self.rollout.direction != self.world.rollout.direction;
        if !turned
            && matches!(
                self.rollout.state,
                RolloutState::Running | RolloutState::Paused { fault: false, .. }
            )
        {
            let why = format!("{}: {why}", self.node(index).name);
            self.warn(None, format!("the rollout is paused: {why}"));
            self.rollout.state = RolloutState::Paused { why, fault: true, since: self.world.now };
        }
    }

    fn finish(mut self) -> Decision {
        for (index, state) in self.states.into_iter().enumerate() {
            if let Cow::Owned(state) = state
                && state != *self.world.nodes[index].state
            {
                self.decision.nodes.push((index, state));
            }
        }
        self.decision.rollout = Some(self.rollout).filter(|rollout| rollout != self.world.rollout);
        self.decision
    }
}
