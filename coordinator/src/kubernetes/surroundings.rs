//! What the coordinator reads of the cluster for a plan, and does not watch.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, ListParams};
use serde_json::Value;

use super::selects::Selects;
use super::{Kubernetes, describe};
use crate::Coordinator;
use crate::fleet::Fleet;

const KUBEADM_SERVICES: &str = "10.96.0.0/12";

#[derive(Default)]
pub struct Surroundings {
    /// By namespace and name. A DaemonSet's pod has its node affinity replaced, so only the template tells.
    pub daemon_sets: BTreeMap<(String, String), Selects>,
    /// Why those may be out of date.
    pub error: Option<String>,
    /// The ranges of pods and Services, and the cluster's domain, as kubeadm recorded them.
    ranges: Vec<String>,
}

impl Coordinator {
    /// What cannot be read stays as it was last seen.
    pub(crate) async fn look_around(&self) {
        let Some(kubernetes) = self.kubernetes.get() else { return };
        let (sets, ranges) = tokio::join!(daemon_sets(kubernetes), ranges(kubernetes));
        let mut fleet = self.fleet.lock().await;
        let Some(known) = fleet.cluster.as_mut().map(|it| &mut it.surroundings) else { return };
        known.error = sets.map(|sets| known.daemon_sets = sets).err().map(|it| describe(&it));
        known.ranges = ranges.unwrap_or_else(|| std::mem::take(&mut known.ranges));
    }
}

async fn daemon_sets(kubernetes: &Kubernetes) -> kube::Result<BTreeMap<(String, String), Selects>> {
    let sets =
        Api::<DaemonSet>::all(kubernetes.client.clone()).list(&ListParams::default()).await?;
    let template = |set: DaemonSet| {
        Some((
            (set.metadata.namespace?, set.metadata.name?),
            Selects::of(&set.spec?.template.spec?),
        ))
    };
    Ok(sets.into_iter().filter_map(template).collect())
}

async fn ranges(kubernetes: &Kubernetes) -> Option<Vec<String>> {
    let maps = Api::<ConfigMap>::namespaced(kubernetes.client.clone(), "kube-system");
    let (map, service) =
        tokio::join!(maps.get("kubeadm-config"), crate::proof::api_service(kubernetes));
    let text = map.ok().and_then(|it| it.data?.remove("ClusterConfiguration")).unwrap_or_default();
    let settings: Value = serde_saphyr::from_str(&text).unwrap_or_default();
    let key = |name: &str| settings["networking"][name].as_str().unwrap_or_default();
    let mut ranges = vec![service.ok()?.ip().to_string()];
    ranges.extend(
        ["podSubnet", "serviceSubnet"]
            .iter()
            .flat_map(|it| key(it).split(','))
            .map(|it| it.trim().to_owned()),
    );
    ranges.push(format!(".{}", key("dnsDomain")));
    ranges.retain(|it| it.len() > 1);
    Some(ranges)
}

impl Fleet {
    /// What a node must reach without its proxy. Network plug-ins inherit containerd's environment.
    pub fn unproxied(&self, node: &str) -> Vec<String> {
        let mut all = vec![".svc".to_owned()];
        if let Some(cache) = &self.cluster {
            all.extend(cache.surroundings.ranges.iter().cloned());
            all.extend(
                cache.node(node).iter().flat_map(|it| &it.pod_ranges).map(ToString::to_string),
            );
        }
        // A cluster that is still to be made has only the spec to go by.
        if let Some(section) = self.section().filter(|_| all.len() == 1) {
            let plane = &section.control_plane;
            all.extend(plane.pod_cidrs.iter().chain(&plane.service_cidrs).map(ToString::to_string));
            all.extend(plane.service_cidrs.is_empty().then(|| KUBEADM_SERVICES.into()));
            all.push(format!(".{}", plane.dns_domain.as_deref().unwrap_or("cluster.local")));
        }
        all
    }
}
