//! The executor's pass over operations: starts those that are due, stores their steps, and begins their effects.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_engine::operation::{
    self, Activity, ClusterStep, Decision, Effect, Join, Operation, Reason, Role, Schedule,
    Snapshot, Work,
};
use drover_engine::planner::{Management, Wait};
use drover_proto::now;
use drover_proto::text::error_chain;
use drover_spec::Pool;
use futures::FutureExt;
use tokio::task::JoinSet;

use super::effects;
use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::node::{Joining, Node};
use crate::state::world::with_world;
use crate::state::{DROVER, Fleet, due, provision};
use crate::term::{Coordinator, snapshots};

/// Before an effect whose answer was lost is asked for again.
const PAUSE: Duration = Duration::from_secs(1);

/// The operations that no one has to ask for.
pub fn start_due(fleet: &Fleet, cluster_step: Option<&ClusterStep>) -> Batch {
    let mut batch = Batch::default();
    let spec = fleet.governing_spec().map(|it| &**it);
    let joins = fleet.operations().open().filter(|it| matches!(it.work, Work::Join(_)));
    let joining: HashSet<_> = joins.filter_map(|it| it.work.node()).collect();
    for (name, node) in fleet.nodes() {
        if let Some(pool) = provision::due(spec, node).filter(|_| !joining.contains(&**name)) {
            let join = Join::new(name, joins_as_control_plane(fleet, pool));
            fleet.start_operation(&mut batch, DROVER, Work::Join(join));
        }
    }
    if let Some(schedule) = due_snapshot(fleet) {
        let snapshot = Snapshot::new(&snapshots::named(snapshots::SCHEDULED), Some(schedule));
        fleet.start_operation(&mut batch, DROVER, Work::Snapshot(snapshot));
    }
    // The joins are stored first, since add-ons wait for them.
    let is_at_work = fleet.operations().open().any(|it| matches!(it.work, Work::Cluster(_)));
    if let Some(step) = cluster_step.filter(|_| batch.operations.is_empty() && !is_at_work)
        && due::held_back(fleet, step).is_none()
    {
        fleet.start_operation(&mut batch, DROVER, due::work_for(fleet, step));
    }
    batch
}

fn joins_as_control_plane(fleet: &Fleet, pool: &Pool) -> bool {
    fleet.governing_spec().is_some_and(|it| it.runs(pool).is_some())
}

fn due_snapshot(fleet: &Fleet) -> Option<Schedule> {
    let schedule = fleet.section()?.snapshots?;
    let last = fleet
        .operations()
        .all()
        .rev()
        .find(|it| matches!(&it.work, Work::Snapshot(it) if it.schedule.is_some()));
    // One that was called off counts too, or it would start again at once.
    let last_time = last.map(|it| it.began).max(fleet.cluster_record().last_snapshot);
    // It lies ahead if the clock has been set back.
    let is_late = |last: Time| now().since(last).max(last.since(now())) >= schedule.interval;
    // No earlier one can rebuild a cluster that has a new CA.
    let switched = fleet.cluster_record().rotation.as_ref().and_then(|it| it.switched);
    let is_due = last.is_none_or(|it| !it.is_open())
        && last_time
            .is_none_or(|it| is_late(it) || switched.is_some_and(|at| it < at && at <= now()))
        && fleet.cluster().is_some()
        && fleet.control_planes().next().is_some();
    is_due.then(|| Schedule { keep: schedule.keep, next: now() + schedule.interval })
}

