//! Operations: work that takes time and is not a change of settings.
//!
//! An [`Operation`] is stored. [`decide`] asks its [`Work`] for the next [`Step`], and returns the
//! operations to store anew and what each of the others is doing. The executor stores first, and
//! then carries out each [`Effect`]. An agent keeps an effect's result, so asking again is harmless.
//! Claims, retries, pauses and offline nodes are handled in [`driver`], for all kinds alike.

mod driver;
mod effect;
mod join;
mod reboot;
mod release;
mod reset;
mod restore;
mod snapshot;
mod wait;
mod world;

pub use driver::{Activity, Decision, Note, decide};
pub use effect::{Answer, Effect, Member};
pub use join::Join;
pub use reboot::Reboot;
pub use release::Release;
pub use reset::Reset;
pub use restore::Restore;
use serde::{Deserialize, Serialize};
pub use snapshot::{Schedule, Snapshot};
pub use wait::Reason;
pub use world::{Entry, Joining, Role, World};

use self::world::Context;
use crate::Time;
use crate::planner::{Claim, Scope};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub id: u64,
    pub author: String,
    pub began: Time,
    pub work: Work,
    pub state: State,
    /// Counts its steps, and so names the effect of this one.
    pub step: u32,
    /// When this step began.
    pub since: Time,
    /// It holds the claim that its work needs.
    pub granted: bool,
    pub paused: bool,
    /// The newest revision when this try began.
    pub revision: u64,
    /// How many tries in a row have failed, and why the last one did.
    pub failures: u32,
    pub last_failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Running,
    /// A try has failed. A new revision or the API's return starts the next one early.
    #[serde(rename_all = "camelCase")]
    Resting {
        until: Time,
        api_was_out: bool,
    },
    Ended(Outcome),
}

/// Each holds a sentence for the operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Done(String),
    Failed(String),
    CalledOff(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    Join(Join),
    Reset(Reset),
    Restore(Restore),
    Snapshot(Snapshot),
    Reboot(Reboot),
    Release(Release),
}

enum Step {
    Wait(Reason),
    Do(Effect),
    Next(Work),
    /// Rest, and then go on from there.
    Retry(Work, String),
    End(Outcome),
}

/// What the driver asks of each kind of work.
trait Procedure {
    fn kind(&self) -> &'static str;
    /// What it is done to.
    fn subject(&self) -> String;
    fn step(&self, context: &Context<'_>) -> Step;
    /// Whether it would leave nothing half done if it stopped here.
    fn can_stop(&self) -> bool;

    fn scope(&self) -> Option<Scope> {
        None
    }

    /// Why there is no point in it any more. That ends it even while it is paused or resting.
    fn moot(&self, _context: &Context<'_>) -> Option<&'static str> {
        None
    }

    /// The event to record when it reaches this stage.
    fn announcement(&self) -> Option<String> {
        None
    }
}

impl Work {
    fn procedure(&self) -> &dyn Procedure {
        match self {
            Work::Join(it) => it,
            Work::Reset(it) => it,
            Work::Restore(it) => it,
            Work::Snapshot(it) => it,
            Work::Reboot(it) => it,
            Work::Release(it) => it,
        }
    }

    pub fn kind(&self) -> &'static str {
        self.procedure().kind()
    }

    pub fn subject(&self) -> String {
        self.procedure().subject()
    }

    /// The one node that it is about. It must end when that node is removed or replaced.
    pub fn node(&self) -> Option<&str> {
        match self {
            Work::Join(it) => Some(&it.node),
            Work::Reset(it) => Some(&it.node),
            Work::Release(it) => Some(&it.node),
            Work::Restore(_) | Work::Snapshot(_) | Work::Reboot(_) => None,
        }
    }

    /// It recurs by itself, so no one waits for it or pauses it.
    pub fn is_routine(&self) -> bool {
        matches!(self, Work::Snapshot(it) if it.schedule.is_some())
    }
}

impl Operation {
    pub fn start(id: u64, author: &str, work: Work, revision: u64, now: Time) -> Operation {
        Operation {
            id,
            author: author.to_owned(),
            began: now,
            work,
            state: State::Running,
            step: 0,
            since: now,
            granted: false,
            paused: false,
            revision,
            failures: 0,
            last_failure: None,
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.state, State::Ended(_))
    }

    pub fn is_resting(&self) -> bool {
        matches!(self.state, State::Resting { .. })
    }

    /// No step that cannot be undone is running.
    pub fn can_be_called_off(&self) -> bool {
        self.is_resting() || self.work.procedure().can_stop()
    }

    /// The claim that it holds or waits for. Jobs give way to both, so that its turn comes.
    pub fn claim(&self) -> Option<Claim> {
        if !self.is_open() || (self.paused && !self.granted) {
            return None;
        }
        Some(Claim { scope: self.work.procedure().scope()?, holder: self.title().into() })
    }

    pub fn title(&self) -> String {
        format!("operation {} ({} {})", self.id, self.work.kind(), self.work.subject())
    }

    /// Tells the agent's results apart, also after a restored backup has used a number again.
    pub fn effect_key(&self) -> String {
        format!("{}-{}-{}", self.id, self.began.0, self.step)
    }

    #[must_use]
    pub fn ended(&self, outcome: Outcome, now: Time) -> Operation {
        Operation { state: State::Ended(outcome), granted: false, since: now, ..self.clone() }
    }

    /// The same work, free to go on at once.
    #[must_use]
    pub fn resumed(&self, revision: u64, now: Time) -> Operation {
        let mut next = Operation { paused: false, ..self.clone() };
        if self.is_resting() {
            next.state = State::Running;
            next.failures = 0;
            next.revision = revision;
        }
        next.since = now;
        next
    }
}
