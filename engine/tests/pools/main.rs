//! Drives the real supply, repair and operations, beside the real planner, against a model of a cloud.
//! See `docs/development/simulation.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod cloud;
mod coordinator;
#[path = "../seeds/mod.rs"]
mod seeds;
mod storm;

use std::collections::{BTreeMap, BTreeSet};

use drover_engine::Time;
use drover_engine::estate::Life;
use fastrand::Rng;

use crate::cloud::Machine;
use crate::coordinator::{Coordinator, Store};

const SEEDS: u64 = 300;
const TICK: i64 = 10_000;
const MUST_HAPPEN: &[&str] = &[
    "crash",
    "made although the call failed",
    "make done",
    "make failed",
    "destroy done",
    "destroy failed",
    "out of service",
    "repair done",
    "repair held back",
    "power cycled",
    "destroyed as Asked",
    "destroyed as Replaced",
    "destroyed as NeverWorked",
    "destroyed as Broken",
    "destroyed as Lost",
];

struct Sim {
    rng: Rng,
    now: Time,
    is_stormy: bool,
    cloud: BTreeMap<String, Machine>,
    /// The names of all machines that have ever been made.
    made: BTreeSet<String>,
    /// Those that a person has named for destruction.
    condemned: BTreeSet<String>,
    /// A driver that cannot switch machines spares their volumes instead.
    has_power: bool,
    api_is_out: bool,
    /// No agent reaches the coordinator.
    is_cut_off: bool,
    store: Store,
    coordinator: Option<Coordinator>,
    /// Writes and driver calls so far, and the one after which the coordinator dies.
    steps: u64,
    fatal_step: Option<u64>,
    counts: BTreeMap<String, u64>,
    is_tracing: bool,
}

impl Sim {
    fn new(seed: u64, foreign: usize) -> Sim {
        let cloud = (0..foreign).map(|it| (format!("theirs{it}"), Machine::foreign()));
        let cloud: BTreeMap<_, _> = cloud.collect();
        Sim {
            rng: Rng::with_seed(seed),
            now: Time(0),
            is_stormy: false,
            store: Store::new(cloud.keys()),
            cloud,
            made: BTreeSet::new(),
            condemned: BTreeSet::new(),
            has_power: seed % 5 != 4,
            api_is_out: false,
            is_cut_off: false,
            coordinator: None,
            steps: 0,
            fatal_step: None,
            counts: BTreeMap::new(),
            is_tracing: false,
        }
    }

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
        self.run_cloud();
        self.execute();
        for (name, _) in self.cloud.iter().filter(|(_, it)| it.image.is_some()) {
            assert!(self.store.made.contains_key(name), "leak: nothing knows {name}");
        }
    }

    /// Until the pool is as it should be.
    fn settle(&mut self) {
        let is_settled = |sim: &Sim| {
            let is_right = |(name, machine): (&String, &Machine)| {
                let is_current = machine.image == Some(sim.store.image()) || machine.has_volume;
                let is_serving = || sim.store.made[name].life == Life::Serving;
                machine.image.is_none() || (machine.is_ready() && is_current && is_serving())
            };
            sim.store.operations.is_empty()
                && sim.cloud.len() >= sim.store.supply.target
                && sim.cloud.iter().all(is_right)
                && sim.store.made.keys().all(|it| sim.cloud.contains_key(it))
        };
        for _ in 0..2000 {
            self.tick();
            if is_settled(self) {
                return;
            }
        }
        panic!("ends: {:#?} {:#?} {:#?}", self.store.operations, self.cloud, self.store.supply);
    }
}

/// Returns how many steps it took.
fn grow_replace_and_shrink(fatal_step: Option<u64>) -> u64 {
    let mut sim = Sim { fatal_step, ..Sim::new(0, 0) };
    sim.settle();
    for (size, image, made) in [(2, 0, 2), (2, 1, 4), (1, 1, 4), (0, 1, 4)] {
        sim.store.set_image(image);
        sim.scale(size);
        sim.settle();
        assert_eq!((sim.cloud.len(), sim.made.len()), (size, made), "killed at {fatal_step:?}");
    }
    assert_eq!(sim.counts.contains_key("crash"), fatal_step.is_some());
    sim.steps
}

#[test]
fn a_kill_after_any_write_or_call_leaks_doubles_and_loses_no_machine() {
    let steps = grow_replace_and_shrink(None);
    assert!(steps > 60, "{steps}");
    (1..=steps).for_each(|it| _ = grow_replace_and_shrink(Some(it)));
}

#[test]
fn a_bad_image_costs_a_few_machines_a_day_and_only_one_where_the_old_ones_work() {
    for (before, most) in [(0, 10), (3, 1)] {
        let mut sim = Sim::new(0, 0);
        sim.settle();
        sim.scale(before);
        sim.settle();
        let old = sim.made.clone();
        sim.store.set_image(cloud::BAD_IMAGE);
        sim.scale(3);
        (0..8640).for_each(|_| sim.tick());
        assert!((1..=most).contains(&(sim.made.len() - before)), "{:?}", sim.made);
        assert!(old.iter().all(|it| sim.cloud[it].is_ready()));
    }
}

#[test]
fn the_time_to_join_stands_still_while_the_api_is_out() {
    let mut sim = Sim::new(0, 0);
    sim.settle();
    sim.scale(1);
    sim.tick();
    sim.api_is_out = true;
    (0..1000).for_each(|_| sim.tick());
    sim.api_is_out = false;
    sim.settle();
    assert_eq!(sim.made.len(), 1);
}

fn run(seed: u64, is_tracing: bool) -> BTreeMap<String, u64> {
    let mut sim = Sim { is_tracing, ..Sim::new(seed, seed as usize % 3) };
    sim.storm();
    sim.calm();
    sim.counts
}

#[test]
fn every_seed_keeps_the_invariants_of_machines() {
    seeds::run_all(SEEDS, MUST_HAPPEN, run);
}

#[test]
fn a_machine_whose_deleted_node_comes_back_is_drained_before_it_goes() {
    for seed in [1614, 2092] {
        run(seed, false);
    }
}

#[test]
fn a_machine_that_was_just_switched_on_gets_its_time_to_boot() {
    for seed in [6567, 7316, 8460, 12817] {
        run(seed, false);
    }
}

#[test]
fn a_machine_that_comes_back_after_its_successor_stalls_no_replacement() {
    for seed in [5068, 11161] {
        run(seed, false);
    }
}
