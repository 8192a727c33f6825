//! The executor around the real engine: what it stores, and what it loses when it dies.

use std::collections::HashMap;
use std::time::Duration;

use drover_engine::Time;
use drover_engine::impact::Impact;
use drover_engine::message::{Generation, Version};
use drover_engine::operation::{
    self, Activity, Answer, ClusterStep, ClusterWork, Effect, Entry, Join, Joining, Operation,
    Outcome, Recycle, Role, State, Wipe, Work,
};
use drover_engine::planner::{
    self, Agent, Cordon, Drain, EtcdPod, KubeNode, KubeView, Labels, Management, Mode, NodeState,
    NodeView, Observed, PoolView, Pressure, Rollout, RolloutState, Stage,
};
use drover_spec::{RolloutPolicy, Rule};

use crate::Sim;
use crate::machines::version;

const MOST_PASSES: usize = 60;

pub struct Store {
    pub rollout: Rollout,
    pub states: Vec<NodeState>,
    pub management: Vec<Management>,
    pub is_enrolled: Vec<bool>,
    founder: Option<String>,
    pub operations: Vec<Operation>,
    pub due_step: Option<ClusterStep>,
    /// These two are for the invariants.
    pub worked_at_last_look: Vec<bool>,
    pub is_given_up: Vec<bool>,
}

pub struct Coordinator {
    awake_since: Time,
    pub seen: Vec<Observed>,
    /// By the effect's key.
    answers: HashMap<String, Result<Answer, String>>,
    /// Why things stood still in the last pass, for a failure's message.
    pub waits: String,
}

impl Store {
    pub fn new(size: usize) -> Store {
        Store {
            rollout: Rollout { state: RolloutState::Done, ..Rollout::start(0, 0, Time(0)) },
            states: vec![NodeState::new(Generation(0), version(0)); size],
            management: vec![Management::Managed { since: 0, had: version(0) }; size],
            is_enrolled: vec![true; size],
            founder: None,
            operations: Vec::new(),
            due_step: None,
            worked_at_last_look: vec![true; size],
            is_given_up: vec![false; size],
        }
    }

    fn want(&self, index: usize) -> Option<Version> {
        let goal = self.rollout.goal();
        self.management[index].want(goal, goal.map(version))
    }

    pub fn open(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter().filter(|it| it.is_open())
    }
}

impl Sim {
    pub fn start_coordinator(&mut self) {
        let seen = vec![Observed::new(KubeView::Unreachable, self.now); self.machines.len()];
        let awake_since = self.now;
        self.coordinator =
            Some(Coordinator { awake_since, seen, answers: HashMap::new(), waits: String::new() });
    }

    pub fn start_operation(&mut self, work: Work) {
        let id = self.store.operations.len() as u64;
        self.trace(&work);
        self.store.operations.push(Operation::start(
            id,
            "",
            work,
            self.store.rollout.revision,
            self.now,
        ));
    }

    /// Agents take a moment to find a coordinator that has just started.
    pub fn is_connected(&self, index: usize) -> bool {
        let machine = &self.machines[index];
        let is_up = self.coordinator.as_ref().is_some_and(|it| it.awake_since < self.now);
        is_up && machine.is_on && machine.is_linked && self.store.is_enrolled[index]
    }

    pub fn cluster_exists(&self) -> bool {
        self.machines.iter().any(|it| it.has_joined)
    }

