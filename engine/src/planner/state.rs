//! What the coordinator stores about the rollout and about each node.

use std::collections::BTreeSet;
use std::time::Duration;

use drover_spec::{Digest, Disruption, Hook, ProofSteps};
use serde::{Deserialize, Serialize};

use super::observed::{Baseline, HookRun};
use crate::message::{Generation, Order, Target, Version};
use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub revision: u64,
    /// The last completed revision before this one, or 0.
    pub fallback: u64,
    pub direction: Direction,
    pub state: RolloutState,
    /// Pools whose canaries have passed.
    pub cleared: BTreeSet<String>,
    /// Pools that later ones have gone past, since they wait for absent nodes.
    #[serde(default)]
    pub passed: BTreeSet<String>,
    #[serde(default)]
    pub ignores_windows: bool,
    /// If set, a pause or an abort holds only for these pools.
    #[serde(default)]
    pub confined_to: Option<BTreeSet<String>>,
    /// The nodes that went down and were deleted before they had passed, since it was last resumed.
    #[serde(default)]
    pub vanished: Vec<String>,
    /// When it was started, resumed or turned back. Older setbacks and timers no longer count.
    pub resumed: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Direction {
    Forward,
    Back { why: String, fault: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RolloutState {
    Running,
    Paused { why: String, fault: bool, since: Time },
    Done,
    Aborted,
}

impl Rollout {
    pub fn start(revision: u64, fallback: u64, now: Time) -> Rollout {
        Rollout {
            revision,
            fallback,
            direction: Direction::Forward,
            state: RolloutState::Running,
            cleared: BTreeSet::new(),
            passed: BTreeSet::new(),
            ignores_windows: false,
            confined_to: None,
            vanished: Vec::new(),
            resumed: now,
        }
    }

    /// The revision that nodes should have. An aborted rollout has none: nodes stay as they are.
    pub fn goal(&self) -> Option<u64> {
        match (&self.state, &self.direction) {
            (RolloutState::Aborted, _) => None,
            (_, Direction::Forward) => Some(self.revision),
            (_, Direction::Back { .. }) => Some(self.fallback),
        }
    }

    /// Whether its pause or its abort holds for this pool.
    pub fn binds(&self, pool: &str) -> bool {
        self.confined_to.as_ref().is_none_or(|it| it.contains(pool))
    }

    pub fn last_completed(&self) -> u64 {
        if self.state == RolloutState::Done && self.is_forward() {
            self.revision
        } else {
            self.fallback
        }
    }

    pub fn is_forward(&self) -> bool {
        self.direction == Direction::Forward
    }

    pub fn is_paused(&self) -> bool {
        matches!(self.state, RolloutState::Paused { .. })
    }

    pub fn is_open(&self) -> bool {
        self.state == RolloutState::Running || self.is_paused()
    }

    pub fn resume(&mut self, now: Time) {
        self.state = RolloutState::Running;
        self.resumed = now;
        self.vanished.clear();
    }

    pub fn turn_back(&mut self, why: String, fault: bool, now: Time) {
        self.direction = Direction::Back { why, fault };
        self.resume(now);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeState {
    pub generation: Generation,
    /// What the agent has confirmed. The Node's labels and taints follow it.
    pub have: Version,
    #[serde(rename = "step")]
    pub mode: Mode,
    /// Drover wants the Node cordoned. This outlives a job that leaves the node unhealthy.
    pub cordon: bool,
    pub visit: Option<Visit>,
    pub setback: Option<Setback>,
    pub skip: Option<Skip>,
    pub reboot_due: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// While it is set, `afterReturn` is owed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hooks: Option<Hooks>,
}

/// How far a node's hooks have come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hooks {
    Running(HookRun),
    Passed { hook: Hook, at: Time },
    Failed { hook: Hook, at: Time, why: String },
}

impl Hooks {
    pub fn hook(&self) -> Hook {
        match self {
            Hooks::Running(HookRun { hook, .. })
            | Hooks::Passed { hook, .. }
            | Hooks::Failed { hook, .. } => *hook,
        }
    }

    pub(super) fn since(&self) -> Time {
        match self {
            Hooks::Running(HookRun { round: at, .. })
            | Hooks::Passed { at, .. }
            | Hooks::Failed { at, .. } => *at,
        }
    }
}

/// A person has stopped changes and repairs on a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub until: Time,
    pub author: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    Idle,
    Working {
        job: Job,
        stage: Stage,
        since: Time,
    },
    /// Being drained for maintenance.
    Parking {
        since: Time,
    },
    Parked {
        since: Time,
        /// A Node that appears has no cordon yet, and the pods of one that was deleted may run on.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        lacks_node: bool,
    },
}

/// One change to one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub purpose: Purpose,
    pub to: Version,
    pub class: Disruption,
    pub restart: bool,
    /// It counts against the budget, even if its class is live.
    #[serde(default, alias = "formats")]
    pub slot: bool,
    /// The steps to run. Once the baseline is taken, those that worked.
    #[serde(default)]
    pub proof: ProofSteps,
    pub timeout: Duration,
    pub before: Baseline,
    pub was_cordoned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    Canary,
    Rollout,
    Rollback,
    /// Reaching the goal outside a rollout, such as after being offline.
    CatchUp,
    /// The settings stay the same: a drift repair or a reboot.
    #[serde(rename = "upkeep")]
    SameSettings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Draining,
    /// The proof's steps run on the untouched node.
    Baseline,
    Trying,
    Confirming {
        invocation: String,
    },
    Cancelling,
    /// The proof has failed, and the agent is told so.
    Failing {
        why: String,
    },
    /// Labels and taints go onto the Node, now that the host has what they advertise.
    Publishing,
    Rebooting {
        boot: String,
    },
    /// The node's own health, and the probe pod, while any cordon still stands.
    Probing,
    /// The cordon comes off, and the gates that look at the cluster must pass.
    Returning,
}

/// A rollout has reached this node, which stays under watch until that rollout ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Visit {
    pub revision: u64,
    pub before: Baseline,
    pub soak: bool,
    /// Pods are held against the change only when it could have hurt them.
    pub guards_pods: bool,
    pub settled: Option<Time>,
    /// As in its [`Assessment`](super::Assessment). A node that was broken speaks for no kind.
    #[serde(default)]
    pub kind: Option<u64>,
    #[serde(default)]
    pub variant: u64,
    /// The config that it had before.
    #[serde(default)]
    pub had: Option<Digest>,
    /// It could start no pod before the change, and so could not show much.
    #[serde(default)]
    pub lacked_pod: bool,
    /// The steps that worked after the change.
    #[serde(default)]
    pub shown: ProofSteps,
    /// When it went down after its turn, for no reason that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost: Option<Time>,
    /// Someone else has marked, cordoned or held it while it was well, which explains its going down.
    #[serde(default)]
    pub was_taken: bool,
    /// The last boot of it that followed a crash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crashed: Option<Digest>,
}

