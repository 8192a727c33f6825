//! One disk, with all that a survey found out about it.

use drover_spec::ChosenDisk;
use drover_spec::quantity::format_size;

use super::contents::Contents;
use super::usage::Use;
use crate::sys::device::Device;
use crate::sys::raid::Array;

#[derive(Clone, Debug)]
pub struct Disk {
    pub device: Device,
    pub contents: Contents,
    pub in_use: Option<Use>,
    /// Why a selector has to name it.
    pub doubt: Option<String>,
    pub was_made_here: bool,
    /// Set if it is no disk, but an array that runs.
    pub array: Option<Array>,
    /// The volume group that it is in, or an empty name. `None` if LVM does not list it, or was not asked.
    pub group: Option<String>,
}

impl Disk {
    pub fn identity(&self) -> &str {
        self.device.id.name(self.contents.uuid())
    }

    /// Enough to find it in the rack and in `lsblk`.
    pub fn title(&self) -> String {
        let size = format_size(self.device.hardware.size);
        format!("{} ({}, {size})", self.identity(), self.device.path().display())
    }

    pub fn is_the_array(&self, record: &ChosenDisk) -> bool {
        let uuid = record.role.level().and(record.role.array());
        self.array.as_ref().is_some_and(|it| Some(&*it.uuid) == uuid)
    }

    /// The running array that has it for a member.
    pub fn array_among<'a>(&self, disks: &'a [Disk]) -> Option<&'a Disk> {
        disks.iter().find(|it| {
            it.array.as_ref().is_some_and(|it| it.health_of(&self.device.name).is_some())
        })
    }

    /// Like `in_use`, but an array that nobody uses is no use of its members.
    pub fn use_beyond_array<'a>(&'a self, disks: &'a [Disk]) -> Option<&'a Use> {
        match (&self.in_use, self.contents.array()) {
            (Some(Use::HeldBy(holder)), Some(_)) if holder.starts_with("md") => {
                self.array_among(disks)?.in_use.as_ref()
            }
            (in_use, _) => in_use.as_ref(),
        }
    }

    /// Why it may not be formatted, as the rest of a sentence about it.
    pub fn obstacle(&self) -> Option<String> {
        match (&self.in_use, &self.contents) {
            (None, Contents::Blank | Contents::Unfinished { .. }) => None,
            (Some(in_use), Contents::Blank) => Some(in_use.to_string()),
            (_, Contents::Unreadable(why)) => Some(format!("cannot be read ({why})")),
            (Some(in_use), contents) => Some(format!("holds {contents} and {in_use}")),
            (None, contents) => Some(format!("holds {contents}")),
        }
    }
}
