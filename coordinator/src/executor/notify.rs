//! Tells the spec's webhook how rollouts go. No rollout waits for it.

use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_engine::planner::{Reason, RolloutState};
use drover_proto::now;
use drover_proto::phase::RolloutPhase;
use drover_proto::text::error_chain;
use drover_spec::{Notify, Webhook};
use serde_json::json;
use tokio::time::sleep;

use super::http;
use crate::state::batch::Batch;
use crate::state::records::{ClusterRecord, Revision};
use crate::state::{DROVER, Fleet};
use crate::store::StoreError;
use crate::term::Coordinator;

const INTERVAL: Duration = Duration::from_millis(500);
const STORE_RETRY: Duration = Duration::from_secs(10);
/// Before each try of one message, in seconds.
const DELAYS: [u64; 4] = [0, 2, 10, 30];

struct Notice {
    event: &'static str,
    revision: u64,
    text: String,
}

/// The wait that holds the rollout up, by its node and its beginning.
struct Hindrance {
    wait: (String, Time),
    first_seen: Time,
    is_told: bool,
}

pub async fn run(coordinator: Arc<Coordinator>) {
    let mut hindrance = None;
    loop {
        sleep(INTERVAL).await;
        let fleet = coordinator.fleet.read().await;
        let told = fleet.cluster_record().notified;
        let settings = settings(&fleet);
        let state = settings.map(|_| (fleet.rollout().revision, RolloutPhase::of(fleet.rollout())));
        let mut batch = Batch::default();
        if let Some(settings) = settings {
            let mut notices = news(&fleet, told);
            notices.extend(stall(&fleet, &mut hindrance, settings.stalled_after));
            if notices.is_empty() && told == state {
                continue;
            }
            let url = url(&coordinator, &fleet, &settings.webhook);
            let cluster = fleet.cluster_name().unwrap_or_default().to_owned();
            drop(fleet);
            for notice in notices {
                if let Err(why) = send(&coordinator, &url, &cluster, &notice).await {
                    batch.warn(DROVER, "", &format!("cannot notify that {}: {why}", notice.text));
                }
            }
        } else if told.is_some() {
            drop(fleet);
        } else {
            continue;
        }
        let mut batch = Some(batch);
        while let Err(error) = remember(&coordinator, batch.take().unwrap_or_default(), state).await
        {
            log::warn!("cannot record what was notified: {}", error_chain(&error));
            sleep(STORE_RETRY).await;
        }
    }
}

/// So that the next coordinator neither repeats a message nor leaves one out.
async fn remember(
    coordinator: &Coordinator,
    mut batch: Batch,
    notified: Option<(u64, RolloutPhase)>,
) -> Result<(), StoreError> {
    let mut fleet = coordinator.fleet.lock().await;
    batch.lifecycle = Some(ClusterRecord { notified, ..fleet.cluster_record().clone() });
    fleet.commit(batch).await
}

/// A revision that takes `notify` out is still told of.
fn settings(fleet: &Fleet) -> Option<&Notify> {
    let rollout = fleet.rollout();
    let of = |revision| fleet.specs().get(&revision)?.notify.as_ref();
    of(rollout.revision).or_else(|| of(rollout.fallback))
}

fn url(coordinator: &Coordinator, fleet: &Fleet, webhook: &Webhook) -> Result<String, String> {
    match webhook {
        Webhook::Url(url) => Ok(url.clone()),
        Webhook::Secret(name) => {
            coordinator.vault.webhook_url(fleet.secrets(), name).map_err(|it| it.to_string())
        }
    }
}

/// A quick rollout may have started and ended since the last look.
fn news(fleet: &Fleet, told: Option<(u64, RolloutPhase)>) -> Vec<Notice> {
    let first = told.map_or(fleet.rollout().revision, |it| it.0);
    let mut notices = Vec::new();
    for (&number, revision) in fleet.revisions().range(first..) {
        let known = told.filter(|it| it.0 == number).map(|it| it.1);
        if known.is_none() {
            let why = revision.purpose.as_ref().unwrap_or(&revision.note);
            let text = sentence(number, &format!("was started by {}", revision.author), why);
            notices.push(Notice { event: "started", revision: number, text });
        }
        if known.unwrap_or(RolloutPhase::Running) != revision.outcome {
            notices.push(of_outcome(revision));
        }
    }
    notices
}

fn of_outcome(revision: &Revision) -> Notice {
    let what = match revision.outcome {
        RolloutPhase::None | RolloutPhase::Running => "goes on",
        RolloutPhase::Paused => "is paused",
        RolloutPhase::RollingBack => "is being rolled back",
        RolloutPhase::Completed => "is complete",
        RolloutPhase::RolledBack => "was rolled back",
        RolloutPhase::Aborted => "was aborted",
        RolloutPhase::Superseded => "was superseded",
    };
    let text = sentence(revision.number, what, &revision.message);
    Notice { event: revision.outcome.as_str(), revision: revision.number, text }
}

fn sentence(revision: u64, what: &str, why: &str) -> String {
    format!("revision {revision} {what}{}{why}", if why.is_empty() { "" } else { ": " })
}

fn stall(fleet: &Fleet, known: &mut Option<Hindrance>, after: Duration) -> Option<Notice> {
    let is_running = fleet.rollout().state == RolloutState::Running;
    let is_planned = |reason: &Reason| matches!(reason, Reason::Soak | Reason::Window);
    let headline =
        fleet.pass().headline.as_ref().filter(|it| is_running && !is_planned(&it.1.reason));
    let key = headline.map(|(node, wait)| (node.clone(), wait.since));
    if known.as_ref().map(|it| &it.wait) != key.as_ref() {
        *known = key.map(|wait| Hindrance { wait, first_seen: now(), is_told: false });
    }
    known.as_mut().filter(|it| !it.is_told && now() >= it.first_seen + after)?.is_told = true;
    let (node, wait) = headline?;
    let advice = wait.reason.advice(node).map(|it| format!("; {it}")).unwrap_or_default();
    let revision = fleet.rollout().revision;
    let text = sentence(revision, "has stalled", &format!("{node}: {}{advice}", wait.reason));
    Some(Notice { event: "stalled", revision, text })
}

async fn send(
    coordinator: &Coordinator,
    url: &Result<String, String>,
    cluster: &str,
    notice: &Notice,
) -> Result<(), String> {
    let (url, Notice { event, revision, text }) = (url.clone()?, notice);
    let text = as_plain_text(&format!("Drover, cluster {cluster}: {text}"));
    let body = json!({"text": text, "cluster": cluster, "revision": revision, "event": event});
    let mut outcome = Ok(());
    for delay in DELAYS {
        sleep(Duration::from_secs(delay)).await;
        if !coordinator.is_leading() {
            break;
        }
        outcome = http::post_json(url.clone(), body.to_string()).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Words from a node or a user must not become a mention or a disguised link. A zero-width space breaks Mattermost's.
fn as_plain_text(text: &str) -> String {
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    escaped.replace('@', "@\u{200b}").replace("](", "]\u{200b}(")
}
