//! The proof's pod: the node's own sandbox image, so nothing is pulled, and no requests, so it displaces nothing.

use std::net::IpAddr;
use std::time::Duration;

use drover_proto::NAMESPACE;
use drover_proto::v1::Ping;
use drover_proto::v1::errand::Task;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use kube::api::{Api, ListParams, LogParams, PostParams};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::error::Error;
use crate::kubernetes::probe::{self, Created};
use crate::kubernetes::surroundings::api_service;
use crate::kubernetes::{Kubernetes, code, describe};
use crate::term::Coordinator;

const POLL: Duration = Duration::from_millis(50);
const EVENT_POLL: Duration = Duration::from_secs(1);
const LOG_PATIENCE: Duration = Duration::from_secs(5);
const ROLE_ADVICE: &str = "apply /usr/share/drover/kubernetes/rbac.yaml again";

pub(super) struct ProofPod {
    pub node: String,
    pub uid: String,
    pub address: IpAddr,
    created: Created,
}

pub(super) enum Start {
    Running(Box<ProofPod>),
    /// In the node's own words.
    Failed(String),
}

#[derive(Debug, PartialEq)]
enum State {
    Starting,
    Running(IpAddr),
    Failed(String),
    /// Other pods took its place, which says nothing about the node.
    Crowded(String),
}

