//! One agent's stream: who it is, and what it reports.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use drover_engine::message::{Progress, Report, Version};
use drover_engine::planner::{Management, NodeState};
use drover_proto::credentials::Holder;
use drover_proto::text::{error_chain, one_line};
use drover_proto::v1::{self, from_agent};
use drover_spec::NodeConfig;
use futures::stream::{BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::facts::tidy;
use crate::state::hearing::Heard;
use crate::state::node::Node;
use crate::state::records::NodeRecord;
use crate::state::session::Session;
use crate::state::{DROVER, Fleet, allowance};
use crate::term::Coordinator;

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const PONG_TIMEOUT: Duration = Duration::from_secs(2);
const QUEUE: usize = 16;

pub(super) type Outgoing = BoxStream<'static, Result<v1::ToAgent, Status>>;

static SESSIONS: AtomicU64 = AtomicU64::new(0);

pub(super) async fn open(
    coordinator: Arc<Coordinator>,
    holder: Holder,
    mut incoming: Streaming<v1::FromAgent>,
) -> Result<Outgoing, Error> {
    charge(&coordinator, &holder, allowance::WRITE).await?;
    let Ok(Ok(Some(v1::FromAgent { message: Some(from_agent::Message::Hello(hello)) }))) =
        timeout(HELLO_TIMEOUT, incoming.message()).await
    else {
        return Err(Error::Invalid("a session must begin with a hello".into()));
    };
    if hello.node != holder.name {
        return Err(Error::Denied(format!(
            "the certificate of {} cannot speak for {:?}",
            holder.name,
            one_line(&hello.node)
        )));
    }
    let wire = hello.report.clone().unwrap_or_default();
    let report = Report::try_from(&wire).map_err(|error| Error::Invalid(error.to_string()))?;
    let facts = tidy(hello.facts.clone().unwrap_or_default());
    refuse_clone(&coordinator, &holder, &report, &facts).await?;

    let mut fleet = coordinator.fleet.lock().await;
    if hello.was_removed {
        let mut batch = Batch::default();
        batch.warn(
            DROVER,
            &holder.name,
            "says that it was removed after the backup, and is removed again",
        );
        own_node(&fleet, &holder)?;
        fleet.remove(&holder.name, &mut batch);
        fleet.commit(batch).await?;
        return Err(Error::Removed(holder.name));
    }
    let mut record = NodeRecord {
        facts,
        issuer: holder.issuer.clone(),
        ..own_node(&fleet, &holder)?.record().clone()
    };
    let mut batch = Batch::default();
    if let Some(have) = surprise(&mut fleet, &record.state, &hello, &report)? {
        // Whatever made them differ, such as a restored database, only a person knows which is right.
        let generation = report.generation.max(record.state.generation);
        record.state = NodeState { hold: record.state.hold, ..NodeState::new(generation, have) };
        if record.management != Management::Held {
            record.management = Management::Waiting;
            let message = "has other settings than the coordinator recorded, and is held until an apply lists it";
            batch.warn(DROVER, &holder.name, message);
        }
    }
    if record != *fleet.node(&holder.name)?.record() {
        batch.nodes.push((holder.name.clone(), Some(record)));
        fleet.commit(batch).await?;
    }
    let (outgoing, stream) = mpsc::channel(QUEUE);
    let id = SESSIONS.fetch_add(1, Ordering::Relaxed);
    let session = Session::new(id, fleet.meta().coordinator.clone(), holder, &hello, outgoing);
    tokio::spawn(listen(coordinator.clone(), hello.node.clone(), id, incoming));
    fleet.begin_session(session, report, hello);
    Ok(ReceiverStream::new(stream).map(|message| Ok(*message)).boxed())
}

/// A disk image may hold an enrolled agent's key. The machine that enrolled keeps its place.
async fn refuse_clone(
    coordinator: &Coordinator,
    holder: &Holder,
    report: &Report,
    facts: &v1::Facts,
) -> Result<(), Error> {
    let fleet = coordinator.fleet.lock().await;
    let node = own_node(&fleet, holder)?;
    let known = &node.record().facts;
    let elsewhere = known.hostname != facts.hostname
        && !known.addresses.iter().any(|it| facts.addresses.contains(it));
    // Another boot is either a second machine, or the first one after a power cut that left its old stream open.
    let is_other_boot = node.seen().report().is_some_and(|present| present.boot != report.boot);
    let pong = node.session().filter(|_| is_other_boot).map(Session::ping);
    drop(fleet);
    let is_clone = match pong {
        Some(answered) if !elsewhere => timeout(PONG_TIMEOUT, answered).await.is_ok(),
        _ => elsewhere,
    };
    if !is_clone {
        return Ok(());
    }
    let name = &holder.name;
    let at = facts.addresses.first().map_or("", String::as_str);
    let message = format!(
        "another machine ({} {at}) has the key of {name} and is refused; on it, run `drover-agent join` with a new token, \
         and keep /var/lib/drover-agent out of images",
        facts.hostname
    );
    let mut fleet = coordinator.fleet.lock().await;
    if fleet.node_mut(name).is_some_and(|node| node.note_impostor(&message)) {
        let mut batch = Batch::default();
        batch.warn(DROVER, name, &message);
        fleet.commit(batch).await?;
    }
    Err(Error::Denied(message))
}

/// What the node has, if that is not what the record leads one to expect.
fn surprise(
    fleet: &mut Fleet,
    state: &NodeState,
    hello: &v1::Hello,
    report: &Report,
) -> Result<Option<Version>, Error> {
    let confirmed = NodeConfig::from_json(&hello.confirmed_config).map_err(|error| {
        Error::Invalid(format!(
            "the node's settings cannot be read ({error}); upgrade the coordinator"
        ))
    })?;
    let kept = report.generation == state.generation && report.progress == Progress::Kept;
    let expected =
        state.job().filter(|_| kept && state.order().is_some()).map_or(state.have, |job| job.to);
    if report.generation <= state.generation && confirmed.digest() == expected.config {
        return Ok(None);
    }
    Ok(Some(Version { revision: hello.confirmed_revision, config: fleet.remember(confirmed) }))
}

async fn listen(
    coordinator: Arc<Coordinator>,
    name: String,
    id: u64,
    mut incoming: Streaming<v1::FromAgent>,
) {
    loop {
        let message = incoming.message().await.ok().flatten();
        // Boxed, so that ten thousand idle streams do not each hold room for it.
        let Some(pause) = Box::pin(take(&coordinator, &name, id, message)).await else { return };
        if !pause.is_zero() {
            // Meanwhile HTTP/2 flow control holds the agent back, and nothing piles up here.
            Box::pin(sleep(pause)).await;
        }
    }
}

/// Returns how long to wait before reading on, or `None` if the session is over.
async fn take(
    coordinator: &Coordinator,
    name: &str,
    id: u64,
    message: Option<v1::FromAgent>,
) -> Option<Duration> {
    let mut fleet = coordinator.fleet.lock().await;
    let heard = fleet.hear(name, id, message);
    if heard.as_ref().is_none_or(|it| it.is_news) {
        coordinator.wake.notify_one();
    }
    let Heard { to_store, pause, .. } = heard?;
    if let Some(batch) = to_store
        && let Err(error) = fleet.commit(batch).await
    {
        log::error!("cannot record what {name} reported: {}", error_chain(&error));
    }
    Some(pause)
}

/// Refuses a node that is revoked, or has spent its allowance.
pub async fn charge(
    coordinator: &Coordinator,
    holder: &Holder,
    cost: Duration,
) -> Result<(), Error> {
    let mut fleet = coordinator.fleet.lock().await;
    own_node(&fleet, holder)?;
    match fleet.node_mut(&holder.name).map(|node| node.try_spend(cost)) {
        Some(true) => Ok(()),
        _ => Err(Error::Refused(format!(
            "{} calls too often; it may try again shortly",
            holder.name
        ))),
    }
}

/// The caller's own record, which is the only one that a node can reach.
pub fn own_node<'a>(fleet: &'a Fleet, holder: &Holder) -> Result<&'a Node, Error> {
    fleet.nodes().get(&holder.name).filter(|node| node.record().key == holder.key).ok_or_else(|| {
        if fleet.former().get(&holder.name).is_some_and(|it| it.key == holder.key) {
            return Error::Removed(holder.name.clone());
        }
        Error::Denied(format!(
            "the certificate of {} is revoked, as the node was removed or replaced; run `drover-agent join` with a new token",
            holder.name
        ))
    })
}
