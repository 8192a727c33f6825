use drover_tests::kube::{self, Cordons, kubectl};
use drover_tests::lab::{self, lab, on};
use drover_tests::{Cluster, eventually, stays};

#[test]
fn labels_and_taints_change_live_and_leave_for_good() {
    let mut cluster = Cluster::with(&["n1"]);
    let (started, cordons, uid) =
        (lab::invocation("n1"), Cordons::watch(), kube::node("n1")["metadata"]["uid"].clone());
    cluster.apply(&cluster.spec("labels: {tier: a}", "")).ok();
    let settings = "labels: {tier: b, node-role.kubernetes.io/storage: true}, taints: ['dedicated=db:NoSchedule']";
    cluster.apply(&cluster.spec(settings, "")).ok().says(&["1 live"]);
    assert_eq!(kube::label("n1", "tier").unwrap(), "b");
    assert_eq!(kube::label("n1", "node-role.kubernetes.io/storage").unwrap(), "true");
    assert_eq!(kube::taints("n1"), ["dedicated=db:NoSchedule"]);
    assert_eq!(
        (lab::invocation("n1"), cordons.history(), &kube::node("n1")["metadata"]["uid"]),
        (started, vec![], &uid)
    );

    // A role label among its flags would stop the kubelet from starting.
    eventually("the kubelet's next start has the labels", 30, || {
        on("n1", "systemctl show --property ExecStart kubelet").contains("DROVER")
    });
    on("n1", "systemctl restart kubelet");
    kube::configz("n1");
    assert!(lab::runs_with("n1", "--node-labels=tier=b"));
    for bad in ["a b".to_owned(), "x".repeat(64)] {
        cluster
            .apply(&cluster.spec(&format!("labels: {{tier: {bad}}}"), ""))
            .exits(2)
            .says(&["tier"]);
    }

    cluster.restart();
    cluster.await_connected(&["n1"]);
    cluster.apply(&cluster.spec("", "")).ok();
    on("n1", "systemctl restart kubelet");
    kube::configz("n1");
    stays("they are gone", 2, || {
        kube::label("n1", "tier").is_none() && kube::taints("n1").is_empty()
    });
}

#[test]
fn a_denied_write_shows_the_apis_reason() {
    let cluster = Cluster::with(&["n1"]);
    let read_only =
        r#"[{"op": "replace", "path": "/rules/0/verbs", "value": ["get", "list", "watch"]}]"#;
    kubectl(&[
        "patch",
        "clusterrole",
        "drover-coordinator",
        "--type",
        "json",
        "--patch",
        read_only,
    ])
    .ok();
    cluster
        .apply(&cluster.spec("labels: {tier: b}", "healthTimeout: 5s"))
        .exits(1)
        .says(&["paused", "forbidden"]);
    let node = cluster.node("n1");
    assert_eq!(node["inSync"], false);
    assert!(
        node["message"].as_str().unwrap().contains("cannot patch resource \"nodes\""),
        "{node}"
    );

    kube::restore_role();
    eventually("the label arrives", 30, || kube::label("n1", "tier").is_some());
}

#[test]
fn a_write_that_loses_a_race_is_retried_and_others_entries_stay() {
    let (cluster, proxy) = Cluster::behind_proxy(&["n1"]);
    let conflicts = || kube::node_patches(Some(409));
    kubectl(&["label", "node", "n1", "team=x"]).ok();
    kubectl(&["taint", "node", "n1", "hw=bad:NoSchedule"]).ok();
    cluster.apply(&cluster.spec("", "")).ok();

    proxy.toggle_watches();
    kubectl(&["taint", "node", "n1", "storage=offline:NoSchedule"]).ok();
    let before = conflicts();
    cluster.apply(&cluster.spec("labels: {tier: a}, taints: ['ours=1:NoSchedule']", "")).ok();
    assert!(
        conflicts() > before,
        "the first write was made on stale data, and must have been refused"
    );
    proxy.toggle_watches();
    assert_eq!(
        kube::taints("n1"),
        ["hw=bad:NoSchedule", "ours=1:NoSchedule", "storage=offline:NoSchedule"]
    );

    cluster.apply(&cluster.spec("", "")).ok();
    assert_eq!(kube::taints("n1"), ["hw=bad:NoSchedule", "storage=offline:NoSchedule"]);
    assert_eq!((kube::label("n1", "team"), kube::label("n1", "tier")), (Some("x".into()), None));
}

/// As when the API's address moves to another machine: new connections work, and old ones say nothing.
#[test]
fn a_watch_that_dies_in_silence_is_replaced() {
    let (cluster, proxy) = Cluster::behind_proxy(&["n1"]);
    cluster.apply(&cluster.spec("labels: {tier: a}", "")).ok();
    proxy.toggle_watches();
    kubectl(&["label", "node", "n1", "tier-"]).ok();
    eventually("the label is put back", 60, || kube::label("n1", "tier").is_some());
    proxy.toggle_watches();
}

#[test]
fn a_taint_is_its_key_and_its_effect() {
    let cluster = Cluster::with(&["n1"]);
    kube::workload("DaemonSet", "daemon", None, kube::only_on(&["n1"]));
    let both = cluster.spec("taints: ['dedicated=db:NoSchedule', 'dedicated=db:NoExecute']", "");
    cluster.apply(&both).ok().says(&["1 drain", "removes DaemonSet pods: shop/daemon-"]);
    assert_eq!(kube::taints("n1"), ["dedicated=db:NoExecute", "dedicated=db:NoSchedule"]);

    // Putting this one back removes pods, so even the repair drains.
    let cordons = Cordons::watch();
    kubectl(&["taint", "node", "n1", "dedicated:NoExecute-"]).ok();
    eventually("it is back", 60, || kube::taints("n1").len() == 2 && !kube::is_cordoned("n1"));
    assert_eq!(cordons.history(), ["n1"]);

    cluster.apply(&cluster.spec("taints: ['dedicated=db:NoSchedule']", "")).ok().says(&["1 live"]);
    assert_eq!(kube::taints("n1"), ["dedicated=db:NoSchedule"]);
    cluster
        .apply(&cluster.spec("taints: ['app=a:NoSchedule', 'app=b:NoSchedule']", ""))
        .exits(2)
        .says(&["app"]);
}

#[test]
fn a_new_node_is_born_with_its_settings() {
    let mut cluster = Cluster::with(&[]);
    cluster.nodes = vec!["new1"];
    let settings = "labels: {tier: a}, taints: ['dedicated=db:NoExecute'], kubelet: {args: {max-pods: 33}, config: {registryBurst: 12}}";
    cluster.apply(&cluster.spec(settings, "")).ok();
    lab(&["add", "new1", "21"]).ok();
    lab::install_agent(&["new1"]);
    cluster.join("new1", &cluster.token(&[]), "").ok();
    eventually("it has its settings, with no apply", 60, || {
        cluster.node("new1")["revision"] == 1 && cluster.node("new1")["inSync"] == true
    });

    // With no coordinator, only the registration can have set them.
    cluster.kill();
    lab(&["join", "new1"]).ok();
    assert_eq!(
        (kube::label("new1", "tier"), kube::taints("new1")),
        (Some("a".into()), vec!["dedicated=db:NoExecute".into()])
    );
    assert_eq!(kube::node("new1")["status"]["capacity"]["pods"], "33");

    cluster.restart();
    cluster.await_connected(&["new1"]);
    cluster.apply(&cluster.spec("", "")).ok();
    assert_eq!((kube::label("new1", "tier"), kube::taints("new1")), (None, vec![]));
}
