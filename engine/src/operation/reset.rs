//! A node is drained, leaves etcd, is reset and loses its Node. Its record goes when this is done.

use serde::{Deserialize, Serialize};

use super::effect::{Effect, Member};
use super::procedure::{Outcome, Procedure, Step};
use super::wait::Reason;
use super::world::Context;
use crate::planner::{self, Drain, NodeView, Scope};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reset {
    pub node: String,
    pub(super) is_control_plane: bool,
    stage: Stage,
}

/// A control plane is checked twice, since another member may fail during the drain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Stage {
    CheckingEtcd {
        drained: bool,
    },
    CheckingApi {
        drained: bool,
        peer_urls: Vec<String>,
    },
    Draining,
    LeavingEtcd {
        peer_urls: Vec<String>,
    },
    /// That has failed, and the members may have changed since they were checked.
    CheckingAgain,
    Erasing,
    DeletingNode {
        erased: bool,
    },
}

impl Reset {
    pub fn new(node: &str, is_control_plane: bool) -> Reset {
        let stage = Stage::CheckingEtcd { drained: false };
        Reset { node: node.to_owned(), is_control_plane, stage }
    }

    /// One that was cut short in or after its drain. It gets a control plane's checks, which a worker passes.
    pub fn draining(node: &str) -> Reset {
        Reset { stage: Stage::Draining, ..Reset::new(node, true) }
    }

    /// The planner keeps the node drained, as in maintenance, while this holds.
    pub fn keeps_drained(&self) -> bool {
        !matches!(
            self.stage,
            Stage::CheckingEtcd { drained: false } | Stage::CheckingApi { drained: false, .. }
        )
    }

    fn next(&self, stage: Stage) -> Step<Reset> {
        Step::Next(Reset { stage, ..self.clone() })
    }

    fn fail(&self, why: &str) -> Step<Reset> {
        Step::End(Outcome::Failed(format!("{} is not reset: {why}", self.node)))
    }

    /// The node is half gone by now, so a failure is tried again and does not put it back to work.
    fn insist(&self, context: &Context<'_>, effect: Effect, then: Step<Reset>) -> Step<Reset> {
        match context.answer {
            None => Step::Do(effect),
            Some(Ok(_)) => then,
            Some(Err(why)) => self.retry(why),
        }
    }

    fn retry(&self, why: &str) -> Step<Reset> {
        let stage = match &self.stage {
            Stage::LeavingEtcd { .. } => Stage::CheckingAgain,
            same => same.clone(),
        };
        Step::Retry(
            Reset { stage, ..self.clone() },
            format!("the reset of {} is unfinished: {why}", self.node),
        )
    }

    fn check_again(&self, context: &Context<'_>) -> Step<Reset> {
        let members = match context.answer {
            None => return Step::Do(Effect::ListMembers { except: Some(self.node.clone()) }),
            Some(Ok(answer)) => answer.members(),
            Some(Err(why)) => return self.retry(why),
        };
        match quorum_obstacle(members, &self.node) {
            Some(why) => self.retry(&why),
            None => self.next(Stage::LeavingEtcd { peer_urls: self.peer_urls_among(members) }),
        }
    }

    fn peer_urls_among(&self, members: &[Member]) -> Vec<String> {
        let own = members.iter().filter(|it| it.node.as_ref() == Some(&self.node));
        own.map(|it| it.peer_url.clone()).collect()
    }

    fn check_etcd(&self, context: &Context<'_>, drained: bool) -> Step<Reset> {
        if !self.is_control_plane {
            return self.next(if drained { Stage::Erasing } else { Stage::Draining });
        }
        // Another reset may have gone first.
        let may_have_joined = |name| context.node(name).is_some_and(|it| !it.seen.is_dormant());
        if !context.control_planes().any(|it| it != self.node && may_have_joined(it)) {
            return self.fail("it is the last working control plane");
        }
        let members = match context.answer {
            None => return Step::Do(Effect::ListMembers { except: Some(self.node.clone()) }),
            Some(Ok(answer)) => answer.members(),
            Some(Err(why)) => return self.fail(why),
        };
        if let Some(why) = quorum_obstacle(members, &self.node) {
            return self.fail(&why);
        }
        self.next(Stage::CheckingApi { drained, peer_urls: self.peer_urls_among(members) })
    }

