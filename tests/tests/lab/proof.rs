//! What worked on a node before a change must work after it. `harms.rs` has the settings that break each step.

use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, lab, on};
use drover_tests::{Cluster, eventually};
use serde_json::json;

use crate::{THREE, file, max_pods};

const TWO: [&str; 2] = ["n1", "n2"];
const NETWORK: &str = "/etc/cni/net.d/10-pods.conflist";

fn in_drover_system(arguments: &[&str]) {
    kubectl(&[arguments, &["--namespace", "drover-system"]].concat()).ok();
}

fn has_tried(node: &str) -> bool {
    on(node, "cat /var/lib/drover-agent/trial.json 2>/dev/null || true").contains("\"reverted\"")
}

#[test]
fn a_live_change_is_taken_back_with_the_coordinator_gone_or_the_power_cut() {
    let mut cluster = Cluster::with(&["n1"]);
    let (theirs, network) =
        (on("n1", &format!("cat {NETWORK}")), || on("n1", &format!("cat {NETWORK}")));
    let _apply = cluster.start_apply(&cluster.spec(&file(NETWORK, "{"), "healthTimeout: 10s"));
    eventually("the trial has begun", 60, || network() == "{");
    std::thread::sleep(std::time::Duration::from_secs(1));
    cluster.kill();
    eventually("the node has gone back alone", 60, || network() == theirs && kube::is_ready("n1"));
    cluster.restart();
    cluster.drover(&["rollout", "abort"]).ok();
    cluster.await_connected(&["n1"]);
    eventually("the first coordinator's pod is gone", 60, || {
        kube::get(&["pods", "--namespace", "drover-system"])["items"] == json!([])
    });

    // systemd has read this drop-in by the time that anything can put it back.
    let drop_in = file(
        "/etc/systemd/system/containerd.service.d/site.conf",
        "[Service]\nEnvironment=PATH=/none\n",
    );
    let environment = || {
        on(
            "n1",
            "tr '\\0' ' ' </proc/$(systemctl show --value -p MainPID containerd)/environ || true",
        )
    };
    let _apply = cluster.start_apply(&cluster.spec(&drop_in, ""));
    eventually("containerd runs with the candidate", 60, || environment().contains("PATH=/none"));
    on("n1", "systemctl disable --quiet drover-agent");
    lab(&["cut", "n1"]).ok();
    lab(&["boot", "n1"]).ok();
    assert!(environment().contains("PATH=/usr"), "{}", environment());
    assert!(!on("n1", "journalctl --boot --output cat _PID=1").contains("ordering cycle"));
    kube::bare_pod("new", json!({"nodeName": "n1"}));
}

#[test]
fn what_was_broken_before_allows_a_repair_and_hides_no_harm() {
    let cluster = Cluster::with(&TWO);
    // n1 is Ready, and starts no pod.
    on(
        "n1",
        &format!("sed 's/\"bridge\",/\"none\",/' {NETWORK} >/etc/cni/net.d/00-theirs.conflist"),
    );
    let spec = cluster.spec("kubelet: {config: {podPidsLimit: 1}}", "");
    cluster
        .apply(&spec)
        .exits(1)
        .says(&["n1 pod does not work before", "n2: the proof `pod` failed"]);
    assert!(TWO.iter().all(|node| kube::configz(node)["podPidsLimit"] == -1));

    let repair = file("/etc/cni/net.d/00-theirs.conflist", &on("n1", &format!("cat {NETWORK}")));
    cluster.apply(&cluster.spec(&repair, "").replace("n1, n2", "n1")).ok();
    kube::bare_pod("new", json!({"nodeName": "n1"}));
}

