//! The mark that a disk carries from the first write of a format until its first mount.
//!
//! It is on the disk, not in the agent's state, so it cannot outlive what someone else writes there
//! or be taken for another disk's.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, fadvise};

use crate::sys::device::Device;
use crate::sys::error::HostError;

/// How much of each end of a blank disk must be zeros.
pub const END: usize = 1 << 20;
pub const BLOCK: usize = 4096;
/// From the start of the last [`END`]. mke2fs and mkfs.xfs clear the last 128 KiB, and leave this.
const PLACE: usize = END / 2;
const WORDS: &str = "Drover began to format this disk, and has not used it yet. UUID: ";

#[derive(Clone, PartialEq, Eq)]
pub struct Ends {
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
}

impl Ends {
    pub fn read(file: &File, size: u64) -> io::Result<Ends> {
        // Only a hint: the kernel would read several times as much ahead.
        let _ = fadvise(file, 0, None, Advice::Random);
        let mut ends = Ends { head: vec![0; END], tail: vec![0; END] };
        file.read_exact_at(&mut ends.head, 0)?;
        file.read_exact_at(&mut ends.tail, tail_of(size))?;
        Ok(ends)
    }

    /// The UUID in the mark, if there is one.
    pub fn mark(&self) -> Option<&str> {
        let text = str::from_utf8(self.tail.get(PLACE..PLACE + BLOCK)?).ok()?;
        let uuid = text.strip_prefix(WORDS)?.trim_end_matches('\0');
        uuid.chars().all(|c| c.is_ascii_hexdigit() || c == '-').then_some(uuid)
    }

    pub fn are_zeros(&self) -> bool {
        is_zeros(&self.head) && is_zeros(&self.tail)
    }

    /// Whether the first block is as the marked format could have left it: zeros, or a header with
    /// the mark's UUID, which XFS stores as bytes and LUKS as text.
    pub fn begin_as_marked(&self) -> bool {
        let (Some(uuid), Some(first)) = (self.mark(), self.head.get(..BLOCK)) else { return false };
        let holds =
            |part: &[u8]| part.len() >= 16 && first.windows(part.len()).any(|it| it == part);
        is_zeros(first)
            || holds(uuid.as_bytes())
            || hex::decode(uuid.replace('-', "")).is_ok_and(|bytes| holds(&bytes))
    }

    #[cfg(test)]
    pub fn marked(uuid: &str) -> Ends {
        let mut ends = Ends { head: vec![0; END], tail: vec![0; END] };
        ends.tail[PLACE..PLACE + BLOCK].copy_from_slice(&block(uuid));
        ends
    }
}

pub fn is_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(BLOCK).all(|chunk| chunk == &[0; BLOCK][..chunk.len()])
}

pub fn tail_of(size: u64) -> u64 {
    size.saturating_sub(END as u64)
}

fn block(uuid: &str) -> Vec<u8> {
    let mut block = format!("{WORDS}{uuid}").into_bytes();
    block.resize(BLOCK, 0);
    block
}

/// The first write. It looks at the disk once more, and nobody can claim it in between.
pub async fn put(device: &Device, uuid: &str) -> Result<(), HostError> {
    let size = device.hardware.size;
    let mark = block(uuid);
    let write = move |file: &File| {
        let ends = Ends::read(file, size)?;
        if ends.begin_as_marked() {
            // The old header must be gone before the mark that vouches for it is.
            file.write_all_at(&vec![0; END], 0)?;
            file.sync_all()?;
        } else if !ends.are_zeros() {
            return Err(io::Error::other("something else has just written to it"));
        }
        file.write_all_at(&mark, tail_of(size) + PLACE as u64)
    };
    Ok(device.write_exclusively(write).await?)
}

/// Clears more of a blank disk than its ends. It looks at the disk once more, as [`put`] does.
pub async fn clear_blank(device: &Device, ranges: Vec<Range<u64>>) -> Result<(), HostError> {
    let size = device.hardware.size;
    let write = move |file: &File| {
        let ends = Ends::read(file, size)?;
        if !ends.are_zeros() && !ends.begin_as_marked() {
            return Err(io::Error::other("something else has just written to it"));
        }
        ranges.into_iter().try_for_each(|range| clear(file, range))
    };
    Ok(device.write_exclusively(write).await?)
}

pub fn clear(file: &File, range: Range<u64>) -> io::Result<()> {
    let zeros = vec![0; END];
    let end = range.end;
    range
        .step_by(END)
        .try_for_each(|start| file.write_all_at(&zeros[..END.min((end - start) as usize)], start))
}

/// Writes nothing unless the mark of `uuid` is there.
pub async fn remove(device: &Device, uuid: &str) -> Result<(), HostError> {
    let size = device.hardware.size;
    if device.read(move |file| Ends::read(file, size)).await?.mark() == Some(uuid) {
        let place = tail_of(size) + PLACE as u64;
        device.write_exclusively(move |file| file.write_all_at(&[0; BLOCK], place)).await?;
    }
    Ok(())
}
