//! A cluster as Kubespray makes it: etcd is a service of the machine, and the certificates are in another folder.

use drover_tests::blank;

use crate::adoption::{make_by_hand, spec};
use crate::*;

#[test]
fn an_etcd_that_drover_does_not_run_is_named_and_left_alone() {
    let [first, next] = blank::releases();
    blank::add_machines(&["c1", "w1"]);
    for node in ["c1", "w1"] {
        on(node, "mkdir -p /etc/kubernetes/ssl; ln -s ssl /etc/kubernetes/pki");
    }
    on(
        "c1",
        "systemd-run --quiet --unit etcd ctr --namespace k8s.io run --rm --net-host lab.invalid/etcd:3.5.16-0 site etcd \
           --data-dir /data --listen-client-urls http://10.77.0.10:2379 --advertise-client-urls http://10.77.0.10:2379 \
           --listen-peer-urls http://127.0.0.1:2380",
    );
    make_by_hand(
        &first,
        "{external: {endpoints: ['http://10.77.0.10:2379']}}, certificatesDir: /etc/kubernetes/ssl",
    );
    let etcd = on("c1", "pidof etcd");
    let mut fleet = Blank::of(&["c1", "w1"]);

    // With the site's encryption flag, which the spec then has as well as the manifest.
    let imported = fleet.drover(&["import", "--from-cluster"]).ok().stdout;
    let mut section = serde_saphyr::from_str::<Value>(&imported).unwrap()["kubernetes"].clone();
    section["apiServer"]["args"]["encryption-provider-config"] = "/site/keys.yaml".into();
    fleet.apply(&spec(&first, &section, &json!({}))).ok();
    fleet.drover(&["etcd", "snapshot"]).exits(1).says(&["runs no etcd of kubeadm's"]);
    let mut with_schedule = section.clone();
    with_schedule["etcd"] = json!({"snapshots": true});
    fleet.plan(&spec(&first, &with_schedule, &json!({}))).says(&["back that etcd up yourself"]);

    ["c1", "w1"].iter().for_each(|node| drop(lab(&["stock", node, &next]).ok()));
    let (_server, programs) = serve_programs("w1", "10.77.0.11", &next);
    let upgraded = spec(&next, &section, &json!({"programs": programs}));
    fleet.spawn_on(&upgraded, &["plan", "--all"]).wait().ok().says(&["NO snapshot"]);
    fleet.spawn_on(&upgraded, &["apply", "--yes", "--no-wait"]).wait().ok();
    await_the_end(&fleet);
    assert_eq!(kube::node("c1")["status"]["nodeInfo"]["kubeletVersion"], format!("v{next}"));
    assert_secret_is_readable("10.77.0.10");

    for (node, octet) in [("c2", "12"), ("w2", "13")] {
        lab(&["add", node, octet]).ok();
        lab(&["stock", node, &next]).ok();
    }
    fleet.enroll(&["c2", "w2"]);
    eventually("c2 serves", 300, || {
        kubectl(&["--server=https://10.77.0.12:6443", "get", "--raw", "/readyz"]).code == Some(0)
    });
    assert_secret_is_readable("10.77.0.12");
    eventually("w2 has joined", 120, || kubectl(&["get", "node", "w2"]).code == Some(0));
    on("c2", "test -L /etc/kubernetes/pki && ! pidof etcd");
    assert_eq!(on("c1", "pidof etcd"), etcd);

    await_the_end(&fleet);
    await_calm(&fleet);
    let manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml";
    on("c2", &format!("sed s/6443/8443/ {manifest} >/root/edited; mv /root/edited {manifest}"));
    eventually("c2 serves on another port", 180, || {
        kubectl(&["--server=https://10.77.0.12:8443", "get", "--raw", "/readyz"]).code == Some(0)
    });
    section["vip"] = json!({"address": "10.77.0.10"});
    let with_vip = spec(&next, &section, &json!({"programs": programs}));
    let plan = fleet.spawn_on(&with_vip, &["plan", "--all"]).wait();
    plan.exits(1)
        .says(&["REFUSED (c2): a `vip` leads to port 6443, and its API server is on 8443"]);
}
