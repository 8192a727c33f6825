//! A machine installs what it lacks and joins the cluster, or creates it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::procedure::{Outcome, Procedure, Step};
use super::wait::Reason;
use super::world::{Context, Entry, Joining};
use crate::planner::Scope;

const TIME_TO_REPORT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    pub node: String,
    pub(super) is_control_plane: bool,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    Preparing,
    #[serde(rename_all = "camelCase")]
    Installing {
        new_cluster: bool,
    },
    Installed,
    /// Its turn has come, and a control plane needs the slot as well.
    Claiming,
    Founding,
    Joining,
    /// The agent's answer comes before the report that shows its kubelet.
    Reporting,
}

impl Join {
    pub fn new(node: &str, is_control_plane: bool) -> Join {
        Join { node: node.to_owned(), is_control_plane, stage: Stage::Preparing }
    }

    /// It is about to run `kubeadm init`, which no second node may ever do.
    pub fn is_founding(&self) -> bool {
        self.stage == Stage::Founding
    }

    fn at(&self, stage: Stage) -> Join {
        Join { stage, ..self.clone() }
    }

    fn retry(&self, why: &str) -> Step<Join> {
        Step::Retry(self.at(Stage::Preparing), format!("cannot join the cluster: {why}"))
    }

    fn perform(&self, context: &Context<'_>, effect: Effect, then: Stage) -> Step<Join> {
        match context.answer {
            None => Step::Do(effect),
            Some(Ok(_)) => Step::Next(self.at(then)),
            Some(Err(why)) => self.retry(why),
        }
    }

    fn prepare(&self, context: &Context<'_>) -> Step<Join> {
        if let Some(Joining::Unfit(why)) = context.role(&self.node).map(|it| &it.joining) {
            return self.retry(why);
        }
        match context.world.entry {
            Entry::Refused(why) => self.retry(why),
            Entry::Closed(what) => Step::Wait(Reason::For(what)),
            // All machines of a new cluster install at once, while the first one creates it.
            Entry::Founder(_) => Step::Next(self.at(Stage::Installing { new_cluster: true })),
            Entry::Open | Entry::ForEtcd(_) => {
                Step::Next(self.at(Stage::Installing { new_cluster: false }))
            }
        }
    }

    fn take_turn(&self, context: &Context<'_>) -> Step<Join> {
        let turn = match context.world.entry {
            Entry::Refused(why) => return self.retry(why),
            Entry::Closed(what) => Err(*what),
            Entry::Founder(first) if *first == self.node => Ok(Stage::Founding),
            Entry::Founder(_) => Err("the first control plane"),
            Entry::Open if !self.is_control_plane && control_planes_are_joining(context) => {
                Err("the control planes that join before it")
            }
            Entry::ForEtcd(nodes) if !nodes.contains(&self.node) => {
                Err("etcd to move to its own nodes")
            }
            Entry::Open | Entry::ForEtcd(_) => Ok(Stage::Joining),
        };
        match (turn, self.stage) {
            (Ok(stage), Stage::Claiming) => Step::Next(self.at(stage)),
            (Ok(_), _) => Step::Next(self.at(Stage::Claiming)),
            (Err(_), Stage::Claiming) => Step::Next(self.at(Stage::Installed)),
            (Err(what), _) => Step::Wait(Reason::For(what)),
        }
    }
}

/// One that keeps failing holds up no worker.
fn control_planes_are_joining(context: &Context<'_>) -> bool {
    context.others.has_control_plane_joining
}

impl Procedure for Join {
    fn kind(&self) -> &'static str {
        "join"
    }

    fn subject(&self) -> String {
        self.node.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Join> {
        let node = self.node.clone();
        match self.stage {
            _ if self.can_stop() && !context.is_connected(&node) => {
                Step::Wait(Reason::Offline(node))
            }
            Stage::Preparing => self.prepare(context),
            Stage::Installing { new_cluster } => {
                self.perform(context, Effect::Install { node, new_cluster }, Stage::Installed)
            }
            Stage::Installed | Stage::Claiming => self.take_turn(context),
            Stage::Founding => self.perform(context, Effect::Found { node }, Stage::Reporting),
            Stage::Joining => {
                let effect = Effect::Join { node, is_control_plane: self.is_control_plane };
                self.perform(context, effect, Stage::Reporting)
            }
            Stage::Reporting
                if context.has_joined(&node)
                    || context.reached(context.clock_start() + TIME_TO_REPORT) =>
            {
                Step::End(Outcome::Done(format!("{node} has joined the cluster")))
            }
            Stage::Reporting => Step::Wait(Reason::For("its kubelet to start")),
        }
    }

    fn can_stop(&self) -> bool {
        !matches!(self.stage, Stage::Founding | Stage::Joining | Stage::Reporting)
    }

    fn scope(&self) -> Option<Scope> {
        let node = self.node.clone();
        match self.stage {
            Stage::Preparing | Stage::Installed => None,
            Stage::Installing { .. } => Some(Scope::Power(node)),
            _ if self.is_control_plane => Some(Scope::ControlPlane(node)),
            _ => Some(Scope::Power(node)),
        }
    }

    fn moot(&self, context: &Context<'_>) -> Option<&'static str> {
        let node = &self.node;
        if !self.can_stop() {
            // Or a machine that died in mid-join would keep the slot from the reset that cleans up after it.
            let is_to_be_reset = context.others.resets.contains(&**node);
            return (is_to_be_reset && context.is_gone(node)).then_some("the node is lost");
        }
        // A new join would take its place, and not be paused.
        if context.operation.paused && !context.has_joined(node) {
            return None;
        }
        let is_moot = match context.role(node).map(|it| &it.joining) {
            _ if !context.is_connected(node) => context.is_gone(node),
            Some(Joining::Due { as_control_plane }) => *as_control_plane != self.is_control_plane,
            Some(Joining::Unfit(_)) => false,
            Some(Joining::NotDue) | None => !matches!(self.stage, Stage::Installing { .. }),
        };
        is_moot.then_some("the node is offline, is being changed, or no longer has to join")
    }

    fn announcement(&self) -> Option<String> {
        (self.stage == Stage::Reporting).then(|| "has joined the cluster".into())
    }
}
