//! Secrets that a spec names. The store has them only encrypted, under a key that it does not have.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, PRIVATE};
use drover_proto::{now, v1};
use drover_spec::kubernetes::KEYRING;
use drover_spec::names::check_secret_name;
use drover_spec::{Cluster, NodeConfig};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::fleet::records::SecretRecord;
use crate::fleet::{Batch, Fleet, timestamp};
use crate::{Coordinator, Error, pki};

pub const KEY_FILE: &str = "secrets.key";
pub const MAX_SECRET_BYTES: usize = 64 << 10;
/// For one spec, so that all of a node's fit into one message.
const MAX_SPEC_SECRET_BYTES: usize = 2 << 20;
const MAX_SECRETS: usize = 1_000;

pub type Secrets = BTreeMap<String, SecretRecord>;

/// The key is read for each use, so that putting the file back needs no restart.
pub struct Vault(PathBuf);

impl Vault {
    pub fn in_folder(folder: &Path) -> Vault {
        Vault(folder.join(KEY_FILE))
    }

    fn unusable(&self) -> Error {
        Error::Refused(format!(
            "the secrets cannot be read: {} is missing or is another key; copy it from the coordinator that set them",
            self.0.display()
        ))
    }

    fn key(&self) -> Result<LessSafeKey, Error> {
        let bytes = durable::read(&self.0)?.and_then(|text| hex::decode(text.trim()).ok());
        let key = bytes.and_then(|bytes| UnboundKey::new(&CHACHA20_POLY1305, &bytes).ok());
        key.map(LessSafeKey::new).ok_or_else(|| self.unusable())
    }

    /// The name and version are authenticated, so one stored value cannot stand in for another.
    fn seal(&self, name: &str, version: u64, mut value: Vec<u8>) -> Result<String, Error> {
        let (nonce, about) = (pki::random::<NONCE_LEN>()?, Aad::from(format!("{name}@{version}")));
        let sealed = self.key()?.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            about,
            &mut value,
        );
        sealed.map(|()| hex::encode([&nonce[..], &value].concat())).map_err(|_| self.unusable())
    }

    pub fn open(&self, secrets: &Secrets, name: &str, version: u64) -> Result<Vec<u8>, Error> {
        let sealed = secrets
            .get(name)
            .and_then(|secret| secret.versions.get(&version))
            .ok_or_else(|| {
                Error::Refused(format!(
                    "the secret {name} is not set; run `drover secret set {name}`"
                ))
            })?;
        let (key, about) = (self.key()?, Aad::from(format!("{name}@{version}")));
        let open = || {
            let mut bytes = hex::decode(sealed).ok()?;
            let (nonce, value) = bytes.split_first_chunk_mut()?;
            Some(
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), about, value)
                    .ok()?
                    .to_vec(),
            )
        };
        open().ok_or_else(|| self.unusable())
    }

    /// The record of `name` with `value` as its newest version.
    pub fn next_version(
        &self,
        fleet: &Fleet,
        name: &str,
        value: Vec<u8>,
    ) -> Result<SecretRecord, Error> {
        if fleet.secrets.is_empty() && !self.0.exists() {
            durable::write(&self.0, hex::encode(pki::random::<32>()?).as_bytes(), PRIVATE)?;
        }
        self.check(&fleet.secrets)?;
        let mut record = fleet.secrets.get(name).cloned().unwrap_or_default();
        let last = record.newest().max(fleet.meta.spent_secret_version.unwrap_or(0));
        let (version, in_use) = (last + 1, fleet.versions_in_use(name));
        record.versions.retain(|version, _| in_use.contains(version));
        record.versions.insert(version, self.seal(name, version, value)?);
        record.updated = now();
        Ok(record)
    }

    /// Fails if this coordinator's key is not the one that the stored secrets have.
    pub fn check(&self, secrets: &Secrets) -> Result<(), Error> {
        secrets
            .iter()
            .next()
            .map_or(Ok(()), |(name, it)| self.open(secrets, name, it.newest()).map(drop))
    }

    /// Why `spec` cannot be rolled out, if its secrets stand in the way.
    pub fn refusals(&self, secrets: &Secrets, spec: &Cluster) -> Vec<String> {
        let opened: Vec<_> =
            spec.secrets().iter().map(|(name, it)| self.open(secrets, name, *it)).collect();
        let too_large =
            opened.iter().flatten().map(Vec::len).sum::<usize>() > MAX_SPEC_SECRET_BYTES;
        let limit =
            format!("the spec's secrets add up to more than {} MiB", MAX_SPEC_SECRET_BYTES >> 20);
        let errors = opened.into_iter().filter_map(Result::err).map(|error| error.to_string());
        errors.chain(too_large.then_some(limit)).collect()
    }

    /// A target's config may be one that the node itself reported, so only `entitled`, which is from
    /// the spec, says what it may have.
    pub fn for_target(
        &self,
        secrets: &Secrets,
        config: &NodeConfig,
        entitled: &NodeConfig,
    ) -> Vec<v1::Secret> {
        let needed =
            config.secrets.iter().filter(|(name, it)| entitled.secrets.get(*name) == Some(it));
        let secret = |(name, &version): (&String, &u64)| {
            let value = self
                .open(secrets, name, version)
                .inspect_err(|error| log::error!("{error}"))
                .ok()?;
            Some(v1::Secret { name: name.clone(), version, value })
        };
        needed.filter_map(secret).collect()
    }
}

