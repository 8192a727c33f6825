//! `drover-agent status`: the node as seen from the node, with no coordinator.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use drover_engine::message::Kubelet;
use drover_engine::trial::Phase;
use drover_proto::credentials::Holder;
use drover_proto::durable;
use drover_proto::text::{error_chain, one_line, timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::daemon::Snapshot;
use crate::host::Host;
use crate::state::{StateError, StateFolder, Trial};

const LIVE: &str = "/run/drover/agent.json";

/// What only the running daemon knows.
#[derive(Default, Serialize, Deserialize)]
struct Live {
    fault: Option<String>,
    trouble: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    node: String,
    server: String,
    proxy: String,
    connected: bool,
    connection: String,
    certificate_expires: String,
    revision: u64,
    trial: String,
    hold: String,
    kubelet: String,
    trouble: String,
    settings: BTreeMap<String, String>,
}

/// Keeps the daemon's part of the status where [`read`] finds it.
pub async fn publish(
    mut fault: watch::Receiver<Option<String>>,
    mut snapshots: watch::Receiver<Snapshot>,
) {
    loop {
        let report = snapshots.borrow_and_update().report.clone();
        let rivals = report.rivals.iter().map(|it| format!("{}: {}", it.setting, it.why));
        let trouble = Some(report.trouble.clone()).filter(|it| !it.is_empty());
        let trouble = trouble.into_iter().chain(rivals).next().unwrap_or_default();
        let live = Live { fault: fault.borrow_and_update().clone(), trouble };
        let json = serde_json::to_vec(&live).unwrap_or_default();
        if let Err(error) = durable::write(Path::new(LIVE), &json, durable::PUBLIC) {
            log::warn!("{}", error_chain(&error));
        }
        tokio::select! {
            Ok(()) = fault.changed() => {}
            Ok(()) = snapshots.changed() => {}
            else => return,
        }
    }
}

pub async fn read(host: &impl Host, store: &StateFolder) -> Result<Status, StateError> {
    let identity = store.identity()?;
    let trial = store.trial()?.unwrap_or_else(|| Trial::first(&identity, host.installed()));
    let live = match store.lock() {
        Err(StateError::Locked) => {
            durable::read(Path::new(LIVE))?.and_then(|json| serde_json::from_str(&json).ok())
        }
        _ => None,
    };
    let live = live
        .unwrap_or(Live { fault: Some("the agent is not running".into()), trouble: String::new() });
    let kubelet = match host.kubelet(&trial.confirmed).await {
        Err(error) => error_chain(&error),
        Ok(view) => match view.state {
            Kubelet::Running { .. } if view.differs => {
                "running, but not with the confirmed settings".into()
            }
            Kubelet::Running { .. } => "running".into(),
            Kubelet::Dormant => "not in a cluster yet".into(),
            Kubelet::Stopped => "stopped".into(),
            Kubelet::Crashed { error } => format!("crashed: {error}"),
        },
    };
    let phase = match &trial.ledger.phase {
        Phase::Kept => "none".to_owned(),
        Phase::Applying(attempt) | Phase::Verified { attempt, .. } => format!(
            "revision {} is on trial, and is taken back in {}s unless it is confirmed",
            attempt.candidate.revision,
            attempt.deadline.since(host.uptime()).as_secs()
        ),
        Phase::Committing(attempt) => {
            format!("revision {} is being made permanent", attempt.candidate.revision)
        }
        Phase::Reverting { cause, .. } => format!("being taken back: {cause}"),
        Phase::Reverted(cause) => format!("the last one was taken back: {cause}"),
    };
    let of_coordinator = trial.maintenance_ends.filter(|_| trial.leaves_drift_alone());
    let hold = store.hold().max(of_coordinator).map(|it| format!("until {}", timestamp(it)));
    Ok(Status {
        hold: hold.unwrap_or_default(),
        certificate_expires: Holder::from_pem(&identity.credentials.certificate)?
            .not_after
            .to_string(),
        node: identity.node,
        server: identity.credentials.server,
        proxy: identity.credentials.proxy.map(|it| it.to_string()).unwrap_or_default(),
        connected: live.fault.is_none(),
        connection: live.fault.unwrap_or_else(|| "connected".into()),
        revision: trial.ledger.confirmed.revision,
        trial: phase,
        kubelet,
        trouble: live.trouble,
        settings: trial.confirmed.settings(),
    })
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = [
            ("Node", self.node.clone()),
            ("Coordinator", format!("{}: {}", self.server, self.connection)),
            ("Proxy", self.proxy.clone()),
            ("Certificate", format!("valid until {}", self.certificate_expires)),
            ("Revision", self.revision.to_string()),
            ("Trial", self.trial.clone()),
            ("Held", self.hold.clone()),
            ("Kubelet", self.kubelet.clone()),
            ("Trouble", self.trouble.clone()),
        ];
        for (name, value) in rows.iter().filter(|(_, value)| !value.is_empty()) {
            writeln!(f, "{name:12} {}", one_line(value))?;
        }
        writeln!(f, "{:12} {}", "Settings", self.settings.len())?;
        self.settings.iter().try_for_each(|(name, value)| {
            writeln!(f, "  {}", one_line(&format!("{name}: {value}")))
        })
    }
}
