//! What one seed is about: the pools, the nodes, and the settings that revisions can hold.

use std::time::Duration;

use drover_engine::Time;
use drover_spec::{Digest, Disruption, Gate, MaxUnavailable, NodeConfig, OnFailure, RolloutPolicy};
use fastrand::Rng;

/// A pool with windows is open for the second half of each period.
pub const WINDOW_PERIOD: i64 = 200_000;

#[derive(Debug)]
pub struct Scenario {
    pub pools: Vec<Pool>,
    pub nodes: Vec<Node>,
    pub kubernetes: bool,
    pub gates: bool,
    /// Only good revisions, and only faults that leave the kubelets alone.
    pub gentle: bool,
}

#[derive(Debug)]
pub struct Pool {
    pub name: String,
    pub policy: RolloutPolicy,
    pub budget: usize,
    pub windows: bool,
}

#[derive(Debug)]
pub struct Node {
    pub name: String,
    pub pool: usize,
    pub zone: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// The agent's check turns it down.
    Refused,
    StepFails,
    DiesAtOnce,
    DiesAfterLease,
    /// Stays up and renews its Lease, but never posts a heartbeat.
    Mute,
    /// Passes its trial, and dies within the soak.
    DiesLate,
    /// Ready, but no gate passes.
    BreaksGates,
    /// A live setting after which no pod starts.
    BreaksPods,
    /// A live setting after which the machine has no network.
    CutsOff,
}

/// Each number stands for the settings of one disruption class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    pub digest: Digest,
    pub kubelet: u64,
    pub mounts: u64,
    pub kernel: u64,
    /// Live, like labels, but in need of a slot and the proof.
    pub host: u64,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Debug)]
pub struct Revision {
    /// By pool.
    pub configs: Vec<Config>,
    pub maintenance: Option<usize>,
}

impl Config {
    pub fn empty() -> Config {
        Config {
            digest: NodeConfig::default().digest(),
            kubelet: 0,
            mounts: 0,
            kernel: 0,
            host: 0,
            flaw: None,
        }
    }

    /// `id` must be new.
    pub fn changed(mut self, id: u64, class: Disruption, flaw: Option<Flaw>) -> Config {
        match class {
            Disruption::Live if flaw.is_none() && id.is_multiple_of(2) => {}
            Disruption::Live => self.host = id,
            Disruption::Restart => self.kubelet = id,
            Disruption::Drain => self.mounts = id,
            Disruption::Reboot => self.kernel = id,
        }
        if !matches!(
            flaw,
            None | Some(Flaw::Refused | Flaw::StepFails | Flaw::BreaksPods | Flaw::CutsOff)
        ) {
            self.kubelet = id;
        }
        Config { digest: Digest::of(&id.to_le_bytes()), flaw, ..self }
    }
}

impl Pool {
    pub fn closed_until(&self, now: Time) -> Option<Time> {
        let opening = now.0 - now.0 % WINDOW_PERIOD + WINDOW_PERIOD / 2;
        (self.windows && now.0 < opening).then_some(Time(opening))
    }
}

impl Scenario {
    pub fn empty() -> Scenario {
        Scenario { pools: vec![], nodes: vec![], kubernetes: true, gates: false, gentle: true }
    }

    /// `zones` has one entry for each node.
    pub fn add_pool(&mut self, name: &str, zones: &[&'static str], policy: RolloutPolicy) {
        for (zone, number) in zones.iter().zip(1..) {
            self.nodes.push(Node { name: format!("{name}{number}"), pool: self.pools.len(), zone });
        }
        let budget = policy.max_unavailable.of(zones.len());
        self.pools.push(Pool { name: name.into(), policy, budget, windows: false });
    }

    pub fn random(rng: &mut Rng) -> Scenario {
        let kubernetes = rng.u8(..8) > 0;
        let (gates, gentle) = (kubernetes && rng.u8(..4) == 0, rng.u8(..5) == 0);
        let mut scenario = Scenario { kubernetes, gates, gentle, ..Scenario::empty() };
        if rng.bool() {
            let policy = random_policy(rng, gates);
            let policy = RolloutPolicy { max_unavailable: MaxUnavailable::Count(1), ..policy };
            scenario.add_pool("cp", &[""; 3][..rng.usize(1..=3)], policy);
        }
        for (name, most) in [("w", 6), ("gpu", 3)].into_iter().take(1 + rng.usize(..3) / 2) {
            let choices: &[_] = if rng.u8(..3) == 0 { &["a", "b", ""] } else { &[""] };
            let zones: Vec<_> =
                (0..rng.usize(2..=most)).map(|_| *rng.choice(choices).unwrap()).collect();
            scenario.add_pool(name, &zones, random_policy(rng, gates));
        }
        for pool in &mut scenario.pools {
            pool.windows = rng.u8(..10) == 0;
        }
        scenario
    }

    /// A flaw that a canary can show in this cluster.
    pub fn random_flaw(&self, rng: &mut Rng) -> Flaw {
        let always = [
            Flaw::Refused,
            Flaw::StepFails,
            Flaw::DiesAtOnce,
            Flaw::DiesAfterLease,
            Flaw::DiesLate,
        ];
        let mut flaws = always.to_vec();
        flaws.push(Flaw::DiesLate);
        flaws.extend(self.kubernetes.then_some(Flaw::Mute));
        flaws.extend(self.kubernetes.then_some(Flaw::BreaksPods));
        flaws.push(Flaw::CutsOff);
        flaws.extend(self.gates.then_some(Flaw::BreaksGates));
        rng.choice(flaws).unwrap()
    }

    pub fn random_class(&self, rng: &mut Rng) -> Disruption {
        use Disruption::{Drain, Live, Reboot, Restart};
        [Live, Restart, Restart, Drain, Drain, Reboot]
            [rng.usize(..if self.kubernetes { 6 } else { 3 })]
    }
}

fn random_policy(rng: &mut Rng, gates: bool) -> RolloutPolicy {
    let mut policy = RolloutPolicy {
        canary: rng.choice([0, 1, 1, 1, 1, 2]).unwrap(),
        soak: Duration::from_secs(rng.u64(30..=45)),
        max_unavailable: if rng.bool() {
            MaxUnavailable::Count(rng.usize(1..=3))
        } else {
            MaxUnavailable::Percent(rng.u8(1..=60))
        },
        health_timeout: Duration::from_secs(rng.u64(20..=120)),
        reboot_timeout: Duration::from_secs(rng.u64(90..=200)),
        on_failure: if rng.u8(..3) == 0 { OnFailure::Pause } else { OnFailure::Rollback },
        ..RolloutPolicy::default()
    };
    policy.drain.timeout = Duration::from_secs(rng.u64(30..=90));
    if gates {
        let probe =
            Gate::ProbePod { image: "pause".into(), command: vec![], namespace: "a".into() };
        let service = Gate::ApiService { name: "metrics".into() };
        policy.gates = [probe, service][rng.choice([0..1, 1..2, 0..2]).unwrap()].into();
    }
    policy
}
