//! A real bad change, as the dashboard, the Node's Events, the metrics and the doctor show it.

use drover_tests::kube::{self, kubectl};
use drover_tests::lab::on;
use drover_tests::web::{Browser, Dashboard, get};
use drover_tests::{Cluster, eventually};
use serde_json::json;

const SPEC: &str = "\
apiVersion: drover/v1
kind: Cluster
name: lab
rollout: {soak: 0s, maxUnavailable: 100%}
pools:
  - name: control
    roles: [control-plane, etcd]
    nodes: [cp]
  - name: workers
    nodes:
      - {name: n1, labels: {topology.kubernetes.io/zone: zone-a}}
      - {name: n2, labels: {topology.kubernetes.io/zone: zone-a}}
      - {name: n3, labels: {topology.kubernetes.io/zone: zone-a}}
      - {name: n4, labels: {topology.kubernetes.io/zone: zone-b}}
      - {name: n5, labels: {topology.kubernetes.io/zone: zone-b}}
    mounts:
      - {path: /mnt/scratch, tmpfs: {size: 64Mi}}
";

#[test]
fn a_rollout_is_watched_through_to_its_rollback() {
    let cluster = Cluster::custom(&["cp", "n1", "n2", "n3", "n4", "n5"], || {
        ["--metrics-listen", "127.0.0.1:0", "--kubeconfig", Cluster::kubeconfig().to_str().unwrap()]
            .map(Into::into)
            .into()
    });
    kubectl(&["delete", "events", "--all", "--namespace", "default", "--wait=false"]).ok();
    let (dashboard, browser) = (Dashboard::start(&cluster, &[]), Browser::start());
    browser.open(&dashboard.link());
    cluster.apply(SPEC).ok();
    browser.await_text("main", &["Revision 1", "completed", "6 settled", "zone-b"]);
    browser.await_text("header", &["lab"]);

    // The canary's kubelet runs and cannot reach the API, so the trial lasts until its timeout.
    let bad = format!("{SPEC}    {}\n", crate::MUTE)
        .replace("maxUnavailable: 100%", "healthTimeout: 15s");
    let apply = cluster.start_apply(&bad);
    browser
        .await_text("main", &["Revision 2", "running", "1 changing", "4 waiting", "n1: waits for"]);
    browser.photograph("six-fleet");
    browser.await_text("#rollout", &["rolled-back", "Because", "n1"]);
    apply.wait().exits(1);
    browser.await_text("#nodes", &["6 settled"]);
    browser.prefer("dark");
    browser.photograph("six-fleet-dark");
    browser.prefer("light");
    for (page, words) in [
        ("node?id=n1", &["/mnt/scratch", "cluster.yaml:17", "keeps its previous settings"][..]),
        ("history", &["rolled-back", "completed"]),
        ("revision?id=2", &["+    kubelet:", "-rollout:"]),
    ] {
        browser.open(&dashboard.page(page));
        browser.await_text("main", words);
        browser.photograph(&format!("six-{}", page.split('?').next().unwrap()));
    }
    assert_eq!(browser.complaints(), json!([]));

    eventually("the Node tells of it", 30, || {
        let described = kubectl(&["describe", "node", "n1"]).line();
        described.contains("has revision 1") && described.contains("DroverTrouble")
    });
    kubectl(&["events", "--namespace", "default", "--for", "node/n1"])
        .ok()
        .says(&["DroverTrouble"]);
    kubectl(&["label", "node", "n4", "team=theirs"]).ok();
    eventually("anyone's label selects", 30, || {
        cluster.drover(&["nodes", "-l", "team"]).line().contains("n4")
    });

    cluster.drover(&["doctor"]).ok().says(&["has all of rbac.yaml", "6 agree", "Kubelet versions"]);
    kubectl(&["delete", "--namespace", "default", "rolebinding", "drover-events"]).ok();
    eventually("the doctor sees it", 30, || {
        cluster.drover(&["doctor"]).text().contains("may not create events")
    });
    kube::restore_role();

    // A mount that cannot come back stays drifted.
    on(
        "n5",
        "umount /mnt/scratch && rmdir /mnt/scratch && touch /mnt/scratch && systemctl restart drover-agent",
    );
    eventually("the metrics tell of it", 60, || {
        get(&cluster.metrics_url(), &[]).body().contains("drover_node_drifted{node=\"n5\"")
    });
    on("n5", "rm /mnt/scratch");
}

#[test]
fn without_the_api_the_headline_says_so_and_no_healthy_node_is_red() {
    let (cluster, proxy) = Cluster::behind_proxy(&["n1", "n2"]);
    cluster.apply(&cluster.spec("labels: {a: b}", "")).ok();
    let (dashboard, browser) = (Dashboard::start(&cluster, &[]), Browser::start());
    browser.open(&dashboard.link());
    proxy.outage.set(true);
    browser.await_text("#rollout h1 .trouble", &["Kubernetes is not in view"]);
    browser.await_text("#nodes", &["2 unknown", "0 trouble"]);
    assert_eq!(browser.text("h1 .settled"), "");
    browser.photograph("api-out");
}
