//! Drives the real operations, beside the real planner and trial, through seeded faults. See `docs/development/simulation.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod coordinator;
mod machines;
#[path = "../seeds/mod.rs"]
mod seeds;
mod storm;

use std::collections::{BTreeMap, BTreeSet};

use drover_engine::Time;
use fastrand::Rng;

use crate::coordinator::{Coordinator, Store};
use crate::machines::Machine;

const SEEDS: u64 = 1_000;
const TICK: i64 = 5_000;

/// A run in which one of these never happens proves less than it seems to.
const MUST_HAPPEN: &[&str] = &[
    "add-ons done",
    "called off",
    "cluster created",
    "crash in an effect",
    "join done",
    "key-rotation done",
    "reboot done",
    "recycle done",
    "release done",
    "renewal done",
    "reset done",
    "reset failed",
    "restore done",
    "retry",
    "snapshot beside a stuck control plane",
    "snapshot done",
    "wait for a claim",
    "wait for an operation",
    "wait for the quorum",
    "wipe done",
    "wipe failed",
];

/// Machines are named by their index into every list here.
struct Sim {
    rng: Rng,
    now: Time,
    is_stormy: bool,
    is_last_tick: bool,
    /// Members of etcd also fail alone, and a snapshot falls due before anything is mended.
    is_neglected: bool,
    machines: Vec<Machine>,
    store: Store,
    coordinator: Option<Coordinator>,
    withdrawn_volumes: BTreeSet<String>,
    /// The keys of effects on disks whose operation ended because the node was out of reach.
    lost_erasures: BTreeSet<String>,
    /// The first node that was told to create the cluster.
    first_founder: Option<String>,
    counts: BTreeMap<String, u64>,
    is_tracing: bool,
}

impl Sim {
    fn record(&mut self, what: &str) {
        self.trace(what);
        match self.counts.get_mut(what) {
            Some(count) => *count += 1,
            None => drop(self.counts.insert(what.into(), 1)),
        }
    }

    fn trace(&self, what: impl std::fmt::Debug) {
        if self.is_tracing {
            println!("{:6} {what:?}", self.now.0 / 1000);
        }
    }

    fn tick(&mut self) {
        self.now.0 += TICK;
        self.run_machines();
        self.execute();
        self.check_machines();
    }
}

fn run(seed: u64, is_tracing: bool) -> BTreeMap<String, u64> {
    let mut rng = Rng::with_seed(seed);
    let machines = Machine::cluster(&mut rng);
    let mut sim = Sim {
        rng,
        now: Time(0),
        is_stormy: true,
        is_last_tick: false,
        is_neglected: seed % 4 == 3,
        store: Store::new(machines.len()),
        machines,
        coordinator: None,
        withdrawn_volumes: BTreeSet::new(),
        lost_erasures: BTreeSet::new(),
        first_founder: None,
        counts: BTreeMap::new(),
        is_tracing,
    };
    sim.storm();
    if sim.is_neglected {
        sim.snapshot_in_neglect();
    }
    sim.calm();
    sim.counts
}

/// Each has failed once, in a run of a million.
#[test]
fn rare_seeds_keep_the_invariants() {
    for seed in [141_196, 201_708, 521_878, 796_121] {
        run(seed, false);
    }
}

#[test]
fn every_seed_keeps_the_invariants_of_operations() {
    seeds::run_all(SEEDS, MUST_HAPPEN, run);
}
