use std::time::{Duration, Instant};

use drover_tests::kube::{self, NAMESPACE};
use drover_tests::lab::{lab, try_on};
use serde_json::json;

use crate::*;

pub fn one_apply_makes_a_cluster_that_runs_a_pod(life: &mut Life) {
    life.fleet
        .plan(&life.spec())
        .exits(1)
        .says(&["several control planes need an `endpoint` or a `vip`"]);
    life.section.extend(
        [
            ("vip", VIP),
            ("podCIDRs", "[10.244.0.0/16, 'fd00:244::/56']"),
            ("serviceCIDRs", "[10.99.0.0/16, 'fd00:99::/112']"),
            ("dnsDomain", "lab.test"),
            ("audit", "true"),
            ("authenticationWebhook", "{secret: token-review, cacheTTL: 1s}"),
            ("eventRateLimit", "true"),
            ("podSecurity", "baseline"),
            ("kubeProxy", "{args: {conntrack-max-per-core: 0}}"),
        ]
        .map(|(key, value)| (key, value.into())),
    );
    life.section.insert("etcd", format!("{{{ETCD}}}"));
    life.fleet.spawn(&["secret", "set", "token-review"], components::WEBHOOK).wait().ok();
    // c1 has someone's etcd data, and once failed to join as a worker.
    on(
        "c1",
        "mkdir -p /var/lib/etcd; echo theirs >/var/lib/etcd/db; touch /var/lib/drover-agent/joining",
    );
    life.fleet.apply(&life.spec()).exits(1).says(&[
        "/var/lib/etcd/db is left from another cluster",
        "create a cluster of",
        "join c2, c3 as control planes",
        "join w1 as workers",
    ]);
    // The same after a try of Drover's that was cut short, if someone has run kubeadm since.
    let by_hand =
        format!("kubeadm init phase control-plane scheduler --kubernetes-version {}", life.release);
    on("c1", &format!("{by_hand}; printf control-plane >/var/lib/drover-agent/joining"));
    let exists = |path: &str| try_on("c1", &format!("test -e {path}")).code == Some(0);
    eventually("that try is forgotten", 60, || !exists("/var/lib/drover-agent/joining"));
    assert_eq!(
        on("c1", &format!("cat /var/lib/etcd/db; rm {SCHEDULER} /var/lib/etcd/db")),
        "theirs"
    );

    // Its own try is taken away, and made again.
    life.section.insert("admins", "[carol]".into());
    life.fleet.spawn_on(&life.spec(), &["apply", "--yes", "--no-wait"]).wait().ok();
    eventually("kubeadm init is under way", 120, || exists(SCHEDULER));
    let ca = || try_on("c1", "cat /etc/kubernetes/pki/ca.crt").stdout;
    let first_ca = ca();
    on("c1", "systemctl kill --signal KILL drover-agent");
    eventually("it starts anew, once kubeadm has ended", 240, || {
        ![first_ca.as_str(), ""].contains(&ca().as_str())
    });
    let is_joining = |node| try_on(node, "pgrep --full '^[^ ]*kubeadm join'").code == Some(0);
    eventually("a second control plane joins", 240, || is_joining("c2") || is_joining("c3"));
    life.fleet.restart();
    life.fleet.await_connected();
    eventually("all have joined", 400, || {
        assert!(!(is_joining("c2") && is_joining("c3") && is_joining("c2")));
        try_on("w1", "test -e /etc/kubernetes/kubelet.conf").code == Some(0)
    });
    life.fleet.apply(&life.spec()).ok();
    assert_eq!(["c2", "c3", "w1"].map(|it| kubeadm_runs(it, "join")), [1; 3]);
    PLANES.into_iter().for_each(assert_etcd_is_tuned);
    life.fleet.fetch_kubeconfig();
    assert!(kubectl(&["config", "view"]).line().contains(&format!("https://{VIP}:6443")));
    let planes = kubectl(&[
        "get",
        "nodes",
        "--selector",
        "node-role.kubernetes.io/control-plane",
        "--output",
        "name",
    ]);
    assert_eq!(planes.line(), "node/c1\nnode/c2\nnode/c3");
    assert_eq!(kube::node("w1")["spec"]["podCIDRs"].as_array().unwrap().len(), 2);
    assert_eq!(kube::configz("w1")["clusterDomain"], "lab.test");

    kube::create(
        &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
    );
    eventually("pods may be made", 60, || {
        kubectl(&["get", "serviceaccount", "default"]).code == Some(0)
    });
    kube::bare_pod("first", json!({}));
    assert_eq!(kube::get(&["pod", "first"])["spec"]["nodeName"], "w1");
    kubectl(&["delete", "pod", "first"]).ok();

    kubectl(&["run", "wild", "--image", kube::IMAGE, "--privileged"])
        .exits(1)
        .says(&["violates PodSecurity"]);
    kubectl(&["auth", "can-i", "*", "*", "--as", "carol"]).ok();
    let own = "system:serviceaccount:drover-system:drover-coordinator";
    kubectl(&["auth", "can-i", "list", "secrets", "--as", own]).exits(1);
    on(holder(), "grep -q '\"username\":\"drover:admin\"' /var/log/kubernetes/audit/audit.log");
    let proxy = kubectl(&[
        "get",
        "--namespace",
        "kube-system",
        "configmap",
        "kube-proxy",
        "--output",
        "yaml",
    ]);
    assert!(proxy.line().contains("maxPerCore: 0"));

    life.await_calm();
    assert_eq!(life.fleet.plan_json(&life.spec())["hasChanges"], false);
    let moved = life.spec().replace("10.99.0.0", "10.98.0.0");
    life.fleet.plan(&moved).exits(1).says(&["`serviceCIDRs` cannot change"]);
}

pub fn the_address_outlives_its_holder(life: &mut Life) {
    let first = holder();
    lab(&["cut", first]).ok();
    let cut = Instant::now();
    assert_ne!(try_on(first, "true").code, Some(0));
    while kubectl(&["get", "namespace", NAMESPACE, "--request-timeout", "1s"]).code != Some(0) {
        assert!(cut.elapsed() < Duration::from_secs(10), "the API is still out of reach");
    }
    eprintln!("the API answered {:.1?} after the cut", cut.elapsed());

    let other = PLANES.into_iter().find(|it| *it != first).unwrap();
    eventually("a second control plane may not go", 60, || {
        let refused = life.fleet.drover(&["node", "remove", other, "--reset", "--yes"]).exits(1);
        refused.text().contains("would lose its quorum")
    });
    lab(&["boot", first]).ok();
    life.fleet.await_connected();
    eventually("its API server is back", 120, || {
        try_on(first, "curl --silent --fail --insecure https://localhost:6443/readyz").code
            == Some(0)
    });
}
