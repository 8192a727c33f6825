//! The coordinator as a pod, from the shipped manifest and image.

use std::process::Command;

use drover_tests::lab::{self, lab, on, repository};
use drover_tests::{Cluster, binary, eventually, kube, run};

const TWO: [&str; 2] = ["n1", "n2"];

#[track_caller]
fn shell(cluster: &Cluster, script: &str) -> String {
    let mut shell = Command::new("bash");
    shell.current_dir(cluster.folder.path()).env("REPOSITORY", repository(""));
    shell.env("PROGRAMS", binary("drover").parent().unwrap()).env("ROLE", Cluster::kubeconfig());
    run(shell.args(["-eo", "pipefail", "-c", script]), "").line()
}

struct Removal;

impl Drop for Removal {
    fn drop(&mut self) {
        let kubectl = |words: &str| run(Command::new("kubectl").args(words.split(' ')), "").text();
        if std::thread::panicking() {
            eprintln!("{}", kubectl("--namespace drover logs daemonset/coordinator --tail 60"));
        }
        kubectl("delete namespace drover");
        lab::try_on("n1", "rm -rf /var/lib/drover");
    }
}

#[test]
fn a_coordinator_in_the_cluster_drains_and_reboots_its_own_node() {
    let mut cluster = Cluster::with(&[]);
    cluster.kill();
    let _removal = Removal;
    let admin = shell(
        &cluster,
        "$REPOSITORY/packaging/build --from $PROGRAMS --out packages
         $REPOSITORY/packaging/image packages/drover_*.deb
         dpkg-deb --extract packages/drover_*.deb root
         on_n1=\"$REPOSITORY/tests/lab/lab exec n1\"
         $on_n1 ctr --namespace k8s.io images import - <packages/*.oci.tar >&2
         { kubectl apply --filename root/usr/share/drover/kubernetes/coordinator.yaml
           kubectl --namespace drover create secret generic kubeconfig --from-file kubeconfig=$ROLE
           kubectl label node n1 node-restriction.kubernetes.io/drover-coordinator=true
           kubectl --namespace drover wait daemonset/coordinator --for 'jsonpath={.status.numberReady}=1' --timeout 3m; } >&2
         $on_n1 cat /var/lib/drover/admin.yaml",
    );
    std::fs::write(cluster.data().join("admin.yaml"), admin).unwrap();
    (cluster.address, cluster.nodes) = ("10.77.0.11:7443".into(), TWO.into());
    TWO.iter().for_each(|it| drop(cluster.join(it, &cluster.token(&[]), "").ok()));
    cluster.await_connected(&TWO);
    kube::workload("Deployment", "web", Some(2), kube::only_on(&TWO));

    let cordons = kube::Cordons::watch();
    cluster.apply(&cluster.spec(crate::DRAINING, "")).ok();
    assert!(TWO.iter().all(|it| kube::configz(it)["topologyManagerPolicy"] == "best-effort"));
    assert!(cordons.history().iter().any(|it| it.contains("n1")));

    let boots = TWO.map(lab::boot_id);
    cluster.drover(&["node", "reboot", "--pool", "workers", "--yes"]).ok();
    for (node, boot) in TWO.iter().zip(boots) {
        assert_ne!(lab::boot_id(node), boot);
        assert!(kube::is_ready(node) && !kube::is_cordoned(node));
    }
    cluster
        .drover(&["node", "remove", "n1", "--reset", "--yes"])
        .exits(1)
        .says(&["the coordinator runs on n1"]);

    let applying = cluster.start_apply(&cluster.spec(&crate::max_pods(66), ""));
    eventually("the canary has it", 120, || {
        TWO.iter().any(|it| lab::runs_with(it, "--max-pods=66"))
    });
    lab(&["cut", "n1"]).ok();
    lab(&["boot", "n1"]).ok();
    applying.wait().ok();
    assert!(TWO.iter().all(|it| lab::runs_with(it, "--max-pods=66") && !kube::is_cordoned(it)));
    on("n1", "test -s /var/lib/drover/drover.db");
}
