//! The text of a spec, and places in it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::printable;
use crate::{MAX_SPEC_BYTES, Problem};

/// One file of a spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Decodes UTF-8, or UTF-16 that starts with a byte order mark.
    pub fn from_bytes(name: String, bytes: &[u8]) -> Result<Source, Problem> {
        if bytes.len() > MAX_SPEC_BYTES {
            return Err(too_large().in_file(&name));
        }
        match encoding_rs::UTF_8.decode(bytes) {
            (text, _, false) => Ok(Source { name, text: text.into_owned() }),
            (text, _, true) => {
                let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
                let source = Source { name, text: text.to_string() };
                Err(not_text(&source, before.len()))
            }
        }
    }
}

pub(crate) fn too_large() -> Problem {
    Problem::error(format!("the spec is larger than {} MiB", MAX_SPEC_BYTES >> 20))
        .with_help("move settings that nodes share to their pool, and pick nodes with `match`")
}

pub(crate) fn not_text(source: &Source, offset: usize) -> Problem {
    let line = 1 + source.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    Problem::error("the file is not UTF-8 text")
        .with_help("save it as UTF-8")
        .at(source, Span { file: 0, start: offset, end: offset, line })
}

/// A range of bytes in a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    /// Which of the sources that were read together.
    pub file: usize,
    pub start: usize,
    pub end: usize,
    /// The line of `start`, from 1.
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub file: String,
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", printable(&self.file), self.line)
    }
}
