//! The storm, in which anything may happen, and the calm after it, in which everything must end well.

use drover_engine::Time;
use drover_engine::planner::{Reason, Skip};
use drover_spec::Disruption;

use crate::host::{HostEvent, Power};
use crate::scenario::Revision;
use crate::sim::{Event, Sim};

const LONGEST_FAULT: i64 = 150_000;
/// How often the operator looks in during the calm.
const LOOK: i64 = 60_000;
const MOST_LOOKS: usize = 90;
/// Once no fault is left, a fleet that needs more help than this does not converge by itself.
const MOST_HELP: usize = 4;

#[derive(Debug)]
pub enum Recovery {
    Coordinator,
    Api,
}

impl Sim {
    pub fn recover(&mut self, recovery: Recovery) {
        match recovery {
            Recovery::Coordinator => self.start_coordinator(),
            Recovery::Api => self.set_api_in_view(self.now >= self.api_cut_until),
        }
    }

    pub fn storm(&mut self) {
        self.stormy = true;
        self.apply_at_random();
        let end = self.moment_in(60_000..=900_000);
        let pace = self.rng.choice([8_000, 25_000, 60_000]).unwrap();
        while self.now < end {
            let millis = self.rng.i64(0..=pace);
            if self.rng.bool() {
                self.run_for(millis);
            } else {
                // Trials are short, so faults at even odds would seldom hit one.
                self.run_until(millis, |sim| sim.hosts.iter().any(|it| !it.ledger.is_settled()));
                let millis = self.rng.i64(0..=3_000);
                self.run_for(millis);
            }
            let node = self.pick_node();
            match self.rng.u8(..12) {
                0..4 => self.command_at_random(node),
                4..6 if self.scenario.kubernetes => self.others_act(node),
                _ => self.fault_at_random(node),
            }
        }
        self.stormy = false;
    }

    fn pick_node(&mut self) -> usize {
        let revision = self.store.rollout.revision;
        let touched = |node: &usize| {
            let state = &self.store.nodes[*node].state;
            state.job().is_some() || state.visit.is_some_and(|visit| visit.revision == revision)
        };
        let touched: Vec<_> = (0..self.hosts.len()).filter(touched).collect();
        let any = self.rng.usize(..self.hosts.len());
        self.rng.choice(touched).filter(|_| self.rng.bool()).unwrap_or(any)
    }

    fn fault_at_random(&mut self, node: usize) {
        let longest = self.rng.choice([3_000, 30_000, LONGEST_FAULT]).unwrap();
        let millis = self.rng.i64(100..=longest);
        let until = Time(self.now.0 + millis);
        let is_on = self.hosts[node].power == Power::On;
        match self.rng.u8(..if self.scenario.gentle { 7 } else { 13 }) {
            0 => self.crash_coordinator(millis),
            1 => {
                self.record(Some(node), "agent crash");
                self.stop_agent(node);
                self.at(until, Event::Host(node, HostEvent::StartAgent));
            }
            2 => self.partition(node, until),
            3 => (0..self.hosts.len()).for_each(|node| self.partition(node, until)),
            4 => {
                self.api_cut_until = self.api_cut_until.max(until);
                self.set_api_in_view(false);
                self.at(until, Event::Recovery(Recovery::Api));
            }
            5 => self.objects[node].pod_held_until = until,
            6 => self.objects[node].bare_pod_until = until,
            7 | 8 if is_on => {
                self.record(Some(node), "power cut");
                self.power_off(node, Power::Cut, millis.max(2_000));
            }
            9 if is_on => {
                self.record(Some(node), "kubelet stopped by hand");
                self.restart_kubelet(node, millis..=millis);
                self.turn_agent(node, None);
            }
            10 => self.cut_off_from_api(node, until),
            11 => self.drift(node),
            12 => (0..self.hosts.len()).for_each(|node| self.drift(node)),
            _ => {}
        }
    }

    fn partition(&mut self, node: usize, until: Time) {
        self.record(Some(node), "partition");
        self.links[node].cut_until = until;
        self.break_stream(node);
    }

    pub fn cut_off_from_api(&mut self, node: usize, until: Time) {
        self.record(Some(node), "kubelet cut off from the API");
        self.hosts[node].api_cut_until = until;
    }

    fn drift(&mut self, node: usize) {
        self.record(Some(node), "drift");
        self.hosts[node].drifted = true;
        self.turn_agent(node, None);
    }

    pub fn calm(&mut self) {
        self.trace(format_args!("the faults stop"));
        let ends = Time(self.now.0 + LONGEST_FAULT + LOOK);
        for node in 0..self.hosts.len() {
            self.admin_uncordon(node);
        }
        let mut help = 0;
        for _ in 0..MOST_LOOKS {
            if self.run_until(LOOK, Sim::has_converged) {
                break;
            }
            if help < MOST_HELP && self.help() && self.now > ends {
                help += 1;
            }
        }
        self.check_end();
    }

    /// Does only what the status asks a person to do, so a rollout that is merely stuck stays stuck.
    fn help(&mut self) -> bool {
        let Some(coordinator) = &self.coordinator else { return false };
        let nodes = || 0..self.hosts.len();
        let is_bad = |node| self.want(node).is_none_or(|it| self.config(it.config).flaw.is_some());
        let is_skipped =
            |node: usize| self.store.nodes[node].state.skip == Some(Skip::UntilNextApply);
        let gave_up = (coordinator.decision.waits.iter())
            .any(|(_, wait)| matches!(wait.reason, Reason::Setback(_)) && wait.until.is_none());
        let paused = self.store.rollout.is_paused();
        let running = self.store.rollout.is_open() && !paused;
        if nodes().any(is_bad) || nodes().any(is_skipped) || (gave_up && !paused && !running) {
            self.apply_good();
        } else if paused {
            self.resume();
        } else {
            return false;
        }
        true
    }

    fn apply_good(&mut self) {
        let pools = 0..self.scenario.pools.len();
        let configs = pools.map(|pool| self.new_config(pool, Disruption::Live, None)).collect();
        self.apply(Revision { configs, maintenance: None });
    }
}
