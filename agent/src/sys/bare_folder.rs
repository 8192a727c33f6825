//! The bare folder under a mount. While its disk is missing, nothing may be written there.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use drover_proto::durable::FileError;
use drover_spec::MountPoint;
use rustix::fs::{CWD, IFlags, ioctl_getflags, ioctl_setflags};
use rustix::mount::{OpenTreeFlags, open_tree};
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

/// Makes a mount's folder inside a sealed one, which stays sealed.
pub fn make_room(path: &Path) -> Result<(), FileError> {
    let is_sealed = |it: &&Path| {
        File::open(it)
            .is_ok_and(|it| ioctl_getflags(it).is_ok_and(|it| it.contains(IFlags::IMMUTABLE)))
    };
    let Some(above) =
        path.ancestors().find(|it| it.exists()).filter(|it| *it != path).filter(is_sealed)
    else {
        return Ok(());
    };
    unseal(above);
    let made = seal(path);
    seal(above).and(made)
}

/// The folder that a mount hides. It is in reach for as long as this lives, and no other program sees that.
pub struct Beneath {
    _parent: OwnedFd,
    pub path: PathBuf,
}

impl Beneath {
    pub fn of(mount: &Path) -> Result<Beneath, FileError> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let parent = open_tree(CWD, mount.parent().unwrap_or(mount), flags)
            .map_err(|it| FileError::on("look beneath", mount)(it.into()))?;
        let path = Path::new(&format!("/proc/self/fd/{}", parent.as_raw_fd()))
            .join(mount.file_name().unwrap_or_default());
        Ok(Beneath { _parent: parent, path })
    }

    /// A folder that is bound onto itself, or that holds the bind's source, is in use.
    pub fn seal_if_bare(&self, mount: &Path) -> Result<(), FileError> {
        let inode = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let is_empty = fs::read_dir(&self.path).is_ok_and(|mut it| it.next().is_none());
        if is_empty && inode(&self.path) != inode(mount) { seal(&self.path) } else { Ok(()) }
    }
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
