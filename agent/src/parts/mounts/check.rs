//! The check of a candidate's mounts. It only reads.

use std::path::Path;

use drover_proto::v1::CheckResult;
use drover_spec::quantity::format_bytes;
use drover_spec::{MountPoint, MountSource, NodeConfig};

use super::compare::{hidden_file, is_among, must_unmount};
use super::files::{is_on_trial, is_ours};
use super::manager::MountManager;
use super::relocate;
use crate::sys::device::{blkid, find_device};
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::names::{CONTAINERD, KUBELET};
use crate::sys::systemd::syntax::{fits_on_a_line, mount_unit_name};
use crate::sys::writable::unusable_folder;
use crate::sys::{facts, program};

/// Where another owner's unit for the same path would be, `/etc/fstab` included.
const UNIT_FOLDERS: [&str; 4] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/lib/systemd/system",
];
const MAX_UNIT_NAME: usize = 255;

impl MountManager {
    pub async fn check(
        &self,
        confirmed: &NodeConfig,
        candidate: &NodeConfig,
        result: &mut CheckResult,
    ) -> Result<(), HostError> {
        let from = &confirmed.mount_points();
        let to = &candidate.mount_points();
        if from == to {
            return Ok(());
        }
        if let Some(folder) = confirmed.moved_folders(candidate).first()
            && relocate::is_active(&self.systemd, KUBELET).await?
            && !(relocate::is_active(&self.systemd, CONTAINERD).await?
                && program::is_installed("ctr"))
        {
            let needs = format!("stopping the pods needs a running {CONTAINERD} and its `ctr`");
            result.problems.push(format!("mount {folder}: {needs}"));
        }
        let table = Table::read()?;
        for old in from.iter().filter(|old| must_unmount(old, from, to)) {
            if matches!(old.source, MountSource::Tmpfs { .. }) {
                result
                    .notes
                    .push(format!("{} is a tmpfs, so its files end with the mount", old.path));
            }
            // systemd would take these down with it.
            result.problems.extend(foreign_mount_below(&table, old, from));
        }
        for mount in to.iter().filter(|mount| !is_among(mount, from)) {
            let path = Path::new(&mount.path);
            let mut problems = Vec::from_iter(source_problem(mount, to).await?);
            if let MountSource::Bind { from } = &mount.source
                && mount.is_runtime_folder()
                && !super::compare::may_hold_files(candidate, &mount.path)
                && !confirmed.copied_folders(candidate).is_empty()
            {
                problems.extend(relocate::someones_files(Path::new(from)));
            }
            // A plan may come while an earlier revision's mount is on trial there.
            let is_tried_now = table.has(&mount.path) && is_on_trial(path);
            if !is_tried_now && !from.iter().any(|old| old.path == mount.path) {
                problems.extend(path_problem(mount, &table));
                result.problems.extend(foreign_mount_below(&table, mount, from));
                let in_use = !mount.is_runtime_folder() && table.backs_a_pod_volume(path);
                result.paths_in_use.extend(in_use.then(|| mount.path.clone()));
                // What shows there now may be on a mount that is about to go, or to be covered.
                let shifts = |it: &MountPoint| it.path != mount.path && path.starts_with(&it.path);
                if !from.iter().any(|old| shifts(old) && must_unmount(old, from, to)) {
                    problems.extend(hidden_file(mount));
                }
            }
            result
                .problems
                .extend(problems.iter().map(|problem| format!("mount {}: {problem}", mount.path)));
            let (memory, _) = facts::memory();
            if matches!(mount.source, MountSource::Tmpfs { size: Some(size) } if size > memory) {
                result.notes.push(format!(
                    "{} may grow past this node's {} of memory",
                    mount.path,
                    format_bytes(memory)
                ));
            }
        }
        Ok(())
    }
}

