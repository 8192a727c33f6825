//! Reboots that a person asked for. The planner does each as a job, and this follows them all.

use serde::{Deserialize, Serialize};

use super::procedure::{Outcome, Procedure, Step};
use super::wait::Reason;
use super::world::Context;
use crate::planner::{NodeView, Purpose};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reboot {
    pub nodes: Vec<String>,
}

fn is_owed(node: &NodeView<'_>) -> bool {
    node.state.reboot_due
        || node.state.job().is_some_and(|job| job.purpose == Purpose::SameSettings)
}

impl Procedure for Reboot {
    fn kind(&self) -> &'static str {
        "reboot"
    }

    fn subject(&self) -> String {
        match &self.nodes[..] {
            [only] => only.clone(),
            all => format!("{} nodes", all.len()),
        }
    }

    fn step(&self, context: &Context<'_>) -> Step<Reboot> {
        let nodes = || self.nodes.iter().filter_map(|name| context.node(name));
        if nodes().next().is_none() && !self.nodes.is_empty() {
            return Step::End(Outcome::CalledOff("no node of it is enrolled any more".into()));
        }
        let failure = |node: &NodeView<'_>| {
            let setback = node.state.setback.as_ref()?;
            (setback.at >= context.operation.began)
                .then(|| format!("{}: {}", node.name, setback.why))
        };
        let current = nodes().filter(|it| is_owed(it)).min_by_key(|it| it.state.job().is_none());
        let Some(current) = current else {
            return Step::End(match nodes().find_map(failure) {
                Some(why) => Outcome::Failed(why),
                None => {
                    let still_enrolled = nodes().map(|it| it.name.to_owned()).collect();
                    Outcome::Done(format!(
                        "rebooted {}",
                        Reboot { nodes: still_enrolled }.subject()
                    ))
                }
            });
        };
        Step::Wait(match (failure(current), context.wait_of(current.name)) {
            (Some(why), _) => Reason::Failing(why),
            (None, Some(reason)) => Reason::Node(current.name.into(), reason.clone()),
            (None, None) => Reason::For("the next node's turn"),
        })
    }

    /// A node that has been told to reboot does so all the same.
    fn can_stop(&self) -> bool {
        true
    }
}
