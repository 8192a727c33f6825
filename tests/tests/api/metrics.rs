use std::process::Command;

use drover_tests::lab::repository;
use drover_tests::web::get;
use drover_tests::{Coordinator, eventually, fleet, run};

const RULES: &str = "packaging/prometheus/alerts.yaml";

#[test]
fn each_alert_fires_when_it_should_and_only_then() {
    run(Command::new("promtool").args(["check", "rules"]).arg(repository(RULES)), "").ok();
    let cases = repository("tests/tests/api/alerts.yaml");
    run(Command::new("promtool").args(["test", "rules"]).arg(cases), "").ok();
}

#[test]
fn what_the_alerts_read_is_there_when_things_go_wrong() {
    let coordinator = Coordinator::start("127.0.0.1", &["--metrics-listen", "127.0.0.1:0"]);
    let url = coordinator.metrics_url();
    let mut agents = fleet::start(&coordinator, 3);
    let mut all = String::new();
    let mut shows = |lines: &[&str]| {
        eventually(&format!("the metrics have {lines:?}"), 30, || {
            let page = get(&url, &[]).into_body();
            all += &page;
            lines.iter().all(|it| page.contains(&format!("\ndrover_{it}")))
        })
    };
    coordinator.apply(&fleet::spec("labels: {a: b}")).ok();
    shows(&[
        "leader 1",
        r#"nodes{pool="all",phase="settled"} 3"#,
        r#"rollout_state{state="completed"} 1"#,
    ]);
    assert!(!get(&url, &[]).body().contains("node=\""));
    for probe in ["healthz", "readyz"] {
        assert_eq!(get(&url.replace("metrics", probe), &[]).status(), 200);
    }

    agents[0].host.failure.lock().unwrap().replace("no".into());
    coordinator.apply(&fleet::spec("labels: {a: c}")).exits(1);
    shows(&["rollout_fault 1", r#"node_failed_timestamp_seconds{node="w1",pool="all"} "#]);
    agents[0].host.failure.lock().unwrap().take();

    agents[2].stop();
    let spec = fleet::spec("labels: {a: d}");
    coordinator.spawn_on(&spec, &["apply", "--yes", "--no-wait"]).wait().ok();
    shows(&[
        "rollout_blocked",
        r#"nodes_connected{pool="all"} 2"#,
        r#"node_offline_timestamp_seconds{node="w3","#,
    ]);
    run(Command::new("promtool").args(["check", "metrics"]), get(&url, &[]).body()).ok();
    coordinator.drover(&["rollout", "pause"]).ok();
    shows(&[r#"rollout_state{state="paused"} 1"#, "rollout_fault 0"]);
    assert!(!get(&url, &[]).body().contains("rollout_blocked"));

    // These need a real cluster, whose tests look for them.
    let is_elsewhere =
        |name: &str| ["snapshot", "drift", "kubernetes"].iter().any(|it| name.contains(it));
    let rules = std::fs::read_to_string(repository(RULES)).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|it| it.starts_with("drover_") && !is_elsewhere(it)) {
        assert!(
            all.contains(&format!("\n{name} ")) || all.contains(&format!("\n{name}{{")),
            "{name}"
        );
    }
}
