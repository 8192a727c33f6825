use std::process::Command;

use drover_tests::fleet::{Agent, RUNTIME};
use drover_tests::kube::kubectl;
use drover_tests::lab::{self, lab, on, repository};
use drover_tests::{Cluster, eventually, kube, run};
use serde_json::json;

/// Does what a hypervisor does: hands a blank machine its user data, and switches it on.
fn first_boot(cluster: &Cluster, machine: &str, octet: &str, user_data: &str) {
    lab(&["add", machine, octet]).ok();
    let meta_data = format!("instance-id: {machine}\nlocal-hostname: {machine}\n");
    for (name, content) in [("user-data", user_data), ("meta-data", &meta_data)] {
        let file = cluster.folder.path().join(name);
        std::fs::write(&file, content).unwrap();
        let seed = format!("/var/lib/cloud/seed/nocloud/{name}");
        lab(&["copy", machine, file.to_str().unwrap(), &seed]).ok();
    }
    on(
        machine,
        "grep -qxF 'datasource_list: [ NoCloud, None ]' /etc/cloud/cloud.cfg.d/99_lab.cfg
         test ! -e /usr/bin/drover-agent; rm /etc/cloud/cloud-init.disabled",
    );
    lab(&["cut", machine]).ok();
    lab(&["boot", machine]).ok();
}

#[track_caller]
fn outcome(machine: &str) -> String {
    let mut said = String::new();
    eventually("cloud-init has ended", 180, || {
        let script = "cat /var/log/cloud-init-output.log /run/cloud-init/result.json";
        let ran = lab::try_on(machine, script);
        said = ran.text();
        ran.code == Some(0)
    });
    said
}

#[test]
fn a_blank_machine_becomes_a_configured_node_and_is_forgotten_when_it_goes() {
    let cluster = Cluster::with(&[]);
    let role = repository("packaging/kubernetes/rbac-provision.yaml");
    run(Command::new("kubectl").args(["apply", "--filename"]).arg(role), "").ok();
    let settings = "ephemeral: true, size: 1, provision: {ignorePreflightErrors: [all]},
        labels: {tier: spot}, taints: ['spot=yes:NoSchedule'], kubelet: {args: {max-pods: 33}},
        mounts: [{path: /mnt/scratch, tmpfs: {size: 8Mi}}]";
    cluster.apply(&cluster.spec(settings, "")).ok();
    cluster.await_status(&["pool workers is short"]);
    let user_data = cluster.drover(&["cloud-init", "--pool", "workers"]).ok().stdout;

    first_boot(&cluster, "new1", "21", &user_data);
    let said = outcome("new1");
    assert!(said.contains("Enrolled as new1") && said.contains(r#""errors": []"#), "{said}");
    eventually("it is a Ready Node", 120, || {
        kubectl(&["get", "node", "new1"]).code == Some(0)
            && kube::is_ready("new1")
            && cluster.node("new1")["inSync"] == true
    });
    assert_eq!(
        (kube::label("new1", "tier"), kube::taints("new1")),
        (Some("spot".into()), vec!["spot=yes:NoSchedule".into()])
    );
    assert!(lab::runs_with("new1", "--max-pods=33"));
    assert!(lab::mounted("new1", "/mnt/scratch").starts_with("tmpfs"));
    let (_, token) = user_data.split_once("DROVER_TOKEN='").unwrap();
    let token = token.split_once('\'').unwrap().0;
    let secret = token.rsplit_once('.').unwrap().1;
    let logs = on(
        "new1",
        "test ! -e /run/drover-enroll/enroll.env; cat /var/log/cloud-init*.log; journalctl",
    );
    assert!(!(logs + &cluster.log()).contains(secret));
    lab(&["delete", "new1"]).ok();

    // A Node that lasts only a moment counts as well.
    RUNTIME.block_on(Agent::new("brief").join(&cluster.address, token)).unwrap();
    kube::create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "brief"}}));
    kubectl(&["delete", "node", "brief"]).ok();

    // Meanwhile, a machine that is sent something else than the agent installs nothing.
    for kept in std::fs::read_dir(cluster.data().join("agents")).unwrap() {
        std::fs::write(kept.unwrap().path(), "#!/bin/sh\n").unwrap();
    }
    first_boot(&cluster, "new2", "22", &user_data);
    let said = outcome("new2");
    assert!(said.contains("does not have the digest"), "{said}");
    on("new2", "test ! -e /usr/bin/drover-agent");
    lab(&["delete", "new2"]).ok();

    eventually("the nodes that went are removed", 60, || cluster.json("nodes") == json!([]));
    cluster.await_status(&["pool workers is short of its size of 1: 0 enrolled"]);
}
