//! Drover's own short-lived pods, and the `probePod` gate that runs one.

use std::time::Duration;

use drover_proto::PROBE_LABEL as LABEL;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, PostParams};
use serde_json::{Value, json};

use super::{code, describe};

pub const CONTAINER: &str = "probe";
pub const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
const DELETE_TRIES: u32 = 30;
/// Ends the pod if the coordinator dies before it can.
const LONGEST_LIFE_SECONDS: u32 = 3600;

const PREFIX: &str = "drover-probe-";

pub fn is_probe(pod: &Pod) -> bool {
    pod.labels().contains_key(LABEL) && pod.name_any().starts_with(PREFIX)
}

impl super::wire::Pod {
    pub fn is_probe(&self) -> bool {
        self.metadata.labels.contains_key(LABEL) && self.metadata.name.starts_with(PREFIX)
    }
}

/// A pod that is deleted when this is dropped.
pub struct Created {
    pub api: Api<Pod>,
    pub name: String,
    is_deleted: bool,
}

impl Created {
    pub async fn new(api: Api<Pod>, manifest: &Pod) -> kube::Result<(Created, Pod)> {
        let pod = api.create(&PostParams::default(), manifest).await?;
        Ok((Created { api, name: pod.name_any(), is_deleted: false }, pod))
    }

    pub async fn delete(mut self) {
        self.is_deleted = delete(&self.api, &self.name).await.is_ok();
    }
}

impl Drop for Created {
    fn drop(&mut self) {
        let (Ok(runtime), false) = (tokio::runtime::Handle::try_current(), self.is_deleted) else {
            return;
        };
        let api = self.api.clone();
        let name = self.name.clone();
        runtime.spawn(async move {
            for tries in 1..=DELETE_TRIES {
                match delete(&api, &name).await {
                    Ok(()) => return,
                    Err(error) if tries == DELETE_TRIES => {
                        log::warn!("cannot delete the probe pod {name}: {}", describe(&error))
                    }
                    Err(_) => tokio::time::sleep(Duration::from_secs(2)).await,
                }
            }
        });
    }
}

pub async fn delete(api: &Api<Pod>, name: &str) -> kube::Result<()> {
    match api.delete(name, &DeleteParams::default().grace_period(0)).await {
        Err(error) if code(&error) != Some(404) => Err(error),
        _ => Ok(()),
    }
}

#[derive(Default)]
pub struct Probe {
    pod: Option<Created>,
    passed: bool,
}

impl Probe {
    pub async fn check(
        &mut self,
        api: Api<Pod>,
        node: &str,
        image: &str,
        command: &[String],
    ) -> Result<(), String> {
        if self.passed {
            return Ok(());
        }
        let Some(Created { name, .. }) = &self.pod else {
            let container = json!({"image": image, "command": command});
            let manifest = manifest(node, container).map_err(|error| error.to_string())?;
            self.pod = Some(Created::new(api, &manifest).await.map_err(|it| describe(&it))?.0);
            return Err("its pod has not started".into());
        };
        let Some(pod) = api.get_opt(name).await.map_err(|error| describe(&error))? else {
            self.pod = None;
            return Err("its pod was deleted".into());
        };
        let status = pod.status.unwrap_or_default();
        // A command is a test, and must succeed. Without one, starting is enough.
        self.passed = match status.phase.as_deref() {
            Some("Succeeded") => true,
            Some("Running") => command.is_empty(),
            _ => false,
        };
        let state = status
            .container_statuses
            .into_iter()
            .flatten()
            .find_map(|container| container.state)
            .unwrap_or_default();
        match (
            state.terminated,
            state.waiting.and_then(|waiting| waiting.message.or(waiting.reason)),
        ) {
            _ if self.passed => Ok(()),
            (Some(end), _) => Err(format!(
                "its pod exited with status {} {}",
                end.exit_code,
                end.message.unwrap_or_default()
            )),
            _ if state.running.is_some() => Err("its command has not finished".into()),
            (None, why) => Err(format!(
                "its pod has not started ({})",
                status.message.or(why).unwrap_or_else(|| "pending".into())
            )),
        }
    }
}

/// Bound to the node and tolerating everything, so neither a cordon nor a taint keeps it off. It meets the
/// `restricted` Pod Security Standard.
pub fn manifest(node: &str, mut container: Value) -> serde_json::Result<Pod> {
    container["name"] = json!(CONTAINER);
    container["securityContext"] =
        json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    serde_json::from_value(json!({
        "metadata": {"generateName": "drover-probe-", "labels": {LABEL: "true"}},
        "spec": {
            "nodeName": node,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": LONGEST_LIFE_SECONDS,
            "automountServiceAccountToken": false,
            "tolerations": [{"operator": "Exists"}],
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
        },
    }))
}
