//! The packages' files that Drover has fetched. With them, neither the way forward nor the way back needs a repository.

use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError};
use drover_spec::quantity::format_bytes;

use super::manager::{Installed, Manager, Request, Step};
use crate::sys::error::HostError;
use crate::sys::kept_files;
use crate::sys::reading::free_bytes;

const FOLDER: &str = "/var/lib/drover-agent/packages/files";
const LEAST_ROOM: u64 = 1 << 30;

pub fn path(manager: &dyn Manager, name: &str, version: &str) -> PathBuf {
    let file = format!("{name}_{version}.{}", manager.extension());
    Path::new(FOLDER).join(file.replace(':', "%3a").replace('/', "%2f"))
}

/// Those of `packages` that are not here yet. One that the repositories lack is left out.
pub async fn fetch(
    manager: &dyn Manager,
    mut packages: Vec<(&str, &str)>,
    are_installed: bool,
) -> Result<(), HostError> {
    durable::create_private_folder(Path::new(FOLDER))?;
    for (name, version) in packages.iter().filter(|_| are_installed) {
        let kept = path(manager, name, version);
        if let Some(own) = manager.own_copy(name, version).filter(|_| !kept.exists()) {
            kept_files::copy(&own, &kept)?;
        }
    }
    packages.retain(|(name, version)| !path(manager, name, version).exists());
    if are_installed && !packages.is_empty() {
        let available = manager.available(&Vec::from_iter(packages.iter().map(|it| it.0))).await?;
        packages.retain(|&(name, version)| available.contains(&(name.into(), version.into())));
    }
    if packages.is_empty() {
        return Ok(());
    }
    check_room()?;
    let scratch = tempfile::tempdir_in(FOLDER).map_err(FileError::on("write", FOLDER.as_ref()))?;
    manager.download(&packages, are_installed, scratch.path()).await?;
    for file in durable::children(scratch.path()).filter(|it| it.is_file()) {
        let (name, version) = manager.identify(&file).await?;
        kept_files::copy(&file, &path(manager, &name, &version))?;
        durable::remove(&file)?;
    }
    Ok(())
}

fn check_room() -> Result<(), HostError> {
    match free_bytes(FOLDER) {
        Some(free) if free < LEAST_ROOM => Err(HostError::Refused(format!(
            "packages are fetched only with {} free in {FOLDER}; make room there",
            format_bytes(LEAST_ROOM)
        ))),
        _ => Ok(()),
    }
}

/// The file of an installed version stays, since it is the way back from the next one.
pub fn keep_only(
    manager: &dyn Manager,
    steps: &[Step],
    installed: &Installed,
) -> Result<(), FileError> {
    let of_steps = steps.iter().flat_map(|it| it.old.iter().chain(&it.new).map(|v| (&it.name, v)));
    let of_machine =
        installed.0.iter().flat_map(|(name, all)| all.keys().map(move |it| (name, it)));
    let needed = of_steps.chain(of_machine).map(|(name, version)| path(manager, name, version));
    let mut needed = Vec::from_iter(needed.filter(|it| it.exists()));
    for left_over in durable::children(Path::new(FOLDER)).filter(|it| it.is_dir()) {
        needed.extend(std::fs::remove_dir_all(&left_over).is_err().then_some(left_over));
    }
    durable::keep_only(FOLDER, &needed)
}

/// Does those of `steps` that are not done, from the files here, and removes no other package.
pub async fn carry_out(manager: &dyn Manager, steps: &[Step]) -> Result<(), HostError> {
    let file = |step: &Step| step.new.as_ref().map(|it| path(manager, &step.name, it));
    let mut installed = manager.installed().await?;
    let in_part =
        Vec::from_iter(steps.iter().filter(|it| installed.is_within(it)).filter_map(file));
    if !in_part.is_empty() || !installed.is_whole() || manager.was_interrupted() {
        manager.mend(&Vec::from_iter(in_part.into_iter().filter(|it| it.exists()))).await;
        installed = manager.installed().await?;
    }
    let due = Vec::from_iter(steps.iter().filter(|it| !installed.is_after(it)));
    if due.is_empty() {
        return Ok(());
    }
    let removal =
        |step: &&Step| Some((step.name.clone(), step.old.clone().filter(|_| step.new.is_none())?));
    let request = Request {
        files: due.iter().copied().filter_map(file).collect(),
        removals: due.iter().filter_map(removal).collect(),
        ..Request::default()
    };
    let is_meant =
        |step: &Step| step.new.is_some() || request.removals.iter().any(|it| it.0 == step.name);
    if let Some(other) = manager.simulate(&request).await?.iter().find(|it| !is_meant(it)) {
        return Err(HostError::Refused(format!("that would remove the package {}", other.name)));
    }
    let automatic = due.iter().filter(|it| it.is_automatic && it.new.is_some()).map(|it| &*it.name);
    manager.carry_out(&request, &Vec::from_iter(automatic)).await
}
