//! Who owns a pool. The tools and the coordinator are real, and the hosts are not.

use std::sync::atomic::Ordering::SeqCst;

use drover_tests::Coordinator;
use drover_tests::fleet::{self, Agent};
use drover_tests::terraform::Module;

pub fn start(size: usize) -> (Coordinator, Vec<Agent>) {
    let coordinator = Coordinator::start("127.0.0.1", &[]);
    let agents = fleet::start(&coordinator, size);
    (coordinator, agents)
}

/// The resource `label`, whose node gets `tier`.
pub fn pool(label: &str, name: &str, node: &str, tier: &str, more: &str) -> String {
    format!(
        "resource \"drover_node_pool\" \"{label}\" {{\n name = \"{name}\"\n nodes = [\"{node}\"]\n labels = {{ tier = \"{tier}\" }}\n {more}\n}}\n"
    )
}

fn tiers(agents: &[Agent]) -> String {
    Vec::from_iter(agents.iter().map(|it| it.label("tier").unwrap_or("-".into()))).join(" ")
}

fn spec(pools: &str) -> String {
    format!("apiVersion: drover/v1\nkind: Cluster\nname: fleet\npools: [{pools}]\n")
}

#[test]
fn pools_of_one_run_and_of_other_owners_keep_each_other() {
    let (coordinator, agents) = start(4);
    let module = Module::new("terraform", &coordinator);
    // Long enough for the next pool's apply to arrive while a rollout is open.
    let soak = r#"settings = { rollout = { soak = "3s" } }"#;
    let three = |tier| ["w1", "w2", "w3"].map(|it| pool(it, it, it, tier, soak)).concat();
    module.write(&three("a")).apply();
    module.write(&three("b")).apply();
    assert_eq!(coordinator.outcomes(), ["completed"; 6]);

    coordinator.apply(&spec("{name: own, nodes: [w4], labels: {tier: c}}")).ok();
    assert_eq!(tiers(&agents), "b b b c");
    module.plan().ok();
    coordinator.apply(&spec("{name: w1, nodes: [w1]}")).exits(1).says(&["Terraform owns pool w1"]);
    module
        .write(&(three("b") + &pool("own", "own", "w4", "d", "")))
        .plan()
        .exits(1)
        .says(&["import it"]);
    let rival = Module::new("tofu", &coordinator);
    rival
        .write(&pool("w1", "w1", "w1", "e", ""))
        .plan()
        .exits(1)
        .says(&["another Terraform resource"]);

    let yaml = spec("{name: own, nodes: [w4], labels: {tier: f}}");
    rival
        .write(&format!("resource \"drover_cluster\" \"all\" {{\n yaml = <<END\n{yaml}END\n}}"))
        .apply();
    assert_eq!(tiers(&agents), "b b b f");
    module.write(&three("g")).apply();
    rival.plan().ok();

    module.run(&["destroy", "-auto-approve"]).ok();
    rival.apply();
    rival.run(&["destroy", "-auto-approve"]).ok();
    coordinator.apply(&spec("{name: w1, nodes: [w1], labels: {tier: h}}")).ok();
    assert_eq!(tiers(&agents), "h g g f");
}

