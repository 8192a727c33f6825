//! An operator's commands, as the coordinator stores them.

use drover_engine::Time;
use drover_engine::planner::{Cordon, Hold, Management, Rollout, RolloutState, Skip};
use drover_spec::Disruption;

use crate::scenario::{Config, Flaw, Revision};
use crate::sim::Sim;

impl Sim {
    pub fn command_at_random(&mut self, node: usize) {
        if self.coordinator.is_none() {
            return;
        }
        let (rollout, access) = (&self.store.rollout, self.scenario.kubernetes);
        let (open, paused) = (rollout.is_open(), rollout.is_paused());
        let completed = rollout.last_completed() == rollout.revision;
        match self.rng.u8(..15) {
            0..=4 if paused => self.resume(),
            0..=4 if !open => self.apply_at_random(),
            0 | 1 => self.apply_at_random(),
            2 => {
                self.record(None, "pause");
                let why = "paused by hand".into();
                self.store.rollout.state =
                    RolloutState::Paused { why, fault: false, since: self.now };
            }
            5 if open => self.abort(),
            6 if !completed => self.roll_back(),
            7 | 8 => self.skip(node),
            9 if access => {
                self.record(Some(node), "maintenance");
                let newest = self.store.newest().clone();
                let maintenance = newest.maintenance.xor(Some(node));
                self.apply(Revision { maintenance, ..newest });
            }
            10 if access && !self.in_maintenance(node) => {
                self.record(Some(node), "reboot asked for");
                let state = &mut self.store.nodes[node].state;
                (state.reboot_due, state.skip, state.setback) = (true, None, None);
                self.refresh(node);
            }
            11 => {
                self.record(Some(node), "release");
                let record = &mut self.store.nodes[node];
                (record.management, record.state.skip, record.state.setback) =
                    (Management::Released, None, None);
            }
            12 if access => self.admin_cordon(node),
            13 => self.admin_uncordon(node),
            14 => self.hold(node, 100_000),
            _ => {}
        }
        self.news();
    }

    /// A change to the pool's last config that had no flaw.
    pub fn new_config(&mut self, pool: usize, class: Disruption, flaw: Option<Flaw>) -> Config {
        let mut earlier = self.store.revisions.iter().rev().map(|revision| revision.configs[pool]);
        let base = earlier.find(|config| config.flaw.is_none()).unwrap();
        let config = base.changed(self.new_id(), class, flaw);
        self.configs.push(config);
        config
    }

    pub fn apply_at_random(&mut self) {
        let class = self.scenario.random_class(&mut self.rng);
        let is_bad = !self.scenario.gentle && self.rng.bool();
        let flaw = is_bad.then(|| self.scenario.random_flaw(&mut self.rng));
        let mut revision = self.store.newest().clone();
        for (pool, config) in revision.configs.iter_mut().enumerate() {
            if !self.one_in(5) {
                *config = self.new_config(pool, class, flaw);
            }
        }
        self.apply(revision);
    }

    pub fn apply(&mut self, revision: Revision) {
        let number = self.store.rollout.revision + 1;
        self.trace(format_args!("apply {number}: {revision:?}"));
        self.store.revisions.push(revision);
        self.store.rollout = Rollout::start(number, self.store.rollout.last_completed(), self.now);
        for record in &mut self.store.nodes {
            if record.management == Management::Released {
                record.management = Management::Managed { since: number, had: record.state.have };
            }
            record.state.skip = record.state.skip.filter(|skip| *skip == Skip::UntilBack);
        }
        self.audit.begin_revision();
        self.news();
    }

    pub fn resume(&mut self) {
        self.record(None, "resume");
        self.store.rollout.resume(self.now);
        self.news();
    }

    pub fn abort(&mut self) {
        self.record(None, "abort");
        self.store.rollout.state = RolloutState::Aborted;
        self.news();
    }

    pub fn roll_back(&mut self) {
        self.record(None, "rollback by hand");
        self.store.rollout.turn_back("by hand".into(), false, self.now);
        self.news();
    }

    pub fn skip(&mut self, node: usize) {
        self.record(Some(node), "skip");
        let seen = &self.watched(node).seen;
        let is_up = seen.report().is_some() && seen.health().is_available();
        self.store.nodes[node].state.skip =
            Some(if is_up { Skip::UntilNextApply } else { Skip::UntilBack });
        self.news();
    }

    pub fn hold(&mut self, node: usize, millis: i64) {
        self.record(Some(node), "hold");
        let until = Time(self.now.0 + millis);
        self.store.nodes[node].state.hold = Some(Hold { until, author: String::new() });
        self.news();
    }

    /// `kubectl cordon` changes nothing on a Node that is cordoned already.
    pub fn admin_cordon(&mut self, node: usize) {
        if self.objects[node].cordon == Cordon::None && self.objects[node].exists {
            self.record(Some(node), "admin's cordon");
            self.set_admin_cordon(node, Cordon::Theirs);
        }
    }

    pub fn admin_uncordon(&mut self, node: usize) {
        if self.objects[node].cordon == Cordon::Theirs {
            self.record(Some(node), "admin's uncordon");
            self.set_admin_cordon(node, Cordon::None);
        }
    }

    fn set_admin_cordon(&mut self, node: usize, cordon: Cordon) {
        self.objects[node].cordon = cordon;
        self.objects[node].is_empty = cordon == Cordon::Theirs && self.stormy && self.rng.bool();
        self.audit.nodes[node].admin_cordon = cordon == Cordon::Theirs;
        self.announce(node);
    }
}
