//! kubeadm's own add-ons. From 1.32, its upgrade installs them also where the site runs others in their place.

use drover_spec::NodeConfig;
use drover_spec::kubernetes::Release;
use serde_json::Value;

use crate::sys::error::HostError;
use crate::sys::kubeadm::api::Api;
use crate::sys::kubeadm::manifest::ADMIN;

/// Before it, kubeadm has no such phases, and leaves out an add-on whose ConfigMap is missing.
const WITH_PHASES: Release = Release { major: 1, minor: 32, patch: 0 };

const ADDONS: [(&str, &str); 2] =
    [("addon/coredns", "deployments/coredns"), ("addon/kube-proxy", "daemonsets/kube-proxy")];
/// Those that write to these objects without editing them.
const USUAL_WRITERS: [&str; 4] =
    ["kubeadm", "kube-controller-manager", "kubectl-rollout", "drover"];

/// Each of [`ADDONS`], unless the spec switches it off or the cluster does not have it from kubeadm.
async fn of_kubeadm(config: &NodeConfig) -> Result<Vec<Option<Value>>, HostError> {
    let plane = config.control_plane();
    let switches = plane.map_or([false; 2], |it| [it.without_core_dns, it.without_kube_proxy]);
    let api = Api::of(ADMIN)?;
    let mut all = Vec::new();
    for ((_, object), is_off) in ADDONS.into_iter().zip(switches) {
        let found = api.get(&format!("/apis/apps/v1/namespaces/kube-system/{object}")).await?;
        all.push(found.filter(|it| !is_off && !is_anothers(it)));
    }
    Ok(all)
}

fn is_anothers(object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    ["app.kubernetes.io/managed-by", "addonmanager.kubernetes.io/mode"]
        .iter()
        .any(|it| labels[it].is_string())
}

/// The option that leaves the others out.
pub async fn skipped(config: &NodeConfig, next: Release) -> Result<Option<String>, HostError> {
    if next < WITH_PHASES {
        return Ok(None);
    }
    let all = ADDONS.into_iter().zip(of_kubeadm(config).await?);
    let phases: Vec<_> = all.filter(|(_, it)| it.is_none()).map(|((phase, _), _)| phase).collect();
    Ok((!phases.is_empty()).then(|| format!("--skip-phases={}", phases.join(","))))
}

/// Notes for the plan.
pub async fn edited(config: &NodeConfig) -> Result<Vec<String>, HostError> {
    let note = |((_, name), object): ((&str, &str), Option<Value>)| {
        Some(format!(
            "kubeadm writes {name} in kube-system anew, WITHOUT what {} has changed in its pods",
            editor(&object?)?
        ))
    };
    Ok(ADDONS.into_iter().zip(of_kubeadm(config).await?).filter_map(note).collect())
}

fn editor(object: &Value) -> Option<String> {
    let writes = object["metadata"]["managedFields"].as_array()?.iter();
    let of_pods = writes.filter(|it| it["fieldsV1"]["f:spec"]["f:template"]["f:spec"].is_object());
    let mut writers = of_pods.filter_map(|it| it["manager"].as_str());
    writers.find(|it| !USUAL_WRITERS.contains(it)).map(Into::into)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_chart_of_that_name_is_not_kubeadms_and_a_restart_is_no_edit() {
        let written_by = |manager: &str, field: &str| {
            let fields = json!({"f:spec": {"f:template": {field: {}}}});
            json!({"metadata": {"managedFields": [{"manager": manager, "fieldsV1": fields}]}})
        };
        assert_eq!(editor(&written_by("kubectl-edit", "f:spec")).unwrap(), "kubectl-edit");
        assert_eq!(editor(&written_by("kubeadm", "f:spec")), None);
        assert_eq!(editor(&written_by("k9s", "f:metadata")), None);
        assert!(!is_anothers(&written_by("kubeadm", "f:spec")));
        assert!(is_anothers(
            &json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}}})
        ));
    }
}
