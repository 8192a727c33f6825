//! Between changes: watches arrays and volume groups, and makes an ephemeral filesystem anew.

use drover_proto::v1::Reservations;
use drover_spec::{ChosenDisk, DiskId, DiskOrigin, DiskRole, NodeConfig};
use tokio::sync::Mutex;

use super::choose::renew::{Knowledge, Renewal, renewal};
use super::choose::{Preparation, is_the_disk, titles};
use super::survey::survey;
use super::{array, group, prepare};
use crate::host::{Repair, Repairs};
use crate::sys::device::{self, Device};
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::raid::{self, Array, State};
use crate::sys::systemd::syntax::mount_unit_name;
use crate::sys::systemd::{Action, Systemd};
use crate::sys::{json_file, luks};

/// The disks that the node has beside those of its ephemeral mounts. None of them can be what one comes back as.
const BYSTANDERS: &str = "/etc/drover/bystanders.json";

pub struct Upkeep {
    systemd: Systemd,
    /// The disks and the config as they were when [`BYSTANDERS`] was written.
    noted: Mutex<(Vec<DiskId>, Vec<ChosenDisk>)>,
}

impl Upkeep {
    pub fn new(systemd: Systemd) -> Upkeep {
        Upkeep { systemd, noted: Mutex::default() }
    }

    pub async fn run(&self, config: &NodeConfig, told: &Reservations, repairs: &mut Repairs) {
        let in_use = || config.disks.iter().filter(|it| !it.retired);
        for record in in_use().filter(|it| it.role.level().is_some()) {
            repairs.note_error(watch_array(config, record).await);
        }
        if config.disks.iter().any(|it| it.role == DiskRole::PhysicalVolume) {
            let tended = group::tend(config).await.map(|found| repairs.errors.extend(found));
            repairs.note_error(tended);
        }
        if !in_use().any(|it| it.ephemeral) {
            return;
        }
        let mut are_all_mounted = true;
        for point in config.mount_points() {
            let Some(disk) = point.disk.as_ref().filter(|it| it.ephemeral) else { continue };
            if !is_mounted(&point.path) {
                are_all_mounted = false;
                let renewed = renew(&self.systemd, config, &point.path, disk, told).await;
                let noted = renewed.map(|deed| repairs.done.extend(deed.map(Repair::Other)));
                repairs.note_error(noted);
            }
        }
        if are_all_mounted {
            repairs.note_error(self.note_bystanders(config).await);
        }
    }

    async fn note_bystanders(&self, config: &NodeConfig) -> Result<(), HostError> {
        let now = (Vec::from_iter(Device::all().into_iter().map(|it| it.id)), config.disks.clone());
        let mut noted = self.noted.lock().await;
        if *noted != now {
            let _alone = device::EXCLUSIVE.lock().await;
            let mut disks = survey(&Reservations::default()).await?;
            disks.retain(|disk| {
                !config.disks.iter().any(|it| it.ephemeral && is_the_disk(it, disk))
            });
            json_file::write(
                BYSTANDERS,
                &Vec::from_iter(disks.iter().flat_map(|it| &it.device.ids)),
            )?;
            *noted = now;
        }
        Ok(())
    }
}

fn is_mounted(path: &str) -> bool {
    Table::read().is_ok_and(|it| it.has(path))
}

/// One that does not start, or has only old files, shows as a mount that is missing.
async fn watch_array(config: &NodeConfig, record: &ChosenDisk) -> Result<(), HostError> {
    let uuid = record.role.array().unwrap_or_default();
    let Some(running) = Array::find(uuid).await?.filter(|it| it.state != State::Inactive) else {
        let _alone = device::EXCLUSIVE.lock().await;
        return raid::start(uuid).await;
    };
    if running.state != State::Broken && !is_mounted(&record.mount) {
        return Ok(());
    }
    let devices = Device::all();
    let dropped = array::drop_retired(config, record, &running, &devices).await;
    array::trouble(config, record, &running, &devices)
        .map_or(dropped, |it| Err(HostError::Refused(it)))
}

/// Says what it did, if anything.
async fn renew(
    systemd: &Systemd,
    config: &NodeConfig,
    path: &str,
    record: &ChosenDisk,
    told: &Reservations,
) -> Result<Option<String>, HostError> {
    let _alone = device::EXCLUSIVE.lock().await;
    luks::close_unfinished(std::slice::from_ref(record)).await?;
    // A node must come back while the coordinator or the API server is down, which may be for lack of this mount.
    let knowledge = if told.unknown.is_empty() { Knowledge::OfCluster } else { Knowledge::OfNode };
    let told = &Reservations { unknown: String::new(), ..told.clone() };
    let mut disks = survey(told).await?;
    let bystanders: Vec<DiskId> = json_file::read(BYSTANDERS)?.unwrap_or_default();
    disks.retain(|it| !bystanders.contains(&it.device.id));
    let record = &ChosenDisk { origin: DiskOrigin::Blank, ..record.clone() };
    let refused =
        |why| HostError::Refused(format!("{path} is ephemeral, and cannot be made anew: {why}"));
    let renewal = renewal(config, record, &disks, knowledge).map_err(refused)?;
    if !matches!(renewal, Renewal::NotNeeded) {
        // They wait for the disk since the boot, and would take it in the middle of the format.
        let unlock = record.encrypted.then(|| luks::unit_name(&record.uuid));
        for unit in [mount_unit_name(path)]
            .into_iter()
            .chain(unlock)
            .chain(record.role.array().map(raid::unit_name))
        {
            systemd.run(Action::Stop, &unit).await?;
        }
    }
    let on = match renewal {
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
