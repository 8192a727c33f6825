//! Reads single values, and from files that may be too large to hold.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError};
use drover_spec::host::swap_separators;
use ring::digest::{Context, SHA256};
use serde_json::Value;

use super::error::HostError;

const MOST_BYTES: u64 = 256 << 10;

/// Of those that lie in its last [`MOST_BYTES`].
pub fn last_lines(path: &Path, count: usize) -> Result<Vec<String>, FileError> {
    let read = || -> io::Result<Vec<u8>> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MOST_BYTES)))?;
        let mut bytes = Vec::new();
        file.take(MOST_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = read().map_err(FileError::on("read", path))?;
    let mut lines: Vec<_> = String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect();
    Ok(lines.split_off(lines.len().saturating_sub(count)))
}

/// In hex.
pub fn sha256(path: &Path) -> Result<String, FileError> {
    let read = || -> io::Result<String> {
        let mut file = BufReader::new(File::open(path)?);
        let mut sum = Context::new(&SHA256);
        while let chunk @ [_, ..] = file.fill_buf()? {
            sum.update(chunk);
            let length = chunk.len();
            file.consume(length);
        }
        Ok(hex::encode(sum.finish()))
    };
    read().map_err(FileError::on("read", path))
}

/// A one-value file of `/proc` or `/sys`; empty where this machine has none.
pub fn value(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

/// `None` where there is no telling.
pub fn free_bytes(path: impl AsRef<Path>) -> Option<u64> {
    let stats = nix::sys::statvfs::statvfs(path.as_ref()).ok()?;
    Some(stats.blocks_available().saturating_mul(stats.fragment_size()))
}

pub fn has_udev() -> bool {
    Path::new("/run/udev/control").exists()
}

pub fn knob(name: &str) -> PathBuf {
    Path::new("/proc/sys").join(swap_separators(name))
}

pub fn read_yaml(path: &str) -> Result<Value, HostError> {
    Ok(durable::read(Path::new(path))?
        .and_then(|it| serde_saphyr::from_str(&it).ok())
        .unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_file_gives_its_end_and_its_digest() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text: String = (0..100_000).map(|number| format!("{number}\n")).collect();
        std::fs::write(&file, &text).unwrap();
        assert_eq!(last_lines(file.path(), 2).unwrap(), ["99998", "99999"]);
        let whole = drover_spec::Digest::of(text.as_bytes());
        assert_eq!(sha256(file.path()).unwrap(), whole.to_string());
    }
}
