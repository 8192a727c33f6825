//! Volume groups. Drover adds disks to one, and takes retired ones out; it never removes a group.

use std::path::Path;

use drover_spec::{ChosenDisk, NodeConfig, VolumeGroup};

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
                        "LVM does not offer {} for the group {}; see `lvmdevices`, and the filters in lvm.conf",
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

/// Takes retired disks out of their groups, and returns what is wrong with any of them.
pub async fn tend(config: &NodeConfig) -> Result<Vec<String>, HostError> {
    let volumes = lvm::physical_volumes().await?;
    let mut troubles = Vec::new();
    for group in &config.volume_groups {
        let name = &group.name;
        let records = || config.disks.iter().filter(|it| it.mount == group.path());
        let in_group =
            |disk: &ChosenDisk| volumes.iter().find(|it| it.uuid == disk.uuid && it.group == *name);
        let lost =
            records().filter(|it| !it.retired && in_group(it).is_none_or(|it| it.path.is_none()));
        troubles.extend(lost.map(|disk| {
            format!("the disk {} of the volume group {name} is missing or has left it; if it is dead, run `drover disk replace`", disk.name())
        }));
        // LVM drops either all missing disks or none.
        let is_retired =
            |volume: &PhysicalVolume| records().any(|it| it.retired && it.uuid == volume.uuid);
        let misses_others =
            volumes.iter().any(|it| it.group == *name && it.path.is_none() && !is_retired(it));
        for (disk, volume) in
            records().filter(|it| it.retired).filter_map(|it| Some((it, in_group(it)?)))
        {
            let why = match volume.path {
                None if misses_others => "another disk of the group is missing too".into(),
                _ => match (lvm::leave_group(volume).await, &volume.path) {
                    (Ok(()), _) => continue,
                    (Err(_), None) if volume.holds_volumes => {
                        "delete the claims whose volumes were on it".into()
                    }
                    (Err(_), _) if volume.holds_volumes => {
                        "move (`pvmove`) or delete the volumes on it".into()
                    }
                    (Err(error), _) => error.to_string(),
                },
            };
            troubles.push(format!(
                "the retired disk {} is still in the volume group {name}: {why}",
                disk.name()
            ));
        }
    }
    Ok(troubles)
}

/// A group that lacks a disk may have no active volume, so nothing else shows that this one is in use.
pub async fn with_volumes_on(config: &NodeConfig, uuid: &str) -> Result<Option<String>, HostError> {
    if config.volume_groups.is_empty() {
        return Ok(None);
    }
    let mut volumes = lvm::physical_volumes().await?.into_iter();
    let group = volumes.find(|it| it.uuid == uuid && it.holds_volumes).map(|it| it.group);
    Ok(group.filter(|name| config.volume_groups.iter().any(|it| it.name == *name)))
}
