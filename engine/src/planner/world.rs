//! What the planner is given, and what it answers.

use std::sync::Arc;

use drover_spec::RolloutPolicy;

use super::observed::{GateRun, Observed, ProofRun};
use super::state::{NodeState, Rollout};
use super::wait::Wait;
use crate::message::Version;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Only that this machine is not rebooted. It takes no slot, and is in no other claim's way.
    Power(String),
    /// This worker, and one of its pool's slots.
    Worker(String),
    /// This control plane, and the one slot that all control planes share.
    ControlPlane(String),
    Cluster,
    /// Only that no job starts on these. It takes no slot, and is in no other claim's way.
    Agents(Vec<String>),
}

impl Scope {
    pub fn of(node: &str, is_control_plane: bool) -> Scope {
        if is_control_plane { Scope::ControlPlane(node.into()) } else { Scope::Worker(node.into()) }
    }

    pub(super) fn node(&self) -> Option<&str> {
        match self {
            Scope::Power(name) | Scope::Worker(name) | Scope::ControlPlane(name) => Some(name),
            Scope::Cluster | Scope::Agents(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub scope: Scope,
    /// Names the operation.
    pub holder: Arc<str>,
    pub hooks: HookUse,
}

/// What becomes of a node's hooks when an operation drains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookUse {
    /// None begins, and what has begun is ended with `afterReturn`.
    Ended,
    /// All run, and `afterReturn` as soon as it is drained, since it will never return.
    BeforeDeletion,
    AsInMaintenance,
}

pub struct World<'a> {
    pub now: Time,
    /// When this coordinator started. Time that nobody watched counts against no timeout.
    pub awake_since: Time,
    pub rollout: &'a Rollout,
    /// In rollout order.
    pub pools: &'a [PoolView<'a>],
    /// In the order of their names.
    pub nodes: &'a [NodeView<'a>],
    /// What operations hold or wait for.
    pub claims: &'a [Claim],
}

impl<'a> World<'a> {
    pub fn node(&self, name: &str) -> Option<&'a NodeView<'a>> {
        self.nodes.get(self.nodes.binary_search_by_key(&name, |it| it.name).ok()?)
    }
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

impl Decision {
    pub fn changes_nothing(&self) -> bool {
        self.rollout.is_none() && self.nodes.is_empty()
    }

    /// The one wait that holds up the others.
    pub fn headline(&self) -> Option<&(usize, Wait)> {
        self.waits.iter().min_by_key(|(_, wait)| (wait.reason.rank(), wait.since))
    }
}

/// Something that happened, for the record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub node: Option<usize>,
    pub warning: bool,
    pub text: String,
}
