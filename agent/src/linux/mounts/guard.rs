//! The bare folder under a mount. While its disk is missing, nothing may be written there.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use drover_proto::durable::FileError;
use drover_spec::MountPoint;
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use walkdir::{DirEntry, WalkDir};

/// The kubelet's and containerd's folders are guarded by keeping those two down.
pub fn is_guarded(point: &MountPoint) -> bool {
    (point.disk.is_some() || point.published) && !point.is_runtime_folder()
}

/// Permissions would not stop root. Call it only while nothing is mounted there.
pub fn seal(path: &Path) -> Result<(), FileError> {
    fs::create_dir_all(path).map_err(FileError::on("make the folder", path))?;
    if let Err(error) = set_immutable(path, true) {
        log::warn!("{} can be written to while its mount is missing: {error}", path.display());
    }
    Ok(())
}

/// Call it only while nothing is mounted there.
pub fn unseal(path: &Path) {
    // A folder that is gone, or whose filesystem has no such flag, is not sealed.
    drop(set_immutable(path, false));
}

/// The empty folders in it too, since a volume may have the path of one.
fn set_immutable(path: &Path, on: bool) -> io::Result<()> {
    let top = fs::metadata(path)?.dev();
    let is_bare = |it: &DirEntry| it.metadata().is_ok_and(|it| it.is_dir() && it.dev() == top);
    for entry in WalkDir::new(path).into_iter().filter_entry(is_bare) {
        let folder = File::open(entry?.path())?;
        let flags = ioctl_getflags(&folder)?;
        if flags.contains(IFlags::IMMUTABLE) != on {
            ioctl_setflags(&folder, flags ^ IFlags::IMMUTABLE)?;
            folder.sync_all()?;
        }
    }
    Ok(())
}
