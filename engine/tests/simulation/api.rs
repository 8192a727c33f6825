//! The Kubernetes API, and the coordinator's tasks against it: the watch, the sync, drains and gates.

use drover_engine::Time;
use drover_engine::planner::{Cordon, Drain, GateResult, KubeNode, KubeView, Labels, Pressure};
use drover_spec::Digest;

use crate::scenario::Flaw;
use crate::sim::{Event, Sim};

const READY_LAG: i64 = 50_000;
pub const WATCH_LAG: i64 = 300;

/// A Node and its Lease.
#[derive(Clone, Copy, Debug)]
pub struct NodeObject {
    pub ready: bool,
    /// On the node's clock, as is `lease`.
    pub heartbeat: Time,
    pub lease: Time,
    pub cordon: Cordon,
    pub exists: bool,
    pub taken_by: Option<&'static str>,
    /// Whoever cordoned it has drained it too.
    pub is_empty: bool,
    pub labels: Digest,
    /// A disruption budget holds a pod back until then.
    pub pod_held_until: Time,
    /// A pod that no drain may evict is here until then.
    pub bare_pod_until: Time,
    renewed: Time,
}

/// Tasks carry an id, and are void once the coordinator no longer holds it.
#[derive(Debug)]
pub enum ApiEvent {
    LeaseMayExpire,
    Watch,
    Sync(u64),
    Drain(u64),
    Gate(u64),
    Proof(u64),
    Hook(u64),
}

impl NodeObject {
    pub fn new(labels: Digest) -> NodeObject {
        let never = Time(0);
        NodeObject {
            ready: true,
            heartbeat: never,
            lease: never,
            cordon: Cordon::None,
            exists: true,
            taken_by: None,
            is_empty: false,
            labels,
            pod_held_until: never,
            bare_pod_until: never,
            renewed: Time(i64::MAX / 2),
        }
    }
}

impl Sim {
    pub fn on_api(&mut self, node: usize, event: ApiEvent) {
        let watched = self.coordinator.as_ref().map(|it| &it.nodes[node]);
        match event {
            ApiEvent::LeaseMayExpire => {
                let object = &mut self.objects[node];
                if object.ready && self.now.0 >= object.renewed.0 + READY_LAG {
                    object.ready = false;
                    self.record(Some(node), "NotReady");
                    self.announce(node);
                }
            }
            ApiEvent::Watch if self.sees_api() => self.watch(node),
            ApiEvent::Sync(task) if watched.is_some_and(|it| it.sync == Some(task)) => {
                self.sync(node)
            }
            ApiEvent::Drain(task) if watched.is_some_and(|it| it.drain == Some(task)) => {
                self.check_flag_before_evicting(node);
                self.drain(node, task);
            }
            ApiEvent::Gate(task)
                if watched.and_then(|it| it.gate).is_some_and(|it| it.1 == task) =>
            {
                self.run_gates(node, task);
            }
            ApiEvent::Proof(task)
                if watched.and_then(|it| it.proof).is_some_and(|it| it.1 == task) =>
            {
                self.run_proof(node, task);
            }
            ApiEvent::Hook(task)
                if let Some((run, _)) =
                    watched.and_then(|it| it.hook).filter(|it| it.1 == task) =>
            {
                self.run_hook(node, run, task);
            }
            _ => {}
        }
    }

    pub fn renew_lease(&mut self, node: usize) {
        let object = &mut self.objects[node];
        (object.renewed, object.lease) = (self.now, Time(self.now.0 + self.hosts[node].skew));
        self.announce(node);
    }

    pub fn post_heartbeat(&mut self, node: usize) {
        let object = &mut self.objects[node];
        (object.ready, object.exists) = (true, true);
        object.heartbeat = Time(self.now.0 + self.hosts[node].skew).whole_second();
        self.announce(node);
    }

    pub fn expect_lease_to_expire(&mut self, node: usize) {
        let moment = Time(self.objects[node].renewed.0 + READY_LAG);
        self.at(moment, Event::Api(node, ApiEvent::LeaseMayExpire));
    }

    pub fn announce(&mut self, node: usize) {
        self.after(1..=WATCH_LAG, Event::Api(node, ApiEvent::Watch));
    }

    fn sees_api(&self) -> bool {
        self.coordinator.as_ref().is_some_and(|it| it.sees_api)
    }