    fn observe(&mut self) {
        for index in 0..self.machines.len() {
            let is_connected = self.is_connected(index);
            let has_quorum = self.has_quorum();
            let exists = self.cluster_exists();
            let machine = &mut self.machines[index];
            let state = &self.store.states[index];
            let seen = &mut self.coordinator.as_mut().unwrap().seen[index];
            seen.agent = match (is_connected, &seen.agent) {
                (true, Agent::Connected { since, .. }) => {
                    Agent::Connected { since: *since, report: machine.report(), reported: *since }
                }
                (true, _) => Agent::Connected {
                    since: self.now,
                    report: machine.report(),
                    reported: self.now,
                },
                (false, Agent::Offline { since }) => Agent::Offline { since: *since },
                (false, _) => Agent::Offline { since: self.now },
            };
            if has_quorum {
                machine.cordon = if state.cordon { Cordon::Ours } else { Cordon::None };
            }
            seen.cluster = match (has_quorum, machine.has_node) {
                _ if !exists => KubeView::NoAccess,
                (false, _) => KubeView::Unreachable,
                (true, false) => KubeView::Missing,
                (true, true) => KubeView::Node(KubeNode {
                    taken_by: None,
                    is_empty: false,
                    devices: 0,
                    ready: machine.is_on && machine.has_joined && !machine.is_stopped,
                    pressure: Pressure::default(),
                    heartbeat: self.now,
                    lease: self.now,
                    lease_seen: self.now,
                    cordon: machine.cordon,
                    labels: Labels::InSync(state.have.config),
                }),
            };
            seen.etcd = match machine.is_control_plane && machine.has_joined {
                true if machine.is_sick => EtcdPod::NotReady,
                true => EtcdPod::Ready,
                false => EtcdPod::Absent,
            };
            seen.drain = match has_quorum && state.is_draining() && self.rng.bool() {
                true => Drain::Empty,
                false => Drain::Waiting("a pod".into()),
            };
            // A host setting: live, and in need of a slot.
            let mut impact = Impact { rules: [Rule::HostSetting].into(), ..Impact::default() };
            impact.rules.extend(state.reboot_due.then_some(Rule::RebootRequested));
            let to = self.store.want(index).unwrap_or(state.have);
            seen.assessment = Some(impact.assessment(to.config));
            seen.judge(self.now);
        }
    }

    fn enrolled(&self) -> Vec<usize> {
        (0..self.machines.len()).filter(|&it| self.store.is_enrolled[it]).collect()
    }

    fn is_kept_drained(&self, index: usize) -> bool {
        let name = &self.machines[index].name;
        self.store
            .open()
            .any(|it| matches!(&it.work, Work::Reset(it) if it.node == *name && it.keeps_drained()))
    }

    fn is_due_to_join(&self, index: usize) -> bool {
        let state = &self.store.states[index];
        self.is_connected(index)
            && !self.machines[index].has_joined
            && state.mode == Mode::Idle
            && Some(state.have.revision) == self.store.rollout.goal()
            && self.store.management[index] != Management::Released
            && !self.is_kept_drained(index)
    }

    fn is_paused(&self, index: usize) -> bool {
        let name = &self.machines[index].name;
        self.store.open().filter(|it| it.paused).any(|it| match &it.work {
            Work::Reboot(it) => it.nodes.contains(name),
            Work::Release(it) => it.node == *name,
            _ => false,
        })
    }

    /// Whoever is connected may be chosen, so only the stored founder keeps a second one from starting.
    fn entry(&self) -> Entry {
        if self.has_quorum() {
            return Entry::Open;
        }
        if self.cluster_exists() {
            return Entry::Closed("the API");
        }
        let first = (0..self.machines.len())
            .find(|&it| self.machines[it].is_control_plane && self.is_connected(it))
            .map(|it| self.machines[it].name.clone());
        self.store
            .founder
            .clone()
            .or(first)
            .map_or(Entry::Closed("a control plane"), Entry::Founder)
    }

