//! What a person on call does to one node.

use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, on};
use drover_tests::{Cluster, stays};

use crate::{file, max_pods};

const PATH: &str = "/etc/site/app.conf";

#[test]
fn an_emergency_fix_lasts_as_long_as_the_hold_with_or_without_a_coordinator() {
    let mut cluster = Cluster::with(&["n1", "n2"]);
    let spec = |cluster: &Cluster, text| {
        cluster.spec(&format!("labels: {{a: b}}, {}", file(PATH, text)), "")
    };
    let content = |node| on(node, &format!("cat {PATH}"));
    cluster.apply(&spec(&cluster, "old")).ok();
    cluster.drover(&["node", "hold", "n1"]).ok();
    kubectl(&["label", "node", "n1", "a=fix", "--overwrite"]).ok();
    cluster.kill();
    on("n2", "drover-agent hold --for 1h");
    for node in ["n1", "n2"] {
        // A new agent repairs at once.
        on(node, &format!("echo fix >{PATH}; systemctl restart drover-agent"));
        assert!(on(node, "drover-agent status").contains("Held"));
    }
    cluster.restart();
    let apply = cluster.start_apply(&spec(&cluster, "new"));
    cluster.await_status(&["2 connected", "n1: held by admin", "n2: held on the machine until"]);
    stays("the fixes stay", 3, || ["n1", "n2"].map(content) == ["fix", "fix"]);
    assert_eq!(kube::label("n1", "a").unwrap(), "fix");

    cluster.drover(&["node", "resume", "n2"]).exits(1).says(&["drover-agent resume"]);
    on("n2", "drover-agent resume");
    cluster.drover(&["node", "resume", "n1"]).ok();
    apply.wait().ok();
    assert_eq!(
        (["n1", "n2"].map(content), kube::label("n1", "a").unwrap()),
        (["new", "new"].map(Into::into), "b".into())
    );
    on("n1", "rm -rf /etc/site");
}

#[test]
fn a_node_is_looked_at_drained_resumed_and_rebooted_through_logind() {
    let mut cluster = Cluster::with(&["n1", "n2"]);
    let sysctl = "host: {sysctl: {net.ipv4.tcp_syn_retries: 5}}";
    let now = on("n1", "cat /proc/sys/net/ipv4/tcp_syn_retries");
    let plan = cluster.plan(&cluster.spec(
        &format!("{sysctl}, kubelet: {{args: {{max-pods: 50}}, config: {{clusterDomain: a.b}}}}"),
        "",
    ));
    plan.ok().says(&[
        "max-pods: 50 (now 110)",
        "a.b (now cluster.local)",
        &format!("5 (now {now})"),
    ]);
    cluster.apply(&cluster.spec(&max_pods(50), "")).ok();
    let runtime = kube::node("n1")["status"]["nodeInfo"]["containerRuntimeVersion"].clone();
    cluster.drover(&["nodes", "-o", "wide"]).ok().says(&[
        &on("n1", "uname -r"),
        runtime.as_str().unwrap(),
        "BOOTED",
    ]);
    let logs = cluster.drover(&["node", "logs", "n1", "drover-agent", "--since", "1h"]).ok().stdout;
    assert!(
        logs.rfind("trying revision 1").unwrap() < logs.rfind("revision 1 is confirmed").unwrap(),
        "{logs}"
    );
    assert_eq!(
        cluster.drover(&["node", "logs", "n1", "-n", "1"]).ok().stdout.matches("kubelet[").count(),
        1
    );
    cluster.drover(&["node", "logs", "n1", "*"]).exits(2);

    kube::workload("Deployment", "web", Some(1), kube::only_on(&["n1"]));
    let pod = format!("evicts: shop/{}", kube::pods().keys().next().unwrap());
    cluster.drover(&["node", "reboot", "n1"]).exits(2).says(&[
        "Cluster lab",
        "reboot: n1",
        &pod,
        "--yes",
    ]);
    cluster
        .drover(&["node", "release", "n1"])
        .exits(2)
        .says(&["- kubelet.args.max-pods: 50", "--yes"]);
    cluster
        .drover(&["node", "drain", "n1", "--reason", "a new fan", "--yes"])
        .ok()
        .says(&[&pod, "Drained n1"]);
    cluster.restart();
    cluster.await_connected(&["n1", "n2"]);
    cluster.apply(&cluster.spec(&max_pods(60), "")).ok();
    cluster.await_status(&["n1: drained by admin", "a new fan"]);
    assert!(kube::is_cordoned("n1") && lab::runs_with("n1", "--max-pods=50"));
    assert!(kube::pods().values().all(|it| it.contains("Pending")));
    cluster.drover(&["node", "resume", "n1"]).ok();
    cluster.drover(&["rollout", "wait"]).ok();
    assert!(!kube::is_cordoned("n1") && lab::runs_with("n1", "--max-pods=60"));

    // It holds logind's lock as a kubelet with a `shutdownGracePeriod` does, and is told only by logind.
    let wait = "until busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager PreparingForShutdown | grep -q true; do sleep 0.2; done; touch /root/was-told";
    on(
        "n2",
        &format!(
            "rm -f /root/was-told
         systemd-run --quiet systemd-inhibit --what shutdown --mode delay sh -c '{wait}'"
        ),
    );
    let booted = cluster.node("n2")["facts"]["booted"].as_i64();
    cluster.drover(&["node", "reboot", "n2", "--yes"]).ok();
    on("n2", "rm /root/was-told");
    assert!(cluster.node("n2")["facts"]["booted"].as_i64() > booted);
}
