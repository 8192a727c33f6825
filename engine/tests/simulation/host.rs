//! A machine: its disk, its `/run`, its kubelet, and an agent around the real [`Ledger`].

use drover_engine::Time;
use drover_engine::message::{Cause, Generation, Kubelet, Order, Report, Version};
use drover_engine::trial::{self, Duty, Ledger, Moment, Phase};

use crate::scenario::{Config, Flaw};
use crate::sim::{Event, Sim};

const LEASE_INTERVAL: i64 = 10_000;
const HEARTBEAT_INTERVAL: i64 = 300_000;
const CRASH_LOOP: i64 = 10_000;

pub struct Host {
    pub power: Power,
    pub agent_runs: bool,
    pub ledger: Ledger,
    pub disk: Config,
    /// In `/run`, so it is lost at a boot.
    pub candidate: Option<Config>,
    pub kubelet: Kubelet,
    /// What the kubelet was last started with.
    pub loaded: Config,
    /// Someone has started the kubelet with other settings.
    pub drifted: bool,
    pub api_cut_until: Time,
    pub skew: i64,
    /// Stands for its runtime, kubelet and OS.
    pub platform: u64,
    /// It has no room for the proof's pod.
    pub is_full: bool,
    /// Broken before any change.
    pub lacks_dns: bool,
    /// Someone else has taken it down, and its kubelet has yet to tell of that.
    pub lost_its_pods: bool,
    pub followed_a_crash: bool,
    boot: String,
    booted: Time,
    /// Events name these, and are void once the kubelet process or the agent's work is another.
    process: u64,
    work: u64,
    posted: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    On,
    Cut,
    /// Down on Drover's order.
    Rebooting,
}

#[derive(Debug)]
pub enum HostEvent {
    Boot,
    StartAgent,
    Deadline,
    Kubelet(u64, KubeletEvent),
    BeginWork(u64),
    EndWork(u64),
}

#[derive(Debug)]
pub enum KubeletEvent {
    Start,
    RenewLease,
    PostHeartbeat,
    Die,
}

impl Host {
    pub fn new(config: Config, skew: i64) -> Host {
        Host {
            power: Power::Cut,
            agent_runs: false,
            ledger: Ledger::new(Generation(0), Version { revision: 0, config: config.digest }),
            disk: config,
            candidate: None,
            kubelet: Kubelet::Stopped,
            loaded: config,
            drifted: false,
            api_cut_until: Time(0),
            skew,
            platform: 0,
            is_full: false,
            lacks_dns: skew % 5 == 0,
            lost_its_pods: false,
            followed_a_crash: false,
            boot: String::new(),
            booted: Time(0),
            process: 0,
            work: 0,
            posted: None,
        }
    }

    pub fn invocation(&self) -> Option<&str> {
        match &self.kubelet {
            Kubelet::Running { invocation, .. } => Some(invocation),
            _ => None,
        }
    }

    pub fn needs_restart(&self) -> bool {
        self.invocation().is_some() && (self.drifted || self.loaded.kubelet != self.disk.kubelet)
    }

    pub fn report(&self) -> Report {
        Report {
            generation: self.ledger.generation,
            progress: self.ledger.progress(),
            boot: self.boot.clone(),
            kubelet: self.kubelet.clone(),
            needs_restart: self.needs_restart() && self.ledger.is_settled(),
        }
    }
}

impl Sim {
    pub fn on_host(&mut self, node: usize, event: HostEvent) {
        let host = &self.hosts[node];
        match event {
            HostEvent::Boot => self.boot(node),
            HostEvent::StartAgent if host.power == Power::On && !host.agent_runs => {
                self.hosts[node].agent_runs = true;
                self.feed(node, &trial::Event::AgentStarted);
                self.start_work(node);
                self.dial_soon(node);
            }
            HostEvent::Kubelet(process, event) if process == host.process => {
                self.on_kubelet(node, event);
            }
            HostEvent::BeginWork(work) if work == host.work => self.begin_work(node),
            HostEvent::EndWork(work) if work == host.work => self.end_work(node),
            _ => {}
        }
        self.turn_agent(node, None);
    }