#[test]
fn it_runs_on_a_tainted_and_cordoned_node_under_policies_or_the_plan_says_why_not() {
    let cluster = Cluster::with(&["n1"]);
    kubectl(&["taint", "node", "n1", "theirs:NoExecute"]).ok();
    kubectl(&["cordon", "n1"]).ok();
    kubectl(&[
        "label",
        "namespace",
        "drover-system",
        "pod-security.kubernetes.io/enforce=restricted",
    ])
    .ok();
    let quota = |hard: &str| {
        in_drover_system(&["create", "quota", "test", "--hard", hard]);
        eventually("the quota is counted", 60, || {
            kube::get(&["quota", "test", "--namespace", "drover-system"])["status"]["used"]
                .is_object()
        });
    };
    quota("requests.cpu=1,requests.memory=1Gi,limits.cpu=8,limits.memory=1Gi");
    let pods = kube::watch(
        "pods --all-namespaces",
        "{.metadata.namespace} {.spec.containers[0].image} {.status.phase}",
    );
    let applied = cluster.apply(&cluster.spec(&max_pods(50), "")).ok();
    assert!(
        !applied
            .says(&["proof: connection, pod, network, dns, kubeletApi"])
            .text()
            .contains("does not work")
    );
    assert!(pods.so_far().stdout.contains("drover-system lab.invalid/sandbox:3.10 Running"));

    in_drover_system(&["delete", "quota", "test"]);
    quota("pods=0");
    cluster
        .apply(&cluster.spec(&max_pods(51), ""))
        .exits(1)
        .says(&["refuses the proof's pod", "exceeded quota"]);
    cluster.apply(&cluster.spec(&format!("labels: {{a: b}}, {}", max_pods(50)), "")).ok();
    cluster
        .apply(&cluster.spec(&max_pods(51), "proof: {skip: [pod]}"))
        .ok()
        .says(&["SKIPPED by `rollout.proof.skip`: pod, network, dns, kubeletApi"]);
    in_drover_system(&["delete", "quota", "test"]);

    // The role as it was before there was a proof.
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "create", "delete"]}]});
    in_drover_system(&[
        "patch",
        "role",
        "drover-probe",
        "--type",
        "merge",
        "--patch",
        &rules.to_string(),
    ]);
    cluster.apply(&cluster.spec(&max_pods(52), "")).exits(1).says(&["too narrow", "rbac.yaml"]);
    assert_eq!(kube::configz("n1")["maxPods"], 51);
    let own = "system:serviceaccount:drover-system:drover-coordinator";
    kube::restore_role();
    kubectl(&["auth", "can-i", "get", "nodes", "--subresource", "proxy", "--as", own]).exits(1);
    kubectl(&["auth", "can-i", "get", "pods", "--subresource", "log", "--as", own]).exits(1);
}

#[test]
fn a_full_node_is_no_canary_and_loses_no_pod_to_the_proof() {
    let cluster = Cluster::with(&TWO);
    let spec = |verbosity: u32| {
        cluster.spec(&format!("kubelet: {{args: {{max-pods: 2, v: {verbosity}}}}}"), "")
    };
    cluster.apply(&spec(1)).ok();
    // kube-proxy has the other place.
    kube::bare_pod("first", json!({"nodeName": "n1"}));
    let pods = kube::pods();
    cluster.apply(&spec(2)).ok().says(&["n2 (canary), n1", "n2 starts revision 2 as a canary"]);
    assert_eq!(kube::pods(), pods);
    kube::bare_pod("second", json!({"nodeName": "n2"}));
    cluster
        .apply(&spec(3))
        .exits(1)
        .says(&["n1 has no room for one more pod", "nothing was changed"]);
}

#[test]
fn an_outage_of_the_api_condemns_nothing_and_a_node_that_alone_falls_silent_has_failed() {
    let (cluster, proxy) = Cluster::behind_proxy(&TWO);
    let has_file = |node| lab::try_on(node, "test -e /srv/new").code == Some(0);
    // The kubelet cannot start the proof's pod until the outage has begun.
    let _hold = lab::spawn(
        "n1",
        "timeout 60 sh -c 'until test -e /srv/new; do sleep 0.01; done'; kill -STOP $(pidof kubelet)",
    );
    let apply = cluster.start_apply(&cluster.spec(&file("/srv/new", "one"), "healthTimeout: 15s"));
    eventually("the trial has begun", 60, || has_file("n1"));
    proxy.outage.set(true);
    eventually("it is taken back", 60, || !has_file("n1"));
    on("n1", "kill -CONT $(pidof kubelet)");
    proxy.outage.set(false);
    apply.wait().ok().says(&["no confirmation came"]);
    assert!(TWO.into_iter().all(has_file));

    let port = cluster.address.rsplit(':').next().unwrap();
    let _cut = lab::spawn("n1", &format!(
        "timeout 60 sh -c 'until grep -q two /srv/new; do sleep 0.01; done'
         iptables --insert OUTPUT --protocol tcp --dport {port} --jump REJECT --reject-with tcp-reset
         timeout 60 sh -c 'until grep -q one /srv/new; do sleep 0.1; done'; iptables --delete OUTPUT 1"
    ));
    cluster
        .apply(&cluster.spec(&file("/srv/new", "two"), "healthTimeout: 8s"))
        .exits(1)
        .says(&["rolled back", "n1: the proof `connection` failed"]);
    assert!(on("n1", "cat /srv/new") == "one" && !has_tried("n2"));
}

