//! Makes an array, changes its members, and says how it is. Safe to cut off anywhere.
//!
//! Its members are cleared where the array will begin and end, so it is blank from its first moment,
//! and is then formatted like any disk.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use drover_spec::{ChosenDisk, NodeConfig, RaidLevel};

use super::choose::{self, Preparation};
use super::disk::Disk;
use super::mark::{self, END, is_zeros};
use crate::sys::device::Device;
use crate::sys::error::HostError;
use crate::sys::raid::{self, Array, DATA_OFFSET, Health, State};

/// An array ends up to a chunk before its member does.
const MARGIN: u64 = 2 * END as u64;

/// Where an array would begin and end on a member of `size`.
fn ends(size: u64, smallest: u64) -> Vec<Range<u64>> {
    let before = |end: u64| end.saturating_sub(MARGIN)..end;
    vec![0..DATA_OFFSET + MARGIN, before(smallest), before(size)]
}

/// Leaves the array running, with each of `members` in it.
pub async fn make(record: &ChosenDisk, members: &[Preparation<'_>]) -> Result<(), HostError> {
    let uuid = record.role.array().unwrap_or_default();
    if members.iter().all(|it| matches!(it, Preparation::Keep(_))) {
        return raid::start(uuid).await;
    }
    // mdadm writes to one member after the other, and may have been cut off between two.
    for member in members {
        if let Preparation::Keep(disk) = member
            && !has_no_data(&disk.device).await?
        {
            return Err(HostError::Refused(format!(
                "{} has data of an array whose other disks are blank, so it is left as it is",
                disk.title()
            )));
        }
    }
    make_anew(record, &Vec::from_iter(members.iter().map(Preparation::disk))).await
}

/// Each of `disks` must be blank, or a member of this array whose data may be lost.
pub async fn make_anew(record: &ChosenDisk, disks: &[&Disk]) -> Result<(), HostError> {
    let Some((uuid, level)) = record.role.array().zip(record.role.level()) else { return Ok(()) };
    if let Some(remains) = Array::find(uuid).await? {
        remains.stop().await?;
    }
    log::info!("making {level} of {} for {}", choose::titles(disks), record.mount);
    let smallest = disks.iter().map(|it| it.device.hardware.size).min().unwrap_or_default();
    for Disk { device, contents, .. } in disks {
        let ranges = ends(device.hardware.size, smallest);
        if contents.array() == Some(uuid) {
            // The header goes last, so that a power cut leaves either a member or a blank disk.
            let rest = ranges.into_iter().map(|it| it.start.max(END as u64)..it.end);
            device
                .write_exclusively(move |file| { rest }.try_for_each(|it| mark::clear(file, it)))
                .await?;
            device.write_exclusively(|file| mark::clear(file, 0..END as u64)).await?;
        } else {
            mark::clear_blank(device, ranges).await?;
        }
    }
    raid::create(uuid, level, &Vec::from_iter(disks.iter().map(|it| it.device.path()))).await
}

async fn has_no_data(device: &Device) -> Result<bool, HostError> {
    let read = device.read(|file| {
        let mut start = vec![0; END];
        file.read_exact_at(&mut start, DATA_OFFSET).map(|()| is_zeros(&start))
    });
    Ok(read.await?)
}

/// The kernel then copies the data to it.
pub async fn add(config: &NodeConfig, record: &ChosenDisk, disk: &Disk) -> Result<(), HostError> {
    let found = Array::find(record.role.array().unwrap_or_default()).await?;
    let array = found.filter(|it| it.state == State::Running).ok_or_else(|| {
        HostError::Refused(format!(
            "the array of {} does not run, so it cannot be rebuilt",
            record.mount
        ))
    })?;
    drop_retired(config, record, &array, &Device::all()).await?;
    log::info!("adding {} to the array of {}", disk.title(), record.mount);
    let size = disk.device.hardware.size;
    mark::clear_blank(&disk.device, ends(size, size)).await?;
    array.add(&disk.device.path()).await
}

/// Takes the disks that are retired or gone out of a mirror, unless one has its last copy.
pub async fn drop_retired(
    config: &NodeConfig,
    record: &ChosenDisk,
    array: &Array,
    devices: &[Device],
) -> Result<(), HostError> {
    let mut copies = array.count(Health::InSync);
    for member in array.members.iter().filter(|_| array.level == Some(RaidLevel::Mirror)) {
        let is_retired = |device: &Device| {
            let mut retired =
                config.disks.iter().filter(|it| it.retired && it.is_member_of(record));
            retired.any(|it| device.ids.contains(&it.id))
        };
        let device = devices.iter().find(|it| it.name == member.name);
        let is_copy = usize::from(member.health == Health::InSync);
        if device.map_or(member.health == Health::Faulty, is_retired) && copies > is_copy {
            array.remove(&member.name).await?;
            copies -= is_copy;
        }
    }
    Ok(())
}

/// What an operator must know of an array that runs.
pub fn trouble(
    config: &NodeConfig,
    record: &ChosenDisk,
    array: &Array,
    devices: &[Device],
) -> Option<String> {
    let path = &record.mount;
    let works = |member: &&ChosenDisk| {
        let device = devices.iter().find(|it| it.ids.contains(&member.id));
        device.and_then(|it| array.health_of(&it.name)).is_some_and(|it| it != Health::Faulty)
    };
    let lost: Vec<_> =
        config.members_of(record).filter(|it| !works(it)).map(|it| it.name()).collect();
    let copies = array.count(Health::InSync);
    let is_back = |name: &&str| devices.iter().any(|it| it.id.name("") == *name);
    let remedy = if lost.iter().any(is_back) {
        "run `mdadm --re-add` for a disk that is sound, and else `drover disk replace`"
    } else {
        "run `drover disk replace` for a disk that is dead"
    };
    let lost = lost.join(", ");
    let next = match (array.state, array.level) {
        (State::Broken, Some(RaidLevel::Mirror)) => {
            return Some(format!(
                "the array of {path} has stopped, since a write to its last good disk failed; check that disk and its cable, and reboot"
            ));
        }
        (State::Broken, _) => {
            return Some(format!(
                "the array of {path} has stopped, since it lacks a disk; bring that back and reboot, or give the data up with `drover disk replace`"
            ));
        }
        (_, None | Some(RaidLevel::Stripe)) => return None,
        _ if copies >= array.slots => {
            return (!lost.is_empty()).then(|| format!(
                "another disk has taken the place of {lost} in the array of {path}; run `drover disk replace` for the old one, and `drover apply`"
            ));
        }
        _ if array.is_rebuilding => "it is being rebuilt".to_owned(),
        _ if array.count(Health::Rebuilding) > 0 => {
            "its rebuild has stopped; see `dmesg` for a disk's errors".to_owned()
        }
        _ if lost.is_empty() => "put a blank disk in, and run `drover apply`".to_owned(),
        _ => format!("it lacks {lost}; {remedy}"),
    };
    Some(format!(
        "the array of {path} is degraded, with {copies} of {} copies: {next}",
        array.slots
    ))
}
