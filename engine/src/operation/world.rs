//! What operations can see.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::effect::{Answer, ClusterStep};
use crate::estate::{Estate, MachineView};
use crate::planner::{self, Agent, Mode, NodeView, Wait};
use crate::time::Time;

/// An agent that has been away for less may only be looking for a new coordinator.
const TIME_TO_RECONNECT: Duration = Duration::from_secs(45);

pub struct World<'a> {
    /// As the planner has just seen it.
    pub fleet: &'a planner::World<'a>,
    /// What the planner said that nodes wait for.
    pub waits: &'a [(usize, Wait)],
    /// One for each of the fleet's nodes.
    pub roles: &'a [Role],
    pub entry: &'a Entry,
    pub api_is_out: bool,
    pub prevents_deletion: bool,
    pub has_bucket: bool,
    pub has_schedule: bool,
    /// What is due for the cluster as a whole.
    pub cluster_step: Option<&'a ClusterStep>,
    pub estate: &'a Estate<'a>,
}

/// A node's part in the cluster.
#[derive(Clone, Debug, Default)]
pub struct Role {
    /// Its confirmed settings are a control plane's.
    pub is_control_plane: bool,
    /// It is a control plane whose etcd is on other nodes.
    pub lacks_etcd: bool,
    /// Its agent can encrypt a snapshot for the bucket.
    pub can_upload: bool,
    pub is_released: bool,
    pub joining: Joining,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Joining {
    #[default]
    NotDue,
    Due {
        as_control_plane: bool,
    },
    /// It lacks what its pool requires.
    Unfit(String),
}

/// Who may join the cluster now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// There is no cluster yet, and this node is to create it.
    Founder(String),
    Open,
    /// These run etcd, which has yet to leave the first control plane.
    ForEtcd(HashSet<String>),
    /// Names what has to happen first.
    Closed(&'static str),
    Refused(String),
}

/// The world, for one operation.
pub(super) struct Context<'a> {
    pub world: &'a World<'a>,
    pub operation: Progress,
    pub others: &'a Others<'a>,
    pub answer: Option<&'a Result<Answer, String>>,
    pub positions: &'a HashMap<&'a str, usize>,
    pub wake_at: &'a Cell<Option<Time>>,
}

impl<'a> Context<'a> {
    pub fn node(&self, name: &str) -> Option<&'a NodeView<'a>> {
        self.world.fleet.nodes.get(*self.positions.get(name)?)
    }

    pub fn role(&self, name: &str) -> Option<&'a Role> {
        self.world.roles.get(*self.positions.get(name)?)
    }

    pub fn is_connected(&self, name: &str) -> bool {
        self.node(name).is_some_and(|node| node.seen.report().is_some())
    }

    /// Its agent has been away for long enough to be taken for dead.
    pub fn is_gone(&self, name: &str) -> bool {
        self.node(name).is_none_or(|node| match node.seen.agent {
            Agent::Offline { since } => self.reached(since + TIME_TO_RECONNECT),
            Agent::Connected { .. } => false,
        })
    }

    pub fn has_joined(&self, name: &str) -> bool {
        self.node(name).is_some_and(|node| node.seen.has_joined())
    }

    /// Whether or not they are connected, or have joined.
    pub fn control_planes(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let nodes = self.world.fleet.nodes.iter().zip(self.world.roles);
        nodes.filter(|(_, role)| role.is_control_plane).map(|(node, _)| node.name)
    }

    pub fn holders_of_etcd(&self) -> impl Iterator<Item = &'a str> {
        self.control_planes().filter(|name| self.role(name).is_some_and(|it| !it.lacks_etcd))
    }

    /// What the planner says that this node waits for.
    pub fn wait_of(&self, name: &str) -> Option<&'a planner::Reason> {
        self.waits_of(name).next()
    }

    pub fn waits_of(&self, name: &str) -> impl Iterator<Item = &'a planner::Reason> + use<'a> {
        let position = self.positions.get(name).copied();
        self.world
            .waits
            .iter()
            .filter(move |(it, _)| Some(*it) == position)
            .map(|(_, wait)| &wait.reason)
    }

    pub fn machine(&self, name: &str) -> Option<&'a MachineView<'a>> {
        self.world.estate.machines.get(name)
    }

    pub fn is_parked(&self, name: &str) -> bool {
        self.node(name).is_some_and(|it| matches!(it.state.mode, Mode::Parked { .. }))
    }

    /// When a timeout for this step starts to run. Time that nobody watched does not count.
    pub fn clock_start(&self) -> Time {
        self.operation.since.max(self.world.fleet.awake_since)
    }

    /// Whether `moment` has come. If not, the executor is woken then.
    pub fn reached(&self, moment: Time) -> bool {
        let reached = self.world.fleet.now >= moment;
        if !reached {
            self.wake_at.set(Some(self.wake_at.get().map_or(moment, |other| other.min(moment))));
        }
        reached
    }
}

/// How far one operation has come, whatever its kind.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub id: u64,
    pub began: Time,
    /// When this step began.
    pub since: Time,
    pub failures: u32,
    pub paused: bool,
    pub is_resting: bool,
}

/// What the open operations must know of each other.
#[derive(Default)]
pub(super) struct Others<'a> {
    /// One that has not failed yet.
    pub has_control_plane_joining: bool,
    /// The nodes whose reset is not paused.
    pub resets: HashSet<&'a str>,
    /// Each with its operation's id, its machine, and whether it has begun.
    pub destructions: Vec<(u64, &'a str, bool)>,
    /// Why, by node.
    pub failed_joins: HashMap<&'a str, &'a str>,
    /// The oldest one that is running.
    pub first_snapshot: Option<u64>,
}
