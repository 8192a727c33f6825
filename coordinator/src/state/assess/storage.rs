//! What a change of storage must not do, as far as the coordinator can tell.

use std::path::Path;

use drover_proto::v1::CheckResult;
use drover_spec::{ChosenDisk, Digest, MAX_DISKS, MountPoint};

use super::case::Case;
use crate::kubernetes::volumes::Phase;

pub const OLD_AGENT: &str =
    "its agent is too old to tell whether someone else has a disk; upgrade it";

/// The disks that the agent would choose. `None` if it did not say, or said what no agent would.
pub fn chosen(checked: &CheckResult) -> Option<Vec<ChosenDisk>> {
    let disks: Vec<ChosenDisk> = serde_json::from_str(checked.disks.as_ref()?).ok()?;
    (disks.len() <= MAX_DISKS && disks.iter().all(ChosenDisk::is_well_formed)).then_some(disks)
}

/// Gives each blank disk the UUID that it will have. `seed` is the same for a plan and its apply,
/// and for nothing else.
pub fn name_blank_disks(disks: &mut [ChosenDisk], seed: &str) {
    for disk in disks.iter_mut().filter(|disk| disk.uuid.is_empty()) {
        let hex = Digest::of(format!("{seed} {}", disk.name()).as_bytes()).to_string();
        let part = |start: usize, length: usize| &hex[start..start + length];
        // Version 8, which is for UUIDs that are made in one's own way.
        let a = part(0, 8);
        let b = part(8, 4);
        let c = part(12, 3);
        let d = part(15, 3);
        let e = part(18, 12);
        disk.uuid = format!("{a}-{b}-8{c}-8{d}-{e}");
    }
}

fn changes_storage(Case { have, want, .. }: &Case<'_>) -> bool {
    (&have.mounts, &have.disks, &have.volumes) != (&want.mounts, &want.disks, &want.volumes)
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
    let empty = empty.map(|mount| format!("no plan has named the disks for {} yet", mount.path));
    lost.chain(empty).map(|what| format!("{what}; run `drover apply` again")).collect()
}
