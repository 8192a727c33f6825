//! Faults and an operator's commands, and then the calm in which everything must end.

use std::mem;
use std::time::Duration;

use drover_engine::operation::{
    ClusterStep, Outcome, Reboot, Recycle, Release, Reset, Restore, Schedule, Snapshot, State,
    Wipe, Work,
};
use drover_engine::planner::{Management, Rollout, RolloutState, Skip};

use crate::Sim;
use crate::machines::{Machine, version};

const STORM_TICKS: usize = 150;
/// Each of up to seven control planes may hold a snapshot up for three minutes, and so may some earlier ones.
const SNAPSHOT_TICKS: usize = 600;
const CALM_TICKS: usize = 1_500;

impl Sim {
    pub fn storm(&mut self) {
        for _ in 0..STORM_TICKS {
            self.disturb();
            if self.coordinator.is_some() {
                self.command();
            }
            self.tick();
        }
    }

    pub fn crash_coordinator(&mut self) {
        if self.coordinator.take().is_some() && self.machines.iter().any(|it| it.is_busy()) {
            self.record("crash in an effect");
        }
    }

    fn disturb(&mut self) {
        let index = self.rng.usize(..self.machines.len());
        let machine = &mut self.machines[index];
        match self.rng.u8(..40) {
            0 => machine.cut_power(self.now),
            1 => machine.is_linked = false,
            2 => self.crash_coordinator(),
            3..=14 => machine.mend(),
            15 | 16 if self.is_neglected => machine.is_sick = true,
            _ => {}
        }
        if self.coordinator.is_none() && self.rng.bool() {
            self.start_coordinator();
        }
        self.trace(self.machines.iter().map(|it| (it.is_on, it.is_linked)).collect::<Vec<_>>());
    }

    fn command(&mut self) {
        let index = self.rng.usize(..self.machines.len());
        let name = self.machines[index].name.clone();
        let is_control_plane = self.machines[index].is_control_plane;
        let has_other_plane =
            (0..self.machines.len()).any(|it| it != index && self.is_working_plane(it));
        let is_being_reset = self.is_being_reset(index);
        let chosen =
            self.rng.choice(self.store.open().map(|it| it.id as usize).collect::<Vec<_>>());
        match (self.rng.u8(..60), chosen) {
            (0..=2, _) => self.apply(),
            (3 | 4, _)
                if self.store.is_enrolled[index]
                    && has_other_plane
                    && !is_being_reset
                    && !self.is_being_released(index) =>
            {
                self.start_operation(Work::Reset(Reset::new(&name, is_control_plane)));
            }
            (5, _) if self.cluster_exists() => self.restore(),
            (6, _) => self.start_operation(Work::Snapshot(Snapshot::new("a", None))),
            (7..=14, _) if !self.machines[index].is_on => {
                self.store.states[index].skip = Some(Skip::UntilBack);
                self.store.is_given_up[index] |= self.store.states[index].order().is_some();
            }
            (15, Some(id)) => self.store.operations[id].paused = true,
            (16 | 17, Some(id)) if self.store.operations[id].can_be_called_off() => {
                self.call_off(id)
            }
            (18..=22, _) => self.resume(),
            (23, _) if self.store.is_enrolled[index] => {
                self.start_operation(Work::Wipe(Wipe {
                    node: name,
                    disk: "a".into(),
                    has_begun: false,
                }));
            }
            (24, _) if self.store.is_enrolled[index] => {
                let volume = self.now.0.to_string();
                self.start_operation(Work::Recycle(Recycle::new(&name, &volume, "/a", &volume)));
            }
            (25, _) => {
                let objects = ClusterStep::ApplyObjects(version(self.rng.u64(..256)).config);
                let steps =
                    [objects, ClusterStep::RewriteSecrets(1), ClusterStep::RenewCertificates];
                self.store.due_step = self.rng.choice(steps);
            }
            (26..=28, _) if self.cluster_exists() => self.reboot(index),
            (29, _)
                if self.cluster_exists() && self.store.is_enrolled[index] && !is_being_reset =>
            {
                self.release(index)
            }
            _ => {}
        }
    }

    fn apply(&mut self) {
        let rollout = &self.store.rollout;
        self.store.rollout =
            Rollout::start(rollout.revision + 1, rollout.last_completed(), self.now);
        for (management, state) in self.store.management.iter_mut().zip(&self.store.states) {
            if *management == Management::Released {
                *management =
                    Management::Managed { since: self.store.rollout.revision, had: state.have };
            }
        }
    }

    /// That machine, or its whole pool.
    fn reboot(&mut self, index: usize) {
        let is_for_pool = self.rng.u8(..4) == 0;
        let is_control_plane = self.machines[index].is_control_plane;
        let mut nodes = Vec::new();
        for (other, machine) in self.machines.iter().enumerate() {
            let is_meant =
                other == index || (is_for_pool && machine.is_control_plane == is_control_plane);
            if is_meant && self.store.is_enrolled[other] {
                let state = &mut self.store.states[other];
                (state.reboot_due, state.skip, state.setback) = (true, None, None);
                nodes.push(machine.name.clone());
            }
        }
        self.start_operation(Work::Reboot(Reboot { nodes }));
    }

