//! Whole disks. Only [`format`] and [`wipe`] write to one that is not mounted.
//!
//! [`survey`] finds every [`Device`], its [`Contents`] and its [`Use`]. From that alone, [`choose`]
//! decides which disk each mount gets and what may be done to it.

mod choose;
mod contents;
mod device;
mod format;
pub mod grow;
pub mod luks;
mod mark;
mod usage;
mod wipe;

use drover_proto::v1::{CheckResult, DiskStatus};
use drover_spec::quantity::format_size;
use drover_spec::{ChosenDisk, NodeConfig};
use futures::future::{join_all, try_join_all};
pub use wipe::wipe;

use self::choose::Step;
use self::contents::Contents;
use self::device::Device;
pub use self::device::hardware;
use self::usage::{Use, Users};
use super::{HostError, program};

#[derive(Clone, Debug)]
struct Disk {
    device: Device,
    contents: Contents,
    in_use: Option<Use>,
}

impl Disk {
    fn identity(&self) -> &str {
        self.device.id.name(self.contents.uuid())
    }

    /// Enough to find it in the rack and in `lsblk`.
    fn title(&self) -> String {
        let size = format_size(self.device.hardware.size);
        format!("{} ({}, {size})", self.identity(), self.device.path().display())
    }

    /// Why it may not be formatted, as the rest of a sentence about it.
    fn obstacle(&self) -> Option<String> {
        match (&self.in_use, &self.contents) {
            (None, Contents::Blank | Contents::Unfinished { .. }) => None,
            (Some(in_use), Contents::Blank) => Some(in_use.to_string()),
            (_, Contents::Unreadable(why)) => Some(format!("cannot be read ({why})")),
            (Some(in_use), contents) => Some(format!("holds {contents} and {in_use}")),
            (None, contents) => Some(format!("holds {contents}")),
        }
    }
}

/// It opens each disk exclusively for a moment, so nothing of Drover's may format or mount meanwhile.
async fn survey() -> Result<Vec<Disk>, HostError> {
    let users = Users::find().await?;
    let devices = Device::all();
    let look = async |device: &Device| {
        let contents = Contents::of(device).await;
        let readable = !matches!(contents, Contents::Unreadable(_));
        let in_use = (users.of(device))
            .or_else(|| usage::other_path(device, &devices))
            .or_else(|| readable.then(|| usage::claimed(device))?);
        Disk { device: device.clone(), contents, in_use }
    };
    Ok(join_all(devices.iter().map(look)).await)
}

/// Returns the candidate with the disks that it should have.
pub async fn check(
    confirmed: &NodeConfig,
    candidate: &NodeConfig,
    result: &mut CheckResult,
) -> Result<NodeConfig, HostError> {
    let choice = choose::choose(confirmed, candidate, &survey().await?);
    let chosen = candidate.with_disks(&choice.disks);
    let mut tools = Vec::new();
    for disk in chosen.disks_to_format(confirmed) {
        tools.push(format!("mkfs.{}", disk.fs_type));
        tools.extend(disk.encrypted.then(|| "cryptsetup".to_owned()));
    }
    tools.sort();
    tools.dedup();
    let missing = tools.iter().filter(|tool| !program::is_installed(tool));
    result.problems.extend(missing.map(|tool| format!("{tool} is not installed on this node")));
    result.problems.extend(choice.problems);
    result.notes.extend(choice.notes);
    result.formats = choice.formats;
    result.disks = serde_json::to_string(&chosen.disks).ok();
    Ok(chosen)
}

/// Leaves a filesystem on each disk that is new in `candidate`. If one is in doubt, it writes to none.
pub async fn prepare(confirmed: &NodeConfig, candidate: &NodeConfig) -> Result<(), HostError> {
    let is_new = |disk: &&ChosenDisk| {
        !disk.retired && !confirmed.disks.iter().any(|had| had.uuid == disk.uuid)
    };
    let new: Vec<_> = candidate.disks.iter().filter(is_new).collect();
    if new.is_empty() {
        return Ok(());
    }
    let disks = survey().await?;
    let steps: Result<Vec<_>, _> = new.iter().map(|chosen| choose::step(chosen, &disks)).collect();
    let work = new.iter().zip(steps.map_err(HostError::Refused)?).map(async |(chosen, step)| {
        let (disk, outcome) = match step {
            Step::Format(disk) => (disk, format::format(disk, chosen).await),
            // A power cut may have come between the end of the format and this.
            Step::Keep(disk) => (disk, mark::remove(&disk.device, &chosen.uuid).await),
        };
        disk.device.announce();
        outcome
    });
    try_join_all(work).await.map(drop)
}

pub async fn list(config: &NodeConfig) -> Result<Vec<DiskStatus>, HostError> {
    let disks = survey().await?;
    let place = |chosen: &ChosenDisk| {
        let mount = config.mounts.iter().find(|mount| mount.path == chosen.mount);
        mount.filter(|_| !chosen.retired).map(|mount| mount.path_of(chosen)).unwrap_or_default()
    };
    let present = disks.iter().map(|disk| {
        let chosen = config.disks.iter().find(|chosen| choose::is_the_disk(chosen, disk));
        let reason = match (chosen, disk.obstacle()) {
            (Some(chosen), _) if chosen.retired => Some("is retired until it is wiped".to_owned()),
            (Some(chosen), None) => Some(format!("has lost the filesystem of {}", place(chosen))),
            (_, obstacle) => obstacle,
        };
        let hardware = disk.device.hardware.clone();
        DiskStatus {
            node: String::new(),
            name: disk.device.name.clone(),
            identity: disk.identity().to_owned(),
            uuid: disk.contents.uuid().to_owned(),
            size_bytes: hardware.size,
            serial: hardware.serial,
            wwid: hardware.wwid,
            model: hardware.model,
            rotational: hardware.rotational,
            holds: disk.contents.to_string(),
            eligible: reason.is_none(),
            reason: reason.unwrap_or_else(|| "is blank".into()),
            mount: chosen.map(place).unwrap_or_default(),
        }
    });
    let is_missing = |chosen: &&ChosenDisk| {
        !chosen.retired && !disks.iter().any(|disk| choose::is_the_disk(chosen, disk))
    };
    let missing = config.disks.iter().filter(is_missing).map(|chosen| DiskStatus {
        identity: chosen.name().to_owned(),
        uuid: chosen.uuid.clone(),
        size_bytes: chosen.size,
        holds: chosen.fs_type.clone(),
        reason: "is missing".into(),
        mount: place(chosen),
        ..DiskStatus::default()
    });
    Ok(present.chain(missing).collect())
}

pub async fn add_recovery_key(uuid: &str) -> Result<String, HostError> {
    let disks = survey().await?;
    let opens = |disk: &&Disk| matches!(&disk.contents, Contents::Luks { uuid: found, has_key: true, .. } if found == uuid);
    let disk = disks.iter().find(opens).ok_or_else(|| {
        HostError::Refused(format!("no encrypted disk with the UUID {uuid} and a key is here"))
    })?;
    luks::add_recovery_key(&disk.device.path(), uuid).await
}
