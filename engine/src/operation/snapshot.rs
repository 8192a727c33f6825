//! Each node with etcd takes a snapshot and keeps it, and one sends it to the bucket.
//!
//! It disturbs nothing and so claims nothing. A control plane that is stuck is left out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::procedure::{Outcome, Procedure, Step};
use super::wait::Reason;
use super::world::Context;
use crate::planner::Scope;
use crate::time::Time;

/// How long a control plane's change may hold the snapshot up.
const TIME_FOR_A_CHANGE: Duration = Duration::from_secs(180);
/// For agents to find a coordinator that has just started.
const TIME_TO_RECONNECT: Duration = Duration::from_secs(20);
const BUCKET: &str = "s3";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub name: String,
    /// `None` for one that a person asked for.
    pub schedule: Option<Schedule>,
    /// The rollout waits for it, since the nodes that go first have no etcd to take one of.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    precedes_upgrade: bool,
    stage: Stage,
    /// Where it is so far, and why it is not elsewhere.
    places: Vec<String>,
    errors: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    pub keep: u32,
    /// When the next one is due. Until then a retry keeps its name, and so pushes no older one out.
    pub next: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    Queued,
    CheckingName,
    /// Holds the control planes that are still to take it.
    Choosing(Vec<String>),
    Taking {
        node: String,
        upload: bool,
        rest: Vec<String>,
    },
}

impl Snapshot {
    pub fn new(name: &str, schedule: Option<Schedule>) -> Snapshot {
        Snapshot {
            name: name.to_owned(),
            schedule,
            precedes_upgrade: false,
            stage: Stage::Queued,
            places: Vec::new(),
            errors: Vec::new(),
        }
    }

    pub fn before_upgrade(name: &str) -> Snapshot {
        Snapshot { precedes_upgrade: true, ..Snapshot::new(name, None) }
    }

    fn next(&self, stage: Stage) -> Step<Snapshot> {
        Step::Next(Snapshot { stage, ..self.clone() })
    }

    fn owes_upload(&self, context: &Context<'_>) -> bool {
        context.world.has_bucket && !self.places.iter().any(|it| it == BUCKET)
    }

    fn choose(&self, context: &Context<'_>, nodes: &[String]) -> Step<Snapshot> {
        let Some((node, rest)) = nodes.split_first() else { return self.finish(context) };
        let rest = rest.to_vec();
        let is_connected = context.is_connected(node);
        if !is_connected && !context.reached(context.world.fleet.awake_since + TIME_TO_RECONNECT) {
            return Step::Wait(Reason::Offline(node.clone()));
        }
        if !context.has_joined(node) {
            return self.next(Stage::Choosing(rest));
        }
        let is_on_trial = context.node(node).is_some_and(|it| it.state.order().is_some());
        if is_on_trial && !context.reached(context.clock_start() + TIME_FOR_A_CHANGE) {
            return Step::Wait(Reason::Claim(format!("the change to {node}").into()));
        }
        if is_on_trial {
            return self.next(Stage::Choosing(rest));
        }
        let upload =
            self.owes_upload(context) && context.role(node).is_some_and(|it| it.can_upload);
        self.next(Stage::Taking { node: node.clone(), upload, rest })
    }

    fn take(
        &self,
        context: &Context<'_>,
        node: String,
        upload: bool,
        rest: Vec<String>,
    ) -> Step<Snapshot> {
        let mut next = Snapshot { stage: Stage::Choosing(rest), ..self.clone() };
        match context.answer {
            None if context.is_connected(&node) => {
                let keep = self.schedule.map_or(0, |it| it.keep);
                return Step::Do(Effect::TakeSnapshot { node, name: next.name, keep, upload });
            }
            None if !context.reached(context.clock_start() + TIME_TO_RECONNECT) => {
                return Step::Wait(Reason::Offline(node));
            }
            None => next.errors.push(format!("{node}: its agent went offline")),
            Some(Ok(_)) => {
                next.places.push(node);
                next.places.extend(upload.then(|| BUCKET.to_owned()));
            }
            Some(Err(why)) => next.errors.push(why.clone()),
        }
        Step::Next(next)
    }