/// The last job for `config` did not get through.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setback {
    pub config: Digest,
    pub at: Time,
    pub why: String,
    pub attempts: u32,
    /// `None`: only after a resume or a new apply.
    pub retry_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Skip {
    /// The node was down when it was skipped, and catches up when it is healthy again.
    UntilBack,
    UntilNextApply,
    /// Someone deleted its Node. It ends when the node is healthy again, or with the next apply.
    Removed,
}

impl Job {
    /// The stage that follows the drain, if there is one.
    pub(super) fn first_stage(&self) -> Stage {
        if self.proof.is_empty() { Stage::Trying } else { Stage::Baseline }
    }
}

impl Stage {
    pub(super) fn is_before_trial(&self) -> bool {
        matches!(self, Stage::Draining | Stage::Baseline)
    }

    pub fn is_trial(&self) -> bool {
        matches!(
            self,
            Stage::Trying | Stage::Confirming { .. } | Stage::Cancelling | Stage::Failing { .. }
        )
    }
}

impl NodeState {
    pub fn new(generation: Generation, have: Version) -> NodeState {
        NodeState {
            generation,
            have,
            mode: Mode::Idle,
            cordon: false,
            visit: None,
            setback: None,
            skip: None,
            reboot_due: false,
            hold: None,
            hooks: None,
        }
    }

    pub fn job(&self) -> Option<&Job> {
        match &self.mode {
            Mode::Working { job, .. } => Some(job),
            _ => None,
        }
    }

    /// Returns whether there was one that had not got past its drain.
    pub fn call_off_reboot(&mut self, why: &str, now: Time) -> bool {
        let in_time = self.reboot_due && self.stage().is_none_or(Stage::is_before_trial);
        if in_time {
            self.setback = Some(Setback {
                config: self.have.config,
                at: now,
                why: why.to_owned(),
                attempts: 0,
                retry_at: Some(now),
            });
            self.reboot_due = false;
        }
        in_time
    }

    pub fn stage(&self) -> Option<&Stage> {
        match &self.mode {
            Mode::Working { stage, .. } => Some(stage),
            _ => None,
        }
    }

    pub fn is_draining(&self) -> bool {
        let awaits_hook = self.hooks.as_ref().is_some_and(|it| {
            it.hook() == Hook::BeforeDrain && !matches!(it, Hooks::Passed { .. })
        });
        !awaits_hook
            && matches!(
                self.mode,
                Mode::Working { stage: Stage::Draining, .. } | Mode::Parking { .. }
            )
    }

    pub fn hook_run(&self) -> Option<HookRun> {
        if let Some(Hooks::Running(run)) = self.hooks { Some(run) } else { None }
    }

    /// What the agent should be told. It is sent again on every new connection.
    pub fn order(&self) -> Option<Order> {
        let Mode::Working { job, stage, .. } = &self.mode else { return None };
        let generation = self.generation;
        match stage {
            Stage::Trying => Some(Order::Try(Target {
                generation,
                version: job.to,
                restart: job.restart,
                timeout: job.timeout,
            })),
            Stage::Confirming { invocation } => {
                Some(Order::Confirm { generation, invocation: invocation.clone() })
            }
            Stage::Cancelling => Some(Order::Cancel { generation }),
            Stage::Failing { why } => Some(Order::Fail { generation, why: why.clone() }),
            Stage::Rebooting { boot } => Some(Order::Reboot { boot: boot.clone() }),
            Stage::Draining
            | Stage::Baseline
            | Stage::Publishing
            | Stage::Probing
            | Stage::Returning => None,
        }
    }
}
