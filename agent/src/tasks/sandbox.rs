//! containerd has an image of its own for each pod's sandbox, from the internet, whatever kubeadm is told.

use std::path::Path;

use drover_proto::durable::{self, PUBLIC};
use drover_spec::host::CONTAINERD_CONFIG;
use tokio::process::Command;

use crate::sys::error::HostError;
use crate::sys::kubernetes_programs::{containerd_config, with_header};
use crate::sys::names::CONTAINERD;
use crate::sys::systemd::{Action, Systemd};
use crate::sys::{originals, program};

/// Has containerd take it from the cluster's `repository`, unless its config is not Drover's.
pub async fn follow(systemd: &Systemd, repository: &str) -> Result<(), HostError> {
    let path = Path::new(CONTAINERD_CONFIG);
    if repository.is_empty() || durable::read(path)? != Some(with_header(&containerd_config(None)))
    {
        return Ok(());
    }
    let mut list = Command::new("kubeadm");
    // With no version, it would ask the internet for one.
    let version =
        program::stdout(Command::new("kubeadm").args(["version", "--output=short"])).await?;
    list.args(["config", "images", "list", "--kubernetes-version", version.trim()]);
    let images = program::stdout(list.arg(format!("--image-repository={repository}"))).await?;
    let Some(image) = images.lines().find(|it| it.starts_with(&format!("{repository}/pause:")))
    else {
        return Ok(());
    };
    let text = with_header(&containerd_config(Some(image)));
    originals::put_beneath_file(CONTAINERD_CONFIG, &text)?;
    durable::write(path, text.as_bytes(), PUBLIC)?;
    systemd.run(Action::Restart, CONTAINERD).await
}
