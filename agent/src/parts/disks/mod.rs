//! Whole disks. Only [`format`] and [`wipe`] write to one that is not mounted.
//!
//! [`survey`] finds every [`Device`], its [`Contents`] and its [`Use`]. From that alone, [`choose`]
//! decides which disk each mount gets and what may be done to it.

mod choose;
mod contents;
pub mod disk;
mod format;
mod mark;
mod others;
mod usage;
mod wipe;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use drover_proto::durable::{self, PRIVATE};
use drover_proto::v1::{CheckResult, DiskStatus, Reservations};
use drover_spec::{ChosenDisk, Digest, DiskOrigin, NodeConfig};
use futures::future::{join_all, try_join_all};

use self::choose::Preparation;
use self::contents::Contents;
use self::disk::Disk;
use self::others::Others;
use self::usage::{Use, Users};
pub use self::wipe::wipe;
use super::part::{Applied, Check, Layer, Part};
use crate::host::{Repairs, Transition};
use crate::sys::device::{self, Device};
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::{luks, program};

/// One empty file for each filesystem that this node has made. A label would also be on another node's.
const MADE: &str = "/etc/drover/made";

/// What the coordinator has said about disks that are someone else's.
#[derive(Default)]
pub struct Reserved(Mutex<Option<Reservations>>);

impl Reserved {
    pub fn set(&self, told: &Reservations) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(told.clone());
    }

    pub fn get(&self) -> Reservations {
        let told = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        told.unwrap_or_else(|| Reservations {
            unknown: "the coordinator has not said; upgrade it".into(),
            ..Default::default()
        })
    }
}

/// A format cannot be undone.
pub struct Disks(pub Arc<Reserved>);

#[async_trait]
impl Part for Disks {
    fn layer(&self) -> Layer {
        Layer::Machine
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        if check.candidate.selects_disks() {
            let _alone = device::EXCLUSIVE.lock().await;
            check.with_disks =
                choose_disks(check.confirmed, check.candidate, &self.0.get(), &mut check.result)
                    .await?;
        }
        Ok(())
    }

    async fn apply(&self, change: &Transition, _: &mut Applied) -> Result<(), HostError> {
        let _alone = device::EXCLUSIVE.lock().await;
        prepare(&change.confirmed, &change.candidate, &self.0.get()).await
    }

    async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        luks::close_unfinished(&change.candidate.disks).await
    }

    async fn repair(&self, confirmed: &NodeConfig, _: &mut Repairs) -> Result<(), HostError> {
        note_as_made(confirmed)
    }
}

/// It opens each disk exclusively for a moment, so nothing of Drover's may format or mount meanwhile.
async fn survey(told: &Reservations) -> Result<Vec<Disk>, HostError> {
    let users = Users::find().await?;
    let devices = Device::all();
    let others = Others::new(told, &devices, &Table::read()?);
    let look = async |device: &Device| {
        let contents = Contents::of(device).await;
        let readable = !matches!(contents, Contents::Unreadable(_));
        let in_use = (users.of(device))
            .or_else(|| others.claim_on(device).map(Use::Reserved))
            .or_else(|| usage::other_path(device, &devices))
            .or_else(|| readable.then(|| usage::claimed(device))?);
        let doubt = others.doubt_about(device);
        let was_made_here = made(contents.uuid()).exists();
        Disk { device: device.clone(), contents, in_use, doubt, was_made_here }
    };
    Ok(join_all(devices.iter().map(look)).await)
}

fn made(uuid: &str) -> PathBuf {
    Path::new(MADE).join(Digest::of(uuid.as_bytes()).to_string())
}

/// The repair does this too, for the disks of an earlier release.
fn note_as_made(config: &NodeConfig) -> Result<(), HostError> {
    let mut own = config.disks.iter().filter(|it| it.origin != DiskOrigin::Foreign);
    Ok(own.try_for_each(|it| durable::write(&made(&it.uuid), b"", PRIVATE).map(drop))?)
}

/// Returns the candidate with the disks that it should have.
async fn choose_disks(
    confirmed: &NodeConfig,
    candidate: &NodeConfig,
    told: &Reservations,
    result: &mut CheckResult,
) -> Result<NodeConfig, HostError> {
    let choice = choose::choose(confirmed, candidate, &survey(told).await?);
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
async fn prepare(
    confirmed: &NodeConfig,
    candidate: &NodeConfig,
    told: &Reservations,
) -> Result<(), HostError> {
    let new: Vec<_> = candidate.new_disks(confirmed).collect();
    if new.is_empty() {
        return Ok(());
    }
    note_as_made(candidate)?;
    let disks = survey(told).await?;
    let steps: Result<Vec<_>, _> =
        new.iter().map(|chosen| choose::preparation(chosen, &disks)).collect();
    let work = new.iter().zip(steps.map_err(HostError::Refused)?).map(async |(chosen, step)| {
        let (disk, outcome) = match step {
            Preparation::Format(disk) => (disk, format::format(disk, chosen).await),
            // A power cut may have come between the end of the format and this.
            Preparation::Keep(disk) => (disk, mark::remove(&disk.device, &chosen.uuid).await),
        };
        disk.device.announce();
        outcome
    });
    try_join_all(work).await.map(drop)
}

pub async fn list(config: &NodeConfig, told: &Reservations) -> Result<Vec<DiskStatus>, HostError> {
    let disks = survey(told).await?;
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
            reason: reason.unwrap_or_else(|| match &disk.doubt {
                Some(doubt) => {
                    format!("is blank and {doubt}, so only its `serial` or `wwid` selects it")
                }
                None => "is blank".into(),
            }),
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

/// For the vault. A disk that is still to be formatted gets its key now.
pub async fn key_to(confirmed: &NodeConfig, uuid: &str) -> Result<String, HostError> {
    let refused =
        |why: &str| Err(HostError::Refused(format!("{why} the disk with the UUID {uuid}")));
    let disks = survey(&Reservations::default()).await?;
    let present = disks
        .iter()
        .find(|disk| matches!(&disk.contents, Contents::Luks { uuid: found, .. } if found == uuid));
    match (present, luks::has_key(uuid)) {
        (Some(disk), true) if !luks::opens(&disk.device.path(), uuid).await? => {
            return refused("its key does not open");
        }
        (_, true) => {}
        (None, false)
            if confirmed.disks.iter().all(|it| it.uuid != uuid) && !uuid.contains('/') =>
        {
            luks::make_key(uuid)?
        }
        (_, false) => return refused("it has no key to"),
    }
    Ok(durable::read(&luks::key_file(uuid))?.unwrap_or_default())
}
