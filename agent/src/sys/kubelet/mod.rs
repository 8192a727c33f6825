//! The kubelet as it is installed.

pub mod identity;
pub mod install;
pub mod lifetimes;
pub mod own_paths;

use std::path::{Path, PathBuf};

use drover_proto::v1::Installation;
use drover_spec::KubeletSettings;
use tokio::process::Command;
use tokio::sync::Mutex;

use self::install::Install;
use super::error::HostError;
use super::names::KUBELET;
use super::preview::Preview;
use super::program;
use super::runtime::Runtime;
use super::systemd::{Systemd, Unit};

const CONTAINERD_SOCKET: &str = "unix:///run/containerd/containerd.sock";
const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
/// The build of the program that was last asked for its version, and its answer.
static LAST_VERSION: Mutex<(String, String)> = Mutex::const_new((String::new(), String::new()));

/// `None` if the machine has no kubelet.service.
pub async fn find(systemd: &Systemd) -> Result<Option<(Unit, Install)>, HostError> {
    let Some(unit) = systemd.unit(KUBELET).await? else { return Ok(None) };
    let install = Install::read(&unit, &Preview::default())?;
    Ok(Some((unit, install)))
}

async fn readable_install(systemd: &Systemd) -> Option<Install> {
    let (_, install) = find(systemd).await.ok()??;
    Some(install)
}

pub async fn name_override(systemd: &Systemd) -> Result<Option<String>, HostError> {
    let Some((_, install)) = find(systemd).await? else { return Ok(None) };
    Ok(install.flag("hostname-override").map(str::to_owned))
}

pub async fn installation(systemd: &Systemd) -> Result<Installation, HostError> {
    let kubelet_arguments = match find(systemd).await? {
        Some((_, install)) if install.runs_kubelet_directly() => install.arguments,
        _ => Vec::new(),
    };
    Ok(Installation {
        kubelet_arguments,
        runs_etcd: Path::new(ETCD_MANIFEST).exists(),
        ..Installation::default()
    })
}

pub async fn root_dir(systemd: &Systemd) -> PathBuf {
    let install = readable_install(systemd).await;
    install.map_or(install::ROOT_DIR.into(), |it| it.root_dir().to_owned())
}

pub async fn runtime_endpoint(systemd: &Systemd) -> String {
    let install = readable_install(systemd).await;
    install.as_ref().and_then(named_endpoint).unwrap_or_else(|| CONTAINERD_SOCKET.into())
}

fn named_endpoint(install: &Install) -> Option<String> {
    let fields = install.effective(&install.foreign_files().ok()?, &KubeletSettings::default());
    let endpoint = fields.get("containerRuntimeEndpoint")?.as_str()?;
    (!endpoint.is_empty()).then(|| endpoint.into())
}

pub async fn runtime(systemd: &Systemd) -> Result<Runtime, HostError> {
    Runtime::connect(&runtime_endpoint(systemd).await).await
}

/// The API server's URL. `None` before the node has joined.
pub async fn api_server(systemd: &Systemd) -> Option<String> {
    identity::api_server(&readable_install(systemd).await?)
}

/// Such as `v1.33.4`. Empty if there is no kubelet that can be asked.
pub async fn version(systemd: &Systemd) -> String {
    match readable_install(systemd).await {
        Some(install) if install.runs_kubelet_directly() => version_of(&install.program).await,
        _ => String::new(),
    }
}

pub async fn version_of(kubelet: &Path) -> String {
    let build = program::build_of(kubelet);
    let mut last = LAST_VERSION.lock().await;
    if last.0 != build {
        let Ok(said) = program::stdout(Command::new(kubelet).arg("--version")).await else {
            return String::new();
        };
        *last = (build, said.split_whitespace().last().unwrap_or_default().to_owned());
    }
    last.1.clone()
}
