//! Gets the coordinator its own Kubernetes credentials, in each term that lacks them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_engine::Backoff;

use crate::error::Error;
use crate::state::DROVER;
use crate::state::batch::Batch;
use crate::state::due::{self, GETTING_CREDENTIALS};
use crate::term::Coordinator;

/// Without credentials, trying is the only way to see that the API is back.
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(3) };
/// The API comes and goes while control planes change, and that is not worth a word.
const UNREPORTED: Duration = Duration::from_secs(20);

pub async fn run(coordinator: Arc<Coordinator>) {
    coordinator.until(Duration::MAX, due::needs_credentials).await;
    let mut began = Instant::now();
    let mut failures = 0;
    while let Err(error) = coordinator.connect().await {
        let failure = format!("{GETTING_CREDENTIALS} failed: {error}");
        if began.elapsed() < UNREPORTED {
            log::info!("{failure}; trying again");
        } else if let Err(error) = report(&coordinator, failure).await {
            log::error!("{error}");
        }
        tokio::time::sleep(RETRY.after(failures)).await;
        failures = failures.saturating_add(1);
        if !due::needs_credentials(&*coordinator.fleet.read().await) {
            coordinator.until(Duration::MAX, due::needs_credentials).await;
            coordinator.fleet.lock().await.set_credentials_failure(None);
            began = Instant::now();
        }
    }
    coordinator.wake.notify_one();
    // The next term fetches new ones.
    coordinator.credentials_are_stale.notified().await;
    log::info!("the Kubernetes credentials have been replaced");
}

async fn report(coordinator: &Coordinator, failure: String) -> Result<(), Error> {
    let mut fleet = coordinator.fleet.lock().await;
    let mut batch = Batch::default();
    batch.warn(DROVER, "", &failure);
    if fleet.set_credentials_failure(Some(failure)) {
        fleet.commit(batch).await?;
    }
    Ok(())
}
