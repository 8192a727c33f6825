//! Contexts, selectors, the doctor, diffs, and the CI job from `examples/`.

use std::process::Command;
use std::sync::atomic::Ordering;

use drover_tests::lab::repository;
use drover_tests::{Background, binary, eventually, fleet, run};
use serde_json::Value;

use crate::coordinator;

#[test]
fn a_command_goes_to_the_context_that_was_asked_for_or_nowhere() {
    let (home, [one, two]) = (tempfile::tempdir().unwrap(), [coordinator(), coordinator()]);
    let [first, second] = [&one, &two].map(|it| it.data().join("admin.yaml").display().to_string());
    one.apply(&fleet::spec("").replace("fleet", "uno")).ok();
    two.apply(&fleet::spec("").replace("fleet", "due")).ok();
    let with = |variable: Option<&str>, line: &str| {
        let mut command = Command::new(binary("drover"));
        command.env("XDG_CONFIG_HOME", home.path()).env_remove("DROVER_CONFIG");
        run(command.envs(variable.map(|it| ("DROVER_CONFIG", it))).args(line.split(' ')), "")
    };
    let drover = |line: &str| with(None, line);
    drover("status").exits(2).says(&["drover context add"]);
    drover(&format!("context add a {first}")).ok();
    drover(&format!("context add b {second}")).ok();
    drover(&format!("context add a {second}")).exits(2);
    drover(&format!("context add ../c {second}")).exits(2);
    drover("status").ok().says(&["uno"]);
    drover("context use c").exits(2);
    drover("context use b").ok();
    drover("status").ok().says(&["due"]);
    assert_eq!(drover("context list -o json").json()[1]["current"], true);
    with(Some(&first), "status").ok().says(&["uno"]);
    with(Some(&second), "status --context a").ok().says(&["uno"]);
    drover(&format!("status --context a --config {second}")).exits(2);
    drover("context remove b --yes").ok();
    drover("status").exits(2).says(&["no context b"]);
}

#[test]
fn a_command_that_reconnects_stays_with_its_cluster() {
    let (home, [mut one, two]) = (tempfile::tempdir().unwrap(), [coordinator(), coordinator()]);
    let drover = |line: &str| {
        let mut command = Command::new(binary("drover"));
        command.env("XDG_CONFIG_HOME", home.path()).env_remove("DROVER_CONFIG");
        Background::start(command.args(line.split(' ')), "")
    };
    for (name, it) in [("a", &one), ("b", &two)] {
        let config = it.data().join("admin.yaml");
        drover(&format!("context add {name} {}", config.display())).wait().ok();
    }
    two.apply(&fleet::spec("")).ok();
    fleet::start(&one, 1)[0].stop();
    one.spawn_on(&fleet::spec("labels: {a: b}"), &["apply", "--yes", "--no-wait"]).wait().ok();
    let waiting = drover("rollout wait");
    eventually("it follows the rollout", 30, || waiting.so_far().text().contains("w1"));
    drover("context use b").wait().ok();
    one.kill();
    one.restart();
    one.drover(&["rollout", "abort"]).ok();
    waiting.wait().exits(1).says(&["aborted"]);
}

#[test]
fn a_viewer_sees_no_manifest_in_a_diff_and_nobody_sees_a_secret() {
    let coordinator = coordinator();
    let spec = fleet::spec("")
        + "x-a: '{apiVersion: v1, kind: Pod, env: plain}'\nx-b: '{kind: Secret, data: hush}'\n";
    coordinator.apply(&spec).ok();
    coordinator.drover(&["user", "add", "guest", "--role", "viewer"]).ok();
    let seen = |more: &[&str]| {
        let text = coordinator.drover(&[&["history", "1"], more].concat()).ok().text();
        ["pools", "plain", "hush"].map(|it| text.contains(it))
    };
    assert_eq!(seen(&[]), [true, true, false]);
    assert_eq!(seen(&["--config", "guest.yaml"]), [true, false, false]);
}

