//! What a node publishes as PersistentVolumes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::mount::is_within;
use crate::{MountSource, NodeConfig};

/// For one node.
pub const MAX_VOLUMES: usize = 256;

/// An entry of `volumes`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct VolumeSet {
    pub path: String,
    pub kind: VolumeKind,
    pub storage_class: String,
    pub adopt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VolumeKind {
    Share { count: u32 },
    Discover,
}

/// How the volume at some path is to be published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publication<'a> {
    pub storage_class: &'a str,
    /// Files that are in it already may go to its first claim.
    pub may_hold_files: bool,
    /// Tells a disk from its replacement at the same path. Empty for other volumes.
    pub uuid: &'a str,
}

/// Whether one folder is the other, or lies in it.
pub fn overlap(one: &str, other: &str) -> bool {
    is_within(one, other) || is_within(other, one)
}

impl VolumeSet {
    /// The folders that Drover makes for it.
    pub fn shared_folders(&self) -> impl Iterator<Item = String> {
        let count = if let VolumeKind::Share { count } = self.kind { count } else { 0 };
        (1..=count).map(|number| format!("{}/vol{number}", self.path))
    }

    fn has(&self, path: &str) -> bool {
        let name = path.strip_prefix(&self.path).and_then(|rest| rest.strip_prefix('/'));
        name.is_some_and(|name| !matches!(name, "" | "." | "..") && !name.contains('/'))
            && (self.kind == VolumeKind::Discover || self.shared_folders().any(|it| it == path))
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

impl fmt::Display for VolumeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            VolumeKind::Share { count } => write!(f, "{count} shared folder(s)"),
            VolumeKind::Discover => f.write_str("the mounts found there"),
        }?;
        write!(f, " as {}{}", self.storage_class, if self.adopt { ", adopted" } else { "" })
    }
}
