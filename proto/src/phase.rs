//! The words that the API has for how far something has come, as types.

use drover_engine::planner::{Direction, Rollout, RolloutState};
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use crate::v1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum OperationPhase {
    Running,
    Waiting,
    Paused,
    /// It is still tried, and probably needs a person.
    Failing,
    Done,
    Failed,
    CalledOff,
}

impl OperationPhase {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// It may yet end well with no one's help. A person's pause is waited out.
    pub fn is_under_way(self) -> bool {
        matches!(self, OperationPhase::Running | OperationPhase::Waiting | OperationPhase::Paused)
    }
}

impl v1::Operation {
    /// A newer coordinator's word counts as `Failing`, so that no script takes it for success.
    pub fn typed_phase(&self) -> OperationPhase {
        self.phase.parse().unwrap_or(OperationPhase::Failing)
    }
}

/// Of a revision. The coordinator stores these words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum RolloutPhase {
    None,
    Running,
    Paused,
    RollingBack,
    Completed,
    RolledBack,
    Aborted,
    Superseded,
}

impl RolloutPhase {
    pub fn of(rollout: &Rollout) -> RolloutPhase {
        match (&rollout.state, &rollout.direction) {
            (RolloutState::Running, Direction::Forward) => RolloutPhase::Running,
            (RolloutState::Running, Direction::Back { .. }) => RolloutPhase::RollingBack,
            (RolloutState::Paused { .. }, _) => RolloutPhase::Paused,
            (RolloutState::Done, Direction::Forward) => RolloutPhase::Completed,
            (RolloutState::Done, Direction::Back { .. }) => RolloutPhase::RolledBack,
            (RolloutState::Aborted, _) => RolloutPhase::Aborted,
        }
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// A newer coordinator's word counts as `Aborted`, so that no script takes it for success.
    pub fn named(word: &str) -> RolloutPhase {
        word.parse().unwrap_or(RolloutPhase::Aborted)
    }

    pub fn is_open(self) -> bool {
        matches!(self, RolloutPhase::Running | RolloutPhase::Paused | RolloutPhase::RollingBack)
    }
}

impl v1::Status {
    pub fn typed_phase(&self) -> RolloutPhase {
        RolloutPhase::named(&self.phase)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum NodePhase {
    Unapproved,
    Booting,
    Unassigned,
    Unmanaged,
    Released,
    Held,
    Deferred,
    Skipped,
    Waiting,
    Draining,
    OnTrial,
    Labelling,
    Rebooting,
    Gating,
    Reverting,
    Joining,
    Maintenance,
    Drifted,
    Settled,
}

impl NodePhase {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl v1::Node {
    /// A newer coordinator's word counts as `Unmanaged`, which promises nothing.
    pub fn typed_phase(&self) -> NodePhase {
        self.phase.parse().unwrap_or(NodePhase::Unmanaged)
    }
}
