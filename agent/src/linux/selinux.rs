//! SELinux labels, on machines that have it switched on.

use std::path::Path;

use tokio::process::Command;

use super::{HostError, program};

fn is_on() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
}

/// The label is stored in the filesystem, and new files inherit it.
pub async fn label_for_containers(path: &str) -> Result<(), HostError> {
    if !is_on() {
        return Ok(());
    }
    program::work(Command::new("chcon").args(["system_u:object_r:container_file_t:s0", path])).await
}

pub async fn label_like(model: &Path, path: &Path) -> Result<(), HostError> {
    if !is_on() {
        return Ok(());
    }
    program::work(Command::new("chcon").arg("--reference").arg(model).arg(path)).await
}
