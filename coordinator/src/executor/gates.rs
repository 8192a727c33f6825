//! Runs a pool's gates for one node, over and over, for as long as the planner asks for them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::planner::{GateKind, GateResult, GateRun};
use drover_proto::now;
use drover_proto::text::one_line;
use drover_spec::{Gate, WorkloadKind};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use kube::{Api, Client};
use tokio::time::sleep;
use ureq::tls::{RootCerts, TlsConfig};

use crate::kubernetes::probe::Probe;
use crate::kubernetes::{describe, objects};
use crate::term::Coordinator;

const INTERVAL: Duration = Duration::from_millis(500);
const HTTP_TIMEOUT: Duration = Duration::from_secs(5);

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
    let client = coordinator.kubernetes.get().map(|kubernetes| &kubernetes.client);
    let gates = gates
        .into_iter()
        .filter(|gate| matches!(gate, Gate::ProbePod { .. }) == (run.kind == GateKind::Probe));
    let mut gates: Vec<_> = gates.map(|gate| (gate, Probe::default())).collect();
    loop {
        let mut failure = None;
        for (gate, probe) in &mut gates {
            if let Err(why) = check(client, &subject, gate, probe).await {
                failure = Some(one_line(&format!("{gate}: {why}")));
                break;
            }
        }
        if let Some(node) = coordinator.fleet.lock().await.nodes.get_mut(&subject.node) {
            let since = node
                .seen
                .gate
                .as_ref()
                .and_then(|last| last.failing.as_ref())
                .map_or(now(), |(since, _)| *since);
            let result = Some(GateResult { run, failing: failure.map(|why| (since, why)) });
            if node.seen.gate != result {
                node.seen.gate = result;
                coordinator.wake.notify_one();
            }
        }
        sleep(INTERVAL).await;
    }
}

async fn check(
    client: Option<&Client>,
    subject: &Subject,
    gate: &Gate,
    probe: &mut Probe,
) -> Result<(), String> {
    let client = || client.cloned().ok_or("the coordinator has no Kubernetes access");
    match gate {
        Gate::Http { url } => http(url, subject).await,
        Gate::ProbePod { image, command, namespace } => {
            probe.check(Api::namespaced(client()?, namespace), &subject.node, image, command).await
        }
        Gate::Workload { kind, namespace, name } => {
            match workload(client()?, *kind, namespace, name).await {
                Ok((available, wanted)) if available >= wanted => Ok(()),
                Ok((available, wanted)) => {
                    Err(format!("{available} of {wanted} pods are available"))
                }
                Err(error) => Err(describe(&error)),
            }
        }
        Gate::ApiService { name } => match objects::availability(&client()?, name).await {
            Some((true, _)) => Ok(()),
            Some((_, why)) => Err(why),
            None => Err("it was not found".into()),
        },
    }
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

/// Passes on any 2xx. A redirect is not followed: only the URL in the spec is ever asked.
async fn http(template: &str, subject: &Subject) -> Result<(), String> {
    let address = match subject.address {
        Some(IpAddr::V6(address)) => format!("[{address}]"),
        address => address.map(|address| address.to_string()).unwrap_or_default(),
    };
    // A node's name is a DNS name, so it needs no escaping in any part of a URL.
    let url = template.replace("{node}", &subject.node).replace("{address}", &address);
    let ask = move || {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
        let config =
            ureq::get(url).config().tls_config(tls).max_redirects(0).http_status_as_error(false);
        match config
            .timeout_global(Some(HTTP_TIMEOUT))
            .build()
            .call()
            .map(|response| response.status())
        {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) => Err(format!("it answers {status}")),
            Err(error) => Err(error.to_string()),
        }
    };
    tokio::task::spawn_blocking(ask).await.map_err(|error| error.to_string())?
}
