//! The machines, their agents and etcd, and the invariants that are judged by them.

use std::array;
use std::collections::HashMap;
use std::sync::LazyLock;

use drover_engine::Time;
use drover_engine::message::{Generation, Kubelet, Order, Report, Version};
use drover_engine::operation::{Answer, Effect, Member, Work};
use drover_engine::planner::Cordon;
use drover_engine::trial::{self, Event, Ledger, Moment};
use drover_spec::Digest;
use fastrand::Rng;

use crate::Sim;

pub struct Machine {
    pub name: String,
    pub is_control_plane: bool,
    pub is_on: bool,
    pub is_linked: bool,
    /// It is off because Drover told it to reboot.
    pub is_rebooting: bool,
    boots: u32,
    pub has_joined: bool,
    pub has_node: bool,
    pub is_member: bool,
    /// Its etcd, by a restore.
    pub is_stopped: bool,
    /// Its etcd, by itself, under a kubelet that stays Ready.
    pub is_sick: bool,
    pub cordon: Cordon,
    pub ledger: Ledger,
    running: Option<(String, Effect)>,
    results: HashMap<String, bool>,
}

pub fn version(revision: u64) -> Version {
    // Hashing anew for each node in each pass would take most of a run's time.
    static DIGESTS: LazyLock<[Digest; 256]> =
        LazyLock::new(|| array::from_fn(|it| Digest::of(&it.to_le_bytes())));
    Version { revision, config: DIGESTS[revision as usize] }
}

impl Machine {
    pub fn cluster(rng: &mut Rng) -> Vec<Machine> {
        let planes = rng.choice([1, 3, 3, 3, 5]).unwrap();
        let exists = rng.u8(..5) > 0;
        let kinds = [
            (true, exists, planes),
            (true, false, rng.usize(..3)),
            (false, exists, 2),
            (false, false, 1),
        ];
        let all =
            kinds.into_iter().flat_map(|(control, joined, count)| vec![(control, joined); count]);
        let machine = |(index, (is_control_plane, has_joined))| Machine {
            name: format!("{}{index}", if is_control_plane { "c" } else { "w" }),
            is_control_plane,
            is_on: true,
            is_linked: true,
            is_rebooting: false,
            boots: 0,
            has_joined,
            has_node: has_joined,
            is_member: is_control_plane && has_joined,
            is_stopped: false,
            is_sick: false,
            cordon: Cordon::None,
            ledger: Ledger::new(Generation(0), version(0)),
            running: None,
            results: HashMap::new(),
        };
        all.enumerate().map(machine).collect()
    }

    pub fn report(&self) -> Report {
        let running = Kubelet::Running { invocation: String::new(), started: Time(0) };
        Report {
            generation: self.ledger.generation,
            progress: self.ledger.progress(),
            boot: self.boots.to_string(),
            kubelet: if self.has_joined { running } else { Kubelet::Dormant },
            needs_restart: false,
        }
    }

    pub fn feed(&mut self, event: &Event, now: Time) {
        self.ledger =
            self.ledger.after(event, Moment { boot: &self.boots.to_string(), uptime: now });
    }

    pub fn cut_power(&mut self, now: Time) {
        self.is_on = false;
        self.running = None;
        self.boots += 1;
        // A kubelet that starts registers its Node again.
        self.has_node |= self.has_joined;
        self.feed(&Event::AgentStarted, now);
    }

    pub fn mend(&mut self) {
        self.is_on = true;
        self.is_linked = true;
        self.is_sick = false;
    }

