//! Runs a simulation's seeds on every core.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, panic, thread};

const FAILURES_SHOWN: usize = 30;

pub fn number(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

/// `run` takes a seed and whether to trace it, and counts what happened. Each of `must_happen` has to be among that.
pub fn run_all<K: AsRef<str>>(
    usual_seeds: u64,
    must_happen: &[&str],
    run: fn(u64, bool) -> BTreeMap<K, u64>,
) {
    if let Some(seed) = number("DROVER_SEED") {
        run(seed, true);
        return;
    }
    let seeds = number("DROVER_SEEDS").unwrap_or(usual_seeds);
    let next = AtomicU64::new(0);
    let totals = Mutex::new(BTreeMap::<String, u64>::new());
    let failures = Mutex::new(Vec::new());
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
                        *totals.entry(what.as_ref().into()).or_default() += count;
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
    let totals = totals.into_inner().unwrap();
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "set the variable to replay a seed:\n{}", failures.join("\n"));
    println!("{seeds} seeds: {totals:#?}");
    let missed: Vec<_> = must_happen.iter().filter(|what| !totals.contains_key(**what)).collect();
    assert!(seeds < usual_seeds || missed.is_empty(), "no seed covered {missed:?}");
}
