//! The cluster goes back to a snapshot: one member of etcd starts from it, and the others join that one empty.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::effect::{Agents, Answer, Effect, Member};
use super::procedure::{Outcome, Procedure, Step};
use super::wait::Reason;
use super::world::Context;
use crate::planner::Scope;

const MOST_TRIES: u32 = 3;
/// The API's address may have to move, and the coordinator may need new credentials.
const TIME_TO_SEE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    pub name: String,
    /// Some try has begun to stop the control planes, so the data may be the snapshot's.
    pub has_stopped: bool,
    failed_tries: u32,
    /// The control planes of this try.
    nodes: Vec<String>,
    stage: Stage,
}

/// `rest` holds the members that have yet to join the seed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    Gathering,
    Checking,
    Fetching,
    Stopping { seed: String },
    Seeding { seed: String, rest: Vec<Member> },
    Admitting { seed: String, rest: Vec<Member> },
    Rejoining { seed: String, rest: Vec<Member>, all: Vec<Member> },
    Resuming,
    Looking,
}

impl Restore {
    pub fn new(name: &str) -> Restore {
        let stage = Stage::Gathering;
        Restore {
            name: name.to_owned(),
            has_stopped: false,
            failed_tries: 0,
            nodes: Vec::new(),
            stage,
        }
    }

    fn next(&self, stage: Stage) -> Step<Restore> {
        let has_stopped = self.has_stopped || matches!(stage, Stage::Stopping { .. });
        Step::Next(Restore { stage, has_stopped, ..self.clone() })
    }

    /// Once an API server may have taken writes, starting over would undo those.
    fn may_be_serving(&self) -> bool {
        matches!(self.stage, Stage::Resuming | Stage::Looking)
    }

    fn fail(&self, why: &str) -> Step<Restore> {
        let mut next = Restore { failed_tries: self.failed_tries + 1, ..self.clone() };
        let is_last = next.failed_tries >= MOST_TRIES;
        let name = &self.name;
        if !self.has_stopped {
            Step::End(Outcome::Failed(why.to_owned()))
        } else if self.may_be_serving() {
            let why =
                format!("etcd has the snapshot {name}, but a control plane does not start: {why}");
            if is_last { Step::End(Outcome::Failed(why)) } else { Step::Retry(next, why) }
        } else if is_last {
            let why = format!("the restore stopped, and no data was deleted; run it again: {why}");
            Step::End(Outcome::Failed(why))
        } else {
            // Every step puts the data that it finds aside, so this loses nothing.
            next.stage = Stage::Gathering;
            next.nodes.clear();
            Step::Retry(next, format!("the restore starts over: {why}"))
        }
    }

    fn perform(
        &self,
        context: &Context<'_>,
        effect: Effect,
        then: impl FnOnce(&Answer) -> Stage,
    ) -> Step<Restore> {
        match context.answer {
            None => Step::Do(effect),
            Some(Ok(answer)) => self.next(then(answer)),
            Some(Err(why)) => self.fail(why),
        }
    }

    /// A control plane that is left out would go on with the old data.
    fn gather(&self, context: &Context<'_>) -> Step<Restore> {
        if let Some(node) = context.control_planes().find(|it| !context.is_connected(it)) {
            return Step::Wait(Reason::Offline(node.into()));
        }
        let nodes = context.control_planes().filter(|it| context.has_joined(it));
        let nodes: Vec<String> = nodes.map(Into::into).collect();
        if nodes.is_empty() {
            return self.fail("no control plane has joined the cluster");
        }
        Step::Next(Restore { nodes, stage: Stage::Checking, ..self.clone() })
    }

    fn check(&self, context: &Context<'_>) -> Step<Restore> {
        let Some(answer) = context.answer else {
            return Step::Do(Effect::ListMembers { except: None });
        };
        // No answer means no quorum, which is what a restore is for.
        let members = answer.as_ref().map_or(&[][..], Answer::members);
        let is_ours = |it: &Member| it.node.as_ref().is_some_and(|node| self.nodes.contains(node));
        match members.iter().find(|it| it.healthy && !is_ours(it)) {
            None => self.next(Stage::Fetching),
            Some(other) => self.fail(&format!(
                    "etcd also runs at {}, which would go on with the old data; enroll that machine as a control plane, or turn it off",
                    other.peer_url
                ),
            ),
        }
    }

