//! The kubelet from before an upgrade, with its files, to go back to if the new one fails. It may be behind its
//! control plane.

use std::path::{Path, PathBuf};

use drover_proto::durable;
use drover_spec::NodeConfig;
use drover_spec::kubernetes::Release;

use crate::sys::error::HostError;
use crate::sys::kept_files::{KeptFiles, copy};
use crate::sys::names::KUBELET;
use crate::sys::systemd::{Action, Systemd};
use crate::sys::{kubelet, kubernetes_programs, selinux};

const KEPT: KeptFiles = KeptFiles("/var/lib/drover-agent/old-kubelet");
/// kubeadm writes these for the new one.
const FILES: [&str; 2] = ["/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env"];
/// The one that failed. The package manager takes it for installed, and would not bring it again.
const SET_ASIDE: &str = "/var/lib/drover-agent/new-kubelet";

async fn program(systemd: &Systemd) -> Result<Option<PathBuf>, HostError> {
    let install =
        kubelet::find(systemd).await?.map(|it| it.1).filter(|it| it.runs_kubelet_directly());
    Ok(install.and_then(|it| it.program.canonicalize().ok()))
}

pub async fn keep(systemd: &Systemd) -> Result<(), HostError> {
    if let Some(program) = program(systemd).await? {
        KEPT.keep([program].into_iter().chain(FILES.map(PathBuf::from)))?;
    }
    Ok(())
}

pub async fn replace(
    systemd: &Systemd,
    config: &NodeConfig,
    release: Release,
) -> Result<(), HostError> {
    let install = || kubernetes_programs::upgrade_program(config, "kubelet", release);
    let outcome = install().await;
    if outcome.is_err()
        && Release::parse(&kubelet::version_of(Path::new(SET_ASIDE)).await) == Some(release)
        && let Some(program) = program(systemd).await?
    {
        copy(Path::new(SET_ASIDE), &program)?;
        selinux::relabel(&program).await?;
        return install().await;
    }
    outcome
}

pub async fn go_back(systemd: &Systemd) -> Result<(), HostError> {
    let copies = KEPT.copies()?;
    let Some((program, Some(old))) = copies.first() else { return Ok(()) };
    let is_replaced = kubelet::version_of(program).await != kubelet::version_of(old).await;
    if is_replaced && program.exists() {
        copy(program, Path::new(SET_ASIDE))?;
    }
    KEPT.put_back()?;
    if is_replaced {
        selinux::relabel(program).await?;
        // One that fails on its old files too is an unhealthy node, not a stuck revert.
        systemd.run(Action::Restart, KUBELET).await.unwrap_or_else(|error| log::error!("{error}"));
    }
    Ok(KEPT.forget()?)
}

pub fn forget() -> Result<(), HostError> {
    KEPT.forget()?;
    Ok(durable::remove(Path::new(SET_ASIDE)).map(drop)?)
}
