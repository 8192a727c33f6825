//! Watches the disk under a mount: its filesystem grows with it, and its loss is noticed.

use std::collections::HashMap;

use drover_spec::MountPoint;
use drover_spec::quantity::format_size;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::sys::device::size_under;
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::{disk_identity, luks, program};

/// By UUID, the sizes that filesystems have been fitted to. After a restart that is done once more.
#[derive(Default)]
pub struct Growth(Mutex<HashMap<String, u64>>);

impl Growth {
    /// Says what it did, if anything.
    pub async fn follow(
        &self,
        point: &MountPoint,
        table: &Table,
    ) -> Result<Option<String>, HostError> {
        let (Some(disk), Some(entry)) = (&point.disk, table.at(&point.path)) else {
            return Ok(None);
        };
        let size = size_under(entry, disk);
        // An array says what is wrong with it by itself.
        if size == 0 && disk.role.is_whole() {
            let cause = Box::new(HostError::Refused("the kernel has lost it".into()));
            return Err(HostError::DiskLost {
                disk: disk.name().into(),
                path: point.path.clone(),
                cause,
            });
        }
        let mut fitted = self.0.lock().await;
        if size <= *fitted.get(&disk.uuid).unwrap_or(&disk.size) || entry.read_only {
            return Ok(None);
        }
        if let Some(doubt) = disk_identity::doubt(point).await {
            return Err(HostError::Refused(format!("{} is not grown: {doubt}", point.path)));
        }
        let (program, target) = match &*disk.fs_type {
            "ext4" => ("resize2fs", &entry.source),
            "xfs" => ("xfs_growfs", &entry.point),
            _ => return Ok(None),
        };
        let blocks = || nix::sys::statvfs::statvfs(&entry.point).map(|it| it.blocks()).ok();
        let before = blocks();
        if disk.encrypted {
            luks::fill_disk(disk).await?;
        }
        program::work(Command::new(program).arg(target)).await?;
        fitted.insert(disk.uuid.clone(), size);
        let grown = format!("grew {} to its disk's new {}", point.path, format_size(size));
        Ok((blocks() > before).then_some(grown))
    }
}
