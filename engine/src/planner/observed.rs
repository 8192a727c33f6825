//! What the coordinator sees of a node. None of it is stored; a new coordinator sees it afresh.

use std::fmt;
use std::time::Duration;

use drover_spec::{Digest, Disruption, Gate, Hook, ProofStep, ProofSteps};
use serde::{Deserialize, Serialize};

use crate::message::{Kubelet, Report};
use crate::time::Time;

/// Two workloads that crash this close together on one node have something in common.
const TOGETHER: Duration = Duration::from_secs(60);

/// As a Node's `taken_by`. It only says that the machine is off, or was when it was last Ready.
pub const CLOUD_SHUTDOWN: &str = "its cloud's shutdown taint";

#[derive(Clone, Debug)]
pub struct Observed {
    pub agent: Agent,
    pub cluster: KubeView,
    pub etcd: EtcdPod,
    /// Since when the Kubernetes API has been watched without a gap.
    pub watched_since: Time,
    pub assessment: Option<Assessment>,
    pub drain: Drain,
    pub gate: Option<GateResult>,
    /// It outlives its run, since it says why a trial was not confirmed.
    pub proof: Option<ProofResult>,
    /// How the hook has ended that was last run.
    pub hook: Option<Box<(HookRun, Result<(), String>)>>,
    /// Its last change has turned out to need a reboot.
    pub wants_reboot: bool,
    pub boot_trial: Option<BootTrial>,
    /// Until when, on its own clock, someone at the machine has put it on hold.
    pub own_hold: Option<Time>,
    /// Before its present boot, the machine went down with no orderly shutdown.
    pub followed_a_crash: bool,
    /// The last thing that the node has done to its pods.
    casualty: Option<(Time, String)>,
    /// When, which workload, and what.
    last_crash: Option<(Time, u64, String)>,
    had_node: bool,
    node_lost: Option<Time>,
    health: Health,
    health_since: Time,
}

#[derive(Clone, Debug)]
pub enum Agent {
    Offline { since: Time },
    Connected { since: Time, report: Report, reported: Time },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KubeView {
    /// The coordinator was given no Kubernetes credentials.
    NoAccess,
    Unreachable,
    Missing,
    Node(KubeNode),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeNode {
    pub ready: bool,
    pub pressure: Pressure,
    /// On the node's clock, in whole seconds.
    pub heartbeat: Time,
    /// On the node's clock.
    pub lease: Time,
    /// When the coordinator last saw the Lease change, on its own clock.
    pub lease_seen: Time,
    pub cordon: Cordon,
    /// The tool that has marked it as about to be removed or rebooted.
    pub taken_by: Option<&'static str>,
    /// It runs no pod that a drain would evict.
    pub is_empty: bool,
    /// How many kinds of devices, such as GPUs, it can give to pods.
    pub devices: usize,
    pub labels: Labels,
}

/// kubeadm's static pod on the node. A kubelet stays Ready while its etcd is down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EtcdPod {
    Absent,
    NotReady,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cordon {
    None,
    Ours,
    Theirs,
}

/// Whether the Node carries the labels and taints of a config.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Labels {
    InSync(Digest),
    /// Holds the API's reason, if a write was refused.
    Behind(Option<String>),
    /// A `NoExecute` taint was taken off. Putting it back removes pods, so it needs a drain.
    NeedDrain,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pressure {
    pub memory: bool,
    pub disk: bool,
    pub pid: bool,
}

impl Pressure {
    pub fn new_since(self, before: Pressure) -> Option<&'static str> {
        [
            (self.memory && !before.memory, "MemoryPressure"),
            (self.disk && !before.disk, "DiskPressure"),
            (self.pid && !before.pid, "PIDPressure"),
        ]
        .into_iter()
        .find_map(|(new, name)| new.then_some(name))
    }
}

/// What taking the node to `to` would mean right now, by the agent's check and the running pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assessment {
    pub to: Digest,
    pub class: Disruption,
    pub restart: bool,
    pub soak: bool,
    /// It counts against the budget, as some live changes do too.
    pub slot: bool,
    /// It formats a disk, which waits for a window even in a live change.
    pub formats: bool,
    /// The steps that the change calls for, and that can exist here.
    pub proof: ProofSteps,
    /// Why the node cannot run the proof's pod, and what to do.
    pub no_pod: Option<String>,
    /// Equal for nodes with the same runtime, kubelet and OS that change the same settings.
    pub kind: u64,
    /// Equal for nodes of one kind that also get the same values.
    pub variant: u64,
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Drain {
    /// Names the pod that is still there, and what holds it.
    Waiting(String),
    /// Waiting cannot help.
    Blocked(String),
    Empty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateKind {
    /// Those that are asked before a node starts.
    Start,
    Probe,
    KubeView,
}

impl GateKind {
    pub fn of(gate: &Gate) -> GateKind {
        match gate {
            Gate::Prometheus { .. } => GateKind::Start,
            Gate::ProbePod { .. } => GateKind::Probe,
            Gate::Http { .. } | Gate::Workload { .. } | Gate::ApiService { .. } => {
                GateKind::KubeView
            }
        }
    }
}

/// Of a new kernel or new arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootTrial {
    Due,
    Running,
    FellBack,
}

/// `round` tells one run from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookRun {
    pub hook: Hook,
    pub round: Time,
}

