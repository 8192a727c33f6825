//! What the planner and the trial say to each other. Every message is safe to repeat or lose.

use std::fmt;
use std::time::Duration;

use drover_spec::Digest;
use serde::{Deserialize, Serialize};

use crate::time::Time;

/// Counts the targets of one node. It only grows, and is stored before it is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

impl Generation {
    pub fn next(self) -> Generation {
        Generation(self.0.saturating_add(1))
    }
}

/// A node's settings, and the revision that asked for them. Revision 0 is "before Drover".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub revision: u64,
    pub config: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub generation: Generation,
    pub version: Version,
    /// The node holds a slot for this. Without it the agent leaves the kubelet process alone.
    pub restart: bool,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    Try(Target),
    Confirm {
        generation: Generation,
        invocation: String,
    },
    /// Take this generation back, or never start it. Too late once it is confirmed.
    Cancel {
        generation: Generation,
    },
    /// Take this generation back, because its proof has failed.
    Fail {
        generation: Generation,
        why: String,
    },
    /// Naming the boot to leave makes the order harmless when it arrives again afterwards.
    Reboot {
        boot: String,
    },
}

/// The agent's whole state, sent on every connection and on every change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub generation: Generation,
    pub progress: Progress,
    pub boot: String,
    pub kubelet: Kubelet,
    /// The running kubelet was not started with the confirmed settings.
    pub needs_restart: bool,
}

/// How far the reported generation has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Applying,
    /// `invocation` is empty when the kubelet was not restarted.
    Verified {
        invocation: String,
    },
    Committing,
    Kept,
    Reverting(Cause),
    Reverted(Cause),
}

/// Why a candidate was taken back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// A step failed or the kubelet died; holds the kubelet's own words where there are any.
    Failed(String),
    Unconfirmed,
    /// The machine or the agent went down in mid-trial.
    Interrupted,
    Cancelled,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cause::Failed(error) => error,
            Cause::Unconfirmed => "no confirmation came before the deadline",
            Cause::Interrupted => "the machine or its agent went down during the trial",
            Cause::Cancelled => "the change was called off",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kubelet {
    /// Not installed, or the machine has not joined a cluster yet.
    Dormant,
    /// `started` is on the node's wall clock, like the Lease and the heartbeat that it writes.
    Running {
        invocation: String,
        started: Time,
    },
    Stopped,
    Crashed {
        error: String,
    },
}
