//! Writes files so that both a revert and a boot can put the old ones back.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError};

use crate::sys::boot_undo::BootUndo;
use crate::sys::error::HostError;
use crate::sys::host_files::Files;
use crate::sys::names::MARK;
use crate::sys::originals::{ORIGINALS, Saved, copy, is_as, put};
use crate::sys::{replaced, thread};

/// As the files were when the trial began.
pub const UNDO: &str = "/etc/drover/undo";
const BOOT_UNDO: BootUndo = BootUndo {
    unit: "drover-undo-files.service",
    tmpfiles: Some("/etc/tmpfiles.d/drover-trial-files.conf"),
};
pub const LARGEST_ORIGINAL: u64 = 16 << 20;

/// Saves what is at `path` unless it is one of `known`, and makes it what comes back when the file leaves the spec.
fn save_theirs(path: &Path, known: &[&[u8]]) -> Result<(), FileError> {
    if fs::metadata(path).is_ok_and(|it| it.len() > LARGEST_ORIGINAL) {
        return Err(FileError::on("keep a copy of", path)(std::io::ErrorKind::FileTooLarge.into()));
    }
    let Some(theirs) = fs::read(path).ok().filter(|it| !known.contains(&&it[..])) else {
        return Ok(());
    };
    replaced::save(path, &theirs)?;
    // One with Drover's first line may be an earlier agent's work.
    if !theirs.starts_with(MARK.as_bytes()) {
        let saved = Saved::of(ORIGINALS, path);
        durable::create_private_folder(Path::new(ORIGINALS))?;
        copy(path, &saved.copy)?;
        durable::remove(&saved.absent)?;
    }
    Ok(())
}

/// Returns the paths that changed.
pub fn try_out(
    had: &BTreeSet<PathBuf>,
    before: &Files,
    wanted: &Files,
) -> Result<Vec<PathBuf>, FileError> {
    for (path, (content, _)) in before.iter().filter(|(path, _)| !Saved::of(UNDO, path).exists()) {
        save_theirs(path, &[content, wanted.get(path).map_or(content, |it| &it.0)])?;
    }
    let gone: Vec<_> = had.iter().filter(|path| !wanted.contains_key(*path)).collect();
    let differing = wanted
        .iter()
        .filter(|(path, (content, mode))| !had.contains(*path) || !is_as(path, content, *mode));
    let mut at_boot = Vec::new();
    for path in differing.map(|(path, _)| path).chain(gone.iter().copied()) {
        let saved = Saved::of(UNDO, path);
        saved.save_once(path)?;
        at_boot.push((path.clone(), Some(saved.copy).filter(|copy| copy.exists())));
    }
    BOOT_UNDO.arm(&at_boot)?;
    let mut changed = Vec::new();
    for path in gone {
        changed.extend(Saved::of(ORIGINALS, path).restore(path)?.then(|| path.clone()));
    }
    for path in wanted.keys().filter(|path| !had.contains(*path)) {
        Saved::of(ORIGINALS, path).save_once(path)?;
    }
    for (path, (content, mode)) in wanted {
        changed.extend(put(path, content, *mode, (0, 0))?.then(|| path.clone()));
    }
    Ok(changed)
}

/// The paths that `work` changed, and its first error. No file keeps the others waiting for long.
async fn for_each<T: Send + 'static>(
    files: impl IntoIterator<Item = (PathBuf, T)>,
    work: fn(&Path, T) -> Result<bool, FileError>,
) -> (Vec<PathBuf>, Result<(), HostError>) {
    let mut changed = Vec::new();
    let mut outcome = Ok(());
    for (path, item) in files {
        let own = path.clone();
        let done = thread::on_path(&path, move || work(&own, item)).await;
        outcome = outcome.and(done.map(|did| changed.extend(did.then_some(path))));
    }
    (changed, outcome)
}

pub async fn repair(wanted: Files) -> (Vec<PathBuf>, Result<(), HostError>) {
    for_each(wanted, |path, (content, mode)| {
        // A file that a newer agent adds to the same settings must go with them.
        if !path.exists() {
            Saved::of(ORIGINALS, path).save_once(path)?;
        }
        save_theirs(path, &[&content])?;
        put(path, &content, mode, (0, 0))
    })
    .await
}

/// `tried` are the candidate's files.
pub async fn undo(
    paths: BTreeSet<PathBuf>,
    mut tried: Files,
) -> (Vec<PathBuf>, Result<(), HostError>) {
    let paths: Vec<_> = paths
        .into_iter()
        .map(|path| (tried.remove(&path), path))
        .map(|(ours, path)| (path, ours))
        .collect();
    for_each(paths, |path, ours| {
        let saved = Saved::of(UNDO, path);
        let is_theirs = |now: &Vec<u8>| {
            ours.as_ref().is_some_and(|it| it.0 != *now)
                && fs::read(&saved.copy).ok().as_ref() != Some(now)
        };
        // A full disk must not stop a revert.
        if let Some(Err(error)) = fs::read(path)
            .ok()
            .filter(|it| saved.exists() && is_theirs(it))
            .map(|it| replaced::save(path, &it))
        {
            log::error!("{error}");
        }
        saved.restore(path)
    })
    .await
}

/// The unit goes first, so that it never removes a file whose copy is gone.
pub fn end_trial() -> Result<(), FileError> {
    BOOT_UNDO.disarm()?;
    durable::keep_only(UNDO, &[])
}
