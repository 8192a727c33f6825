//! Between changes: watches arrays and volume groups, and makes an ephemeral filesystem anew.

use std::collections::HashSet;

use drover_proto::v1::Reservations;
use drover_spec::{ChosenDisk, DiskOrigin, DiskRole, NodeConfig};
use tokio::sync::Mutex;

use super::choose::renew::{Knowledge, Renewal, renewal};
use super::choose::{Preparation, titles};
use super::survey::survey;
use super::{array, group, prepare};
use crate::host::{Repair, Repairs};
use crate::sys::device::{self, Device};
use crate::sys::error::HostError;
use crate::sys::luks;
use crate::sys::mount_table::Table;
use crate::sys::raid::{self, Array, State};

#[derive(Default)]
pub struct Upkeep {
    left_their_groups: Mutex<HashSet<String>>,
}

impl Upkeep {
    pub async fn run(&self, config: &NodeConfig, told: &Reservations, repairs: &mut Repairs) {
        let in_use = || config.disks.iter().filter(|it| !it.retired);
        let devices =
            if in_use().all(|it| it.role.is_whole()) { Vec::new() } else { Device::all() };
        for disk in in_use() {
            repairs.note_error(match disk.role {
                DiskRole::Array { .. } => watch_array(config, disk, &devices).await,
                DiskRole::PhysicalVolume => group::check_present(disk, &devices).await,
                DiskRole::Whole | DiskRole::Member { .. } => Ok(()),
            });
        }
        repairs.note_error(
            group::drop_retired(config, &mut *self.left_their_groups.lock().await).await,
        );
        if in_use().any(|it| it.ephemeral) {
            for point in config.mount_points() {
                let Some(disk) = point.disk.as_ref().filter(|it| it.ephemeral) else { continue };
                let renewed = renew(config, &point.path, disk, told).await;
                let noted = renewed.map(|deed| repairs.done.extend(deed.map(Repair::Other)));
                repairs.note_error(noted);
            }
        }
    }
}

/// One that does not start shows as a mount that is missing.
async fn watch_array(
    config: &NodeConfig,
    record: &ChosenDisk,
    devices: &[Device],
) -> Result<(), HostError> {
    let uuid = record.role.array().unwrap_or_default();
    let Some(running) = Array::find(uuid).await?.filter(|it| it.state != State::Inactive) else {
        let _alone = device::EXCLUSIVE.lock().await;
        return raid::start(uuid).await;
    };
    let dropped = array::drop_retired(config, record, &running).await;
    array::trouble(config, record, &running, devices)
        .map_or(dropped, |it| Err(HostError::Refused(it)))
}

/// Says what it did, if anything.
async fn renew(
    config: &NodeConfig,
    path: &str,
    record: &ChosenDisk,
    told: &Reservations,
) -> Result<Option<String>, HostError> {
    if Table::read()?.has(path) {
        return Ok(None);
    }
    let _alone = device::EXCLUSIVE.lock().await;
    luks::close_unfinished(std::slice::from_ref(record)).await?;
    // A node must come back while the coordinator or the API server is down, which may be for lack of this mount.
    let knowledge = if told.unknown.is_empty() { Knowledge::OfCluster } else { Knowledge::OfNode };
    let told = &Reservations { unknown: String::new(), ..told.clone() };
    let disks = survey(told).await?;
    let record = &ChosenDisk { origin: DiskOrigin::Blank, ..record.clone() };
    let refused =
        |why| HostError::Refused(format!("{path} is ephemeral, and cannot be made anew: {why}"));
    let on = match renewal(config, record, &disks, knowledge).map_err(refused)? {
        Renewal::NotNeeded => return Ok(None),
        Renewal::Format(disk) => {
            prepare::take_step(record, Preparation::Format(disk)).await?;
            disk.title()
        }
        Renewal::Array(members) => {
            array::make_anew(record, &members).await?;
            prepare::format_arrays(&[record], told).await?;
            titles(&members)
        }
    };
    Ok(Some(format!("made {path} anew on {on}, since it is ephemeral and came back blank")))
}
