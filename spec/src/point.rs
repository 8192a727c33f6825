//! A config's mounts as the kernel will have them: one for each chosen disk.

use crate::mount::{RUNTIME_FOLDERS, is_within};
use crate::volume::Publication;
use crate::{ChosenDisk, DiskId, Mount, MountSource, NodeConfig};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountPoint {
    pub path: String,
    /// Never [`MountSource::Disk`].
    pub source: MountSource,
    pub options: Vec<String>,
    pub required: bool,
    pub published: bool,
    pub disk: Option<ChosenDisk>,
    /// The filesystem must be on a disk with one of these, or it is a copy. Empty if there is no telling.
    pub identities: Vec<String>,
}

impl MountPoint {
    /// Whether going from one to the other leaves the mount as it is.
    pub fn is_same_mount(&self, other: &MountPoint) -> bool {
        (&self.path, &self.source, &self.options) == (&other.path, &other.source, &other.options)
    }

    pub fn shows_the_same_files(&self, other: &MountPoint) -> bool {
        let both_in_memory = matches!(
            (&self.source, &other.source),
            (MountSource::Tmpfs { .. }, MountSource::Tmpfs { .. })
        );
        self.path == other.path && (both_in_memory || self.source == other.source)
    }

    pub fn is_runtime_folder(&self) -> bool {
        RUNTIME_FOLDERS.contains(&&*self.path)
    }
}

impl Mount {
    pub fn path_of(&self, disk: &ChosenDisk) -> String {
        match &self.source {
            MountSource::Disk(request) if request.each => format!("{}/{}", self.path, disk.name()),
            _ => self.path.clone(),
        }
    }
}

impl NodeConfig {
    /// Those with a filesystem, without the retired ones.
    pub fn disks_of<'a>(&'a self, mount: &'a Mount) -> impl Iterator<Item = &'a ChosenDisk> {
        self.disks
            .iter()
            .filter(|disk| disk.mount == mount.path && !disk.retired && disk.role.has_filesystem())
    }

    /// Without the retired ones.
    pub fn members_of<'a>(&'a self, array: &'a ChosenDisk) -> impl Iterator<Item = &'a ChosenDisk> {
        self.disks.iter().filter(|disk| disk.is_member_of(array) && !disk.retired)
    }

    /// The array that `disk` is, or is a member of.
    pub fn array_of(&self, disk: &ChosenDisk) -> Option<&ChosenDisk> {
        let mut arrays = self.disks.iter().filter(|it| it.role.level().is_some());
        arrays.find(|it| *it == disk || disk.is_member_of(it))
    }

    fn identities_under(&self, disk: &ChosenDisk) -> Vec<String> {
        let all = self.members_of(disk).chain([disk]).filter(|it| !it.ephemeral);
        all.filter(|it| matches!(it.id, DiskId::Hardware(_))).map(|it| it.name().into()).collect()
    }

    pub fn selects_disks(&self) -> bool {
        !self.volume_groups.is_empty()
            || self.mounts.iter().any(|mount| mount.disk_request().is_some())
    }

    /// Leaves out the disks of mounts and volume groups that this config does not have.
    #[must_use]
    pub fn with_disks(&self, disks: &[ChosenDisk]) -> NodeConfig {
        let place = |disk: &ChosenDisk| {
            let mount = self.mounts.iter().find(|it| it.path == disk.mount);
            let request = mount.and_then(Mount::disk_request);
            (request.is_some() || self.volume_groups.iter().any(|it| it.path() == disk.mount)).then(
                || ChosenDisk { ephemeral: request.is_some_and(|it| it.ephemeral), ..disk.clone() },
            )
        };
        let mut disks: Vec<_> = disks.iter().filter_map(place).collect();
        disks.sort();
        NodeConfig { disks, ..self.clone() }
    }

    /// The disks that a node which has `have` would begin to use.
    pub fn new_disks<'a>(&'a self, have: &'a NodeConfig) -> impl Iterator<Item = &'a ChosenDisk> {
        self.disks
            .iter()
            .filter(|disk| !disk.retired && !have.disks.iter().any(|had| had.uuid == disk.uuid))
    }

