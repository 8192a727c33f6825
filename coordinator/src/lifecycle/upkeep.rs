//! What time alone makes due: renewals, and a look at the APIServices.

use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::{now, v1};
use drover_spec::Cluster;

use crate::fleet::{Batch, DROVER, Fleet, Node};
use crate::kubernetes::objects;
use crate::{Coordinator, Error};

const INTERVAL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(120);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Long enough to wait for a rollout window, and for a person if it fails.
const RENEW_AHEAD: Duration = Duration::from_secs(60 * 24 * 3600);

pub fn first_expiry(fleet: &Fleet) -> Option<Time> {
    fleet.nodes.values().filter_map(|node| node.certificates_expire).min()
}

pub fn is_near(expiry: Time) -> bool {
    expiry.since(now()) < RENEW_AHEAD
}

pub fn renewal_advice(fleet: &Fleet, expiry: Time) -> &'static str {
    match fleet.section() {
        Some(_) if fleet.nodes.values().any(|it| is_beyond_kubeadm(fleet, it, expiry)) => {
            "kubeadm could not renew it, so its CA is elsewhere; have that CA issue a new one"
        }
        Some(_) if expiry > now() => "run `drover certs renew`",
        _ => "run `kubeadm certs renew all` on each control plane, and reboot it",
    }
}

/// The node has had the last renewal, and its certificate ends when it did before.
fn is_beyond_kubeadm(fleet: &Fleet, node: &Node, expiry: Time) -> bool {
    let record = &fleet.lifecycle.record;
    let config = fleet.config(node.record.state.have.config);
    node.certificates_expire == Some(expiry)
        && record.renewed_before == Some(expiry)
        && config.control_plane().is_some_and(|it| it.renewal == record.renewal)
}

/// A renewal restarts every control plane, so it needs one that it would reach and could help.
fn would_gain_by_renewal(fleet: &Fleet, node: &Node) -> bool {
    let is_left_out = node.goal.maintenance || node.record.state.skip.is_some();
    let expiry = node.certificates_expire.filter(|it| is_near(*it));
    !is_left_out && expiry.is_some_and(|it| !is_beyond_kubeadm(fleet, node, it))
}

pub async fn run(coordinator: Arc<Coordinator>) {
    let mut next_try = now();
    loop {
        tokio::time::sleep(INTERVAL).await;
        coordinator.look_at_api_services().await;
        if now() < next_try {
            continue;
        }
        let failure = renew_if_due(&coordinator).await.err();
        let failure = failure.map(|error| format!("renewing the certificates failed: {error}"));
        next_try = if failure.is_some() { now() + RETRY } else { now() };
        let mut fleet = coordinator.fleet.lock().await;
        if std::mem::replace(&mut fleet.lifecycle.renewal_failure, failure.clone()) != failure {
            let mut batch = Batch::default();
            failure.iter().for_each(|why| batch.warn(DROVER, "", why));
            fleet.commit(batch).await.unwrap_or_else(|error| log::error!("{error}"));
            coordinator.wake.notify_one();
        }
    }
}

async fn renew_if_due(coordinator: &Coordinator) -> Result<(), Error> {
    let fleet = coordinator.fleet.lock().await;
    let is_due = fleet.nodes.values().any(|node| would_gain_by_renewal(&fleet, node))
        && fleet.section().is_some()
        && !fleet.rollout.is_open()
        && now().since(fleet.lifecycle.record.renewed) > DAY;
    drop(fleet);
    if is_due { coordinator.renew_certificates(DROVER).await.map(drop) } else { Ok(()) }
}

impl Coordinator {
    pub async fn renew_certificates(&self, actor: &str) -> Result<v1::ApplyResponse, Error> {
        let mut fleet = self.fleet.lock().await;
        let mut spec = Cluster::clone(fleet.require_section()?.0);
        let mut record = fleet.lifecycle.record.clone();
        (record.renewal, record.renewed) = (record.renewal + 1, now());
        record.renewed_before = first_expiry(&fleet);
        spec.pin_renewal(record.renewal);
        let last_event = fleet.last_event();
        let mut batch =
            fleet.follow_up(spec, actor, "to renew the control planes' certificates").await?;
        batch.lifecycle = Some(record);
        fleet.commit(batch).await?;
        self.wake.notify_one();
        Ok(v1::ApplyResponse { revision: fleet.rollout.revision, started: true, last_event })
    }

    /// One that someone has deleted is registered again.
    pub(super) async fn look_at_api_services(&self) {
        let spec = self.fleet.lock().await.governing_spec().cloned();
        let (mut found, mut is_missing) = (Vec::new(), false);
        if let Some((spec, kubernetes)) = spec.zip(self.kubernetes.get()) {
            for name in spec.api_services.iter().map(|it| it.name.clone()) {
                let availability = objects::availability(&kubernetes.client, &name).await;
                is_missing |= availability.is_none();
                let (available, message) =
                    availability.unwrap_or((false, "it is not registered".into()));
                found.push(v1::ApiServiceStatus { name, available, message });
            }
        }
        let mut fleet = self.fleet.lock().await;
        let was_applied = !fleet.rollout.is_open() && fleet.lifecycle.chore.is_none();
        if is_missing && was_applied {
            // Not stored, since the next leader finds it missing too.
            fleet.lifecycle.record.applied = None;
        }
        if is_missing || fleet.lifecycle.api_services != found {
            fleet.lifecycle.api_services = found;
            self.wake.notify_one();
        }
    }
}
