//! The words that the API has for how far something has come, as types.

use crate::v1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        match self {
            OperationPhase::Running => "running",
            OperationPhase::Waiting => "waiting",
            OperationPhase::Paused => "paused",
            OperationPhase::Failing => "failing",
            OperationPhase::Done => "done",
            OperationPhase::Failed => "failed",
            OperationPhase::CalledOff => "called-off",
        }
    }

    /// It may yet end well with no one's help. A person's pause is waited out.
    pub fn is_under_way(self) -> bool {
        matches!(self, OperationPhase::Running | OperationPhase::Waiting | OperationPhase::Paused)
    }
}

impl v1::Operation {
    /// A newer coordinator's word counts as `Failing`, so that no script takes it for success.
    pub fn typed_phase(&self) -> OperationPhase {
        use OperationPhase::*;
        let known = [Running, Waiting, Paused, Failing, Done, Failed, CalledOff];
        known.into_iter().find(|it| it.as_str() == self.phase).unwrap_or(Failing)
    }
}

/// Of the newest revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub fn as_str(self) -> &'static str {
        match self {
            RolloutPhase::None => "none",
            RolloutPhase::Running => "running",
            RolloutPhase::Paused => "paused",
            RolloutPhase::RollingBack => "rolling-back",
            RolloutPhase::Completed => "completed",
            RolloutPhase::RolledBack => "rolled-back",
            RolloutPhase::Aborted => "aborted",
            RolloutPhase::Superseded => "superseded",
        }
    }

    /// A newer coordinator's word counts as `Aborted`, so that no script takes it for success.
    pub fn named(word: &str) -> RolloutPhase {
        use RolloutPhase::*;
        let known = [None, Running, Paused, RollingBack, Completed, RolledBack, Superseded];
        known.into_iter().find(|it| it.as_str() == word).unwrap_or(Aborted)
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    const ALL: [NodePhase; 19] = {
        use NodePhase::*;
        [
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
        ]
    };

    pub fn as_str(self) -> &'static str {
        match self {
            NodePhase::Unapproved => "unapproved",
            NodePhase::Booting => "booting",
            NodePhase::Unassigned => "unassigned",
            NodePhase::Unmanaged => "unmanaged",
            NodePhase::Released => "released",
            NodePhase::Held => "held",
            NodePhase::Deferred => "deferred",
            NodePhase::Skipped => "skipped",
            NodePhase::Waiting => "waiting",
            NodePhase::Draining => "draining",
            NodePhase::OnTrial => "on-trial",
            NodePhase::Labelling => "labelling",
            NodePhase::Rebooting => "rebooting",
            NodePhase::Gating => "gating",
            NodePhase::Reverting => "reverting",
            NodePhase::Joining => "joining",
            NodePhase::Maintenance => "maintenance",
            NodePhase::Drifted => "drifted",
            NodePhase::Settled => "settled",
        }
    }
}

impl v1::Node {
    /// A newer coordinator's word counts as `Unmanaged`, which promises nothing.
    pub fn typed_phase(&self) -> NodePhase {
        let found = NodePhase::ALL.into_iter().find(|it| it.as_str() == self.phase);
        found.unwrap_or(NodePhase::Unmanaged)
    }
}
