//! The working copy of one call to the planner.

use std::collections::HashMap;
use std::ops::Deref;

use drover_spec::{OnFailure, ProofSteps, RolloutPolicy};

use super::state::{NodeState, Rollout, RolloutState};
use super::wait::{Reason, Wait};
use super::world::{Decision, NodeView, Note, World};
use crate::message::Version;
use crate::time::Time;

pub struct Pass<'a> {
    pub world: &'a World<'a>,
    pub rollout: Rollout,
    pub states: Vec<Draft<'a>>,
    pub decision: Decision,
    /// By pool, revision and variant. Gathered when the first job needs it.
    pub evidence: Option<HashMap<(usize, u64, u64), Evidence>>,
}

/// A node's state in this call. Unlike a `Cow` it is small, and each call makes one for every node.
pub struct Draft<'a> {
    stored: &'a NodeState,
    edited: Option<Box<NodeState>>,
}

impl Deref for Draft<'_> {
    type Target = NodeState;

    fn deref(&self) -> &NodeState {
        self.edited.as_deref().unwrap_or(self.stored)
    }
}

impl<'a> Pass<'a> {
    pub fn new(world: &'a World<'a>) -> Pass<'a> {
        Pass {
            world,
            rollout: world.rollout.clone(),
            states: world
                .nodes
                .iter()
                .map(|node| Draft { stored: node.state, edited: None })
                .collect(),
            decision: Decision::default(),
            evidence: None,
        }
    }

    pub fn node(&self, index: usize) -> &'a NodeView<'a> {
        &self.world.nodes[index]
    }

    pub fn policy(&self, index: usize) -> &'a RolloutPolicy {
        self.world.pools[self.node(index).pool].policy
    }

    pub fn is_paused(&self, index: usize) -> bool {
        let node = self.node(index);
        node.paused
            || (self.rollout.is_paused() && self.rollout.binds(self.world.pools[node.pool].name))
    }

    pub fn edit(&mut self, index: usize) -> &mut NodeState {
        let Draft { stored, edited } = &mut self.states[index];
        edited.get_or_insert_with(|| Box::new(NodeState::clone(stored)))
    }

    /// The version that the node should have and does not.
    pub fn lacks(&self, index: usize) -> Option<Version> {
        self.node(index).want.filter(|want| want.config != self.states[index].have.config)
    }

    pub fn note(&mut self, node: Option<usize>, text: String) {
        self.decision.notes.push(Note { node, warning: false, text });
    }

    pub fn warn(&mut self, node: Option<usize>, text: String) {
        self.decision.notes.push(Note { node, warning: true, text });
    }

    pub fn wait(&mut self, index: usize, reason: Reason, since: Time, until: Option<Time>) {
        self.decision.waits.push((index, Wait { reason, since, until }));
    }

    /// Whether `moment` has come. If not, the planner is woken then.
    pub fn reached(&mut self, moment: Time) -> bool {
        let reached = self.world.now >= moment;
        if !reached {
            self.decision.wake_at =
                Some(self.decision.wake_at.map_or(moment, |other| other.min(moment)));
        }
        reached
    }

    /// When a timeout for something that began at `since` starts to run.
    pub fn clock_start(&self, since: Time) -> Time {
        since.max(self.rollout.resumed).max(self.world.awake_since)
    }

    /// The change broke this node.
    pub fn fail(&mut self, index: usize, why: &str) {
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
    pub fn pause(&mut self, index: usize, why: &str) {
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

    pub fn finish(mut self) -> Decision {
        self.decision.nodes.reserve(self.states.iter().filter(|it| it.edited.is_some()).count());
        for (index, Draft { stored, edited }) in self.states.into_iter().enumerate() {
            self.decision.nodes.extend(edited.filter(|it| **it != *stored).map(|it| (index, *it)));
        }
        self.decision.rollout = Some(self.rollout).filter(|rollout| rollout != self.world.rollout);
        self.decision
    }
}

/// What the nodes that have had a variant of a change have shown of it.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub shown: ProofSteps,
    pub with_pod: usize,
}
