//! What someone else has put into a file that Drover manages. It is saved before Drover's goes back.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_spec::Digest;

const FOLDER: &str = "/etc/drover/replaced";
/// For each file. Something that rewrites one all the time must not fill the disk.
const KEPT: usize = 20;

/// The files whose versions were saved, and where, until the next repair has told of them.
static UNTOLD: Mutex<Vec<(PathBuf, PathBuf)>> = Mutex::new(Vec::new());

pub fn save(path: &Path, content: &[u8]) -> Result<(), FileError> {
    durable::create_private_folder(Path::new(FOLDER))?;
    let folder = Path::new(FOLDER).join(path.strip_prefix("/").unwrap_or(path));
    let copy = folder.join(Digest::of(content).short());
    // A version that comes again counts as the newest.
    durable::remove(&copy)?;
    durable::write(&copy, content, PRIVATE)?;
    let mut versions: Vec<_> =
        durable::children(&folder).filter(|it| it.is_file() && *it != copy).collect();
    versions.sort_by_key(|it| std::cmp::Reverse(it.metadata().map_or(0, |it| it.mtime())));
    versions.iter().skip(KEPT - 1).try_for_each(|it| durable::remove(it).map(drop))?;
    UNTOLD.lock().unwrap_or_else(PoisonError::into_inner).push((path.to_owned(), copy));
    Ok(())
}

/// Drover's own units and drop-ins, as they are before a repair.
pub struct Before(Vec<(PathBuf, Vec<u8>)>);

impl Before {
    pub fn read(paths: impl IntoIterator<Item = PathBuf>) -> Before {
        Before(
            paths
                .into_iter()
                .filter_map(|path| Some((fs::read(&path).ok()?, path)))
                .map(|(content, path)| (path, content))
                .collect(),
        )
    }

    pub fn save_changed(self) -> Result<(), FileError> {
        let mut changed =
            self.0.iter().filter(|(path, content)| fs::read(path).ok().as_ref() != Some(content));
        changed.try_for_each(|(path, content)| save(path, content))
    }
}

/// Each file whose other version was saved since the last call, with where that is.
pub fn take_untold() -> Vec<(PathBuf, PathBuf)> {
    std::mem::take(&mut *UNTOLD.lock().unwrap_or_else(PoisonError::into_inner))
}
