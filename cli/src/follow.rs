//! Follows the coordinator's work to its end: a bar on a terminal, plain lines elsewhere.

use std::ops::ControlFlow;
use std::time::Duration;

use drover_proto::text::{one_line, some_of};
use drover_proto::v1;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Code;

use crate::args::{Global, Output};
use crate::client::{self, Client};
use crate::failure::{Failure, Outcome};
use crate::output::{count, say};
use crate::show::{event_line, waiting_line};

/// A coordinator that restarts picks the rollout up again, so its follower waits for it.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(300);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// Shorter waits are the normal course of things, and not worth a line.
const NOTABLE_WAIT: Duration = Duration::from_secs(2);
/// After a pause or an abort, how long to let nodes come to rest before returning.
const SETTLE_PATIENCE: Duration = Duration::from_secs(30);

/// A stream of updates that survives the coordinator's restarts.
pub struct Watcher<'a> {
    global: &'a Global,
    request: v1::WatchRequest,
    updates: tonic::Streaming<v1::Update>,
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

#[derive(Default)]
pub struct Start {
    pub after: Option<u64>,
    /// `None`: whichever is current.
    pub revision: Option<u64>,
    /// The operator asked for the rollback, so its end is a success.
    pub rolling_back: bool,
}

pub fn is_open(status: &v1::Status) -> bool {
    matches!(status.phase.as_str(), "running" | "rolling-back" | "paused")
}

/// The nodes have their settings, and the cluster as a whole is still being worked on.
pub fn is_finishing(status: &v1::Status) -> bool {
    let is_busy = |it: &v1::ClusterStatus| !it.pending.is_empty() && it.failure.is_empty();
    status.phase == "completed" && status.kubernetes.as_ref().is_some_and(is_busy)
}

pub async fn rollout(global: &Global, client: Client, mut start: Start) -> Outcome {
    let request = v1::WatchRequest { after: start.after, ..Default::default() };
    let mut stopped_at = None;
    let status = progress(Watcher::open(global, client, request).await?, |status, _| {
        let followed = start.revision.get_or_insert(status.revision);
        if status.continues != 0 && status.continues <= *followed {
            *followed = status.revision;
        }
        let superseded = status.revision != *followed;
        // A person's pause is waited out. A fault's needs a person, who is told by the exit.
        let moving = (is_open(status) && !(status.phase == "paused" && status.fault))
            || is_finishing(status);
        stopped_at = (!moving).then(|| stopped_at.unwrap_or_else(Instant::now));
        let at_rest = status.quiet || status.phase == "completed";
        let ended = superseded
            || stopped_at.is_some_and(|since| at_rest || since.elapsed() > SETTLE_PATIENCE);
        if ended { ControlFlow::Break(status.clone()) } else { ControlFlow::Continue(()) }
    })
    .await?;
    let v1::Status { revision, message, .. } = &status;
    let followed = start.revision.unwrap_or(*revision);
    let failure = status.kubernetes.as_ref().map_or("", |it| &it.failure);
    let verdict = match status.phase.as_str() {
        _ if followed != *revision => {
            Err(format!("revision {followed} was superseded by revision {revision}"))
        }
        "none" => Ok("Nothing has been applied yet.".to_owned()),
        "completed" if !failure.is_empty() => Err(format!(
            "the nodes have revision {revision}, but {failure}. Drover keeps trying; see `drover status`"
        )),
        "completed" => Ok(format!("Revision {revision} is complete.")),
        "rolled-back" if start.rolling_back || (start.after.is_none() && !status.fault) => {
            Ok(format!("Revision {revision} is rolled back."))
        }
        "rolled-back" => Err(format!("revision {revision} was rolled back: {message}")),
        "paused" => Err(format!(
            "revision {revision} is paused: {message}. Go on with `drover rollout resume` or `drover rollout skip NODE`, \
             or back with `drover rollback`"
        )),
        phase => Err(format!("revision {revision} was {phase}")),
    };
    if global.output == Output::Json && verdict.is_err() {
        global.output.print(&status, String::new)?;
    }
    let summary = verdict.map_err(Failure::Failed)?;
    global.output.print(&status, || summary)
}

/// Follows some nodes until they have nothing left to do, or one of them fails.
pub async fn nodes(
    global: &Global,
    client: Client,
    names: Vec<String>,
    after: Option<u64>,
    done: &str,
) -> Outcome {
    let request = v1::WatchRequest { after, tail: 0, nodes: names };
    let nodes = progress(Watcher::open(global, client, request).await?, |status, nodes| {
        let stuck = nodes.iter().any(|node| !node.last_error.is_empty()) && status.quiet;
        if stuck || nodes.iter().all(|node| !node.busy) {
            ControlFlow::Break(nodes.to_vec())
        } else {
            ControlFlow::Continue(())
        }
    })
    .await?;
    let failed = nodes.iter().filter(|node| !node.last_error.is_empty());
    let failed: Vec<_> = failed.map(|node| format!("{}: {}", node.name, node.last_error)).collect();
    if !failed.is_empty() {
        return Err(Failure::Failed(some_of(&failed, 3)));
    }
    global.output.print(&nodes, || format!("{done} {}.", count(nodes.len(), "node")))
}

/// Shows events and waits until `judge` has seen enough. Ctrl-C only stops the watching.
async fn progress<T>(
    mut watcher: Watcher<'_>,
    mut judge: impl FnMut(&v1::Status, &[v1::Node]) -> ControlFlow<T>,
) -> Outcome<T> {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} in sync  {wide_msg}");
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let (mut status, mut nodes) = (v1::Status::default(), Vec::new());
    let (mut reason, mut said, mut notable_at) = (String::new(), String::new(), Instant::now());
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    let outcome = 'watching: loop {
        let mut next = std::pin::pin!(watcher.next());
        let update = loop {
            tokio::select! {
                update = &mut next => break update?,
                _ = &mut interrupt => break 'watching Err(Failure::Failed(
                    "detached; the rollout goes on. See it with `drover status`, or stop it with `drover rollout abort`".into(),
                )),
                () = sleep_until(notable_at), if !status.phase.is_empty() => {
                    if bar.is_hidden() && !reason.is_empty() && said != reason {
                        say(&status.waiting.as_ref().map_or(reason.clone(), waiting_line));
                        said.clone_from(&reason);
                    }
                    notable_at = Instant::now() + NOTABLE_WAIT;
                    if let ControlFlow::Break(result) = judge(&status, &nodes) {
                        break 'watching Ok(result);
                    }
                }
            }
        };
        bar.suspend(|| update.events.iter().for_each(|event| say(&event_line(event))));
        (status, nodes) = (update.status.unwrap_or_default(), update.nodes);
        let now = status
            .waiting
            .as_ref()
            .map(|wait| one_line(&format!("{}: {}", wait.node, wait.reason)))
            .or_else(|| Some(one_line(&status.kubernetes.as_ref()?.pending)))
            .unwrap_or_default();
        if now != reason {
            (reason, notable_at) = (now, Instant::now() + NOTABLE_WAIT);
        }
        bar.set_length(status.nodes.into());
        bar.set_position(status.in_sync.into());
        bar.set_message(reason.clone());
        if let ControlFlow::Break(result) = judge(&status, &nodes) {
            break Ok(result);
        }
    };
    bar.finish_and_clear();
    outcome
}
