//! Deletes a released volume's files, so that it can be offered again. Its claim is on record until this has ended well.

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::procedure::{Outcome, Procedure, Step};
use super::world::Context;
use crate::planner::Scope;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recycle {
    pub node: String,
    /// The name of its PersistentVolume.
    pub name: String,
    pub path: String,
    /// Its filesystem, and its folder in that.
    pub key: String,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    /// First, so that nobody can bind it again while its files are going.
    Withdrawing,
    Emptying,
}

impl Recycle {
    pub fn new(node: &str, name: &str, path: &str, key: &str) -> Recycle {
        Recycle {
            node: node.into(),
            name: name.into(),
            path: path.into(),
            key: key.into(),
            stage: Stage::Withdrawing,
        }
    }
}

impl Procedure for Recycle {
    fn kind(&self) -> &'static str {
        "recycle"
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Recycle> {
        let Recycle { node, name, path, key, .. } = self.clone();
        match (&self.stage, context.answer) {
            (_, Some(Err(why))) => {
                Step::End(Outcome::Failed(format!("{name} is not recycled: {why}")))
            }
            // A request to erase must not lie in wait for a node that returns days later.
            (_, None) if context.is_gone(&node) => Step::End(Outcome::Failed(format!(
                "{node} went offline; recycle {name} again when it is back"
            ))),
            (Stage::Withdrawing, None) => Step::Do(Effect::DeleteVolume { name, key }),
            (Stage::Withdrawing, Some(Ok(_))) => {
                Step::Next(Recycle { stage: Stage::Emptying, ..self.clone() })
            }
            (Stage::Emptying, None) => Step::Do(Effect::EmptyVolume { node, path, key }),
            (Stage::Emptying, Some(Ok(_))) => {
                Step::End(Outcome::Done(format!("recycled {name}: {path} on {node} is empty")))
            }
        }
    }

    fn can_stop(&self) -> bool {
        self.stage == Stage::Withdrawing
    }

    fn scope(&self) -> Option<Scope> {
        Some(Scope::Power(self.node.clone()))
    }
}
