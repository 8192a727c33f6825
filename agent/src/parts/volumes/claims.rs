//! Which volumes a claim has had. The coordinator keeps that too, and loses it in a restore.

use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PRIVATE};
use drover_spec::Digest;

use crate::sys::reading::value;

const FOLDER: &str = "/etc/drover/claims";

fn file(key: &str) -> PathBuf {
    Path::new(FOLDER).join(Digest::of(key.as_bytes()).to_string())
}

pub fn remember(key: &str, claim: &str) -> Result<(), FileError> {
    durable::write(&file(key), claim.as_bytes(), PRIVATE).map(drop)
}

/// Empty if there was none.
pub fn of(key: &str) -> String {
    value(file(key))
}

pub fn forget(key: &str) -> Result<(), FileError> {
    durable::remove(&file(key)).map(drop)
}
