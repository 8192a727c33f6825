//! How a machine that boots from the network is recognised. Both values are its own claims.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::quote;

const MAX_SERIAL: usize = 64;

/// Parts of what makers leave in boards that they gave no number.
const PLACEHOLDERS: [&str; 11] = [
    "O.E.M",
    "TO BE FILLED",
    "DEFAULT STRING",
    "NOT SPECIFIED",
    "NOT APPLICABLE",
    "NOT AVAILABLE",
    "SERIAL",
    "UNKNOWN",
    "123456789",
    "INVALID",
    "N/A",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mac([u8; 6]);

/// In upper case, since firmware and stickers disagree about that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Serial(String);

#[derive(Debug, thiserror::Error)]
pub enum HardwareError {
    #[error("{} is not a MAC address; write one such as 52:54:00:12:34:56", quote(.0))]
    Mac(String),
    #[error("{} is not a serial number; use 1 to {MAX_SERIAL} printable ASCII characters", quote(.0))]
    Serial(String),
    #[error("{} is not a disk's serial; copy the end of its ID_SERIAL from `udevadm info`", quote(.0))]
    Disk(String),
}

impl FromStr for Mac {
    type Err = HardwareError;

    fn from_str(text: &str) -> Result<Mac, HardwareError> {
        let byte = |pair: &str| {
            let is_hex = pair.len() == 2 && pair.bytes().all(|it| it.is_ascii_hexdigit());
            u8::from_str_radix(pair, 16).ok().filter(|_| is_hex)
        };
        let bytes: Option<Vec<u8>> = text.splitn(7, [':', '-']).map(byte).collect();
        let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
        bytes.map(Mac).ok_or_else(|| HardwareError::Mac(text.to_owned()))
    }
}

impl FromStr for Serial {
    type Err = HardwareError;

    fn from_str(text: &str) -> Result<Serial, HardwareError> {
        let serial = text.trim_matches(' ');
        let is_printable = serial.bytes().all(|it| it == b' ' || it.is_ascii_graphic());
        if is_printable && (1..=MAX_SERIAL).contains(&serial.len()) {
            return Ok(Serial(serial.to_ascii_uppercase()));
        }
        Err(HardwareError::Serial(text.to_owned()))
    }
}

impl Serial {
    /// Many machines have such a one, so it identifies none.
    pub fn is_placeholder(&self) -> bool {
        PLACEHOLDERS.iter().any(|it| self.0.contains(it))
            || ["NONE", "OEM", "EMPTY", "NA", "DEFAULT"].contains(&&*self.0)
            || self.0.chars().all(|it| "0FX.- ".contains(it))
    }
}

/// The serial of the disk that an installer erases. It goes into the installer's patterns and command line.
pub fn check_install_disk(text: &str) -> Result<(), HardwareError> {
    let is_plain = text.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-:".contains(&it));
    if is_plain && (1..=128).contains(&text.len()) {
        Ok(())
    } else {
        Err(HardwareError::Disk(text.into()))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