    fn is_being_released(&self, index: usize) -> bool {
        let name = &self.machines[index].name;
        self.store.open().any(|it| matches!(&it.work, Work::Release(it) if it.node == *name))
    }

    fn release(&mut self, index: usize) {
        if self.is_being_released(index) {
            return;
        }
        let before = mem::replace(&mut self.store.management[index], Management::Released);
        let state = &mut self.store.states[index];
        (state.skip, state.setback) = (None, None);
        let node = self.machines[index].name.clone();
        self.start_operation(Work::Release(Release { node, before }));
    }

    fn restore(&mut self) {
        if !self.store.open().any(|it| matches!(it.work, Work::Restore(_))) {
            self.start_operation(Work::Restore(Restore::new("a")));
        }
    }

    fn call_off(&mut self, id: usize) {
        self.record("called off");
        let ended = self.store.operations[id].ended(Outcome::CalledOff(String::new()), self.now);
        self.store_consequences(&ended);
        self.store.operations[id] = ended;
    }

    fn resume(&mut self) {
        if self.store.rollout.is_paused() {
            self.store.rollout.resume(self.now);
        }
        for operation in self.store.operations.iter_mut().filter(|it| it.paused && it.is_open()) {
            *operation = operation.resumed(self.store.rollout.revision, self.now);
        }
    }

    fn is_being_reset(&self, index: usize) -> bool {
        let name = &self.machines[index].name;
        self.store.open().any(|it| matches!(&it.work, Work::Reset(it) if it.node == *name))
    }

    /// It cannot end without the API, and a control plane's is in the way of the restore that would bring the API back.
    fn give_up_stuck_reset(&mut self) {
        let stuck = self.store.open().find_map(|it| match &it.work {
            Work::Reset(reset) if it.is_resting() && !it.can_be_called_off() => {
                Some(self.index_of(&reset.node))
            }
            _ => None,
        });
        if let Some(index) = stuck {
            self.machines[index].is_member = false;
            self.remove_node(index);
        }
    }

    /// Those that were called off with the machine erased and its Node left behind.
    fn finish_resets(&mut self) {
        for index in 0..self.machines.len() {
            let machine = &self.machines[index];
            let is_half_reset =
                self.store.is_enrolled[index] && machine.has_node && !machine.has_joined;
            if is_half_reset && !self.is_being_reset(index) {
                self.start_operation(Work::Reset(Reset::new(
                    &machine.name,
                    machine.is_control_plane,
                )));
            }
        }
    }

    /// Whatever the storm has left stuck, a scheduled snapshot is taken or says that it has failed.
    pub fn snapshot_in_neglect(&mut self) {
        self.is_stormy = false;
        self.start_coordinator();
        self.resume();
        let id = self.store.operations.len();
        let schedule = Schedule { keep: 1, next: self.now + Duration::from_secs(12 * 3600) };
        self.start_operation(Work::Snapshot(Snapshot::new("scheduled", Some(schedule))));
        for _ in 0..SNAPSHOT_TICKS {
            self.tick();
            let is_stuck = |it: usize| {
                self.machines[it].is_control_plane
                    && !self.is_connected(it)
                    && (self.store.states[it].order().is_some() || self.machines[it].is_busy())
            };
            let snapshot = &self.store.operations[id];
            if matches!(snapshot.state, State::Ended(Outcome::Done(_))) {
                if (0..self.machines.len()).any(is_stuck) {
                    self.record("snapshot beside a stuck control plane");
                }
                return;
            }
            // The data is about to be replaced.
            let is_restoring = self.store.open().any(|it| matches!(it.work, Work::Restore(_)));
            if snapshot.reported_failure().is_some() || is_restoring {
                return;
            }
        }
        panic!("snapshots: none is taken, and no failure is told: {:?}", self.store.operations[id]);
    }

    /// The operator may only resume, remove a node whose reset is stuck, and ask again for what was left half done.
    pub fn calm(&mut self) {
        self.is_stormy = false;
        self.start_coordinator();
        self.machines.iter_mut().for_each(Machine::mend);
        for tick in 1..=CALM_TICKS {
            self.is_last_tick = tick == CALM_TICKS;
            self.resume();
            let mut machines = self.machines.iter().zip(&self.store.is_enrolled);
            let is_stopped = machines.any(|(it, is_enrolled)| *is_enrolled && it.is_stopped);
            if is_stopped {
                self.restore();
                self.give_up_stuck_reset();
            } else {
                self.finish_resets();
            }
            self.tick();
            let is_over = self.store.rollout.state == RolloutState::Done;
            if is_over && !is_stopped && self.store.open().next().is_none() {
                return;
            }
        }
        panic!("ends: {:?} {}", self.store.rollout, self.coordinator.as_ref().unwrap().waits);
    }
}
