//! Does what follows from the stored state, so that a new coordinator does the same again.

use std::collections::HashMap;
use std::sync::Arc;

use drover_engine::message::Order;
use drover_engine::operation::{self, ClusterStep};
use drover_engine::planner::{Cordon, Decision, Drain, GateRun, Management, Wait};
use drover_proto::v1::to_agent::Message;
use drover_spec::Cluster;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{certificates, disk_keys, drain, gates, operations, proof, sync, volume_sync};
use crate::state::goal::policy_of;
use crate::state::node::Node;
use crate::state::{Fleet, Pass, due};
use crate::term::Coordinator;

/// The last decisions of a pass, which changed nothing.
pub struct Settled {
    pub rollout: Decision,
    pub operations: operation::Decision,
    pub cluster_step: Option<ClusterStep>,
}

pub fn act(
    coordinator: &Arc<Coordinator>,
    fleet: &mut Fleet,
    tasks: &mut JoinSet<()>,
    settled: Settled,
) {
    let Settled { rollout: decision, operations: of_operations, cluster_step } = settled;
    let mut joining = operations::act(coordinator, fleet, tasks, of_operations.activities);
    let with_name = |(index, wait): &(usize, Wait)| {
        Some((fleet.nodes.keys().nth(*index)?.clone(), wait.clone()))
    };
    fleet.set_pass(Pass {
        headline: decision.headline().and_then(with_name),
        secrets_fault: coordinator.vault.check(fleet.secrets()).err().map(|it| it.to_string()),
        needs_credentials: due::needs_credentials(fleet),
        cluster_step,
    });
    // Reversed, so that a node's first reason is the one that stays.
    let mut waits: HashMap<_, _> = decision.waits.into_iter().rev().collect();
    let gate_runs: HashMap<_, _> = decision.gates.into_iter().collect();
    let proof_runs: HashMap<_, _> = decision.proofs.into_iter().collect();
    send_orders(coordinator, fleet);
    let spec = fleet.governing_spec().cloned();
    let authority = coordinator.authority();
    let fleet_size = fleet.nodes.len();
    for (index, (name, node)) in fleet.nodes.iter_mut().enumerate() {
        node.wait = waits.remove(&index);
        node.joining = joining.remove(name).unwrap_or_default();
        certificates::keep_current(&authority, node, fleet_size);
        node.tell_agent();
        start_syncs(coordinator, name, node, tasks);
        steer_drain(coordinator, name, node, spec.as_deref());
        let job = node.record().state.job().map(|job| job.before.at);
        proof::steer(coordinator, name, job, &mut node.prover, proof_runs.get(&index).copied());
        steer_gates(coordinator, name, node, spec.as_deref(), gate_runs.get(&index).copied());
    }
}

fn send_orders(coordinator: &Coordinator, fleet: &mut Fleet) {
    let unsent = |(name, node): (&String, &Node)| {
        let order = node.record().state.order();
        (node.session.as_ref()?.sent != order).then(|| (name.clone(), order))
    };
    for (name, order) in fleet.nodes.iter().filter_map(unsent).collect::<Vec<_>>() {
        let message = order.clone().map(|order| message_for(coordinator, fleet, &name, order));
        if let Some(session) = fleet.nodes.get_mut(&name).and_then(|node| node.session.as_mut())
            && message.is_none_or(|message| session.send(message))
        {
            session.sent = order;
        }
    }
}

fn message_for(coordinator: &Coordinator, fleet: &Fleet, name: &str, order: Order) -> Message {
    let mut message = Message::from_order(order, |digest| fleet.config(digest).to_json());
    if let Message::Target(target) = &mut message
        && let Some(node) = fleet.nodes.get(name)
        && let Some(job) = node.record().state.job()
    {
        let want = fleet.config(job.to.config);
        let is_kept =
            matches!(node.record().management, Management::Managed { had, .. } if had == job.to);
        let resolved = node.goal().resolved.map(|it| fleet.config(it.config));
        let mut entitled = resolved.map(|it| it.secrets.clone()).unwrap_or_default();
        entitled.extend(fleet.kept_secrets(node).filter(|_| is_kept).cloned().unwrap_or_default());
        target.secrets = coordinator.vault.for_target(fleet.secrets(), &want, &entitled);
        if want.proxy().is_some()
            && want.proxy() != fleet.config(node.record().state.have.config).proxy()
        {
            target.unproxied = fleet.unproxied(name);
        }
    }
    message
}

/// Each of these ends by itself, once what it keeps in step is so.
fn start_syncs(
    coordinator: &Arc<Coordinator>,
    name: &str,
    node: &mut Node,
    tasks: &mut JoinSet<()>,
) {
    if (node.sync.due || node.sync.conflict.is_some()) && !node.sync.running {
        node.sync.running = true;
        tasks.spawn(sync::run(coordinator.clone(), name.into()));
    }
    if node.storage.keys_due && !node.storage.fetching_keys && node.session.is_some() {
        node.storage.fetching_keys = true;
        tasks.spawn(disk_keys::run(coordinator.clone(), name.into()));
    }
    if node.storage.due && !node.storage.running {
        node.storage.running = true;
        tasks.spawn(volume_sync::run(coordinator.clone(), name.into()));
    }
}

fn steer_drain(
    coordinator: &Arc<Coordinator>,
    name: &str,
    node: &mut Node,
    spec: Option<&Cluster>,
) {
    if !node.record().state.is_draining() || node.seen.cordon() == Cordon::None {
        if node.drain.take().is_some() {
            node.seen.drain = Drain::Waiting("the cordon".into());
        }
    } else if node.drain.is_none() {
        let pods_changed = Arc::new(Notify::new());
        let policy = policy_of(spec, node.goal().pool).drain;
        let work = drain::run(coordinator.clone(), name.into(), policy, pods_changed.clone());
        node.drain = Some((AbortOnDropHandle::new(tokio::spawn(work)), pods_changed));
    }
}

fn steer_gates(
    coordinator: &Arc<Coordinator>,
    name: &str,
    node: &mut Node,
    spec: Option<&Cluster>,
    run: Option<GateRun>,
) {
    if node.gate.as_ref().map(|(run, _)| *run) == run {
        return;
    }
    node.seen.gate = None;
    node.gate = run.map(|run| {
        let subject =
            gates::Subject { node: name.into(), address: node.record().addresses.first().copied() };
        let work =
            gates::run(coordinator.clone(), subject, run, policy_of(spec, node.goal().pool).gates);
        (run, AbortOnDropHandle::new(tokio::spawn(work)))
    });
}
