//! What is on a disk. `blkid` finding nothing proves nothing, so the disk's two ends are read too.

use std::fmt;
use std::path::Path;

use drover_proto::text::error_chain;
use tokio::process::Command;

use super::mark::{END, Ends, is_zeros};
use crate::sys::device::Device;
use crate::sys::error::HostError;
use crate::sys::{luks, program, raid};

const NOTHING_FOUND: i32 = 2;
const AMBIVALENT: i32 = 8;
/// `sb_inprogress`, which mkfs.xfs clears last. The kernel mounts no filesystem that has it set.
const XFS_IN_PROGRESS: usize = 126;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    Blank,
    /// A format by Drover that was cut off.
    Unfinished {
        uuid: String,
    },
    Filesystem {
        kind: String,
        uuid: String,
        label: String,
    },
    Luks {
        uuid: String,
        label: String,
        has_key: bool,
    },
    /// Of one of Linux's own arrays. `uuid` is the member's.
    Member {
        array: String,
        uuid: String,
    },
    PhysicalVolume {
        uuid: String,
    },
    Other(String),
    Unreadable(String),
}

/// What `blkid` found.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Signature {
    pub kind: String,
    is_filesystem: bool,
    uuid: String,
    own_uuid: String,
    label: String,
    partition_table: String,
}

impl Signature {
    pub async fn of(path: &Path) -> Result<Signature, HostError> {
        let mut blkid = Command::new("blkid");
        let output =
            program::output(blkid.args(["--probe", "--output", "export"]).arg(path)).await?;
        let text = String::from_utf8_lossy(&output.stdout);
        match output.status.code() {
            Some(0 | NOTHING_FOUND) => Ok(Signature::parse(&text)),
            Some(AMBIVALENT) => {
                Ok(Signature { kind: "several signatures".into(), ..Signature::default() })
            }
            _ => Err(HostError::Tool {
                program: "blkid".into(),
                status: output.status,
                words: String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            }),
        }
    }

    fn parse(text: &str) -> Signature {
        let tag = |name: &str| {
            text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_owned()
        };
        Signature {
            kind: tag("TYPE="),
            is_filesystem: tag("USAGE=") == "filesystem",
            uuid: tag("UUID="),
            own_uuid: tag("UUID_SUB="),
            label: tag("LABEL="),
            partition_table: tag("PTTYPE="),
        }
    }

    /// `head` is the start of the same device.
    pub fn is_half_made(&self, head: &[u8]) -> bool {
        self.kind == "xfs" && head.get(XFS_IN_PROGRESS) == Some(&1)
    }
}

impl Contents {
    pub async fn of(device: &Device) -> Contents {
        let size = device.hardware.size;
        if size < 2 * END as u64 {
            return Contents::Other("too little room to be of use".into());
        }
        let look = async {
            // While the disk stays open, the kernel keeps these pages for blkid.
            let (ends, _open) =
                device.read(move |file| Ok((Ends::read(file, size)?, file.try_clone()?))).await?;
            let signature = Signature::of(&device.path()).await?;
            Ok::<_, HostError>(Contents::judge(signature, &ends, luks::has_key))
        };
        look.await.unwrap_or_else(|error| Contents::Unreadable(error_chain(&error)))
    }

    fn judge(signature: Signature, ends: &Ends, has_key: fn(&str) -> bool) -> Contents {
        let half_made = signature.is_half_made(&ends.head);
        let Signature { kind, is_filesystem, uuid, own_uuid, label, partition_table } = signature;
        if !partition_table.is_empty() {
            let name = if partition_table == "dos" { "MBR" } else { &partition_table };
            return Contents::Other(format!("a partition table ({})", name.to_uppercase()));
        }
        if let Some(marked) = ends.mark().filter(|_| ends.begin_as_marked())
            && (kind.is_empty() || (uuid == marked && (half_made || kind == "crypto_LUKS")))
        {
            return Contents::Unfinished { uuid: marked.to_owned() };
        }
        match &*kind {
            "" if ends.are_zeros() => Contents::Blank,
            "" => {
                let end = if is_zeros(&ends.head) { "end" } else { "start" };
                Contents::Other(format!("unknown data at its {end}"))
            }
            "crypto_LUKS" => Contents::Luks { has_key: has_key(&uuid), uuid, label },
            "LVM2_member" => {
                Contents::PhysicalVolume { uuid: raid::dashed(&uuid).unwrap_or_default() }
            }
            "linux_raid_member" => Contents::Member { array: uuid, uuid: own_uuid },
            _ if kind.ends_with("raid_member") => {
                Contents::Other(format!("a RAID member ({kind})"))
            }
            _ if is_filesystem => Contents::Filesystem { kind, uuid, label },
            _ => Contents::Other(kind),
        }
    }