    pub fn obey(&mut self, order: Order, now: Time) {
        match order {
            Order::Reboot { boot }
                if boot == self.boots.to_string() && self.ledger.is_settled() =>
            {
                let is_harmless =
                    matches!(self.running, None | Some((_, Effect::TakeSnapshot { .. })));
                assert!(
                    is_harmless,
                    "irreversible: {} is rebooted in {:?}",
                    self.name, self.running
                );
                self.cut_power(now);
                self.is_rebooting = true;
            }
            order => self.feed(&Event::Order(order), now),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    pub fn is_working_member(&self) -> bool {
        self.is_member && self.is_on && !self.is_stopped && !self.is_sick
    }

    fn member(&self) -> Member {
        let name = self.name.clone();
        let healthy = self.is_working_member();
        Member { peer_url: name.clone(), node: Some(name.clone()), name, healthy, learner: false }
    }

    /// The key of the effect that it runs, if that cannot be undone.
    fn lasting_key(&self) -> Option<&str> {
        let (key, effect) = self.running.as_ref()?;
        let is_harmless = matches!(effect, Effect::Install { .. } | Effect::TakeSnapshot { .. });
        (!is_harmless).then_some(key)
    }

    fn changes_membership(&self) -> bool {
        let is_on_a_disk =
            matches!(self.running, Some((_, Effect::WipeDisk { .. } | Effect::EmptyVolume { .. })));
        self.lasting_key().is_some() && !is_on_a_disk
    }

    fn finish(&mut self, effect: &Effect) {
        match effect {
            Effect::Found { .. } | Effect::Join { .. } => {
                (self.has_joined, self.has_node) = (true, true);
                self.is_member = self.is_control_plane;
            }
            Effect::Erase { .. } => self.has_joined = false,
            Effect::Stop { .. } => self.is_stopped = true,
            Effect::Seed { .. } | Effect::Rejoin { .. } => {
                (self.is_stopped, self.is_member) = (false, true);
            }
            _ => {}
        }
    }
}

impl Sim {
    pub fn index_of(&self, name: &str) -> usize {
        self.machines.iter().position(|it| it.name == name).unwrap()
    }

    pub fn has_quorum(&self) -> bool {
        let members = self.machines.iter().filter(|it| it.is_member).count();
        self.machines.iter().filter(|it| it.is_working_member()).count() > members / 2
    }

    pub fn run_machines(&mut self) {
        for machine in self.machines.iter_mut().filter(|it| it.is_rebooting) {
            machine.is_on |= self.rng.u8(..3) == 0;
            machine.is_rebooting = !machine.is_on;
        }
        for machine in self.machines.iter_mut().filter(|it| it.is_on) {
            machine.feed(&Event::Tick, self.now);
            if self.rng.bool() {
                continue;
            }
            let event = match machine.ledger.duty() {
                Some(trial::Duty::Apply(_)) => Event::Applied { invocation: String::new() },
                Some(trial::Duty::Commit(_)) => Event::Committed,
                Some(trial::Duty::Revert(_)) => Event::Reverted,
                None => Event::Tick,
            };
            machine.feed(&event, self.now);
            if let Some((key, effect)) = machine.running.take() {
                let works = !self.is_stormy || self.rng.u8(..10) > 0;
                if works {
                    machine.finish(&effect);
                }
                machine.results.insert(key, works);
            }
        }
    }

    /// `None` while it is at work.
    pub fn ask(&mut self, key: &str, effect: &Effect) -> Option<Result<Answer, String>> {
        let members = |sim: &Sim| {
            Answer::Members(
                sim.machines.iter().filter(|it| it.is_member).map(Machine::member).collect(),
            )
        };
        let needs_quorum = matches!(
            effect,
            Effect::ListMembers { .. }
                | Effect::CheckApi { .. }
                | Effect::RemoveMembers { .. }
                | Effect::DeleteNode { .. }
                | Effect::DeleteVolume { .. }
                | Effect::Cluster(_)
        );
        if needs_quorum && !self.has_quorum() {
            return Some(Err("etcd has no quorum".into()));
        }
        let (nodes, answer) = match effect.clone() {
            Effect::Machine(..) => panic!("no pool here has `machines`"),
            Effect::ListMembers { .. } => (vec![], members(self)),
            Effect::CheckApi { .. } | Effect::CheckName { .. } => (vec![], Answer::Done),
            Effect::RemoveMembers { of, .. } => {
                let index = self.index_of(&of);
                self.check_etcd_can_spare(index);
                self.machines[index].is_member = false;
                (vec![], Answer::Done)
            }
            Effect::DeleteNode { node } => {
                let index = self.index_of(&node);
                self.machines[index].has_node = false;
                (vec![], Answer::Done)
            }
            Effect::FetchSnapshot { .. } => {
                let mut planes = (0..self.machines.len()).filter(|&it| self.is_working_plane(it));
                (vec![], Answer::Node(self.machines[planes.next()?].name.clone()))
            }
            Effect::Stop { nodes } => {
                let all = nodes.iter().map(|it| self.machines[self.index_of(it)].member());
                let answer = Answer::Members(all.collect());
                (nodes, answer)
            }
            Effect::Cluster(step) if self.store.due_step.as_ref() != Some(&step) => {
                (vec![], Answer::NotDue)
            }
            Effect::Cluster(_) if self.is_stormy && self.rng.u8(..4) == 0 => {
                (vec![], Answer::Refused("no".into()))
            }
            Effect::Cluster(_) => {
                self.store.due_step = None;
                (vec![], Answer::Done)
            }
            Effect::DeleteVolume { name, .. } => {
                self.withdrawn_volumes.insert(name);
                (vec![], Answer::Done)
            }
            Effect::EmptyVolume { node, key, .. } => {
                assert!(
                    self.withdrawn_volumes.contains(&key),
                    "irreversible: a volume that can be bound is emptied"
                );
                (vec![node], Answer::Done)
            }
            Effect::Found { node } => {
                let first = self.first_founder.get_or_insert(node.clone());
                assert!(*first == node, "one cluster: {node} creates one, after {first}");
                (vec![node], Answer::Done)
            }
            Effect::VerifySnapshot { .. }
            | Effect::ForgetControlPlanes { .. }
            | Effect::ReplaceAgents { .. } => (vec![], Answer::Done),
            Effect::WipeDisk { node, .. }
            | Effect::OpenSnapshot { node, .. }
            | Effect::Revive { node, .. } => (vec![node], Answer::Done),
            Effect::Resume { nodes } => (nodes, Answer::Done),
            Effect::Admit { seed, .. } => (vec![seed], members(self)),
            Effect::Install { node, .. }
            | Effect::Join { node, .. }
            | Effect::Erase { node }
            | Effect::TakeSnapshot { node, .. }
            | Effect::Seed { node, .. }
            | Effect::Rejoin { node, .. } => (vec![node], Answer::Done),
        };
        let mut results = Vec::new();
        for node in nodes {
            let index = self.index_of(&node);
            let machine = &mut self.machines[index];
            let result = machine.results.get(key).copied();
            if result.is_none() {
                machine.running.get_or_insert((key.into(), effect.clone()));
            }
            results.push(result);
        }
        let results: Vec<bool> = results.into_iter().collect::<Option<_>>()?;
        Some(if results.contains(&false) { Err("it failed".into()) } else { Ok(answer) })
    }

    pub fn is_working_plane(&self, index: usize) -> bool {
        let machine = &self.machines[index];
        machine.is_control_plane && machine.has_joined && self.is_connected(index)
    }

    /// Members that fail after Drover's last look at them are not its fault.
    fn check_etcd_can_spare(&self, index: usize) {
        let others =
            (0..self.machines.len()).filter(|&it| it != index && self.machines[it].is_member);
        let worked = others.clone().filter(|&it| self.store.worked_at_last_look[it]).count();
        let name = &self.machines[index].name;
        assert!(
            !self.machines[index].is_member || worked > others.count() / 2,
            "quorum: {name} leaves etcd, and too few members work"
        );
    }

    /// For a change that begins now. With one or two members, an outage cannot be avoided.
    pub fn check_member_may_be_changed(&self, index: usize) {
        let members = self.machines.iter().filter(|it| it.is_member).count();
        let working = self.machines.iter().filter(|it| it.is_working_member()).count();
        let machine = &self.machines[index];
        assert!(
            !machine.is_working_member() || working == members || working - 1 > members / 2,
            "quorum: {} is changed, with {working} of {members} members working",
            machine.name
        );
    }

    pub fn check_machines(&self) {
        let open = || self.store.operations.iter().filter(|it| it.is_open());
        // One that is cut off may have been given up on, by a skip or by its reset.
        let in_touch = self.machines.iter().zip(&self.store.is_given_up);
        let in_touch: Vec<_> = in_touch
            .filter(|(it, given_up)| (it.is_on || it.is_rebooting) && !**given_up)
            .map(|it| it.0)
            .collect();
        for machine in &in_touch {
            if let Some(key) = machine.lasting_key() {
                let is_followed =
                    open().any(|it| it.effect_key() == key) || self.lost_erasures.contains(key);
                assert!(
                    is_followed,
                    "irreversible: {} runs {:?} for no one",
                    machine.name, machine.running
                );
            }
        }
        let planes = || in_touch.iter().filter(|it| it.is_control_plane);
        let is_on_trial =
            |it: &Machine| it.has_joined && (it.is_rebooting || !it.ledger.is_settled());
        let is_restoring = open().any(|it| matches!(&it.work, Work::Restore(it) if it.has_stopped));
        let disturbed =
            planes().filter(|it| is_on_trial(it) || (!is_restoring && it.changes_membership()));
        let disturbed: Vec<_> = disturbed.map(|it| &it.name).collect();
        assert!(
            disturbed.len() + usize::from(is_restoring) <= 1,
            "one control plane: {disturbed:?} are disturbed at once; restoring: {is_restoring}"
        );
    }
}
