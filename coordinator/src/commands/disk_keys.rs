//! Releases a disk's key to an admin.

use drover_proto::text::{one_line, some_of};
use drover_proto::v1;

use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::disk_keys::PREFIX;
use crate::term::Coordinator;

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
            .nodes()
            .get(node)
            .map(|it| fleet.config(it.record().state.have.config))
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
        let uuid = uuid.to_string();
        let key = self.vault.open_newest(fleet.secrets(), secret)?;
        // No key is ever out without a record.
        let mut batch = Batch::default();
        batch.warn(actor, node, &format!("was given the key to the disk {disk} (UUID {uuid})"));
        fleet.commit(batch).await?;
        Ok(v1::RecoveryKey { key: String::from_utf8_lossy(&key).into_owned(), uuid })
    }
}
