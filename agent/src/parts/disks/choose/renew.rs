//! On which disks an ephemeral filesystem is made anew. No plan names them, so the rules are narrow.

use drover_spec::text::count;
use drover_spec::{ChosenDisk, DiskId, DiskRole, DiskSelector, Mount, NodeConfig};

use super::recognise::{carries, has_uuid, is_the_disk, left};
use crate::parts::disks::contents::Contents;
use crate::parts::disks::disk::Disk;

/// Whose disks the survey could tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Knowledge {
    OfCluster,
    OfNode,
}

pub enum Renewal<'a> {
    NotNeeded,
    Format(&'a Disk),
    Array(Vec<&'a Disk>),
}

pub fn renewal<'a>(
    config: &NodeConfig,
    record: &ChosenDisk,
    disks: &'a [Disk],
    knowledge: Knowledge,
) -> Result<Renewal<'a>, String> {
    let mount = config.mounts.iter().find(|it| it.path == record.mount);
    let Some(request) = mount.and_then(Mount::disk_request).filter(|it| it.ephemeral) else {
        return Ok(Renewal::NotNeeded);
    };
    if let Some(disk) = disks
        .iter()
        .find(|it| carries(it, record) || (it.array.is_some() && is_the_disk(record, it)))
    {
        return match disk.obstacle() {
            _ if carries(disk, record) && !matches!(disk.contents, Contents::Unfinished { .. }) => {
                Ok(Renewal::NotNeeded)
            }
            None => Ok(Renewal::Format(disk)),
            Some(obstacle) => Err(left(disk, &obstacle)),
        };
    }
    let is_array = matches!(record.role, DiskRole::Array { .. });
    let parts: Vec<_> = if is_array { config.members_of(record).collect() } else { vec![record] };
    let mut found: Vec<_> =
        disks.iter().filter(|disk| parts.iter().any(|it| carries(disk, it))).collect();
    if found.len() >= parts.len() {
        return Ok(Renewal::NotNeeded);
    } else if let Some((disk, how)) =
        found.iter().find_map(|it| Some((it, it.use_beyond_array(disks)?)))
    {
        return Err(left(disk, &how.to_string()));
    }
    let is_own = |disk: &&Disk| {
        parts.iter().any(|it| matches!(it.id, DiskId::Hardware(_)) && it.id == disk.device.id)
    };
    for disk in disks.iter().filter(is_own).filter(|disk| !parts.iter().any(|it| carries(disk, it)))
    {
        disk.obstacle().map_or(Ok(()), |it| Err(left(disk, &it)))?;
        found.push(disk);
    }
    let missing = parts.len().saturating_sub(found.len());
    found.extend(successors(config, &request.selector, &parts, disks, missing, knowledge)?);
    found.truncate(parts.len());
    Ok(match found[..] {
        [disk] if !is_array => Renewal::Format(disk),
        _ => Renewal::Array(found),
    })
}

/// A cloud's instance comes back with other disks of the same kind.
fn successors<'a>(
    config: &NodeConfig,
    selector: &DiskSelector,
    parts: &[&ChosenDisk],
    disks: &'a [Disk],
    missing: usize,
    knowledge: Knowledge,
) -> Result<Vec<&'a Disk>, String> {
    let is_alike = |disk: &&Disk| {
        selector.matches(&disk.device.hardware)
            && parts.iter().any(|it| it.size == disk.device.hardware.size)
            && disk.array.is_none()
            && disk.obstacle().is_none()
            && (disk.doubt.is_none() || selector.names_a_disk())
            && !config.disks.iter().any(|it| is_the_disk(it, disk))
    };
    let mut alike: Vec<_> = disks.iter().filter(is_alike).collect();
    if alike.len() < missing {
        return Err(format!(
            "it lacks {}, and has {} of that size; see `drover disks`",
            count(missing, "disk"),
            count(alike.len(), "new blank one")
        ));
    } else if missing > 0
        && knowledge == Knowledge::OfNode
        && (selector.model.is_none() || alike.iter().any(|it| it.device.ids.is_empty()))
    {
        return Err("it would take other disks than it had, and waits for the coordinator to say that they are nobody's".into());
    }
    alike.truncate(missing);
    Ok(alike)
}

/// Its records name the disks that it had at first, and would take those that it has now for copies.
pub fn no_longer_ephemeral(
    confirmed: &NodeConfig,
    candidate: &NodeConfig,
    disks: &[Disk],
) -> Option<String> {
    let was_ephemeral = |record: &&ChosenDisk| {
        !record.ephemeral
            && !record.retired
            && confirmed.disks.iter().any(|it| it.ephemeral && it.uuid == record.uuid)
    };
    let has_moved = |record: &&ChosenDisk| {
        disks.iter().any(|it| has_uuid(it, record)) && !disks.iter().any(|it| carries(it, record))
    };
    let path = &candidate.disks.iter().filter(was_ephemeral).find(has_moved)?.mount;
    Some(format!(
        "mount {path}: it has come back on other disks; to end `ephemeral`, take the mount out of the spec, apply, and add it again"
    ))
}
