//! What the coordinator reads of the cluster for a plan, and does not watch.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::{Api, ListParams};
use serde_json::Value;

use super::selects::Selects;
use super::{Kubernetes, code, describe};
use crate::error::Error;

pub const KUBEADM_SERVICES: &str = "10.96.0.0/12";

#[derive(Default)]
pub struct Surroundings {
    /// By namespace and name. A DaemonSet's pod has its node affinity replaced, so only the template tells.
    pub daemon_sets: BTreeMap<(String, String), Selects>,
    /// Why those may be out of date.
    pub error: Option<String>,
    /// The ranges of pods and Services, and the cluster's domain, as kubeadm recorded them.
    pub ranges: Vec<String>,
}

pub async fn daemon_sets(
    kubernetes: &Kubernetes,
) -> kube::Result<BTreeMap<(String, String), Selects>> {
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

pub async fn ranges(kubernetes: &Kubernetes) -> Option<Vec<String>> {
    let maps = Api::<ConfigMap>::namespaced(kubernetes.client.clone(), "kube-system");
    let (map, service) = tokio::join!(maps.get("kubeadm-config"), api_service(kubernetes));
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

/// Where pods reach the API server.
pub async fn api_service(kubernetes: &Kubernetes) -> Result<SocketAddr, Error> {
    let service =
        Api::<Service>::namespaced(kubernetes.client.clone(), "default").get("kubernetes").await;
    let spec = service
        .map_err(|it| {
            if code(&it) == Some(403) {
                Error::Denied(describe(&it))
            } else {
                Error::Refused(describe(&it))
            }
        })?
        .spec
        .unwrap_or_default();
    let port = spec.ports.iter().flatten().find_map(|it| u16::try_from(it.port).ok());
    let address: Option<IpAddr> = spec.cluster_ip.and_then(|it| it.parse().ok());
    Ok(address
        .zip(port)
        .ok_or(Error::Refused("the `kubernetes` Service has no address".into()))?
        .into())
}
