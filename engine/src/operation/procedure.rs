//! What each kind of operation has to say about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::wait::Reason;
use super::world::Context;
use crate::Backoff;
use crate::planner::{HookUse, Scope};

/// Each holds a sentence for the operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Done(String),
    Failed(String),
    CalledOff(String),
}

pub enum Step<W> {
    Wait(Reason),
    Do(Effect),
    Next(W),
    /// Rest, and then go on from there.
    Retry(W, String),
    /// The same, for a failure that needs a person.
    Refused(W, String),
    End(Outcome),
}

/// What the driver asks of each kind of work.
pub trait Procedure {
    fn kind(&self) -> &'static str;
    /// What it is done to.
    fn subject(&self) -> String;
    fn step(&self, context: &Context<'_>) -> Step<Self>
    where
        Self: Sized;
    /// Whether it would leave nothing half done if it stopped here.
    fn can_stop(&self) -> bool;

    fn scope(&self) -> Option<Scope> {
        None
    }

    fn hook_use(&self) -> HookUse {
        HookUse::Ended
    }

    /// Between two tries of this step a restore may go first. Against all else it keeps its claim.
    fn lets_a_restore_pass(&self) -> bool {
        false
    }

    /// Why there is no point in it any more. That ends it even while it is paused or resting.
    fn moot(&self, _context: &Context<'_>) -> Option<&'static str> {
        None
    }

    fn retries(&self) -> Retries {
        Retries {
            delays: Backoff { first: Duration::from_secs(5), longest: Duration::from_secs(600) },
            unreported: 0,
        }
    }

    /// The event to record when it reaches this stage.
    fn announcement(&self) -> Option<String> {
        None
    }
}

pub struct Retries {
    pub delays: Backoff,
    /// So many failures in a row are not worth a word.
    pub unreported: u32,
}

impl<W> Step<W> {
    pub fn map<V>(self, wrap: fn(W) -> V) -> Step<V> {
        match self {
            Step::Wait(reason) => Step::Wait(reason),
            Step::Do(effect) => Step::Do(effect),
            Step::Next(work) => Step::Next(wrap(work)),
            Step::Retry(work, why) => Step::Retry(wrap(work), why),
            Step::Refused(work, why) => Step::Refused(wrap(work), why),
            Step::End(outcome) => Step::End(outcome),
        }
    }
}
