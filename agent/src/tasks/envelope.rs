//! The age encryption of a snapshot on its way to the bucket and back.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use age::{Decryptor, Encryptor, IdentityFile};
use drover_proto::durable::{self, PRIVATE};

use crate::sys::error::HostError;

/// Also here, so that a bucket outlives a coordinator that had no backup.
const FILE: &str = "/etc/kubernetes/drover/snapshot-keys";

/// The first one encrypts.
#[derive(Clone)]
pub struct Keys {
    given: String,
    earlier: String,
}

impl Keys {
    /// Adds the coordinator's to those that this node has.
    pub fn keep(given: &str) -> Result<Keys, HostError> {
        let stored = durable::read(Path::new(FILE))?.unwrap_or_default();
        let new: String =
            given.lines().filter(|it| !stored.contains(it)).flat_map(|it| [it, "\n"]).collect();
        if !new.is_empty() {
            durable::write(Path::new(FILE), (new + &stored).as_bytes(), PRIVATE)?;
        }
        Ok(Keys { given: given.into(), earlier: stored })
    }

    pub fn encrypt(&self, from: &Path, to: &Path) -> io::Result<()> {
        let key = self.given.lines().next().ok_or(io::Error::other(
            "the coordinator gave no key for it; upgrade that, or see `drover status`",
        ))?;
        let recipients =
            IdentityFile::from_buffer(key.as_bytes())?.to_recipients().map_err(io::Error::other)?;
        let encryptor = Encryptor::with_recipients(recipients.iter().map(|it| &**it as _))
            .map_err(io::Error::other)?;
        let mut writer = encryptor.wrap_output(File::create(to)?)?;
        io::copy(&mut File::open(from)?, &mut writer)?;
        writer.finish().map(drop)
    }

    pub fn decrypt(&self, from: &Path, to: &Path) -> io::Result<()> {
        let decryptor =
            Decryptor::new_buffered(BufReader::new(File::open(from)?)).map_err(io::Error::other)?;
        let keys =
            IdentityFile::from_buffer(format!("{}\n{}", self.given, self.earlier).as_bytes())?;
        let keys = keys.into_identities().map_err(io::Error::other)?;
        let opened = decryptor.decrypt(keys.iter().map(|it| &**it as _));
        let mut reader = opened.map_err(|_| {
            io::Error::other("it is damaged, or for another `key` than the spec has had")
        })?;
        io::copy(&mut reader, &mut File::create(to)?).map(drop)
    }
}
