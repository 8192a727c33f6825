//! Runs a pool's gates for one node, over and over, for as long as the planner asks for them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::planner::{GateKind, GateResult, GateRun};
use drover_proto::now;
use drover_proto::text::one_line;
use drover_spec::{Gate, RolloutPolicy, WorkloadKind};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use super::{http, prometheus};
use crate::kubernetes::probe::Probe;
use crate::kubernetes::{describe, is_outage, objects};
use crate::term::Coordinator;

const INTERVAL: Duration = Duration::from_millis(500);
/// An alert may hold a rollout for hours.
const INTERVAL_OF_QUERIES: Duration = Duration::from_secs(3);

enum Miss {
    Fails(String),
    /// The API has not answered, which says nothing about the gate.
    Unknown,
}

pub struct Subject {
    pub node: String,
    pub address: Option<IpAddr>,
}

pub(crate) async fn run(
    coordinator: Arc<Coordinator>,
    subject: Subject,
    run: GateRun,
    gates: Vec<Gate>,
) {
    let gates = gates.into_iter().filter(|gate| GateKind::of(gate) == run.kind);
    let mut gates: Vec<_> = gates.map(|gate| (gate, Probe::default())).collect();
    loop {
        let client = coordinator.kubernetes.get().map(|kubernetes| &kubernetes.client);
        let mut failure = None;
        let mut is_known = true;
        for (gate, probe) in &mut gates {
            match check(client, &subject, gate, probe).await {
                Ok(()) => continue,
                Err(Miss::Fails(why)) => failure = Some(one_line(&format!("{gate}: {why}"))),
                Err(Miss::Unknown) => is_known = false,
            }
            break;
        }
        if let Some(node) = coordinator.fleet.lock().await.node_mut(&subject.node) {
            let last = node.seen().gate.as_ref();
            let result = is_known.then(|| GateResult::after(last, run, failure, now()));
            if node.see_gates(result) {
                coordinator.wake.notify_one();
            }
        }
        sleep(if run.kind == GateKind::Start { INTERVAL_OF_QUERIES } else { INTERVAL }).await;
    }
}

impl Subject {
    async fn of(coordinator: &Coordinator, name: &str) -> (Subject, RolloutPolicy, bool) {
        let fleet = coordinator.fleet.read().await;
        let node = fleet.nodes().get(name);
        let spec = fleet.governing_spec();
        let pool = node
            .and_then(|it| fleet.pool_of(it))
            .or_else(|| spec?.pool(&fleet.made().get(name)?.pool));
        let address = node.and_then(|it| it.record().addresses.first().copied());
        let is_ready = node.and_then(|it| it.seen().node()).is_some_and(|it| it.ready);
        (
            Subject { node: name.into(), address },
            pool.map(|it| it.rollout.clone()).unwrap_or_default(),
            is_ready,
        )
    }
}

fn is_about_one_node(gate: &Gate) -> bool {
    match gate {
        Gate::Http { url } => url.contains("{node}") || url.contains("{address}"),
        gate => matches!(gate, Gate::ProbePod { .. }),
    }
}

async fn first_failure(
    coordinator: &Coordinator,
    subject: &Subject,
    gates: &mut [(Gate, Probe)],
) -> Option<String> {
    let client = coordinator.kubernetes.get().map(|it| &it.client);
    for (gate, probe) in gates {
        match check(client, subject, gate, probe).await {
            Ok(()) => {}
            Err(Miss::Fails(why)) => return Some(one_line(&format!("{gate}: {why}"))),
            Err(Miss::Unknown) => {
                return Some(format!("{gate}: the Kubernetes API does not answer"));
            }
        }
    }
    None
}

/// Those that are about a new machine itself. `None` once they pass, and else why they have not in time.
pub async fn of_new_node(coordinator: &Coordinator, name: &str) -> Option<String> {
    let (subject, policy, _) = Subject::of(coordinator, name).await;
    let own = policy.gates.into_iter().filter(is_about_one_node);
    let mut gates: Vec<_> = own.map(|it| (it, Probe::default())).collect();
    let began = Instant::now();
    loop {
        let failure = first_failure(coordinator, &subject, &mut gates).await;
        if failure.is_none() || began.elapsed() > policy.health_timeout {
            return failure;
        }
        sleep(INTERVAL).await;
    }
}

