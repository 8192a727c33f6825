//! Follows the coordinator's work to its end: a bar on a terminal, plain lines elsewhere.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

pub use drover_client::rollout::Start;
use drover_client::rollout::{Follower, failure_of};
use drover_proto::phase::{OperationPhase, RolloutPhase};
use drover_proto::text::{one_line, some_of};
use drover_proto::v1;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep_until};

use crate::args::{Global, Output};
use crate::client::{self, Client};
use crate::failure::{Failure, Outcome, say};
use crate::output::count;
use crate::show::{self, event_line, waiting_line};
use crate::watcher::Watcher;

/// Shorter waits are the normal course of things, and not worth a line.
const NOTABLE_WAIT: Duration = Duration::from_secs(2);

const ROLLOUT_GOES_ON: &str =
    "the rollout goes on. See it with `drover status`, or stop it with `drover rollout abort`";

/// Follows the operations that are under way, and then the rollout.
pub async fn everything(global: &Global, client: Client) -> Outcome {
    let mut followed = BTreeSet::new();
    let watcher = Watcher::open(global, client.clone(), v1::WatchRequest::default()).await?;
    progress(watcher, ROLLOUT_GOES_ON, |update| {
        let status = update.status.clone().unwrap_or_default();
        followed.extend(status.operations.iter().map(|it| it.id));
        let needs_a_person = status.typed_phase() == RolloutPhase::Paused && status.fault;
        match status.operations.iter().any(|it| it.typed_phase().is_under_way()) && !needs_a_person
        {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    })
    .await?;
    if followed.is_empty() {
        return rollout(global, client, Start::default()).await;
    }
    // The coordinator may be another one by now.
    let mut client = client::connect(global).await?;
    let all = client.list_operations(v1::Query {}).await?.into_inner().operations;
    let has_failed = |it: &&v1::Operation| {
        matches!(it.typed_phase(), OperationPhase::Failed | OperationPhase::Failing)
    };
    match all.iter().filter(|it| followed.contains(&it.id)).find(has_failed) {
        Some(failed) => Err(Failure::Failed(show::line(failed))),
        None => rollout(global, client, Start::default()).await,
    }
}

/// Returns it once it is done.
pub async fn operation(
    global: &Global,
    client: Client,
    id: u64,
    after: Option<u64>,
) -> Outcome<v1::Operation> {
    let request = v1::WatchRequest { after, operation: Some(id), ..Default::default() };
    let goes_on = format!(
        "the operation goes on. Follow it with `drover operation wait {id}`, or stop it with `drover operation cancel {id}`"
    );
    let watcher = Watcher::open(global, client, request).await?;
    let last = progress(watcher, &goes_on, |update| match &update.operation {
        Some(operation) if operation.typed_phase().is_under_way() => ControlFlow::Continue(()),
        other => ControlFlow::Break(other.clone()),
    });
    let unknown =
        || Failure::Failed(format!("there is no operation {id}; see `drover operations`"));
    let last = last.await?.ok_or_else(unknown)?;
    match last.typed_phase() {
        OperationPhase::Done => Ok(last),
        OperationPhase::Failed => Err(Failure::Failed(last.message)),
        _ => Err(Failure::Failed(show::line(&last))),
    }
}

pub async fn rollout(global: &Global, client: Client, start: Start) -> Outcome {
    let request = v1::WatchRequest { after: start.after, ..Default::default() };
    let mut follower = Follower::new(start);
    let status =
        progress(Watcher::open(global, client, request).await?, ROLLOUT_GOES_ON, |update| {
            let status = update.status.clone().unwrap_or_default();
            if follower.has_ended(&status) {
                ControlFlow::Break(status)
            } else {
                ControlFlow::Continue(())
            }
        })
        .await?;
    let verdict = follower.verdict(&status);
    if global.output == Output::Json && verdict.is_err() {
        global.output.print(&status, String::new)?;
    }
    let summary = verdict.map_err(Failure::Failed)?;
    global.output.print(&status, || summary)
}

/// Follows a pool until no machine of it is being made or destroyed.
pub async fn pool(global: &Global, client: Client, name: &str, after: u64) -> Outcome {
    let request = v1::WatchRequest { after: Some(after), ..Default::default() };
    let watcher = Watcher::open(global, client, request).await?;
    let last = progress(watcher, "the scaling goes on. See it with `drover machines`", |update| {
        match update.status.iter().flat_map(|it| &it.pools).find(|it| it.name == name) {
            Some(pool) if pool.busy => ControlFlow::Continue(()),
            other => ControlFlow::Break(other.cloned()),
        }
    });
    let pool = last
        .await?
        .ok_or_else(|| Failure::Failed(format!("pool {name} has no `machines` any more")))?;
    failure_of(&pool).map_or(Ok(()), |why| Err(Failure::Failed(why)))?;
    global
        .output
        .print(&pool, || format!("Pool {name} has {}.", count(pool.nodes as usize, "node")))
}

/// Follows some nodes until they have nothing left to do, or one of them fails.
pub async fn nodes(
    global: &Global,
    client: Client,
    names: Vec<String>,
    after: Option<u64>,
    done: &str,
) -> Outcome {
    let request = v1::WatchRequest { after, nodes: names, ..Default::default() };
    let nodes =
        progress(Watcher::open(global, client, request).await?, ROLLOUT_GOES_ON, |update| {
            let nodes = &update.nodes;
            let is_quiet = update.status.as_ref().is_some_and(|it| it.quiet);
            let stuck = nodes.iter().any(|node| !node.last_error.is_empty()) && is_quiet;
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

/// Follows a `node drain` until the node is empty.
pub async fn drain(global: &Global, client: Client, name: String) -> Outcome {
    let goes_on = format!(
        "the drain goes on. See it with `drover explain {name}`, or end it with `drover node resume {name}`"
    );
    let request = v1::WatchRequest { nodes: vec![name.clone()], ..Default::default() };
    let watcher = Watcher::open(global, client, request).await?;
    let last = progress(watcher, &goes_on, |update| match update.nodes.first() {
        Some(node) if !node.drain.is_empty() && !node.drained => ControlFlow::Continue(()),
        other => ControlFlow::Break(other.cloned()),
    });
    let node = last.await?.filter(|it| it.drained);
    let node =
        node.ok_or_else(|| Failure::Failed(format!("{name} was resumed or removed meanwhile")))?;
    global
        .output
        .print(&node, || format!("Drained {name}. It stays out until `drover node resume {name}`."))
}

/// What the work is waiting for: in short, and as a line with advice.
fn hold_up(update: &v1::Update) -> Option<(String, String)> {
    let status = update.status.as_ref()?;
    let of_operation = |it: &v1::Operation| (it.message.clone(), show::line(it));
    let of_node = |it: &v1::Waiting| (format!("{}: {}", it.node, it.reason), waiting_line(it));
    let pending = status.kubernetes.as_ref().map(|it| &it.pending).filter(|it| !it.is_empty());
    let (short, line) = (update.operation.as_ref().map(of_operation))
        .or_else(|| {
            update.nodes.iter().find(|it| !it.drain.is_empty())?.waiting.as_ref().map(of_node)
        })
        .or_else(|| status.waiting.as_ref().map(of_node))
        .or_else(|| pending.map(|it| (it.clone(), it.clone())))
        .or_else(|| status.operations.first().map(of_operation))?;
    Some((one_line(&short), one_line(&line)))
}

/// Shows events and waits until `judge` has seen enough. Ctrl-C only stops the watching, and says what `goes_on`.
async fn progress<T>(
    mut watcher: Watcher<'_>,
    goes_on: &str,
    mut judge: impl FnMut(&v1::Update) -> ControlFlow<T>,
) -> Outcome<T> {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} in sync  {wide_msg}");
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let mut last = v1::Update::default();
    let mut reason = String::new();
    let mut said = String::new();
    let mut notable_at = Instant::now();
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    let outcome = 'watching: loop {
        let mut next = std::pin::pin!(watcher.next());
        last = loop {
            tokio::select! {
                update = &mut next => break update?,
                _ = &mut interrupt => break 'watching Err(Failure::Failed(format!("detached; {goes_on}"))),
                () = sleep_until(notable_at), if last.status.is_some() => {
                    if let Some((_, line)) = hold_up(&last).filter(|_| bar.is_hidden() && said != reason) {
                        say(&line);
                        said.clone_from(&reason);
                    }
                    notable_at = Instant::now() + NOTABLE_WAIT;
                    if let ControlFlow::Break(result) = judge(&last) {
                        break 'watching Ok(result);
                    }
                }
            }
        };
        bar.suspend(|| last.events.iter().for_each(|event| say(&event_line(event))));
        let now = hold_up(&last).map(|(short, _)| short).unwrap_or_default();
        if now != reason {
            reason = now;
            notable_at = Instant::now() + NOTABLE_WAIT;
        }
        if let Some(status) = &last.status {
            bar.set_length(status.nodes.into());
            bar.set_position(status.in_sync.into());
        }
        bar.set_message(reason.clone());
        if let ControlFlow::Break(result) = judge(&last) {
            break Ok(result);
        }
    };
    bar.finish_and_clear();
    outcome
}
