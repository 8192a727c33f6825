//! `make bench`: five new machines become Ready Nodes, by a pool and by hand.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::collections::HashSet;
use std::time::{Duration, Instant};

use drover_tests::lab::{self, on};
use drover_tests::pools::{self, await_ready, of_size};
use drover_tests::{Cluster, eventually, kube};
use serde_json::json;

const COUNT: usize = 5;
const ROUNDS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(240);

/// Both contenders are timed by one watch, since a polling `kubectl` would take CPU time from the machines.
fn seconds_until_ready(start: impl FnOnce() + Send) -> f64 {
    let template = r#"{.metadata.name} {.status.conditions[?(@.type=="Ready")].status}"#;
    let watch = kube::watch("nodes", template);
    let count_ready = || {
        let output = watch.so_far().stdout;
        let ready = output.lines().filter_map(|it| it.strip_suffix(" True"));
        ready.filter(|it| !lab::MACHINES.contains(it)).collect::<HashSet<_>>().len()
    };
    let began = Instant::now();
    let seconds = std::thread::scope(|scope| {
        scope.spawn(start);
        while count_ready() < COUNT {
            assert!(began.elapsed() < PATIENCE, "not all are Ready: {:?}", pools::nodes());
            std::thread::sleep(Duration::from_millis(50));
        }
        began.elapsed().as_secs_f64()
    });
    await_ready(COUNT);
    seconds
}

/// All at once, and each joins from cloud-init.
fn by_hand() -> f64 {
    let join = on("cp", "kubeadm token create --ttl 10m --print-join-command");
    let user_data = json!({"runcmd": [format!("{join} --ignore-preflight-errors all")]});
    let user_data = &format!("#cloud-config\n{user_data}");
    let seconds = seconds_until_ready(|| {
        std::thread::scope(|scope| {
            for number in 0..COUNT {
                scope.spawn(move || {
                    lab::launch(&format!("hand{number}"), &format!("10{number}"), user_data)
                });
            }
        });
    });
    lab::remove_added_machines();
    seconds
}

fn by_drover(cluster: &Cluster) -> f64 {
    let seconds = seconds_until_ready(|| {
        cluster.drover(&["pool", "scale", "web", &COUNT.to_string(), "--yes", "--no-wait"]).ok();
    });
    cluster.drover(&["rollout", "wait"]).ok();
    cluster.drover(&["pool", "scale", "web", "0", "--yes"]).ok();
    eventually("they are gone", 60, || {
        lab::added_machines().is_empty() && pools::nodes().is_empty()
    });
    seconds
}

fn main() {
    let cluster = pools::cluster(&[], &[]);
    cluster.apply(&of_size(0, "")).ok();
    println!("{COUNT} new machines, until all are Ready: median seconds of {ROUNDS} rounds");
    let first = by_drover(&cluster);
    let (mut hand, mut drover): (Vec<_>, Vec<_>) =
        (0..ROUNDS).map(|_| (by_hand(), by_drover(&cluster))).unzip();
    [&mut hand, &mut drover].into_iter().for_each(|times| times.sort_by(f64::total_cmp));
    let usual = hand[ROUNDS / 2];
    for (name, times) in [("by hand", &hand), ("drover pool scale", &drover)] {
        let (median, least, most) = (times[ROUNDS / 2], times[0], times[ROUNDS - 1]);
        println!("{name:18} {median:6.2} ({least:.2} to {most:.2}) {:6.2}x", median / usual);
    }
    println!(
        "{:18} {first:6.2} {:6.2}x, with a canary before the others",
        "a pool's first time",
        first / usual
    );
}
