//! The executor around the real engine: what it stores, and what it loses when it dies.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;
use std::time::Duration;

use drover_engine::Time;
use drover_engine::estate::{Data, Estate, Illness, MachineView, Made, Treated};
use drover_engine::machines::repair;
use drover_engine::machines::supply::{self, Changes, Pool, Supply};
use drover_engine::message::{Generation, Kubelet, Report, Version};
use drover_engine::operation::{
    self, Activity, Answer, Effect, Entry, Operation, Outcome, Role, State, Work,
};
use drover_engine::planner::{
    self, Agent, Cordon, Drain, KubeNode, KubeView, Labels, NodeState, NodeView, Observed,
    PoolView, Pressure, Rollout, RolloutState, World,
};
use drover_engine::trial::Ledger;
use drover_spec::machines::{AutoscalerOptions, Machines, Recipe};
use drover_spec::{Digest, MaxUnavailable, RepairPolicy, RolloutPolicy};

use crate::Sim;

const MOST_PASSES: usize = 200;
static VERSION: LazyLock<Version> =
    LazyLock::new(|| Version { revision: 0, config: Digest::of(b"") });

pub struct Store {
    machines: Machines,
    repair: RepairPolicy,
    pub has_changed_image: bool,
    pub supply: Supply,
    pub made: BTreeMap<String, Made>,
    pub nodes: BTreeMap<String, Node>,
    /// The open ones.
    pub operations: Vec<Operation>,
    next_id: u64,
}

/// One that is enrolled, and what the API server has of it.
pub struct Node {
    pub state: NodeState,
    pub treated: Option<Treated>,
    switched_on: Option<Time>,
    pub is_registered: bool,
    pub is_cordoned: bool,
}

#[derive(Default)]
pub struct Coordinator {
    awake_since: Time,
    in_view_since: Option<Time>,
    seen: BTreeMap<String, Observed>,
    ill_since: BTreeMap<String, Time>,
    /// By the effect's key.
    answers: HashMap<String, Result<Answer, String>>,
}

impl Store {
    pub fn new<'a>(enrolled: impl Iterator<Item = &'a String>) -> Store {
        let machines = Machines {
            recipe: Recipe { driver: "cloud".into(), options: 0.into() },
            credentials: None,
            min: 0,
            max: Some(9),
            join_timeout: Duration::from_mins(5),
            old_first: false,
            capacity: BTreeMap::new(),
            autoscaler: AutoscalerOptions::default(),
        };
        let repair = RepairPolicy {
            after: Duration::from_mins(1),
            max_unhealthy: MaxUnavailable::Percent(50),
            ..Default::default()
        };
        let (supply, made, nodes, operations) = Default::default();
        let mut store = Store {
            machines,
            repair,
            has_changed_image: false,
            supply,
            made,
            nodes,
            operations,
            next_id: 0,
        };
        enrolled.for_each(|it| store.enroll(it));
        store
    }

    pub fn enroll(&mut self, name: &str) {
        let state = NodeState::new(Generation(0), *VERSION);
        self.nodes.entry(name.into()).or_insert(Node {
            state,
            treated: None,
            switched_on: None,
            is_registered: false,
            is_cordoned: false,
        });
    }

    pub fn image(&self) -> u64 {
        self.machines.recipe.options.as_u64().unwrap()
    }

    pub fn set_image(&mut self, image: u64) {
        self.has_changed_image |= image != self.image();
        self.machines.recipe.options = image.into();
    }
}

impl Sim {
    pub fn observe(&mut self) {
        let now = self.now;
        let own = self
            .coordinator
            .get_or_insert_with(|| Coordinator { awake_since: now, ..Default::default() });
        own.in_view_since = own.in_view_since.or(Some(now)).filter(|_| !self.api_is_out);
        for (name, node) in &self.store.nodes {
            let machine = self.cloud.get(name);
            let seen = own
                .seen
                .entry(name.clone())
                .or_insert_with(|| Observed::new(KubeView::Unreachable, now));
            let connected =
                machine.filter(|it| it.has_agent() && !self.is_cut_off && own.awake_since < now);
            let report = connected.map(|it| Report {
                generation: Generation(0),
                progress: Ledger::new(Generation(0), *VERSION).progress(),
                boot: it.boots.to_string(),
                kubelet: Kubelet::Running { invocation: String::new(), started: Time(0) },
                needs_restart: false,
            });
            seen.agent = match (report, &seen.agent) {
                (Some(report), &Agent::Connected { since, .. }) => {
                    Agent::Connected { since, report, reported: since }
                }
                (Some(report), _) => Agent::Connected { since: now, report, reported: now },
                (None, &Agent::Offline { since }) => Agent::Offline { since },
                (None, _) => Agent::Offline { since: now },
            };
            let ready = machine.is_some_and(|it| it.is_ready());
            let is_empty = machine.is_none_or(|it| !it.has_pods);
            seen.cluster = match node.is_registered {
                _ if self.api_is_out => KubeView::Unreachable,
                false => KubeView::Missing,
                true => KubeView::Node(KubeNode {
                    ready,
                    pressure: Pressure::default(),
                    heartbeat: now,
                    lease: now,
                    lease_seen: now,
                    cordon: if node.is_cordoned { Cordon::Ours } else { Cordon::None },
                    taken_by: None,
                    is_empty,
                    devices: 0,
                    labels: Labels::InSync(VERSION.config),
                }),
            };
            seen.drain = if is_empty && !self.api_is_out {
                Drain::Empty
            } else {
                Drain::Waiting("a pod".into())
            };
            seen.judge(now);
            match seen.node().is_some() && !ready {
                true => _ = own.ill_since.entry(name.clone()).or_insert(now),
                false => _ = own.ill_since.remove(name),
            }
        }
    }