    pub fn boot(&mut self, node: usize) {
        let boot = format!("boot-{}", self.new_id());
        let host = &mut self.hosts[node];
        (host.power, host.boot, host.booted) = (Power::On, boot, self.now);
        if !host.ledger.is_settled() {
            self.count("boot in mid-trial");
        }
        self.record(Some(node), "boot");
        self.check_boot(node);
        self.restart_kubelet(node, 100..=2_000);
        self.after(100..=3_000, Event::Host(node, HostEvent::StartAgent));
    }

    pub fn power_off(&mut self, node: usize, power: Power, millis: i64) {
        self.stop_agent(node);
        self.stop_kubelet(node, Kubelet::Stopped);
        (self.hosts[node].power, self.hosts[node].candidate) = (power, None);
        self.hosts[node].followed_a_crash = power == Power::Cut;
        self.after(millis..=millis, Event::Host(node, HostEvent::Boot));
    }

    pub fn stop_agent(&mut self, node: usize) {
        self.hosts[node].agent_runs = false;
        self.hosts[node].work += 1;
        self.break_stream(node);
    }

    pub fn restart_kubelet(&mut self, node: usize, millis: std::ops::RangeInclusive<i64>) {
        self.stop_kubelet(node, Kubelet::Stopped);
        let moment = self.moment_in(millis);
        // Nothing could tell the old process's heartbeat from the new one's within one second.
        let next_second = self.objects[node].heartbeat.0 + 1_000 - self.hosts[node].skew;
        self.kubelet_at(node, moment.0.max(next_second), KubeletEvent::Start);
    }

    fn stop_kubelet(&mut self, node: usize, state: Kubelet) {
        let host = &mut self.hosts[node];
        (host.kubelet, host.process) = (state, host.process + 1);
        self.expect_lease_to_expire(node);
    }

    fn kubelet_at(&mut self, node: usize, moment: i64, event: KubeletEvent) {
        let event = HostEvent::Kubelet(self.hosts[node].process, event);
        self.at(Time(moment), Event::Host(node, event));
    }

    fn on_kubelet(&mut self, node: usize, event: KubeletEvent) {
        let (now, host) = (self.now.0, &mut self.hosts[node]);
        match event {
            KubeletEvent::Start => self.start_kubelet(node),
            KubeletEvent::Die => {
                self.record(Some(node), "kubelet died");
                self.stop_kubelet(node, Kubelet::Crashed { error: "bad settings".into() });
                self.kubelet_at(node, now + CRASH_LOOP, KubeletEvent::Start);
            }
            KubeletEvent::RenewLease => {
                let silent = matches!(host.loaded.flaw, Some(Flaw::Mute | Flaw::DiesAfterLease));
                let due = host.posted.is_none_or(|at| now - at.0 >= HEARTBEAT_INTERVAL);
                if self.now < host.api_cut_until {
                    self.expect_lease_to_expire(node);
                } else {
                    if !silent && (due || !self.objects[node].ready) {
                        let moment = self.moment_in(0..=1_200).0;
                        self.kubelet_at(node, moment, KubeletEvent::PostHeartbeat);
                    }
                    self.renew_lease(node);
                }
                self.kubelet_at(node, now + LEASE_INTERVAL, KubeletEvent::RenewLease);
            }
            KubeletEvent::PostHeartbeat => {
                host.posted = Some(self.now);
                self.post_heartbeat(node);
            }
        }
    }

    fn start_kubelet(&mut self, node: usize) {
        let invocation = format!("run-{}", self.new_id());
        let host = &mut self.hosts[node];
        host.kubelet = Kubelet::Running { invocation, started: Time(self.now.0 + host.skew) };
        (host.loaded, host.drifted, host.posted) =
            (host.candidate.unwrap_or(host.disk), false, None);
        let life = match host.loaded.flaw {
            Some(Flaw::DiesAtOnce) => Some(10..=90),
            Some(Flaw::DiesAfterLease) => Some(1_000..=2_500),
            Some(Flaw::DiesLate) => Some(7_000..=15_000),
            _ => None,
        };
        self.record(Some(node), "kubelet started");
        for (millis, event) in
            [(life, KubeletEvent::Die), (Some(100..=600), KubeletEvent::RenewLease)]
        {
            if let Some(millis) = millis {
                let moment = self.moment_in(millis).0;
                self.kubelet_at(node, moment, event);
            }
        }
    }

