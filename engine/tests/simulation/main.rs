//! Drives the real planner and the real trial through seeded faults. See `docs/simulation.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod coordinator;
mod examples;
mod faults;
mod host;
mod impact;
mod invariants;
mod network;
mod operator;
mod order;
mod proof;
mod scenario;
mod sim;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, panic, thread};

use fastrand::Rng;
use scenario::Scenario;
use sim::Sim;

const SEEDS: u64 = 2_000;
const FAILURES_SHOWN: usize = 5;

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
    "wait for a slot",
    "wait for a window",
    "wait for a zone",
];

type Counts = BTreeMap<&'static str, u64>;

fn run(seed: u64, trace: bool) -> Counts {
    let mut rng = Rng::with_seed(seed);
    let mut sim = Sim::new(Scenario::random(&mut rng), rng, trace);
    sim.storm();
    sim.calm();
    sim.counts
}

fn number(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

#[test]
fn every_seed_keeps_the_invariants() {
    if let Some(seed) = number("DROVER_SEED") {
        run(seed, true);
        return;
    }
    let seeds = number("DROVER_SEEDS").unwrap_or(SEEDS);
    let (next, totals, failures) =
        (AtomicU64::new(0), Mutex::new(Counts::new()), Mutex::new(vec![]));
    let work = || {
        while failures.lock().unwrap().len() < FAILURES_SHOWN {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds {
                break;
            }
            match panic::catch_unwind(|| run(seed, false)) {
                Ok(counts) => {
                    let mut totals = totals.lock().unwrap();
                    for (what, count) in counts {
                        *totals.entry(what).or_default() += count;
                    }
                }
                Err(cause) => {
                    let why = cause.downcast_ref::<String>().map_or("a panic", String::as_str);
                    failures.lock().unwrap().push(format!("DROVER_SEED={seed}: {why}"));
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let (totals, failures) = (totals.into_inner().unwrap(), failures.into_inner().unwrap());
    assert!(failures.is_empty(), "set the variable to replay a seed:\n{}", failures.join("\n"));
    println!("{seeds} seeds: {totals:#?}");
    let missed: Vec<_> = MUST_HAPPEN.iter().filter(|what| !totals.contains_key(*what)).collect();
    assert!(seeds < SEEDS || missed.is_empty(), "no seed covered {missed:?}");
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(7, false), run(7, false));
}
