//! A driver makes a machine, and Drover sees it become a node that works. The join is an operation of its own.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::effect::{Answer, Effect, MachineEffect};
use super::procedure::{Outcome, Procedure, Step};
use super::wait::Reason;
use super::world::{Context, Entry};
use crate::estate::{Failure, FailureKind, Life, Made};
use crate::planner::{self, Health, NodeView};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Make {
    pub name: String,
    join_timeout: Duration,
    /// It is the canary of a replacement.
    soaks: bool,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    Creating,
    Refused(Failure),
    Joining,
    /// By something that is not its fault, so its time does not run.
    HeldUp,
    Proving,
    Soaking,
}

impl Make {
    pub fn new(name: &str, join_timeout: Duration, soaks: bool) -> Make {
        Make { name: name.into(), join_timeout, soaks, stage: Stage::Creating }
    }

    /// The machine's record once this has ended.
    pub fn leaves(&self, made: &Made, outcome: &Outcome) -> Made {
        let Life::Coming { replaces } = made.life.clone() else { return made.clone() };
        made.with(match (outcome, &self.stage) {
            (Outcome::Done(_), _) => Life::Arrived { replaces },
            (_, Stage::Refused(failure)) => Life::Failed(failure.clone()),
            (Outcome::Failed(why) | Outcome::CalledOff(why), _) => {
                Life::Failed(Failure { why: why.clone(), kind: FailureKind::DidNotWork })
            }
        })
    }

    fn at(&self, stage: Stage) -> Make {
        Make { stage, ..self.clone() }
    }

    fn refused(&self, why: &str, kind: FailureKind) -> Step<Make> {
        let why = format!("{} could not be made: {why}", self.name);
        Step::Next(self.at(Stage::Refused(Failure { why, kind })))
    }

    fn fail(&self, why: &str) -> Step<Make> {
        Step::End(Outcome::Failed(format!("the new machine {} is given up: {why}", self.name)))
    }

    fn done(&self) -> Step<Make> {
        Step::End(Outcome::Done(format!("the new machine {} works", self.name)))
    }

    fn hindrance(&self, context: &Context<'_>) -> Option<Reason> {
        use planner::Reason as Of;
        match (context.world.entry, context.node(&self.name)) {
            _ if context.world.estate.in_view_since.is_none() => {
                Some(Reason::For("the Kubernetes API"))
            }
            (Entry::Closed(what), _) => Some(Reason::For(what)),
            (_, Some(node)) if node.want.is_none() => Some(Reason::For("an apply that lists it")),
            _ if let Some(why) = context.machine(&self.name).and_then(|it| it.hands_off) => {
                Some(Reason::While(format!("{} {why}", self.name)))
            }
            _ => match context.wait_of(&self.name)? {
                wait @ (Of::Paused
                | Of::Pool(_)
                | Of::Zone(_)
                | Of::Canary
                | Of::Order
                | Of::Window
                | Of::Budget(_)
                | Of::Operation(_)) => Some(Reason::Node(self.name.clone(), wait.clone())),
                _ => None,
            },
        }
    }

    fn join(&self, context: &Context<'_>) -> Step<Make> {
        let node = context.node(&self.name);
        match (self.hindrance(context), &self.stage) {
            _ if node.is_some_and(works) => return Step::Next(self.at(Stage::Proving)),
            (Some(reason), Stage::HeldUp) => return Step::Wait(reason),
            (Some(_), _) => return Step::Next(self.at(Stage::HeldUp)),
            (None, Stage::HeldUp) => return Step::Next(self.at(Stage::Joining)),
            (None, _) => {}
        }
        let deadline = context.world.estate.after(context.clock_start(), self.join_timeout);
        if !deadline.is_some_and(|it| context.reached(it)) {
            return Step::Wait(Reason::For(match node {
                None => "the machine to boot and enroll",
                Some(node) if node.seen.node().is_none() => "the machine to join the cluster",
                Some(_) => "its Node to be Ready",
            }));
        }
        let failure = context.others.failed_joins.get(&*self.name).map(|it| (*it).to_owned());
        let why = match node {
            None => {
                "it never enrolled; check its image, and that it can reach the coordinator".into()
            }
            Some(node) => failure
                .or_else(|| context.wait_of(&self.name).map(ToString::to_string))
                .unwrap_or_else(|| node.seen.health().to_string()),
        };
        self.fail(&format!("it was not Ready within its `joinTimeout`: {why}"))
    }

    fn soak(&self, context: &Context<'_>) -> Step<Make> {
        let Some(node) = context.node(&self.name) else { return self.fail("it was removed") };
        let soak = context.world.fleet.pools[node.pool].policy.soak;
        match node.seen.health() {
            _ if node.state.job().is_some() || context.world.estate.in_view_since.is_none() => {
                Step::Next(self.at(Stage::Joining))
            }
            Health::Healthy
                if context.reached(context.clock_start().max(node.seen.health_since()) + soak) =>
            {
                self.done()
            }
            Health::Healthy => Step::Wait(Reason::For("the end of its soak")),
            Health::AgentOffline if !context.is_gone(&self.name) => {
                Step::Wait(Reason::For("its agent"))
            }
            health => self.fail(&format!("in its soak, {health}")),
        }
    }
}

fn works(node: &NodeView<'_>) -> bool {
    node.seen.health() == Health::Healthy
        && node.seen.report().is_some()
        && node.seen.node().is_some()
        && node.state.job().is_none()
}

impl Procedure for Make {
    fn kind(&self) -> &'static str {
        "make"
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Make> {
        let effect = |what| Step::Do(Effect::Machine(self.name.clone(), what));
        match (&self.stage, context.answer) {
            (Stage::Creating, None) => effect(MachineEffect::Create),
            (Stage::Creating, Some(Ok(Answer::Refused(why)))) => {
                self.refused(why, FailureKind::SoldOut)
            }
            (Stage::Creating, Some(Err(why))) => self.refused(why, FailureKind::NotMade),
            (Stage::Creating, Some(Ok(_))) => Step::Next(self.at(Stage::Joining)),
            (Stage::Refused(failure), _) => Step::End(Outcome::Failed(failure.why.clone())),
            (Stage::Joining | Stage::HeldUp, _) => self.join(context),
            (Stage::Proving, _) if !context.node(&self.name).is_some_and(works) => {
                Step::Next(self.at(Stage::Joining))
            }
            (Stage::Proving, None) => effect(MachineEffect::Prove),
            (Stage::Proving, Some(Ok(Answer::Refused(why)))) => self.fail(why),
            (Stage::Proving, Some(Err(why))) => {
                Step::Retry(self.clone(), format!("the proof of {} cannot run: {why}", self.name))
            }
            (Stage::Proving, Some(Ok(_))) if self.soaks => Step::Next(self.at(Stage::Soaking)),
            (Stage::Proving, Some(Ok(_))) => self.done(),
            (Stage::Soaking, _) => self.soak(context),
        }
    }

    fn can_stop(&self) -> bool {
        !matches!(self.stage, Stage::Creating | Stage::Refused(_))
    }

    fn moot(&self, context: &Context<'_>) -> Option<&'static str> {
        let is_wanted = context.machine(&self.name).is_some_and(|it| it.made.is_coming());
        (!is_wanted && self.can_stop()).then_some("the machine is no longer wanted")
    }

    fn announcement(&self) -> Option<String> {
        (self.stage == Stage::Soaking).then(|| "has passed the proof as a canary".into())
    }
}