impl Fleet {
    pub fn newest_secrets(&self) -> BTreeMap<String, u64> {
        self.secrets.iter().map(|(name, secret)| (name.clone(), secret.newest())).collect()
    }

    /// The versions that the rollout, or its rollback, may yet send.
    fn versions_in_use(&self, name: &str) -> Vec<u64> {
        self.specs.values().filter_map(|spec| spec.secrets().get(name).copied()).collect()
    }
}

impl Coordinator {
    pub async fn set_secret(
        &self,
        actor: &str,
        request: v1::SetSecretRequest,
    ) -> Result<String, Error> {
        let v1::SetSecretRequest { name, value } = request;
        check_secret_name(&name).map_err(|error| Error::Invalid(error.to_string()))?;
        if name == KEYRING {
            return Err(Error::Invalid(format!(
                "{KEYRING} is Drover's own; change `secretsEncryption.key` instead"
            )));
        }
        if value.is_empty() || value.len() > MAX_SECRET_BYTES {
            return Err(Error::Invalid(format!(
                "a secret has 1 byte to {} KiB",
                MAX_SECRET_BYTES >> 10
            )));
        }
        let mut fleet = self.fleet.lock().await;
        if fleet.secrets.len() >= MAX_SECRETS && !fleet.secrets.contains_key(&name) {
            return Err(Error::Refused(format!(
                "the coordinator holds its limit of {MAX_SECRETS} secrets"
            )));
        }
        let newest = fleet.secrets.get(&name).map_or(0, SecretRecord::newest);
        if self.vault.open(&fleet.secrets, &name, newest).is_ok_and(|old| old == value) {
            return Ok(format!("the secret {name} has that value already"));
        }
        let record = self.vault.next_version(&fleet, &name, value)?;
        let version = record.newest();
        let message =
            format!("set the secret {name} to version {version}; nodes get it with the next apply");
        let mut batch = Batch::default();
        batch.note(actor, "", &message);
        batch.secrets.push((name, Some(record)));
        fleet.commit(batch).await?;
        Ok(message)
    }

    pub async fn remove_secret(&self, actor: &str, name: &str) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let needs =
            |revision| fleet.specs.get(&revision).is_some_and(|it| it.secrets().contains_key(name));
        if !fleet.secrets.contains_key(name) {
            return Err(Error::Refused(format!(
                "there is no secret {name:?}; see `drover secret list`"
            )));
        }
        if name == KEYRING {
            return Err(Error::Refused(format!(
                "{KEYRING} stays: Secrets and snapshots may be encrypted with it"
            )));
        }
        // Without the key it is lost already, and removing it is the way to start again.
        let is_needed = needs(fleet.revision_in_force()) || needs(fleet.rollout.last_completed());
        if is_needed && self.vault.check(&fleet.secrets).is_ok() {
            return Err(Error::Refused(format!(
                "the spec names {name}; apply one that does not first"
            )));
        }
        let (mut batch, message) = (Batch::default(), format!("removed the secret {name}"));
        batch.note(actor, "", &message);
        batch.secrets.push((name.to_owned(), None));
        fleet.commit(batch).await?;
        Ok(message)
    }

    pub async fn list_secrets(&self) -> v1::SecretList {
        let fleet = self.fleet.lock().await;
        let applied = fleet.specs.get(&fleet.revision_in_force());
        let view = |(name, secret): (&String, &SecretRecord)| v1::SecretStatus {
            name: name.clone(),
            version: secret.newest(),
            applied_version: applied.and_then(|spec| spec.secrets().get(name).copied()),
            updated: timestamp(secret.updated),
        };
        v1::SecretList { secrets: fleet.secrets.iter().map(view).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_gets_only_what_its_spec_names_and_a_value_cannot_change_names() {
        let folder = tempfile::tempdir().unwrap();
        let vault = Vault::in_folder(folder.path());
        std::fs::write(&vault.0, "11".repeat(32)).unwrap();
        let sealed = vault.seal("a", 1, b"hunter2".to_vec()).unwrap();
        let record = SecretRecord { versions: [(1, sealed)].into(), ..SecretRecord::default() };
        let secrets = Secrets::from([("a".into(), record.clone()), ("b".into(), record)]);
        assert!(vault.open(&secrets, "b", 1).is_err());

        let claims = NodeConfig { secrets: [("a".into(), 1)].into(), ..NodeConfig::default() };
        assert_eq!(vault.for_target(&secrets, &claims, &claims)[0].value, b"hunter2");
        assert!(vault.for_target(&secrets, &claims, &NodeConfig::default()).is_empty());
    }
}
