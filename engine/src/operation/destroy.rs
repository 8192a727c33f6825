//! A machine that Drover made is emptied, destroyed by its driver, and loses its Node.
//!
//! A live node is drained, and never by force. A dead one is switched off first, and only then marked out of service,
//! which frees its pods and its volumes whatever their budgets say.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::effect::{Answer, Effect, MachineEffect};
use super::emptying::Emptying;
use super::power::Power;
use super::procedure::{Outcome, Procedure, Retries, Step};
use super::wait::Reason;
use super::world::Context;
use crate::Backoff;
use crate::estate::{Cause, Data, Life, MachineView, Made};
use crate::planner::{Agent, HookUse, Scope};

/// As long as Kubernetes itself waits before it gives up a silent node's pods.
const DEAD_AFTER: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Destroy {
    pub name: String,
    cause: Cause,
    may_be_off: bool,
    /// Nothing can switch it off, and its driver vouches that attached volumes outlive it.
    spares_volumes: bool,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Stage {
    Checking,
    Gating { is_drained: bool, failing: Option<String> },
    Draining,
    SwitchingOff,
    AskingOfVolumes,
    TakingOutOfService,
    Detaching,
    DroppingNode,
    LastLook,
    Deleting,
    DeletingNode,
}

impl Destroy {
    pub fn new(name: &str, cause: Cause) -> Destroy {
        Destroy {
            name: name.into(),
            cause,
            may_be_off: false,
            spares_volumes: false,
            stage: Stage::Checking,
        }
    }

    /// The machine's record once this has ended.
    pub fn leaves(&self, made: &Made, outcome: &Outcome) -> Option<Made> {
        Some(made.with(match (outcome, self.cause) {
            (Outcome::Failed(_) | Outcome::CalledOff(_), _) => Life::Serving,
            _ if !made.recipe.takes_servers() => return None,
            (_, Cause::Asked | Cause::Replaced) => Life::Spare,
            (_, Cause::NeverWorked | Cause::Broken | Cause::Lost) => Life::SetAside,
        }))
    }

    /// A machine that stays after all must not stay off.
    pub fn sequel(&self, outcome: &Outcome) -> Option<Power> {
        let stays = !matches!(outcome, Outcome::Done(_));
        (stays && self.may_be_off).then(|| Power::back_on(&self.name))
    }

    pub fn keeps_drained(&self) -> bool {
        !matches!(self.stage, Stage::Checking | Stage::Gating { is_drained: false, .. })
    }

    pub(super) fn has_begun(&self) -> bool {
        self.stage != Stage::Checking
    }

    /// Then only its Node is left, and that must not be taken for a node at work.
    pub(super) fn has_deleted(&self) -> bool {
        self.stage == Stage::DeletingNode
    }

    fn at(&self, stage: Stage) -> Destroy {
        Destroy {
            may_be_off: self.may_be_off || stage == Stage::SwitchingOff,
            stage,
            ..self.clone()
        }
    }

    fn next(&self, stage: Stage) -> Step<Destroy> {
        Step::Next(self.at(stage))
    }

    fn retry(&self, stage: Stage, why: &str) -> Step<Destroy> {
        Step::Retry(self.at(stage), format!("{} is not destroyed yet: {why}", self.name))
    }

    /// `None` if nothing stands in the way.
    fn obstacle(&self, context: &Context<'_>, machine: &MachineView<'_>) -> Option<Step<Destroy>> {
        let name = &self.name;
        let stay = |why: String| Some(Step::End(Outcome::Failed(format!("{name} stays: {why}"))));
        match &machine.data {
            _ if context.world.estate.in_view_since.is_none() => {
                Some(Step::Wait(Reason::For("the Kubernetes API")))
            }
            Data::Volume(volume) => stay(format!("it has the local volume {volume}")),
            _ if machine.has_node && context.node(name).is_none() => {
                stay("it has a Node and is not enrolled, so Drover cannot drain it".into())
            }
            _ => Some(Step::Wait(Reason::While(format!("{name} {}", machine.protection()?)))),
        }
    }

    fn is_dead(&self, context: &Context<'_>) -> bool {
        let is_silent = context.node(&self.name).is_some_and(|it| match it.seen.agent {
            Agent::Offline { since } => {
                context.reached(since.max(it.seen.health_since()) + DEAD_AFTER)
            }
            Agent::Connected { .. } => false,
        });
        let is_not_ready =
            context.node(&self.name).and_then(|it| it.seen.node()).is_some_and(|it| !it.ready);
        is_not_ready && (is_silent || matches!(self.cause, Cause::Broken | Cause::NeverWorked))
    }

    fn is_back(&self, context: &Context<'_>, machine: &MachineView<'_>) -> bool {
        match self.cause {
            Cause::Broken => {
                machine.has_node && !context.world.estate.ill.contains_key(&*self.name)
            }
            Cause::Lost => machine.has_node || context.is_connected(&self.name),
            _ => false,
        }
    }

    /// An empty node takes no slot, and its gates must still see what the deletions before it have done.
    fn has_to_queue(&self, context: &Context<'_>, own: &MachineView<'_>) -> bool {
        let Some(node) = context.node(&self.name).filter(|_| own.made.has_served()) else {
            return false;
        };
        let pool = &context.world.fleet.pools[node.pool];
        let is_ahead = |&&(id, name, has_begun): &&(u64, &str, bool)| {
            context.machine(name).is_some_and(|it| {
                let is_next = id < context.operation.id && it.protection().is_none();
                it.made.pool == own.made.pool && it.made.has_served() && (has_begun || is_next)
            })
        };
        !(pool.policy.gates.is_empty() && pool.policy.hooks.is_empty())
            && context.others.destructions.iter().filter(is_ahead).count() >= pool.budget
    }

    fn holds_volumes(&self, machine: &MachineView<'_>) -> bool {
        machine.attached > 0 && !self.spares_volumes
    }

    fn check(&self, context: &Context<'_>, machine: &MachineView<'_>) -> Step<Destroy> {
        if let Some(step) = self.obstacle(context, machine) {
            step
        } else if self.is_back(context, machine) {
            Step::End(Outcome::CalledOff("the node is back".into()))
        } else if self.is_dead(context) {
            self.next(Stage::SwitchingOff)
        } else if self.has_to_queue(context, machine) {
            Step::Wait(Reason::For("the machines that go before it"))
        } else {
            self.gates(!machine.has_node)
        }
    }

    /// They are about data and workloads, of which one that never worked has none.
    fn gates(&self, is_drained: bool) -> Step<Destroy> {
        self.next(match (self.cause, is_drained) {
            (Cause::NeverWorked, true) => Stage::LastLook,
            _ => Stage::Gating { is_drained, failing: None },
        })
    }

    fn drain(&self, context: &Context<'_>, machine: &MachineView<'_>) -> Step<Destroy> {
        match context.emptying(&self.name, true) {
            // A DaemonSet's pod has one, or the kubelet is down.
            Emptying::Done if machine.attached > 0 => self.next(Stage::SwitchingOff),
            Emptying::Done => self.next(Stage::LastLook),
            _ if self.is_dead(context) => self.next(Stage::Checking),
            Emptying::Waiting(reason) => Step::Wait(reason),
            Emptying::Stuck(why) => self.retry(Stage::Checking, &why),
        }
    }
}

impl Procedure for Destroy {
    fn kind(&self) -> &'static str {
        "destroy"
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Destroy> {
        let name = &self.name;
        let Some(machine) = context.machine(name) else {
            return Step::End(Outcome::Failed(format!("Drover did not make {name}")));
        };
        let effect = |what| Step::Do(Effect::Machine(name.clone(), what));
        match (self.stage.clone(), context.answer) {
            (Stage::Checking, _) => self.check(context, machine),
            (Stage::Gating { is_drained: false, .. }, _) if self.cause == Cause::NeverWorked => {
                self.next(Stage::Draining)
            }
            (Stage::Gating { is_drained: false, .. }, _) if self.is_dead(context) => {
                self.next(Stage::Checking)
            }
            (Stage::Gating { failing, .. }, None) => effect(MachineEffect::AskGates { failing }),
            (Stage::Gating { is_drained, .. }, Some(Ok(Answer::Refused(why)))) => {
                self.next(Stage::Gating { is_drained, failing: Some(why.clone()) })
            }
            (Stage::Gating { is_drained: true, .. }, Some(Ok(_))) => self.next(Stage::LastLook),
            (Stage::Gating { .. }, Some(Ok(_))) => {
                self.obstacle(context, machine).unwrap_or_else(|| self.next(Stage::Draining))
            }
            (Stage::Draining, _) => self.drain(context, machine),
            (Stage::SwitchingOff, None) => effect(MachineEffect::Power { on: false }),
            // With no way to switch it off, its deletion is what ends it.
            (Stage::SwitchingOff, Some(Ok(Answer::NotDue))) => {
                Step::Next(Destroy { may_be_off: false, ..self.at(Stage::AskingOfVolumes) })
            }
            (Stage::AskingOfVolumes, None) => effect(MachineEffect::AskOfVolumes),
            (Stage::AskingOfVolumes, Some(Ok(answer))) => Step::Next(Destroy {
                spares_volumes: *answer == Answer::Done,
                ..self.at(Stage::Detaching)
            }),
            (Stage::SwitchingOff, Some(Ok(_))) => self.next(Stage::TakingOutOfService),
            (Stage::TakingOutOfService, None) => effect(MachineEffect::SetOutOfService(true)),
            (Stage::TakingOutOfService, Some(Ok(_))) => self.next(Stage::Detaching),
            (Stage::Detaching, _) if self.holds_volumes(machine) => {
                match self.may_be_off
                    && !context.is_live(name)
                    && context.reached(context.clock_start() + DEAD_AFTER)
                {
                    true => self.next(Stage::DroppingNode),
                    false => Step::Wait(Reason::For("its volumes to detach")),
                }
            }
            // A pod that tolerates every taint keeps its volumes for as long as there is a Node.
            (Stage::DroppingNode, None) => effect(MachineEffect::DeleteNode),
            (Stage::DroppingNode, Some(Ok(_))) => self.next(Stage::Detaching),
            (Stage::Detaching, _) => self.gates(true),
            (Stage::LastLook, _) => match self.obstacle(context, machine) {
                Some(step) => step,
                None if self.cause == Cause::Lost && self.is_back(context, machine) => {
                    self.next(Stage::Checking)
                }
                None if self.holds_volumes(machine) => self.next(Stage::Detaching),
                // It has joined or come back since it was found to have nothing to drain.
                None if machine.has_node && !context.is_parked(name) && !self.is_dead(context) => {
                    self.next(Stage::Checking)
                }
                None => self.next(Stage::Deleting),
            },
            (Stage::Deleting, None) => {
                effect(MachineEffect::Delete { spares_volumes: self.spares_volumes })
            }
            (Stage::Deleting, Some(Ok(_))) => self.next(Stage::DeletingNode),
            (Stage::Deleting, Some(Err(why))) => self.retry(Stage::LastLook, why),
            (Stage::DeletingNode, None) => effect(MachineEffect::DeleteNode),
            (Stage::DeletingNode, Some(Ok(_))) => {
                Step::End(Outcome::Done(match machine.made.recipe.takes_servers() {
                    true => format!("switched the server {name} off, and removed its Node"),
                    false => format!("destroyed the machine {name}"),
                }))
            }
            // It may be well again by the next try.
            (Stage::SwitchingOff, Some(Err(why))) => self.retry(Stage::Checking, why),
            (stage, Some(Err(why))) => self.retry(stage, why),
        }
    }

    fn can_stop(&self) -> bool {
        matches!(
            self.stage,
            Stage::Checking
                | Stage::Gating { .. }
                | Stage::Draining
                | Stage::Detaching
                | Stage::LastLook
        )
    }

    fn scope(&self) -> Option<Scope> {
        self.has_begun().then(|| Scope::Worker(self.name.clone()))
    }

    fn hook_use(&self) -> HookUse {
        HookUse::BeforeDeletion
    }

    fn retries(&self) -> Retries {
        let first = Duration::from_secs(30);
        Retries { delays: Backoff { first, longest: Duration::from_mins(30) }, unreported: 0 }
    }

    fn announcement(&self) -> Option<String> {
        match self.stage {
            Stage::Draining => Some("is to be drained and destroyed".into()),
            Stage::TakingOutOfService => {
                Some("is switched off, and is taken out of service".into())
            }
            _ => None,
        }
    }
}
