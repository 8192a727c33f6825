//! Disks: how a spec selects them, and the record of those that a plan has chosen.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::quantity::format_bytes;

/// For one node, retired disks included.
pub const MAX_DISKS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DiskSelector {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wwid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotational: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<u64>,
}

/// What a disk says of itself. A text is empty where it says nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    pub serial: String,
    pub wwid: String,
    pub model: String,
    pub rotational: bool,
    pub size: u64,
}

/// The `disk` source of a mount.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DiskRequest {
    pub selector: DiskSelector,
    pub each: bool,
    pub format: Option<Filesystem>,
    pub encrypt: bool,
    /// Every disk that matches goes into one array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raid: Option<RaidLevel>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ephemeral: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RaidLevel {
    Stripe,
    Mirror,
}

/// An entry of `volumeGroups`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VolumeGroup {
    pub name: String,
    pub selector: DiskSelector,
    /// Disks may be added to a group that Drover did not make.
    pub adopt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Filesystem {
    Ext4,
    Xfs,
}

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

impl Hardware {
    /// What no other disk in the world has. Hypervisors and people give the disks of many machines the
    /// same short name, such as `data1`, so that counts for nothing.
    pub fn unique(&self) -> Option<String> {
        let is_a_number = |text: &&String| {
            text.len() >= 8 && text.matches(|it| matches!(it, '1'..='9')).count() >= 3
        };
        let is_worldwide = ["naa.", "eui.", "uuid."].iter().any(|it| self.wwid.starts_with(it));
        let wwid = Some(&self.wwid).filter(|_| is_worldwide).filter(is_a_number);
        let serial = Some(&self.serial).filter(|it| !it.starts_with("drive-")).filter(is_a_number);
        wwid.cloned().or(serial.map(|it| format!("{it} {}", self.size)))
    }
}

impl DiskSelector {
    /// It can match only the one disk that the operator meant.
    pub fn names_a_disk(&self) -> bool {
        self.serial.is_some() || self.wwid.is_some()
    }

    pub fn matches(&self, disk: &Hardware) -> bool {
        let same = |wanted: &Option<String>, found: &str, fold: fn(&str) -> String| {
            wanted.as_ref().is_none_or(|wanted| !found.is_empty() && fold(wanted) == fold(found))
        };
        same(&self.serial, &disk.serial, fold_words)
            && same(&self.model, &disk.model, fold_words)
            && same(&self.wwid, &disk.wwid, fold_wwid)
            && self.rotational.is_none_or(|wanted| wanted == disk.rotational)
            && (self.min_size.unwrap_or(0)..=self.max_size.unwrap_or(u64::MAX)).contains(&disk.size)
    }
}

/// sysfs pads with spaces, and udev and `lsblk` turn them into underscores.
fn fold_words(text: &str) -> String {
    let words = text.split([' ', '_']).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").to_lowercase()
}

/// sysfs writes `naa.5000…`, `lsblk` `0x5000…` and udev `wwn-0x5000…`.
fn fold_wwid(text: &str) -> String {
    let text = fold_words(text);
    let prefixes = ["wwn-", "nvme-", "naa.", "eui.", "0x"];
    prefixes.iter().fold(&*text, |rest, prefix| rest.strip_prefix(prefix).unwrap_or(rest)).into()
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

impl RaidLevel {
    pub fn number(self) -> u8 {
        match self {
            RaidLevel::Stripe => 0,
            RaidLevel::Mirror => 1,
        }
    }
}

impl VolumeGroup {
    /// Where LVM puts its volumes. No mount can have such a path, so it stands for the group among chosen disks.
    pub fn path(&self) -> String {
        format!("/dev/{}", self.name)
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

impl Filesystem {
    pub fn as_str(self) -> &'static str {
        match self {
            Filesystem::Ext4 => "ext4",
            Filesystem::Xfs => "xfs",
        }
    }
}

impl fmt::Display for DiskSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            ("serial", self.serial.clone()),
            ("wwid", self.wwid.clone()),
            ("model", self.model.clone()),
            ("rotational", self.rotational.map(|it| it.to_string())),
            ("minSize", self.min_size.map(format_bytes)),
            ("maxSize", self.max_size.map(format_bytes)),
        ];
        let parts = parts.into_iter().filter_map(|(key, value)| Some(format!("{key}: {}", value?)));
        write!(f, "{{{}}}", parts.collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for DiskRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(level) = self.raid {
            write!(f, "{level} of ")?;
        }
        let each = if self.each || self.raid.is_some() { "each " } else { "" };
        let ephemeral = if self.ephemeral { "ephemeral " } else { "" };
        write!(f, "{each}{ephemeral}disk {}", self.selector)?;
        let encrypted = if self.encrypt { "encrypted " } else { "" };
        self.format.map_or(Ok(()), |kind| write!(f, ", {encrypted}{} if blank", kind.as_str()))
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
                write!(f, "{fs_type} on {level} of {members} disk(s) for {mount} (UUID {uuid})")
            }
            DiskRole::Member { .. } => write!(f, "member of the array for {mount}"),
            DiskRole::PhysicalVolume => write!(f, "physical volume of {mount}"),
        }
    }
}

impl fmt::Display for RaidLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RAID {}", self.number())
    }
}

impl fmt::Display for VolumeGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "each disk {}{}", self.selector, if self.adopt { ", adopted" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_takes_every_tools_spelling_and_nothing_else() {
        let disk = Hardware {
            serial: "S64F".into(),
            wwid: "naa.5000c500a1".into(),
            model: "INTEL  SSDSC2".into(),
            rotational: false,
            size: 1000,
        };
        let text = |text: &str| Some(text.to_owned());
        let any = DiskSelector::default;
        for (selector, matches) in [
            (DiskSelector { wwid: text("wwn-0x5000C500A1"), ..any() }, true),
            (DiskSelector { model: text("INTEL_SSDSC2"), serial: text("s64f"), ..any() }, true),
            (DiskSelector { min_size: Some(1000), max_size: Some(1000), ..any() }, true),
            (DiskSelector { serial: text("S64"), ..any() }, false),
            (DiskSelector { serial: text("S64F"), rotational: Some(true), ..any() }, false),
            (DiskSelector { min_size: Some(1001), ..any() }, false),
        ] {
            assert_eq!(selector.matches(&disk), matches, "{selector}");
        }
        assert!(!DiskSelector { wwid: text("0x"), ..any() }.matches(&Hardware::default()));
    }

    #[test]
    fn a_name_that_many_machines_give_a_disk_is_not_unique() {
        let is_unique = |(serial, wwid): (&str, &str)| {
            Hardware { serial: serial.into(), wwid: wwid.into(), ..Hardware::default() }
                .unique()
                .is_some()
        };
        assert!([("S64FNE0R512345", ""), ("data1", "naa.5000c500a1b2")].into_iter().all(is_unique));
        let common = [
            ("drive-scsi1-2-3-4", ""),
            ("persistent-disk-1", ""),
            ("QM00002", "t10.ATA QM12345"),
            ("", "eui.0000000000000000"),
        ];
        assert!(!common.into_iter().any(is_unique));
    }

    #[test]
    fn a_hostile_serial_stays_one_plain_name() {
        let name = |text| DiskId::hardware(text).map(|id| id.name("").to_owned());
        assert_eq!(name("../../etc\n%h x").as_deref(), Some("_.._etc_h_x"));
        assert_eq!(name(" .. "), None);
        assert!(name(&format!("{}7", "é0".repeat(99))).is_some_and(|it| it.ends_with('7')));
    }
}
