//! Drop-ins that keep the kubelet, and containerd, down while a mount that they need is missing.

use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PUBLIC};
use drover_spec::MountPoint;

use super::unit::{CANDIDATE, CONFIRMED};
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::names::{CONTAINERD, KUBELET, MARK};
use crate::sys::systemd::Systemd;
use crate::sys::systemd::syntax::mount_unit_name;

pub const CONTAINERD_FOLDER: &str = "/var/lib/containerd";
/// In the order that they start.
pub const SERVICES: [&str; 2] = [CONTAINERD, KUBELET];
/// A required mount has been missing, and may since have left the spec.
const HELD_DOWN: &str = "/run/drover/held-down";

fn drop_in(folder: &str, service: &str) -> PathBuf {
    Path::new(folder).join(format!("{service}.d/drover-mounts.conf"))
}

/// `BindsTo=`, unlike `RequiresMountsFor=`, also acts on a mount that goes away behind systemd's back.
fn lines(service: &str, points: &[&MountPoint]) -> String {
    let needs = |point: &&&MountPoint| {
        point.required && (service != CONTAINERD || point.path == CONTAINERD_FOLDER)
    };
    let units = points.iter().filter(needs).map(|point| mount_unit_name(&point.path));
    units.map(|unit| format!("BindsTo={unit}\nAfter={unit}\n")).collect()
}

fn write(file: &Path, lines: &str) -> Result<bool, FileError> {
    durable::write(file, format!("{MARK}\n[Unit]\n{lines}").as_bytes(), PUBLIC)
}

/// For a trial: only the mounts that stay still bind, so that taking one down stops no service.
/// Returns whether systemd must reload.
pub fn loosen(had: &[&MountPoint], staying: &[&MountPoint]) -> Result<bool, FileError> {
    let mut changed = false;
    for service in SERVICES.into_iter().filter(|it| lines(it, had) != lines(it, staying)) {
        changed |= write(&drop_in(CANDIDATE, service), &lines(service, staying))?;
    }
    Ok(changed)
}

/// Returns whether systemd must reload.
pub fn settle(points: &[MountPoint]) -> Result<bool, FileError> {
    let mut changed = false;
    for service in SERVICES {
        let file = drop_in(CONFIRMED, service);
        let lines = lines(service, &Vec::from_iter(points));
        changed |= if lines.is_empty() { durable::remove(&file)? } else { write(&file, &lines)? };
        changed |= durable::remove(&drop_in(CANDIDATE, service))?;
    }
    Ok(changed)
}

pub fn is_holding_down() -> bool {
    Path::new(HELD_DOWN).exists()
}

fn lacks_one(points: &[MountPoint], table: &Table) -> bool {
    points.iter().any(|point| point.required && !table.has(&point.path))
}

pub fn note_missing(points: &[MountPoint], table: &Table) -> Result<(), FileError> {
    if lacks_one(points, table) {
        durable::write(Path::new(HELD_DOWN), b"", PUBLIC)?;
    }
    Ok(())
}

/// Whether the kubelet is down only because a mount was missing: systemd does not start it again.
/// One that a person has stopped since the mount came back stays stopped.
pub async fn has_let_go(
    systemd: &Systemd,
    points: &[MountPoint],
    table: &Table,
) -> Result<bool, HostError> {
    if lacks_one(points, table) {
        return Ok(false);
    }
    let mut was_missing = durable::remove(Path::new(HELD_DOWN))?;
    let kubelet = systemd.unit(KUBELET).await?;
    let Some(kubelet) = kubelet.filter(|unit| unit.enabled && unit.active_state == "inactive")
    else {
        return Ok(false);
    };
    for point in points.iter().filter(|point| point.required) {
        let mount = systemd.unit(&mount_unit_name(&point.path)).await?;
        was_missing |= mount.is_some_and(|mount| mount.changed > kubelet.changed);
    }
    Ok(was_missing)
}
