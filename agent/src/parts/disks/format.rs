//! Makes a filesystem or a physical volume on a disk that [`super::choose`] has found blank. Safe to cut off anywhere.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use drover_proto::durable::FileError;
use drover_spec::{ChosenDisk, Digest, DiskRole};
use tokio::process::Command;

use super::contents::{Contents, Signature};
use super::disk::Disk;
use super::mark::{self, BLOCK};
use crate::sys::error::HostError;
use crate::sys::{luks, lvm, program};

pub const LABEL_PREFIX: &str = "drover";

/// Says who made the filesystem and for which mount, in the 12 bytes that XFS has.
pub fn label(mount: &str) -> String {
    format!("{LABEL_PREFIX}{}", &Digest::of(mount.as_bytes()).short()[..6])
}

pub async fn format(disk: &Disk, chosen: &ChosenDisk) -> Result<(), HostError> {
    let device = &disk.device;
    let path = disk.device.path();
    if let Contents::Unfinished { uuid } = &disk.contents
        && is_complete_inside(&path, uuid).await?
    {
        mark::remove(device, uuid).await?;
        let title = disk.title();
        return (*uuid == chosen.uuid).then_some(()).ok_or(HostError::Refused(format!(
            "an earlier format of {title} was complete after all, and is kept; run `drover apply` again"
        )));
    }
    log::info!("formatting {} as {} for {}", disk.title(), chosen.fs_type, chosen.mount);
    mark::put(device, &chosen.uuid).await?;
    if chosen.role == DiskRole::PhysicalVolume {
        lvm::create_physical_volume(&path, &chosen.uuid).await?;
    } else if chosen.encrypted {
        luks::create(&path, &chosen.uuid, &label(&chosen.mount)).await?;
        let made = make_filesystem(&luks::open(&path, &chosen.uuid).await?, chosen).await;
        luks::close(&chosen.uuid).await?;
        made?;
    } else {
        make_filesystem(&path, chosen).await?;
    }
    mark::remove(device, &chosen.uuid).await
}

/// A LUKS header does not tell whether the filesystem in it was finished, and used by hand since.
async fn is_complete_inside(path: &Path, uuid: &str) -> Result<bool, HostError> {
    if !luks::has_key(uuid) || !luks::opens(path, uuid).await? {
        return Ok(false);
    }
    let inner = luks::open(path, uuid).await?;
    let mut head = [0; BLOCK];
    let read = File::open(&inner).and_then(|file| file.read_exact_at(&mut head, 0));
    let signature = Signature::of(&inner).await;
    luks::close(uuid).await?;
    read.map_err(FileError::on("read", &inner))?;
    signature.map(|found| !found.kind.is_empty() && !found.is_half_made(&head))
}

/// Nothing is forced, and nothing discarded: a discard would take the mark with it.
async fn make_filesystem(path: &Path, chosen: &ChosenDisk) -> Result<(), HostError> {
    // On an encrypted disk the UUID is the header's.
    let uuid = Some(&chosen.uuid).filter(|_| !chosen.encrypted);
    let mut mkfs = Command::new(format!("mkfs.{}", chosen.fs_type));
    if chosen.fs_type == "xfs" {
        mkfs.arg("-K").args(uuid.iter().flat_map(|uuid| ["-m".into(), format!("uuid={uuid}")]));
    } else {
        // With blocks of this size, the first holds only the superblock, which is written last.
        mkfs.args(["-b", "4096", "-m", "0", "-E", "nodiscard"]);
        mkfs.args(uuid.iter().flat_map(|uuid| ["-U", uuid]));
    }
    program::work(mkfs.args(["-q", "-L", &label(&chosen.mount)]).arg(path)).await
}
