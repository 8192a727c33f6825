//! Runs the engine whenever something has changed, stores its decisions, and then acts on what is stored.

mod effects;
mod joining;
mod operations;
mod world;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use drover_engine::message::{Order, Version};
use drover_engine::operation;
use drover_engine::planner::{self, Cordon, Decision, Drain, Management, Stage};
use drover_proto::now;
use drover_proto::text::error_chain;
use drover_proto::v1::{self, to_agent};
use drover_spec::ChosenDisk;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::fleet::records::NodeRecord;
use crate::fleet::{Batch, DROVER, Fleet, Node, policy_of};
use crate::kubernetes::{drain, gates, sync, volumes};
use crate::store::StoreError;
use crate::{Coordinator, assess, lifecycle, proof, storage, trust};

/// How long an agent's check is trusted while its node waits for its turn.
const CHECK_LIFE: Duration = Duration::from_secs(60);
/// Checks age, and sends are retried, without any event to say so.
const LONGEST_SLEEP: Duration = Duration::from_secs(15);
/// A pass looks at every node, so a large fleet rests between passes, this long per node,
/// and lets reports pile up.
const REST_IN_A_ROLLOUT: Duration = Duration::from_micros(10);
const REST_OTHERWISE: Duration = Duration::from_micros(50);
/// While patches queue for the API server, a pass would only take CPU and the lock from them.
/// This is less than a patch takes, so the queue outlasts the rest.
const REST_PER_QUEUED_PATCH: Duration = Duration::from_micros(250);
const LONGEST_REST_FOR_PATCHES: Duration = Duration::from_millis(200);
const NODES_PER_BATCH: usize = 500;
const STORE_RETRY: Duration = Duration::from_secs(2);

/// Returns when memory can no longer be trusted to match the store.
pub async fn run(coordinator: Arc<Coordinator>) {
    // They end with the term.
    let mut tasks = JoinSet::new();
    loop {
        while tasks.try_join_next().is_some() {}
        let mut fleet = coordinator.fleet.lock().await;
        let outcome = settle(&mut fleet).await;
        if matches!(outcome, Err(StoreError::Conflict(_))) || !coordinator.is_leading() {
            return;
        }
        let trouble =
            outcome.as_ref().err().map(|error| format!("nothing can move: {}", error_chain(error)));
        if let Some(trouble) = trouble.as_ref().filter(|_| fleet.trouble != trouble) {
            log::error!("{trouble}");
        }
        fleet.trouble = trouble;
        let pause = outcome.map_or(STORE_RETRY, |(rollout, operations)| {
            let moments = rollout.wake_at.into_iter().chain(operations.wake_at);
            let pause = moments.map(|it| it.since(now())).fold(LONGEST_SLEEP, Duration::min);
            act(&coordinator, &mut fleet, &mut tasks, rollout, operations);
            pause
        });
        let rest = rest(&fleet);
        drop(fleet);
        coordinator.ticked.send_replace(());
        if !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }
        drop(tokio::time::timeout(pause, coordinator.wake.notified()).await);
    }
}

fn rest(fleet: &Fleet) -> Duration {
    let times = |each: Duration, count: usize| {
        Duration::from_millis(each.as_micros() as u64 * count as u64 / 1000)
    };
    let per_node = if fleet.rollout.is_open() { REST_IN_A_ROLLOUT } else { REST_OTHERWISE };
    let queued = fleet.nodes.values().filter(|node| node.sync.running && node.sync.due).count();
    times(per_node, fleet.nodes.len())
        .max(times(REST_PER_QUEUED_PATCH, queued).min(LONGEST_REST_FOR_PATCHES))
}

