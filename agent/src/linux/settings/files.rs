//! Files at paths of the spec's choosing. Whatever was there is kept, and comes back.
//!
//! They cannot live in `/run` during a trial, so a copy of each old one is kept, with a rule that has
//! systemd put it back at boot.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PRIVATE, PUBLIC};
use drover_proto::v1::CheckResult;
use drover_spec::Digest;

use super::ORIGINALS;
use super::wanted::Files;
use crate::linux::MARK;
use crate::linux::mounts::unusable_folder;
use crate::linux::systemd::syntax::{join_words, literal};

/// As the files were when the trial began.
const UNDO: &str = "/etc/drover/undo";
const BOOT_UNDO: &str = "/etc/tmpfiles.d/drover-trial-files.conf";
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
        Ok(_) => result
            .notes
            .push(format!("takes over {shown}; the old file comes back when it leaves the spec")),
        Err(_) => result.problems.extend(folder.and_then(|it| unusable_folder(&it))),
    }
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
pub fn try_out(had: &BTreeSet<PathBuf>, wanted: &Files) -> Result<Vec<PathBuf>, FileError> {
    let gone: Vec<_> = had.iter().filter(|path| !wanted.contains_key(*path)).collect();
    let differing = wanted
        .iter()
        .filter(|(path, (content, mode))| !had.contains(*path) || !is_as(path, content, *mode));
    let mut rules = String::new();
    for path in differing.map(|(path, _)| path).chain(gone.iter().copied()) {
        let saved = Saved::of(UNDO, path);
        saved.save_once(path)?;
        // Removal takes a pattern, and copying a plain path.
        let name = literal(&path.to_string_lossy());
        let pattern: String = name
            .chars()
            .flat_map(|c| "*?[{".contains(c).then_some('\\').into_iter().chain([c]))
            .collect();
        rules += &format!("r! {}\n", join_words(&[pattern]));
        if saved.copy.exists() {
            rules += &format!("C! {} - - - - {}\n", join_words(&[name]), saved.copy.display());
        }
    }
    if !rules.is_empty() {
        durable::write(Path::new(BOOT_UNDO), format!("{MARK}\n{rules}").as_bytes(), PUBLIC)?;
    }
    let mut changed = Vec::new();
    for path in gone {
        changed.extend(Saved::of(ORIGINALS, path).restore(path)?.then(|| path.clone()));
    }
    for path in wanted.keys().filter(|path| !had.contains(*path)) {
        Saved::of(ORIGINALS, path).save_once(path)?;
    }
    changed.extend(put_all(wanted)?);
    Ok(changed)
}

/// Returns the paths that changed.
pub fn put_all(wanted: &Files) -> Result<Vec<PathBuf>, FileError> {
    let mut changed = Vec::new();
    for (path, (content, mode)) in wanted {
        changed.extend(put(path, content, *mode, (0, 0))?.then(|| path.clone()));
    }
    Ok(changed)
}

/// Returns the paths that the trial had touched.
pub fn undo(paths: &BTreeSet<PathBuf>) -> Result<Vec<PathBuf>, FileError> {
    let touched: Vec<_> =
        paths.iter().filter(|path| Saved::of(UNDO, path).exists()).cloned().collect();
    touched.iter().try_for_each(|path| Saved::of(UNDO, path).restore(path).map(drop))?;
    Ok(touched)
}

/// The rule goes first, so that it never removes a file whose copy is gone.
pub fn end_trial() -> Result<(), FileError> {
    durable::remove(Path::new(BOOT_UNDO))?;
    keep_only(UNDO, &[])
}

pub fn keep_only(folder: &str, needed: &[PathBuf]) -> Result<(), FileError> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files
        .filter(|file| !needed.contains(file))
        .try_for_each(|file| durable::remove(&file).map(drop))
}
