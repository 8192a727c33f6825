//! A pool whose machines the `lab` driver makes.

use std::process::Command;

use serde_json::Value;

use crate::lab::{self, MACHINES, repository};
use crate::{Cluster, eventually, kube, run};

/// The coordinator may join machines, and has these `options` too.
pub fn cluster(nodes: &[&'static str], options: &[&str]) -> Cluster {
    Cluster::custom(nodes, || {
        let role = repository("packaging/kubernetes/rbac-provision.yaml");
        run(Command::new("kubectl").args(["apply", "--filename"]).arg(role), "").ok();
        let paths = [Cluster::kubeconfig().clone(), repository("tests/lab/drivers")];
        let [kubeconfig, drivers] = paths.map(|it| it.display().to_string());
        let own = ["--kubeconfig", &kubeconfig, "--drivers", &drivers];
        own.iter().chain(options).map(|it| (*it).into()).collect()
    })
}

/// The pool `web`. Both arguments are the insides of YAML flow mappings.
pub fn spec(settings: &str, rollout: &str) -> String {
    format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: lab\nrollout: {{soak: 0s, {rollout}}}\n\
         pools:\n  - {{name: web, provision: {{ignorePreflightErrors: [all]}}, {settings}}}\n"
    )
}

pub fn of_size(size: usize, machines: &str) -> String {
    spec(&format!("size: {size}, labels: {{pool: web}}, machines: {{driver: lab, {machines}}}"), "")
}

/// The Nodes that the lab did not start with, each with whether it is Ready.
pub fn nodes() -> Vec<(String, bool)> {
    let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
    let describe = |node: &Value| {
        let conditions = node["status"]["conditions"].as_array();
        let name = node["metadata"]["name"].as_str().unwrap().to_owned();
        (name, conditions.is_some_and(|it| it.iter().any(is_ready)))
    };
    let all = kube::get(&["nodes"]);
    let all = all["items"].as_array().unwrap().iter().map(describe);
    all.filter(|it| !MACHINES.contains(&it.0.as_str())).collect()
}

/// `Some` of their names, if the added machines and Nodes are the same `count`, and all Ready.
fn exactly(count: usize) -> Option<Vec<String>> {
    let names = lab::added_machines();
    let wanted = names.iter().map(|it| (it.clone(), true));
    (names.len() == count && wanted.eq(nodes())).then_some(names)
}

#[track_caller]
pub fn assert_ready(count: usize) -> Vec<String> {
    let Some(names) = exactly(count) else {
        panic!("not {count}: machines {:?}, Nodes {:?}", lab::added_machines(), nodes())
    };
    names
}

#[track_caller]
pub fn await_ready(count: usize) -> Vec<String> {
    eventually(&format!("{count} machines are Ready"), 240, || exactly(count).is_some());
    lab::added_machines()
}

/// What a plan's list of that name holds, sorted.
pub fn planned(plan: &Value, list: &str) -> Vec<String> {
    let mut names: Vec<String> = serde_json::from_value(plan[list].clone()).unwrap();
    names.sort();
    names
}
