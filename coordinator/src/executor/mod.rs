//! Runs the engine whenever something has changed, stores its decisions, and then acts on what is stored.

pub mod act;
mod agent_upgrade;
pub mod api_services;
pub mod clock;
pub mod cluster;
pub mod credentials;
pub mod disk_keys;
pub mod drain;
pub mod effects;
pub mod encryption;
pub mod ephemeral;
mod etcd_nodes;
pub mod events;
pub mod gates;
mod hooks;
pub mod http;
pub mod joining;
mod machine_effects;
mod machine_watch;
mod members;
pub mod notify;
pub mod objects;
pub mod operations;
mod patching;
pub mod presence;
mod prometheus;
pub mod proof;
pub mod recovery;
mod recycling;
pub mod roll;
pub mod sweep;
pub mod sync;
pub mod volume_sync;
pub mod volume_watch;
pub mod watch;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::message::Version;
use drover_engine::planner::{self, Decision};
use drover_proto::now;
use drover_proto::text::error_chain;
use drover_spec::ChosenDisk;
use tokio::task::JoinSet;

use self::act::{Settled, act};
use self::clock::{Clock, Jump};
use crate::state::assess::case::Case;
use crate::state::assess::storage::lacks_view;
use crate::state::batch::Batch;
use crate::state::lock::Writing;
use crate::state::records::NodeRecord;
use crate::state::{DROVER, Fleet, assess, world};
use crate::store::{Backend, StoreError};
use crate::term::Coordinator;

/// How long an agent's check is trusted while its node waits for its turn.
const CHECK_LIFE: Duration = Duration::from_secs(60);
/// Checks age, and sends are retried, without any event to say so.
const LONGEST_SLEEP: Duration = Duration::from_secs(15);
/// A pass looks at every node, so a large fleet rests between passes, this long per node,
/// and lets reports pile up.
const REST_IN_A_ROLLOUT: Duration = Duration::from_micros(5);
const REST_OTHERWISE: Duration = Duration::from_micros(50);
/// While patches queue for the API server, a pass would only take CPU and the lock from them.
/// This is less than a patch takes, so the queue outlasts the rest.
const REST_PER_QUEUED_PATCH: Duration = Duration::from_micros(250);
const LONGEST_REST_FOR_PATCHES: Duration = Duration::from_millis(200);
const NODES_PER_BATCH: usize = 500;
const STORE_RETRY: Duration = Duration::from_secs(2);

/// Starts what runs for a whole term, which ends with the first of these. On a shared store, `roll` is where and
/// under which address this coordinator signs in.
pub fn start(
    coordinator: &Arc<Coordinator>,
    roll: Option<(Arc<dyn Backend>, String)>,
) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    if let Some((backend, address)) = roll {
        tasks.spawn(roll::run(coordinator.clone(), backend, address));
    }
    tasks.spawn(run(coordinator.clone()));
    tasks.spawn(credentials::run(coordinator.clone()));
    tasks.spawn(api_services::run(coordinator.clone()));
    tasks.spawn(ephemeral::run(coordinator.clone()));
    tasks.spawn(events::run(coordinator.clone()));
    tasks.spawn(machine_watch::run(coordinator.clone()));
    tasks.spawn(notify::run(coordinator.clone()));
    tasks.spawn(patching::run(coordinator.clone()));
    tasks.spawn(presence::run(coordinator.clone()));
    tasks.spawn(sweep::sweep(coordinator.clone()));
    tasks.spawn(watch::run(coordinator.clone()));
    tasks.spawn(volume_watch::run(coordinator.clone()));
    tasks
}

/// Returns when memory can no longer be trusted to match the store, or the times in it to match the clock.
async fn run(coordinator: Arc<Coordinator>) {
    // They end with the term.
    let mut tasks = JoinSet::new();
    let mut clock = Clock::start();
    let mut was_rolling = false;
    loop {
        while tasks.try_join_next().is_some() {}
        let mut fleet = coordinator.fleet.lock().await;
        let outcome = match settle(&coordinator, &mut fleet, &mut clock).await {
            Ok(settled) => Ok(settled),
            Err(Unsettled::Store(error)) => Err(error),
            Err(Unsettled::Clock(jump)) => return log::warn!("{jump}"),
        };
        if matches!(outcome, Err(StoreError::Conflict(_))) || !coordinator.is_leading() {
            return;
        }
        fleet.set_trouble(
            outcome.as_ref().err().map(|error| format!("nothing can move: {}", error_chain(error))),
        );
        let pause = outcome.map_or(STORE_RETRY, |settled| {
            let moments = settled.rollout.wake_at.into_iter().chain(settled.operations.wake_at);
            let pause = moments.map(|it| it.since(now())).fold(LONGEST_SLEEP, Duration::min);
            act(&coordinator, &mut fleet, &mut tasks, settled);
            pause
        });
        let rest = rest(&fleet);
        if std::mem::replace(&mut was_rolling, fleet.rollout().is_open()) && !was_rolling {
            tasks.spawn_blocking(give_memory_back);
        }
        drop(fleet);
        coordinator.ticked.send_replace(());
        if !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }
        drop(tokio::time::timeout(pause, coordinator.wake.notified()).await);
    }
}

/// glibc keeps what a rollout has freed.
fn give_memory_back() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no crate wraps this call")]
    // SAFETY: it takes the allocator's own locks, and gives back only free memory.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