    fn finish(&self, context: &Context<'_>) -> Step<Snapshot> {
        let is_enough = self.precedes_upgrade && !self.places.is_empty();
        let why = if !self.errors.is_empty() && !is_enough {
            self.errors.join("; ")
        } else if self.places.is_empty() {
            "no control plane is connected and at rest".into()
        } else if self.owes_upload(context) && !is_enough {
            "no control plane's agent can encrypt it for the bucket; upgrade them".into()
        } else {
            let took = if self.schedule.is_some() { "took" } else { "took and verified" };
            let places = self.places.join(", ");
            let done = format!("{took} the snapshot {}, on {places}", self.name);
            return Step::End(Outcome::Done(done));
        };
        match self.schedule {
            None if self.precedes_upgrade => Step::Retry(
                Snapshot::before_upgrade(&self.name),
                format!("the upgrade waits for its snapshot, which failed: {why}"),
            ),
            None => Step::End(Outcome::Failed(why)),
            Some(schedule) => Step::Retry(
                Snapshot::new(&self.name, Some(schedule)),
                format!("the scheduled snapshot failed: {why}"),
            ),
        }
    }
}

fn an_earlier_one_runs(context: &Context<'_>) -> bool {
    context.others.first_snapshot.is_some_and(|first| first < context.operation.id)
}

fn has_nobody_to_ask(context: &Context<'_>) -> bool {
    !context.holders_of_etcd().any(|it| context.is_connected(it) && context.has_joined(it))
        && context.reached(context.clock_start() + TIME_TO_RECONNECT)
}

impl Procedure for Snapshot {
    fn kind(&self) -> &'static str {
        "snapshot"
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn step(&self, context: &Context<'_>) -> Step<Snapshot> {
        let everywhere = || Stage::Choosing(context.holders_of_etcd().map(Into::into).collect());
        match self.stage.clone() {
            // An earlier one would wait for its claim.
            Stage::Queued if self.precedes_upgrade => self.next(everywhere()),
            Stage::Queued if an_earlier_one_runs(context) => {
                Step::Wait(Reason::For("an earlier snapshot"))
            }
            Stage::Queued if self.schedule.is_some() => self.next(everywhere()),
            Stage::Queued => self.next(Stage::CheckingName),
            Stage::CheckingName => match context.answer {
                // Waiting on would hold up the scheduled ones, which tell of such an outage.
                None if has_nobody_to_ask(context) => {
                    Step::End(Outcome::Failed("no control plane is connected".into()))
                }
                None => Step::Do(Effect::CheckName { name: self.name.clone() }),
                Some(Ok(_)) => self.next(everywhere()),
                Some(Err(why)) => Step::End(Outcome::Failed(why.clone())),
            },
            Stage::Choosing(nodes) => self.choose(context, &nodes),
            Stage::Taking { node, upload, rest } => self.take(context, node, upload, rest),
        }
    }

    fn can_stop(&self) -> bool {
        true
    }

    fn scope(&self) -> Option<Scope> {
        self.precedes_upgrade.then_some(Scope::Cluster)
    }

    fn moot(&self, context: &Context<'_>) -> Option<&'static str> {
        let rollout = context.world.fleet.rollout;
        if self.precedes_upgrade && !(rollout.is_open() && rollout.is_forward()) {
            return Some("the upgrade was given up");
        }
        let schedule = self.schedule.filter(|_| self.stage == Stage::Queued)?;
        if !context.world.has_schedule {
            return Some("the spec no longer schedules snapshots");
        }
        let is_retry = context.operation.failures > 0 && !context.operation.is_resting;
        (is_retry && context.reached(schedule.next)).then_some("the next snapshot is due")
    }
}
