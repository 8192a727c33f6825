//! SELinux labels, on machines that have it switched on.

use std::io::ErrorKind;
use std::path::Path;

use tokio::process::Command;

use super::error::HostError;
use super::program;

const FOR_CONTAINERS: &str = "system_u:object_r:container_file_t:s0";

fn is_on() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
}

/// The label is stored in the filesystem, and new files inherit it.
pub async fn label_for_containers(path: &str) -> Result<(), HostError> {
    if !is_on() {
        return Ok(());
    }
    // The kernel takes a context here only if its policy has it, and Debian's has none for containers.
    if std::fs::write("/sys/fs/selinux/context", FOR_CONTAINERS)
        .is_err_and(|it| it.kind() == ErrorKind::InvalidInput)
    {
        log::warn!("{path} gets no label: the SELinux policy lacks {FOR_CONTAINERS}");
        return Ok(());
    }
    program::work(Command::new("chcon").args([FOR_CONTAINERS, path])).await
}

/// Gives it the label that the policy has for its path.
pub async fn relabel(path: &Path) -> Result<(), HostError> {
    if !is_on() {
        return Ok(());
    }
    program::work(Command::new("restorecon").arg(path)).await
}

pub async fn label_like(model: &Path, path: &Path) -> Result<(), HostError> {
    if !is_on() {
        return Ok(());
    }
    program::work(Command::new("chcon").arg("--reference").arg(model).arg(path)).await
}