    fn estate(&self) -> Estate<'_> {
        let own = self.coordinator.as_ref().unwrap();
        let machines = self.store.made.iter().map(|(name, made)| {
            let (machine, node) = (self.cloud.get(name), self.store.nodes.get(name));
            let data = match machine.is_some_and(|it| it.has_volume) {
                _ if self.api_is_out => Data::OutOfView,
                true => Data::Volume("data".into()),
                false => Data::None,
            };
            let has_node = !self.api_is_out && node.is_some_and(|it| it.is_registered);
            let attached = machine.filter(|_| has_node).map_or(0, |it| it.attached);
            (
                &**name,
                MachineView {
                    made,
                    is_member: node.is_some(),
                    has_node,
                    data,
                    attached,
                    hands_off: None,
                },
            )
        });
        let ill = own.ill_since.iter().filter_map(|(name, &since)| {
            let &Node { treated, switched_on, .. } = self.store.nodes.get(name)?;
            Some((
                &**name,
                Illness { what: "NotReady".into(), since, hands_off: None, treated, switched_on },
            ))
        });
        Estate {
            in_view_since: own.in_view_since,
            machines: machines.collect(),
            ill: ill.collect(),
            repairs: vec![Some(&self.store.repair)],
        }
    }

    pub fn with_pool<T>(&self, look: impl FnOnce(&World<'_>, &Estate<'_>, &Pool<'_>) -> T) -> T {
        let (own, store, estate) = (self.coordinator.as_ref().unwrap(), &self.store, self.estate());
        let policy = RolloutPolicy {
            soak: Duration::from_secs(20),
            reboot_timeout: Duration::from_mins(2),
            ..RolloutPolicy::default()
        };
        let pool = PoolView {
            name: "web",
            policy: &policy,
            budget: 1,
            is_control_plane: false,
            runs_etcd: false,
            closed_until: None,
        };
        let nodes = store.nodes.iter().map(|(name, node)| NodeView {
            name,
            pool: 0,
            zone: "",
            want: Some(*VERSION),
            maintenance: store.operations.iter().any(|it| it.work.keeps_drained() == Some(name)),
            paused: false,
            state: &node.state,
            seen: &own.seen[name],
        });
        let world = World {
            now: self.now,
            awake_since: own.awake_since,
            rollout: &Rollout { state: RolloutState::Done, ..Rollout::start(0, 0, Time(0)) },
            pools: &[pool],
            nodes: &nodes.collect::<Vec<_>>(),
            claims: &store.operations.iter().filter_map(Operation::claim).collect::<Vec<_>>(),
        };
        let pool = Pool {
            name: "web",
            machines: &store.machines,
            size: None,
            supply: &store.supply,
            foreign: store.nodes.keys().filter(|it| !store.made.contains_key(*it)).count(),
            own: estate.machines.iter().map(|(name, it)| (*name, it)).collect(),
            spares: Vec::new(),
            salt: "",
            is_taken: &|it| store.made.contains_key(it),
        };
        look(&world, &estate, &pool)
    }

    /// Each decision counts only if those before it change nothing.
    fn decide(&self) -> (planner::Decision, Changes, repair::Due, operation::Decision) {
        let (open, answers) = (&self.store.operations, &self.coordinator.as_ref().unwrap().answers);
        self.with_pool(|fleet, estate, pool| {
            let planned = planner::plan(fleet);
            let in_repair = Vec::from_iter(open.iter().filter_map(|it| it.work.node()));
            let mut busy: HashSet<_> = open.iter().filter_map(|it| it.work.machine()).collect();
            let changes = supply::decide(fleet, estate, std::slice::from_ref(pool), &busy);
            busy.extend(&in_repair);
            let world = operation::World {
                fleet,
                waits: &planned.waits,
                roles: &vec![Role::default(); fleet.nodes.len()],
                entry: &Entry::Open,
                api_is_out: self.api_is_out,
                prevents_deletion: false,
                has_bucket: false,
                has_schedule: false,
                cluster_step: None,
                estate,
            };
            let answered =
                Vec::from_iter(open.iter().map(|it| (it, answers.get(&it.effect_key()))));
            let of_operations = operation::decide(&world, &answered);
            (planned, changes, repair::due(fleet, estate, &busy, &in_repair), of_operations)
        })
    }

    /// Decides and stores until nothing changes, and then acts.
    pub fn execute(&mut self) {
        for _ in 0..MOST_PASSES {
            self.observe();
            let (planned, changes, repairs, of_operations) = self.decide();
            if !planned.changes_nothing() {
                for (position, state) in planned.nodes {
                    self.store.nodes.values_mut().nth(position).unwrap().state = state;
                }
            } else if !changes.is_empty() {
                self.store_changes(changes);
            } else if !repairs.start.is_empty() {
                let is_alone = self.store.nodes.len() < 2 || !self.store.operations.is_empty();
                assert!(
                    !self.is_cut_off || is_alone,
                    "repair: one begins while the coordinator is cut off"
                );
                self.store_changes(Changes { start: repairs.start, ..Changes::default() });
            } else if !of_operations.operations.is_empty() {
                of_operations.operations.into_iter().for_each(|it| self.store_operation(it));
            } else {
                if !repairs.held_back.is_empty() {
                    self.record("repair held back");
                }
                return self.act(of_operations.activities);
            }
            if self.dies() {
                return;
            }
        }
        panic!(
            "ends: the engine does not settle in {MOST_PASSES} passes: {:?}",
            self.store.operations
        );
    }

    fn dies(&mut self) -> bool {
        self.steps += 1;
        let dies =
            self.fatal_step == Some(self.steps) || (self.is_stormy && self.rng.u8(..30) == 0);
        if dies {
            self.record("crash");
            self.coordinator = None;
        }
        dies
    }

    pub fn store_changes(&mut self, changes: Changes) {
        self.trace(&changes);
        changes.supplies.into_iter().for_each(|it| self.store.supply = it.1);
        self.store.made.extend(changes.machines);
        for work in changes.start {
            self.store.next_id += 1;
            self.store.operations.push(Operation::start(self.store.next_id, "", work, 0, self.now));
        }
    }

    fn store_operation(&mut self, operation: Operation) {
        self.trace((&operation.work, &operation.state));
        let Some(index) = self.store.operations.iter().position(|it| it.id == operation.id) else {
            return;
        };
        let State::Ended(outcome) = &operation.state else {
            return self.store.operations[index] = operation;
        };
        self.store.operations.remove(index);
        let word = if matches!(outcome, Outcome::Done(_)) { "done" } else { "failed" };
        self.record(&format!("{} {word}", operation.work.kind()));
        let name = operation.work.machine().or(operation.work.node()).unwrap();
        let made = self.store.made.remove(name);
        let next = match &operation.work {
            Work::Make(make) => made.map(|it| make.leaves(&it, outcome)),
            Work::Destroy(destroy) => {
                let start = Vec::from_iter(destroy.sequel(outcome).map(Work::Power));
                self.store_changes(Changes { start, ..Changes::default() });
                made.and_then(|it| destroy.leaves(&it, outcome))
            }
            Work::Power(_) => {
                match word {
                    "done" => {
                        _ = self
                            .store
                            .nodes
                            .entry(name.into())
                            .and_modify(|it| it.switched_on = Some(self.now))
                    }
                    // Its driver has failed again and again.
                    _ => _ = self.cloud.entry(name.into()).and_modify(|it| it.was_ill = true),
                }
                made
            }
            Work::Repair(repair) => {
                let node = self.store.nodes.get_mut(name).unwrap();
                node.treated = repair.treated(outcome, self.now).or(node.treated);
                made.map(|it| repair.leaves(&it, outcome))
            }
            other => panic!("{other:?}"),
        };
        match next {
            Some(made) => _ = self.store.made.insert(name.into(), made),
            None if operation.work.machine().is_none() => {}
            None => {
                self.store.nodes.remove(name);
                self.store.operations.retain(|it| it.work.node() != Some(name));
            }
        }
    }

    fn act(&mut self, activities: Vec<(u64, Activity)>) {
        assert_eq!(
            activities.len(),
            self.store.operations.len(),
            "ends: an operation states no wait"
        );
        for (index, (_, activity)) in activities.into_iter().enumerate() {
            let Activity::Doing(Effect::Machine(name, effect)) = activity else { continue };
            let Some(answer) = self.perform(&name, &effect) else { continue };
            if self.dies() {
                return;
            }
            self.coordinator
                .as_mut()
                .unwrap()
                .answers
                .insert(self.store.operations[index].effect_key(), answer);
        }
    }
}