/// Returns `None` once the cluster's gates have passed for a whole soak, since an alert about the last deletion takes
/// time to fire. Returns a failure as soon as there is another than `known`.
pub async fn before_deletion(
    coordinator: &Coordinator,
    name: &str,
    known: Option<String>,
) -> Option<String> {
    let mut passing_since = None;
    loop {
        let (subject, policy, is_ready) = Subject::of(coordinator, name).await;
        // It counts a dead node's pod as missing for as long as the Node is there.
        let is_moot = |it: &Gate| {
            !is_ready && matches!(it, Gate::Workload { kind: WorkloadKind::DaemonSet, .. })
        };
        let asked = policy.gates.into_iter().filter(|it| !is_about_one_node(it) && !is_moot(it));
        let mut gates: Vec<_> = asked.map(|it| (it, Probe::default())).collect();
        let failure = first_failure(coordinator, &subject, &mut gates).await;
        passing_since = failure.is_none().then(|| passing_since.unwrap_or_else(Instant::now));
        if gates.is_empty() || passing_since.is_some_and(|it| it.elapsed() >= policy.soak) {
            return None;
        }
        sleep(INTERVAL_OF_QUERIES).await;
        if failure.is_some() && failure != known {
            return failure;
        }
    }
}

async fn check(
    client: Option<&Client>,
    subject: &Subject,
    gate: &Gate,
    probe: &mut Probe,
) -> Result<(), Miss> {
    let client = || client.cloned().ok_or(Miss::Unknown);
    let verdict = match gate {
        Gate::Http { url } => http::get(fill_in(url, subject)).await,
        Gate::Prometheus { url, query } => prometheus::check(url, query).await,
        Gate::ProbePod { image, command, namespace } => {
            probe.check(Api::namespaced(client()?, namespace), &subject.node, image, command).await
        }
        Gate::Workload { kind, namespace, name } => {
            match workload(client()?, *kind, namespace, name).await {
                Ok((available, wanted)) if available >= wanted => Ok(()),
                Ok((available, wanted)) => {
                    Err(format!("{available} of {wanted} pods are available"))
                }
                Err(error) if is_outage(&error) => return Err(Miss::Unknown),
                Err(error) => Err(describe(&error)),
            }
        }
        Gate::ApiService { name } => match objects::availability(&client()?, name).await {
            Ok(Some((true, _))) => Ok(()),
            Ok(Some((_, why))) => Err(why),
            Ok(None) => Err("it was not found".into()),
            Err(error) if is_outage(&error) => return Err(Miss::Unknown),
            Err(error) => Err(describe(&error)),
        },
    };
    verdict.map_err(Miss::Fails)
}

/// How many of its pods are available, and how many should be.
async fn workload(
    client: Client,
    kind: WorkloadKind,
    namespace: &str,
    name: &str,
) -> kube::Result<(i32, i32)> {
    let (available, wanted) = match kind {
        WorkloadKind::Deployment => {
            let it = Api::<Deployment>::namespaced(client, namespace).get(name).await?;
            (
                it.status.and_then(|status| status.available_replicas),
                it.spec.and_then(|spec| spec.replicas),
            )
        }
        WorkloadKind::StatefulSet => {
            let it = Api::<StatefulSet>::namespaced(client, namespace).get(name).await?;
            (
                it.status.and_then(|status| status.available_replicas),
                it.spec.and_then(|spec| spec.replicas),
            )
        }
        WorkloadKind::DaemonSet => {
            let status = Api::<DaemonSet>::namespaced(client, namespace).get(name).await?.status;
            (
                status.as_ref().and_then(|it| it.number_available),
                status.map(|it| it.desired_number_scheduled),
            )
        }
    };
    Ok((available.unwrap_or(0), wanted.unwrap_or(1)))
}

fn fill_in(template: &str, subject: &Subject) -> String {
    let address = match subject.address {
        Some(IpAddr::V6(address)) => format!("[{address}]"),
        address => address.map(|address| address.to_string()).unwrap_or_default(),
    };
    // A node's name is a DNS name, so it needs no escaping in any part of a URL.
    template.replace("{node}", &subject.node).replace("{address}", &address)
}
