//! Makes a disk blank. Only `drover disk wipe` leads here.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use drover_proto::durable::children;
use drover_proto::v1::Reservations;
use drover_spec::{MountSource, NodeConfig};
use tokio::process::Command;

use super::contents::Contents;
use super::disk::Disk;
use super::mark::{END, tail_of};
use super::{choose, survey};
use crate::sys::device::{self, find_device};
use crate::sys::error::HostError;
use crate::sys::program;

/// Past the key slots of a LUKS2 header.
const HEAD: u64 = 32 << 20;

pub async fn wipe(
    config: &NodeConfig,
    identity: &str,
    told: &Reservations,
) -> Result<(), HostError> {
    let disks = survey(told).await?;
    let Disk { device, .. } = target(config, identity, &disks).map_err(HostError::Refused)?;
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
        if parts.iter().any(|part| named.contains(&device::number_of(part))) {
            return Err(HostError::Refused(in_use_for(identity, &mount.path)));
        }
    }
    log::warn!("wiping {identity} ({}), as an operator asked", device.path().display());
    for path in parts {
        // Without --force, wipefs too refuses a device that is in use.
        program::work(Command::new("wipefs").args(["--all", "--quiet"]).arg(path)).await?;
    }
    let size = device.hardware.size;
    let clear = move |file: &File| {
        let zeros = vec![0; END];
        let starts = (0..HEAD.min(tail_of(size))).step_by(END);
        starts.chain([tail_of(size)]).try_for_each(|start| file.write_all_at(&zeros, start))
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
    match (&disk.in_use, &disk.contents) {
        (Some(in_use), _) => Err(format!("{title} {in_use}, so it is not wiped")),
        (_, Contents::Unreadable(why)) => Err(format!("{title} cannot be read ({why})")),
        _ if disk.device.hardware.size < 2 * END as u64 => Err(format!("{title} is too small")),
        _ => Ok(disk),
    }
}

fn in_use_for(disk: &str, path: &str) -> String {
    format!("{disk} is in use for {path}; take that out of the spec, or run `drover disk replace`")
}
