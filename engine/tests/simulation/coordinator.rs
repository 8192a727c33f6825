//! The executor around the real planner: what it stores, and what it loses when it dies.

use std::fmt::Write;

use drover_engine::Time;
use drover_engine::message::{Generation, Order, Report, Version};
use drover_engine::planner::{
    self, Agent, Cordon, Decision, Drain, GateRun, Goal, HookRun, KubeView, Management, NodeState,
    NodeView, Observed, PoolView, ProofRun, Rollout, RolloutState, World,
};
use drover_spec::Digest;

use crate::api::{ApiEvent, NodeObject};
use crate::faults::Recovery;
use crate::network::Message;
use crate::scenario::{Config, Revision, Scenario};
use crate::sim::{Event, Sim};

const MOST_PASSES: usize = 30;

pub struct Store {
    pub rollout: Rollout,
    /// By number; 0 is "before Drover".
    pub revisions: Vec<Revision>,
    pub nodes: Vec<Record>,
}

#[derive(Clone)]
pub struct Record {
    pub state: NodeState,
    pub management: Management,
}

pub struct Coordinator {
    pub nodes: Vec<Watched>,
    pub sees_api: bool,
    /// The last one, which changed nothing.
    pub decision: Decision,
    awake_since: Time,
    has_news: bool,
}

pub struct Watched {
    pub seen: Observed,
    pub cached: NodeObject,
    pub lease_seen: Time,
    pub sync: Option<u64>,
    pub drain: Option<u64>,
    pub gate: Option<(GateRun, u64)>,
    pub proof: Option<(ProofRun, u64)>,
    pub hook: Option<(HookRun, u64)>,
    session: Option<Session>,
}

struct Session {
    stream: u64,
    sent: Option<Order>,
    /// The config that was asked about, and whether the answer is in.
    check: Option<(Digest, bool)>,
}

impl Store {
    pub fn new(scenario: &Scenario, empty: Config, now: Time) -> Store {
        let had = Version { revision: 0, config: empty.digest };
        let management = Management::Managed { since: 0, had };
        let record = Record { state: NodeState::new(Generation(0), had), management };
        Store {
            rollout: Rollout { state: RolloutState::Done, ..Rollout::start(0, 0, now) },
            revisions: vec![Revision {
                configs: vec![empty; scenario.pools.len()],
                maintenance: None,
            }],
            nodes: vec![record; scenario.nodes.len()],
        }
    }

    pub fn newest(&self) -> &Revision {
        self.revisions.last().unwrap()
    }
}

impl Sim {
    pub fn start_coordinator(&mut self) {
        let cluster =
            if self.scenario.kubernetes { KubeView::Unreachable } else { KubeView::NoAccess };
        let watched = |object: &NodeObject| Watched {
            seen: Observed::new(cluster.clone(), self.now),
            cached: *object,
            lease_seen: Time(0),
            sync: None,
            drain: None,
            gate: None,
            proof: None,
            hook: None,
            session: None,
        };
        self.coordinator = Some(Coordinator {
            nodes: self.objects.iter().map(watched).collect(),
            sees_api: false,
            decision: Decision::default(),
            awake_since: self.now,
            has_news: true,
        });
        self.record(None, "coordinator started");
        self.after(50..=2_000, Event::Recovery(Recovery::Api));
    }

    pub fn crash_coordinator(&mut self, millis: i64) {
        if self.coordinator.take().is_some() {
            self.record(None, "coordinator crash");
            for node in 0..self.hosts.len() {
                self.break_stream(node);
            }
            self.after(millis..=millis, Event::Recovery(Recovery::Coordinator));
        }
    }

    pub fn watched(&mut self, node: usize) -> &mut Watched {
        &mut self.coordinator.as_mut().unwrap().nodes[node]
    }

