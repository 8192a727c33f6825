//! What a node publishes as PersistentVolumes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::mount::is_within;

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

    pub(crate) fn has(&self, path: &str) -> bool {
        let name = path.strip_prefix(&self.path).and_then(|rest| rest.strip_prefix('/'));
        name.is_some_and(|name| !matches!(name, "" | "." | "..") && !name.contains('/'))
            && (self.kind == VolumeKind::Discover || self.shared_folders().any(|it| it == path))
    }
}

impl fmt::Display for VolumeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            VolumeKind::Share { count } => f.write_str(&crate::text::count(count, "shared folder")),
            VolumeKind::Discover => f.write_str("the mounts found there"),
        }?;
        write!(f, " as {}{}", self.storage_class, if self.adopt { ", adopted" } else { "" })
    }
}
