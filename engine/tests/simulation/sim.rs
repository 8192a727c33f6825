//! The simulated clock and its queue of events. The other modules are the parts that it drives.

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::fmt;
use std::ops::RangeInclusive;

use drover_engine::Time;
use fastrand::Rng;

use crate::Counts;
use crate::api::{ApiEvent, NodeObject};
use crate::coordinator::{Coordinator, Store};
use crate::faults::Recovery;
use crate::host::{Host, HostEvent};
use crate::impact::Question;
use crate::invariants::Audit;
use crate::network::{Link, NetworkEvent};
use crate::others::OthersEvent;
use crate::scenario::{Config, Scenario};
use drover_engine::planner::Assessment;

const START: Time = Time(1_000_000);

#[derive(Debug)]
pub enum Event {
    Host(usize, HostEvent),
    Network(usize, NetworkEvent),
    Api(usize, ApiEvent),
    Recovery(Recovery),
    Other(usize, OthersEvent),
}

/// Nodes are named by their index into every list here.
pub struct Sim {
    pub assessments: HashMap<Question, Assessment>,
    pub scenario: Scenario,
    pub rng: Rng,
    pub now: Time,
    /// Whether messages get lost and the coordinator dies in mid-step.
    pub stormy: bool,
    pub configs: Vec<Config>,
    pub hosts: Vec<Host>,
    pub links: Vec<Link>,
    pub objects: Vec<NodeObject>,
    /// Until when the coordinator cannot reach the API.
    pub api_cut_until: Time,
    pub workload_dips_until: Time,
    pub store: Store,
    pub coordinator: Option<Coordinator>,
    pub audit: Audit,
    pub counts: Counts,
    queue: BTreeMap<(Time, u64), Event>,
    ids: u64,
    tracing: bool,
}

impl Sim {
    /// A healthy cluster with every agent connected, and no revision yet.
    pub fn new(scenario: Scenario, mut rng: Rng, tracing: bool) -> Sim {
        let (size, empty) = (scenario.nodes.len(), Config::empty());
        let mut sim = Sim {
            assessments: HashMap::new(),
            now: START,
            stormy: false,
            configs: vec![empty],
            hosts: (0..size).map(|_| Host::new(empty, rng.i64(-300_000..=300_000))).collect(),
            links: vec![Link::default(); size],
            objects: vec![NodeObject::new(empty.digest); size],
            api_cut_until: START,
            workload_dips_until: START,
            store: Store::new(&scenario, empty, START),
            coordinator: None,
            audit: Audit::new(size),
            counts: Counts::new(),
            queue: BTreeMap::new(),
            ids: 0,
            tracing,
            scenario,
            rng,
        };
        sim.trace(format_args!("{:?}", sim.scenario));
        sim.start_coordinator();
        for node in 0..size {
            sim.boot(node);
        }
        sim.run_for(15_000);
        sim
    }

    pub fn run_for(&mut self, millis: i64) {
        self.run_until(millis, |_| false);
    }

    /// Whether `done` came true in time. The planner runs only on news and at its own `wake_at`.
    pub fn run_until(&mut self, millis: i64, done: impl Fn(&Sim) -> bool) -> bool {
        let end = Time(self.now.0 + millis);
        loop {
            self.check_always();
            self.execute();
            if done(self) {
                return true;
            }
            if self.now == end {
                return false;
            }
            let wake = self.coordinator.as_ref().and_then(|it| it.decision.wake_at);
            let event = self.queue.first_key_value().map(|((at, _), _)| *at);
            let next = [wake, event].into_iter().flatten().fold(end, Time::min);
            self.check_sleep(next);
            self.now = next;
            if wake == Some(self.now) {
                self.news();
            } else if event == Some(self.now) {
                self.handle_next();
            }
        }
    }

    fn handle_next(&mut self) {
        let (_, event) = self.queue.pop_first().unwrap();
        match event {
            Event::Host(node, event) => self.on_host(node, event),
            Event::Network(node, event) => self.on_network(node, event),
            Event::Api(node, event) => self.on_api(node, event),
            Event::Recovery(recovery) => self.recover(recovery),
            Event::Other(node, event) => self.on_others(node, event),
        }
    }

    pub fn at(&mut self, moment: Time, event: Event) {
        let key = (moment.max(self.now), self.new_id());
        self.queue.insert(key, event);
    }

    pub fn after(&mut self, millis: RangeInclusive<i64>, event: Event) {
        let moment = self.moment_in(millis);
        self.at(moment, event);
    }

    pub fn moment_in(&mut self, millis: RangeInclusive<i64>) -> Time {
        Time(self.now.0 + self.rng.i64(millis))
    }

    pub fn new_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    pub fn config(&self, digest: drover_spec::Digest) -> Config {
        *self.configs.iter().find(|config| config.digest == digest).unwrap()
    }

    pub fn name(&self, node: usize) -> &str {
        &self.scenario.nodes[node].name
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    /// Counts and traces.
    pub fn record(&mut self, node: Option<usize>, what: &'static str) {
        self.count(what);
        self.trace(format_args!("{}: {what}", node.map_or("*", |node| self.name(node))));
    }

    pub fn trace(&self, what: fmt::Arguments<'_>) {
        if self.tracing {
            println!("{:9.3} {what}", self.now.0 as f64 / 1000.0);
        }
    }
}