    fn drain(&self, context: &Context<'_>, node: &NodeView<'_>) -> Step<Reset> {
        let timeout = context.world.fleet.pools[node.pool].policy.drain.timeout;
        let what = match (&node.state.mode, &node.seen.drain) {
            (planner::Mode::Parked { .. }, _) => {
                return self.next(Stage::CheckingEtcd { drained: true });
            }
            (planner::Mode::Parking { .. }, Drain::Blocked(why)) => {
                return self.fail(&format!("it cannot be drained: {why}"));
            }
            // A dead node never ends its trial, and so is never drained. It has nothing to wait for.
            (planner::Mode::Working { .. }, _)
                if node.seen.health().is_broken() && context.is_gone(&self.node) =>
            {
                return self.next(Stage::CheckingEtcd { drained: true });
            }
            (planner::Mode::Parking { .. }, Drain::Waiting(what)) => what,
            _ => "the cordon",
        };
        if context.reached(context.clock_start() + timeout) {
            return self.fail(&format!("its drain timed out, waiting for {what}"));
        }
        Step::Wait(Reason::Node(self.node.clone(), planner::Reason::Drain(what.into())))
    }
}

/// Why etcd cannot do without the members on `node`, if it cannot.
fn quorum_obstacle(members: &[Member], node: &str) -> Option<String> {
    let (leaving, staying): (Vec<_>, Vec<_>) =
        members.iter().filter(|it| !it.learner).partition(|it| it.node.as_deref() == Some(node));
    let healthy = staying.iter().filter(|it| it.healthy).count();
    (!leaving.is_empty() && healthy <= staying.len() / 2).then(|| {
        format!(
            "without it, only {healthy} of etcd's {} members would work, and etcd would lose its quorum",
            staying.len()
        )
    })
}

impl Procedure for Reset {
    fn kind(&self) -> &'static str {
        "reset"
    }

    fn subject(&self) -> String {
        self.node.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Reset> {
        let name = self.node.clone();
        let Some(node) = context.node(&name) else { return self.fail("it is not enrolled") };
        match self.stage.clone() {
            Stage::CheckingEtcd { drained } => self.check_etcd(context, drained),
            Stage::CheckingApi { drained, peer_urls } => match context.answer {
                None => Step::Do(Effect::CheckApi { without: name, peer_urls }),
                Some(Err(why)) => self.fail(why),
                Some(Ok(_)) if drained => self.next(Stage::LeavingEtcd { peer_urls }),
                Some(Ok(_)) => self.next(Stage::Draining),
            },
            Stage::Draining => self.drain(context, node),
            Stage::LeavingEtcd { peer_urls } => {
                let effect = Effect::RemoveMembers { of: name, peer_urls };
                self.insist(context, effect, self.next(Stage::Erasing))
            }
            Stage::CheckingAgain => self.check_again(context),
            Stage::Erasing if context.answer.is_none() && context.is_gone(&self.node) => {
                self.next(Stage::DeletingNode { erased: false })
            }
            Stage::Erasing => {
                let then = self.next(Stage::DeletingNode { erased: true });
                self.insist(context, Effect::Erase { node: name }, then)
            }
            Stage::DeletingNode { erased } => {
                let message = match erased {
                    true => format!("drained, reset and removed {name}"),
                    false => format!(
                        "removed {name} from the cluster; it is offline, so run `kubeadm reset` on it before it is used again"
                    ),
                };
                let then = Step::End(Outcome::Done(message));
                self.insist(context, Effect::DeleteNode { node: name }, then)
            }
        }
    }

    fn can_stop(&self) -> bool {
        matches!(
            self.stage,
            Stage::CheckingEtcd { .. } | Stage::CheckingApi { .. } | Stage::Draining
        )
    }

    fn scope(&self) -> Option<Scope> {
        Some(Scope::of(&self.node, self.is_control_plane))
    }

    /// Nothing is erased yet, and it may be failing because etcd needs that restore.
    fn lets_a_restore_pass(&self) -> bool {
        self.stage == Stage::CheckingAgain
    }

    fn moot(&self, context: &Context<'_>) -> Option<&'static str> {
        (context.world.prevents_deletion && self.can_stop())
            .then_some("`deletionPolicy` is `prevent`")
    }

    fn announcement(&self) -> Option<String> {
        (self.stage == Stage::Draining).then(|| "is to be drained and reset".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_goes_only_if_a_majority_of_the_rest_works() {
        let may_go = |health: &[bool], name: &str| {
            let member = |(at, healthy): (usize, &bool)| Member {
                node: Some(at.to_string()),
                healthy: *healthy,
                ..Member::default()
            };
            let members: Vec<_> = health.iter().enumerate().map(member).collect();
            quorum_obstacle(&members, name).is_none()
        };
        assert!(may_go(&[true, true, true], "0") && may_go(&[true, true], "0"));
        assert!(may_go(&[false, true, true], "0") && may_go(&[true, false], "gone"));
        assert!(!may_go(&[true, false, true], "0") && !may_go(&[true], "0"));
    }
}
