//! The record of the disks that a plan has chosen.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::count;
use crate::{Digest, RaidLevel};

/// A disk that a plan has named for a mount. It is part of the node's config, so the agent touches
/// no other, and a rollback takes the choice back with everything else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ChosenDisk {
    /// The `path` of its mount, or of its volume group.
    pub mount: String,
    pub id: DiskId,
    /// Of the filesystem, the LUKS header or the physical volume. The coordinator fills it in for a
    /// blank disk. That of an array's member only names this record.
    pub uuid: String,
    pub fs_type: String,
    pub encrypted: bool,
    /// When it was chosen.
    pub size: u64,
    pub origin: DiskOrigin,
    pub retired: bool,
    #[serde(default, skip_serializing_if = "DiskRole::is_whole")]
    pub role: DiskRole,
    /// As its mount says. It is then known by its UUID alone, since it may come back as another disk.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ephemeral: bool,
}

/// `array` is an array's own UUID, which the coordinator fills in for a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum DiskRole {
    /// A disk with a filesystem of its own.
    #[default]
    Whole,
    /// Not a disk, but the filesystem on its members.
    Array {
        array: String,
        level: RaidLevel,
        members: usize,
    },
    Member {
        array: String,
    },
    PhysicalVolume,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DiskId {
    /// A serial or WWID, reduced to what is safe as a folder's name.
    Hardware(String),
    /// All there is to go by until the disk has a UUID on it.
    KernelName(String),
}

/// What was on a disk when it was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DiskOrigin {
    /// The only kind that may be formatted.
    Blank,
    /// A filesystem that Drover made earlier.
    Drover,
    Foreign,
}

impl DiskId {
    /// `None` if nothing is left of the text.
    pub fn hardware(text: &str) -> Option<DiskId> {
        let words = text.split(|c| !is_name_character(c)).filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("_");
        // The end of a long WWID is the part that differs.
        let name = name[name.len().saturating_sub(MAX_NAME)..].trim_start_matches(['.', '-']);
        (!name.is_empty()).then(|| DiskId::Hardware(name.to_owned()))
    }

    /// What the disk goes by, given the UUID on it or an empty one.
    pub fn name<'a>(&'a self, uuid: &'a str) -> &'a str {
        match self {
            DiskId::KernelName(_) if !uuid.is_empty() => uuid,
            DiskId::Hardware(name) | DiskId::KernelName(name) => name,
        }
    }
}

const MAX_NAME: usize = 48;

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')
}

impl DiskRole {
    pub fn is_whole(&self) -> bool {
        *self == DiskRole::Whole
    }

    pub fn has_filesystem(&self) -> bool {
        matches!(self, DiskRole::Whole | DiskRole::Array { .. })
    }

    pub fn array(&self) -> Option<&str> {
        match self {
            DiskRole::Array { array, .. } | DiskRole::Member { array } => Some(array),
            DiskRole::Whole | DiskRole::PhysicalVolume => None,
        }
    }

    pub fn level(&self) -> Option<RaidLevel> {
        if let DiskRole::Array { level, .. } = self { Some(*level) } else { None }
    }
}

/// Gives each blank disk and each new array the UUID that it will have. `seed` is the same for a plan
/// and its apply, and for nothing else.
pub fn name_blank_disks(disks: &mut [ChosenDisk], seed: &str) {
    let uuid = |name: &str| {
        let hex = Digest::of(format!("{seed} {name}").as_bytes()).to_string();
        // Version 8, which is for UUIDs that are made in one's own way.
        format!(
            "{}-{}-8{}-8{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..15],
            &hex[15..18],
            &hex[18..30]
        )
    };
    // A restored coordinator may use a seed again, for other disks at the same path.
    let array_name = |disk: &ChosenDisk| {
        let parts = disks.iter().filter(|it| it.mount == disk.mount && it.uuid.is_empty());
        format!("{} {}", disk.mount, Vec::from_iter(parts.map(ChosenDisk::name)).join(" "))
    };
    let array_names = Vec::from_iter(disks.iter().map(array_name));
    for (disk, array_name) in disks.iter_mut().zip(array_names) {
        if disk.uuid.is_empty() {
            disk.uuid = uuid(if disk.role.level().is_some() { &array_name } else { disk.name() });
        }
        if let DiskRole::Array { array, .. } | DiskRole::Member { array } = &mut disk.role
            && array.is_empty()
        {
            *array = uuid(&format!("array {array_name}"));
        }
    }
}

impl ChosenDisk {
    pub fn name(&self) -> &str {
        self.id.name(&self.uuid)
    }

    /// Its texts come from a disk and end up in paths and unit files.
    pub fn is_well_formed(&self) -> bool {
        let is_name = |text: &str| {
            (1..=MAX_NAME).contains(&text.len())
                && text.chars().all(is_name_character)
                && !text.starts_with(['.', '-'])
        };
        let is_uuid = |text: &str| {
            (is_name(text) && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-'))
                || (text.is_empty() && self.origin == DiskOrigin::Blank)
        };
        is_name(self.id.name(""))
            && is_name(&self.fs_type)
            && is_uuid(&self.uuid)
            && self.role.array().is_none_or(is_uuid)
    }

    pub fn is_member_of(&self, array: &ChosenDisk) -> bool {
        matches!(self.role, DiskRole::Member { .. })
            && (&self.mount, self.role.array()) == (&array.mount, array.role.array())
    }

    /// The name of an encrypted disk under `/dev/mapper`.
    pub fn mapping(&self) -> String {
        format!("drover-{}", self.uuid)
    }

    /// What is mounted, in the form of a mount's `device`.
    pub fn device(&self) -> String {
        if self.encrypted {
            format!("/dev/mapper/{}", self.mapping())
        } else {
            format!("UUID={}", self.uuid)
        }
    }
}

impl fmt::Display for ChosenDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let retired = if self.retired { "retired, " } else { "" };
        let encrypted = if self.encrypted { "encrypted " } else { "" };
        let ephemeral = if self.ephemeral { "ephemeral " } else { "" };
        let ChosenDisk { fs_type, mount, uuid, .. } = self;
        write!(f, "{retired}{ephemeral}{encrypted}")?;
        match &self.role {
            DiskRole::Whole => write!(f, "{fs_type} for {mount} (UUID {uuid})"),
            DiskRole::Array { level, members, .. } => {
                write!(
                    f,
                    "{fs_type} on {level} of {} for {mount} (UUID {uuid})",
                    count(members, "disk")
                )
            }
            DiskRole::Member { .. } => write!(f, "member of the array for {mount}"),
            DiskRole::PhysicalVolume => write!(f, "physical volume of {mount}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_serial_stays_one_plain_name() {
        let name = |text| DiskId::hardware(text).map(|id| id.name("").to_owned());
        assert_eq!(name("../../etc\n%h x").as_deref(), Some("_.._etc_h_x"));
        assert_eq!(name(" .. "), None);
        assert!(name(&format!("{}7", "é0".repeat(99))).is_some_and(|it| it.ends_with('7')));
    }
}
