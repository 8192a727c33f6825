//! Gives nodes the coordinator's own agent: one first, and then twice as many each time.

use drover_spec::text::count;
use drover_spec::text::some_of;
use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::procedure::{Outcome, Procedure, Step};
use super::wait::Reason;
use super::world::Context;
use crate::planner::Scope;

const LARGEST_BATCH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeAgents {
    pub nodes: Vec<String>,
    /// How many of them have had their turn, or have it now.
    reached: usize,
    /// Those whose turn it is.
    batch: Vec<String>,
    /// They were offline or on hold.
    left_out: Vec<String>,
}

impl UpgradeAgents {
    pub fn new(nodes: Vec<String>) -> UpgradeAgents {
        UpgradeAgents { nodes, reached: 0, batch: Vec::new(), left_out: Vec::new() }
    }

    fn choose_batch(&self, context: &Context<'_>) -> Step<UpgradeAgents> {
        let done = self.reached - self.left_out.len();
        let rest = self.nodes.get(self.reached..).unwrap_or_default();
        if rest.is_empty() {
            return Step::End(match &self.left_out[..] {
                [] => Outcome::Done(format!("upgraded the agent on {}", self.subject())),
                names => Outcome::Failed(format!(
                    "upgraded the agent on {}, and not on those that are offline or on hold: {}",
                    count(done, "node"),
                    some_of(names, 10)
                )),
            });
        }
        let mut next = self.clone();
        for name in rest.iter().take((done + 1).min(LARGEST_BATCH)) {
            next.reached += 1;
            match context.node(name) {
                Some(node)
                    if node.state.hold.is_none()
                        && node.seen.own_hold.is_none()
                        && !context.is_gone(name) =>
                {
                    if !context.is_connected(name) {
                        return Step::Wait(Reason::Offline(name.clone()));
                    }
                    next.batch.push(name.clone());
                }
                _ => next.left_out.push(name.clone()),
            }
        }
        Step::Next(next)
    }
}

impl Procedure for UpgradeAgents {
    fn kind(&self) -> &'static str {
        "upgrade-agent"
    }

    fn subject(&self) -> String {
        match &self.nodes[..] {
            [only] => only.clone(),
            all => format!("{} nodes", all.len()),
        }
    }

    fn step(&self, context: &Context<'_>) -> Step<UpgradeAgents> {
        match context.answer {
            _ if self.batch.is_empty() => self.choose_batch(context),
            None => Step::Do(Effect::ReplaceAgents { nodes: self.batch.clone() }),
            Some(Ok(_)) => Step::Next(UpgradeAgents { batch: Vec::new(), ..self.clone() }),
            Some(Err(why)) => {
                Step::End(Outcome::Failed(format!("the upgrade of the agents has stopped: {why}")))
            }
        }
    }

    /// A restart of an agent would cut a trial short.
    fn scope(&self) -> Option<Scope> {
        (!self.batch.is_empty()).then(|| Scope::Agents(self.batch.clone()))
    }

    /// An agent on trial gives way to the old one by itself.
    fn can_stop(&self) -> bool {
        true
    }
}
