//! Follows the tutorial and the guides on the lab, from the packages, and judges by `kubectl` and the nodes.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod page;

use std::sync::Once;

use drover_tests::disk::{self, Disk};
use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, lab, on, try_on};
use drover_tests::repository::{Format, Repository, version_on};
use drover_tests::{Cluster, eventually};
use page::{COORDINATOR, Page, aside};

const NODES: [&str; 3] = ["n1", "n2", "n3"];

/// The tutorial up to its first change, where every guide begins. The `Cluster` only holds the lab.
fn begin() -> (Cluster, Page) {
    static PACKAGES: Once = Once::new();
    // That of the last test would put its labels back.
    try_on(COORDINATOR, "systemctl stop drover-coordinator");
    let cluster = Cluster::with(&[]);
    PACKAGES.call_once(|| lab::bring_packages("n1,n2,n3,n5", &[]));
    for machine in NODES.into_iter().chain([COORDINATOR]) {
        on(
            machine,
            "dpkg --purge drover drover-agent; rm -rf /var/lib/drover{,.*} /root/work; mkdir /root/work
             cp --link /root/packages/*.deb /root/work; echo 10.77.0.15 coordinator.example.com >>/etc/hosts",
        );
    }
    lab(&["copy", COORDINATOR, &std::env::var("KUBECONFIG").unwrap(), "/root/admin.conf"]).ok();
    aside("echo export KUBECONFIG=/root/admin.conf HOME=/root/work >exports");

    let mut page = Page::open("tutorial");
    page.through("token create");
    page.replace("TOKEN", &token_in(&page.output));
    page.through("drover-agent join");
    for node in ["n2", "n3"] {
        let token = token_in(&aside("drover token create"));
        on(node, &format!("apt install /root/work/drover-agent_*.deb; {}", join(&token)));
    }
    await_status("3 connected");
    page.through("drover apply");
    (cluster, page)
}

fn join(token: &str) -> String {
    format!("drover-agent join --server coordinator.example.com:7443 --token {token}")
}

fn token_in(output: &str) -> String {
    output.split_whitespace().max_by_key(|it| it.len()).unwrap().into()
}

fn await_status(words: &str) {
    eventually(&format!("the status says {words:?}"), 120, || {
        aside("drover status").contains(words)
    });
}

fn have_max_pods(count: u32) -> [bool; 3] {
    NODES.map(|it| lab::runs_with(it, &format!("--max-pods={count}")))
}

fn guide(name: &str) -> (Cluster, Page) {
    (begin().0, Page::open(&format!("guides/{name}")))
}

#[test]
fn the_tutorial() {
    let (_lab, page) = begin();
    assert_eq!(have_max_pods(150), [true; 3]);
    let others = lab::invocations(&["n2", "n3"]);
    page.finish();
    assert!(!lab::runs_with("n1", "--cluster-dns=10.96.0.11"));
    assert_eq!(lab::invocations(&["n2", "n3"]), others);
}

#[test]
fn patch_day() {
    let (_lab, mut page) = guide("patch-day");
    let repository = Repository::serve(Format::Deb, &NODES);
    repository.publish("lab-library", "1.4", &[]);
    repository.install(&NODES, "lab-library");
    repository.publish("lab-library", "1.5", &[("KEEP", "1")]);
    let versions = || NODES.map(|it| version_on(it, "lab-library"));
    page.through("--dry-run");
    page.through("drover patch");
    assert_eq!(versions(), ["1.5"; 3]);
    page.through("drover rollback");
    assert_eq!(versions(), ["1.4"; 3]);
    page.finish();
}

#[test]
fn a_hardware_swap() {
    let (_lab, mut page) = guide("hardware-swap");
    kube::workload("StatefulSet", "web", Some(3), kube::only_on(&NODES));
    page.through("node drain");
    assert!(kube::is_cordoned("n2"));
    assert_eq!(kubectl(&["get", "pods", "--field-selector", "spec.nodeName=n2"]).line(), "");
    lab(&["cut", "n2"]).ok();
    lab(&["boot", "n2"]).ok();
    await_status("3 connected");
    page.through("rollout wait");
    eventually("it is back at work", 60, || !kube::is_cordoned("n2"));

    page.through("node drain");
    on(
        "n3",
        "systemctl stop drover-agent; rm -r /var/lib/drover-agent /etc/drover/* /etc/systemd/system/kubelet.service.d/zz-drover.conf
         systemctl daemon-reload; systemctl restart kubelet",
    );
    page.through("token create");
    page.replace("TOKEN", &token_in(&page.output));
    page.through("node resume");
    eventually("it has its settings", 60, || have_max_pods(150) == [true; 3]);
    eventually("it is back at work", 60, || !kube::is_cordoned("n3"));
    await_status("3 in sync");
    page.finish();
}

#[test]
fn a_dead_disk() {
    let (_lab, mut page) = guide("dead-disk");
    let mut old = Disk::blank("n2", 1024);
    page.save_spec();
    aside("drover apply -f cluster.yaml --yes");
    let volume = disk::claim("db", "local-disks");
    let identity = aside("drover disks n2 -o json");
    let disks: serde_json::Value = serde_json::from_str(&identity).unwrap();
    let its = disks.as_array().unwrap().iter().find(|it| it.to_string().contains("/mnt/data"));
    page.replace("DISK", its.unwrap()["identity"].as_str().unwrap());
    lab(&["cut", "n2"]).ok();
    old.unplug();
    lab(&["boot", "n2"]).ok();
    await_status("has failed");
    page.through("kubectl");
    let new = Disk::blank("n2", 1024);
    page.through("drover apply");
    assert_eq!(new.tag("TYPE"), "xfs");
    eventually(
        "a new volume has taken the old one's place",
        60,
        || matches!(&disk::volumes()[..], [it] if it["metadata"]["name"] != volume["metadata"]["name"]),
    );
    page.finish();
}

#[test]
fn a_stalled_rollout() {
    let (_lab, page) = guide("stalled-rollout");
    lab(&["cut", "n3"]).ok();
    eventually("its Node is down", 120, || !kube::is_ready("n3"));
    aside(
        "sed -i 's/max-pods: 150/max-pods: 120/' cluster.yaml; drover apply -f cluster.yaml --yes --no-wait",
    );
    await_status("used up by n3");
    page.finish();
    assert_eq!(have_max_pods(120), [true, true, false]);
    lab(&["boot", "n3"]).ok();
    eventually("it catches up", 120, || have_max_pods(120) == [true; 3]);
}

#[test]
fn an_upgrade() {
    let (_lab, page) = guide("upgrade");
    // There is one build, so the installed one is made to pass for an older one.
    let age = "sed -i '/^Package: drover/,/^$/s/^Version: .*/Version: 0.0.1/' /var/lib/dpkg/status
               cp /usr/bin/drover-agent /usr/bin/older; echo older >>/usr/bin/older; mv /usr/bin/{older,drover-agent}
               systemctl try-restart drover-agent";
    NODES.iter().for_each(|it| drop(on(it, age)));
    on(COORDINATOR, age.lines().next().unwrap());
    await_status("3 connected");
    let kubelets = lab::invocations(&NODES);
    page.finish();
    for node in NODES {
        assert_eq!(on(node, "dpkg --verify drover-agent | grep /usr/bin || true"), "");
    }
    assert_eq!(lab::invocations(&NODES), kubelets);
}

#[test]
fn a_lost_coordinator() {
    let (_lab, mut page) = guide("disaster-recovery");
    page.through("drover backup");
    let kubelets = lab::invocations(&NODES);
    aside("systemctl stop drover-coordinator; rm -r /var/lib/drover");
    page.through("systemctl");
    await_status("3 connected");
    page.finish();
    assert_eq!((have_max_pods(150), lab::invocations(&NODES)), ([true; 3], kubelets));
}

#[test]
fn a_pipeline() {
    let (_lab, mut page) = guide("ci");
    page.through("drover plan");
    let digest = page.output.lines().find_map(|it| it.strip_prefix("Digest: ")).unwrap().to_owned();
    page.replace("DIGEST", &digest);
    page.finish();
    assert_eq!(have_max_pods(120), [true; 3]);
}

#[test]
fn life_beside_an_autoscaler() {
    let (_lab, mut page) = guide("autoscalers");
    kubectl(&["taint", "node", "n3", "ToBeDeletedByClusterAutoscaler=1:NoSchedule"]).ok();
    page.through("drover apply");
    await_status("cluster-autoscaler");
    page.through("drover status");
    assert!(!have_max_pods(120)[2]);
    lab(&["cut", "n3"]).ok();
    kubectl(&["delete", "node", "n3"]).ok();
    page.finish();
    assert_eq!(have_max_pods(120), [true, true, false]);
    lab(&["boot", "n3"]).ok();
    eventually("the next test has its Node again", 120, || {
        kubectl(&["wait", "--for=condition=Ready", "node/n3"]).code == Some(0)
    });
}

#[test]
fn leaving() {
    let (_lab, page) = guide("leaving");
    page.finish();
    assert_eq!(have_max_pods(150), [true, true, false]);
    assert_eq!(kube::label("n3", "tier"), None);
    try_on("n3", "command -v drover-agent").exits(1);
    try_on(COORDINATOR, "command -v drover").exits(1);
    assert!(NODES.into_iter().all(kube::is_ready));
}
