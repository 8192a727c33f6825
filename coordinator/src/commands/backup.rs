//! Under its encryption, which the command line adds, a backup is one line, `drover-backup 2 SHA256`, and
//! then a JSON object of every key and value in the store. It is the same from either store, and goes into either.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use drover_proto::credentials::{Role, USER_LIFE};
use drover_proto::now;
use drover_spec::Digest;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::persist::{AUTHORITY, LIFECYCLE, META, SECRETS, TOKENS};
use crate::state::records::{ClusterRecord, Meta, TokenRecord, refuse_newer};
use crate::store::folder::{self, ADMIN_FILE};
use crate::store::{self, Campaign, Entry, EtcdOptions, Store, StoreError, Transaction};
use crate::term::Coordinator;
use crate::trust::admin_file;
use crate::trust::pki::{ADMIN, Authority, Trust};
pub use crate::trust::vault::KEY_FILE;
use crate::trust::vault::Vault;

const MAGIC: &str = "drover-backup";
/// Layout 1 lacks [`KEY_FILE`].
const LAYOUT: &str = "2";
/// Until `serve` puts its own address there.
const USUAL_SERVER: &str = "127.0.0.1:7443";

/// The contents of a backup whose checksum holds.
pub struct Backup(BTreeMap<String, String>);

/// What a restore has left out on purpose.
#[derive(Default)]
pub struct Restored {
    /// Those that had a token which was still good.
    pub pools: BTreeSet<String>,
    pub suspended_users: Vec<String>,
    pub lacks_key: bool,
}

/// Every write needs the fleet's lock, so the backup is of one moment.
pub(crate) async fn take(coordinator: &Coordinator, actor: &str) -> Result<Vec<u8>, Error> {
    let mut fleet = coordinator.fleet.lock().await;
    let key =
        coordinator.vault.check(fleet.secrets()).and_then(|()| coordinator.vault.export()).ok();
    let mut batch = Batch::default();
    batch.note(actor, "", "took a backup");
    // A full disk is when a backup matters most, so its record is not a condition.
    if let Err(error) = fleet.commit(batch).await {
        log::warn!("cannot record that {actor} took a backup: {error}");
    }
    let entries = coordinator.store.read("").await?;
    let trust = json!(coordinator.authority().trust);
    if !coordinator.is_leading() {
        return Err(Error::NotLeading);
    }
    let record =
        key.as_ref().map(|_| ClusterRecord { backed_up: now(), ..fleet.cluster_record().clone() });
    drop(fleet);
    let text = |Entry { key, value }| (key, Value::from(String::from_utf8_lossy(&value)));
    let mut body: serde_json::Map<_, _> = entries.into_iter().map(text).collect();
    body.insert(AUTHORITY.into(), trust.to_string().into());
    body.extend(key.map(|key| (KEY_FILE.into(), key.into())));
    body.extend(record.as_ref().map(|it| (LIFECYCLE.into(), json!(it).to_string().into())));
    let body = Value::Object(body).to_string();
    let file = format!("{MAGIC} {LAYOUT} {}\n{body}", Digest::of(body.as_bytes())).into_bytes();
    let handed_out = record.map(|it| (Digest::of(&file), it.backed_up));
    coordinator.fleet.lock().await.set_last_backup(handed_out);
    Ok(file)
}

/// The keys count as saved only once the caller has written the file.
pub(crate) async fn confirm(coordinator: &Coordinator, digest: &[u8]) -> Result<(), Error> {
    let mut fleet = coordinator.fleet.lock().await;
    let mut batch = Batch::default();
    let taken = fleet.last_backup().filter(|it| it.0.to_string().as_bytes() == digest);
    let Some((_, backed_up)) = taken else { return Ok(()) };
    batch.lifecycle = Some(ClusterRecord { backed_up, ..fleet.cluster_record().clone() });
    Ok(fleet.commit(batch).await?)
}