    /// The operations' decision counts only if the planner's changes nothing.
    fn decide(&self) -> (planner::Decision, operation::Decision) {
        let coordinator = self.coordinator.as_ref().unwrap();
        let policy = RolloutPolicy { soak: Duration::ZERO, ..RolloutPolicy::default() };
        let pools =
            [("control", true), ("workers", false)].map(|(name, is_control_plane)| PoolView {
                name,
                policy: &policy,
                budget: 1,
                is_control_plane,
                runs_etcd: is_control_plane,
                closed_until: None,
            });
        let view = |&index: &usize| NodeView {
            name: &self.machines[index].name,
            pool: usize::from(!self.machines[index].is_control_plane),
            zone: "",
            want: self.store.want(index),
            maintenance: self.is_kept_drained(index),
            paused: self.is_paused(index),
            state: &self.store.states[index],
            seen: &coordinator.seen[index],
        };
        let role = |&index: &usize| Role {
            is_control_plane: self.machines[index].is_control_plane,
            joining: if self.is_due_to_join(index) {
                Joining::Due { as_control_plane: self.machines[index].is_control_plane }
            } else {
                Joining::NotDue
            },
            is_released: self.store.management[index] == Management::Released,
            ..Role::default()
        };
        let fleet = planner::World {
            now: self.now,
            awake_since: coordinator.awake_since,
            rollout: &self.store.rollout,
            pools: &pools,
            nodes: &self.enrolled().iter().map(view).collect::<Vec<_>>(),
            claims: &self.store.open().filter_map(Operation::claim).collect::<Vec<_>>(),
        };
        let planned = planner::plan(&fleet);
        let answered = self.store.open().map(|it| (it, coordinator.answers.get(&it.effect_key())));
        let of_operations = operation::decide(
            &operation::World {
                fleet: &fleet,
                waits: &planned.waits,
                roles: &self.enrolled().iter().map(role).collect::<Vec<_>>(),
                entry: &self.entry(),
                api_is_out: !self.has_quorum(),
                prevents_deletion: false,
                has_bucket: false,
                has_schedule: true,
                cluster_step: self.store.due_step.as_ref(),
                estate: &Default::default(),
            },
            &answered.collect::<Vec<_>>(),
        );
        (planned, of_operations)
    }

    /// Decides and stores until nothing changes, and then acts.
    pub fn execute(&mut self) {
        for _ in 0..MOST_PASSES {
            if self.coordinator.is_none() {
                return;
            }
            self.observe();
            self.start_joins();
            self.start_cluster_work();
            let (planned, of_operations) = self.decide();
            if !planned.changes_nothing() {
                self.store_plan(planned);
            } else if !of_operations.operations.is_empty() {
                of_operations.operations.into_iter().for_each(|it| self.store_operation(it));
            } else {
                return self.act(&planned, &of_operations.activities);
            }
            if self.is_stormy && self.rng.u8(..40) == 0 {
                self.crash_coordinator();
            }
        }
        panic!("ends: the engine does not settle in {MOST_PASSES} passes");
    }

    fn start_joins(&mut self) {
        for index in self.enrolled() {
            let machine = &self.machines[index];
            let is_its =
                |it: &Operation| matches!(&it.work, Work::Join(it) if it.node == machine.name);
            if self.is_due_to_join(index) && !self.store.open().any(is_its) {
                self.start_operation(Work::Join(Join::new(
                    &machine.name,
                    machine.is_control_plane,
                )));
            }
        }
    }

    fn start_cluster_work(&mut self) {
        let is_at_work = self.store.open().any(|it| matches!(it.work, Work::Cluster(_)));
        if let Some(step) = self.store.due_step.clone().filter(|_| !is_at_work) {
            self.start_operation(Work::Cluster(ClusterWork {
                step,
                revision: self.store.rollout.revision,
            }));
        }
    }

    fn store_plan(&mut self, planned: planner::Decision) {
        let enrolled = self.enrolled();
        for (position, state) in planned.nodes {
            let index = enrolled[position];
            let before = &self.store.states[index];
            let is_rebooting = |it: &NodeState| matches!(it.stage(), Some(Stage::Rebooting { .. }));
            if state.generation > before.generation
                || (is_rebooting(&state) && !is_rebooting(before))
            {
                self.check_member_may_be_changed(index);
            }
            self.trace((&self.machines[index].name, state.stage()));
            self.store.states[index] = state;
        }
        if let Some(rollout) = planned.rollout {
            self.trace(&rollout);
            self.store.rollout = rollout;
        }
    }

