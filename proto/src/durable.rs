//! The one way that Drover writes a file: after a power cut there is the old one or the new one.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}", path.display())]
pub struct FileError {
    pub action: &'static str,
    pub path: PathBuf,
    pub source: io::Error,
}

impl FileError {
    pub fn on(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> FileError {
        move |source| FileError { action, path: path.to_owned(), source }
    }
}

/// Returns whether the file changed.
pub fn write(path: &Path, content: &[u8], mode: u32) -> Result<bool, FileError> {
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(false);
    }
    let replace = || -> io::Result<()> {
        let folder = folder_of(path);
        create_folder(folder)?;
        let mut file = tempfile::Builder::new().prefix(".drover").tempfile_in(folder)?;
        file.write_all(content)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    replace().map(|()| true).map_err(FileError::on("write", path))
}

/// Returns whether there was a file to remove.
pub fn remove(path: &Path) -> Result<bool, FileError> {
    // A read-only filesystem refuses even to remove what is not there.
    let absent =
        [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory, io::ErrorKind::InvalidFilename];
    if path.symlink_metadata().is_err_and(|error| absent.contains(&error.kind())) {
        return Ok(false);
    }
    match fs::remove_file(path).and_then(|()| File::open(folder_of(path))?.sync_all()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true).map_err(FileError::on("remove", path)),
    }
}

/// Of a file or a folder. Whatever is done after it cannot reach the disk before it.
pub fn rename(from: &Path, to: &Path) -> Result<(), FileError> {
    fs::rename(from, to)
        .and_then(|()| File::open(folder_of(to))?.sync_all())
        .and_then(|()| File::open(folder_of(from))?.sync_all())
        .map_err(FileError::on("move", from))
}

/// Returns whether the link changed.
pub fn link(path: &Path, target: &Path) -> Result<bool, FileError> {
    if fs::read_link(path).is_ok_and(|present| present == target) {
        return Ok(false);
    }
    remove(path)?;
    let folder = folder_of(path);
    create_folder(folder)
        .and_then(|()| std::os::unix::fs::symlink(target, path))
        .and_then(|()| File::open(folder)?.sync_all())
        .map(|()| true)
        .map_err(FileError::on("link", path))
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>, FileError> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some).map_err(FileError::on("read", path)),
    }
}

/// None, if the folder cannot be read.
pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn create_private_folder(folder: &Path) -> Result<(), FileError> {
    if folder.is_dir() {
        return Ok(());
    }
    let created = create_folder(folder)
        .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o700)));
    created.map_err(FileError::on("make the folder", folder))
}

/// Makes a folder for secrets and locks it for as long as the returned file is open.
/// `None`: another process holds it.
pub fn lock_private_folder(folder: &Path) -> Result<Option<File>, FileError> {
    create_private_folder(folder)?;
    let lock = || -> io::Result<Option<File>> {
        let file = File::create(folder.join("lock"))?;
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            locked => Ok(locked.map(|()| Some(file))?),
        }
    };
    lock().map_err(FileError::on("use the folder", folder))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A new folder is durable only once its parent is synced too.
fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    create_folder(folder_of(folder))?;
    fs::create_dir_all(folder)?;
    File::open(folder_of(folder))?.sync_all()
}

/// Removes every file in `folder` that is not among `needed`.
pub fn keep_only(folder: &str, needed: &[PathBuf]) -> Result<(), FileError> {
    for file in children(Path::new(folder)).filter(|file| !needed.contains(file)) {
        remove(&file)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_makes_its_folders_and_leaves_only_the_file() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("a/b/key");
        assert!(write(&path, b"one", PRIVATE).unwrap());
        assert!(!write(&path, b"one", PRIVATE).unwrap());
        assert!(write(&path, b"two", PRIVATE).unwrap());
        assert_eq!(read(&path).unwrap().as_deref(), Some("two"));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(root.path().join("a/b")).unwrap().count(), 1);
        assert!(remove(&path).unwrap());
        assert!(!remove(&path).unwrap());
    }

    #[test]
    fn a_folder_has_one_holder_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let held = lock_private_folder(root.path()).unwrap();
        assert!(held.is_some());
        assert!(lock_private_folder(root.path()).unwrap().is_none());
    }
}
