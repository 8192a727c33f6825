//! A blank machine brings back, from a snapshot, a cluster that has lost every control plane.
//!
//! The other control planes then join it as they would any cluster.

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::procedure::{Outcome, Procedure, Step};
use super::restore::await_api;
use super::wait::Reason;
use super::world::{Context, Joining};
use crate::planner::Scope;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rebuild {
    pub name: String,
    pub node: String,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    Opening,
    /// The snapshot may have brought keys, which reach the node as a revision.
    Settling {
        version: String,
    },
    Reviving {
        version: String,
    },
    Forgetting,
    Looking,
}

impl Rebuild {
    pub fn new(name: &str, node: &str) -> Rebuild {
        Rebuild { name: name.into(), node: node.into(), stage: Stage::Opening }
    }

    /// The cluster has the snapshot's data.
    pub fn has_revived(&self) -> bool {
        matches!(self.stage, Stage::Forgetting | Stage::Looking)
    }

    fn at(&self, stage: Stage) -> Rebuild {
        Rebuild { stage, ..self.clone() }
    }
}

impl Procedure for Rebuild {
    fn kind(&self) -> &'static str {
        "rebuild"
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Rebuild> {
        let (name, node) = (self.name.clone(), self.node.clone());
        let next = |stage| Step::Next(self.at(stage));
        let retry = |stage, why| Step::Retry(self.at(stage), format!("the rebuild failed: {why}"));
        match (self.stage.clone(), context.answer) {
            (Stage::Opening, None) => Step::Do(Effect::OpenSnapshot { node, name }),
            (Stage::Opening, Some(Ok(answer))) => next(Stage::Settling { version: answer.words() }),
            (Stage::Opening, Some(Err(why))) => Step::End(Outcome::Failed(why.clone())),
            (Stage::Settling { version }, _) => match context.role(&node).map(|it| &it.joining) {
                _ if !context.is_connected(&node) => Step::Wait(Reason::Offline(node)),
                // A try that was given up may have run to its end all the same.
                _ if context.has_joined(&node) => next(Stage::Reviving { version }),
                Some(Joining::Due { .. }) => next(Stage::Reviving { version }),
                Some(Joining::Unfit(why)) => Step::End(Outcome::Failed(why.clone())),
                Some(Joining::NotDue) | None => Step::Wait(Reason::For("its settings")),
            },
            (Stage::Reviving { version }, None) => Step::Do(Effect::Revive { node, name, version }),
            (Stage::Reviving { .. }, Some(Ok(_))) => next(Stage::Forgetting),
            (Stage::Reviving { version }, Some(Err(why))) => {
                retry(Stage::Settling { version }, why)
            }
            (Stage::Forgetting, None) if !context.has_joined(&node) => {
                Step::Wait(Reason::For("its kubelet to start"))
            }
            (Stage::Forgetting, None) => Step::Do(Effect::ForgetControlPlanes { but: node }),
            (Stage::Forgetting, Some(Ok(_))) => next(Stage::Looking),
            (Stage::Forgetting, Some(Err(why))) => retry(Stage::Forgetting, why),
            (Stage::Looking, _) => await_api(
                context,
                format!("rebuilt the cluster from the snapshot {name} on {node}"),
            ),
        }
    }

    fn can_stop(&self) -> bool {
        matches!(self.stage, Stage::Opening | Stage::Settling { .. })
    }

    fn scope(&self) -> Option<Scope> {
        (!self.can_stop()).then_some(Scope::Cluster)
    }
}
