//! Erases the signatures on one disk. The node's agent has the last word on whether that is safe.

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::procedure::{Outcome, Procedure, Step};
use super::world::Context;
use crate::planner::Scope;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wipe {
    pub node: String,
    pub disk: String,
    /// The agent may have been asked.
    pub has_begun: bool,
}

impl Procedure for Wipe {
    fn kind(&self) -> &'static str {
        "wipe"
    }

    fn subject(&self) -> String {
        format!("{} on {}", self.disk, self.node)
    }

    fn step(&self, context: &Context<'_>) -> Step<Wipe> {
        let Wipe { node, disk, has_begun } = self;
        match context.answer {
            Some(Ok(_)) => Step::End(Outcome::Done(format!("wiped the disk {disk} on {node}"))),
            Some(Err(why)) => Step::End(Outcome::Failed(format!("{node}: {why}"))),
            // A request to erase must not lie in wait for a node that returns days later.
            None if context.is_gone(node) => Step::End(Outcome::Failed(format!(
                "{node} went offline; when it is back, `drover disks {node}` shows whether {disk} was wiped"
            ))),
            None if !has_begun => Step::Next(Wipe { has_begun: true, ..self.clone() }),
            None => Step::Do(Effect::WipeDisk { node: node.clone(), disk: disk.clone() }),
        }
    }

    fn can_stop(&self) -> bool {
        !self.has_begun
    }

    fn scope(&self) -> Option<Scope> {
        Some(Scope::Power(self.node.clone()))
    }
}
