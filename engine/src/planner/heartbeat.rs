//! What shows that a restarted kubelet has really started.

use std::time::Duration;

use super::observed::{Agent, Baseline, KubeView, Observed};
use crate::message::Kubelet;
use crate::time::Time;

/// Without the API, staying up is all the proof there is. Doomed kubelets die within a second or two.
const LOCAL_SETTLE: Duration = Duration::from_secs(5);

pub(super) enum Heartbeat {
    Given,
    GivenAt(Time),
    Lacks(&'static str),
}

/// A doomed kubelet answers `/healthz` and renews its Lease, and its Node keeps the old Ready.
/// Only a Ready heartbeat from the new process tells it from a good one.
pub(super) fn of_running_kubelet(seen: &Observed, before: &Baseline) -> Heartbeat {
    let Agent::Connected { report, reported, .. } = &seen.agent else {
        return Heartbeat::Lacks("its agent to connect");
    };
    let Kubelet::Running { started, .. } = report.kubelet else {
        return Heartbeat::Lacks("its kubelet to start");
    };
    let node = match &seen.cluster {
        KubeView::NoAccess => return Heartbeat::GivenAt(*reported + LOCAL_SETTLE),
        KubeView::Unreachable => return Heartbeat::Lacks("the Kubernetes API to answer"),
        KubeView::Missing => return Heartbeat::Lacks("the new kubelet to register its Node"),
        KubeView::Node(node) => node,
    };
    // Heartbeats are in whole seconds, so one from the second of the start must also be a new one.
    let fresh = node.heartbeat >= started.whole_second() && node.heartbeat != before.heartbeat;
    if node.lease <= started {
        Heartbeat::Lacks("the new kubelet to renew its Lease")
    } else if !fresh || !node.ready {
        Heartbeat::Lacks("the new kubelet to post a Ready heartbeat")
    } else if seen.new_pressure(before).is_some() {
        Heartbeat::Lacks("a new pressure condition to clear")
    } else {
        Heartbeat::Given
    }
}

/// The new kubelet is in touch with the API, and its Node is not Ready.
pub(super) fn says_not_ready(seen: &Observed) -> bool {
    let Some(Kubelet::Running { started, .. }) = seen.report().map(|it| &it.kubelet) else {
        return false;
    };
    seen.node().is_some_and(|node| !node.ready && node.lease > *started)
}
