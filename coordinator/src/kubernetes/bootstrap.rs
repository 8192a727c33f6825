//! What a machine needs to join by kubeadm. Only this needs `packaging/kubernetes/rbac-provision.yaml`.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::config::Kubeconfig;

use super::{Kubernetes, code, describe};
use crate::fleet::timestamp;
use crate::pki;

/// kubeadm gives the kubelet five minutes to use it.
const TOKEN_LIFE: Duration = Duration::from_secs(15 * 60);
/// kubeadm lets this group ask for a node's certificate, and read the cluster's settings.
const GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";

pub struct ClusterInfo {
    pub version: String,
    pub server: String,
    /// PEM, in base64.
    pub ca: String,
}

/// `id.secret`
pub struct BootstrapToken(String, String);

fn explain(error: kube::Error) -> String {
    let help = match code(&error) {
        Some(403) => "; apply packaging/kubernetes/rbac-provision.yaml",
        Some(404) => "; only a cluster that kubeadm made can be joined",
        _ => "",
    };
    format!("{}{help}", describe(&error))
}

impl Kubernetes {
    async fn config_map(&self, namespace: &str, name: &str, key: &str) -> Result<String, String> {
        let map: ConfigMap =
            Api::namespaced(self.client.clone(), namespace).get(name).await.map_err(explain)?;
        Ok(map.data.and_then(|mut data| data.remove(key)).unwrap_or_default())
    }

    /// The version is kubeadm's record and not the API server's own, which runs ahead during an upgrade.
    pub async fn cluster_info(&self) -> Result<ClusterInfo, String> {
        let settings =
            self.config_map("kube-system", "kubeadm-config", "ClusterConfiguration").await?;
        let settings: serde_json::Value = serde_saphyr::from_str(&settings).unwrap_or_default();
        let public = Kubeconfig::from_yaml(
            &self.config_map("kube-public", "cluster-info", "kubeconfig").await?,
        );
        let read = || {
            let cluster = public.ok()?.clusters.pop()?.cluster?;
            let version = settings["kubernetesVersion"].as_str()?.to_owned();
            Some(ClusterInfo {
                version,
                server: cluster.server?,
                ca: cluster.certificate_authority_data?,
            })
        };
        read().ok_or_else(|| {
            "kubeadm-config and cluster-info do not give a version, an address and a CA".into()
        })
    }

    /// Empty if it cannot be read, which costs only a check.
    pub async fn cgroup_driver(&self) -> String {
        let text = self.config_map("kube-system", "kubelet-config", "kubelet").await;
        let config: serde_json::Value =
            serde_saphyr::from_str(&text.unwrap_or_default()).unwrap_or_default();
        config["cgroupDriver"].as_str().unwrap_or_default().into()
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), "kube-system")
    }

    pub async fn create_token(&self, node: &str) -> Result<BootstrapToken, String> {
        let random = pki::random::<22>().map_err(|error| error.to_string())?;
        let mut id: String =
            random.iter().filter_map(|byte| char::from_digit(u32::from(*byte) % 36, 36)).collect();
        let secret = id.split_off(6);
        let token = BootstrapToken(id, secret);
        let data = [
            ("token-id", token.0.clone()),
            ("token-secret", token.1.clone()),
            ("description", format!("Made by Drover for {node}")),
            ("expiration", timestamp(drover_proto::now() + TOKEN_LIFE)),
            ("usage-bootstrap-authentication", "true".into()),
            ("auth-extra-groups", GROUP.into()),
        ];
        let object = Secret {
            metadata: ObjectMeta { name: Some(token.object_name()), ..ObjectMeta::default() },
            type_: Some("bootstrap.kubernetes.io/token".into()),
            string_data: Some(
                data.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            ),
            ..Secret::default()
        };
        self.secrets().create(&PostParams::default(), &object).await.map(|_| token).map_err(explain)
    }

    pub async fn delete_token(&self, token: &BootstrapToken) {
        if let Err(error) =
            self.secrets().delete(&token.object_name(), &DeleteParams::default()).await
        {
            log::warn!("{} stays until it expires: {}", token.object_name(), describe(&error));
        }
    }
}

impl BootstrapToken {
    fn object_name(&self) -> String {
        format!("bootstrap-token-{}", self.0)
    }

    pub fn reveal(&self) -> String {
        format!("{}.{}", self.0, self.1)
    }
}
