//! Tries one step after the other on a node that stays ill, and looks again before each.

use drover_spec::RepairStep;
use serde::{Deserialize, Serialize};

use super::effect::{Answer, Effect, MachineEffect};
use super::emptying::Emptying;
use super::procedure::{Outcome, Procedure, Step};
use super::wait::Reason;
use super::world::Context;
use crate::estate::{Cause, Data, Life, Made, Treated, obstacle_to_going_down};
use crate::planner::{HookUse, NodeView, Scope};
use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    pub node: String,
    is_control_plane: bool,
    /// The last step that was tried or left out. The next one is harsher.
    passed: Option<RepairStep>,
    /// The last one that was really taken.
    taken: Option<RepairStep>,
    /// Why the last one could not be.
    obstacle: Option<String>,
    is_drained: bool,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Stage {
    Looking,
    Draining,
    Restarting,
    Rebooting { boot: String },
    SwitchingOff,
    SwitchingOn,
    Recovering,
    Replacing,
}

impl Repair {
    /// `passed` is the step that did not cure it for long, the last time.
    pub fn new(node: &str, is_control_plane: bool, passed: Option<RepairStep>) -> Repair {
        let obstacle = passed.map(|it| format!("`{it}` helped only for a while"));
        let stage = Stage::Looking;
        Repair {
            node: node.into(),
            is_control_plane,
            passed,
            taken: None,
            obstacle,
            is_drained: false,
            stage,
        }
    }

    pub fn keeps_drained(&self) -> bool {
        self.is_drained
    }

    /// What to remember of it, once it has ended. `None` leaves what was known.
    pub fn treated(&self, outcome: &Outcome, now: Time) -> Option<Treated> {
        match outcome {
            Outcome::Done(_) if self.stage != Stage::Replacing => {
                Some(Treated::Cured { by: self.taken?, at: now })
            }
            // Also if a person has called it off, or it would start again at once.
            _ => Some(Treated::GivenUp),
        }
    }

    /// The machine's record once this has ended.
    pub fn leaves(&self, made: &Made, outcome: &Outcome) -> Made {
        let is_condemned = self.stage == Stage::Replacing && matches!(outcome, Outcome::Done(_));
        match made.life {
            Life::Serving if is_condemned => made.with(Life::Leaving(Cause::Broken)),
            _ => made.clone(),
        }
    }

    fn next(&self, stage: Stage) -> Step<Repair> {
        Step::Next(Repair { stage, ..self.clone() })
    }

    fn begin(&self, step: RepairStep, stage: Stage) -> Step<Repair> {
        Step::Next(Repair { passed: Some(step), obstacle: None, stage, ..self.clone() })
    }

    fn leave_out(&self, step: RepairStep, why: &str) -> Step<Repair> {
        let obstacle = Some(format!("`{step}` was not possible: {why}"));
        Step::Next(Repair { passed: Some(step), obstacle, stage: Stage::Looking, ..self.clone() })
    }

    fn recover(&self) -> Step<Repair> {
        Step::Next(Repair { taken: self.passed, stage: Stage::Recovering, ..self.clone() })
    }

    fn give_up(&self, why: Option<&str>) -> Step<Repair> {
        let why = why.unwrap_or("no step has helped");
        Step::End(Outcome::Failed(format!("gave up repairing {}: {why}", self.node)))
    }

    /// `None` while it is ill, and for anyone to repair.
    fn reason_to_stop(&self, context: &Context<'_>, node: &NodeView<'_>) -> Option<Step<Repair>> {
        let (estate, name) = (context.world.estate, &self.node);
        let done = |text: String| Some(Step::End(Outcome::Done(text)));
        match (estate.ill.get(&**name), self.taken) {
            // Its claim would keep out whoever comes to mend the control plane.
            _ if self.is_control_plane
                && let Some(why) = estate.doubt(context.world.fleet, node.pool) =>
            {
                done(format!("stopped repairing {name}, since {why}"))
            }
            _ if estate.in_view_since.is_none() => {
                Some(Step::Wait(Reason::For("the Kubernetes API")))
            }
            _ if estate.repair(node.pool).is_none() => {
                done(format!("the pool of {name} has no `repair` any more"))
            }
            _ if node.seen.node().is_none() => {
                done(format!("{name} has no Node to repair any more"))
            }
            (None, Some(step)) => done(format!("{name} is well again after `{step}`")),
            (None, None) => done(format!("{name} is well again by itself")),
            (Some(illness), _) if illness.hands_off.is_some() || node.seen.is_with_others() => {
                done(format!("stopped repairing {name}, since someone else has it"))
            }
            (Some(_), _) => None,
        }
    }