#[test]
fn a_node_on_containerd_1_6_is_a_canary_of_its_own() {
    let mut cluster = Cluster::with(&TWO);
    lab::add_with_containerd_1_6("new1", "21");
    lab(&["join", "new1"]).ok();
    let runtime =
        |node| kube::node(node)["status"]["nodeInfo"]["containerRuntimeVersion"].to_string();
    assert!(runtime("new1").contains("//1.6.") && runtime("n1").contains("//2."));
    kubectl(&["rollout", "status", "--namespace", "kube-system", "daemonset/kube-proxy"]).ok();
    lab::install_agent(&["new1"]);
    cluster.join("new1", &cluster.token(&["--node", "new1"]), "").ok();
    cluster.await_connected(&["new1"]);
    cluster.nodes.push("new1");

    let config = |comment: &str| {
        file(
            "/etc/containerd/config.toml",
            &format!("{}\n{comment}", on("n1", "cat /root/pristine/config.toml")),
        )
    };
    let applied = cluster.apply(&cluster.spec(&config("# ours"), "maxUnavailable: 3")).ok();
    let applied = applied
        .says(&["n1 (canary)", "new1 (canary)", "new1 starts revision 1 as a canary"])
        .text();
    assert!(
        applied.find("new1 has revision 1") < applied.find("n2 starts")
            && !applied.contains("does not work"),
        "{applied}"
    );

    let only_new = cluster.spec(
        &format!("{}, kubelet: {{config: {{clusterDomain: wrong.example}}}}", config("# ours")),
        "",
    );
    cluster
        .apply(&only_new.replace("n1, n2, ", ""))
        .exits(1)
        .says(&["new1: the proof `dns` failed"]);
    assert_eq!(kube::configz("new1")["clusterDomain"], "cluster.local");
}

#[test]
fn host_settings_and_labels_that_steer_soak_and_keep_the_budget() {
    let cluster = Cluster::with(&THREE);
    let agent = json!({"nodeSelector": {"agent": "yes"}});
    let daemon_set = json!({"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": kube::pod_spec(agent)}});
    kube::create(
        &json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": daemon_set}),
    );
    for label in ["agent", "node.kubernetes.io/exclude-from-external-load-balancers"] {
        let _apply =
            cluster.start_apply(&cluster.spec(&format!("labels: {{{label}: 'yes'}}"), "soak: 10m"));
        cluster.await_status(&["n1: soaks"]);
        assert_eq!(THREE.map(|node| kube::label(node, label).is_some()), [true, false, false]);
        cluster.drover(&["rollback", "--yes"]).ok();
    }

    // A cordoned node uses up the budget, so only it may change.
    kubectl(&["cordon", "n3"]).ok();
    let apply = cluster.start_apply(&cluster.spec(&file("/srv/new", "ours"), "maxUnavailable: 1"));
    cluster.await_status(&["waits for a slot", "n3 (cordoned)"]);
    assert!(TWO.iter().all(|node| lab::try_on(node, "test -e /srv/new").code == Some(1)));
    kubectl(&["uncordon", "n3"]).ok();
    apply.wait().ok();
    assert!(THREE.iter().all(|node| on(node, "cat /srv/new") == "ours"));
}

#[test]
fn the_right_to_make_a_proofs_pod_makes_no_privileged_one() {
    let _turn = Cluster::with(&[]);
    let config = format!("--kubeconfig={}", Cluster::kubeconfig().display());
    let image = format!("--image={}", kube::IMAGE);
    kubectl(&[&config, "--namespace=drover-system", "run", "root", "--privileged", &image])
        .exits(1)
        .says(&["violates PodSecurity"]);
}
