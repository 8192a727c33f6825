use drover_tests::kube;
use drover_tests::lab::{self, lab};
use serde_json::json;

use crate::*;

const NODES: [&str; 4] = ["c1", "c2", "c3", "w1"];
const FIND_UPGRADE: &str = "pgrep --full '^[^ ]*kubeadm upgrade apply'";

pub fn an_upgrade_keeps_the_budget_and_survives_the_coordinator(life: &mut Life) {
    let [first, next] = blank::releases();
    std::thread::scope(|scope| {
        NODES.iter().for_each(|node| drop(scope.spawn(|| lab(&["stock", node, &next]).ok())))
    });
    // The lab has one etcd, so kubeadm is told to keep it.
    let settings = ["--namespace", "kube-system", "configmap", "kubeadm-config"];
    let mut config: serde_json::Value = serde_saphyr::from_str(
        kube::get(&settings)["data"]["ClusterConfiguration"].as_str().unwrap(),
    )
    .unwrap();
    config["etcd"]["local"]["imageTag"] = on(
        "c1",
        "sed -n 's/.*image:.*etcd:\\([0-9.-]*\\).*/\\1/p' /etc/kubernetes/manifests/etcd.yaml",
    )
    .into();

    let anywhere = json!([{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]);
    kube::workload("Deployment", "web", Some(4), json!({"tolerations": anywhere}));
    kube::disruption_budget("web", 3);
    let programs = ["kubelet", "kubeadm"].map(|name| {
        let sum = on("w1", &format!("sha256sum /var/lib/releases/{next}/{name} | head -c 64"));
        json!({"url": format!("http://10.77.0.13:8001/{next}/{name}"), "sha256": sum, "into": "/usr/bin"})
    });
    life.programs = format!("programs: {}", json!(programs));
    life.release = "1.99.0".into();
    life.fleet.plan(&life.spec()).exits(1).says(&["no minor version can be skipped"]);

    life.release.clone_from(&next);
    // Nothing serves the programs yet.
    life.fleet.plan(&life.spec()).exits(1).says(&["cannot be fetched", "8001"]);
    let _server = lab::spawn(
        "w1",
        "exec timeout 1500 python3 -m http.server --bind 10.77.0.13 --directory /var/lib/releases 8001",
    );
    eventually("the programs are served", 30, || {
        lab::try_on("c1", "curl --silent --fail http://10.77.0.13:8001").code == Some(0)
    });
    // The kubelet that runs has this flag, and the next one does not.
    on("w1", "echo KUBELET_EXTRA_ARGS=--register-schedulable=true >/etc/default/kubelet");
    on(
        "c2",
        "mkdir -p /var/lib/etcd-snapshots; mount -t tmpfs -o size=64k none /var/lib/etcd-snapshots",
    );
    kubectl(&["get", "componentstatuses"]).ok();
    let edit = |script: &str| {
        on(
            "c3",
            &format!(
                "sed '{script}' {SCHEDULER} >/etc/kubernetes/edited; mv /etc/kubernetes/edited {SCHEDULER}"
            ),
        )
    };
    edit(
        r"s/^\( *- \)kube-scheduler$/&\n\1--profiling=false/; s/bind-address=127.0.0.1/bind-address=0.0.0.0/; s/- --leader-elect=/#&/",
    );
    kubectl(&["label", "node", "w1", "node-role.kubernetes.io/control-plane="]).ok();
    on(
        "w1",
        "sed -i 's/^rotateCertificates/#&/; $a podPidsLimit: 9000' /var/lib/kubelet/config.yaml",
    );
    // kubeadm would then start etcd on an empty folder.
    let set_data_folder = |folder: &str| {
        let mut config = config.clone();
        config["etcd"]["local"]["dataDir"] = folder.into();
        let patch = json!({"data": {"ClusterConfiguration": config.to_string()}}).to_string();
        kubectl(&[&["patch"], &settings[..], &["--patch", &patch]].concat()).ok();
    };
    set_data_folder("/var/lib/elsewhere");
    eventually("the plan names all", 90, || {
        let plan = life.fleet.spawn_on(&life.spec(), &["plan", "--all"]).wait().exits(1).text();
        plan.contains("would drop --profiling, the value of --bind-address, which")
            && plan.contains("needs the upgrade; enroll w1")
            && plan.contains("would reset podPidsLimit")
            && plan.contains("would bring back rotateCertificates")
            && plan.contains("would bring back --leader-elect")
            && plan.contains("the value of --data-dir")
            && plan.contains("unknown flag: --register-schedulable")
            && plan.contains("(c2): a snapshot of etcd needs")
            && plan.contains("componentstatuses in v1")
    });
    on("w1", &format!("echo >/etc/default/kubelet; kubelet --version | grep {first}"));
    on("c2", "umount /var/lib/etcd-snapshots");
    set_data_folder("/var/lib/etcd");
    on("w1", "sed -i '/podPidsLimit/d; s/^#rotate/rotate/' /var/lib/kubelet/config.yaml");
    kubectl(&["label", "node", "w1", "node-role.kubernetes.io/control-plane-"]).ok();
    edit("/--profiling/d; s/bind-address=0.0.0.0/bind-address=127.0.0.1/; s/#- --/- --/");

    on("c1", "chattr +i /usr/bin/kubelet");
    life.fleet.apply(&life.spec()).exits(1).says(&[
        "4 drain",
        "upgrade to",
        "paused",
        "not permitted",
    ]);
    on("c1", "chattr -i /usr/bin/kubelet");
    life.fleet.drover(&["rollout", "resume"]).ok();
    let (mut killed, mut restarted, mut order) = (false, false, Vec::new());
    eventually("the upgrade is complete", 1200, || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        let pods = kubectl(&["get", "pods,nodes", "--output", "json", "--request-timeout", "3s"]);
        for object in if pods.code == Some(0) { vec![pods.json()] } else { Vec::new() } {
            let items = object["items"].as_array().unwrap();
            let is_running = |it: &&serde_json::Value| {
                it["status"]["phase"] == "Running" && it["metadata"]["deletionTimestamp"].is_null()
            };
            assert!(items.iter().filter(is_running).count() >= 3, "{object}");
            let upgraded = items
                .iter()
                .filter(|it| it["status"]["nodeInfo"]["kubeletVersion"] == format!("v{next}"));
            let new: Vec<_> = upgraded
                .map(|it| it["metadata"]["name"].clone())
                .filter(|it| !order.contains(it))
                .collect();
            order.extend(new);
        }
        // A check runs kubeadm too, long before that node's turn.
        if !killed && order.len() == 1 && !on("c2", "pidof kubeadm || true").is_empty() {
            life.fleet.restart();
            killed = true;
        }
        if !restarted && order.len() == 2 && lab::try_on("c3", FIND_UPGRADE).code == Some(0) {
            on(
                "c3",
                &format!(
                    "pid=$({FIND_UPGRADE}); systemctl restart drover-agent; sleep 1; test -d /proc/$pid"
                ),
            );
            restarted = true;
        }
        let status = life.fleet.json("status");
        assert!(status["phase"] == "running" || status["phase"] == "completed", "{status}");
        status["phase"] == "completed" && status["kubernetes"]["pending"] == ""
    });
    assert!(killed && restarted);
    assert_eq!(order, NODES);
    on("w1", "test ! -e /var/lib/drover-agent/next-kubelet");
    on("c1", &format!("test -s /var/lib/etcd-snapshots/before-{next}-*.db"));
    for node in PLANES {
        assert_etcd_is_tuned(node);
        assert!(
            on(node, "curl --silent --insecure https://localhost:6443/version").contains(&next)
        );
        on(
            node,
            &format!(
                "test -s /var/lib/etcd-snapshots/before-{next}.db; grep -qa encryption-provider /proc/$(pidof kube-apiserver)/cmdline"
            ),
        );
    }
    life.fleet
        .plan(&life.spec().replace(&format!("version: {next}"), &format!("version: {first}")))
        .exits(1)
        .says(&["cannot go back"]);
    kubectl(&["delete", "deployment/web", "pdb/web"]).ok();
}
