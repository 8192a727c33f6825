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
    let three = |tier| ["w1", "w2", "w3"].map(|it| pool(it, it, it, tier, "")).concat();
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
    let two = |tier| {
        pool("a", "a", "w1", tier, "")
            + &pool("b", "b", r#"w2", "w3"#, tier, "timeouts {\n update = \"1m\"\n}")
    };
    module.write(&two("a")).apply();
    agents[2].stop();
    module.write(&two("b")).apply();
    assert_eq!(tiers(&agents), "b b a");
}

#[test]
fn a_pool_of_a_spec_is_imported_with_no_change() {
    let (coordinator, agents) = start(1);
    coordinator
        .apply(&spec("{name: old, nodes: [w1], labels: {tier: a}, rollout: {maxUnavailable: 2}}"))
        .ok();
    let module = Module::new("tofu", &coordinator);
    let old =
        |tier| pool("old", "old", "w1", tier, "settings = { rollout = { maxUnavailable = 2 } }");
    module.write(&old("a")).run(&["import", "drover_node_pool.old", "old"]).ok();
    module.plan().ok();
    module.apply();
    coordinator.apply(&spec("")).ok();
    assert_eq!(tiers(&agents), "a");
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