    fn store_operation(&mut self, operation: Operation) {
        self.trace(&operation);
        let kind = operation.work.kind();
        match &operation.state {
            State::Ended(Outcome::Done(_)) => self.record(&format!("{kind} done")),
            State::Ended(Outcome::Failed(_)) => self.record(&format!("{kind} failed")),
            State::Resting { .. } => self.record("retry"),
            _ => {}
        }
        let id = operation.id as usize;
        if !self.store.operations[id].is_open() {
            return;
        }
        self.store.operations[id] = operation.clone();
        self.store_consequences(&operation);
        if let Work::Wipe(Wipe { node, .. }) | Work::Recycle(Recycle { node, .. }) = &operation.work
            && !operation.is_open()
            && !self.is_connected(self.index_of(node))
        {
            self.lost_erasures.insert(operation.effect_key());
        }
        if let (Work::Join(join), State::Ended(Outcome::CalledOff(_))) =
            (&operation.work, &operation.state)
        {
            let index = self.index_of(&join.node);
            let is_reset =
                |it: &Operation| matches!(&it.work, Work::Reset(it) if it.node == join.node);
            let is_lost = !self.is_connected(index) && self.store.open().any(is_reset);
            self.store.is_given_up[index] |= is_lost;
        }
        let Work::Reset(reset) = &operation.work else { return };
        let index = self.index_of(&reset.node);
        self.store.is_given_up[index] |= reset.keeps_drained() && !self.is_connected(index);
        if matches!(operation.state, State::Ended(Outcome::Done(_))) {
            self.remove_node(index);
        }
    }

    pub fn remove_node(&mut self, index: usize) {
        self.store.is_enrolled[index] = false;
        self.store.is_given_up[index] = true;
        for other in &mut self.store.operations {
            if other.is_open() && other.work.node() == Some(&self.machines[index].name) {
                *other = other.ended(Outcome::CalledOff(String::new()), self.now);
            }
        }
    }

    pub fn store_consequences(&mut self, operation: &Operation) {
        match (&operation.work, &operation.state) {
            (Work::Join(join), State::Running) if join.is_founding() => {
                self.store.founder = Some(join.node.clone());
            }
            (Work::Join(join), State::Ended(Outcome::Done(_)))
                if join.node == self.store.founder.as_deref().unwrap_or_default() =>
            {
                self.record("cluster created");
            }
            (Work::Release(release), State::Ended(Outcome::Failed(_) | Outcome::CalledOff(_))) => {
                let index = self.index_of(&release.node);
                if self.store.management[index] == Management::Released {
                    self.store.management[index] = release.before;
                }
            }
            (Work::Reboot(reboot), State::Ended(Outcome::CalledOff(_))) => {
                for index in reboot.nodes.iter().map(|it| self.index_of(it)).collect::<Vec<_>>() {
                    self.store.states[index].call_off_reboot("called off", self.now);
                }
            }
            _ => {}
        }
    }

    fn act(&mut self, planned: &planner::Decision, activities: &[(u64, Activity)]) {
        assert_eq!(
            activities.len(),
            self.store.open().count(),
            "ends: an operation states no wait"
        );
        for (_, wait) in &planned.waits {
            match wait.reason {
                planner::Reason::Quorum(_) => self.record("wait for the quorum"),
                planner::Reason::Operation(_) => self.record("wait for an operation"),
                _ => {}
            }
        }
        for index in self.enrolled() {
            if let Some(order) =
                self.store.states[index].order().filter(|_| self.is_connected(index))
            {
                // An order can be a while on its way.
                if self.is_stormy && self.rng.u8(..3) == 0 {
                    continue;
                }
                self.machines[index].obey(order, self.now);
            }
        }
        for (id, activity) in activities {
            match activity {
                Activity::Waiting(operation::Reason::Claim(_)) => self.record("wait for a claim"),
                Activity::Waiting(_) => {}
                Activity::Doing(effect) => {
                    if matches!(effect, Effect::ListMembers { .. }) {
                        self.store.worked_at_last_look =
                            self.machines.iter().map(|it| it.is_working_member()).collect();
                    }
                    let key = self.store.operations[*id as usize].effect_key();
                    let answer = self.ask(&key, effect);
                    self.coordinator.as_mut().unwrap().answers.extend(answer.map(|it| (key, it)));
                }
            }
        }
        if self.is_last_tick {
            self.coordinator.as_mut().unwrap().waits =
                format!("{activities:?} {:?}", planned.waits);
        }
    }
}
