//! The vault's copies of the keys to encrypted disks. They come from the nodes, and never go back to one.

use std::sync::Arc;
use std::time::Duration;

use drover_proto::text::{one_line, some_of};
use drover_proto::v1::{self, errand::Task};
use drover_spec::{ChosenDisk, MAX_DISKS};

use crate::fleet::records::SecretRecord;
use crate::fleet::{Batch, DROVER, Fleet, Node};
use crate::{Coordinator, Error};

/// Then come the node, the UUID and the disk's identity, with slashes between them.
pub const PREFIX: &str = "disk/";
const RETRY: Duration = Duration::from_secs(10);
const MAX_KEYS: usize = 8 * MAX_DISKS;
const MAX_KEY_BYTES: usize = 4096;

impl Fleet {
    fn keys_under(&self, prefix: String) -> impl Iterator<Item = (&String, &SecretRecord)> {
        self.secrets.range(prefix.clone()..).take_while(move |(name, _)| name.starts_with(&prefix))
    }

    pub fn has_key(&self, node: &str, uuid: &str) -> bool {
        self.keys_under(format!("{PREFIX}{node}/{uuid}/")).next().is_some()
    }

    /// The UUID and the identity of each disk that the node has, had or is about to format.
    pub fn keys_due(&self, name: &str, node: &Node) -> Vec<(String, String)> {
        let have = self.config(node.record.state.have.config);
        let want = node
            .goal
            .want
            .and_then(|it| self.configs.get(&it.config))
            .filter(|_| node.has_current_agent());
        let disks =
            have.disks.iter().chain(want.into_iter().flat_map(|it| it.disks_to_format(&have)));
        let chosen =
            disks.filter(|it| it.encrypted && !it.retired).map(|it| (&*it.uuid, it.name()));
        let earlier = node.storage.report.iter().flat_map(|it| &it.keys).map(|uuid| (&**uuid, ""));
        let due = chosen.chain(earlier).filter(|(uuid, _)| !self.has_key(name, uuid));
        due.map(|(uuid, identity)| (uuid.into(), identity.into())).collect()
    }

    /// The disks in use whose only key is on the node's root disk.
    pub fn keys_at_stake(&self, name: &str) -> Vec<String> {
        let have = self
            .nodes
            .get(name)
            .map(|it| self.config(it.record.state.have.config))
            .unwrap_or_default();
        let at_stake =
            |it: &&ChosenDisk| it.encrypted && !it.retired && !self.has_key(name, &it.uuid);
        have.disks.iter().filter(at_stake).map(|it| it.name().to_owned()).collect()
    }
}

pub async fn run(coordinator: Arc<Coordinator>, name: String) {
    while coordinator.is_leading() {
        let mut fleet = coordinator.fleet.lock().await;
        let Some(node) = fleet.nodes.get(&name) else { return };
        let due = if node.session.is_some() { fleet.keys_due(&name, node) } else { Vec::new() };
        if due.is_empty() {
            fleet
                .nodes
                .entry(name.clone())
                .and_modify(|it| (it.storage.fetching_keys, it.storage.key_error) = (false, None));
            fleet.refresh(&name);
            return coordinator.wake.notify_one();
        }
        drop(fleet);
        let mut errors = Vec::new();
        for (uuid, identity) in due {
            errors.extend(
                fetch(&coordinator, &name, &uuid, &identity).await.err().map(|it| it.to_string()),
            );
        }
        if !errors.is_empty() {
            let mut fleet = coordinator.fleet.lock().await;
            if let Some(node) = fleet.nodes.get_mut(&name).filter(|it| it.session.is_some()) {
                node.storage.key_error = Some(some_of(&errors, 2));
            }
            fleet.refresh(&name);
            drop(fleet);
            coordinator.wake.notify_one();
            tokio::time::sleep(RETRY).await;
        }
    }
}

async fn fetch(
    coordinator: &Coordinator,
    name: &str,
    uuid: &str,
    identity: &str,
) -> Result<(), Error> {
    let fleet = coordinator.fleet.lock().await;
    if fleet.has_key(name, uuid) {
        return Ok(());
    } else if fleet.keys_under(format!("{PREFIX}{name}/")).count() >= MAX_KEYS {
        return Err(Error::Refused(format!(
            "the vault holds its limit of {MAX_KEYS} keys for this node"
        )));
    }
    // The vault's first secret would shut out each coordinator that lacks its key.
    if fleet.is_shared && !fleet.seals_trust && fleet.secrets.is_empty() {
        return Err(Error::Refused(
            "not every coordinator has shown that it can open the vault".into(),
        ));
    }
    // First, since an older agent uses up one of the disk's slots each time that it is asked.
    coordinator.vault.prepare(&fleet)?;
    drop(fleet);
    let key = coordinator.errand(name, Task::AddRecoveryKey(uuid.into())).await?.recovery_key;
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Err(Error::Refused(format!("its key to {uuid} is empty or too long")));
    }
    let (mut fleet, mut batch) = (coordinator.fleet.lock().await, Batch::default());
    let secret = format!("{PREFIX}{name}/{uuid}/{identity}");
    let record = coordinator.vault.next_version(&fleet, &secret, key.into())?;
    batch.secrets.push((secret, Some(record)));
    batch.note(
        DROVER,
        name,
        &format!("the vault has the key to the disk {identity} (UUID {uuid})"),
    );
    Ok(fleet.commit(batch).await?)
}

impl Coordinator {
    /// Also of a node that is gone. A disk that was formatted again has several; its identity means the newest.
    pub async fn release_key(
        &self,
        actor: &str,
        request: v1::DiskRequest,
    ) -> Result<v1::RecoveryKey, Error> {
        let (v1::DiskRequest { node, disk }, mut fleet) = (&request, self.fleet.lock().await);
        let prefix = format!("{PREFIX}{node}/");
        let all = fleet.keys_under(prefix.clone());
        let all: Vec<_> = all
            .filter_map(|(name, it)| {
                Some((name[prefix.len()..].split_once('/')?, name, it.updated))
            })
            .collect();
        let have = fleet
            .nodes
            .get(node)
            .map(|it| fleet.config(it.record.state.have.config))
            .unwrap_or_default();
        let named = all.iter().filter(|((uuid, identity), ..)| {
            uuid == disk || (identity == disk && !disk.is_empty())
        });
        let Some(((uuid, _), secret, _)) =
            named.max_by_key(|it| (have.disks.iter().any(|had| had.uuid == it.0.0), it.2))
        else {
            let known: Vec<_> =
                all.iter().map(|((uuid, identity), ..)| format!("{identity} {uuid}")).collect();
            let known = if known.is_empty() { "none".into() } else { some_of(&known, 20) };
            return Err(Error::Refused(format!(
                "the vault has no key to {disk:?}; for {} it has {known}",
                one_line(node)
            )));
        };
        let (uuid, key) = (uuid.to_string(), self.vault.open_newest(&fleet.secrets, secret)?);
        // No key is ever out without a record.
        let mut batch = Batch::default();
        batch.warn(actor, node, &format!("was given the key to the disk {disk} (UUID {uuid})"));
        fleet.commit(batch).await?;
        Ok(v1::RecoveryKey { key: String::from_utf8_lossy(&key).into_owned(), uuid })
    }
}
