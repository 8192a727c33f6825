//! Volume groups. Drover adds disks to one, and takes retired ones out; it never removes a group.

use std::collections::HashSet;
use std::path::Path;

use drover_spec::{ChosenDisk, DiskId, DiskRole, NodeConfig, VolumeGroup};

use crate::sys::device::{Device, find_device};
use crate::sys::error::HostError;
use crate::sys::lvm::{self, PhysicalVolume};

/// Why Drover may not make `group`, or add to it. `is_own` says that of a physical volume's UUID.
pub fn problem(
    group: &VolumeGroup,
    volumes: &[PhysicalVolume],
    is_own: impl Fn(&str) -> bool,
) -> Option<String> {
    let name = &group.name;
    let in_it: Vec<_> = volumes.iter().filter(|it| it.group == *name).collect();
    if in_it.is_empty() {
        Path::new(&group.path()).exists().then(|| {
            format!(
                "volume group {name}: LVM cannot use that name, since {} exists; choose another",
                group.path()
            )
        })
    } else {
        (!group.adopt && !in_it.iter().any(|it| is_own(&it.uuid))).then(|| {
            format!("volume group {name}: Drover did not make it on this node; add `adopt: true` to add disks to it")
        })
    }
}

/// Puts the physical volumes of `new` into their groups.
pub async fn fill(config: &NodeConfig, new: &[&ChosenDisk]) -> Result<(), HostError> {
    for group in
        config.volume_groups.iter().filter(|group| new.iter().any(|it| it.mount == group.path()))
    {
        let volumes = lvm::physical_volumes().await?;
        let mut free = Vec::new();
        for disk in new.iter().filter(|it| it.mount == group.path()) {
            match volumes.iter().find(|it| it.uuid == disk.uuid) {
                Some(volume) if volume.group == group.name => {}
                Some(PhysicalVolume { group, path: Some(path), .. }) if group.is_empty() => {
                    free.push(&**path)
                }
                _ => {
                    return Err(HostError::Refused(format!(
                        "LVM does not offer {} for the group {}; see `pvs`, and the filters in lvm.conf",
                        disk.name(),
                        group.name
                    )));
                }
            }
        }
        match (free.is_empty(), volumes.iter().any(|it| it.group == group.name)) {
            (true, _) => {}
            (false, true) => lvm::extend_group(&group.name, &free).await?,
            (false, false) => lvm::create_group(&group.name, &free).await?,
        }
    }
    Ok(())
}

pub async fn check_present(disk: &ChosenDisk, devices: &[Device]) -> Result<(), HostError> {
    let is_there = match &disk.id {
        DiskId::Hardware(_) => devices.iter().any(|it| it.ids.contains(&disk.id)),
        DiskId::KernelName(_) => {
            !find_device(&format!("UUID={}", lvm::spelling_of(&disk.uuid))).await?.is_empty()
        }
    };
    is_there.then_some(()).ok_or_else(|| {
        HostError::Refused(format!("the disk {} of the volume group {} is missing; if it is dead, run `drover disk replace`", disk.name(), disk.mount))
    })
}

/// LVM makes no volume in a group that lacks a disk. `gone` has the UUIDs that need no second look.
pub async fn drop_retired(
    config: &NodeConfig,
    gone: &mut HashSet<String>,
) -> Result<(), HostError> {
    let retired =
        config.disks.iter().filter(|it| it.retired && it.role == DiskRole::PhysicalVolume);
    for disk in Vec::from_iter(retired.filter(|it| !gone.contains(&it.uuid))) {
        let volumes = lvm::physical_volumes().await?;
        let is_it = |it: &&PhysicalVolume| {
            it.uuid == disk.uuid
                && Path::new(&disk.mount).ends_with(&it.group)
                && !it.group.is_empty()
        };
        if let Some(volume) = volumes.iter().find(is_it) {
            lvm::leave_group(volume).await.map_err(|cause| {
                log::debug!("{cause}");
                HostError::Refused(format!(
                    "the retired disk {} is still in the volume group {}; give the group another disk, and move (`pvmove`) or delete the volumes on this one",
                    disk.name(), volume.group
                ))
            })?;
        }
        gone.insert(disk.uuid.clone());
    }
    Ok(())
}
