//! The one stream to the coordinator: dials, reports, passes orders on, and renews the certificate.

use std::sync::Arc;
use std::time::Duration;

use drover_engine::Backoff;
use drover_proto::channel::{self, DialError, Patience};
use drover_proto::credentials::{self, CredentialError, Credentials, Holder};
use drover_proto::text::error_chain;
use drover_proto::v1::agent_client::AgentClient;
use drover_proto::v1::report::Progress;
use drover_proto::v1::{self, errand::Task, from_agent, to_agent};
use drover_spec::NodeConfig;
use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep, sleep_until};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::daemon::{Link, Snapshot, unreadable};
use crate::host::Host;
use crate::results::Results;
use crate::state::{Identity, StateError, StateFolder};
use crate::upgrade;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
const REDIAL: Backoff = Backoff { first: FIRST_DELAY, longest: LONGEST_DELAY };
/// Of a step that ends within this time, only the end is reported. That halves the messages of a live change.
const QUICK_STEP: Duration = Duration::from_millis(500);
const FACTS_INTERVAL: Duration = Duration::from_secs(60);
const LONGEST_RENEWAL_RETRY: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{}", channel::describe(.0))]
    Call(tonic::Status),
    #[error("the coordinator closed the connection")]
    Closed,
    #[error(
        "this is not the coordinator that enrolled this node; run `drover-agent join` with one of its tokens"
    )]
    OtherCoordinator,
    #[error(
        "this node's certificate expired on {expired}, and the node keeps its last settings; run `drover-agent join` \
         with a new token from `drover token create --node {node}`"
    )]
    Expired { node: String, expired: Timestamp },
    #[error(transparent)]
    Credentials(#[from] CredentialError),
    #[error(transparent)]
    State(#[from] StateError),
}

pub struct Connection<H> {
    pub host: Arc<H>,
    pub store: StateFolder,
    pub identity: Identity,
    pub link: Link,
    /// `None` while connected; otherwise why not.
    pub fault: watch::Sender<Option<String>>,
}

impl<H: Host> Connection<H> {
    pub async fn run(mut self) {
        let results = Results::open(self.store.clone());
        let mut failures: u32 = 0;
        loop {
            let began = Instant::now();
            let Err(error) = self.session(&results).await else { continue };
            if matches!(&error, ConnectionError::Call(it) if it.metadata().contains_key(drover_proto::REMOVED))
                && let Err(error) = self.store.note_removal(&self.identity)
            {
                log::warn!("{}", error_chain(&error));
            }
            let fault = Some(error_chain(&error));
            if self.fault.send_replace(fault.clone()) != fault {
                log::warn!("not connected: {}", error_chain(&error));
            }
            let was_up =
                began.elapsed() > LONGEST_DELAY && !matches!(error, ConnectionError::Dial(_));
            failures = if was_up { 0 } else { failures.saturating_add(1) };
            // Jitter keeps a fleet from returning all at once.
            sleep(REDIAL.after(failures).mul_f64(0.25 + 0.75 * fastrand::f64())).await;
        }
    }

    /// An agent whose proxy fails takes the one that the node's settings have by now, or none, if that works.
    async fn dial(&mut self) -> Result<tonic::transport::Channel, DialError> {
        let known = &self.identity.credentials;
        let outcome = channel::dial(known, Patience::AGENT).await;
        let proxy =
            self.link.snapshots.borrow().confirmed.proxy().and_then(|it| it.url.parse().ok());
        let is_cut_off = matches!(outcome, Err(DialError::Unreachable { .. }));
        if !is_cut_off || known.proxy.is_none() || known.proxy == proxy {
            return outcome;
        }
        let credentials = Credentials { proxy, ..known.clone() };
        let Ok(channel) = channel::dial(&credentials, Patience::AGENT).await else {
            return outcome;
        };
        log::info!("its proxy does not answer, so it follows `host.proxy` from now on");
        self.identity.credentials = credentials;
        if let Err(error) = self.store.save_identity(&self.identity) {
            log::warn!("{}", error_chain(&error));
        }
        Ok(channel)
    }

    /// Ends well only after a renewal, since a connection keeps the certificate that it began with.
    async fn session(&mut self, results: &Results) -> Result<(), ConnectionError> {
        let holder = Holder::from_pem(&self.identity.credentials.certificate)?;
        let mut client = match Box::pin(self.dial()).await {
            Err(DialError::Rejected(_) | DialError::Unreachable { .. })
                if holder.not_after < Timestamp::now() =>
            {
                return Err(ConnectionError::Expired {
                    node: holder.name,
                    expired: holder.not_after,
                });
            }
            channel => AgentClient::new(channel?),
        };
        let trusted = credentials::digests_of(&self.identity.credentials.ca)?;
        let (sender, outgoing) = mpsc::channel(8);
        let send = async |message| sender.send(message).await.map_err(|_| ConnectionError::Closed);
        let mut facts = self.host.facts().await;
        let snapshot = self.link.snapshots.borrow_and_update().clone();
        send(from_agent::Message::Hello(v1::Hello {
            node: self.identity.node.clone(),
            facts: Some(facts.clone()),
            report: Some(snapshot.report),
            confirmed_config: snapshot.confirmed.to_json(),
            confirmed_revision: snapshot.revision,
            trusted: trusted.iter().map(ToString::to_string).collect(),
            protocol: drover_proto::AGENT_PROTOCOL,
            followed_a_crash: self.store.boot_followed_a_crash(),
            was_removed: self.store.was_removed(&self.identity),
        }))
        .await?;
        let outgoing =
            ReceiverStream::new(outgoing).map(|message| v1::FromAgent { message: Some(message) });
        let mut incoming =
            client.session(outgoing).await.map_err(ConnectionError::Call)?.into_inner();
        self.fault.send_replace(None);
        log::info!("connected to {} as {}", self.identity.credentials.server, self.identity.node);

        let mut answers = JoinSet::new();
        let mut report_due = None;
        let mut facts_due = interval_at(Instant::now() + FACTS_INTERVAL, FACTS_INTERVAL);
        let mut renewal = Instant::now()
            + holder.renew_at().duration_since(Timestamp::now()).try_into().unwrap_or(FIRST_DELAY);
        loop {
            let reply = tokio::select! {
                message = incoming.message() => {
                    let message = message.map_err(ConnectionError::Call)?.ok_or(ConnectionError::Closed)?;
                    self.receive(message, results, &mut answers, &mut renewal).await?
                }
                Ok(()) = self.link.snapshots.changed() => {
                    if is_in_mid_step(&self.link.snapshots.borrow().report) {
                        report_due.get_or_insert_with(|| Instant::now() + QUICK_STEP);
                        None
                    } else {
                        report_due = None;
                        Some(self.report())
                    }
                }
                () = sleep_until(report_due.unwrap_or(renewal)), if report_due.is_some() => {
                    report_due = None;
                    Some(self.report())
                }
                Some(notice) = self.link.notices.recv() => Some(from_agent::Message::Notice(notice)),
                Some(Ok(answer)) = answers.join_next() => Some(answer),
                _ = facts_due.tick() => {
                    let earlier = std::mem::replace(&mut facts, self.host.facts().await);
                    (earlier != facts).then(|| from_agent::Message::Facts(facts.clone()))
                }
                () = sleep_until(renewal) => {
                    let Err(error) = Box::pin(self.renew(&mut client)).await else { return Ok(()) };
                    log::warn!("cannot renew the certificate yet: {}", error_chain(&error));
                    renewal = Instant::now() + (holder.life() / 20).clamp(FIRST_DELAY, LONGEST_RENEWAL_RETRY);
                    None
                }
            };
            if let Some(reply) = reply {
                send(reply).await?;
            }
        }
    }

    fn report(&mut self) -> from_agent::Message {
        from_agent::Message::Report(self.link.snapshots.borrow_and_update().report.clone())
    }

    async fn receive(
        &self,
        message: v1::ToAgent,
        results: &Results,
        answers: &mut JoinSet<from_agent::Message>,
        renewal: &mut Instant,
    ) -> Result<Option<from_agent::Message>, ConnectionError> {
        if message.coordinator != self.identity.coordinator {
            return Err(ConnectionError::OtherCoordinator);
        }
        match message.message {
            Some(to_agent::Message::Ping(ping)) => {
                return Ok(Some(from_agent::Message::Pong(ping)));
            }
            Some(to_agent::Message::RenewSoon(soon)) => {
                let spread = Duration::from_millis(fastrand::u64(..=soon.within_millis))
                    .min(LONGEST_RENEWAL_RETRY);
                *renewal = (Instant::now() + spread).min(*renewal);
            }
            Some(to_agent::Message::Check(check)) => {
                let host = self.host.clone();
                let Snapshot { confirmed, report, is_blocked, .. } =
                    self.link.snapshots.borrow().clone();
                answers.spawn(async move {
                    let result = match NodeConfig::from_json(&check.config) {
                        Ok(candidate) if is_blocked && candidate != confirmed => {
                            v1::CheckResult { problems: vec![report.trouble], ..Default::default() }
                        }
                        Ok(candidate) => host.check(&confirmed, &candidate).await,
                        Err(error) => v1::CheckResult {
                            problems: vec![unreadable(&error)],
                            ..Default::default()
                        },
                    };
                    from_agent::Message::Checked(v1::CheckResult { id: check.id, ..result })
                });
            }
            Some(to_agent::Message::Errand(v1::Errand { id, key, task })) => {
                let confirmed = self.link.snapshots.borrow().confirmed.clone();
                let credentials = self.identity.credentials.clone();
                let work = run_errand(self.host.clone(), confirmed, credentials, task);
                let results = results.clone();
                // A task of its own, so that a lost connection does not leave a disk half wiped.
                let errand = tokio::spawn(async move {
                    let work = Box::pin(async { work.await.unwrap_or_else(failure) });
                    if key.is_empty() { work.await } else { results.once(key, work).await }
                });
                answers.spawn(async move {
                    let result = errand.await.unwrap_or_else(|error| failure(error.to_string()));
                    from_agent::Message::ErrandDone(v1::ErrandResult { id, ..result })
                });
            }
            Some(
                told @ (to_agent::Message::Reservations(_)
                | to_agent::Message::Claims(_)
                | to_agent::Message::Peers(_)
                | to_agent::Message::KeepBoot(_)),
            ) => self.host.receive(&told).await,
            Some(mut order) => {
                if matches!(order, to_agent::Message::Target(_)) {
                    self.host.receive(&order).await;
                }
                if let to_agent::Message::Target(target) = &mut order {
                    target.secrets.clear();
                }
                self.link.orders.send(order).await.map_err(|_| ConnectionError::Closed)?
            }
            // A newer coordinator may say things that this agent does not need.
            None => {}
        }
        Ok(None)
    }

    async fn renew(
        &mut self,
        client: &mut AgentClient<tonic::transport::Channel>,
    ) -> Result<(), ConnectionError> {
        let signing_request = credentials::signing_request(&self.identity.credentials.key)?;
        let response = client
            .renew(v1::RenewRequest { signing_request, in_passing: false })
            .await
            .map_err(ConnectionError::Call)?;
        let mut renewed = self.identity.clone();
        v1::RenewResponse {
            certificate: renewed.credentials.certificate,
            ca: renewed.credentials.ca,
        } = response.into_inner();
        let holder = Holder::from_pem(&renewed.credentials.certificate)?;
        if holder.renew_at() < Timestamp::now() {
            let Holder { not_before, not_after, .. } = holder;
            return Err(DialError::Clock { now: Timestamp::now(), not_before, not_after }.into());
        }
        // Connecting with the new certificate tells the coordinator that it is safely stored.
        self.store.save_identity(&renewed)?;
        self.identity = renewed;
        log::info!("renewed the certificate until {}", holder.not_after);
        Ok(())
    }
}

fn is_in_mid_step(report: &v1::Report) -> bool {
    matches!(report.progress(), Progress::Applying | Progress::Committing)
}

fn failure(error: String) -> v1::ErrandResult {
    v1::ErrandResult { error, ..Default::default() }
}

async fn run_errand(
    host: Arc<impl Host>,
    confirmed: NodeConfig,
    credentials: Credentials,
    task: Option<Task>,
) -> Result<v1::ErrandResult, String> {
    let task = task.ok_or("this agent does not know that command; upgrade it")?;
    match task {
        Task::TryConnections(_) => {}
        Task::TryAgent(offer) => {
            return upgrade::run(async move { upgrade::try_out(&credentials, offer).await }).await;
        }
        Task::KeepAgent(_) => return upgrade::run(upgrade::keep()).await,
        Task::Reboot(boot) if boot != host.boot() => return Ok(v1::ErrandResult::default()),
        _ => return host.errand(&confirmed, task).await,
    }
    let dial = Box::pin(channel::dial(&credentials, Patience::COMMAND));
    let (dialled, result) = tokio::join!(dial, host.errand(&confirmed, task));
    let mut result = result?;
    result.connections.get_or_insert_default().coordinator_error =
        dialled.err().map(|error| error_chain(&error)).unwrap_or_default();
    Ok(result)
}
