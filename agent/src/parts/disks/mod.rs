//! Whole disks. Only [`format`], [`array`], [`group`] and [`wipe`] write to one that is not mounted.
//!
//! [`survey`] finds every disk, its [`Contents`] and its use. From that alone, [`choose`]
//! decides which disk each mount gets and what may be done to it.

mod array;
mod choose;
mod contents;
pub mod disk;
mod format;
mod group;
mod list;
mod mark;
mod others;
mod prepare;
mod survey;
mod upkeep;
mod usage;
mod wipe;

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use drover_proto::durable;
use drover_proto::v1::{CheckResult, Reservations};
use drover_spec::{DiskRole, NodeConfig};

use self::contents::Contents;
pub use self::list::list;
use self::survey::{note_as_made, survey, was_made_here};
use self::upkeep::Upkeep;
pub use self::wipe::wipe;
use super::part::{Applied, Check, Layer, Part};
use crate::host::{Repairs, Transition};
use crate::sys::error::HostError;
use crate::sys::systemd::Systemd;
use crate::sys::{device, luks, lvm, program, raid};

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
pub struct Disks {
    reserved: Arc<Reserved>,
    upkeep: Upkeep,
}

impl Disks {
    pub fn new(systemd: Systemd, reserved: Arc<Reserved>) -> Disks {
        Disks { reserved, upkeep: Upkeep::new(systemd) }
    }
}

#[async_trait]
impl Part for Disks {
    fn layer(&self) -> Layer {
        Layer::Machine
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        if check.candidate.selects_disks() {
            let _alone = device::EXCLUSIVE.lock().await;
            check.with_disks = choose_disks(
                check.confirmed,
                check.candidate,
                &self.reserved.get(),
                &mut check.result,
            )
            .await?;
        }
        Ok(())
    }

    async fn apply(&self, change: &Transition, _: &mut Applied) -> Result<(), HostError> {
        let _alone = device::EXCLUSIVE.lock().await;
        prepare::prepare(&change.confirmed, &change.candidate, &self.reserved.get()).await
    }

    async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        luks::close_unfinished(&change.candidate.disks).await
    }

    async fn repair(&self, confirmed: &NodeConfig, repairs: &mut Repairs) -> Result<(), HostError> {
        self.upkeep.run(confirmed, &self.reserved.get(), repairs).await;
        note_as_made(confirmed)
    }
}

/// Returns the candidate with the disks that it should have.
async fn choose_disks(
    confirmed: &NodeConfig,
    candidate: &NodeConfig,
    told: &Reservations,
    result: &mut CheckResult,
) -> Result<NodeConfig, HostError> {
    let mut disks = survey(told).await?;
    let mut tools = Vec::from_iter((!candidate.volume_groups.is_empty()).then(|| "lvm".to_owned()));
    if !tools.is_empty() && program::is_installed("lvm") {
        let volumes = lvm::physical_volumes().await?;
        for disk in &mut disks {
            let volume = volumes.iter().find(|it| it.uuid == disk.contents.uuid());
            disk.group = volume.map(|it| it.group.clone());
        }
        let new = candidate.volume_groups.iter().filter(|it| !confirmed.volume_groups.contains(it));
        result.problems.extend(new.filter_map(|it| group::problem(it, &volumes, was_made_here)));
    }
    let choice = choose::choose(confirmed, candidate, &disks);
    let chosen = candidate.with_disks(&choice.disks);
    for disk in chosen.disks_to_format(confirmed).filter(|it| it.role.has_filesystem()) {
        tools.push(format!("mkfs.{}", disk.fs_type));
        tools.extend(disk.encrypted.then(|| "cryptsetup".to_owned()));
    }
    for disk in chosen.new_disks(confirmed) {
        tools.extend(disk.role.array().map(|_| "mdadm".to_owned()));
        if let DiskRole::Array { level, .. } = disk.role
            && !raid::is_in_kernel(level).await
        {
            result
                .problems
                .push(format!("mount {}: this node's kernel has no {level}", disk.mount));
        }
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
