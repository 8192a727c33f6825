//! `drover-agent hold`: a person at the machine stops its repairs and changes for a time.

use std::path::Path;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::durable;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::state::{StateError, StateFolder};

/// Asks the daemon to read the hold again, and is gone once it has. Unlike the state folder, `/run` cannot hang.
const NEWS: &str = "/run/drover/hold-changed";
const POLL: Duration = Duration::from_secs(1);

/// Returns once a running daemon has heard, so that an edit right afterwards is safe.
pub async fn set(store: &StateFolder, until: Option<Time>) -> Result<(), StateError> {
    store.save_hold(until)?;
    durable::write(Path::new(NEWS), b"", durable::PRIVATE)?;
    let heard = async {
        while Path::new(NEWS).exists() {
            sleep(POLL / 10).await;
        }
    };
    drop(timeout(3 * POLL, heard).await);
    Ok(())
}

/// Keeps `hold` at the end of the hold that is in force.
pub async fn follow(store: StateFolder, hold: watch::Sender<Option<Time>>) {
    loop {
        sleep(POLL).await;
        let is_over = hold.borrow().is_some_and(|it| it <= drover_proto::now());
        if std::fs::remove_file(NEWS).is_ok() || is_over {
            hold.send_replace(store.hold());
        }
    }
}