    /// The watch breaks, or begins again with a list.
    pub fn set_api_in_view(&mut self, in_view: bool) {
        let Some(coordinator) = &mut self.coordinator else { return };
        if !self.scenario.kubernetes || coordinator.sees_api == in_view {
            return;
        }
        coordinator.sees_api = in_view;
        for (watched, object) in coordinator.nodes.iter_mut().zip(&self.objects) {
            (watched.cached, watched.seen.watched_since) = (*object, self.now);
        }
        self.record(None, if in_view { "API in view" } else { "API out of view" });
        for node in 0..self.hosts.len() {
            self.refresh(node);
        }
    }

    fn watch(&mut self, node: usize) {
        let (now, object) = (self.now, self.objects[node]);
        let watched = self.watched(node);
        if watched.cached.lease != object.lease {
            watched.lease_seen = now;
        }
        watched.cached = object;
        self.refresh(node);
    }

    /// Works out again how a node stands in the cluster.
    pub fn refresh(&mut self, node: usize) {
        self.news();
        let (now, have) = (self.now, self.store.nodes[node].state.have.config);
        let (access, in_view) = (self.scenario.kubernetes, self.sees_api());
        let watched = self.watched(node);
        let NodeObject {
            ready, heartbeat, lease, cordon, labels, exists, taken_by, is_empty, ..
        } = watched.cached;
        watched.seen.cluster = match (access, in_view) {
            (false, _) => KubeView::NoAccess,
            (true, false) => KubeView::Unreachable,
            (true, true) if !exists => KubeView::Missing,
            (true, true) => KubeView::Node(KubeNode {
                ready,
                pressure: Pressure::default(),
                heartbeat,
                lease,
                lease_seen: watched.lease_seen,
                cordon: if taken_by.is_some() && cordon == Cordon::Ours {
                    Cordon::Theirs
                } else {
                    cordon
                },
                taken_by,
                is_empty,
                devices: 0,
                labels: if labels == have { Labels::InSync(have) } else { Labels::Behind(None) },
            }),
        };
        watched.seen.assessment = None;
        watched.seen.judge(now);
    }

    /// A Node that is cordoned already gets no claim, and only a claimed cordon is taken off.
    pub fn synced(&self, node: usize, object: NodeObject) -> (Cordon, Digest) {
        let state = &self.store.nodes[node].state;
        let cordon = match (object.cordon, state.cordon) {
            (Cordon::None, true) if object.exists => Cordon::Ours,
            (Cordon::Ours, false) if object.taken_by.is_none() => Cordon::None,
            (cordon, _) => cordon,
        };
        (cordon, state.have.config)
    }

    fn sync(&mut self, node: usize) {
        self.watched(node).sync = None;
        if self.sees_api() {
            let synced = self.synced(node, self.objects[node]);
            self.trace(format_args!("{}: synced to {synced:?}", self.name(node)));
            (self.objects[node].cordon, self.objects[node].labels) = synced;
            self.watch(node);
        }
    }

    fn drain(&mut self, node: usize, task: u64) {
        let object = self.objects[node];
        let drain = if self.now < object.bare_pod_until {
            self.count("blocked drain");
            Drain::Blocked("a pod has no controller".into())
        } else if self.now < object.pod_held_until {
            Drain::Waiting("a pod under a disruption budget".into())
        } else {
            self.record(Some(node), "drain");
            Drain::Empty
        };
        if drain != Drain::Empty {
            self.after(5_000..=5_000, Event::Api(node, ApiEvent::Drain(task)));
        }
        if self.watched(node).seen.drain != drain {
            self.watched(node).seen.drain = drain;
            self.news();
        }
    }

    fn run_gates(&mut self, node: usize, task: u64) {
        let (now, host) = (self.now, &self.hosts[node]);
        // A workload dips while someone else disturbs one of its pods.
        let fails = host.disk.flaw == Some(Flaw::BreaksGates) || now < self.workload_dips_until;
        let in_view = self.sees_api();
        let watched = self.watched(node);
        let failure = fails.then(|| "it does not pass".into());
        let last = watched.seen.gate.as_ref();
        let result =
            watched.gate.filter(|_| in_view).map(|it| GateResult::after(last, it.0, failure, now));
        if watched.seen.gate != result {
            watched.seen.gate = result;
            self.news();
        }
        self.after(5_000..=5_000, Event::Api(node, ApiEvent::Gate(task)));
    }
}