/// One run of gates. `round` tells a fresh result from one that predates the change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GateRun {
    pub kind: GateKind,
    pub round: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateResult {
    pub run: GateRun,
    /// Since when, and why, a gate has been failing.
    pub failing: Option<(Time, String)>,
    /// When they last began to pass after a failure.
    pub recovered: Option<Time>,
}

impl GateResult {
    /// `last` is the result before this one, of the same run.
    pub fn after(
        last: Option<&GateResult>,
        run: GateRun,
        failure: Option<String>,
        now: Time,
    ) -> GateResult {
        let failing_since = last.and_then(|it| it.failing.as_ref()).map(|(since, _)| *since);
        let has_recovered = failing_since.is_some() && failure.is_none();
        GateResult {
            run,
            failing: failure.map(|why| (failing_since.unwrap_or(now), why)),
            recovered: if has_recovered { Some(now) } else { last.and_then(|it| it.recovered) },
        }
    }
}

/// One run of the proof's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProofRun {
    /// When the job began. Its runs may share what they have set up.
    pub job: Time,
    /// Tells a fresh result from an earlier one.
    pub round: Time,
    pub steps: ProofSteps,
    /// Before the change, a step that fails is only noted. After it, the run goes on until all pass.
    pub after: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProofResult {
    pub run: ProofRun,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// For something that says nothing about the node, such as the API.
    Waiting(String),
    /// In the node's own words. It is being tried again.
    Failing {
        since: Time,
        step: ProofStep,
        why: String,
    },
    Done {
        failed: Vec<(ProofStep, String)>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// There is no kubelet to disturb yet.
    Dormant,
    AgentOffline,
    ApiUnreachable,
    NoNode,
    KubeletDown,
    NotReady,
}

impl Health {
    pub fn is_available(self) -> bool {
        matches!(self, Health::Healthy | Health::Dormant)
    }

    /// Known to be bad, as against not known to be good.
    pub fn is_broken(self) -> bool {
        matches!(self, Health::KubeletDown | Health::NotReady)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Health::Healthy => "healthy",
            Health::Dormant => "not in a cluster yet",
            Health::AgentOffline => "its agent is offline",
            Health::ApiUnreachable => "Drover has no current view of the cluster",
            Health::NoNode => "the cluster has no Node of this name",
            Health::KubeletDown => "its kubelet is down",
            Health::NotReady => "its Node is NotReady",
        })
    }
}

impl Observed {
    pub fn new(cluster: KubeView, now: Time) -> Observed {
        Observed {
            agent: Agent::Offline { since: now },
            cluster,
            etcd: EtcdPod::Absent,
            watched_since: now,
            assessment: None,
            drain: Drain::Waiting("the cordon".into()),
            gate: None,
            proof: None,
            hook: None,
            wants_reboot: false,
            boot_trial: None,
            own_hold: None,
            followed_a_crash: false,
            casualty: None,
            last_crash: None,
            had_node: false,
            node_lost: None,
            health: Health::AgentOffline,
            health_since: now,
        }
    }

    /// Call after changing `agent` or `cluster`.
    pub fn judge(&mut self, now: Time) {
        let health = match (&self.agent, &self.cluster) {
            (Agent::Connected { report, .. }, cluster) => match (&report.kubelet, cluster) {
                (Kubelet::Dormant, KubeView::Node(node)) if !node.ready => Health::NotReady,
                (Kubelet::Dormant, KubeView::Node(_)) => Health::KubeletDown,
                (Kubelet::Dormant, _) => Health::Dormant,
                (Kubelet::Stopped | Kubelet::Crashed { .. }, _) => Health::KubeletDown,
                (_, KubeView::Unreachable) => Health::ApiUnreachable,
                (_, KubeView::Missing) => Health::NoNode,
                (_, KubeView::Node(node)) if !node.ready => Health::NotReady,
                (_, KubeView::NoAccess | KubeView::Node(_)) => Health::Healthy,
            },
            (Agent::Offline { .. }, KubeView::Node(node)) if !node.ready => Health::NotReady,
            // Ready outlives a dead machine by most of a minute; a later Lease renewal does not.
            (Agent::Offline { since }, KubeView::Node(node)) if node.lease_seen > *since => {
                Health::Healthy
            }
            (Agent::Offline { .. }, _) => Health::AgentOffline,
        };
        if health != self.health {
            self.health = health;
            self.health_since = now;
        }
        match self.cluster {
            KubeView::Node(_) => (self.had_node, self.node_lost) = (true, None),
            KubeView::Missing if self.had_node => _ = self.node_lost.get_or_insert(now),
            _ => {}
        }
    }

