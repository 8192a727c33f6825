//! The probe pod: it shows that a kubelet which is Ready can also start a new pod.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, PostParams};
use serde_json::json;

use super::describe;

const LABEL: &str = "drover/probe";
/// Ends the pod if the coordinator dies before it can.
const LONGEST_LIFE_SECONDS: u32 = 3600;

pub fn is_probe(pod: &Pod) -> bool {
    pod.labels().contains_key(LABEL) && pod.name_any().starts_with("drover-probe-")
}

/// Deletes its pod when it is dropped.
#[derive(Default)]
pub struct Probe {
    pod: Option<(Api<Pod>, String)>,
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
        let Some((_, name)) = &self.pod else {
            let manifest = manifest(node, image, command).map_err(|error| error.to_string())?;
            let created = api
                .create(&PostParams::default(), &manifest)
                .await
                .map_err(|error| describe(&error))?;
            self.pod = Some((api, created.name_any()));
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

impl Drop for Probe {
    fn drop(&mut self) {
        let Some(((api, name), runtime)) =
            self.pod.take().zip(tokio::runtime::Handle::try_current().ok())
        else {
            return;
        };
        runtime.spawn(async move {
            if let Err(error) = api.delete(&name, &DeleteParams::default().grace_period(0)).await {
                log::warn!("cannot delete the probe pod {name}: {}", describe(&error));
            }
        });
    }
}

/// Bound to the node and tolerating everything, so neither a cordon nor a taint keeps it off.
fn manifest(node: &str, image: &str, command: &[String]) -> serde_json::Result<Pod> {
    serde_json::from_value(json!({
        "metadata": {"generateName": "drover-probe-", "labels": {LABEL: "true"}},
        "spec": {
            "nodeName": node,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": LONGEST_LIFE_SECONDS,
            "automountServiceAccountToken": false,
            "tolerations": [{"operator": "Exists"}],
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "probe",
                "image": image,
                "command": command,
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    }))
}
