//! What counts as proof that a restarted kubelet works.

use std::time::Duration;

use super::observed::{Agent, Cluster, Observed};
use super::state::Baseline;
use crate::Time;
use crate::message::Kubelet;

/// Without the API, staying up is all the proof there is. Doomed kubelets die within a second or two.
const LOCAL_SETTLE: Duration = Duration::from_secs(5);

pub(super) enum Proof {
    Given,
    GivenAt(Time),
    Lacks(&'static str),
}

/// A doomed kubelet answers `/healthz` and renews its Lease, and its Node keeps the old Ready.
/// Only a Ready heartbeat from the new process tells it from a good one.
pub(super) fn of_running_kubelet(seen: &Observed, before: &Baseline) -> Proof {
    let Agent::Connected { report, reported, .. } = &seen.agent else {
        return Proof::Lacks("its agent to connect");
    };
    let Kubelet::Running { started, .. } = report.kubelet else {
        return Proof::Lacks("its kubelet to start");
    };
    let node = match &seen.cluster {
        Cluster::NoAccess => return Proof::GivenAt(*reported + LOCAL_SETTLE),
        Cluster::Unreachable => return Proof::Lacks("the Kubernetes API to answer"),
        Cluster::Missing => return Proof::Lacks("the new kubelet to register its Node"),
        Cluster::Node(node) => node,
    };
    // Heartbeats are in whole seconds, so one from the second of the start must also be a new one.
    let fresh = node.heartbeat >= started.whole_second() && node.heartbeat != before.heartbeat;
    if node.lease <= started {
        Proof::Lacks("the new kubelet to renew its Lease")
    } else if !fresh || !node.ready {
        Proof::Lacks("the new kubelet to post a Ready heartbeat")
    } else if seen.new_pressure(before).is_some() {
        Proof::Lacks("a new pressure condition to clear")
    } else {
        Proof::Given
    }
}
