//! Drives the real operations, beside the real planner and trial, through seeded faults. See `docs/simulation.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod coordinator;
mod machines;
mod storm;

use std::collections::{BTreeMap, BTreeSet};
use std::{env, panic};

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
    "crash in an effect",
    "join done",
    "key-rotation done",
    "recycle done",
    "renewal done",
    "reset done",
    "reset failed",
    "restore done",
    "retry",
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
    machines: Vec<Machine>,
    store: Store,
    coordinator: Option<Coordinator>,
    withdrawn_volumes: BTreeSet<String>,
    /// The keys of effects on disks whose operation ended because the node was out of reach.
    lost_erasures: BTreeSet<String>,
    counts: BTreeMap<String, u64>,
    is_tracing: bool,
}

impl Sim {
    fn record(&mut self, what: &str) {
        self.trace(what);
        *self.counts.entry(what.into()).or_default() += 1;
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
        store: Store::new(machines.len()),
        machines,
        coordinator: None,
        withdrawn_volumes: BTreeSet::new(),
        lost_erasures: BTreeSet::new(),
        counts: BTreeMap::new(),
        is_tracing,
    };
    sim.storm();
    sim.calm();
    sim.counts
}

#[test]
fn every_seed_keeps_the_invariants_of_operations() {
    let number = |variable| env::var(variable).ok().map(|text| text.parse::<u64>().unwrap());
    if let Some(seed) = number("DROVER_SEED") {
        run(seed, true);
        return;
    }
    let seeds = number("DROVER_SEEDS").unwrap_or(SEEDS);
    let mut totals = BTreeMap::<_, u64>::new();
    for seed in 0..seeds {
        let counts = panic::catch_unwind(|| run(seed, false)).unwrap_or_else(|cause| {
            let why = cause.downcast_ref::<String>().map_or("a panic", String::as_str);
            panic!("set the variable to replay a seed:\nDROVER_SEED={seed}: {why}")
        });
        for (what, count) in counts {
            *totals.entry(what).or_default() += count;
        }
    }
    println!("{seeds} seeds: {totals:#?}");
    let missed: Vec<_> = MUST_HAPPEN.iter().filter(|what| !totals.contains_key(**what)).collect();
    assert!(seeds < SEEDS || missed.is_empty(), "no seed covered {missed:?}");
}