    fn look(&self, context: &Context<'_>, node: &NodeView<'_>) -> Step<Repair> {
        let (estate, fleet) = (context.world.estate, context.world.fleet);
        let Some(policy) = estate.repair(node.pool) else { return self.give_up(None) };
        let Some(&step) = policy.steps.iter().find(|it| Some(**it) > self.passed) else {
            return self.give_up(self.obstacle.as_deref());
        };
        let goes_down = matches!(step, RepairStep::Reboot | RepairStep::PowerCycle);
        if let Some(why) = estate.doubt(fleet, node.pool) {
            return Step::Wait(Reason::While(why));
        } else if let Some(why) = obstacle_to_going_down(fleet, &self.node).filter(|_| goes_down) {
            return self.give_up(Some(&why));
        }
        match (step, node.seen.report()) {
            // It may only be restarting, or looking for a new coordinator.
            (_, None) if !context.is_gone(&self.node) => {
                Step::Wait(Reason::For("its agent to connect"))
            }
            (RepairStep::Restart | RepairStep::Reboot, None) => {
                self.leave_out(step, "its agent is offline")
            }
            _ if goes_down && context.is_live(&self.node) && !context.is_parked(&self.node) => {
                Step::Next(Repair { is_drained: true, stage: Stage::Draining, ..self.clone() })
            }
            (RepairStep::Restart, _) => self.begin(step, Stage::Restarting),
            (RepairStep::Reboot, Some(report)) => {
                self.begin(step, Stage::Rebooting { boot: report.boot.clone() })
            }
            (RepairStep::PowerCycle, _) => self.begin(step, Stage::SwitchingOff),
            (RepairStep::Replace, _) => {
                match context.machine(&self.node).filter(|it| it.is_member).map(|it| &it.data) {
                    None => self.leave_out(step, "Drover did not make it for this pool"),
                    Some(Data::Volume(name)) => {
                        self.leave_out(step, &format!("it has the local volume {name}"))
                    }
                    Some(Data::OutOfView) => {
                        Step::Wait(Reason::For("a view of the PersistentVolumes"))
                    }
                    Some(Data::None) => self.begin(step, Stage::Replacing),
                }
            }
        }
    }
}

impl Procedure for Repair {
    fn kind(&self) -> &'static str {
        "repair"
    }

    fn subject(&self) -> String {
        self.node.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Repair> {
        let name = &self.node;
        let Some(node) = context.node(name) else {
            return self.give_up(Some("it is not enrolled"));
        };
        if let Some(step) = self.reason_to_stop(context, node).filter(|_| self.can_stop()) {
            return step;
        }
        let policy = context.world.fleet.pools[node.pool].policy;
        let effect = |what| Step::Do(Effect::Machine(name.clone(), what));
        let step = self.passed.unwrap_or(RepairStep::Restart);
        let has_waited = |patience| {
            context
                .world
                .estate
                .after(context.clock_start(), patience)
                .is_some_and(|it| context.reached(it))
        };
        match (&self.stage, context.answer) {
            (Stage::Looking, _) => self.look(context, node),
            (Stage::Draining, _) => match context.emptying(name, false) {
                Emptying::Waiting(reason) if context.is_live(name) => Step::Wait(reason),
                Emptying::Stuck(why) if context.is_live(name) => self.give_up(Some(&why)),
                _ => self.next(Stage::Looking),
            },
            (Stage::Restarting, None) => effect(MachineEffect::Restart),
            (Stage::Rebooting { boot }, None) => {
                effect(MachineEffect::Reboot { boot: boot.clone() })
            }
            (Stage::SwitchingOff, None) => effect(MachineEffect::Power { on: false }),
            (Stage::SwitchingOff, Some(Ok(Answer::NotDue))) => {
                self.leave_out(step, "it has no `power`, and no driver that can switch it")
            }
            // Even after an error it may be off, and must not stay so.
            (Stage::SwitchingOff, Some(answer)) => Step::Next(Repair {
                obstacle: answer.as_ref().err().cloned(),
                stage: Stage::SwitchingOn,
                ..self.clone()
            }),
            (Stage::SwitchingOn, None) => effect(MachineEffect::Power { on: true }),
            (Stage::SwitchingOn, Some(_)) if let Some(why) = &self.obstacle => {
                self.leave_out(step, why)
            }
            (Stage::SwitchingOn, Some(Err(why))) if context.operation.failures < 3 => Step::Retry(
                self.clone(),
                format!("{name} is off, and cannot be switched on: {why}"),
            ),
            (Stage::Recovering, _) => {
                let is_restart = step == RepairStep::Restart;
                match has_waited(if is_restart {
                    policy.health_timeout
                } else {
                    policy.reboot_timeout
                }) {
                    true => self.next(Stage::Looking),
                    false => Step::Wait(Reason::For("the node to be well again")),
                }
            }
            (Stage::Replacing, _) => Step::End(Outcome::Done(format!(
                "{name} is to be replaced, since no repair has helped"
            ))),
            (_, Some(Err(why))) => self.leave_out(step, why),
            (_, Some(Ok(_))) => self.recover(),
        }
    }

    fn can_stop(&self) -> bool {
        matches!(
            self.stage,
            Stage::Looking | Stage::Draining | Stage::Recovering | Stage::Replacing
        )
    }

    fn scope(&self) -> Option<Scope> {
        Some(Scope::of(&self.node, self.is_control_plane))
    }

    fn hook_use(&self) -> HookUse {
        HookUse::AsInMaintenance
    }

    fn announcement(&self) -> Option<String> {
        match self.stage {
            Stage::Restarting => {
                Some("is ill, so its runtime and its kubelet are restarted".into())
            }
            Stage::Rebooting { .. } => Some("is ill, so it is rebooted".into()),
            Stage::SwitchingOn if self.obstacle.is_none() => {
                Some("is ill, so its power is cycled".into())
            }
            _ => None,
        }
    }
}
