//! What a change of storage must not do, as far as the coordinator can tell.

use std::path::Path;

use drover_proto::v1::CheckResult;
use drover_spec::{ChosenDisk, MAX_DISKS, MountPoint, VolumeGroup};

use super::case::Case;
use crate::kubernetes::volumes::Phase;

pub const OLD_AGENT: &str =
    "its agent is too old to tell whether someone else has a disk; upgrade it";

/// The disks that the agent would choose. `None` if it did not say, or said what no agent would.
pub fn chosen(checked: &CheckResult) -> Option<Vec<ChosenDisk>> {
    let disks: Vec<ChosenDisk> = serde_json::from_str(checked.disks.as_ref()?).ok()?;
    (disks.len() <= MAX_DISKS && disks.iter().all(ChosenDisk::is_well_formed)).then_some(disks)
}

fn changes_storage(Case { have, want, .. }: &Case<'_>) -> bool {
    (&have.mounts, &have.disks, &have.volumes) != (&want.mounts, &want.disks, &want.volumes)
        || have.volume_groups != want.volume_groups
}

/// The change cannot be judged without seeing the node's PersistentVolumes. A plan refuses it, and
/// a rollout waits, since their watch comes back a moment after the others.
pub fn lacks_view(case: &Case<'_>) -> bool {
    case.volumes.is_err()
        && changes_storage(case)
        && (case.have.publishes()
            || case.want.publishes()
            || (!case.dormant && case.want.new_disks(&case.have).next().is_some()))
}

pub fn problems(case: &Case<'_>) -> Vec<String> {
    let mut problems = unchosen(case);
    if !changes_storage(case) {
        return problems;
    }
    problems.extend(case.new_disk_problem.clone());
    match &case.volumes {
        Ok(volumes) => problems.extend(going(case).iter().flat_map(|point| {
            let on_it = volumes.iter().filter(|it| Path::new(&it.path).starts_with(&point.path));
            on_it.filter_map(|volume| {
                let Phase::Bound(claim) = &volume.phase else { return None };
                Some(format!(
                    "{} holds the volume {}, which is bound to the claim {claim}; delete the claim first",
                    point.path, volume.name
                ))
            })
        })),
        Err(why) if lacks_view(case) => problems.push(why.to_string()),
        Err(_) => {}
    }
    problems
}

/// Mounts whose files would no longer be at their path. Retiring a disk is the way to say so on purpose.
fn going(case: &Case<'_>) -> Vec<MountPoint> {
    let mut points = case.have.mount_points();
    let after = case.want.mount_points();
    let is_retired =
        |disk: &ChosenDisk| case.want.disks.iter().any(|it| it.retired && it.uuid == disk.uuid);
    points.retain(|point| {
        !after.iter().any(|it| it.shows_the_same_files(point))
            && !point.disk.as_ref().is_some_and(is_retired)
    });
    points
}

/// Between a plan and a node's turn, disks come and go. Only a new plan may choose again.
fn unchosen(case: &Case<'_>) -> Vec<String> {
    let Some(checked) =
        case.checked.filter(|it| it.problems.is_empty() && case.want.selects_disks())
    else {
        return Vec::new();
    };
    let standing = chosen(checked).unwrap_or_default();
    let stands = |disk: &ChosenDisk| {
        standing.iter().any(|it| {
            (&it.mount, &it.id) == (&disk.mount, &disk.id)
                && (it.uuid.is_empty() || it.uuid == disk.uuid)
        })
    };
    let lost = (case.want.disks.iter().filter(|disk| !stands(disk))).map(|disk| {
        format!("the disk {} for {} is no longer as the plan found it", disk.name(), disk.mount)
    });
    let empty = case.want.mounts.iter().filter(|mount| {
        mount.disk_request().is_some()
            && !case.want.disks.iter().any(|disk| disk.mount == mount.path)
            && !case
                .have
                .mounts
                .iter()
                .any(|old| old.path == mount.path && old.source == mount.source)
    });
    // One that was adopted with all of its disks has no record.
    let is_unplanned = |group: &&VolumeGroup| {
        let has_disk = |disks: &[ChosenDisk]| disks.iter().any(|it| it.mount == group.path());
        !case.have.volume_groups.contains(group)
            && !has_disk(&case.want.disks)
            && has_disk(&standing)
    };
    let groups = case.want.volume_groups.iter().filter(is_unplanned).map(VolumeGroup::path);
    let empty = empty.map(|mount| mount.path.clone()).chain(groups);
    let empty = empty.map(|path| format!("no plan has named the disks for {path} yet"));
    lost.chain(empty).map(|what| format!("{what}; run `drover apply` again")).collect()
}