    /// Something that the planner reads has changed.
    pub fn news(&mut self) {
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.has_news = true;
        }
    }

    fn goal(&self, node: usize) -> Goal {
        let resolve = |revision: u64| {
            let configs = &self.store.revisions[revision as usize].configs;
            Version { revision, config: configs[self.scenario.nodes[node].pool].digest }
        };
        let goal = self.store.rollout.goal();
        let is_listed = self.store.newest().maintenance == Some(node);
        let (management, rollout) = (self.store.nodes[node].management, &self.store.rollout);
        Goal::of(
            management,
            rollout,
            Some((self.scenario.nodes[node].pool, "")),
            goal.map(resolve),
            is_listed,
        )
    }

    pub fn want(&self, node: usize) -> Option<Version> {
        self.goal(node).want
    }

    pub fn in_maintenance(&self, node: usize) -> bool {
        self.goal(node).maintenance
    }

    pub fn on_hello(&mut self, node: usize, stream: u64, report: Report, confirmed: Digest) {
        self.check_no_surprise(node, &report, confirmed);
        self.record(Some(node), "connected");
        let (now, followed_a_crash) = (self.now, self.hosts[node].followed_a_crash);
        let watched = self.watched(node);
        watched.seen.followed_a_crash = followed_a_crash;
        watched.seen.agent = Agent::Offline { since: now };
        watched.seen.judge(now);
        watched.session = Some(Session { stream, sent: None, check: None });
        self.on_report(node, report);
        self.tell_of_lost_pods(node);
    }

    pub fn on_report(&mut self, node: usize, report: Report) {
        let (now, generation) = (self.now, self.store.nodes[node].state.generation);
        let watched = self.watched(node);
        if report.generation < generation {
            watched.session.as_mut().unwrap().sent = None;
        }
        let since =
            if let Agent::Connected { since, .. } = watched.seen.agent { since } else { now };
        watched.seen.agent = Agent::Connected { since, report, reported: now };
        self.refresh(node);
    }

    pub fn on_checked(&mut self, node: usize, config: Digest) {
        let session = self.watched(node).session.as_mut().unwrap();
        if session.check == Some((config, false)) {
            session.check = Some((config, true));
            self.news();
        }
    }

    pub fn on_disconnect(&mut self, node: usize, stream: u64) {
        let Some(watched) = self.coordinator.as_mut().map(|it| &mut it.nodes[node]) else { return };
        if watched.session.take_if(|session| session.stream == stream).is_some() {
            watched.seen.agent = Agent::Offline { since: self.now };
            self.record(Some(node), "disconnected");
            self.refresh(node);
        }
    }

    /// Plans and stores until nothing changes, and then acts.
    pub fn execute(&mut self) {
        if !self.coordinator.as_ref().is_some_and(|it| it.has_news) {
            return;
        }
        for _ in 0..MOST_PASSES {
            let decision = self.decide(self.now);
            if !decision.changes_nothing() {
                self.commit(decision);
                if self.stormy && self.one_in(60) {
                    self.count("crash between storing and acting");
                    let millis = self.rng.i64(100..=20_000);
                    return self.crash_coordinator(millis);
                }
            } else if !self.assess(&decision.checks) {
                self.check_waits(&decision);
                self.act(&decision);
                let coordinator = self.coordinator.as_mut().unwrap();
                (coordinator.decision, coordinator.has_news) = (decision, false);
                return;
            }
        }
        panic!("the planner does not settle in {MOST_PASSES} passes");
    }

    pub fn decide(&self, now: Time) -> Decision {
        self.with_world(now, planner::plan)
    }

    pub fn with_world<T>(&self, now: Time, look: impl FnOnce(&World<'_>) -> T) -> T {
        let coordinator = self.coordinator.as_ref().unwrap();
        let pools: Vec<_> = (self.scenario.pools.iter())
            .map(|pool| PoolView {
                name: &pool.name,
                policy: &pool.policy,
                budget: pool.budget,
                is_control_plane: pool.name.starts_with("cp"),
                runs_etcd: pool.name.starts_with("cp"),
                closed_until: pool.closed_until(now),
            })
            .collect();
        let nodes: Vec<_> = (self.scenario.nodes.iter().enumerate())
            .map(|(index, node)| NodeView {
                name: &node.name,
                pool: node.pool,
                zone: node.zone,
                want: self.want(index),
                maintenance: self.in_maintenance(index),
                paused: false,
                state: &self.store.nodes[index].state,
                seen: &coordinator.nodes[index].seen,
            })
            .collect();
        let (awake_since, rollout) = (coordinator.awake_since, &self.store.rollout);
        look(&World { now, awake_since, rollout, pools: &pools, nodes: &nodes, claims: &[] })
    }

    fn commit(&mut self, decision: Decision) {
        for note in &decision.notes {
            let name = note.node.map_or("*", |node| self.name(node));
            self.trace(format_args!("{name}: NOTE {}", note.text));
        }
        self.check_decision(&decision);
        for (node, state) in decision.nodes {
            self.trace(format_args!("{}: stored {:?}", self.name(node), state.stage()));
            self.store.nodes[node].state = state;
            self.refresh(node);
        }
        if let Some(rollout) = decision.rollout {
            self.store.rollout = rollout;
        }
    }

    /// Returns whether there is a new assessment.
    fn assess(&mut self, needed: &[(usize, Version)]) -> bool {
        let mut news = false;
        for &(node, Version { config, .. }) in needed {
            let watched = self.watched(node);
            let known = watched.seen.assessment.as_ref().is_some_and(|it| it.to == config);
            let session = watched.session.as_mut().unwrap();
            if session.check.is_none_or(|(asked, _)| asked != config) {
                session.check = Some((config, false));
                let stream = session.stream;
                self.send(node, stream, Message::Check(config));
            } else if session.check == Some((config, true)) && !known {
                self.watched(node).seen.assessment = Some(self.assessment(node, config));
                news = true;
            }
        }
        news
    }

    fn act(&mut self, decision: &Decision) {
        for node in 0..self.hosts.len() {
            let state = &self.store.nodes[node].state;
            let (order, draining) = (state.order(), state.is_draining());
            if let Some(session) = self.watched(node).session.as_mut().filter(|it| it.sent != order)
            {
                session.sent.clone_from(&order);
                let stream = session.stream;
                if let Some(order) = order {
                    self.send(node, stream, Message::Order(order));
                }
            }
            let task = self.new_id();
            let cached = self.watched(node).cached;
            let due = self.synced(node, cached) != (cached.cordon, cached.labels);
            if due && self.watched(node).seen.node().is_some() && self.watched(node).sync.is_none()
            {
                self.watched(node).sync = Some(task);
                let lag = if self.one_in(10) { 0..=5_000 } else { 5..=200 };
                self.after(lag, Event::Api(node, ApiEvent::Sync(task)));
            }
            let watched = self.watched(node);
            if !draining || watched.seen.cordon() == Cordon::None {
                if watched.drain.take().is_some() {
                    watched.seen.drain = Drain::Waiting("the cordon".into());
                }
            } else if watched.drain.is_none() {
                watched.drain = Some(task);
                self.after(50..=10_000, Event::Api(node, ApiEvent::Drain(task)));
            }
            let run = decision.gates.iter().rev().find(|gate| gate.0 == node).map(|gate| gate.1);
            let watched = self.watched(node);
            if watched.gate.map(|gate| gate.0) != run {
                (watched.seen.gate, watched.gate) = (None, run.map(|run| (run, task)));
                self.after(100..=3_000, Event::Api(node, ApiEvent::Gate(task)));
            }
            let run = decision.proofs.iter().rev().find(|run| run.0 == node).map(|run| run.1);
            let watched = self.watched(node);
            if watched.proof.map(|proof| proof.0) != run {
                watched.proof = run.map(|run| (run, task));
                self.after(20..=3_000, Event::Api(node, ApiEvent::Proof(task)));
            }
            self.steer_hook(node);
        }
    }

    /// The rollout and every wait, for a failure's message.
    pub fn status(&self) -> String {
        let mut text = format!("{:?}", self.store.rollout.state);
        for (node, wait) in self.coordinator.iter().flat_map(|it| &it.decision.waits) {
            write!(text, "; {}: {}", self.name(*node), wait.reason).unwrap();
        }
        text
    }
}
