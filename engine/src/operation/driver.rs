//! Moves each operation by at most one step.

use std::cell::Cell;
use std::collections::HashMap;

use super::effect::{Agents, Answer, Effect};
use super::procedure::{Outcome, Step};
use super::stored::{Operation, State, Work};
use super::wait::Reason;
use super::world::{Context, Others, Progress, World};
use crate::planner::{self, Claim, Scope};
use crate::time::Time;

#[derive(Debug, Default)]
pub struct Decision {
    /// To be stored. Nothing may be acted on until a call returns none.
    pub operations: Vec<Operation>,
    pub notes: Vec<Note>,
    /// By id, what each of the others is doing.
    pub activities: Vec<(u64, Activity)>,
    /// The next moment at which time alone changes the answer.
    pub wake_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    Doing(Effect),
    Waiting(Reason),
}

/// Something that happened to an operation, for the record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub operation: u64,
    pub warning: bool,
    pub text: String,
}

enum Move {
    Stay(Activity),
    To(Box<Operation>),
}

/// An open operation, with the answer to its present step's effect.
pub type Open<'a> = (&'a Operation, Option<&'a Result<Answer, String>>);

/// `open` are in the order in which they began.
pub fn decide(world: &World<'_>, open: &[Open<'_>]) -> Decision {
    let positions: HashMap<_, _> =
        world.fleet.nodes.iter().enumerate().map(|(index, node)| (node.name, index)).collect();
    let operations = || open.iter().map(|(operation, _)| *operation);
    let on_cluster = operations()
        .filter_map(|it| Some((it.id, it.claim()?)))
        .find(|(_, claim)| claim.scope == Scope::Cluster);
    let stands_aside = |it: &Operation| {
        on_cluster.is_some() && it.is_resting() && it.work.procedure().lets_a_restore_pass()
    };
    let holders = operations().filter(|it| it.granted && !stands_aside(it));
    let mut granted: Vec<_> = holders.filter_map(Operation::claim).collect();
    let wake_at = Cell::new(None);
    let mut decision = Decision::default();
    let others = &what_all_must_know(open);
    for &(operation, answer) in open {
        let Operation { id, began, since, failures, paused, .. } = *operation;
        let progress =
            Progress { id, began, since, failures, paused, is_resting: operation.is_resting() };
        let context = Context {
            world,
            operation: progress,
            others,
            answer,
            positions: &positions,
            wake_at: &wake_at,
        };
        let ahead = on_cluster.as_ref().filter(|(id, _)| *id != operation.id).map(|it| &it.1);
        match advance(operation, &context, &granted, ahead) {
            Move::Stay(activity) => decision.activities.push((operation.id, activity)),
            Move::To(next) => {
                if next.granted && !operation.granted {
                    granted.extend(next.claim());
                }
                decision.notes.extend(note(operation, &next));
                decision.operations.push(*next);
            }
        }
    }
    decision.wake_at = wake_at.get();
    decision
}

/// `ahead` is another operation's claim on the whole cluster.
fn advance(
    operation: &Operation,
    context: &Context<'_>,
    granted: &[Claim],
    ahead: Option<&Claim>,
) -> Move {
    let world = context.world;
    let procedure = operation.work.procedure();
    let now = world.fleet.now;
    let wait = |reason| Move::Stay(Activity::Waiting(reason));
    if let Some(why) = procedure.moot(context) {
        return Move::To(operation.ended(Outcome::CalledOff(why.into()), now).into());
    }
    if operation.paused && procedure.can_stop() {
        return wait(Reason::Paused);
    }
    if let Some(restore) = ahead.filter(|_| procedure.lets_a_restore_pass())
        && (operation.is_resting() || granted.iter().any(|it| it.scope == Scope::Cluster))
    {
        return wait(Reason::Claim(restore.holder.clone()));
    }
    if let State::Resting { until, api_was_out } = operation.state {
        let revision = world.fleet.rollout.revision;
        let is_news = revision != operation.revision || (api_was_out && !world.api_is_out);
        if !is_news && !context.reached(until) {
            return wait(match operation.reported_failure() {
                Some(why) => Reason::Failing(why.into()),
                None => Reason::For("its next try"),
            });
        }
        let failures = if is_news { 0 } else { operation.failures };
        let state = State::Running;
        let next = Operation { state, failures, revision, since: now, ..operation.clone() };
        return Move::To(next.into());
    }
    // One that holds a claim goes on, since the other may be waiting for it.
    if let Some(ahead) = ahead.filter(|_| !operation.granted && procedure.can_stop()) {
        return wait(Reason::Claim(ahead.holder.clone()));
    }
    if let Some(scope) = procedure.scope().filter(|_| !operation.granted) {
        let fleet = planner::World { claims: granted, ..*world.fleet };
        return match planner::obstacle_to_claim(&fleet, &scope) {
            Some(holder) => wait(Reason::Claim(holder)),
            None => Move::To(Operation { granted: true, since: now, ..operation.clone() }.into()),
        };
    }
    match operation.work.step(context) {
        Step::Wait(reason) => wait(reason),
        Step::Do(effect) => match missing_agent(context, &effect) {
            Some(reason) => wait(reason),
            None => Move::Stay(Activity::Doing(effect)),
        },
        Step::Next(work) => Move::To(at_next_step(operation, work, now).into()),
        Step::Retry(work, why) => {
            Move::To(resting(operation, work, why, operation.failures, world).into())
        }
        Step::Refused(work, why) => {
            let earlier = operation.failures.max(procedure.retries().unreported);
            Move::To(resting(operation, work, why, earlier, world).into())
        }
        Step::End(outcome) => Move::To(operation.ended(outcome, now).into()),
    }
}