    fn take_step(&self, context: &Context<'_>) -> Step<Restore> {
        let name = self.name.clone();
        let nodes = self.nodes.clone();
        match self.stage.clone() {
            Stage::Gathering => self.gather(context),
            Stage::Checking => self.check(context),
            Stage::Fetching => match context.answer {
                None => Step::Do(Effect::FetchSnapshot { name }),
                Some(Ok(Answer::Node(seed))) if nodes.contains(seed) => {
                    self.next(Stage::Stopping { seed: seed.clone() })
                }
                Some(Ok(_)) => self.fail("the control planes have changed meanwhile"),
                Some(Err(why)) => self.fail(why),
            },
            Stage::Stopping { seed } => self.perform(context, Effect::Stop { nodes }, |answer| {
                let others = answer.members().iter().filter(|it| it.node.as_ref() != Some(&seed));
                Stage::Seeding { rest: others.cloned().collect(), seed }
            }),
            Stage::Seeding { seed, rest } => {
                let effect = Effect::Seed { node: seed.clone(), name };
                self.perform(context, effect, |_| Stage::Admitting { seed, rest })
            }
            Stage::Admitting { seed, rest } => {
                let Some(member) = rest.first().cloned() else { return self.next(Stage::Resuming) };
                self.perform(context, Effect::Admit { seed: seed.clone(), member }, |answer| {
                    Stage::Rejoining { seed, rest, all: answer.members().to_vec() }
                })
            }
            Stage::Rejoining { seed, rest, all } => {
                let mut rest = rest.into_iter();
                let node = rest.next().and_then(|it| it.node).unwrap_or_default();
                let effect = Effect::Rejoin { node, members: all };
                self.perform(context, effect, |_| Stage::Admitting { seed, rest: rest.collect() })
            }
            Stage::Resuming => self.perform(context, Effect::Resume { nodes }, |_| Stage::Looking),
            Stage::Looking => {
                await_api(context, format!("restored the snapshot {name} on {}", nodes.join(", ")))
            }
        }
    }
}

/// So that the operator's next command is not refused for the outage that this one made.
pub(super) fn await_api<W>(context: &Context<'_>, done: String) -> Step<W> {
    if !context.world.api_is_out {
        Step::End(Outcome::Done(done))
    } else if context.reached(context.clock_start() + TIME_TO_SEE) {
        let but = "but the Kubernetes API is out of reach; see `drover status`";
        Step::End(Outcome::Done(format!("{done}, {but}")))
    } else {
        Step::Wait(Reason::For("the Kubernetes API"))
    }
}

impl Procedure for Restore {
    fn kind(&self) -> &'static str {
        "restore"
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Restore> {
        let Some(gone) = self.nodes.iter().find(|it| context.node(it).is_none()) else {
            return self.take_step(context);
        };
        let nodes = self.nodes.iter().filter(|it| context.node(it).is_some()).cloned().collect();
        let rest = Restore { nodes, ..self.clone() };
        // A step that may be running on the other nodes ends first.
        if let Step::Do(effect) = rest.take_step(context)
            && let Agents::All(agents) = effect.agents()
            && self.has_stopped
            && !agents.is_empty()
            && agents.iter().all(|it| rest.nodes.contains(it))
        {
            return Step::Do(effect);
        }
        if self.may_be_serving() {
            Step::Next(rest)
        } else {
            self.fail(&format!("{gone} was removed meanwhile"))
        }
    }

    fn can_stop(&self) -> bool {
        !self.has_stopped
    }

    fn scope(&self) -> Option<Scope> {
        Some(Scope::Cluster)
    }

    fn announcement(&self) -> Option<String> {
        matches!(self.stage, Stage::Stopping { .. })
            .then(|| format!("stops the control plane, to restore the snapshot {}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_starts_over_only_until_an_api_server_may_have_taken_writes() {
        let next_try = |stage| {
            let restore = Restore { stage, has_stopped: true, ..Restore::new("a") };
            let Step::Retry(next, _) = restore.fail("why") else { return None };
            Some(next.stage)
        };
        assert_eq!(next_try(Stage::Stopping { seed: "c1".into() }), Some(Stage::Gathering));
        assert_eq!(next_try(Stage::Resuming), Some(Stage::Resuming));
    }
}