#[test]
fn nodes_are_selected_by_label_and_a_revision_shows_what_it_changed() {
    let coordinator = coordinator();
    let _agents = fleet::start(&coordinator, 2);
    coordinator.apply(&fleet::spec("labels: {a: b}")).ok();
    coordinator.apply(&fleet::spec("labels: {a: b}, nodes: [{name: w2, labels: {a: c}}]")).ok();
    let selected = coordinator.drover(&["nodes", "-l", "a,a notin (b)", "-o", "json"]).json();
    assert_eq!(Vec::from_iter(selected.as_array().unwrap().iter().map(|it| &it["name"])), ["w2"]);
    coordinator.drover(&["nodes", "-l", "a in b"]).exits(2).says(&["not a label selector"]);
    coordinator.drover(&["history", "2"]).ok().says(&[
        "--- 1/cluster.yaml",
        "\n-pools",
        "\n+pools",
        "w2",
    ]);
    coordinator.drover(&["history", "3"]).exits(2);
}

#[test]
fn the_doctor_names_what_is_wrong_and_its_fix() {
    let mut coordinator = coordinator();
    let mut agents = fleet::start(&coordinator, 2);
    coordinator.drover(&["doctor"]).ok().says(&["2 agree", "make-kubeconfig"]);
    agents[0].host.clock_error_ms.store(-90_500, Ordering::SeqCst);
    agents[1].stop();
    eventually("it is missed", 30, || coordinator.node("w2")["connected"] == false);
    coordinator.drover(&["doctor"]).exits(1).says(&[
        "w1 is 1m 30s behind",
        "set-ntp",
        "offline: w2",
    ]);
    coordinator.kill();
    coordinator.drover(&["doctor"]).exits(1).says(&["cannot reach", "systemctl status"]);
    coordinator.drover(&["doctor", "--config", "none"]).exits(1).says(&["cannot read none"]);
}

#[test]
fn the_example_job_plans_as_a_planner_and_applies_the_reviewed_digest() {
    let coordinator = coordinator();
    let agents = fleet::start(&coordinator, 1);
    let (folder, example) =
        (coordinator.folder.path(), repository("examples/ci/github-actions.yaml"));
    let workflow: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(example).unwrap()).unwrap();
    for (user, role) in [("plan", "planner"), ("apply", "admin")] {
        coordinator.drover(&["user", "add", user, "--role", role, "--ttl", "1y"]).ok();
    }
    let job = |name: &str, spec: &str| {
        let output = std::fs::read_to_string(folder.join("output")).unwrap_or_default();
        std::fs::write(folder.join("cluster.yaml"), spec).unwrap();
        let path = format!(
            "{}:{}",
            binary("drover").parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut bash = Command::new("bash");
        bash.args([
            "-eo",
            "pipefail",
            "-c",
            workflow["jobs"][name]["steps"][1]["run"].as_str().unwrap(),
        ]);
        bash.env(
            "CREDENTIALS",
            std::fs::read_to_string(folder.join(format!("{name}.yaml"))).unwrap(),
        );
        bash.env("DIGEST", output.trim().trim_start_matches("digest="))
            .env("GITHUB_OUTPUT", "output");
        run(
            bash.current_dir(folder)
                .env("PATH", path)
                .env("RUNNER_TEMP", folder)
                .env("GITHUB_STEP_SUMMARY", "summary"),
            "",
        )
    };
    let spec = fleet::spec("labels: {a: b}");
    job("plan", &spec).ok();
    assert!(
        std::fs::read_to_string(folder.join("summary")).unwrap().contains("1 node will change")
    );
    assert_eq!(agents[0].label("a"), None);
    job("plan", "kind: Pod").exits(2);
    assert_eq!(agents[0].host.checks.load(Ordering::SeqCst), 0);
    job("apply", &fleet::spec("labels: {a: c}")).exits(1).says(&["not the plan that was reviewed"]);
    job("apply", &spec).ok();
    assert_eq!(agents[0].label("a").unwrap(), "b");
}
