//! What a blank machine needs, besides a snapshot, to become that cluster's control plane.

use std::path::Path;

use drover_proto::durable::{self, PRIVATE};
use drover_proto::v1::SiteFile;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::{Component, ControlPlane, KEYRING, Release};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::etcd::SNAPSHOTS;
use super::pki::{self, PKI};
use super::{cluster_config, manifest, site};
use crate::sys::error::HostError;
use crate::sys::{facts, secrets};

/// It lies beside its snapshot, under the same name.
pub const EXTENSION: &str = "keys";
const UNKNOWN_EDITS: &str = "any recent edits to the manifests, which could not be read then";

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
    /// Edits that `edits` lacks, in words.
    pub lost_edits: Vec<String>,
}

/// kubeadm's ClusterConfiguration and the cluster's KubeletConfiguration. A snapshot is needed most while the
/// API is down, and then the last one's serve.
pub async fn settings() -> (Value, Value) {
    let of_api = async {
        Ok::<_, HostError>((cluster_config::cluster().await?, cluster_config::kubelet().await?))
    };
    of_api.await.unwrap_or_else(|_| {
        newest().map(|earlier| (earlier.cluster, earlier.kubelet)).unwrap_or_default()
    })
}

impl Kit {
    pub async fn gather(
        config: &NodeConfig,
        edits: Option<ControlPlane>,
    ) -> Result<Kit, HostError> {
        let (cluster, kubelet) = settings().await;
        let server = manifest::server()?;
        let (edits, lost_edits) = match edits {
            Some(edits) => for_any_machine(edits, &facts::addresses(), &server),
            None => {
                let Kit { edits, mut lost_edits, .. } = newest().unwrap_or_default();
                lost_edits.retain(|it| it != UNKNOWN_EDITS);
                lost_edits.push(UNKNOWN_EDITS.into());
                (edits, lost_edits)
            }
        };
        let keyring = config.secrets.get(KEYRING).map(|_| secrets::read(config, KEYRING));
        let shared =
            site::read(pki::SHARED.map(|it| Path::new(PKI).join(it)), site::IN_A_SNAPSHOT)?;
        Ok(Kit {
            release: manifest::api_server()?.and_then(|it| it.release()).or(config.version()),
            server,
            keyring: String::from_utf8_lossy(&keyring.transpose()?.unwrap_or_default()).into(),
            files: [site::gather(&cluster, site::IN_A_SNAPSHOT)?, shared].concat(),
            edits,
            lost_edits,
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

    /// What the control plane had, and a rebuild does not bring back.
    pub fn left_out(&self) -> Vec<String> {
        let files = self.files.iter().filter(|it| it.is_too_large);
        let files = files.map(|it| format!("the large file {}", it.path));
        files.chain(self.lost_edits.clone()).collect()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.files.iter().any(|it| Path::new(&it.path) == path)
    }
}

/// Takes out the flags that suit only this machine, and names them. The address of `server` is the cluster's, and
/// outlives the machine.
fn for_any_machine(
    mut edits: ControlPlane,
    addresses: &[String],
    server: &str,
) -> (ControlPlane, Vec<String>) {
    let own = Vec::from_iter(addresses.iter().filter(|it| !names_address(server, it)));
    let mut lost = Vec::new();
    let ControlPlane { api_server, controller_manager, scheduler, etcd, .. } = &mut edits;
    let tunings = [etcd, api_server, controller_manager, scheduler];
    for (component, tuning) in Component::ALL.into_iter().zip(tunings) {
        tuning.args.retain(|flag, values| {
            // kubeadm mounts nothing more for etcd.
            let is_etcds_own = component == Component::Etcd
                && (flag == "force-new-cluster" || values.iter().any(|it| it.starts_with('/')));
            let has_own_address =
                values.iter().any(|value| own.iter().any(|it| names_address(value, it)));
            if is_etcds_own || has_own_address {
                lost.push(format!("--{flag} of {}", component.name()));
            }
            !is_etcds_own && !has_own_address
        });
    }
    (edits, lost)
}

fn names_address(text: &str, address: &str) -> bool {
    let is_in_address =
        |c: char| c.is_ascii_alphanumeric() || c == '.' || (c == ':' && address.contains(':'));
    text.split(|c| !is_in_address(c)).any(|it| it == address)
}

fn newest() -> Option<Kit> {
    let all = durable::children(Path::new(SNAPSHOTS));
    let kits = all.filter(|it| it.extension().is_some_and(|it| it == EXTENSION));
    Kit::read(&kits.max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok())?).ok()?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_with_the_machines_own_address_are_lost_and_they_are_named() {
        let mut edits = ControlPlane::default();
        for (flag, value) in [
            ("neighbour", "https://10.0.0.12:5556,110.0.0.1,[fd00::12]:1"),
            ("own", "https://10.0.0.1:5556/dex"),
            ("own-v6", "a,[fd00::1]:80"),
            ("shared", "https://10.0.0.100:6443"),
        ] {
            edits.api_server.args.insert(flag.into(), vec![value.into()]);
        }
        edits.etcd.args.insert("wal-dir".into(), vec!["/fast".into()]);
        let addresses = ["10.0.0.1", "10.0.0.100", "fd00::1"].map(String::from);
        let (kept, lost) = for_any_machine(edits, &addresses, "https://10.0.0.100:6443");
        assert_eq!(Vec::from_iter(kept.api_server.args.keys()), ["neighbour", "shared"]);
        assert_eq!(
            lost,
            ["--wal-dir of etcd", "--own of kube-apiserver", "--own-v6 of kube-apiserver"]
        );
    }
}
