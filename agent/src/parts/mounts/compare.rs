//! Which mounts a change touches, and what they would hide.

use std::path::Path;

use drover_spec::{MountPoint, MountSource, NodeConfig};

pub fn is_tmpfs(point: &MountPoint) -> bool {
    matches!(point.source, MountSource::Tmpfs { .. })
}

pub fn is_among(point: &MountPoint, points: &[MountPoint]) -> bool {
    points.iter().any(|other| other.is_same_mount(point))
}

/// Whether `point`, one of `from`, has to come off on the way to `to`: it goes or changes, or what
/// it sits on does. A tmpfs that stays one is remounted instead.
pub fn must_unmount(point: &MountPoint, from: &[MountPoint], to: &[MountPoint]) -> bool {
    let stays = |one: &MountPoint, among: &[MountPoint]| {
        is_among(one, among)
            || (is_tmpfs(one) && among.iter().any(|it| it.shows_the_same_files(one)))
    };
    from.iter().any(|old| rests_on(point, old) && !stays(old, to))
        || to.iter().any(|new| rests_on(point, new) && !stays(new, from))
}

pub fn rests_on(point: &MountPoint, other: &MountPoint) -> bool {
    Path::new(&point.path).starts_with(&other.path)
        || matches!(&point.source, MountSource::Bind { from } if Path::new(from).starts_with(&other.path))
}

/// A disk was judged when it was chosen, and with no mount the folder goes back to where it came from.
pub fn may_hold_files(config: &NodeConfig, folder: &str) -> bool {
    let is_mounted = config.mount_points().iter().any(|it| it.path == folder);
    !is_mounted
        || config
            .mounts
            .iter()
            .any(|it| it.path == folder && (it.adopt || it.disk_request().is_some()))
}

/// Empty folders do not count, nor does what other filesystems below it hold.
pub fn hidden_file(mount: &MountPoint) -> Option<String> {
    if mount.is_runtime_folder() || !Path::new(&mount.path).is_dir() {
        return None;
    }
    let mut entries = walkdir::WalkDir::new(&mount.path).same_file_system(true).into_iter();
    let found = match entries.find(|it| !it.as_ref().is_ok_and(|it| it.file_type().is_dir()))? {
        Ok(file) => format!("would hide existing files, such as {}", file.path().display()),
        Err(error) => format!("might hide existing files ({error})"),
    };
    Some(format!("a mount at {} {found}; move them away, or choose another path", mount.path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tmpfs(path: &str, size: u64) -> MountPoint {
        MountPoint {
            path: path.into(),
            source: MountSource::Tmpfs { size: Some(size) },
            options: Vec::new(),
            required: false,
            published: false,
            disk: None,
            identities: Vec::new(),
        }
    }

    #[test]
    fn only_what_changes_or_rests_on_a_change_is_unmounted() {
        let from = [tmpfs("/mnt/a/inner", 1), tmpfs("/mnt/ab", 1), tmpfs("/mnt/gone", 1)];
        let to = [tmpfs("/mnt/a", 1), tmpfs("/mnt/a/inner", 1), tmpfs("/mnt/ab", 2)];
        assert_eq!(
            from.each_ref().map(|point| must_unmount(point, &from, &to)),
            [true, false, true]
        );
    }
}