    /// The UUID of the array that it is a member of.
    pub fn array(&self) -> Option<&str> {
        if let Contents::Member { array, .. } = self { Some(array) } else { None }
    }

    /// Empty if there is none.
    pub fn uuid(&self) -> &str {
        match self {
            Contents::Filesystem { uuid, .. }
            | Contents::Luks { uuid, .. }
            | Contents::PhysicalVolume { uuid } => uuid,
            _ => "",
        }
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Contents::Blank => "nothing",
            Contents::Unfinished { .. } => "a format that Drover did not finish",
            Contents::Filesystem { kind, .. } | Contents::Other(kind) => kind,
            Contents::Luks { .. } => "LUKS",
            Contents::Member { .. } => "a RAID member (linux_raid_member)",
            Contents::PhysicalVolume { .. } => "an LVM physical volume",
            Contents::Unreadable(_) => "unknown",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "00112233-4455-4677-8899-aabbccddeeff";

    /// A marked disk, with `head` written over its start.
    fn judge(blkid: &str, head: &[(usize, &[u8])]) -> String {
        let mut ends = Ends::marked(UUID);
        for (offset, bytes) in head {
            ends.head[*offset..offset + bytes.len()].copy_from_slice(bytes);
        }
        Contents::judge(Signature::parse(&blkid.replace("@", UUID)), &ends, |_| true).to_string()
    }

    #[test]
    fn the_mark_vouches_only_for_what_the_format_itself_wrote() {
        let unfinished = "a format that Drover did not finish";
        let bytes = hex::decode(UUID.replace('-', "")).unwrap();
        let xfs = "TYPE=xfs\nUSAGE=filesystem\nUUID=@";
        assert_eq!(judge("", &[]), unfinished);
        assert_eq!(judge("", &[(4096, b"group descriptors")]), unfinished);
        assert_eq!(judge(xfs, &[(32, &bytes), (126, &[1])]), unfinished);
        assert_eq!(judge("TYPE=crypto_LUKS\nUUID=@", &[(168, UUID.as_bytes())]), unfinished);

        assert_eq!(judge(xfs, &[(32, &bytes)]), "xfs");
        assert_eq!(judge("TYPE=xfs\nUSAGE=filesystem\nUUID=1", &[(126, &[1])]), "xfs");
        assert_eq!(judge("TYPE=crypto_LUKS\nUUID=1", &[(0, b"LUKS")]), "LUKS");
        assert_eq!(judge("TYPE=btrfs\nUSAGE=filesystem\nUUID=1", &[]), "btrfs");
        assert_eq!(judge("PTTYPE=gpt", &[]), "a partition table (GPT)");
        assert_eq!(judge("", &[(4095, b"x")]), "unknown data at its start");
    }

    #[test]
    fn one_byte_at_either_end_is_data() {
        let blank = Ends { head: vec![0; END], tail: vec![0; END] };
        let judge = |ends: &Ends| Contents::judge(Signature::default(), ends, |_| true);
        assert_eq!(judge(&blank), Contents::Blank);
        for (at_start, offset) in [(true, 0), (true, END - 1), (false, 0), (false, END - 1)] {
            let mut ends = blank.clone();
            (if at_start { &mut ends.head } else { &mut ends.tail })[offset] = 1;
            assert!(matches!(judge(&ends), Contents::Other(_)));
        }
    }
}