    /// One turn of the agent's loop: look, tick, obey, report.
    pub fn turn_agent(&mut self, node: usize, order: Option<Order>) {
        let host = &self.hosts[node];
        if !host.agent_runs {
            return;
        }
        if let Phase::Verified { attempt, invocation } = &host.ledger.phase
            && attempt.restart
            && host.invocation() != Some(invocation)
        {
            self.feed(node, &trial::Event::Failed("the kubelet did not stay up".into()));
        }
        self.feed(node, &trial::Event::Tick);
        let host = &self.hosts[node];
        match order {
            Some(Order::Reboot { boot }) if boot == host.boot && host.ledger.is_settled() => {
                self.record(Some(node), "ordered reboot");
                let millis = self.rng.i64(5_000..=40_000);
                return self.power_off(node, Power::Rebooting, millis);
            }
            Some(order) => self.feed(node, &trial::Event::Order(order)),
            None => {}
        }
        self.send_report(node);
    }

    fn feed(&mut self, node: usize, event: &trial::Event) {
        let host = &self.hosts[node];
        let moment = Moment { boot: &host.boot, uptime: Time(self.now.0 - host.booted.0) };
        let ledger = host.ledger.after(event, moment);
        if ledger == host.ledger {
            return;
        }
        self.trace(format_args!("{}: {:?} {:?}", self.name(node), ledger.generation, ledger.phase));
        match &ledger.phase {
            Phase::Applying(attempt) => {
                let deadline = Time(host.booted.0 + attempt.deadline.0);
                self.at(deadline, Event::Host(node, HostEvent::Deadline));
                self.check_canary(node, attempt.candidate);
            }
            Phase::Reverting { cause, .. } => self.count(match cause {
                Cause::Failed(_) => "revert: failed",
                Cause::Unconfirmed => "revert: deadline",
                Cause::Interrupted => "revert: interrupted",
                Cause::Cancelled => "revert: cancelled",
            }),
            _ => {}
        }
        if matches!(ledger.phase, Phase::Reverting { cause: Cause::Unconfirmed, .. }) {
            self.note_deadline(node);
        }
        self.hosts[node].ledger = ledger;
        self.start_work(node);
    }

    fn start_work(&mut self, node: usize) {
        self.hosts[node].work += 1;
        if self.hosts[node].ledger.duty().is_some() {
            self.after(10..=500, Event::Host(node, HostEvent::BeginWork(self.hosts[node].work)));
        }
    }

    /// Duty changes the host first and tells the ledger later, so a crash can fall in between.
    fn begin_work(&mut self, node: usize) {
        let ledger = self.hosts[node].ledger.clone();
        let restart = match ledger.duty().unwrap() {
            Duty::Apply(attempt) => {
                let config = self.config(attempt.candidate.config);
                if matches!(config.flaw, Some(Flaw::StepFails | Flaw::Refused)) {
                    return self.feed(node, &trial::Event::Failed("a step failed".into()));
                }
                self.hosts[node].candidate = Some(config);
                if config.flaw == Some(Flaw::CutsOff) {
                    self.break_stream(node);
                }
                attempt.restart
            }
            Duty::Commit(attempt) => {
                self.hosts[node].disk = self.config(attempt.candidate.config);
                self.hosts[node].candidate = None;
                false
            }
            Duty::Revert(attempt) => self.hosts[node].candidate.take().is_some() && attempt.restart,
        };
        if restart {
            self.restart_kubelet(node, 50..=900);
        }
        let millis = if restart { 1_100..=1_800 } else { 10..=500 };
        self.after(millis, Event::Host(node, HostEvent::EndWork(self.hosts[node].work)));
    }

    fn end_work(&mut self, node: usize) {
        let host = &self.hosts[node];
        let event = match (host.ledger.duty().unwrap(), host.invocation()) {
            (Duty::Apply(attempt), _) if !attempt.restart => {
                trial::Event::Applied { invocation: String::new() }
            }
            (Duty::Apply(_), Some(running)) => trial::Event::Applied { invocation: running.into() },
            (Duty::Apply(_), None) => trial::Event::Failed("the kubelet did not start".into()),
            (Duty::Commit(_), _) => trial::Event::Committed,
            (Duty::Revert(_), _) => trial::Event::Reverted,
        };
        self.feed(node, &event);
    }
}
