//! `serve --metrics-listen`: Prometheus' metrics, `/healthz`, `/readyz` and `/leader`.
//!
//! Every figure is read from the fleet at the scrape, so a new leader reports what the old one did. A node
//! has series of its own only while something is wrong with it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use drover_engine::Time;
use drover_engine::planner::{Agent, Reason, Wait};
use drover_proto::phase::{NodePhase, RolloutPhase};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Api, Leadership, listener};
use crate::VERSION;
use crate::error::Error;
use crate::state::node::Node;
use crate::state::records::cause_of;
use crate::state::views::is_in_sync;
use crate::state::{Fleet, certificates, due};

const PHASES_OF_A_ROLLOUT: [RolloutPhase; 6] = {
    use RolloutPhase::*;
    [Running, Paused, RollingBack, Completed, RolledBack, Aborted]
};
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const LOCK_PATIENCE: Duration = Duration::from_secs(20);

/// The values are names that the spec or enrollment has checked, which need no escaping.
type Labels = Vec<(&'static str, String)>;

/// Returns only if it cannot start.
pub async fn serve(address: Option<&str>, api: Api) -> Result<Infallible, Error> {
    let Some(address) = address else { return std::future::pending().await };
    let (socket, bound) = listener::open(address).await?;
    log::info!("metrics are at http://{bound}/metrics");
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/leader", get(leadership));
    Ok(listener::serve_http(socket, routes.with_state(api)).await)
}

async fn health(State(api): State<Api>) -> (StatusCode, &'static str) {
    match api.leader() {
        Ok(it) if tokio::time::timeout(LOCK_PATIENCE, it.fleet.lock()).await.is_err() => {
            (StatusCode::SERVICE_UNAVAILABLE, "stuck; restart it\n")
        }
        _ => (StatusCode::OK, "ok\n"),
    }
}

/// A standby is ready too, since it sends its clients to the leader.
async fn readiness(State(api): State<Api>) -> (StatusCode, &'static str) {
    let knows_leader = matches!(&*api.0.borrow(), Leadership::Elsewhere(it) if !it.is_empty());
    match api.leader() {
        Ok(it) if it.fleet.read().await.trouble().is_some() => {
            (StatusCode::SERVICE_UNAVAILABLE, "it cannot write to its store\n")
        }
        Ok(_) => (StatusCode::OK, "leading\n"),
        Err(_) if knows_leader => (StatusCode::OK, "standing by\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "no coordinator leads\n"),
    }
}

/// For a load balancer whose clients cannot be sent on.
async fn leadership(State(api): State<Api>) -> StatusCode {
    api.leader().map_or(StatusCode::SERVICE_UNAVAILABLE, |_| StatusCode::OK)
}

async fn metrics(State(api): State<Api>) -> Result<impl IntoResponse, StatusCode> {
    let mut page = Page(Registry::with_prefix("drover"));
    let leader = api.leader().ok();
    page.series("version", "The coordinator's version", [(vec![("version", VERSION.into())], 1)]);
    page.one("leader", "Whether this coordinator leads", Some(leader.is_some().into()));
    if let Some(coordinator) = leader {
        let fleet = coordinator.fleet.read().await;
        page.rollout(&fleet);
        page.nodes(&fleet);
        page.cluster(&fleet, coordinator.authority().overdue());
    }
    let mut text = String::new();
    encode(&mut text, &page.0).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}

fn seconds(time: Time) -> i64 {
    time.0 / 1000
}

struct Page(Registry);

impl Page {
    /// Values with the same labels are added up.
    fn series(&mut self, name: &str, help: &str, all: impl IntoIterator<Item = (Labels, i64)>) {
        let family = Family::<Labels, Gauge>::default();
        all.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }

    fn one(&mut self, name: &str, help: &str, value: Option<i64>) {
        if let Some(value) = value {
            let gauge: Gauge = Gauge::default();
            gauge.set(value);
            self.0.register(name, help, gauge);
        }
    }

    fn rollout(&mut self, fleet: &Fleet) {
        let rollout = fleet.rollout();
        let state = RolloutPhase::of(fleet.rollout());
        self.one("revision", "The newest revision", rollout.revision.try_into().ok());
        let states = PHASES_OF_A_ROLLOUT.map(|it| {
            (vec![("state", it.as_str().into())], (it == state && rollout.revision > 0).into())
        });
        self.series("rollout_state", "1 for the state of the newest revision's rollout", states);
        let help = "Whether a failure, and not a person, paused it or turned it back";
        self.one("rollout_fault", help, Some(cause_of(rollout).1.into()));
        let is_moving = matches!(state, RolloutPhase::Running | RolloutPhase::RollingBack);
        let is_endless = |(name, wait): &&(String, Wait)| match wait.reason {
            // Any other drain has a timeout.
            Reason::Drain(_) => fleet.nodes().get(name).is_some_and(|it| it.goal().maintenance),
            Reason::Paused => false,
            _ => wait.until.is_none(),
        };
        let wait = fleet.pass().headline.as_ref().filter(is_endless).filter(|_| is_moving);
        let help = "Since when the rollout waits for something that has no end of its own";
        self.one("rollout_blocked_timestamp_seconds", help, wait.map(|(_, it)| seconds(it.since)));
        self.one(
            "store_up",
            "Whether decisions can be stored",
            Some(fleet.trouble().is_none().into()),
        );
    }

    fn nodes(&mut self, fleet: &Fleet) {
        let pool = |node: &Node| {
            ("pool", fleet.pool_of(node).map(|it| it.name.clone()).unwrap_or_default())
        };
        let all = || fleet.nodes().values();
        let by_phase =
            all().map(|it| (vec![pool(it), ("phase", fleet.phase(it).0.as_str().into())], 1));
        self.series("nodes", "Enrolled nodes", by_phase);
        let count =
            |test: fn(&Node) -> bool| all().map(move |it| (vec![pool(it)], test(it).into()));
        self.series(
            "nodes_connected",
            "Nodes whose agent is connected",
            count(|it| it.is_connected()),
        );
        self.series("nodes_in_sync", "Nodes that have all that they should", count(is_in_sync));

        let each = |value: &dyn Fn(&Node) -> Option<i64>| -> BTreeMap<Labels, i64> {
            let labelled = |(name, node): (&String, &Node)| {
                value(node).map(|it| (vec![("node", name.clone()), pool(node)], it))
            };
            fleet.nodes().iter().filter_map(labelled).collect()
        };
        let updates = each(&|it| it.upkeep().updates.filter(|it| *it > 0).map(Into::into));
        self.series(
            "node_pending_updates",
            "Packages that a node has updates for, if any",
            updates,
        );
        let of_security =
            each(&|it| Some(it.upkeep().security_updates.into()).filter(|it| *it > 0));
        self.series(
            "node_pending_security_updates",
            "Those of them that are security fixes",
            of_security,
        );
        let reboots = each(&|it| it.upkeep().reboot_pending.then_some(1));
        self.series(
            "node_reboot_pending",
            "1 for a node whose updates run only after a reboot",
            reboots,
        );
        let offline = each(&|it| match it.seen().agent {
            Agent::Offline { since } if !it.goal().maintenance => Some(seconds(since)),
            _ => None,
        });
        self.series(
            "node_offline_timestamp_seconds",
            "Since when a node outside maintenance is offline",
            offline,
        );
        let drifted = each(&|it| {
            let is_off = it.seen().has_drifted() || fleet.phase(it).0 == NodePhase::Drifted;
            (is_off && it.is_connected()).then_some(1)
        });
        self.series("node_drifted", "A connected node that has lost some of its settings", drifted);
        let failed = each(&|it| it.record().state.setback.as_ref().map(|it| seconds(it.at)));
        let help = "When a node last failed a change, if it has taken none since";
        self.series("node_failed_timestamp_seconds", help, failed);
    }

    fn cluster(&mut self, fleet: &Fleet, overdue: Time) {
        let in_view = fleet.cluster().map(|it| it.outage().is_none().into());
        self.one("kubernetes_up", "Whether the Kubernetes API is in view", in_view);
        let is_failing = due::status(fleet).map(|it| (!it.failure.is_empty()).into());
        self.one("kubernetes_failing", "Whether a join or an add-on keeps failing", is_failing);
        let late = fleet.nodes().values().filter(|it| it.record().certificate_expires < overdue);
        let help = "Nodes whose agent should have renewed its certificate by now";
        self.one("nodes_certificate_overdue", help, late.count().try_into().ok());
        let of_nodes = fleet.nodes().values().map(|it| it.record().certificate_expires).min();
        let expiries = [("agent", of_nodes), ("control-plane", certificates::first_expiry(fleet))];
        let expiries =
            expiries.map(|(kind, time)| Some((vec![("kind", kind.into())], seconds(time?))));
        let help = "When the first certificate of a kind ends";
        self.series("certificate_expiry_timestamp_seconds", help, expiries.into_iter().flatten());
        if let Some(schedule) = fleet.section().and_then(|it| it.snapshots) {
            let help = "How often a snapshot of etcd is due";
            self.one(
                "snapshot_interval_seconds",
                help,
                schedule.interval.as_secs().try_into().ok(),
            );
            let last = fleet.cluster_record().last_snapshot.map_or(0, seconds);
            self.one(
                "snapshot_timestamp_seconds",
                "When a scheduled one last succeeded, or 0",
                Some(last),
            );
        }
    }
}
