//! Finds what a change could not write or take back, before it begins.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use drover_proto::durable::FileError;
use drover_proto::text::error_chain;
use futures::future::join_all;
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use super::thread;

/// One line for each folder or file that cannot be replaced.
pub async fn problems(paths: impl IntoIterator<Item = PathBuf>) -> Vec<String> {
    let ask =
        async |path: PathBuf| thread::on_path(&path.clone(), move || probe(&path)).await.err();
    let errors = join_all(paths.into_iter().map(ask)).await;
    let mut lines: Vec<_> = errors.iter().flatten().map(|error| error_chain(error)).collect();
    lines.dedup();
    lines
}

fn probe(path: &Path) -> Result<(), FileError> {
    let flags = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .map(|it| it.stx_attributes);
    let fixed = [
        (StatxAttributes::IMMUTABLE | StatxAttributes::APPEND, "it is immutable; see `lsattr`"),
        (StatxAttributes::MOUNT_ROOT, "something is mounted on it"),
    ];
    let why = fixed.iter().find(|(bits, _)| flags.is_ok_and(|it| it.intersects(*bits)));
    if let Some((_, why)) = why.filter(|_| !path.is_dir()) {
        return Err(FileError::on("replace", path)(io::Error::other(*why)));
    }
    let folder = path.ancestors().find(|it| it.is_dir()).unwrap_or(Path::new("/"));
    // The file has no name, so nothing shows in the folder. The byte shows that there is room.
    tempfile::tempfile_in(folder)
        .and_then(|mut it| it.write_all(b"?"))
        .map_err(FileError::on("write in", folder))
}

/// Why `path` cannot be, or become, a real folder.
pub fn unusable_folder(path: &Path) -> Option<String> {
    let existing = path.ancestors().find(|path| path.symlink_metadata().is_ok())?;
    let shown = existing.display();
    if fs::canonicalize(existing).ok().as_deref() != Some(existing) {
        Some(format!("{shown} is or passes through a symbolic link; use the real path"))
    } else {
        (!existing.is_dir()).then(|| format!("{shown} is a file, not a folder"))
    }
}
