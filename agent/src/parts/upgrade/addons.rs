//! kubeadm's own add-ons. From 1.32, its upgrade installs them also where the site runs others in their place.

use drover_spec::NodeConfig;
use drover_spec::kubernetes::Release;

use crate::sys::error::HostError;
use crate::sys::kubeadm::api::Api;
use crate::sys::kubeadm::manifest::ADMIN;

/// Before it, kubeadm has no such phases, and leaves out an add-on whose ConfigMap is missing.
const WITH_PHASES: Release = Release { major: 1, minor: 32, patch: 0 };

/// The option that leaves out those which the spec switches off, or the cluster does not have from kubeadm.
pub async fn skipped(config: &NodeConfig, next: Release) -> Result<Option<String>, HostError> {
    if next < WITH_PHASES {
        return Ok(None);
    }
    let plane = config.control_plane();
    let addons = [
        (
            "addon/coredns",
            plane.is_some_and(|it| it.without_core_dns),
            "/api/v1/namespaces/kube-system/services/kube-dns",
        ),
        (
            "addon/kube-proxy",
            plane.is_some_and(|it| it.without_kube_proxy),
            "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy",
        ),
    ];
    let api = Api::of(ADMIN)?;
    let mut phases = Vec::new();
    for (phase, is_off, object) in addons {
        if is_off || api.get(object).await?.is_none() {
            phases.push(phase);
        }
    }
    Ok((!phases.is_empty()).then(|| format!("--skip-phases={}", phases.join(","))))
}