    /// The kubelet or the runtime has ended a pod.
    pub fn note_casualty(&mut self, at: Time, what: String) {
        if self.casualty.as_ref().is_none_or(|(known, _)| *known <= at) {
            self.casualty = Some((at, what));
        }
    }

    /// A container has restarted. That is its own affair, unless one of another workload does so too.
    pub fn note_crash(&mut self, at: Time, workload: u64, what: String) {
        if let Some((earlier, other, first)) = self.last_crash.replace((at, workload, what.clone()))
            && other != workload
            && at.since(earlier).max(earlier.since(at)) <= TOGETHER
        {
            self.note_casualty(earlier.min(at), format!("{first}, and {what}"));
        }
    }

    pub(super) fn casualty(&self) -> Option<&(Time, String)> {
        self.casualty.as_ref()
    }

    /// Whether this machine has had a Node, however briefly.
    pub fn had_node(&self) -> bool {
        self.had_node
    }

    pub(super) fn node_lost(&self) -> Option<Time> {
        self.node_lost
    }

    pub fn taken_by(&self) -> Option<&'static str> {
        self.node()?.taken_by
    }

    /// Someone else has cordoned it, or is about to remove or reboot it.
    pub fn is_with_others(&self) -> bool {
        self.cordon() == Cordon::Theirs || self.taken_by().is_some_and(|it| it != CLOUD_SHUTDOWN)
    }

    pub(super) fn boot(&self) -> Option<Digest> {
        self.report().map(|it| Digest::of(it.boot.as_bytes()))
    }

    pub(super) fn has_rebooted(&self, before: &Baseline) -> bool {
        before.boot.is_some_and(|then| self.boot().is_some_and(|now| now != then))
    }

    pub fn health(&self) -> Health {
        self.health
    }

    pub fn health_since(&self) -> Time {
        self.health_since
    }

    pub fn report(&self) -> Option<&Report> {
        match &self.agent {
            Agent::Connected { report, .. } => Some(report),
            Agent::Offline { .. } => None,
        }
    }

    /// Its agent is connected, and its kubelet is in no cluster.
    pub fn is_dormant(&self) -> bool {
        self.report().is_some_and(|report| report.kubelet == Kubelet::Dormant)
    }

    /// A machine that is in no cluster has nothing for the API to show, and may be what brings that back.
    pub(super) fn misses_the_api(&self) -> bool {
        self.cluster == KubeView::Unreachable && !self.is_dormant()
    }

    /// Its agent is connected, and its kubelet is in a cluster.
    pub fn has_joined(&self) -> bool {
        self.report().is_some() && !self.is_dormant()
    }

    pub fn node(&self) -> Option<&KubeNode> {
        match &self.cluster {
            KubeView::Node(node) => Some(node),
            _ => None,
        }
    }

    pub fn cordon(&self) -> Cordon {
        self.node().map_or(Cordon::None, |node| node.cordon)
    }

    /// A repair is due that the agent or the label sync may not make without a slot.
    pub fn has_drifted(&self) -> bool {
        self.report().is_some_and(|report| report.needs_restart)
            || self.node().is_some_and(|node| node.labels == Labels::NeedDrain)
    }

    /// Since when both the agent and the API have been in view, so what was not seen did not happen.
    pub(super) fn in_view_since(&self) -> Option<Time> {
        match self.agent {
            Agent::Connected { since, .. } if !self.misses_the_api() => {
                Some(since.max(self.watched_since))
            }
            _ => None,
        }
    }

    pub(super) fn baseline(&self, now: Time) -> Baseline {
        Baseline {
            at: now,
            healthy: self.health == Health::Healthy,
            pressure: self.node().map(|node| node.pressure).unwrap_or_default(),
            heartbeat: self.node().map(|node| node.heartbeat).unwrap_or_default(),
            cordoned: self.cordon() == Cordon::Theirs,
            boot: self.boot(),
            devices: self.node().map_or(0, |node| node.devices),
        }
    }

    pub(super) fn new_pressure(&self, before: &Baseline) -> Option<&'static str> {
        self.node()?.pressure.new_since(before.pressure)
    }

    pub(super) fn gate(&self, run: GateRun) -> Option<&GateResult> {
        self.gate.as_ref().filter(|result| result.run == run)
    }

    /// Why the gates do not pass just now.
    pub(super) fn gate_obstacle(&self, run: GateRun) -> Option<String> {
        match self.gate(run) {
            Some(result) => result.failing.as_ref().map(|(_, why)| why.clone()),
            None => Some("its first result".into()),
        }
    }
}

/// How the node was before it was touched, so that old trouble is not blamed on the change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    pub at: Time,
    pub healthy: bool,
    pub pressure: Pressure,
    pub heartbeat: Time,
    /// By someone else.
    #[serde(default)]
    pub cordoned: bool,
    #[serde(default)]
    pub boot: Option<Digest>,
    #[serde(default)]
    pub devices: usize,
}
