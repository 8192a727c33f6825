//! Drop-ins that keep the kubelet, and containerd, down while a mount that they need is missing.

use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PUBLIC};
use drover_spec::MountPoint;

use super::{CANDIDATE, CONFIRMED};
use crate::linux::systemd::syntax::mount_unit_name;
use crate::linux::{CONTAINERD, MARK};

pub const CONTAINERD_FOLDER: &str = "/var/lib/containerd";
/// In the order that they start.
pub const SERVICES: [&str; 2] = [CONTAINERD, crate::linux::kubelet::UNIT];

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
        let (file, lines) = (drop_in(CONFIRMED, service), lines(service, &Vec::from_iter(points)));
        changed |= if lines.is_empty() { durable::remove(&file)? } else { write(&file, &lines)? };
        changed |= durable::remove(&drop_in(CANDIDATE, service))?;
    }
    Ok(changed)
}
