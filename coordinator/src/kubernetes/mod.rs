//! The client of the Kubernetes API, under the roles in `packaging/kubernetes`, and pure judgements of its objects.
//!
//! The executor fills the [`cache`], and acts on those judgements.

pub mod anchors;
pub mod bootstrap;
pub mod budgets;
pub mod cache;
pub mod feed;
pub mod ledger;
pub mod manifest;
pub mod needs;
pub mod objects;
pub mod others;
pub mod ownership;
pub mod permissions;
pub mod pods;
pub mod probe;
pub mod progress;
pub mod proxy;
pub mod readiness;
pub mod removal;
pub mod selector;
pub mod selects;
pub mod surroundings;
pub mod volumes;
pub mod wire;

use std::path::Path;
use std::time::Duration;

use age::secrecy::ExposeSecret;
use drover_proto::succession;
use drover_proto::text::{error_chain, one_line};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::sync::Semaphore;

use crate::error::Error;

pub const WITHOUT_ACCESS: &str = "no Kubernetes access: labels and taints reach a Node only when it registers, running \
    pods are not checked, restarts are judged on local health, no volume is published, and drains are refused; pass --kubeconfig to `drover serve`";
pub const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
pub const ETCD_LABEL: &str = "node-role.kubernetes.io/etcd";
const CONCURRENT_PATCHES: usize = 32;
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Kubernetes {
    /// For single calls, which time out.
    pub client: Client,
    /// For watches and their lists, which may be slow in a large cluster.
    pub watcher: Client,
    pub patches: Semaphore,
    pub identity: Identity,
}

/// The parts of its credentials that say which CA and key they are from. None is secret.
pub struct Identity {
    /// In DER.
    pub roots: Vec<Vec<u8>>,
    /// In PEM, or empty.
    pub certificate: String,
    /// Of a token that the kubeconfig itself holds, if the cluster may have signed it.
    pub token_header: Option<String>,
}

impl Identity {
    fn of(config: &Config) -> Identity {
        let user = &config.auth_info;
        let embedded = user.client_certificate_data.as_deref().and_then(succession::decode);
        let in_file = || std::fs::read_to_string(user.client_certificate.as_ref()?).ok();
        let header =
            |token: &str| Some(token.split_once('.').filter(|it| it.1.contains('.'))?.0.into());
        Identity {
            roots: config.root_cert.clone().unwrap_or_default(),
            certificate: embedded.or_else(in_file).unwrap_or_default(),
            token_header: user.token.as_ref().and_then(|it| header(it.expose_secret())),
        }
    }
}

impl Kubernetes {
    /// Never falls back to a user's own kubeconfig: root on every node should not come by accident.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Option<Kubernetes>, Error> {
        let Some(path) = kubeconfig else {
            return Config::incluster().ok().map(Kubernetes::of).transpose();
        };
        let file = Kubeconfig::read_from(path).map_err(|error| match error {
            // The parser's message quotes the file, and with it the token.
            kube::config::KubeconfigError::Parse(_) => {
                Error::Kubeconfig(format!("{} is not a kubeconfig", path.display()))
            }
            other => unusable(&other),
        })?;
        Kubernetes::from_file(file).await.map(Some)
    }

    pub async fn with(kubeconfig: serde_json::Value) -> Result<Kubernetes, Error> {
        Kubernetes::from_file(serde_json::from_value(kubeconfig).map_err(|it| unusable(&it))?).await
    }

    async fn from_file(file: Kubeconfig) -> Result<Kubernetes, Error> {
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        Kubernetes::of(config.map_err(|error| unusable(&error))?)
    }

    fn of(mut config: Config) -> Result<Kubernetes, Error> {
        // The client's own retries of 429 would hide a blocked eviction for minutes.
        config.default_retry = false;
        let identity = Identity::of(&config);
        let watcher = Client::try_from(config.clone()).map_err(|error| unusable(&error))?;
        config.read_timeout = Some(CALL_TIMEOUT);
        let client = Client::try_from(config).map_err(|error| unusable(&error))?;
        Ok(Kubernetes { client, watcher, patches: Semaphore::new(CONCURRENT_PATCHES), identity })
    }
}

fn unusable(error: &dyn std::error::Error) -> Error {
    Error::Kubeconfig(error_chain(error))
}

/// The API's own words, where it gave any.
pub fn describe(error: &kube::Error) -> String {
    one_line(&match error {
        kube::Error::Api(status) => status.message.clone(),
        other => error_chain(other),
    })
}

pub fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// Whether the API has given this as one of the causes of its refusal.
pub fn has_cause(error: &kube::Error, cause: &str) -> bool {
    let kube::Error::Api(status) = error else { return false };
    status.details.iter().flat_map(|it| &it.causes).any(|it| it.reason == cause)
}

/// The API has not answered the question, so nothing is known about the object.
pub fn is_outage(error: &kube::Error) -> bool {
    code(error).is_none_or(|it| it == 429 || it >= 500)
}
