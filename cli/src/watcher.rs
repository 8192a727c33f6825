//! The stream of the coordinator's updates, across failovers.

use std::time::Duration;

use drover_proto::v1;
use tokio::time::{Instant, sleep};
use tonic::Code;

use crate::args::Global;
use crate::client::{self, Client};
use crate::failure::{Failure, Outcome, say};

/// A coordinator that restarts picks the rollout up again, so its follower waits for it.
pub const RECONNECT_PATIENCE: Duration = Duration::from_secs(300);
pub const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// A stream of updates that survives the coordinator's restarts.
pub struct Watcher<'a> {
    pub global: &'a Global,
    pub request: v1::WatchRequest,
    pub updates: tonic::Streaming<v1::Update>,
}

impl<'a> Watcher<'a> {
    pub async fn open(
        global: &'a Global,
        mut client: Client,
        request: v1::WatchRequest,
    ) -> Outcome<Watcher<'a>> {
        Ok(Watcher { global, updates: client.watch(request.clone()).await?.into_inner(), request })
    }

    pub async fn next(&mut self) -> Outcome<v1::Update> {
        let mut lost = None;
        loop {
            match self.updates.message().await {
                Ok(Some(update)) => {
                    self.request.after =
                        update.events.last().map(|event| event.number).or(self.request.after);
                    return Ok(update);
                }
                Err(status)
                    if matches!(status.code(), Code::PermissionDenied | Code::Unauthenticated) =>
                {
                    return Err(status.into());
                }
                Ok(None) | Err(_) => {}
            }
            let since = *lost.get_or_insert_with(|| {
                say("Lost the coordinator; trying to reach it again. Nodes look after themselves meanwhile.");
                Instant::now()
            });
            sleep(RECONNECT_PAUSE).await;
            let reopen = async {
                Watcher::open(
                    self.global,
                    client::connect(self.global).await?,
                    self.request.clone(),
                )
                .await
            };
            match reopen.await {
                Ok(watcher) => self.updates = watcher.updates,
                Err(failure @ Failure::Denied(_)) => return Err(failure),
                Err(failure) if since.elapsed() > RECONNECT_PATIENCE => return Err(failure),
                Err(_) => {}
            }
        }
    }
}
