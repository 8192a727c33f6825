//! Everything that touches the Kubernetes API. `packaging/kubernetes/rbac.yaml` is all that it needs,
//! short of joining machines.
//!
//! [`watch`] fills the [`cache`]. [`sync`], [`drain`] and [`gates`] each act for one node and write
//! their results back for the planner. [`ownership`], [`pods`], [`selects`] and [`budgets`] only decide.
//! [`volumes`] has all three parts for PersistentVolumes.

mod bootstrap;
pub mod budgets;
pub mod cache;
pub mod drain;
pub mod gates;
pub mod ownership;
pub mod pods;
mod probe;
pub mod selects;
pub mod sync;
pub mod volumes;
pub mod watch;

use std::path::Path;
use std::time::Duration;

use drover_proto::text::{error_chain, one_line};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::sync::Semaphore;

use crate::Error;

pub const WITHOUT_ACCESS: &str = "no Kubernetes access: labels and taints reach a Node only when it registers, running \
    pods are not checked, restarts are judged on local health, no volume is published, and drains are refused; pass --kubeconfig to `drover serve`";
const CONCURRENT_PATCHES: usize = 32;
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Kubernetes {
    /// For single calls, which time out.
    pub client: Client,
    /// For watches, which may be silent for minutes.
    watcher: Client,
    patches: Semaphore,
}

impl Kubernetes {
    /// Never falls back to a user's own kubeconfig: root on every node should not come by accident.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Option<Kubernetes>, Error> {
        let unusable = |error: &dyn std::error::Error| Error::Kubeconfig(error_chain(error));
        let mut config = match kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(|error| match error {
                    // The parser's message quotes the file, and with it the token.
                    kube::config::KubeconfigError::Parse(_) => {
                        Error::Kubeconfig(format!("{} is not a kubeconfig", path.display()))
                    }
                    other => unusable(&other),
                })?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                    .await
                    .map_err(|e| unusable(&e))?
            }
            None => match Config::incluster() {
                Ok(config) => config,
                Err(_) => return Ok(None),
            },
        };
        // The client's own retries of 429 would hide a blocked eviction for minutes.
        config.default_retry = false;
        let watcher = Client::try_from(config.clone()).map_err(|error| unusable(&error))?;
        config.read_timeout = Some(CALL_TIMEOUT);
        let client = Client::try_from(config).map_err(|error| unusable(&error))?;
        Ok(Some(Kubernetes { client, watcher, patches: Semaphore::new(CONCURRENT_PATCHES) }))
    }
}

/// The API's own words, where it gave any.
pub fn describe(error: &kube::Error) -> String {
    one_line(&match error {
        kube::Error::Api(status) => status.message.clone(),
        other => error_chain(other),
    })
}

fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}
