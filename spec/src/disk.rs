//! How a spec selects disks, and what it wants made of them.

use std::fmt;

use serde::{Deserialize, Serialize};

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
}