fn manifest(node: &str, image: &str) -> Result<Pod, String> {
    // Limits satisfy quotas and policies that ask for them, and make the runtime set up a pod's cgroup in full.
    let resources =
        json!({"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "1", "memory": "128Mi"}});
    let container = json!({"image": image, "imagePullPolicy": "Never", "resources": resources});
    let mut pod = probe::manifest(node, container).map_err(|error| error.to_string())?;
    let containers = pod.spec.iter_mut().flat_map(|it| &mut it.containers);
    for context in containers.filter_map(|it| it.security_context.as_mut()) {
        context.read_only_root_filesystem = Some(true);
    }
    Ok(pod)
}

fn pods(kubernetes: &Kubernetes) -> Api<Pod> {
    Api::namespaced(kubernetes.client.clone(), NAMESPACE)
}

impl ProofPod {
    pub async fn start(
        coordinator: &Coordinator,
        kubernetes: &Kubernetes,
        node: &str,
        patience: Duration,
    ) -> Result<Start, String> {
        let answer = coordinator.errand(node, Task::TellSandboxImage(Ping {})).await;
        let start = match answer.map_err(|it| it.to_string())?.sandbox_image {
            image if image.is_empty() => Start::Failed("its runtime names no sandbox image".into()),
            image => ProofPod::run(kubernetes, node, &image, patience).await?,
        };
        let Start::Failed(why) = start else { return Ok(start) };
        let fleet = coordinator.fleet.lock().await;
        let condition = fleet.cluster().and_then(|it| it.node(node)?.not_ready.as_ref());
        Ok(Start::Failed(match condition.filter(|it| !why.contains(*it)) {
            Some(condition) => format!("{why}; its Node is NotReady: {condition}"),
            None => why,
        }))
    }

    async fn run(
        kubernetes: &Kubernetes,
        node: &str,
        image: &str,
        patience: Duration,
    ) -> Result<Start, String> {
        let api = pods(kubernetes);
        let began = Instant::now();
        let (created, pod) = Created::new(api.clone(), &manifest(node, image)?)
            .await
            .map_err(|it| format!("its pod is refused: {}", describe(&it)))?;
        let uid = pod.uid().unwrap_or_default();
        let mut events_due = began + EVENT_POLL;
        loop {
            // Slower as it goes on, since only a quick start is worth the calls.
            sleep(POLL.max(began.elapsed() / 20)).await;
            let pod = api.get_opt(&created.name).await.map_err(|it| describe(&it))?;
            match state(&pod.ok_or("its pod was deleted")?, image) {
                State::Running(address) => {
                    return Ok(Start::Running(Box::new(ProofPod {
                        node: node.into(),
                        uid,
                        address,
                        created,
                    })));
                }
                State::Failed(why) => return Ok(Start::Failed(why)),
                State::Crowded(why) => return Err(format!("there is no room for its pod: {why}")),
                State::Starting if began.elapsed() > patience => {
                    let seconds = patience.as_secs();
                    return Ok(Start::Failed(format!("a new pod has not started in {seconds}s")));
                }
                State::Starting if Instant::now() < events_due => {}
                State::Starting => {
                    events_due += EVENT_POLL;
                    if let Some(why) =
                        complaint(kubernetes, &uid).await.map_err(|it| describe(&it))?
                    {
                        return Ok(Start::Failed(why));
                    }
                }
            }
        }
    }

    pub async fn delete(self) {
        self.created.delete().await;
    }

    /// Returns why the API server could not get them from the kubelet.
    pub async fn read_logs(&self) -> Result<Option<String>, String> {
        let Created { api, name, .. } = &self.created;
        let params = LogParams {
            container: Some(probe::CONTAINER.into()),
            tail_lines: Some(1),
            ..Default::default()
        };
        let Ok(answer) = timeout(LOG_PATIENCE, api.logs(name, &params)).await else {
            return Ok(Some(format!(
                "the API server gets no logs from it in {}s",
                LOG_PATIENCE.as_secs()
            )));
        };
        match answer.map_err(|error| (code(&error), describe(&error))) {
            Ok(_) => Ok(None),
            // Only the kubelet says 400 here: the container has not started yet.
            Err((Some(400), why)) if why.contains("is waiting to start") => Ok(None),
            // The kubelet's own 403 is about nodes/proxy, and is the node's fault.
            Err((Some(403), why)) if why.contains("\"pods/log\"") => {
                Err(format!("{why}; {ROLE_ADVICE}"))
            }
            Err((_, why)) => Ok(Some(format!("the API server cannot get a pod's logs: {why}"))),
        }
    }
}

fn state(pod: &Pod, image: &str) -> State {
    let Some(status) = &pod.status else { return State::Starting };
    let words = |reason: &Option<String>, message: &Option<String>| {
        [reason, message].into_iter().flatten().cloned().collect::<Vec<_>>().join(": ")
    };
    if status.reason.as_ref().is_some_and(|it| it.starts_with("OutOf")) {
        return State::Crowded(words(&status.reason, &status.message));
    }
    if status.reason.is_some() {
        return State::Failed(words(&status.reason, &status.message));
    }
    let own = status.container_statuses.iter().flatten().find(|it| it.name == probe::CONTAINER);
    let Some(state) = own.and_then(|it| it.state.as_ref()) else { return State::Starting };
    let address = status.pod_ip.as_ref().and_then(|it| it.parse().ok());
    let running = address.map_or(State::Starting, State::Running);
    let mut containers = pod.spec.iter().flat_map(|it| &it.containers);
    let is_rewritten =
        containers.any(|it| it.name == probe::CONTAINER && it.image.as_deref() != Some(image));
    let is_the_policys = |reason: &str| {
        reason.contains("ImagePull") || (is_rewritten && reason.starts_with("ErrImage"))
    };
    match (&state.terminated, &state.waiting) {
        (Some(end), _) => State::Failed(format!(
            "its container ended with status {} ({})",
            end.exit_code,
            words(&end.reason, &end.message)
        )),
        // A policy has made it pull, or given it another image. Its sandbox is up, and has to do.
        (_, Some(it)) if it.reason.as_deref().is_some_and(is_the_policys) => running,
        (_, Some(it)) if it.message.is_some() => State::Failed(words(&it.reason, &it.message)),
        (_, Some(_)) => State::Starting,
        (None, None) => running,
    }
}

/// The kubelet tells only in an Event why a sandbox did not start.
async fn complaint(kubernetes: &Kubernetes, uid: &str) -> kube::Result<Option<String>> {
    let about = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
    let events =
        Api::<Event>::namespaced(kubernetes.client.clone(), NAMESPACE).list(&about).await?;
    let is_fatal = |reason: &str| reason.starts_with("FailedCreate") || reason == "NetworkNotReady";
    Ok(events
        .into_iter()
        .find(|it| it.reason.as_deref().is_some_and(is_fatal))
        .and_then(|it| it.message))
}

/// Why the cluster would not let the proof run on `node`, by its roles or its admission policies.
pub async fn obstacle(kubernetes: &Kubernetes, node: &str, image: &str) -> Option<String> {
    let api = pods(kubernetes);
    let manifest = manifest(node, image).ok()?;
    let dry_run = PostParams { dry_run: true, ..Default::default() };
    let logs = LogParams::default();
    let (created, events, logs, service) = tokio::join!(
        api.create(&dry_run, &manifest),
        complaint(kubernetes, "none"),
        api.logs("none", &logs),
        api_service(kubernetes),
    );
    let is_refusal = |error: &kube::Error| {
        matches!(code(error), Some(400 | 403 | 422))
            || describe(error).contains("failed calling webhook")
    };
    let lacking =
        [events.err(), logs.err()].into_iter().flatten().find(is_refusal).map(|it| describe(&it));
    match (
        lacking
            .or(service.err().filter(|it| matches!(it, Error::Denied(_))).map(|it| it.to_string())),
        created,
    ) {
        (Some(why), _) => Some(format!(
            "the coordinator's role is too narrow for the proof ({why}); {ROLE_ADVICE}"
        )),
        (None, Err(error)) if is_refusal(&error) => Some(format!(
            "the cluster refuses the proof's pod ({}); let it run in the namespace {NAMESPACE}, or leave it out with \
             `rollout.proof.skip: [pod]`",
            describe(&error)
        )),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_a_policy_makes_pull_counts_once_its_sandbox_is_up() {
        let of = |status| state(&serde_json::from_value(json!({"status": status})).unwrap(), "a");
        let waiting = |reason: &str, message: Option<&str>| {
            let state = json!({"waiting": {"reason": reason, "message": message}});
            let container = json!({"name": "probe", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
            of(json!({"podIP": "192.0.2.1", "containerStatuses": [container]}))
        };
        assert_eq!(waiting("ContainerCreating", None), State::Starting);
        assert_eq!(waiting("ErrImagePull", Some("no")), State::Running([192, 0, 2, 1].into()));
        assert_eq!(
            waiting("ErrImageNeverPull", Some("no")),
            State::Failed("ErrImageNeverPull: no".into())
        );
        assert_eq!(of(json!({"reason": "OutOfpods"})), State::Crowded("OutOfpods".into()));
    }
}