impl Backup {
    pub fn read(file: &[u8]) -> Result<Backup, Error> {
        let mut parts = file.splitn(2, |&byte| byte == b'\n');
        let header = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let body = parts.next().unwrap_or_default();
        let damaged = || {
            Error::Invalid(
                "the backup is damaged or cut short, as its checksum shows; use another copy"
                    .into(),
            )
        };
        match header.split_whitespace().take(4).collect::<Vec<_>>()[..] {
            [MAGIC, "1" | LAYOUT, checksum]
                if checksum == Digest::of(body.trim_ascii_end()).to_string() =>
            {
                serde_json::from_slice(body).map(Backup).map_err(|_| damaged())
            }
            [MAGIC, "1" | LAYOUT, ..] | [MAGIC] => Err(damaged()),
            [MAGIC, ..] => Err(Error::Invalid(
                "the backup is from a newer Drover; restore it with that version".into(),
            )),
            _ => Err(Error::Invalid("that is not a file from `drover backup`".into())),
        }
    }

    /// Whether it has secrets, and not the key to them.
    pub fn lacks_key(&self) -> bool {
        !self.0.contains_key(KEY_FILE) && self.0.keys().any(|key| key.starts_with(SECRETS))
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T, Error> {
        let value = self.0.get(key).and_then(|it| serde_json::from_str(it).ok());
        value.ok_or_else(|| Error::Invalid("the backup holds no coordinator's state".into()))
    }

    /// Into an empty store only: a restore never overwrites anything.
    pub async fn restore(
        self,
        folder: &Path,
        etcd: Option<&EtcdOptions>,
    ) -> Result<Restored, Error> {
        refuse_newer(&self.get(META)?)?;
        let _lock = folder::lock(folder)?;
        let backend = store::open(folder, etcd).await?;
        let Campaign::Won(store) = backend.campaign("").await? else {
            return Err(Error::Refused("a coordinator is running on this etcd; stop them all, or use another --etcd-prefix".into()));
        };
        let outcome = self.fill(&*store, folder, etcd.is_some()).await;
        store.resign().await;
        backend.close().await;
        outcome
    }

    async fn fill(
        mut self,
        store: &dyn Store,
        folder: &Path,
        is_shared: bool,
    ) -> Result<Restored, Error> {
        let used = || {
            Error::Refused("the store already holds a coordinator's state; restore into an empty data folder or another --etcd-prefix".into())
        };
        if !store.read(META).await?.is_empty() {
            return Err(used());
        }
        let vault = Vault::in_folder(folder);
        let lacks_key = self.lacks_key();
        self.0.remove(KEY_FILE).map_or(Ok(()), |key| vault.import(&key))?;
        let (trust, mut restored) = self.shut_everyone_out()?;
        restored.lacks_key = lacks_key && !vault.exists();
        // Without the key to its secrets, the first leader that has it does this.
        let stored = match is_shared && !lacks_key {
            true => vault.create_if_missing().and_then(|()| vault.seal_trust(trust.clone()))?,
            false => trust.clone(),
        };
        let meta =
            serde_json::to_string(&Meta { restored: true, ..self.get(META)? }).unwrap_or_default();
        self.0.extend([(META.into(), meta), (AUTHORITY.into(), json!(stored).to_string())]);
        let put = self
            .0
            .into_iter()
            .map(|(key, value)| Entry { key, value: value.into_bytes() })
            .collect();
        match store
            .commit(Transaction { expect: vec![(META.into(), None)], put, delete: Vec::new() })
            .await
        {
            Err(StoreError::Conflict(_)) => return Err(used()),
            committed => committed?,
        }
        admin_file::write_admin_file(
            &folder.join(ADMIN_FILE),
            &*Authority::load(trust, USER_LIFE)?,
            USUAL_SERVER,
        )?;
        Ok(restored)
    }

    /// Any token may have been spent since the backup, and any user revoked.
    fn shut_everyone_out(&mut self) -> Result<(Trust, Restored), Error> {
        let mut trust = self.get::<Trust>(AUTHORITY)?;
        let mut restored = Restored::default();
        let tokens = self.0.extract_if(.., |key, _| key.starts_with(TOKENS));
        let tokens = tokens.filter_map(|(_, text)| serde_json::from_str::<TokenRecord>(&text).ok());
        restored.pools = tokens.filter(TokenRecord::is_usable).filter_map(|it| it.pool).collect();
        trust.grant(ADMIN, Role::Admin, None)?;
        for (name, user) in trust.users.iter_mut().filter(|(name, _)| *name != ADMIN) {
            user.suspended = true;
            restored.suspended_users.push(name.clone());
        }
        Ok((trust, restored))
    }
}
