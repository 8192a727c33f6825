//! Why a node is not moving: what it waits for, since when, and what the operator can do.

use std::fmt;
use std::sync::Arc;

use drover_spec::Hook;

use super::observed::Health;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub reason: Reason,
    pub since: Time,
    /// When the wait ends by itself, where that is known.
    pub until: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Drain(String),
    Applying,
    Reverting,
    Heartbeat(&'static str),
    Baseline(String),
    Unproven(String),
    Labels(Option<String>),
    Reboot,
    Unhealthy(Health),
    Uncordon,
    Gate(String),
    Hook(Hook),
    HookFailed(String),
    /// Names the nodes that use the pool's slots, and why each does.
    Budget(Arc<str>),
    /// Names the member of etcd that is down.
    Quorum(Arc<str>),
    /// Names the operation whose claim is in the way.
    Operation(Arc<str>),
    Refused(String),
    Setback(String),
    Window,
    Soak,
    Check,
    Offline,
    Held,
    /// Names the tool that is removing or rebooting the node.
    Taken(&'static str),
    Canary,
    Order,
    Zone(Arc<str>),
    Pool(Arc<str>),
    Paused,
    Skipped,
    Maintenance,
}

impl Reason {
    /// Lower is closer to the root cause: the others mostly wait for these.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Reason::Drain(_)
            | Reason::Labels(_)
            | Reason::Gate(_)
            | Reason::Refused(_)
            | Reason::HookFailed(_) => 0,
            Reason::Hook(_) => 1,
            Reason::Applying
            | Reason::Reverting
            | Reason::Heartbeat(_)
            | Reason::Baseline(_)
            | Reason::Unproven(_)
            | Reason::Reboot
            | Reason::Uncordon => 1,
            Reason::Budget(_) | Reason::Quorum(_) | Reason::Operation(_) => 2,
            Reason::Unhealthy(_) | Reason::Setback(_) => 3,
            Reason::Window | Reason::Soak | Reason::Check => 4,
            Reason::Offline | Reason::Held | Reason::Taken(_) => 5,
            Reason::Canary | Reason::Order | Reason::Zone(_) | Reason::Pool(_) | Reason::Paused => {
                6
            }
            Reason::Skipped | Reason::Maintenance => 7,
        }
    }

    pub fn advice(&self, node: &str) -> Option<String> {
        let skip = format!("`drover rollout skip {node}`");
        Some(match self {
            Reason::Drain(_) => format!("let the pod move, or leave the node out with {skip}"),
            Reason::HookFailed(_) => "mend the cause or the hook; it is tried again".into(),
            Reason::Labels(Some(_)) => "check the coordinator's Kubernetes role".into(),
            Reason::Budget(_) => {
                "repair those nodes, leave them out with `drover rollout skip NODE`, or raise maxUnavailable".into()
            }
            Reason::Quorum(down) => format!("bring {down} and its etcd back, or take it out of etcd and `drover node remove` it"),
            Reason::Operation(_) => "see `drover operations`".into(),
            Reason::Unhealthy(_) | Reason::Offline => format!("bring it back, or leave it out with {skip}"),
            Reason::Refused(_) | Reason::Setback(_) => format!("fix the cause and apply again, or {skip}"),
            Reason::Paused => "go on with `drover rollout resume`, or back with `drover rollback`".into(),
            Reason::Held => format!("end the hold with `drover node resume {node}`, or {skip}"),
            Reason::Taken(_) => format!("let that finish, or leave the node out with {skip}"),
            Reason::Maintenance => {
                format!("end that with `drover node resume {node}`, or in the spec if its `maintenance` lists the node")
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Drain(what) => write!(f, "draining: waits for {what}"),
            Reason::Applying => f.write_str("its agent is applying the change"),
            Reason::Reverting => f.write_str("its agent is taking the change back"),
            Reason::Heartbeat(what) => write!(f, "waits for {what}"),
            Reason::Baseline(what) => write!(f, "checks what works before the change: {what}"),
            Reason::Unproven(what) => write!(f, "checks that it still works: {what}"),
            Reason::Labels(None) => {
                f.write_str("waits for its labels, taints and volumes to reach Kubernetes")
            }
            Reason::Labels(Some(error)) => {
                write!(f, "its labels, taints or volumes cannot be set: {error}")
            }
            Reason::Reboot => f.write_str("waits for the machine to come back from its reboot"),
            Reason::Unhealthy(health) => write!(f, "waits to be healthy: {health}"),
            Reason::Uncordon => f.write_str("waits for its cordon to come off"),
            Reason::Gate(why) => write!(f, "waits for a gate: {why}"),
            Reason::Hook(hook) => write!(f, "runs the hook {hook}"),
            Reason::HookFailed(why) => f.write_str(why),
            Reason::Budget(holders) => write!(f, "waits for a slot: {holders}"),
            Reason::Quorum(down) => {
                write!(f, "waits for {down}, without which etcd could lose its quorum")
            }
            Reason::Operation(holder) => write!(f, "waits for {holder}"),
            Reason::Refused(why) => write!(f, "cannot take the change: {why}"),
            Reason::Setback(why) => write!(f, "its last try failed: {why}"),
            Reason::Window => f.write_str("waits for the next rollout window"),
            Reason::Soak => f.write_str("soaks as a canary"),
            Reason::Check => f.write_str("waits for its agent to check the new settings"),
            Reason::Offline => f.write_str("waits for its agent to connect"),
            Reason::Held => f.write_str("waits for its hold to end"),
            Reason::Taken(tool) => write!(f, "is taken by {tool}, so Drover keeps off it"),
            Reason::Canary => f.write_str("waits for the canary"),
            Reason::Order => f.write_str("waits for the check of a node that comes before it"),
            Reason::Zone(zone) => write!(f, "waits for zone {zone} to finish"),
            Reason::Pool(pool) => write!(f, "waits for pool {pool} to finish"),
            Reason::Paused => f.write_str("the rollout is paused"),
            Reason::Skipped => f.write_str("skipped, so the rollout does not wait for it"),
            Reason::Maintenance => f.write_str("in maintenance"),
        }
    }
}
