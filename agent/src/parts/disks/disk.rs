//! One disk, with all that a survey found out about it.

use drover_spec::quantity::format_size;

use super::contents::Contents;
use super::usage::Use;
use crate::sys::device::Device;

#[derive(Clone, Debug)]
pub struct Disk {
    pub device: Device,
    pub contents: Contents,
    pub in_use: Option<Use>,
    /// Why a selector has to name it.
    pub doubt: Option<String>,
    pub was_made_here: bool,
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
