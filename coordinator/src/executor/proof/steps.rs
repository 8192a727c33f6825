//! One try at the proof's steps. A failure counts against the node only if the same thing works elsewhere.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use drover_proto::v1;
use drover_proto::v1::errand::Task;
use drover_spec::{ProofStep, ProofSteps};

use super::peer::{Peer, others};
use super::pod::{ProofPod, Start};
use crate::kubernetes::{Kubernetes, describe, surroundings};
use crate::term::Coordinator;

const START_PATIENCE: Duration = Duration::from_secs(45);

/// `Err` is an obstacle that says nothing about the node.
type Outcome = Result<Vec<(ProofStep, String)>, String>;

pub(super) struct Tester<'a> {
    pub coordinator: &'a Coordinator,
    pub node: String,
    pod: Option<ProofPod>,
    peer: Peer,
    /// Whether the baseline had a second pod. Unknown if an earlier coordinator took it.
    had_peer: Option<bool>,
}

impl<'a> Tester<'a> {
    pub fn new(coordinator: &'a Coordinator, node: &str) -> Tester<'a> {
        Tester { coordinator, node: node.into(), pod: None, peer: Peer::default(), had_peer: None }
    }

    pub fn drop_pod(&mut self) {
        self.pod = None;
    }

    pub async fn delete_pod(&mut self) {
        if let Some(pod) = self.pod.take() {
            pod.delete().await;
        }
    }

    pub async fn attempt(&mut self, steps: ProofSteps, after: bool) -> Outcome {
        let coordinator = self.coordinator;
        let kubernetes = coordinator.kubernetes.get();
        let mut failed = Vec::new();
        if steps.has(ProofStep::Connection) {
            failed.extend(self.connection(after).await?.map(|why| (ProofStep::Connection, why)));
        }
        // After the change, the first failure is all that is needed.
        if steps.needs_pod() && (failed.is_empty() || !after) {
            let kubernetes = kubernetes.ok_or("the coordinator has no Kubernetes access yet")?;
            failed.extend(self.with_pod(kubernetes, steps, after).await?);
        }
        if let (Some(kubernetes), false) = (kubernetes, failed.is_empty()) {
            let answer = kubernetes.client.apiserver_version().await;
            answer
                .map_err(|it| format!("the Kubernetes API is out of reach: {}", describe(&it)))?;
        }
        Ok(failed)
    }

    async fn connection(&self, after: bool) -> Result<Option<String>, String> {
        let (why, about_api) = match self.connections_of(&self.node).await {
            Ok(it) if !it.coordinator_error.is_empty() => (it.coordinator_error, false),
            Ok(it) if !it.api_server_error.is_empty() => (it.api_server_error, true),
            Ok(_) => return Ok(None),
            Err(why) if after && self.is_connected().await => (why, false),
            Err(why) => return Err(why),
        };
        if !after || self.coordinator.kubernetes.get().is_some() {
            return Ok(Some(why));
        }
        // With no view of the API, only another node can tell whether this one is alone in failing.
        let witness =
            others(&*self.coordinator.fleet.lock().await, &self.node).next().map(|it| it.0.clone());
        let is_alone = match witness {
            Some(other) => {
                self.connections_of(&other).await.is_ok_and(|it| it == Default::default())
            }
            None => !about_api,
        };
        if is_alone {
            Ok(Some(why))
        } else {
            Err(format!("{why}, and no other node shows that it should work"))
        }
    }

    async fn is_connected(&self) -> bool {
        self.coordinator
            .fleet
            .lock()
            .await
            .nodes()
            .get(&self.node)
            .is_some_and(|it| it.is_connected())
    }

    async fn connections_of(&self, node: &str) -> Result<v1::ConnectionFindings, String> {
        let _turn = self.coordinator.new_connections.acquire().await;
        let answer = self.coordinator.errand(node, Task::TryConnections(v1::Ping {})).await;
        Ok(answer.map_err(|it| it.to_string())?.connections.unwrap_or_default())
    }

    async fn with_pod(
        &mut self,
        kubernetes: &Kubernetes,
        steps: ProofSteps,
        after: bool,
    ) -> Outcome {
        let Tester { coordinator, node, pod, peer, .. } = self;
        let tests_inside = steps.has(ProofStep::Network) || steps.has(ProofStep::Dns);
        let own = async {
            match pod.take() {
                Some(running) => Ok(Start::Running(Box::new(running))),
                None => ProofPod::start(coordinator, kubernetes, node, START_PATIENCE).await,
            }
        };
        let second = async {
            if tests_inside {
                peer.ensure(coordinator, kubernetes, node).await;
            }
        };
        let running = match tokio::join!(own, second).0? {
            Start::Running(running) => pod.insert(*running),
            Start::Failed(why) => return Ok(vec![(ProofStep::Pod, why)]),
        };
        let logs = if steps.has(ProofStep::KubeletApi) { running.read_logs().await? } else { None };
        let mut failed =
            if tests_inside { self.inside(kubernetes, steps, after).await? } else { Vec::new() };
        failed.extend(logs.map(|why| (ProofStep::KubeletApi, why)));
        Ok(failed)
    }

    /// `network` and `dns`, from inside the pod.
    async fn inside(&mut self, kubernetes: &Kubernetes, steps: ProofSteps, after: bool) -> Outcome {
        let service = surroundings::api_service(kubernetes).await.map_err(|it| it.to_string())?;
        let network = steps.has(ProofStep::Network);
        let dns = steps.has(ProofStep::Dns);
        let basics = v1::PodTest {
            listen: network,
            connect: Vec::from_iter(network.then(|| service.to_string())),
            resolve: if dns { service.ip().to_string() } else { String::new() },
            ..Default::default()
        };
        let Some(own) = &self.pod else { return Ok(Vec::new()) };
        let theirs = async { Some(self.test(self.peer.pod.as_ref()?, basics.clone()).await) };
        let (ours, theirs) = tokio::join!(self.test(own, basics.clone()), theirs);
        let (ours, theirs) = match (ours?, theirs.transpose()) {
            (ours, Ok(theirs)) => (ours, theirs),
            (_, Err(why)) => {
                self.peer.pod = None;
                return Err(why);
            }
        };
        let service_error =
            |it: &v1::PodFindings| it.connect_errors.first().filter(|it| !it.is_empty()).cloned();
        let dns_error =
            |it: &v1::PodFindings| Some(it.resolve_error.clone()).filter(|it| !it.is_empty());
        let mut network_error = service_error(&ours)
            .map(|why| format!("a pod cannot reach the `kubernetes` Service: {why}"));
        let mut is_shared =
            network_error.is_some() && theirs.as_ref().and_then(service_error).is_some();
        if let (true, None, Some(peer), Some(theirs)) =
            (network, &network_error, &self.peer.pod, &theirs)
        {
            network_error = self.link((own, ours.port), (peer, theirs.port)).await?;
            self.peer.is_suspect = network_error.is_some();
        }
        if !after {
            self.had_peer = Some(theirs.is_some());
        } else if network && network_error.is_none() && theirs.is_none() {
            let has_others = self.coordinator.fleet.lock().await.nodes().len() > 1;
            if self.had_peer.unwrap_or(has_others) {
                return Err("no other node can run the second pod just now".into());
            }
        }
        if network_error.is_none() {
            is_shared = dns_error(&ours).is_some() && theirs.as_ref().and_then(dns_error).is_some();
        }
        let failed = [(ProofStep::Network, network_error), (ProofStep::Dns, dns_error(&ours))];
        let failed: Vec<_> =
            failed.into_iter().filter_map(|(step, why)| Some((step, why?))).collect();
        match failed.first() {
            // Before the change, a step that fails everywhere is simply one that does not work.
            Some((_, why)) if is_shared && after => {
                Err(format!("{why}; it fails on other nodes too"))
            }
            _ => Ok(failed),
        }
    }

    /// Each pod connects to the port that the other has opened.
    async fn link(
        &self,
        own: (&ProofPod, u32),
        peer: (&ProofPod, u32),
    ) -> Result<Option<String>, String> {
        let reach = async |from: &ProofPod, (to, port): (&ProofPod, u32)| {
            let address =
                |ip: IpAddr| SocketAddr::new(ip, port.try_into().unwrap_or(0)).to_string();
            let test = v1::PodTest { connect: vec![address(to.address)], ..Default::default() };
            let error = self.test(from, test).await?.connect_errors.concat();
            let why =
                || format!("a pod on {} cannot reach a pod on {}: {error}", from.node, to.node);
            Ok::<_, String>((!error.is_empty()).then(why))
        };
        let (out, back) = tokio::join!(reach(own.0, peer), reach(peer.0, own));
        Ok(out?.or(back?))
    }

    async fn test(&self, pod: &ProofPod, test: v1::PodTest) -> Result<v1::PodFindings, String> {
        let task = Task::TestPod(v1::PodTest { uid: pod.uid.clone(), ..test });
        let answer = self.coordinator.errand(&pod.node, task).await;
        Ok(answer.map_err(|it| it.to_string())?.pod.unwrap_or_default())
    }
}
