//! Gives each disk that is new in a config what it was chosen for.

use drover_proto::v1::Reservations;
use drover_spec::{ChosenDisk, DiskRole, NodeConfig};
use futures::future::try_join_all;

use super::choose::{self, Preparation};
use super::disk::Disk;
use super::survey::{note_as_made, survey};
use super::{array, format, group, mark};
use crate::sys::error::HostError;

/// If one of the disks is in doubt, it writes to none.
pub async fn prepare(
    confirmed: &NodeConfig,
    candidate: &NodeConfig,
    told: &Reservations,
) -> Result<(), HostError> {
    let new: Vec<_> = candidate.new_disks(confirmed).collect();
    if new.is_empty() {
        return Ok(());
    }
    note_as_made(candidate)?;
    let (arrays, plain): (Vec<&ChosenDisk>, Vec<_>) =
        new.iter().partition(|it| it.role.level().is_some());
    let disks = survey(told).await?;
    let (members, whole): (Vec<_>, Vec<_>) = steps(&plain, &disks)?
        .into_iter()
        .partition(|it| matches!(it.0.role, DiskRole::Member { .. }));
    try_join_all(whole.iter().map(|(chosen, step)| take_step(chosen, *step))).await?;
    group::fill(candidate, &plain).await?;
    for record in candidate.disks.iter().filter(|it| it.role.level().is_some() && !it.retired) {
        let own: Vec<_> =
            members.iter().filter(|it| it.0.is_member_of(record)).map(|it| it.1).collect();
        if arrays.contains(&record) {
            array::make(record, &own).await?;
            continue;
        }
        for step in own {
            let Preparation::Format(disk) = step else { continue };
            array::add(candidate, record, disk).await?;
        }
    }
    format_arrays(&arrays, told).await
}

/// For arrays that have just been made or started.
pub async fn format_arrays(arrays: &[&ChosenDisk], told: &Reservations) -> Result<(), HostError> {
    if !arrays.is_empty() {
        let disks = survey(told).await?;
        try_join_all(
            steps(arrays, &disks)?.into_iter().map(|(chosen, step)| take_step(chosen, step)),
        )
        .await?;
    }
    Ok(())
}

fn steps<'a>(
    records: &[&'a ChosenDisk],
    disks: &'a [Disk],
) -> Result<Vec<(&'a ChosenDisk, Preparation<'a>)>, HostError> {
    let step = |chosen: &&'a ChosenDisk| Ok((*chosen, choose::preparation(chosen, disks)?));
    records.iter().map(step).collect::<Result<_, _>>().map_err(HostError::Refused)
}

pub async fn take_step(chosen: &ChosenDisk, step: Preparation<'_>) -> Result<(), HostError> {
    let outcome = match step {
        Preparation::Format(disk) => format::format(disk, chosen).await,
        // A power cut may have come between the end of the format and this.
        Preparation::Keep(disk) => mark::remove(&disk.device, &chosen.uuid).await,
    };
    step.disk().device.announce();
    outcome
}
