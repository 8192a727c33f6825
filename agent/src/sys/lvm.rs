//! LVM's physical volumes and volume groups. The logical volumes are someone else's.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::error::HostError;
use super::program;
use super::raid::dashed;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PhysicalVolume {
    pub uuid: String,
    /// Empty if it is in none.
    pub group: String,
    pub holds_volumes: bool,
    /// `None` if the disk is missing.
    pub path: Option<PathBuf>,
}

fn lvm(command: &str) -> Command {
    let mut lvm = Command::new("lvm");
    lvm.arg(command).env("LVM_SUPPRESS_FD_WARNINGS", "1");
    lvm
}

pub async fn physical_volumes() -> Result<Vec<PhysicalVolume>, HostError> {
    let mut pvs = lvm("pvs");
    pvs.args([
        "--readonly",
        "--noheadings",
        "--separator",
        ",",
        "--options",
        "pv_uuid,vg_name,pv_pe_alloc_count,pv_name",
    ]);
    let output = program::output(&mut pvs).await?;
    program::succeeded(&pvs, &output)?;
    let parse = |line: &str| {
        let mut fields = line.trim().splitn(4, ',');
        Some(PhysicalVolume {
            uuid: dashed(fields.next()?)?,
            group: fields.next()?.into(),
            holds_volumes: fields.next()? != "0",
            path: fields.next().filter(|it| it.starts_with('/')).map(PathBuf::from),
        })
    };
    Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(parse).collect())
}

/// Nothing is forced, so LVM too refuses a disk with a signature.
pub async fn create_physical_volume(disk: &Path, uuid: &str) -> Result<(), HostError> {
    program::work(lvm("pvcreate").args(["--norestorefile", "--uuid", uuid]).arg(disk)).await
}

pub async fn create_group(name: &str, disks: &[&Path]) -> Result<(), HostError> {
    program::work(lvm("vgcreate").arg(name).args(disks)).await
}

pub async fn extend_group(name: &str, disks: &[&Path]) -> Result<(), HostError> {
    program::work(lvm("vgextend").arg(name).args(disks)).await
}

/// LVM refuses while a logical volume is on it.
pub async fn leave_group(volume: &PhysicalVolume) -> Result<(), HostError> {
    if let Some(path) = &volume.path {
        // No new volume goes there meanwhile. It fails once that is so.
        program::output(lvm("pvchange").args(["--allocatable", "n"]).arg(path)).await?;
    }
    let which = volume.path.as_deref().unwrap_or("--removemissing".as_ref());
    program::work(lvm("vgreduce").arg(&volume.group).arg(which)).await
}
