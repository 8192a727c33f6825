//! How the dashboard's cost grows from 500 nodes to 5,000, in the middle of a rollout. It also leaves a
//! screenshot of each view.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::time::Instant;

use drover_tests::web::{Browser, Dashboard};
use drover_tests::{Coordinator, fleet};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

const RUNS: usize = 7;

fn spec(size: usize, max_pods: u32, rollout: &str) -> String {
    let pool = |name: &str, from: usize, to: usize| {
        let node = |at| {
            format!("      - {{name: w{at}, labels: {{zone: zone-{}}}}}\n", ["a", "b", "c"][at % 3])
        };
        format!("  - name: {name}\n    nodes:\n{}", String::from_iter((from + 1..=to).map(node)))
    };
    format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: fleet\nrollout: {{topologyKey: zone, {rollout}}}\n\
         defaults:\n  kubelet:\n    args: {{max-pods: {max_pods}}}\npools:\n{}{}{}",
        pool("batch", 0, size / 4),
        pool("general", size / 4, size * 19 / 20),
        pool("gpu", size * 19 / 20, size)
    )
}

fn median_ms(mut work: impl FnMut()) -> f64 {
    let mut times = [(); RUNS].map(|()| {
        let began = Instant::now();
        work();
        began.elapsed()
    });
    times.sort();
    times[RUNS / 2].as_secs_f64() * 1e3
}

/// Opening the page until it is laid out, one refresh's request, and `drover nodes`.
fn measure(size: usize) -> [f64; 3] {
    let coordinator = Coordinator::start("127.0.0.1", &[]);
    let mut agents = fleet::start(&coordinator, size);
    coordinator.apply(&spec(size, 110, "soak: 0s, maxUnavailable: 100%")).ok();
    agents.iter_mut().skip(size / 3).step_by(397).for_each(fleet::Agent::stop);
    let slow = spec(size, 150, "soak: 1h, canary: 40, maxUnavailable: 100%");
    coordinator.spawn_on(&slow, &["apply", "--yes", "--no-wait"]).wait().ok();
    coordinator.await_status(&["soaks"]);

    let (dashboard, browser) = (Dashboard::start(&coordinator, &[]), Browser::start());
    browser.open(&dashboard.link());
    let figures = [
        median_ms(|| {
            browser.open(&dashboard.page(""));
            assert_eq!(
                browser.eval(
                    "[...document.querySelectorAll('.grid a')].filter(it => it.offsetWidth).length"
                ),
                size
            );
        }),
        median_ms(|| drop(browser.eval("fetch('./').then(it => it.text()).then(it => it.length)"))),
        median_ms(|| drop(coordinator.drover(&["nodes"]).ok())),
    ];
    for (name, page) in [
        ("node", "node?id=w7"),
        ("history", "history"),
        ("revision", "revision?id=2"),
        ("fleet", ""),
    ] {
        browser.open(&dashboard.page(page));
        browser.photograph(&format!("{size}-{name}"));
    }
    browser.prefer("dark");
    browser.photograph(&format!("{size}-fleet-dark"));
    figures
}

fn main() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let (few, many) = (measure(500), measure(5_000));
    for (at, name) in
        ["opening the page", "one refresh's request", "drover nodes"].iter().enumerate()
    {
        println!(
            "{name}: {:.0} ms at 500, {:.0} ms at 5,000, {:.1} ×",
            few[at],
            many[at],
            many[at] / few[at]
        );
    }
}
