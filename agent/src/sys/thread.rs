//! A call on a hung filesystem blocks its thread for good. So whatever touches the host has a thread of
//! its own, and the agent's one keeps the deadlines.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::error::HostError;

const STACK: usize = 8 << 20;
/// For one file, on a filesystem that may be busy.
const FILE_PATIENCE: Duration = Duration::from_secs(8);

/// Work that was given up on, for as long as its thread lives.
static OVERDUE: Mutex<Vec<(String, Weak<()>)>> = Mutex::new(Vec::new());

/// If this is dropped, `work` ends at its next await.
pub async fn run<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, HostError> {
    let (runtime, work, (mut sender, answer)) =
        (Handle::current(), Box::pin(work), oneshot::channel());
    let body = move || {
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                value = work => drop(sender.send(value)),
            }
        });
    };
    std::thread::Builder::new().stack_size(STACK).spawn(body).map_err(|_| HostError::Thread)?;
    answer.await.map_err(|_| HostError::Thread)
}

/// While an earlier try at `what` still hangs, this fails at once, so threads do not pile up.
pub async fn within<T: Send + 'static>(
    what: &str,
    limit: Duration,
    work: impl Future<Output = Result<T, HostError>> + Send + 'static,
) -> Result<T, HostError> {
    let overdue = || OVERDUE.lock().unwrap_or_else(PoisonError::into_inner);
    overdue().retain(|(_, thread)| thread.strong_count() > 0);
    if overdue().iter().any(|(earlier, _)| earlier == what) {
        return Err(HostError::Hangs(what.into()));
    }
    let alive = Arc::new(());
    let thread = Arc::downgrade(&alive);
    let work = run(async move {
        let _alive = alive;
        work.await
    });
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        overdue().push((what.into(), thread));
        Err(HostError::Hangs(what.into()))
    })?
}

/// Blocking work on a path that the spec or a user has chosen.
pub async fn on_path<T: Send + 'static, E: Into<HostError>>(
    path: &std::path::Path,
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, HostError> {
    within(&path.to_string_lossy(), FILE_PATIENCE, async { work().map_err(Into::into) }).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn blocked_work_is_given_up_and_not_begun_again_until_it_ends() {
        let (release, blocked) = std::sync::mpsc::channel::<()>();
        let blocking = async move { Ok(blocked.recv().is_ok()) };
        let quick = || within("a", Duration::from_secs(60), async { Ok(()) });
        assert!(matches!(
            within("a", Duration::from_millis(200), blocking).await,
            Err(HostError::Hangs(_))
        ));
        assert!(quick().await.is_err());
        drop(release);
        while quick().await.is_err() {
            tokio::task::yield_now().await;
        }
    }
}
