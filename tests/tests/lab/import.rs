use drover_tests::kube::{self, Cordons, kubectl};
use drover_tests::lab::{self, on};
use drover_tests::{Cluster, eventually, stays};

const NO_SOAK: &str = "---\nrollout: {soak: 0s}\n";

#[test]
fn an_rke_file_is_imported_and_the_nodes_get_what_it_said() {
    let cluster = Cluster::with(&["n1", "n2"]);
    let address = kube::node("n2")["status"]["addresses"][0]["address"].clone();
    let file = format!(
        "nodes:
- {{address: n1.lab.example, hostname_override: N1, user: a, role: [worker], labels: {{rack: 07}}}}
- {{address: {address}, user: a, role: [worker], taints: [{{key: db, value: true, effect: NoSchedule}}]}}
services:
  kubelet: {{extra_args: {{max-pods: 71}}, extra_binds: ['/srv:/srv']}}
"
    );
    let spec = cluster.spawn(&["import", "-"], &file).wait().ok().says(&["extra_binds"]).stdout;
    cluster.apply(&(spec + NO_SOAK)).ok();
    assert_eq!((kube::label("n1", "rack"), kube::label("n2", "rack")), (Some("07".into()), None));
    assert_eq!(
        (kube::taints("n1"), kube::taints("n2")),
        (vec![], vec!["db=true:NoSchedule".into()])
    );
    assert!(["n1", "n2"].iter().all(|node| kube::configz(node)["maxPods"] == 71));
}

#[test]
fn the_spec_of_the_cluster_as_it_is_restarts_nothing() {
    const NODES: [&str; 2] = ["n1", "n2"];
    let cluster = Cluster::with(&NODES);
    for node in NODES {
        let flags = "KUBELET_EXTRA_ARGS=--max-pods 44 --cluster-dns=10.96.0.10";
        on(node, &format!("echo '{flags}' >/etc/default/kubelet; systemctl restart kubelet"));
        kube::configz(node);
    }
    kubectl(&["label", "node", "n2", "disk=ssd"]).ok();
    kubectl(&["taint", "node", "n2", "db=only:NoExecute"]).ok();
    let mut spec = String::new();
    eventually("the coordinator has seen the taint", 20, || {
        spec = cluster.drover(&["import", "--from-cluster"]).ok().says(&["--kubeconfig"]).stdout;
        spec.contains("db=only:NoExecute")
    });
    assert!(spec.contains("disk: ssd") && !spec.contains("kubernetes.io"), "{spec}");
    assert_eq!(spec.matches("max-pods: \"44\"").count(), 1, "{spec}");

    let (started, cordons, spec) = (lab::invocations(&NODES), Cordons::watch(), spec + NO_SOAK);
    cluster.apply(&spec).ok().says(&["2 live"]);
    stays("no kubelet restarts", 3, || lab::invocations(&NODES) == started);
    assert_eq!(cordons.history(), Vec::<String>::new());
    assert_eq!(cluster.plan_json(&spec)["nodes"], serde_json::json!([]));

    // From now on the flag is Drover's: it outlasts the installer's, and a new value is a restart.
    eventually("the kubelet's next start has it", 30, || {
        on("n1", "systemctl show --property ExecStart kubelet").contains("DROVER")
    });
    on("n1", "echo KUBELET_EXTRA_ARGS= >/etc/default/kubelet; systemctl restart kubelet");
    assert_eq!(kube::configz("n1")["maxPods"], 44);
    cluster.apply(&spec.replace("\"44\"", "45")).ok().says(&["2 restart"]);
    assert_eq!(kube::configz("n2")["maxPods"], 45);
}
