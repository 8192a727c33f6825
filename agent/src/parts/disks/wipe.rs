//! Makes a disk blank. Only `drover disk wipe` leads here.

use std::fs::File;
use std::path::Path;

use drover_proto::durable::children;
use drover_proto::v1::Reservations;
use drover_spec::{MountSource, NodeConfig};
use tokio::process::Command;

use super::contents::Contents;
use super::disk::Disk;
use super::mark::{self, END, tail_of};
use super::{choose, group, survey};
use crate::sys::device::{self, find_device};
use crate::sys::error::HostError;
use crate::sys::program;
use crate::sys::raid::Array;

/// Past the key slots of a LUKS2 header.
const HEAD: u64 = 32 << 20;

pub async fn wipe(
    config: &NodeConfig,
    identity: &str,
    told: &Reservations,
) -> Result<(), HostError> {
    let disks = survey(told).await?;
    let disk = target(config, identity, &disks).map_err(HostError::Refused)?;
    if let Some(name) = group::with_volumes_on(config, disk.contents.uuid()).await? {
        return Err(HostError::Refused(format!(
            "{identity} holds volumes of the group {name}; move or delete those first"
        )));
    }
    let device = &disk.device;
    let array = Array::all().await?.into_iter().find(|it| it.health_of(&device.name).is_some());
    // Partitions first, or their signatures would be back with the next table of the same shape.
    let partitions = children(&device.sysfs()).filter(|child| child.join("partition").exists());
    let partitions =
        partitions.filter_map(|child| Some(Path::new("/dev").join(child.file_name()?)));
    let parts: Vec<_> = partitions.filter(|path| path.exists()).chain([device.path()]).collect();
    // A `device` mount of the spec counts as a use even while it is not mounted.
    for mount in &config.mounts {
        let MountSource::Device { device: name, .. } = &mount.source else { continue };
        let named: Vec<_> =
            find_device(name).await?.lines().map(|it| device::number_of(it.as_ref())).collect();
        if parts
            .iter()
            .chain(&array.as_ref().map(Array::path))
            .any(|part| named.contains(&device::number_of(part)))
        {
            return Err(HostError::Refused(in_use_for(identity, &mount.path)));
        }
    }
    log::warn!("wiping {identity} ({}), as an operator asked", device.path().display());
    if let Some(array) = array {
        array.stop().await?;
    }
    for path in parts {
        // Without --force, wipefs too refuses a device that is in use.
        program::work(Command::new("wipefs").args(["--all", "--quiet"]).arg(path)).await?;
    }
    let size = device.hardware.size;
    let clear = move |file: &File| {
        [0..HEAD.min(size), tail_of(size)..size]
            .into_iter()
            .try_for_each(|it| mark::clear(file, it))
    };
    device.write_exclusively(clear).await?;
    device.announce();
    Ok(())
}

fn target<'a>(config: &NodeConfig, identity: &str, disks: &'a [Disk]) -> Result<&'a Disk, String> {
    let disk = match disks.iter().filter(|disk| disk.identity() == identity).collect::<Vec<_>>()[..]
    {
        [disk] => disk,
        [] => return Err(format!("no disk has the identity {identity:?}; see `drover disks`")),
        _ => {
            return Err(format!("several disks have the identity {identity:?}; unplug the others"));
        }
    };
    let mut chosen = config.disks.iter().filter(|it| !it.retired && choose::is_the_disk(it, disk));
    let title = disk.title();
    if let Some(chosen) = chosen.next() {
        return Err(in_use_for(&title, &chosen.mount));
    }
    // An array that a config has may be waiting for its mount, and one that Drover did not make is not its to stop.
    let is_chosen =
        |uuid| config.disks.iter().any(|it| !it.retired && it.role.array() == Some(uuid));
    let may_stop = disk.contents.array().is_some_and(|it| !is_chosen(it))
        && (disk.was_made_here || config.disks.iter().any(|it| choose::is_the_disk(it, disk)));
    let in_use = if may_stop { disk.use_beyond_array(disks) } else { disk.in_use.as_ref() };
    match (in_use, &disk.contents) {
        _ if disk.array.is_some() => Err(format!("{title} is an array; wipe its disks")),
        (Some(in_use), _) => Err(format!("{title} {in_use}, so it is not wiped")),
        (_, Contents::Unreadable(why)) => Err(format!("{title} cannot be read ({why})")),
        _ if disk.device.hardware.size < 2 * END as u64 => Err(format!("{title} is too small")),
        _ => Ok(disk),
    }
}

fn in_use_for(disk: &str, path: &str) -> String {
    format!("{disk} is in use for {path}; take that out of the spec, or run `drover disk replace`")
}
