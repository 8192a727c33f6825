//! The vault's copies of the keys to encrypted disks. They come from the nodes, and never go back to one.

use std::sync::Arc;
use std::time::Duration;

use drover_proto::text::some_of;
use drover_proto::v1::errand::Task;
use drover_spec::MAX_DISKS;

use crate::error::Error;
use crate::state::DROVER;
use crate::state::batch::Batch;
use crate::state::disk_keys::PREFIX;
use crate::term::Coordinator;

const RETRY: Duration = Duration::from_secs(10);
const MAX_KEYS: usize = 8 * MAX_DISKS;
const MAX_KEY_BYTES: usize = 4096;

pub async fn run(coordinator: Arc<Coordinator>, name: String) {
    while coordinator.is_leading() {
        let mut fleet = coordinator.fleet.lock().await;
        let Some(node) = fleet.nodes().get(&name) else { return };
        let due = if node.is_connected() { fleet.keys_due(&name, node) } else { Vec::new() };
        if due.is_empty() {
            fleet.end_fetching_keys(&name);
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
            if fleet.node(&name).is_ok_and(|it| it.is_connected()) {
                fleet.set_key_error(&name, some_of(&errors, 2));
            }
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
    if fleet.is_shared() && !fleet.seals_trust() && fleet.secrets().is_empty() {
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
    let mut fleet = coordinator.fleet.lock().await;
    let mut batch = Batch::default();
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
