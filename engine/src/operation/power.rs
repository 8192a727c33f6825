//! Switches a machine on or off because a person asks for it. A node that works is drained first.

use serde::{Deserialize, Serialize};

use super::effect::{Answer, Effect, MachineEffect};
use super::emptying::Emptying;
use super::procedure::{Outcome, Procedure, Step};
use super::wait::Reason;
use super::world::Context;
use crate::estate::obstacle_to_going_down;
use crate::planner::{HookUse, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Switch {
    On,
    Off,
    Cycle,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Power {
    pub node: String,
    pub switch: Switch,
    is_control_plane: bool,
    is_drained: bool,
    /// How often switching on is tried again. A person who has asked for it gets the error at once.
    #[serde(default)]
    retries: u32,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    Looking,
    Draining,
    SwitchingOff,
    TakingOutOfService,
    SwitchingOn,
    PuttingInService,
}

impl Power {
    pub fn new(node: &str, is_control_plane: bool, switch: Switch) -> Power {
        let stage = if switch == Switch::On { Stage::SwitchingOn } else { Stage::Looking };
        Power { node: node.into(), switch, is_control_plane, is_drained: false, retries: 0, stage }
    }

    /// For a machine that Drover has switched off by itself.
    pub(super) fn back_on(node: &str) -> Power {
        Power { retries: 5, ..Power::new(node, false, Switch::On) }
    }

    pub fn keeps_drained(&self) -> bool {
        self.is_drained
    }

    fn next(&self, stage: Stage) -> Step<Power> {
        Step::Next(Power { stage, ..self.clone() })
    }

    fn fail(&self, why: &str) -> Step<Power> {
        Step::End(Outcome::Failed(format!("{} is not switched: {why}", self.node)))
    }

    fn look(&self, context: &Context<'_>) -> Step<Power> {
        let name = &self.node;
        match obstacle_to_going_down(context.world.fleet, name) {
            // With the API down, this may be the way to get it back.
            Some(why) if context.world.estate.in_view_since.is_some() => self.fail(&why),
            _ if context.is_live(name) && !context.is_parked(name) => {
                Step::Next(Power { is_drained: true, stage: Stage::Draining, ..self.clone() })
            }
            _ => self.next(Stage::SwitchingOff),
        }
    }
}

impl Procedure for Power {
    fn kind(&self) -> &'static str {
        "power"
    }

    fn subject(&self) -> String {
        self.node.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Power> {
        let name = &self.node;
        let effect = |what| Step::Do(Effect::Machine(name.clone(), what));
        let done = |text: String| Step::End(Outcome::Done(text));
        let has_node = context.node(name).is_some_and(|it| it.seen.node().is_some());
        match (self.stage, context.answer) {
            (Stage::Looking, _) => self.look(context),
            (Stage::Draining, _) => match context.emptying(name, false) {
                Emptying::Waiting(reason) if context.is_live(name) => Step::Wait(reason),
                Emptying::Stuck(why) if context.is_live(name) => self.fail(&why),
                _ if context.world.estate.in_view_since.is_none() => {
                    Step::Wait(Reason::For("the Kubernetes API"))
                }
                _ => self.next(Stage::Looking),
            },
            (Stage::SwitchingOff, None) => effect(MachineEffect::Power { on: false }),
            (Stage::SwitchingOn, None) => effect(MachineEffect::Power { on: true }),
            (Stage::TakingOutOfService, None) => effect(MachineEffect::SetOutOfService(true)),
            (Stage::PuttingInService, None) => effect(MachineEffect::SetOutOfService(false)),
            (_, Some(Ok(Answer::NotDue))) => self.fail("its driver cannot switch machines"),
            (Stage::SwitchingOff, Some(Ok(_))) if self.switch == Switch::Cycle => {
                self.next(Stage::SwitchingOn)
            }
            // Its pods are still bound to it, and would wait for it for ever.
            (Stage::SwitchingOff, Some(Ok(_))) if has_node && !self.is_drained => {
                self.next(Stage::TakingOutOfService)
            }
            (Stage::SwitchingOff | Stage::TakingOutOfService, Some(Ok(_))) => {
                done(format!("{name} is off; bring it back with `drover node power {name} on`"))
            }
            (Stage::SwitchingOn, Some(Ok(_))) if context.node(name).is_some() => {
                self.next(Stage::PuttingInService)
            }
            (Stage::SwitchingOn | Stage::PuttingInService, Some(Ok(_))) => {
                done(format!("{name} is on"))
            }
            (Stage::SwitchingOff, Some(Err(why))) => self.fail(why),
            (Stage::SwitchingOn, Some(Err(why)))
                if self.switch == Switch::On && context.operation.failures >= self.retries =>
            {
                self.fail(why)
            }
            (_, Some(Err(why))) => {
                Step::Retry(self.clone(), format!("the switch of {name} is unfinished: {why}"))
            }
        }
    }

    fn can_stop(&self) -> bool {
        matches!(self.stage, Stage::Looking | Stage::Draining)
    }

    fn scope(&self) -> Option<Scope> {
        (self.switch != Switch::On).then(|| Scope::of(&self.node, self.is_control_plane))
    }

    fn hook_use(&self) -> HookUse {
        HookUse::AsInMaintenance
    }
}
