use drover_tests::kube;
use drover_tests::lab::{self, lab};
use serde_json::json;

use crate::hand_edits::{self, NODES};
use crate::*;

const FIND_UPGRADE: &str = "pgrep --full '^[^ ]*kubeadm upgrade apply'";

pub fn an_upgrade_keeps_the_budget_and_survives_the_coordinator(life: &mut Life) {
    let [first, next] = blank::releases();
    std::thread::scope(|scope| {
        NODES.iter().for_each(|node| drop(scope.spawn(|| lab(&["stock", node, &next]).ok())))
    });
    hand_edits::make();
    life.await_calm();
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

    // As in a cluster that was made before kubeadm had a word for doing without CoreDNS.
    config["dns"] = json!({});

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
    kubectl(&["label", "node", "w1", "node-role.kubernetes.io/control-plane="]).ok();
    // kubeadm would then back an empty folder up.
    let set_data_folder = |folder: &str| {
        let mut config = config.clone();
        config["etcd"]["local"]["dataDir"] = folder.into();
        let patch = json!({"data": {"ClusterConfiguration": config.to_string()}}).to_string();
        kubectl(&[&["patch"], &settings[..], &["--patch", &patch]].concat()).ok();
    };
    set_data_folder("/var/lib/elsewhere");
    eventually("the plan names all", 90, || {
        let plan = life.fleet.spawn_on(&life.spec(), &["plan", "--all"]).wait().exits(1).text();
        plan.contains("needs the upgrade; enroll w1")
            && plan.contains("put `etcd: {local: {dataDir: /var/lib/etcd}}` in the ConfigMap")
            && plan.contains("unknown flag: --register-schedulable")
            && plan.contains("(c2): a snapshot of etcd needs")
            && plan.contains("componentstatuses in v1")
    });
    on("w1", &format!("echo >/etc/default/kubelet; kubelet --version | grep {first}"));
    on("c2", "umount /var/lib/etcd-snapshots");
    set_data_folder("/var/lib/etcd");
    kubectl(&["label", "node", "w1", "node-role.kubernetes.io/control-plane-"]).ok();
    let plan = life.fleet.spawn_on(&life.spec(), &["plan", "--all"]).wait().ok();
    let plan = plan.says(&hand_edits::NAMED_IN_THE_PLAN).text();
    let named = plan.matches("the upgrade keeps the edits in").count();
    assert_eq!(named, hand_edits::NAMED_IN_THE_PLAN.len(), "{plan}");
    let before = hand_edits::in_force();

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
        let secret = kubectl(&["get", "secret", "plain", "--request-timeout", "3s"]).text();
        assert!(!secret.contains("transform"), "{secret}");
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
            life.fleet.drover(&["rollout", "skip", "c3"]).ok();
            restarted = true;
        }
        let status = life.fleet.json("status");
        assert!(status["phase"] == "running" || status["phase"] == "completed", "{status}");
        status["phase"] == "completed" && status["kubernetes"]["pending"] == ""
    });
    assert!(killed && restarted);
    assert_eq!(order, ["c1", "c2", "w1"]);
    // The skip has called the trial off, and kubeadm has run to its end all the same.
    eventually("c3's kubeadm has ended", 600, || lab::try_on("c3", FIND_UPGRADE).code != Some(0));
    on("c3", &format!("grep -q 'image.*{next}' {SCHEDULER}"));
    life.fleet.await_status(&["cannot be taken back"]);
    life.fleet.apply(&life.spec()).ok();
    assert_eq!(kube::node("c3")["status"]["nodeInfo"]["kubeletVersion"], format!("v{next}"));
    life.await_calm();
    hand_edits::assert_still_in_force(&before);
    kubectl(&["get", "secret", "plain"]).ok();
    kubectl(&["get", "--namespace", "kube-system", "deployment/coredns"])
        .exits(1)
        .says(&["NotFound"]);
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
