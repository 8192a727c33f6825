//! What a planner and an operator can and cannot do.

use std::sync::atomic::Ordering;

use drover_tests::fleet::{self, Agent};
use drover_tests::{Coordinator, Ran};

use crate::coordinator;

/// `own` and `other` are settings for the pools of those names.
fn spec(own: &str, other: &str) -> String {
    format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: c\nrollout: {{soak: 0s}}\ndefaults: {{labels: {{all: a}}}}\n\
         pools:\n- {{name: other, nodes: [w2], {other}}}\n- {{name: own, nodes: [w1], {own}}}\n"
    )
}

fn secret_file(name: &str) -> String {
    format!("host: {{files: [{{path: /etc/app/login, secret: {name}}}]}}")
}

fn with_user(role: &[&str], first: &str) -> (Coordinator, Vec<Agent>) {
    let coordinator = coordinator();
    let agents = fleet::start(&coordinator, 2);
    for name in ["ours", "theirs"] {
        coordinator.spawn(&["secret", "set", name], "hush").wait().ok();
    }
    coordinator.apply(first).ok();
    coordinator.drover(&[&["user", "add", "it", "--role"], role].concat()).ok();
    (coordinator, agents)
}

fn as_user(coordinator: &Coordinator, words: &[&str]) -> Ran {
    coordinator.drover(&[words, &["--config", "it.yaml"]].concat())
}

fn on_spec(coordinator: &Coordinator, spec: &str, words: &[&str]) -> Ran {
    coordinator.spawn_on(spec, &[words, &["--config", "it.yaml"]].concat()).wait()
}

fn checks(agents: &[Agent]) -> Vec<u32> {
    agents.iter().map(|it| it.host.checks.load(Ordering::SeqCst)).collect()
}

#[test]
fn a_planner_asks_no_node_and_gets_the_digest_that_apply_takes() {
    let (coordinator, agents) = with_user(&["planner"], &spec("", ""));
    let (before, changed) = (checks(&agents), spec("kubelet: {args: {max-pods: 50}}", ""));
    on_spec(&coordinator, &changed, &["plan"])
        .ok()
        .says(&["1 restart", "Left for `apply` to check"]);
    let plan = on_spec(&coordinator, &changed, &["plan", "-o", "json"]).json();
    on_spec(&coordinator, &changed, &["apply", "--yes"]).exits(1).says(&["role planner"]);
    as_user(&coordinator, &["node", "logs", "w1"]).exits(1).says(&["role planner"]);
    assert_eq!(checks(&agents), before);
    coordinator.drover(&["events"]).ok().says(&["[it] was refused: Apply", "refused: ReadJournal"]);

    // The node's check may make the change milder than the one that was reviewed, and never harsher.
    let apply =
        || coordinator.spawn_on(&changed, &["apply", "--expect", plan["digest"].as_str().unwrap()]);
    agents[0].host.findings.lock().unwrap().unforeseeable = vec!["max-pods".into()];
    let harsher = coordinator.plan(&changed).says(&["1 drain"]).stdout;
    assert!(!harsher.contains(plan["digest"].as_str().unwrap()), "{harsher}");
    apply().wait().exits(1);
    *agents[0].host.findings.lock().unwrap() =
        drover_proto::v1::CheckResult { kubelet_unchanged: true, ..Default::default() };
    apply().wait().ok().says(&["1 live"]);
}