#[test]
fn a_node_that_is_down_leaves_no_change_behind() {
    let (coordinator, mut agents) = start(3);
    let module = Module::new("tofu", &coordinator);
    let two = |tier| pool("a", "a", "w1", tier, "") + &pool("b", "b", r#"w2", "w3"#, tier, "");
    module.write(&two("a")).apply();
    agents[2].stop();
    let applying = module.write(&two("b")).spawn(&["apply", "-auto-approve"]);
    coordinator.await_status(&["drover rollout skip w3"]);
    coordinator.drover(&["rollout", "skip", "w3"]).ok();
    applying.wait().ok();
    module.plan().ok();
    assert_eq!(tiers(&agents), "b b a");
    agents[2].start();
    drover_tests::eventually("it catches up", 60, || tiers(&agents) == "b b b");
}

#[test]
fn a_pool_of_a_spec_is_imported_with_no_change_to_its_nodes() {
    let (coordinator, agents) = start(1);
    coordinator
        .apply(&spec("{name: old, nodes: [w1], labels: {tier: a}, rollout: {maxUnavailable: 2}}"))
        .ok();
    let module = Module::new("tofu", &coordinator);
    let old =
        |tier| pool("old", "old", "w1", tier, "settings = { rollout = { maxUnavailable = 2 } }");
    module.write(&old("a")).run(&["import", "drover_node_pool.old", "old"]).ok();
    module.apply().says(&["Terraform takes pool old over"]);
    assert_eq!(coordinator.outcomes(), ["completed"]);
    coordinator.apply(&spec("")).ok();
    assert_eq!(coordinator.node("w1")["pool"], "old");
    module.write(&old("b")).apply();
    assert_eq!(tiers(&agents), "b");
}

#[test]
fn another_label_or_name_touches_no_node_and_ends_only_its_own_claim() {
    let (coordinator, agents) = start(2);
    let module = Module::new("terraform", &coordinator);
    module.write(&pool("before", "web", "w1", "a", "")).apply();
    let trials = agents[0].host.trials.load(SeqCst);
    module.write(&pool("after", "web", "w1", "a", "")).apply();
    module.run(&["apply", "-auto-approve", "-replace", "drover_node_pool.after"]).ok();
    coordinator.apply(&spec("{name: web}")).exits(1).says(&["Terraform owns pool web"]);

    module
        .write(&pool("after", "api", "w2", "b", ""))
        .apply()
        .says(&["The machines of web keep running"]);
    assert_eq!((tiers(&agents), agents[0].host.trials.load(SeqCst)), ("a b".into(), trials));
}

#[test]
fn a_pool_that_starts_late_waits_for_the_one_on_trial() {
    let (coordinator, agents) = start(2);
    let module = Module::new("terraform", &coordinator);
    let slow = "resource \"terraform_data\" \"slow\" {\n provisioner \"local-exec\" { command = \"sleep 3\" }\n}\n";
    let restarts = "kubelet_args = { max-pods = \"50\" }";
    let late = pool("b", "b", "w2", "b", "depends_on = [terraform_data.slow]");
    module.write(&(pool("a", "a", "w1", "a", restarts) + slow + &late)).apply();
    assert_eq!(tiers(&agents), "a b");
}

#[test]
fn claims_are_true_after_a_rollback() {
    let (coordinator, agents) = start(2);
    let module = Module::new("tofu", &coordinator);
    let fail = |why: Option<&str>| *agents[0].host.failure.lock().unwrap() = why.map(Into::into);
    module.write(&pool("a", "a", "w1", "a", "")).apply();
    module.run(&["destroy", "-auto-approve"]).ok();
    fail(Some("no"));
    module.write(&pool("a", "a", "w1", "bad", "")).try_apply().exits(1);
    fail(None);
    module.write(&pool("a", "a", "w1", "b", "")).apply();
    module.run(&["destroy", "-auto-approve"]).ok();

    let cluster = |tier: &str, more: &str| {
        let yaml = spec(&format!("{{name: a, nodes: [w1], labels: {{tier: {tier}}}}}, {more}"));
        format!("resource \"drover_cluster\" \"all\" {{\n yaml = <<END\n{yaml}END\n}}")
    };
    module.write(&cluster("b", "{name: dropped, nodes: [w2]}")).apply();
    fail(Some("no"));
    module.write(&cluster("worse", "")).try_apply().exits(1);
    fail(None);
    module.write(&cluster("c", "")).apply();
    assert_ne!(coordinator.node("w2")["pool"], "dropped");
}

#[test]
fn after_a_restore_an_apply_has_the_nodes_managed_again() {
    let (mut coordinator, agents) = start(2);
    let module = Module::new("tofu", &coordinator);
    module.write(&(pool("a", "a", "w1", "a", "") + &pool("b", "b", "w2", "b", ""))).apply();
    let phases = |it: &Coordinator| ["w1", "w2"].map(|name| it.node(name)["phase"].clone());
    let managed = phases(&coordinator);
    coordinator.drover(&["backup", "backup"]).ok();
    coordinator.restore("backup");
    drover_tests::eventually("they are back", 60, || {
        coordinator.json("status")["connected"] == agents.len()
    });
    assert_ne!(phases(&coordinator), managed);
    module.plan().exits(2);
    module.apply();
    assert_eq!(phases(&coordinator), managed);
}

#[test]
fn a_secret_outlives_a_new_label() {
    let (coordinator, _) = start(1);
    let module = Module::new("tofu", &coordinator);
    for label in ["first", "second", "third"] {
        let secret = format!(
            "resource \"drover_secret\" \"{label}\" {{\n name = \"login\"\n value_wo = \"v\"\n}}"
        );
        module.write(&secret).apply();
        coordinator.drover(&["secret", "list"]).ok().says(&["login"]);
    }
}
