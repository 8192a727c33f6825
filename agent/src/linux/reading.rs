//! Reads from files that may be too large to hold.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use drover_proto::durable::FileError;
use ring::digest::{Context, SHA256};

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
