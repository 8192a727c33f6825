//! The wrong cluster, an old copy of the spec, and changes that a plan must not hide.

use std::path::Path;
use std::process::Command;

use drover_tests::{Coordinator, Ran, binary, fleet, run};

use crate::coordinator;

fn spec(name: &str, rest: &str) -> String {
    format!("apiVersion: drover/v1\nkind: Cluster\nname: {name}\n{rest}\n")
}

fn sized(size: u32) -> String {
    spec("prod", &format!("pools: [{{name: a, size: {size}, match: {{names: ['w*']}}}}]"))
}

/// Runs a command on the `cluster.yaml` in `folder`.
fn as_user(coordinator: &Coordinator, user: &str, folder: &Path, words: &[&str]) -> Ran {
    let mut command = Command::new(binary("drover"));
    command.env("DROVER_CONFIG", coordinator.data().join("admin.yaml")).env("SUDO_USER", user);
    run(command.args(words).arg("-f").arg(folder.join("cluster.yaml")), "")
}

fn git(folder: &Path, words: &[&str]) -> String {
    let mut git = Command::new("git");
    git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]);
    git.env("GIT_CONFIG_GLOBAL", "/dev/null");
    // In one second, so that only their ancestry tells the commits apart.
    git.env("GIT_COMMITTER_DATE", "2026-01-01T00:00:00Z");
    run(git.current_dir(folder).args(words), "").line()
}

fn commit(folder: &Path, spec: &str) -> String {
    std::fs::write(folder.join("cluster.yaml"), spec).unwrap();
    git(folder, &["add", "."]);
    git(folder, &["commit", "--message", "a change"]);
    git(folder, &["rev-parse", "HEAD"])
}

#[test]
fn a_spec_for_another_cluster_is_refused_until_the_cluster_is_renamed() {
    let mut coordinator = coordinator();
    let [prod, staging] = ["prod", "staging"].map(|it| spec(it, "pools: [{name: a}]"));
    coordinator.apply(&prod).ok().says(&["Cluster prod"]);
    coordinator.plan(&staging).exits(1).says(&["for the cluster staging", "is prod"]);
    coordinator.apply(&staging).exits(1).says(&["drover rename staging"]);
    assert_eq!(coordinator.outcomes(), ["completed"]);

    coordinator.spawn_on(&sized(1), &["apply"]).wait().exits(2).says(&["to the cluster prod?"]);
    coordinator.drover(&["user", "revoke", "a"]).exits(2).says(&["Cluster prod: Revoke"]);
    coordinator.drover(&["rename", "no good", "--yes"]).exits(2);
    coordinator.drover(&["rename", "staging", "--yes"]).ok();
    coordinator.restart();
    coordinator.apply(&prod).exits(1).says(&["for the cluster prod"]);
    coordinator.apply(&staging).ok().says(&["Cluster staging"]);
    coordinator.drover(&["rollback", "1", "--yes"]).ok();
    assert_eq!(coordinator.json("status")["cluster"], "staging");
}

#[test]
fn an_old_copy_does_not_undo_someone_elses_revision() {
    let (coordinator, folder) = (coordinator(), tempfile::tempdir().unwrap());
    let apply = |user: &str, size: u32, options: &[&str]| {
        std::fs::write(folder.path().join("cluster.yaml"), sized(size)).unwrap();
        as_user(&coordinator, user, folder.path(), &[&["apply", "--yes"], options].concat())
    };
    apply("day", 1, &[]).ok();
    apply("night", 2, &["-m", "one more\nfor the sale"]).ok();
    apply("day", 1, &[]).exits(1).says(&["equals revision 1", "revision 2, which admin (night)"]);
    as_user(&coordinator, "day", folder.path(), &["plan"]).exits(1);
    assert_eq!(coordinator.outcomes().len(), 2);
    assert_eq!(coordinator.json("history")[1]["note"], "one more for the sale");
    apply("day", 1, &["--overwrite"]).ok();
    // Going back on one's own change needs no flag.
    apply("day", 2, &[]).ok();
}

#[test]
fn an_older_commit_is_refused_and_a_revert_is_not() {
    let (coordinator, folder) = (coordinator(), tempfile::tempdir().unwrap());
    let folder = folder.path();
    let apply = |user: &str| as_user(&coordinator, user, folder, &["apply", "--yes"]);
    git(folder, &["init"]);
    let first = commit(folder, &sized(1));
    apply("ci").ok();
    let second = commit(folder, &sized(2));
    apply("ci").ok();
    coordinator.drover(&["history", "2"]).ok().says(&[&second]);

    git(folder, &["checkout", &first]);
    std::fs::write(folder.join("cluster.yaml"), sized(3)).unwrap();
    apply("ci").exits(1).says(&[&first[..12], "older than", &second[..12]]);

    commit(folder, &sized(3));
    apply("day").exits(1).says(&["a branch that lacks", &second[..12]]);

    git(folder, &["checkout", "--force", &second]);
    let revert = commit(folder, &sized(1));
    apply("day").ok();
    std::fs::write(folder.join("cluster.yaml"), sized(4)).unwrap();
    apply("day").ok();
    assert_eq!(coordinator.json("history")[3]["commit"], format!("{revert}-modified"));
    // That fix is in no commit, so a later one does not know of it.
    commit(folder, &sized(2));
    apply("ci").exits(1).says(&["equals revision 2"]);
}