fn foreign_mount_below(table: &Table, mount: &MountPoint, ours: &[MountPoint]) -> Option<String> {
    if mount.is_runtime_folder() {
        // Those are the pods' own, and go with them.
        return None;
    }
    let is_ours = |point: &Path| {
        point == Path::new(&mount.path)
            || is_on_trial(point)
            || ours.iter().any(|own| point == Path::new(&own.path))
    };
    let other = table
        .0
        .iter()
        .find(|entry| entry.point.starts_with(&mount.path) && !is_ours(&entry.point))?;
    Some(format!(
        "mount {}: someone else's mount lies below it, at {}",
        mount.path,
        other.point.display()
    ))
}

fn path_problem(mount: &MountPoint, table: &Table) -> Option<String> {
    let name = mount_unit_name(&mount.path);
    let mut units = UNIT_FOLDERS.iter().map(|folder| Path::new(folder).join(&name));
    if !fits_on_a_line(&mount.path) || name.len() > MAX_UNIT_NAME {
        Some("systemd cannot name a unit after this path; choose a shorter or plainer one".into())
    } else if let Some(problem) = unusable_folder(Path::new(&mount.path)) {
        Some(problem)
    } else if let Some(unit) = units.find(|unit| unit.exists() && !is_ours(unit)) {
        Some(format!(
            "/etc/fstab or another unit already has this path ({}); remove that first",
            unit.display()
        ))
    } else {
        table
            .has(&mount.path)
            .then(|| "someone else has mounted something there; unmount it first".into())
    }
}

async fn source_problem(
    mount: &MountPoint,
    all: &[MountPoint],
) -> Result<Option<String>, HostError> {
    Ok(match &mount.source {
        // A chosen disk has had a check of its own.
        _ if mount.disk.is_some() => None,
        MountSource::Tmpfs { .. } | MountSource::Disk(_) => None,
        MountSource::Nfs { .. } => (!Path::new("/sbin/mount.nfs").exists())
            .then(|| "mount.nfs is not installed on this node".into()),
        MountSource::Bind { from: text } | MountSource::Device { device: text, .. }
            if !fits_on_a_line(text) =>
        {
            Some(format!("a systemd unit cannot hold the source {text:?}"))
        }
        MountSource::Bind { from } => {
            let arrives = all
                .iter()
                .any(|other| other.path != mount.path && Path::new(from).starts_with(&other.path));
            (!arrives && !Path::new(from).is_dir())
                .then(|| format!("the folder {from} does not exist on this node"))
        }
        MountSource::Device { device, fs_type } => {
            device_problem(device, fs_type.as_deref()).await?
        }
    })
}

async fn device_problem(
    device: &str,
    wanted_type: Option<&str>,
) -> Result<Option<String>, HostError> {
    let found = find_device(device).await?;
    let path = match found.lines().collect::<Vec<_>>()[..] {
        [] => return Ok(Some(format!("this node has no device {device}"))),
        [path] => path,
        // The paths of a multipath disk show its filesystem too; the mapped device is the one to use.
        ref several => {
            match several.iter().filter(|path| path.starts_with("/dev/mapper/")).collect::<Vec<_>>()
                [..]
            {
                [mapped] => mapped,
                _ => {
                    return Ok(Some(format!(
                        "{device} matches several devices: {}",
                        several.join(", ")
                    )));
                }
            }
        }
    };
    let probed = blkid(&["--probe", "--output", "export", path]).await?;
    let tag = |name: &str| probed.lines().find_map(|line| line.strip_prefix(name));
    Ok(match (tag("USAGE="), tag("TYPE=")) {
        (Some("filesystem"), Some(kind)) => wanted_type
            .filter(|wanted| *wanted != kind)
            .map(|wanted| format!("{path} holds {kind}, not {wanted}")),
        (_, Some(kind)) => Some(format!("{path} holds {kind}, which is not a filesystem")),
        (_, None) => {
            Some(format!("no filesystem was found on {path}, and Drover does not format it"))
        }
    })
}
