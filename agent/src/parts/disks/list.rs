//! The answer to `drover disks`.

use drover_proto::v1::{DiskStatus, Reservations};
use drover_spec::{ChosenDisk, NodeConfig, RaidLevel};

use super::choose;
use super::disk::Disk;
use super::survey::survey;
use crate::sys::disk_identity;
use crate::sys::error::HostError;
use crate::sys::raid::Health;

pub async fn list(config: &NodeConfig, told: &Reservations) -> Result<Vec<DiskStatus>, HostError> {
    let disks = survey(told).await?;
    let present = disks.iter().map(|disk| describe(config, disk, &disks));
    let is_missing = |chosen: &&ChosenDisk| {
        !chosen.retired && !disks.iter().any(|disk| choose::is_the_disk(chosen, disk))
    };
    let missing = config.disks.iter().filter(is_missing).map(|chosen| DiskStatus {
        identity: chosen.name().to_owned(),
        uuid: chosen.uuid.clone(),
        size_bytes: chosen.size,
        holds: chosen.fs_type.clone(),
        reason: "is missing".into(),
        mount: place(config, chosen),
        ..DiskStatus::default()
    });
    Ok(present.chain(missing).collect())
}

fn place(config: &NodeConfig, chosen: &ChosenDisk) -> String {
    match config.mounts.iter().find(|mount| mount.path == chosen.mount) {
        _ if chosen.retired => String::new(),
        Some(mount) => mount.path_of(chosen),
        None => chosen.mount.clone(),
    }
}

fn describe(config: &NodeConfig, disk: &Disk, disks: &[Disk]) -> DiskStatus {
    let records = config.disks.iter().filter(|chosen| choose::is_the_disk(chosen, disk));
    let chosen = records.min_by_key(|it| it.id != disk.device.id);
    let array = disk.array_among(disks).and_then(|it| it.array.as_ref());
    let health = array.and_then(|it| it.health_of(&disk.device.name));
    let mirror = config.disks.iter().find(|it| {
        it.role.level() == Some(RaidLevel::Mirror)
            && array.is_some_and(|array| it.role.array() == Some(&array.uuid))
    });
    let reason = match (chosen, disk.obstacle()) {
        (Some(chosen), _) if chosen.retired => Some("is retired until it is wiped".to_owned()),
        (Some(chosen), None) => {
            Some(format!("has lost the filesystem of {}", place(config, chosen)))
        }
        (Some(_), _) if disk.contents.array().is_some() => Some(match health {
            Some(Health::InSync) => "is a member of the array".into(),
            Some(Health::Rebuilding) => "is a member of the array, and is being rebuilt".into(),
            Some(Health::Faulty) | None => "has dropped out of the array".into(),
        }),
        (_, None) if disk.array.is_some() => Some("is a blank array".into()),
        (_, obstacle) => obstacle,
    };
    let hardware = disk.device.hardware.clone();
    DiskStatus {
        node: String::new(),
        name: disk.device.name.clone(),
        identity: chosen
            .filter(|_| disk.array.is_some())
            .map_or(disk.identity(), ChosenDisk::name)
            .to_owned(),
        uuid: disk.contents.uuid().to_owned(),
        size_bytes: hardware.size,
        serial: hardware.serial,
        wwid: hardware.wwid,
        model: disk
            .array
            .as_ref()
            .and_then(|it| it.level)
            .map_or(hardware.model, |it| it.to_string()),
        rotational: hardware.rotational,
        holds: disk.contents.to_string(),
        eligible: reason.is_none(),
        reason: reason.unwrap_or_else(|| match &disk.doubt {
            Some(doubt) => {
                format!("is blank and {doubt}, so only its `serial` or `wwid` selects it")
            }
            None => "is blank".into(),
        }),
        mount: chosen.or(mirror).map(|it| place(config, it)).unwrap_or_default(),
        has_whole_copy: health == Some(Health::InSync)
            && mirror.is_some_and(|it| !disk_identity::is_outdated(&it.uuid, disk.identity())),
    }
}
