//! What a blank machine needs, besides a snapshot, to become that cluster's control plane.

use std::path::Path;

use drover_proto::durable::{self, PRIVATE};
use drover_proto::v1::SiteFile;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::{ControlPlane, KEYRING, Release};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::etcd::SNAPSHOTS;
use super::pki::{self, PKI};
use super::{cluster_config, manifest, site};
use crate::sys::error::HostError;
use crate::sys::{facts, secrets};

/// It lies beside its snapshot, under the same name.
pub const EXTENSION: &str = "keys";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kit {
    pub release: Option<Release>,
    /// Where the kubelets look for the API.
    pub server: String,
    /// kubeadm's ClusterConfiguration, and the cluster's KubeletConfiguration. Null if no API has ever given them.
    pub cluster: Value,
    pub kubelet: Value,
    /// As the coordinator gave it, or empty.
    pub keyring: String,
    pub files: Vec<SiteFile>,
    /// The flags and mounts that were added by hand.
    pub edits: ControlPlane,
}

impl Kit {
    pub async fn gather(
        config: &NodeConfig,
        edits: Option<ControlPlane>,
    ) -> Result<Kit, HostError> {
        let of_api = async {
            let cluster = cluster_config::read("kubeadm-config", "ClusterConfiguration").await?;
            Ok::<_, HostError>((cluster, cluster_config::read("kubelet-config", "kubelet").await?))
        };
        // A snapshot is needed most while the API is down.
        let (cluster, kubelet) = of_api.await.unwrap_or_else(|_| {
            newest().map(|earlier| (earlier.cluster, earlier.kubelet)).unwrap_or_default()
        });
        let keyring = config.secrets.get(KEYRING).map(|_| secrets::read(config, KEYRING));
        let shared = site::read(pki::SHARED.map(|it| Path::new(PKI).join(it)))?;
        Ok(Kit {
            release: manifest::api_server()?.and_then(|it| it.release()).or(config.version()),
            server: manifest::server()?,
            keyring: String::from_utf8_lossy(&keyring.transpose()?.unwrap_or_default()).into(),
            files: [site::gather(&cluster)?, shared].concat(),
            edits: edits.map(for_any_machine).or_else(|| Some(newest()?.edits)).unwrap_or_default(),
            cluster,
            kubelet,
        })
    }

    pub fn read(path: &Path) -> Result<Option<Kit>, HostError> {
        let kit = durable::read(path)?.map(|text| serde_json::from_str(&text)).transpose();
        kit.map_err(|_| HostError::Refused(format!("{} is damaged", path.display())))
    }

    pub fn write(&self, path: &Path) -> Result<(), HostError> {
        Ok(durable::write(path, &serde_json::to_vec(self).unwrap_or_default(), PRIVATE)
            .map(drop)?)
    }

    pub fn has(&self, path: &Path) -> bool {
        self.files.iter().any(|it| Path::new(&it.path) == path)
    }
}

fn for_any_machine(mut edits: ControlPlane) -> ControlPlane {
    let own = facts::addresses();
    let ControlPlane { api_server, controller_manager, scheduler, etcd, .. } = &mut edits;
    // kubeadm mounts nothing more for etcd.
    etcd.args
        .retain(|flag, values| flag != "force-new-cluster" && !values.concat().starts_with('/'));
    for tuning in [api_server, controller_manager, scheduler, etcd] {
        tuning.args.retain(|_, values| own.iter().all(|it| !values.concat().contains(it)));
    }
    edits
}

fn newest() -> Option<Kit> {
    let all = durable::children(Path::new(SNAPSHOTS));
    let kits = all.filter(|it| it.extension().is_some_and(|it| it == EXTENSION));
    Kit::read(&kits.max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok())?).ok()?
}
