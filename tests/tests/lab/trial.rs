use drover_tests::lab::{self, lab, on};
use drover_tests::{Cluster, eventually, kube};
use serde_json::json;

use crate::{FATAL, MUTE, THREE, max_pods};

/// Keeps a new kubelet from proving itself, which holds its trial open.
fn cut_off_from_the_api(node: &str) {
    on(
        node,
        "iptables --append OUTPUT --protocol tcp --dport 6443 --jump REJECT --reject-with tcp-reset",
    );
}

/// A node that is cut off could not start the pod that comes before its trial.
const WITHOUT_A_POD: &str = "proof: {skip: [pod]}";

#[test]
fn a_fatal_value_touches_only_the_canary_and_is_taken_back() {
    let cluster = Cluster::with(&THREE);
    kube::workload("DaemonSet", "resident", None, kube::only_on(&THREE));
    let (pods, others, arguments) =
        (kube::pods(), lab::invocations(&["n2", "n3"]), lab::kubelet_arguments("n1"));
    let cursor = on("n1", "journalctl --lines 0 --show-cursor --quiet").replace("-- cursor: ", "");

    let spec = cluster.spec(FATAL, "");
    cluster.apply(&spec).exits(1).says(&[
        "rolled back",
        "n1: the kubelet died",
        "192.0.2.1:10250",
        "cannot assign requested address",
    ]);
    assert_eq!(on("n1", "curl --silent http://127.0.0.1:10248/healthz"), "ok");
    assert_eq!(lab::kubelet_arguments("n1"), arguments);
    assert_eq!(lab::invocations(&["n2", "n3"]), others);
    assert_eq!(kube::pods(), pods);

    // By the node's own journal: from systemd seeing the crash to the agent seeing /healthz again.
    let journal = on("n1", &format!("journalctl --output short-unix --after-cursor '{cursor}'"));
    let time_of = |words| {
        journal
            .lines()
            .find(|line| line.contains(words))
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let down =
        time_of("on the confirmed settings") - time_of("kubelet.service: Main process exited");
    assert!((0.0..5.0).contains(&down), "the kubelet was down for {down}s");

    let canary = lab::invocation("n1");
    cluster.apply(&spec).exits(1).says(&["was rolled back as revision 1", "--retry"]);
    assert_eq!(lab::invocation("n1"), canary);
    cluster
        .spawn_on(&spec, &["apply", "--yes", "--retry"])
        .wait()
        .exits(1)
        .says(&["the kubelet died"]);
    assert_eq!(cluster.outcomes(), ["rolled-back", "rolled-back"]);
}

#[test]
fn a_failure_on_a_later_node_rolls_back_every_node_that_was_reached() {
    let cluster = Cluster::with(&THREE);
    cluster.apply(&cluster.spec(&format!("labels: {{rev: one}}, {}", max_pods(90)), "")).ok();
    // It takes the port only as the kubelet restarts, so no check can foresee it.
    let drop_in = "/run/systemd/system/kubelet.service.d/squatter.conf";
    let squat = "systemd-run --unit squatter systemd-socket-activate --listen 10299 true";
    let lines = format!("[Service]\nExecStartPre=-{squat}\nExecStartPre=sleep 1");
    lab::on(
        "n3",
        &format!("echo '{lines}' | install -D /dev/stdin {drop_in}; systemctl daemon-reload"),
    );
    let arguments = "{max-pods: 80, read-only-port: 10299}";
    let spec = cluster.spec(&format!("labels: {{rev: two}}, kubelet: {{args: {arguments}}}"), "");
    let apply = cluster.apply(&spec);
    lab::on(
        "n3",
        &format!("rm {drop_in}; systemctl daemon-reload; systemctl stop squatter || true"),
    );
    apply.exits(1).says(&["n2 has revision 2", "n3: the kubelet died"]);
    for node in THREE {
        assert_eq!(kube::configz(node)["maxPods"], 90);
        assert_eq!(kube::label(node, "rev").unwrap(), "one");
        assert_eq!(
            (&cluster.node(node)["inSync"], &cluster.node(node)["revision"]),
            (&json!(true), &json!(1))
        );
    }
}

#[test]
fn a_kubelet_that_only_answers_healthz_fails_the_gate() {
    let cluster = Cluster::with(&["n1", "n2"]);
    let (other, arguments) = (lab::invocation("n2"), lab::kubelet_arguments("n1"));
    let apply = cluster.start_apply(&cluster.spec(MUTE, "healthTimeout: 8s"));
    cluster.await_status(&["n1: waits for the new kubelet to renew its Lease"]);
    assert!(kube::is_ready("n1"), "the Node keeps its old Ready, which must not count");
    apply.wait().exits(1).says(&["rolled back", "did not renew its Lease"]);
    assert_eq!((lab::invocation("n2"), lab::kubelet_arguments("n1")), (other, arguments));
}

#[test]
fn with_the_coordinator_killed_the_node_reverts_at_its_deadline() {
    let mut cluster = Cluster::with(&["n1", "n2"]);
    cut_off_from_the_api("n1");
    let policy = format!("healthTimeout: 10s, {WITHOUT_A_POD}");
    let apply = cluster.start_apply(&cluster.spec(&max_pods(70), &policy));
    eventually("the candidate runs", 30, || lab::runs_with("n1", "--max-pods=70"));
    cluster.kill();
    on("n1", "iptables --flush OUTPUT");
    drover_tests::stays("the candidate runs until its deadline", 4, || {
        lab::runs_with("n1", "--max-pods=70")
    });
    eventually("n1 has reverted", 30, || {
        on("n1", "drover-agent status").contains("taken back: no confirmation")
    });
    assert_eq!(kube::configz("n1")["maxPods"], 110);

    cluster.restart();
    apply.wait().ok().says(&["Lost the coordinator", "Revision 1 is complete"]);
    assert_eq!(
        (&kube::configz("n1")["maxPods"], &kube::configz("n2")["maxPods"]),
        (&json!(70), &json!(70))
    );
}

#[test]
fn after_a_power_cut_in_mid_trial_the_node_boots_its_confirmed_config() {
    let cluster = Cluster::with(&["n1", "n2"]);
    cluster.apply(&cluster.spec(&max_pods(90), "")).ok();
    cut_off_from_the_api("n1");
    let candidate = "mounts: [{path: /mnt/new, tmpfs: {}}], kubelet: {args: {max-pods: 70}, config: {cpuManagerPolicy: static, reservedSystemCPUs: '0'}}";
    let apply = cluster.start_apply(&cluster.spec(candidate, WITHOUT_A_POD));
    eventually("the candidate has written its state", 60, || {
        lab::try_on("n1", "grep static /var/lib/kubelet/cpu_manager_state").code == Some(0)
    });
    // The boot alone must be the revert.
    on("n1", "systemctl disable --quiet drover-agent");
    lab(&["cut", "n1"]).ok();
    lab(&["boot", "n1"]).ok();
    let config = kube::configz("n1");
    assert_eq!((&config["maxPods"], &config["cpuManagerPolicy"]), (&json!(90), &json!("none")));
    eventually("the kubelet has got past its state file", 30, || {
        lab::try_on("n1", "grep none /var/lib/kubelet/cpu_manager_state").code == Some(0)
    });
    assert_eq!(lab::mounted("n1", "/mnt/new"), "");
    assert!(lab::runs_with("n2", "--max-pods=90"));

    on("n1", "systemctl start drover-agent");
    apply.wait().ok().says(&["went down during the trial"]);
    for node in ["n1", "n2"] {
        assert_eq!(kube::configz(node)["maxPods"], 70);
        assert!(!kube::is_cordoned(node));
    }
}