#[test]
fn an_operator_changes_only_the_settings_of_their_own_pools() {
    let (ours, theirs) = (secret_file("ours"), secret_file("theirs"));
    let first = spec(&ours, &theirs);
    let (coordinator, agents) = with_user(&["operator", "--pool", "own"], &first);
    let before = checks(&agents);
    for (refused, words) in [
        (spec(&ours, &format!("{theirs}, labels: {{a: b}}")), "pool other"),
        (spec(&ours, &format!("{theirs}, rollout: {{canary: 0}}")), "pool other"),
        (first.replace("all: a", "all: b"), "`defaults`"),
        (first.replace("[w2]", "[]").replace("[w1]", "[w1, w2]"), "membership"),
        (spec(&format!("{ours}, match: {{names: ['*']}}"), &theirs), "membership of pool own"),
        (spec(&format!("{ours}, roles: [control-plane]"), &theirs), "the list of pools"),
        (
            spec(&format!("{ours}, rollout: {{gates: [{{http: 'http://127.0.0.1:1'}}]}}"), &theirs),
            "gates",
        ),
        (spec(&theirs, &theirs), "the secret theirs"),
        (format!("{first}maintenance: {{nodes: [w2]}}\n"), "maintenance of w2"),
        (format!("{first}maintenance: {{cidrs: [10.0.0.0/8]}}\n"), "`maintenance`"),
        (format!("{first}notify: {{secret: theirs}}\n"), "`notify`"),
    ] {
        on_spec(&coordinator, &refused, &["apply", "--yes"]).exits(1).says(&["may not", words]);
    }
    on_spec(&coordinator, &first, &["plan", "--pool", "other"]).exits(1).says(&["another pool"]);
    for command in [
        "node hold w2",
        "node logs w2",
        "rollout skip w2",
        "node reboot w2 -y",
        "node release w1 -y",
    ] {
        as_user(&coordinator, &Vec::from_iter(command.split(' '))).exits(1).says(&["may not"]);
    }
    assert_eq!(checks(&agents), before);
    coordinator.drover(&["events"]).ok().says(&["[it] was refused", "the secret theirs"]);

    // The other pool's secret has a new version, which is not the operator's to roll out.
    coordinator.spawn(&["secret", "set", "theirs"], "new").wait().ok();
    let changed = spec(&format!("{ours}, labels: {{a: b}}"), &theirs);
    on_spec(&coordinator, &changed, &["apply", "--yes"]).ok().says(&["1 node will change"]);
    assert_eq!((agents[0].label("a").unwrap(), checks(&agents)[1]), ("b".into(), before[1]));
    as_user(&coordinator, &["rollback", "--yes"]).ok();
    assert_eq!(agents[0].label("a"), None);
    coordinator.drover(&["user", "list"]).ok().says(&["operator of own"]);
}

#[test]
fn an_operator_steers_only_a_rollout_within_their_pools() {
    let (coordinator, _agents) = with_user(&["operator", "--pool", "own"], &spec("", ""));
    let slow = "labels: {all: b}, rollout: {soak: 1h}";
    coordinator.spawn_on(&spec("", slow), &["apply", "--yes", "--no-wait"]).wait().ok();
    for command in [&["rollout", "abort"][..], &["rollout", "pause"], &["rollback", "--yes"]] {
        as_user(&coordinator, command).exits(1).says(&["revision 2 changes pool other"]);
    }
    on_spec(&coordinator, &spec(slow, ""), &["apply", "--yes"]).exits(1).says(&["revision 2"]);
    coordinator.drover(&["rollback", "--yes"]).ok();

    on_spec(&coordinator, &spec(slow, ""), &["apply", "--yes", "--no-wait"]).ok();
    for command in [&["rollout", "pause"][..], &["rollout", "resume"], &["rollback", "--yes"]] {
        as_user(&coordinator, command).ok();
    }
    assert_eq!(coordinator.outcomes(), ["completed", "rolled-back", "rolled-back"]);

    // Their abort leaves the other pool its goal.
    on_spec(&coordinator, &spec(slow, ""), &["apply", "--yes", "--no-wait", "--retry"]).ok();
    as_user(&coordinator, &["rollout", "abort"]).ok();
    let mut late = Agent::new("late");
    late.host.is_blank.store(true, Ordering::SeqCst);
    fleet::RUNTIME
        .block_on(late.join(&coordinator.address, &coordinator.token(&["--pool", "other"])))
        .unwrap();
    late.start();
    drover_tests::eventually("a new machine gets its settings", 20, || late.label("all").is_some());
    coordinator.drover(&["user", "add", "b", "--role", "operator"]).exits(2).says(&["--pool"]);
    coordinator.drover(&["user", "add", "b", "--role", "operator", "--pool", "c"]).exits(1);
}
