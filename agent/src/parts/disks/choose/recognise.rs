//! Finds the disk that a record stands for, and says what may be done to it.

use drover_spec::{ChosenDisk, DiskId, DiskOrigin, DiskRole};

use crate::parts::disks::contents::Contents;
use crate::parts::disks::disk::Disk;
use crate::sys::luks;

#[derive(Clone, Copy)]
pub enum Preparation<'a> {
    Keep(&'a Disk),
    Format(&'a Disk),
}

impl<'a> Preparation<'a> {
    pub fn disk(&self) -> &'a Disk {
        let (Preparation::Keep(disk) | Preparation::Format(disk)) = self;
        disk
    }
}

/// Also true for a disk that has lost what was on it, or can no longer be read.
pub fn is_the_disk(chosen: &ChosenDisk, disk: &Disk) -> bool {
    carries(disk, chosen)
        || disk.is_the_array(chosen)
        || (matches!(chosen.id, DiskId::Hardware(_)) && chosen.id == disk.device.id)
}

pub fn carries(disk: &Disk, chosen: &ChosenDisk) -> bool {
    // A copy has the UUID, and another serial.
    if matches!(chosen.id, DiskId::Hardware(_))
        && !chosen.ephemeral
        && !disk.device.ids.is_empty()
        && !disk.device.ids.contains(&chosen.id)
    {
        return false;
    }
    has_uuid(disk, chosen)
}

pub fn has_uuid(disk: &Disk, chosen: &ChosenDisk) -> bool {
    if let DiskRole::Member { array } = &chosen.role {
        return disk.contents.array() == Some(array);
    }
    let uuid = match &disk.contents {
        Contents::Unfinished { uuid } => uuid,
        contents => contents.uuid(),
    };
    !uuid.is_empty() && uuid == chosen.uuid
}

/// What a disk that the node has not mounted before needs, or why it cannot be used.
pub fn preparation<'a>(chosen: &ChosenDisk, disks: &'a [Disk]) -> Result<Preparation<'a>, String> {
    let name = chosen.name();
    if !chosen.is_well_formed() {
        return Err(format!("the disk {name:?} has no UUID that it could be found by"));
    }
    let is_at_its_place = |disk: &&Disk| match (&chosen.role, &disk.array) {
        (DiskRole::Array { .. }, Some(_)) => disk.is_the_array(chosen),
        _ => disk.device.id == chosen.id && disk.device.hardware.size == chosen.size,
    };
    // An array's members all have its UUID.
    let is_member = matches!(chosen.role, DiskRole::Member { .. });
    let disk = match disks
        .iter()
        .filter(|disk| !is_member && has_uuid(disk, chosen))
        .collect::<Vec<_>>()[..]
    {
        [disk] if carries(disk, chosen) => disk,
        [copy] => {
            return Err(format!("{} has the UUID of {name}, and is another disk", copy.title()));
        }
        [] => (disks.iter().find(is_at_its_place)).ok_or_else(|| {
            format!("the disk {name} that was chosen for {} is gone", chosen.mount)
        })?,
        ref twins => return Err(format!("{} have the same UUID; unplug the copy", titles(twins))),
    };
    let title = disk.title();
    match (&disk.contents, disk.obstacle()) {
        (Contents::Luks { uuid, has_key: false, .. }, _) => Err(format!(
            "{title} holds LUKS, and this node has no key for it; put the one from `drover disk recovery-key` at {}",
            luks::key_file(uuid).display()
        )),
        (contents, _)
            if carries(disk, chosen) && !matches!(contents, Contents::Unfinished { .. }) =>
        {
            Ok(Preparation::Keep(disk))
        }
        (_, None) if chosen.origin == DiskOrigin::Blank => Ok(Preparation::Format(disk)),
        (_, None) => Err(format!("{title} has lost the filesystem that it was chosen for")),
        (_, Some(obstacle)) => Err(format!("{title} {obstacle}, so it is left as it is")),
    }
}

pub fn titles(disks: &[&Disk]) -> String {
    disks.iter().map(|disk| disk.title()).collect::<Vec<_>>().join(", ")
}

pub fn left(disk: &Disk, what: &str) -> String {
    format!("{} {what}, so it is left as it is", disk.title())
}
