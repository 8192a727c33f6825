//! The unit files of mounts: a trial's in `/run`, and those that the machine boots with in `/etc`.

use std::fs;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, PUBLIC};
use drover_spec::MountPoint;

use super::unit::{self, CANDIDATE, CHECK_PREFIX, CONFIRMED, TARGETS};
use crate::sys::error::HostError;
use crate::sys::names::MARK;
use crate::sys::reading::has_udev;
use crate::sys::systemd::syntax::mount_unit_name;
use crate::sys::{disk_identity, luks, raid};

pub fn is_candidate(point: &MountPoint) -> bool {
    Path::new(CANDIDATE).join(mount_unit_name(&point.path)).exists()
}

/// Whether the unit for this path is one that Drover wrote for a trial.
pub fn is_on_trial(path: &Path) -> bool {
    let unit = Path::new(CANDIDATE).join(mount_unit_name(&path.to_string_lossy()));
    unit.exists() && is_ours(&unit)
}

/// Whether the machine boots with exactly this at `path`.
pub fn boots_with(path: &str, point: Option<&MountPoint>) -> bool {
    let wanted =
        point.and_then(|point| unit::files(point, has_udev(), true).pop()).map(|(_, text)| text);
    fs::read_to_string(Path::new(CONFIRMED).join(mount_unit_name(path))).ok() == wanted
}

/// Returns all of its files, since an agent that was cut off may have written some that systemd has not read.
pub fn write_candidate(point: &MountPoint) -> Result<Vec<PathBuf>, HostError> {
    Ok(write(CANDIDATE, point)?.into_iter().map(|(file, _)| file).collect())
}

/// For a mount that goes, and is not replaced.
pub fn hide(point: &MountPoint) -> Result<(), HostError> {
    let file = Path::new(CANDIDATE).join(mount_unit_name(&point.path));
    Ok(durable::write(&file, unit::stand_in(&point.path).as_bytes(), PUBLIC).map(drop)?)
}

/// The files that the machine boots with.
pub fn confirmed(point: &MountPoint) -> impl Iterator<Item = PathBuf> {
    unit::files(point, false, true).into_iter().map(|(name, _)| Path::new(CONFIRMED).join(name))
}

/// Returns each file, and whether it changed.
fn write(folder: &str, point: &MountPoint) -> Result<Vec<(PathBuf, bool)>, HostError> {
    let mut files = Vec::new();
    for (name, text) in unit::files(point, has_udev(), folder == CONFIRMED) {
        let file = Path::new(folder).join(name);
        if file.exists() && !is_ours(&file) {
            return Err(HostError::NotOurs(file));
        }
        let changed = durable::write(&file, text.as_bytes(), PUBLIC)?;
        files.push((file, changed));
    }
    Ok(files)
}

#[derive(Default)]
pub struct Settled {
    pub rewritten: Vec<PathBuf>,
    pub removed: bool,
}

/// Leaves exactly `points` as the units that the machine boots with, and no candidates.
pub fn settle(points: &[MountPoint]) -> Result<Settled, HostError> {
    let mut settled = Settled::default();
    let mut wanted = Vec::new();
    let has_checks = points.iter().any(|it| disk_identity::command(it).is_some());
    if has_checks {
        disk_identity::install()?;
    }
    let has_arrays = points.iter().any(|it| unit::array_of(it).is_some());
    if has_arrays {
        raid::install_scripts()?;
    }
    for point in points {
        let written = write(CONFIRMED, point)?.into_iter();
        settled.rewritten.extend(written.filter_map(|(file, changed)| changed.then_some(file)));
        let name = mount_unit_name(&point.path);
        let file = Path::new(CONFIRMED).join(&name);
        for target in TARGETS {
            if target != unit::target(point) {
                durable::remove(&at_boot(target).join(&name))?;
            } else if durable::link(&at_boot(target).join(&name), &file)? {
                settled.rewritten.push(file.clone());
            }
        }
        wanted.extend(unit::files(point, false, true).into_iter().map(|(name, _)| name));
    }
    settled.rewritten.dedup();
    for name in our_units(CONFIRMED).filter(|name| !wanted.contains(name)) {
        TARGETS.iter().try_for_each(|it| durable::remove(&at_boot(it).join(&name)).map(drop))?;
        settled.removed |= durable::remove(&Path::new(CONFIRMED).join(name))?;
    }
    for name in our_units(CANDIDATE) {
        settled.removed |= durable::remove(&Path::new(CANDIDATE).join(name))?;
    }
    if !has_checks {
        disk_identity::uninstall()?;
    }
    if !has_arrays {
        raid::uninstall_scripts()?;
    }
    Ok(settled)
}

fn at_boot(target: &str) -> PathBuf {
    Path::new(CONFIRMED).join(format!("{target}.wants"))
}

pub fn is_ours(file: &Path) -> bool {
    fs::read(file).is_ok_and(|text| text.starts_with(MARK.as_bytes()))
}

fn our_units(folder: &'static str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(move |name| {
        (name.ends_with(".mount")
            || [luks::UNIT_PREFIX, CHECK_PREFIX, raid::UNIT_PREFIX]
                .iter()
                .any(|it| name.starts_with(it)))
            && is_ours(&Path::new(folder).join(name))
    })
}
