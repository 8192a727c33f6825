//! Files at paths of the spec's choosing. Whatever was there is kept, and comes back.
//!
//! They cannot live in `/run` during a trial, so a copy of each old one is kept, which any boot puts back.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PRIVATE, PUBLIC};
use drover_proto::v1::CheckResult;
use drover_spec::Digest;

use super::ORIGINALS;
use super::wanted::Files;
use crate::linux::boot_undo::BootUndo;
use crate::linux::mounts::unusable_folder;
use crate::linux::{HostError, MARK, replaced, thread};

/// As the files were when the trial began.
pub const UNDO: &str = "/etc/drover/undo";
const BOOT_UNDO: BootUndo = BootUndo {
    unit: "drover-undo-files.service",
    tmpfiles: "/etc/tmpfiles.d/drover-trial-files.conf",
};
const LARGEST_ORIGINAL: u64 = 16 << 20;

/// What is at a path, kept in a folder: either a copy, or a note that there was nothing.
struct Saved {
    copy: PathBuf,
    absent: PathBuf,
}

impl Saved {
    fn of(folder: &str, path: &Path) -> Saved {
        let copy =
            Path::new(folder).join(Digest::of(path.as_os_str().as_encoded_bytes()).to_string());
        Saved { absent: copy.with_extension("absent"), copy }
    }

    fn exists(&self) -> bool {
        self.copy.exists() || self.absent.exists()
    }

    /// The first one stands, so that starting again from the top saves nothing of Drover's.
    fn save_once(&self, path: &Path) -> Result<(), FileError> {
        if self.exists() {
            return Ok(());
        }
        self.copy.parent().map_or(Ok(()), durable::create_private_folder)?;
        if path.exists() {
            copy(path, &self.copy)
        } else {
            durable::write(&self.absent, b"", PRIVATE)
        }
        .map(drop)
    }

    fn restore(&self, path: &Path) -> Result<bool, FileError> {
        match (self.copy.exists(), self.absent.exists()) {
            (true, _) => copy(&self.copy, path),
            (false, true) => durable::remove(path),
            (false, false) => Ok(false),
        }
    }
}

fn copy(from: &Path, to: &Path) -> Result<bool, FileError> {
    let read = || Ok((fs::read(from)?, fs::metadata(from)?));
    let (content, about) = read().map_err(FileError::on("read", from))?;
    put(to, &content, about.mode() & 0o7777, (about.uid(), about.gid()))
}

fn is_as(path: &Path, content: &[u8], mode: u32) -> bool {
    fs::metadata(path).is_ok_and(|it| it.mode() & 0o7777 == mode)
        && fs::read(path).is_ok_and(|present| present == content)
}

fn put(
    path: &Path,
    content: &[u8],
    mode: u32,
    (user, group): (u32, u32),
) -> Result<bool, FileError> {
    let changes = !is_as(path, content, mode)
        || fs::metadata(path).is_ok_and(|it| (it.uid(), it.gid()) != (user, group));
    if changes {
        durable::write(path, content, mode)?;
        (chown(path, Some(user), Some(group)))
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
            .map_err(FileError::on("set the owner of", path))?;
    }
    Ok(changes)
}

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

pub fn check(path: &Path, result: &mut CheckResult) {
    let shown = path.display();
    let folder = path.ancestors().skip(1).find_map(|it| fs::canonicalize(it).ok());
    match path.symlink_metadata() {
        Ok(it) if !it.is_file() => {
            result.problems.push(format!("{shown} is a folder or a link, not a file"))
        }
        Ok(it) if it.len() > LARGEST_ORIGINAL => {
            result.problems.push(format!("{shown} is too large to keep a copy of"))
        }
        Ok(_) if is_program(path) => result.problems.push(format!(
            "{shown} is a program or a library, and no trial could show what depends on it; choose another path"
        )),
        Ok(_) => result
            .notes
            .push(format!("takes over {shown}; the old file comes back when it leaves the spec")),
        Err(_) => result.problems.extend(folder.and_then(|it| unusable_folder(&it))),
    }
}

fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    fs::File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_ok()
        && start == *b"\x7fELF"
}

/// The copy that comes back when `path` leaves the spec.
pub fn original(path: &Path) -> Option<PathBuf> {
    Some(Saved::of(ORIGINALS, path).copy).filter(|copy| copy.exists())
}

/// Makes `text` what comes back when `path` leaves the spec, if nothing would.
pub fn put_beneath_file(path: &str, text: &str) -> Result<(), FileError> {
    let saved = Saved::of(ORIGINALS, Path::new(path));
    if saved.absent.exists() {
        durable::write(&saved.copy, text.as_bytes(), PUBLIC)?;
        durable::remove(&saved.absent)?;
    }
    Ok(())
}

pub fn originals(path: &Path) -> [PathBuf; 2] {
    let Saved { copy, absent } = Saved::of(ORIGINALS, path);
    [copy, absent]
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
    let (mut changed, mut outcome) = (Vec::new(), Ok(()));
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
    keep_only(UNDO, &[])
}

pub fn keep_only(folder: &str, needed: &[PathBuf]) -> Result<(), FileError> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files
        .filter(|file| !needed.contains(file))
        .try_for_each(|file| durable::remove(&file).map(drop))
}