fn what_all_must_know<'a>(open: &[Open<'a>]) -> Others<'a> {
    let mut others = Others::default();
    for &(other, _) in open {
        if let (Work::Join(join), Some(why)) = (&other.work, &other.last_failure) {
            others.failed_joins.insert(&join.node, why);
        }
        match &other.work {
            Work::Destroy(it) => others.destructions.push((other.id, &it.name, it.has_begun())),
            Work::Join(it) if it.is_control_plane && other.failures == 0 => {
                others.has_control_plane_joining = true
            }
            Work::Reset(it) if !other.paused => drop(others.resets.insert(&it.node)),
            Work::Snapshot(_) if !other.is_resting() && !other.paused => {
                _ = others.first_snapshot.get_or_insert(other.id)
            }
            _ => {}
        }
    }
    others
}

/// `earlier` counts the failures in a row before this one.
fn resting(
    operation: &Operation,
    work: Work,
    why: String,
    earlier: u32,
    world: &World<'_>,
) -> Operation {
    let now = world.fleet.now;
    let until = now + work.procedure().retries().delays.after(earlier);
    let next = Operation {
        state: State::Resting { until, api_was_out: world.api_is_out },
        failures: earlier.saturating_add(1),
        last_failure: Some(why),
        ..at_next_step(operation, work, now)
    };
    Operation { granted: next.granted && !next.rests_without_claim(), ..next }
}

fn at_next_step(operation: &Operation, work: Work, now: Time) -> Operation {
    let granted = operation.granted && work.procedure().scope().is_some();
    let step = operation.step.wrapping_add(1);
    Operation { work, granted, step, since: now, ..operation.clone() }
}

fn missing_agent(context: &Context<'_>, effect: &Effect) -> Option<Reason> {
    match effect.agents() {
        Agents::All(nodes) => {
            nodes.iter().find(|it| !context.is_connected(it)).cloned().map(Reason::Offline)
        }
        Agents::AnyControlPlane { except } => {
            let mut planes = context.control_planes();
            let has_one =
                planes.any(|it| except.is_none_or(|not| not != it) && context.has_joined(it));
            (!has_one).then_some(Reason::NoControlPlane)
        }
    }
}

fn note(before: &Operation, after: &Operation) -> Option<Note> {
    let (warning, text) = match &after.state {
        // These have said so already, and one that is no longer due is no news.
        State::Ended(_) if matches!(after.work, Work::Join(_) | Work::Cluster(_)) => return None,
        State::Ended(Outcome::Done(text)) => (false, text.clone()),
        State::Ended(Outcome::Failed(why)) => (true, why.clone()),
        State::Ended(Outcome::CalledOff(why)) => (false, format!("{} ends: {why}", after.title())),
        State::Resting { .. } if after.reported_failure() == before.reported_failure() => {
            return None;
        }
        State::Resting { .. } => (true, after.reported_failure()?.into()),
        State::Running if after.step == before.step => return None,
        State::Running => (false, after.work.procedure().announcement()?),
    };
    Some(Note { operation: after.id, warning, text })
}