#[test]
fn an_old_copy_is_known_after_a_secret_has_changed() {
    let (coordinator, folder) = (coordinator(), tempfile::tempdir().unwrap());
    let set_secret = |value| coordinator.spawn(&["secret", "set", "key"], value).wait().ok();
    let apply = |user: &str, size: u32| {
        let spec = sized(size) + "defaults: {host: {files: [{path: /etc/key, secret: key}]}}";
        std::fs::write(folder.path().join("cluster.yaml"), spec).unwrap();
        as_user(&coordinator, user, folder.path(), &["apply", "--yes"])
    };
    set_secret("one");
    apply("day", 1).ok().says(&["+ pools.a.host.files./etc/key"]);
    apply("night", 2).ok();
    set_secret("two");
    apply("day", 1).exits(1).says(&["equals revision 1"]);
    apply("day", 2).ok();
}

#[test]
fn the_plan_shows_policies_pools_members_and_the_rollout_that_it_ends() {
    let coordinator = coordinator();
    let _agents = fleet::start(&coordinator, 2);
    let names: Vec<_> = coordinator
        .json("nodes")
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap().to_owned())
        .collect();
    let before = "rollout: {soak: 1h}\ndefaults: {host: {sysctl: {vm.swappiness: 1}}}\n\
                  pools: [{name: a, match: {names: ['w*']}}, {name: old}]";
    let apply = ["apply", "--yes", "--no-wait", "-m", "less swap"];
    coordinator.spawn_on(&spec("prod", before), &apply).wait().ok();

    let after = format!(
        "rollout: {{soak: 1h, maxUnavailable: 100%}}\nmaintenance: {{cidrs: [192.0.2.0/24]}}\n\
         pools: [{{name: a, match: {{names: ['w*']}}}}, {{name: b, nodes: [{}], rollout: {{canary: 2}}}}]",
        names[1]
    );
    let plan = coordinator.plan(&spec("prod", &after)).says(&[
        "SUPERSEDES revision 1 by admin",
        "which is running: less swap",
        "~ rollout.maxUnavailable: 10% -> 100%",
        "~ pools.b.rollout.canary: 1 -> 2",
        "+ pools.b: worker",
        "- pools.old: worker",
        "+ maintenance.cidrs: 192.0.2.0/24",
        &format!("~ the pool of {}: a -> b", names[1]),
    ]);
    assert!(!plan.stdout.contains(&format!("pool of {}", names[0])), "{}", plan.stdout);
    assert!(plan.stdout.lines().last().unwrap().starts_with("Total: "), "{}", plan.stdout);
}

#[test]
fn a_file_is_shown_as_a_diff_that_cannot_break_out_of_its_markdown() {
    let coordinator = coordinator();
    let _agents = fleet::start(&coordinator, 2);
    let with_file = |text: &str| {
        fleet::spec(&format!("host: {{files: [{{path: /etc/motd, content: {text:?}}}]}}"))
    };
    coordinator.apply(&with_file("one\n```\ntwo\n")).ok();
    let plan =
        coordinator.spawn_on(&with_file("one\n```\nthree\n"), &["plan", "-o", "markdown"]).wait();
    let page =
        plan.ok().says(&["for `fleet`: changes", "-two\n", "+three\n", "\n````text\n"]).stdout;
    assert!(page.ends_with("\n````\n") && page.matches("+three").count() == 1, "{page}");
    let hidden = coordinator.plan(&with_file("kind: Secret\ndata: hush\n")).ok().says(&["hidden"]);
    assert!(!hidden.text().contains("hush"), "{}", hidden.text());
    coordinator.drover(&["status", "-o", "markdown"]).exits(2);
}

#[test]
fn a_label_is_said_to_go_everywhere_at_once_and_a_rollback_shows_what_it_took_back() {
    let coordinator = coordinator();
    let _agents = fleet::start(&coordinator, 2);
    coordinator.apply(&fleet::spec("labels: {a: b}")).ok().says(&["then all at once"]);
    let host = fleet::spec("host: {sysctl: {vm.swappiness: 1}}");
    coordinator.apply(&host).ok().says(&["at most 2 unavailable"]);
    coordinator.drover(&["rollback", "--yes"]).ok();
    coordinator.drover(&["history", "3"]).ok().says(&["--- 2/", "-pools:", "vm.swappiness"]);
}

#[test]
fn a_table_fits_a_terminal_and_keeps_its_rows_whole_in_a_pipe() {
    let coordinator = coordinator();
    let note = "a reason that goes on ".repeat(8);
    coordinator.spawn_on(&sized(1), &["apply", "--yes", "-m", &note]).wait().ok();
    coordinator.drover(&["history"]).ok().says(&[note.trim()]);
    let mut terminal = Command::new("script");
    terminal.args([
        "--quiet",
        "--return",
        "--command",
        "stty cols 100 rows 40; \"$DROVER\" history",
        "/dev/null",
    ]);
    terminal
        .env("DROVER", binary("drover"))
        .env("DROVER_CONFIG", coordinator.data().join("admin.yaml"));
    let shown = run(&mut terminal, "").ok().says(&["REVISION", "reason"]).stdout;
    assert!(shown.lines().all(|it| it.trim_end().len() <= 100), "{shown}");
}

#[test]
fn version_and_completion_work_with_no_coordinator() {
    let mut coordinator = coordinator();
    assert_eq!(coordinator.json("version")["coordinator"], env!("CARGO_PKG_VERSION"));
    coordinator.kill();
    coordinator.drover(&["version"]).ok().says(&[env!("CARGO_PKG_VERSION"), "coordinator unknown"]);
    let script = coordinator.drover(&["completion", "bash"]).line();
    let complete =
        "COMP_WORDS=(drover rollb); COMP_CWORD=1; _drover drover rollb drover; echo \"$COMPREPLY\"";
    assert_eq!(run(&mut Command::new("bash"), &format!("{script}\n{complete}")).line(), "rollback");
}