/// Decides and stores until nothing more changes, and returns those last decisions. The planner and the
/// operations take turns, so each sees what the other has claimed.
async fn settle(fleet: &mut Fleet) -> Result<(Decision, operation::Decision), StoreError> {
    fleet.tell_reservations(|fleet, _, node| {
        let coming = node.goal.want.filter(|it| it.config != node.record.state.have.config);
        coming.and_then(|it| fleet.configs.get(&it.config)).is_some_and(|it| it.selects_disks())
    });
    loop {
        let mut decision = world::with_world(fleet, planner::plan);
        if !decision.changes_nothing() {
            while !decision.changes_nothing() {
                let batch = next_batch(fleet, &mut decision);
                fleet.commit(batch).await?;
            }
            continue;
        }
        if assess_all(fleet, &decision.checks) {
            continue;
        }
        let mut batch = operations::start_due(fleet);
        if batch.operations.is_empty() {
            let of_operations = operations::decide(fleet, &decision.waits);
            if of_operations.operations.is_empty() {
                return Ok((decision, of_operations));
            }
            batch = operations::batch_of(fleet, of_operations);
        }
        fleet.commit(batch).await?;
    }
}

/// Takes part of a decision, so that a change to every node never needs a second copy of the fleet.
/// Each node's state is valid alone. A change to the rollout is not, and goes with all of them.
fn next_batch(fleet: &Fleet, decision: &mut Decision) -> Batch {
    let nodes: Vec<_> = fleet.nodes.iter().collect();
    let mut batch = Batch::default();
    batch.rollout = decision.rollout.take();
    let size = if batch.rollout.is_some() { usize::MAX } else { NODES_PER_BATCH };
    // Nodes that give up a slot are stored before those that take one.
    decision.nodes.sort_by_key(|(index, state)| {
        state.job().is_some() && nodes[*index].1.record.state.job() != state.job()
    });
    let mut taken = HashSet::new();
    for (index, state) in decision.nodes.drain(..size.min(decision.nodes.len())) {
        let (name, node) = nodes[index];
        batch.nodes.push((name.clone(), Some(NodeRecord { state, ..node.record.clone() })));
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
    let names: Vec<_> =
        if needed.is_empty() { Vec::new() } else { fleet.nodes.keys().cloned().collect() };
    let spec = fleet.governing_spec().cloned();
    let mut news = false;
    for (index, to) in needed {
        let (name, config) = (&names[*index], fleet.config(to.config));
        let Some(node) = fleet.nodes.get_mut(name) else { continue };
        let Some(session) = &mut node.session else { continue };
        let Some(checked) = session.check(to.config, &config, CHECK_LIFE).borrow().clone() else {
            continue;
        };
        if node.seen.assessment.as_ref().is_none_or(|known| known.to != to.config) {
            let pool = node.goal.pool_in(spec.as_deref());
            let node = &fleet.nodes[name];
            let case = assess::Case::of(fleet, name, node, &config, Some(&checked), pool);
            let lacks_key = |it: &ChosenDisk| it.encrypted && !fleet.has_key(name, &it.uuid);
            let awaits_key = case.new_disk_problem.is_none()
                && config.disks_to_format(&case.have).any(lacks_key);
            if awaits_key || storage::impact::lacks_view(&case) {
                continue;
            }
            let impact = assess::impact(&case);
            fleet
                .nodes
                .entry(name.clone())
                .and_modify(|node| node.seen.assessment = Some(impact.assessment(to.config)));
            news = true;
        }
    }
    news
}

/// What must bypass the proxy, for each node that is about to be sent a new one.
fn new_proxies(fleet: &Fleet) -> HashMap<String, Vec<String>> {
    let gets_one = |node: &Node| {
        let state = &node.record.state;
        let unsent = state.stage() == Some(&Stage::Trying)
            && node.session.as_ref().is_some_and(|it| it.sent != state.order());
        state.job().filter(|_| unsent).is_some_and(|job| {
            let (have, want) = (fleet.config(state.have.config), fleet.config(job.to.config));
            want.proxy().is_some() && want.proxy() != have.proxy()
        })
    };
    let nodes = fleet.nodes.iter().filter(|(_, node)| gets_one(node));
    nodes.map(|(name, _)| (name.clone(), fleet.unproxied(name))).collect()
}

/// Everything here follows from stored state, so a new coordinator does the same again.
fn act(
    coordinator: &Arc<Coordinator>,
    fleet: &mut Fleet,
    tasks: &mut JoinSet<()>,
    decision: Decision,
    of_operations: operation::Decision,
) {
    let mut joining = operations::act(coordinator, fleet, tasks, of_operations.activities);
    let headline = decision.headline().cloned();
    fleet.secrets_fault = coordinator.vault.check(&fleet.secrets).err().map(|it| it.to_string());
    fleet.headline =
        headline.and_then(|(index, wait)| Some((fleet.nodes.keys().nth(index)?.clone(), wait)));
    // Reversed, so that a node's first reason is the one that stays.
    let mut waits: HashMap<_, _> = decision.waits.into_iter().rev().collect();
    let gate_runs: HashMap<_, _> = decision.gates.into_iter().collect();
    let proof_runs: HashMap<_, _> = decision.proofs.into_iter().collect();
    let unproxied = new_proxies(fleet);
    let spec = fleet.governing_spec().cloned();
    let (authority, fleet_size) = (coordinator.authority(), fleet.nodes.len());
    for (index, (name, node)) in fleet.nodes.iter_mut().enumerate() {
        trust::keep_current(&authority, node, fleet_size);
        node.wait = waits.remove(&index);
        let order = node.record.state.order();
        if let Some(session) = node.session.as_mut().filter(|session| session.sent != order) {
            let config = |digest| fleet.configs.get(&digest).cloned().unwrap_or_default();
            let message = |order: Order| {
                let mut message = to_agent::Message::from_order(order, |it| config(it).to_json());
                if let (to_agent::Message::Target(target), Some(job), Some(resolved)) =
                    (&mut message, node.record.state.job(), node.goal.resolved)
                {
                    let (to, entitled) = (config(job.to.config), config(resolved.config));
                    target.secrets = coordinator.vault.for_target(&fleet.secrets, &to, &entitled);
                }
                if let (to_agent::Message::Target(target), Some(list)) =
                    (&mut message, unproxied.get(name))
                {
                    target.unproxied.clone_from(list);
                }
                message
            };
            if order.clone().is_none_or(|order| session.send(message(order))) {
                session.sent = order;
            }
        }
        let on = node.goal.maintenance;
        if let Some(session) =
            node.session.as_mut().filter(|session| session.told_maintenance != Some(on))
            && node.record.management != Management::Held
            && session.send(to_agent::Message::Maintenance(v1::Maintenance { on }))
        {
            session.told_maintenance = Some(on);
        }
        if (node.sync.due || node.sync.conflict.is_some()) && !node.sync.running {
            node.sync.running = true;
            tasks.spawn(sync::run(coordinator.clone(), name.clone()));
        }
        node.joining = joining.remove(name).unwrap_or_default();
        if let Some(session) = &mut node.session {
            session.tell_claims(&node.record.claims);
            if node.storage.keys_due && !std::mem::replace(&mut node.storage.fetching_keys, true) {
                tasks.spawn(storage::keys::run(coordinator.clone(), name.clone()));
            }
        }
        if node.storage.due && !node.storage.running {
            node.storage.running = true;
            tasks.spawn(volumes::sync::run(coordinator.clone(), name.clone()));
        }
        if !node.record.state.is_draining() || node.seen.cordon() == Cordon::None {
            if node.drain.take().is_some() {
                node.seen.drain = Drain::Waiting("the cordon".into());
            }
        } else if node.drain.is_none() {
            let (pods_changed, policy) =
                (Arc::new(Notify::new()), policy_of(spec.as_deref(), node.goal.pool).drain);
            let work = drain::run(coordinator.clone(), name.clone(), policy, pods_changed.clone());
            node.drain = Some((AbortOnDropHandle::new(tokio::spawn(work)), pods_changed));
        }
        let run = proof_runs.get(&index).copied();
        proof::steer(coordinator, name, &node.record.state, &mut node.prover, run);
        let run = gate_runs.get(&index).copied();
        if node.gate.as_ref().map(|(run, _)| *run) != run {
            node.seen.gate = None;
            node.gate = run.map(|run| {
                let subject = gates::Subject {
                    node: name.clone(),
                    address: node.record.addresses.first().copied(),
                };
                let gates = policy_of(spec.as_deref(), node.goal.pool).gates;
                let work = gates::run(coordinator.clone(), subject, run, gates);
                (run, AbortOnDropHandle::new(tokio::spawn(work)))
            });
        }
    }
    lifecycle::chores::look(coordinator, fleet);
}