/// `waits` are those of a decision of the planner that changed nothing.
pub fn decide(
    fleet: &Fleet,
    waits: &[(usize, Wait)],
    cluster_step: Option<&ClusterStep>,
) -> Decision {
    let open = fleet.operations().open();
    let operations: Vec<_> = open.map(|it| (it, fleet.operations().answer_to(it))).collect();
    if operations.is_empty() {
        return Decision::default();
    }
    let roles: Vec<_> = fleet.nodes().values().map(|node| role(fleet, node)).collect();
    with_world(fleet, |world| {
        operation::decide(
            &operation::World {
                fleet: world,
                waits,
                roles: &roles,
                entry: &due::entry(fleet),
                api_is_out: fleet.outage().is_some(),
                prevents_deletion: fleet.section().is_some_and(|it| it.prevents_deletion),
                has_bucket: fleet.section().is_some_and(|it| it.control_plane.s3.is_some()),
                has_schedule: fleet.section().is_some_and(|it| it.snapshots.is_some()),
                cluster_step,
                estate: &fleet.estate(),
            },
            &operations,
        )
    })
}

fn role(fleet: &Fleet, node: &Node) -> Role {
    let pool = provision::due(fleet.governing_spec().map(|it| &**it), node);
    Role {
        is_control_plane: fleet.is_control_plane(node),
        lacks_etcd: fleet.lacks_etcd(node),
        can_upload: node.has_current_agent(),
        is_released: node.record().management == Management::Released,
        joining: match pool.map(|it| provision::shortfalls(it, &node.record().facts)) {
            None => operation::Joining::NotDue,
            Some(lacks) if lacks.is_empty() => operation::Joining::Due {
                as_control_plane: pool.is_some_and(|it| joins_as_control_plane(fleet, it)),
            },
            Some(lacks) => operation::Joining::Unfit(lacks.join("; ")),
        },
    }
}

pub fn batch_of(fleet: &Fleet, decision: Decision) -> Batch {
    let mut batch = Batch::default();
    for note in decision.notes {
        let Some(operation) = fleet.operations().get(note.operation) else { continue };
        let node = operation.work.node().or(operation.work.machine()).unwrap_or_default();
        if note.warning {
            batch.warn(&operation.author, node, &note.text);
        } else {
            batch.note(&operation.author, node, &note.text);
        }
    }
    for operation in decision.operations {
        fleet.update_operation(&mut batch, operation);
    }
    batch
}

/// Returns how each node that is joining fares.
pub fn act(
    coordinator: &Arc<Coordinator>,
    fleet: &mut Fleet,
    tasks: &mut JoinSet<()>,
    activities: Vec<(u64, Activity)>,
) -> HashMap<String, Joining> {
    let mut joining = HashMap::new();
    for (id, activity) in &activities {
        let Some(operation) = fleet.operations().get(*id).cloned() else { continue };
        if let Work::Join(join) = &operation.work {
            let state = match activity {
                Activity::Doing(effect) => Joining::Doing(effect.to_string()),
                Activity::Waiting(Reason::Failing(why)) => Joining::Failed(why.clone()),
                Activity::Waiting(reason) => Joining::Waiting(reason.to_string()),
            };
            joining.insert(join.node.clone(), state);
        }
        if let Activity::Doing(effect) = activity
            && fleet.operations_mut().begin_effect(&operation)
        {
            tasks.spawn(run_effect(coordinator.clone(), operation, effect.clone()));
        }
    }
    fleet.operations_mut().set_activities(activities);
    joining
}

async fn run_effect(coordinator: Arc<Coordinator>, operation: Operation, effect: Effect) {
    let key = operation.effect_key();
    let work = Box::pin(effects::perform(&coordinator, &key, effect));
    let answer = match AssertUnwindSafe(work).catch_unwind().await {
        Ok(Ok(answer)) => Some(Ok(answer)),
        Ok(Err(Error::Unanswered { .. })) => {
            tokio::time::sleep(PAUSE).await;
            None
        }
        // What is said of the operation names that node already.
        Ok(Err(Error::Agent { node, why })) if operation.work.node() == Some(&node) => {
            Some(Err(why))
        }
        Ok(Err(error)) => Some(Err(error_chain(&error))),
        Err(_) => Some(Err("a task of the coordinator failed; see its log".into())),
    };
    coordinator.fleet.lock().await.operations_mut().end_effect(&operation, answer);
    coordinator.wake.notify_one();
}