fn rest(fleet: &Fleet) -> Duration {
    let times = |each: Duration, count: usize| {
        Duration::from_millis(each.as_micros() as u64 * count as u64 / 1000)
    };
    let per_node = if fleet.rollout().is_open() { REST_IN_A_ROLLOUT } else { REST_OTHERWISE };
    let queued = fleet.queued_patches();
    times(per_node, fleet.nodes().len())
        .max(times(REST_PER_QUEUED_PATCH, queued).min(LONGEST_REST_FOR_PATCHES))
}

#[derive(Debug, thiserror::Error)]
enum Unsettled {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Clock(#[from] Jump),
}

/// Decides and stores until nothing more changes, and returns those last decisions. The planner and the
/// operations take turns, so each sees what the other has claimed.
async fn settle(
    coordinator: &Coordinator,
    fleet: &mut Writing<'_>,
    clock: &mut Clock,
) -> Result<Settled, Unsettled> {
    fleet.tell_reservations(|fleet, _, node| {
        let coming = node.goal().want.filter(|it| it.config != node.record().state.have.config);
        coming.and_then(|it| fleet.configs().get(&it.config)).is_some_and(|it| it.selects_disks())
            || fleet.may_renew_disks(node)
    });
    loop {
        let mut decision = world::with_world(fleet, planner::plan);
        // After each decision, since the clock may be set in the middle of a pass.
        clock.check()?;
        if !decision.changes_nothing() {
            while !decision.changes_nothing() {
                let batch = next_batch(fleet, &mut decision);
                fleet.commit_in_pass(batch).await?;
            }
            continue;
        }
        if assess_all(fleet, &decision.checks) {
            continue;
        }
        let cluster_step = cluster::due_step(coordinator, fleet);
        let mut batch = operations::start_due(fleet, cluster_step.as_ref());
        if batch.operations.is_empty() {
            let (of_machines, wake_at) = fleet.machine_work();
            let mut of_operations =
                operations::decide(fleet, &decision.waits, cluster_step.as_ref());
            of_operations.wake_at = of_operations.wake_at.into_iter().chain(wake_at).min();
            clock.check()?;
            if let Some(batch) = of_machines {
                fleet.commit_in_pass(batch).await?;
                continue;
            }
            if of_operations.operations.is_empty() {
                return Ok(Settled { rollout: decision, operations: of_operations, cluster_step });
            }
            batch = operations::batch_of(fleet, of_operations);
        }
        fleet.commit_in_pass(batch).await?;
    }
}

/// Takes part of a decision, so that a change to every node never needs a second copy of the fleet.
/// Each node's state is valid alone. A change to the rollout is not, and goes with all of them.
fn next_batch(fleet: &Fleet, decision: &mut Decision) -> Batch {
    let nodes: Vec<_> = fleet.nodes().iter().collect();
    let mut batch = Batch::default();
    batch.rollout = decision.rollout.take();
    let size = if batch.rollout.is_some() { usize::MAX } else { NODES_PER_BATCH };
    // Nodes that give up a slot are stored before those that take one.
    decision.nodes.sort_by_key(|(index, state)| {
        state.job().is_some() && nodes[*index].1.record().state.job() != state.job()
    });
    let mut taken = HashSet::new();
    for (index, state) in decision.nodes.drain(..size.min(decision.nodes.len())) {
        let (name, node) = nodes[index];
        batch.nodes.push((name.clone(), Some(NodeRecord { state, ..node.record().clone() })));
        taken.insert(index);
    }
    let is_last = decision.nodes.is_empty();
    for note in decision
        .notes
        .extract_if(.., |note| is_last || note.node.is_some_and(|it| taken.contains(&it)))
    {
        let node = note.node.map_or("", |index| nodes[index].0);
        if note.warning {
            batch.warn(DROVER, node, &note.text)
        } else {
            batch.note(DROVER, node, &note.text)
        }
    }
    batch
}

/// Asks for the checks that the planner needs, and assesses the nodes whose answers are in.
/// Returns whether there is a new assessment.
fn assess_all(fleet: &mut Fleet, needed: &[(usize, Version)]) -> bool {
    if needed.is_empty() {
        return false;
    }
    let names: Vec<_> = fleet.nodes().keys().collect();
    let needed: Vec<_> = needed.iter().map(|(index, to)| (names[*index].clone(), to)).collect();
    let spec = fleet.governing_spec().cloned();
    let mut news = false;
    for (name, to) in &needed {
        let config = fleet.config(to.config);
        let Some(session) = fleet.session_mut(name) else { continue };
        let Some(checked) = session
            .check(to.config, &config, CHECK_LIFE)
            .borrow()
            .clone()
            .filter(|it| !it.is_fetching)
        else {
            session.wake_on_answer();
            continue;
        };
        let node = &fleet.nodes()[name];
        if node.seen().assessment.as_ref().is_none_or(|known| known.to != to.config) {
            let pool = node.goal().pool_in(spec.as_deref());
            let case = Case::of(fleet, name, node, &config, Some(&checked), pool);
            let lacks_key = |it: &ChosenDisk| it.encrypted && !fleet.has_key(name, &it.uuid);
            let awaits_key = case.new_disk_problem.is_none()
                && config.disks_to_format(&case.have).any(lacks_key);
            if awaits_key || lacks_view(&case) {
                continue;
            }
            let impact = assess::impact(&case);
            if let Some(node) = fleet.node_mut(name) {
                node.set_assessment(impact.assessment(to.config));
            }
            news = true;
        }
    }
    news
}
