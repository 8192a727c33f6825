//! The key in the data folder, and what is sealed with it. The store never has this key.

use std::path::{Path, PathBuf};

use drover_proto::durable::{self, PRIVATE};
use drover_spec::Digest;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::pki::{self, Trust};
use crate::error::Error;

pub const KEY_FILE: &str = "secrets.key";
const SEALED: &str = "sealed:";

/// The key is read for each use, so that putting the file back needs no restart.
pub struct Vault(PathBuf);

impl Vault {
    pub fn in_folder(folder: &Path) -> Vault {
        Vault(folder.join(KEY_FILE))
    }

    fn unusable(&self) -> Error {
        Error::Refused(format!(
            "the vault cannot be opened: {} is missing or is another key; copy it from a coordinator that has it, or restore a backup",
            self.0.display()
        ))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// Only for a store in which nothing is sealed yet.
    pub fn create_if_missing(&self) -> Result<(), Error> {
        if self.exists() { Ok(()) } else { self.import(&hex::encode(pki::random::<32>()?)) }
    }

    /// In hex.
    pub fn export(&self) -> Result<String, Error> {
        Ok(durable::read(&self.0)?.ok_or_else(|| self.unusable())?.trim().to_ascii_lowercase())
    }

    /// Another key that is there may be the only way into some other store, so it stays.
    pub fn import(&self, key: &str) -> Result<(), Error> {
        if self.exists() && self.export()? != key {
            return Err(Error::Refused(format!(
                "{} is another key; move it away first",
                self.0.display()
            )));
        }
        Ok(durable::write(&self.0, key.as_bytes(), PRIVATE).map(drop)?)
    }

    /// The same on all coordinators that have the same key.
    pub fn fingerprint(&self) -> Option<Digest> {
        Some(Digest::of(format!("drover vault {}", self.export().ok()?).as_bytes()))
    }

    fn key(&self) -> Result<LessSafeKey, Error> {
        let bytes = hex::decode(self.export()?).ok();
        let key = bytes.and_then(|bytes| UnboundKey::new(&CHACHA20_POLY1305, &bytes).ok());
        key.map(LessSafeKey::new).ok_or_else(|| self.unusable())
    }

    /// `about` is authenticated, so one stored value cannot stand in for another.
    pub fn seal(&self, about: &str, mut value: Vec<u8>) -> Result<String, Error> {
        let nonce = pki::random::<NONCE_LEN>()?;
        let sealed = self.key()?.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(about),
            &mut value,
        );
        sealed.map(|()| hex::encode([&nonce[..], &value].concat())).map_err(|_| self.unusable())
    }

    pub fn unseal(&self, about: &str, sealed: &str) -> Result<Vec<u8>, Error> {
        let key = self.key()?;
        let open = || {
            let mut bytes = hex::decode(sealed).ok()?;
            let (nonce, value) = bytes.split_first_chunk_mut()?;
            let opened =
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(about), value);
            Some(opened.ok()?.to_vec())
        };
        open().ok_or_else(|| self.unusable())
    }

    pub fn seal_trust(&self, mut trust: Trust) -> Result<Trust, Error> {
        for ca in trust.cas_mut() {
            ca.key =
                format!("{SEALED}{}", self.seal(&ca.name, std::mem::take(&mut ca.key).into())?);
        }
        Ok(trust)
    }

    /// One that is not sealed needs no key.
    pub fn open_trust(&self, mut trust: Trust) -> Result<Trust, Error> {
        for ca in trust.cas_mut() {
            if let Some(sealed) = ca.key.strip_prefix(SEALED) {
                ca.key = String::from_utf8_lossy(&self.unseal(&ca.name, sealed)?).into_owned();
            }
        }
        Ok(trust)
    }
}

impl Trust {
    pub fn is_sealed(&self) -> bool {
        self.current.key.starts_with(SEALED)
    }
}
