//! A backup is one line, `drover-backup 1 SHA256`, and then a JSON object of every key and value in
//! the store. It is the same from either store, and goes into either.

use std::collections::BTreeMap;
use std::path::Path;

use drover_proto::durable;
use drover_spec::Digest;
use serde_json::Value;

use crate::fleet::records::{Meta, refuse_newer};
use crate::fleet::{Batch, META, SECRETS};
use crate::store::{self, Campaign, Entry, EtcdOptions, Store, StoreError, Transaction};
use crate::{Coordinator, Error};

const MAGIC: &str = "drover-backup";
const LAYOUT: &str = "1";

/// The contents of a backup whose checksum holds.
pub struct Backup(BTreeMap<String, String>);

/// Every write needs the fleet's lock, so the backup is of one moment.
pub(crate) async fn take(coordinator: &Coordinator, actor: &str) -> Result<Vec<u8>, Error> {
    let mut fleet = coordinator.fleet.lock().await;
    let entries = coordinator.store.read("").await?;
    let mut batch = Batch::default();
    batch.note(actor, "", "took a backup");
    // A full disk is when a backup matters most, so its record is not a condition.
    if let Err(error) = fleet.commit(batch).await {
        log::warn!("cannot record that {actor} took a backup: {error}");
    }
    if !coordinator.is_leading() {
        return Err(Error::NotLeading);
    }
    drop(fleet);
    let text = |Entry { key, value }| (key, Value::from(String::from_utf8_lossy(&value)));
    let body = Value::Object(entries.into_iter().map(text).collect()).to_string();
    Ok(format!("{MAGIC} {LAYOUT} {}\n{body}", Digest::of(body.as_bytes())).into_bytes())
}

impl Backup {
    pub fn read(file: &[u8]) -> Result<Backup, Error> {
        let mut parts = file.splitn(2, |&byte| byte == b'\n');
        let (header, body) = (
            String::from_utf8_lossy(parts.next().unwrap_or_default()),
            parts.next().unwrap_or_default(),
        );
        let damaged = || {
            Error::Invalid(
                "the backup is damaged or cut short, as its checksum shows; use another copy"
                    .into(),
            )
        };
        match header.split_whitespace().take(4).collect::<Vec<_>>()[..] {
            [MAGIC, LAYOUT, checksum]
                if checksum == Digest::of(body.trim_ascii_end()).to_string() =>
            {
                serde_json::from_slice(body).map(Backup).map_err(|_| damaged())
            }
            [MAGIC, LAYOUT, ..] | [MAGIC] => Err(damaged()),
            [MAGIC, ..] => Err(Error::Invalid(
                "the backup is from a newer Drover; restore it with that version".into(),
            )),
            _ => Err(Error::Invalid("that is not a file from `drover backup`".into())),
        }
    }

    /// What a restore needs besides: the file in the data folder without which its secrets cannot be read.
    pub fn key_file(&self) -> Option<&'static str> {
        self.0.keys().any(|key| key.starts_with(SECRETS)).then_some(crate::secrets::KEY_FILE)
    }

    /// Into an empty store only: a restore never overwrites anything.
    pub async fn restore(self, folder: &Path, etcd: Option<&EtcdOptions>) -> Result<(), Error> {
        let put = self.into_entries()?;
        let _lock = durable::lock_private_folder(folder)?
            .ok_or_else(|| Error::FolderInUse(folder.to_owned()))?;
        let Campaign::Won(store) = store::open(folder, etcd).await?.campaign("").await? else {
            return Err(Error::Refused("a coordinator is running on this etcd; stop them all, or use another --etcd-prefix".into()));
        };
        let outcome = fill(&*store, put).await;
        store.resign().await;
        outcome
    }

    fn into_entries(mut self) -> Result<Vec<Entry>, Error> {
        let unreadable = |_| Error::Invalid("the backup holds no coordinator's state".into());
        let meta = self.0.entry(META.to_owned()).or_default();
        refuse_newer(&serde_json::from_str(meta).map_err(unreadable)?)?;
        let restored = Meta { restored: true, ..serde_json::from_str(meta).map_err(unreadable)? };
        *meta = serde_json::to_string(&restored).map_err(unreadable)?;
        Ok(self
            .0
            .into_iter()
            .map(|(key, value)| Entry { key, value: value.into_bytes() })
            .collect())
    }
}

async fn fill(store: &dyn Store, put: Vec<Entry>) -> Result<(), Error> {
    match store.commit(Transaction { expect: vec![(META.into(), None)], put, delete: Vec::new() }).await {
        Err(StoreError::Conflict(_)) => Err(Error::Refused(
            "the store already holds a coordinator's state; restore into an empty data folder or another --etcd-prefix".into(),
        )),
        committed => Ok(committed?),
    }
}
