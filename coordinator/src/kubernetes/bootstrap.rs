//! What a machine needs to join by kubeadm. Only this needs `packaging/kubernetes/rbac-provision.yaml`.

use std::time::{Duration, Instant};

use drover_proto::text::timestamp;
use drover_spec::Digest;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::config::Kubeconfig;

use super::{Kubernetes, code, describe};
use crate::trust::pki;

/// kubeadm gives the kubelet five minutes to use it.
const TOKEN_LIFE: Duration = Duration::from_secs(15 * 60);
/// kubeadm lets this group ask for a node's certificate, and read the cluster's settings.
const GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";
/// The API may be gone for a moment when a control plane has just joined.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(1);

pub struct ClusterInfo {
    pub version: String,
    pub server: String,
    /// PEM, in base64.
    pub ca: String,
    pub image_repository: String,
    pub certificate_folder: String,
}

/// A token's public half follows from its join, so that any coordinator can delete it.
fn token_id(key: &str) -> String {
    Digest::of(key.as_bytes()).to_string().chars().take(6).collect()
}

fn token_object(key: &str) -> String {
    format!("bootstrap-token-{}", token_id(key))
}

fn explain(error: kube::Error) -> String {
    let help = match code(&error) {
        Some(403) => "; apply packaging/kubernetes/rbac-provision.yaml",
        Some(404) => "; only a cluster that kubeadm made can be joined",
        _ => "",
    };
    format!("{}{help}", describe(&error))
}

/// A refusal is an answer, and is not asked for again.
async fn patiently<T, F: Future<Output = kube::Result<T>>>(
    call: impl Fn() -> F,
) -> Result<T, String> {
    let began = Instant::now();
    loop {
        match call().await {
            Err(error) if code(&error).is_none_or(|it| it >= 500) && began.elapsed() < PATIENCE => {
                tokio::time::sleep(RETRY).await
            }
            outcome => return outcome.map_err(explain),
        }
    }
}

impl Kubernetes {
    async fn config_map(&self, namespace: &str, name: &str, key: &str) -> Result<String, String> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
        let map = patiently(|| maps.get(name)).await?;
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
                image_repository: settings["imageRepository"].as_str().unwrap_or_default().into(),
                certificate_folder: settings["certificatesDir"].as_str().unwrap_or_default().into(),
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

    /// Returns `id.secret`. `key` names the join, whose earlier token it replaces.
    pub async fn create_token(&self, key: &str, node: &str) -> Result<String, String> {
        self.delete_token(key).await;
        let random = pki::random::<16>().map_err(|error| error.to_string())?;
        let secret: String =
            random.iter().filter_map(|byte| char::from_digit(u32::from(*byte) % 36, 36)).collect();
        let token = format!("{}.{secret}", token_id(key));
        let data = [
            ("token-id", token_id(key)),
            ("token-secret", secret),
            ("description", format!("Made by Drover for {node}")),
            ("expiration", timestamp(drover_proto::now() + TOKEN_LIFE)),
            ("usage-bootstrap-authentication", "true".into()),
            ("auth-extra-groups", GROUP.into()),
        ];
        let object = Secret {
            metadata: ObjectMeta { name: Some(token_object(key)), ..ObjectMeta::default() },
            type_: Some("bootstrap.kubernetes.io/token".into()),
            string_data: Some(
                data.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            ),
            ..Secret::default()
        };
        let secrets = self.secrets();
        let params = PostParams::default();
        patiently(|| secrets.create(&params, &object)).await.map(|_| token)
    }

    pub async fn delete_token(&self, key: &str) {
        let name = token_object(key);
        let secrets = self.secrets();
        let params = DeleteParams::default();
        let delete = || async {
            match secrets.delete(&name, &params).await {
                Err(error) if code(&error) != Some(404) => Err(error),
                _ => Ok(()),
            }
        };
        if let Err(why) = patiently(delete).await {
            log::warn!("{name} may stay until it expires: {why}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_server_error_is_waited_out_and_a_refusal_is_not() {
        let after_one = |code| async move {
            let failed = Cell::new(false);
            let failure = || kube::core::Status::failure("no", "").with_code(code).boxed();
            patiently(|| async {
                if failed.replace(true) { Ok(()) } else { Err(kube::Error::Api(failure())) }
            })
            .await
        };
        assert_eq!(after_one(503).await, Ok(()));
        assert!(after_one(403).await.unwrap_err().contains("rbac-provision.yaml"));
    }
}
