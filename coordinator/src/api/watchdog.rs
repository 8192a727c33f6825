//! Tells systemd that the coordinator is not stuck.

use std::convert::Infallible;

use sd_notify::NotifyState;
use tokio::sync::watch;

use super::Leadership;

pub(crate) async fn ping(leadership: watch::Receiver<Leadership>) -> Infallible {
    let Some(patience) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        let role = leadership.borrow().clone();
        // All of a leader's work goes through this lock, so one that cannot get it is stuck.
        if let Leadership::Here(coordinator) = role {
            drop(coordinator.fleet.lock().await);
        }
        // A ping that is lost ends in a restart, which is safe at any moment.
        drop(sd_notify::notify(&[NotifyState::Watchdog]));
        tokio::time::sleep(patience / 4).await;
    }
}
