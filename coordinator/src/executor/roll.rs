//! The coordinators of one etcd, and which of them can open the vault.
//!
//! A store from before keys were sealed has the CA's key in the clear. Sealing it would shut out each
//! coordinator that lacks the vault's key, so the leader first waits until all have shown that they have it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::now;
use drover_proto::text::{error_chain, some_of};
use drover_spec::Digest;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::state::DROVER;
use crate::state::batch::Batch;
use crate::store::{Backend, StoreError};
use crate::term::Coordinator;
use crate::trust::vault::KEY_FILE;

const INTERVAL: Duration = Duration::from_secs(2);
const SIGN_AGAIN: Duration = Duration::from_secs(3600);
const FORGET_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);
/// For the others to start, if all were stopped for the upgrade.
const GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Presence {
    /// The fingerprint of its vault's key.
    key: Option<Digest>,
    seen: Time,
}

type Roll = BTreeMap<String, Presence>;

/// Puts this coordinator on the roll, and also a leader that is too old to do so itself.
pub async fn sign(
    backend: &dyn Backend,
    own: &str,
    key: Option<Digest>,
    leader: Option<&str>,
) -> Result<Vec<String>, StoreError> {
    let entries = backend.roll().await?.into_iter();
    let mut roll: Roll =
        entries.filter_map(|it| Some((it.key, serde_json::from_slice(&it.value).ok()?))).collect();
    let unsigned = leader
        .filter(|it| !it.is_empty() && *it != own)
        .map(|it| (it, roll.get(it).and_then(|it| it.key)));
    for (address, key) in [(own, key)].into_iter().chain(unsigned) {
        if roll.get(address).is_none_or(|it| it.key != key || now().since(it.seen) > SIGN_AGAIN) {
            let presence = Presence { key, seen: now() };
            backend.sign(address, serde_json::to_vec(&presence).unwrap_or_default()).await?;
            roll.insert(address.to_owned(), presence);
        }
    }
    Ok(lacking(&roll, key, now()))
}

/// Those whose key is not `key`.
fn lacking(roll: &Roll, key: Option<Digest>, now: Time) -> Vec<String> {
    let lacks = |it: &Presence| it.key != key && now.since(it.seen) < FORGET_AFTER;
    roll.iter().filter(|(_, it)| lacks(it)).map(|(address, _)| address.clone()).collect()
}

pub async fn run(coordinator: Arc<Coordinator>, backend: Arc<dyn Backend>, own: String) {
    let began = now();
    loop {
        let warning = call(&coordinator, &*backend, &own, now().since(began) > GRACE).await;
        let warning = warning.unwrap_or_else(|it| Some(error_chain(&it)));
        coordinator.fleet.lock().await.set_roll_warning(warning);
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn call(
    coordinator: &Coordinator,
    backend: &dyn Backend,
    own: &str,
    may_seal: bool,
) -> Result<Option<String>, Error> {
    let vault = &coordinator.vault;
    let mut others = sign(backend, own, vault.fingerprint(), None).await?;
    if !vault.exists() {
        if !others.is_empty() {
            return Ok(Some(format!(
                "copy {KEY_FILE} from the data folder of {} to that of {own}",
                some_of(&others, 5)
            )));
        }
        vault.prepare(&*coordinator.fleet.lock().await)?;
        others = sign(backend, own, vault.fingerprint(), None).await?;
    }
    let mut fleet = coordinator.fleet.lock().await;
    if !others.is_empty() {
        let stake = if fleet.seals_trust() {
            "cannot lead"
        } else if !fleet.secrets().is_empty() {
            "cannot lead, and keeps the CA's key in the clear in etcd"
        } else {
            "keeps the CA's key in the clear in etcd"
        };
        return Ok(Some(format!(
            "{} cannot open the vault, and so {stake}; upgrade it, and give it {KEY_FILE} from the data folder of {own}",
            some_of(&others, 5)
        )));
    }
    if may_seal && !fleet.seals_trust() {
        let mut batch = Batch::default();
        batch.trust = Some(vault.seal_trust(coordinator.authority().trust.clone())?);
        batch.note(DROVER, "", "sealed the CA's key, since every coordinator can open the vault");
        fleet.commit(batch).await?;
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coordinator_that_is_off_counts_for_a_week() {
        let key = Some(Digest::of(b"key"));
        let roll = Roll::from([
            ("a".into(), Presence { key, seen: Time(0) }),
            ("b".into(), Presence { key: None, seen: Time(0) }),
        ]);
        assert_eq!(lacking(&roll, key, Time(0) + SIGN_AGAIN * 24), ["b"]);
        assert!(lacking(&roll, key, Time(0) + FORGET_AFTER).is_empty());
    }
}