    /// Those of them that it would be allowed to format.
    pub fn disks_to_format<'a>(
        &'a self,
        have: &'a NodeConfig,
    ) -> impl Iterator<Item = &'a ChosenDisk> {
        self.new_disks(have).filter(|disk| disk.origin == crate::DiskOrigin::Blank)
    }

    /// Sorted by path, which puts parents first.
    pub fn mount_points(&self) -> Vec<MountPoint> {
        let mut points = Vec::new();
        for mount in &self.mounts {
            let point = MountPoint {
                path: mount.path.clone(),
                source: mount.source.clone(),
                options: mount.options.clone(),
                required: mount.required || mount.is_runtime_folder(),
                published: mount.publish.is_some(),
                disk: None,
                identities: Vec::new(),
            };
            if mount.disk_request().is_none() {
                points.push(point);
                continue;
            }
            points.extend(self.disks_of(mount).map(|disk| MountPoint {
                path: mount.path_of(disk),
                source: MountSource::Device {
                    device: disk.device(),
                    fs_type: Some(disk.fs_type.clone()),
                },
                disk: Some(disk.clone()),
                identities: self.identities_under(disk),
                ..point.clone()
            }));
        }
        // Mounting a bind would bring back the retired disk that its source is on.
        let vacant = self.vacant_folders(&points);
        points.retain(|point| {
            !matches!(&point.source, MountSource::Bind { from } if vacant.iter().any(|it| is_within(from, it)))
        });
        points.sort_by(|a, b| a.path.cmp(&b.path));
        points
    }

    /// Where a retired disk was, and no other is yet.
    fn vacant_folders(&self, points: &[MountPoint]) -> Vec<String> {
        let folder = |disk: &ChosenDisk| {
            Some(self.mounts.iter().find(|it| it.path == disk.mount)?.path_of(disk))
        };
        let folders = self.disks.iter().filter(|disk| disk.retired).filter_map(folder);
        folders.filter(|folder| points.iter().all(|it| it.path != *folder)).collect()
    }

    /// The kubelet's and containerd's folders that have to be unmounted or mounted on the way to `to`.
    pub fn moved_folders(&self, to: &NodeConfig) -> Vec<&'static str> {
        self.folders_unless(to, MountPoint::is_same_mount)
    }

    /// Those of them that end up on another filesystem.
    pub fn copied_folders(&self, to: &NodeConfig) -> Vec<&'static str> {
        self.folders_unless(to, MountPoint::shows_the_same_files)
    }

    fn folders_unless(
        &self,
        to: &NodeConfig,
        alike: fn(&MountPoint, &MountPoint) -> bool,
    ) -> Vec<&'static str> {
        if !self.mounts.iter().chain(&to.mounts).any(Mount::is_runtime_folder) {
            return Vec::new();
        }
        let differs = |folder: &&str| {
            let (before, after) = (self.mounts_behind(folder), to.mounts_behind(folder));
            before.len() != after.len()
                || before.iter().zip(&after).any(|(old, new)| !alike(old, new))
        };
        RUNTIME_FOLDERS.into_iter().filter(differs).collect()
    }

    /// The mount at `path` and, if that is a bind, those that hold its source.
    pub fn mounts_behind(&self, path: &str) -> Vec<MountPoint> {
        let mut points = self.mount_points();
        let source = points.iter().find_map(|point| match &point.source {
            MountSource::Bind { from } if point.path == path => Some(from.clone()),
            _ => None,
        });
        points.retain(|it| {
            it.path == path || source.as_ref().is_some_and(|from| is_within(from, &it.path))
        });
        points
    }
}

impl NodeConfig {
    pub fn publishes(&self) -> bool {
        !self.volumes.is_empty() || self.mounts.iter().any(|mount| mount.publish.is_some())
    }

    /// Where the files at `path` really are, by this config's own mounts: a path, or `server:/path`.
    pub fn origin_of(&self, path: &str) -> String {
        let mut path = path.to_owned();
        // Binds may form a circle.
        for _ in &self.mounts {
            let Some(mount) = self.mounts.iter().rfind(|it| is_within(&path, &it.path)) else {
                break;
            };
            let (MountSource::Bind { from } | MountSource::Nfs { export: from }) = &mount.source
            else {
                break;
            };
            path = format!("{}{}", from.trim_end_matches('/'), &path[mount.path.len()..]);
        }
        if path.is_empty() { "/".into() } else { path }
    }

    /// Each published mount's path, and each folder of `volumes`.
    pub fn published_folders(&self) -> impl Iterator<Item = &str> {
        let mounts = self.mounts.iter().filter(|it| it.publish.is_some()).map(|it| &*it.path);
        mounts.chain(self.volumes.iter().map(|it| &*it.path))
    }

    /// The NFS folders that it publishes, as `server:/path`.
    pub fn published_exports(&self) -> impl Iterator<Item = String> {
        self.published_folders().map(|it| self.origin_of(it)).filter(|it| !it.starts_with('/'))
    }

    /// `None` if this config does not publish `path`, whatever a node may say.
    pub fn publication(&self, path: &str) -> Option<Publication<'_>> {
        for mount in &self.mounts {
            let Some(storage_class) = &mount.publish else { continue };
            let uuid = match &mount.source {
                MountSource::Disk(_) => self
                    .disks_of(mount)
                    .find(|disk| mount.path_of(disk) == path)
                    .map(|disk| &*disk.uuid),
                _ => (mount.path == path).then_some(""),
            };
            if let Some(uuid) = uuid {
                return Some(Publication { storage_class, may_hold_files: mount.adopt, uuid });
            }
        }
        let set = self.volumes.iter().find(|set| set.has(path))?;
        Some(Publication { storage_class: &set.storage_class, may_hold_files: set.adopt, uuid: "" })
    }
}
