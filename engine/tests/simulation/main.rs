//! Drives the real planner and the real trial through seeded faults. See `docs/development/simulation.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod beside;
mod coordinator;
mod examples;
mod faults;
mod hooks;
mod host;
mod impact;
mod invariants;
mod network;
mod operator;
mod order;
mod others;
mod proof;
mod scenario;
#[path = "../seeds/mod.rs"]
mod seeds;
mod sim;

use std::collections::BTreeMap;

use fastrand::Rng;
use scenario::Scenario;
use sim::Sim;

const SEEDS: u64 = 2_000;

/// A run in which one of these never happens proves less than it seems to.
const MUST_HAPPEN: &[&str] = &[
    "abort",
    "admin's cordon",
    "agent crash",
    "automatic rollback",
    "bad canary: BreaksGates",
    "bad canary: BreaksPods",
    "bad canary: CutsOff",
    "bad canary: DiesAfterLease",
    "bad canary: DiesAtOnce",
    "bad canary: DiesLate",
    "bad canary: Mute",
    "bad canary: StepFails",
    "blamed for lost contact",
    "blocked drain",
    "boot in mid-trial",
    "catch-up",
    "completed rollout",
    "coordinator crash",
    "crash between storing and acting",
    "drain",
    "failed hook",
    "afterReturn",
    "late order",
    "lost message",
    "maintenance",
    "ordered reboot",
    "pause by a fault",
    "release",
    "repair or reboot",
    "revert: cancelled",
    "revert: deadline",
    "revert: failed",
    "revert: interrupted",
    "rollback by hand",
    "skip",
    "hold",
    "loss after its turn",
    "lost spot machine",
    "outage of the API",
    "own crash of a pod",
    "pool passed",
    "reboot by kured",
    "removal by an autoscaler",
    "wait for another tool",
    "wait for a slot",
    "wait for a window",
    "wait for a zone",
];

type Counts = BTreeMap<&'static str, u64>;

fn run(seed: u64, trace: bool) -> Counts {
    let mut rng = Rng::with_seed(seed);
    let mut scenario = Scenario::random(&mut rng);
    if seed.is_multiple_of(3) {
        scenario.add_hooks();
    }
    let mut sim = Sim::new(scenario, rng, trace);
    sim.storm();
    sim.calm();
    sim.counts
}

#[test]
fn every_seed_keeps_the_invariants() {
    seeds::run_all(SEEDS, MUST_HAPPEN, run);
}

/// A slow `afterReturn` used up the time of the gates behind it.
#[test]
fn a_hook_that_passes_late_is_not_blamed_on_the_change() {
    assert!(run(11_187, false).contains_key("failed hook"));
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(7, false), run(7, false));
}
