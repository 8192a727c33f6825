//! Does what [`decide::chore`] names, one at a time, until it names nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::decide::{self, Chore};
use crate::fleet::{Batch, DROVER, Fleet};
use crate::retry::Circumstances;
use crate::{Coordinator, Error};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The API comes and goes while control planes change, and that is not worth a word.
const QUIET_FAILURES: Duration = Duration::from_secs(20);

/// For each pass of the executor, so that a rollout never seems over while something is left of it.
pub fn look(coordinator: &Coordinator, fleet: &mut Fleet) {
    let Some(spec) = fleet.governing_spec().cloned() else { return };
    let (revision, known) = (fleet.revision_in_force(), fleet.lifecycle.objects_digest);
    if !fleet.rollout.is_open() && known.is_none_or(|(of, _)| of != revision) {
        fleet.lifecycle.objects_digest = decide::objects_digest(&spec).map(|it| (revision, it));
    }
    // Without the vault's key nothing can be said of the keyring, and the status warns of that.
    let keyring = coordinator.keyring(fleet, &spec);
    let connected = coordinator.kubernetes.initialized();
    fleet.lifecycle.chore =
        decide::chore(fleet, keyring.as_ref().ok().and_then(Option::as_ref), connected)
            .filter(|it| keyring.is_ok() || !matches!(it, Chore::Keys { .. }));
}

pub async fn run(coordinator: Arc<Coordinator>) {
    let (mut delay, mut failing_since) = (FIRST_RETRY, None);
    loop {
        coordinator.until(Duration::MAX, |fleet| fleet.lifecycle.chore.is_some()).await;
        let mut fleet = coordinator.fleet.lock().await;
        look(&coordinator, &mut fleet);
        let Some(chore) = fleet.lifecycle.chore.clone() else { continue };
        let before = Circumstances::of(&fleet);
        drop(fleet);
        let (began, revision) = (Instant::now(), before.revision);
        let outcome = perform(&coordinator, &chore, revision).await;
        let mut fleet = coordinator.fleet.lock().await;
        match outcome {
            Ok(()) => (fleet.lifecycle.failure, failing_since, delay) = (None, None, FIRST_RETRY),
            Err(error)
                if failing_since.get_or_insert(began).elapsed() >= QUIET_FAILURES
                    || matches!(error, Error::Invalid(_)) =>
            {
                let failure = (revision, format!("{} failed: {error}", chore.describe()));
                let mut batch = Batch::default();
                batch.warn(DROVER, "", &failure.1);
                if fleet.lifecycle.failure.replace(failure.clone()) != Some(failure) {
                    fleet.commit(batch).await.unwrap_or_else(|error| log::error!("{error}"));
                }
            }
            Err(error) => log::info!("{}: {error}; trying again", chore.describe()),
        }
        look(&coordinator, &mut fleet);
        drop(fleet);
        coordinator.wake.notify_one();
        if failing_since.is_some() {
            let is_news = |fleet: &Fleet| Circumstances::of(fleet).improve_on(before);
            (delay, failing_since) = if coordinator.until(delay, is_news).await {
                // Or an apply that has waited for the same news would end on the old failure.
                coordinator.fleet.lock().await.lifecycle.failure = None;
                (FIRST_RETRY, None)
            } else {
                (chore.delay_after(delay), failing_since)
            };
        }
    }
}

async fn perform(coordinator: &Coordinator, chore: &Chore, revision: u64) -> Result<(), Error> {
    match *chore {
        Chore::Connect => coordinator.connect().await,
        Chore::Keys { key, writing } => coordinator.change_keys(revision, key, writing).await,
        Chore::Rewrite(version) => coordinator.rewrite_secrets(version).await,
        Chore::Objects(digest) => coordinator.apply_objects(revision, digest).await,
    }
}
