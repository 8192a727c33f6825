//! The lab's cluster, put back to its first state, with a new coordinator and enrolled agents.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::{Map, Value, json};

use crate::kube::{self, NAMESPACE, kubectl};
use crate::lab::{self, MACHINES, lab, repository};
use crate::network::Proxy;
use crate::{Coordinator, Ran, eventually, run};

const BUILT_IN_LABELS: [&str; 4] = [
    "kubernetes.io/",
    "beta.kubernetes.io/",
    "node.kubernetes.io/",
    "node-role.kubernetes.io/control-plane",
];

/// One test has the lab at a time.
static TURN: Mutex<()> = Mutex::new(());

pub struct Cluster {
    coordinator: Coordinator,
    pub nodes: Vec<&'static str>,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    /// The coordinator has only the role that Drover ships.
    pub fn with(nodes: &[&'static str]) -> Cluster {
        Cluster::custom(nodes, || {
            vec!["--kubeconfig".into(), Cluster::kubeconfig().display().to_string()]
        })
    }

    /// The coordinator reaches the API server through the proxy.
    pub fn behind_proxy(nodes: &[&'static str]) -> (Cluster, Proxy) {
        let proxy = Proxy::to("10.77.0.10:6443");
        let cluster = Cluster::custom(nodes, || {
            let direct = std::fs::read_to_string(Cluster::kubeconfig()).unwrap();
            let server = format!(
                "tls-server-name: kubernetes, server: \"https://127.0.0.1:{}\"",
                proxy.port
            );
            let path = Cluster::kubeconfig().with_extension("proxied");
            std::fs::write(&path, direct.replace("server: \"https://10.77.0.10:6443\"", &server))
                .unwrap();
            vec!["--kubeconfig".into(), path.display().to_string()]
        });
        (cluster, proxy)
    }

    /// `options` are for `drover serve`, and are asked for once the lab is this test's.
    pub fn custom(nodes: &[&'static str], options: impl FnOnce() -> Vec<String>) -> Cluster {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Cluster::kubeconfig();
        reset();
        let options = options();
        let coordinator = Coordinator::start(
            "10.77.0.1",
            &options.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        let cluster = Cluster { coordinator, nodes: nodes.to_vec(), _turn: turn };
        std::thread::scope(|scope| {
            let coordinator = &cluster.coordinator;
            nodes.iter().for_each(|node| {
                drop(scope.spawn(|| {
                    join(coordinator, node, &coordinator.token(&["--node", node]), "").ok()
                }))
            });
        });
        cluster.await_connected(nodes);
        cluster
    }

    /// Also prepares the lab, the first time.
    pub fn kubeconfig() -> &'static PathBuf {
        static KUBECONFIG: OnceLock<PathBuf> = OnceLock::new();
        KUBECONFIG.get_or_init(|| {
            let folder = lab::folder();
            let in_lab = std::env::var_os("KUBECONFIG")
                .is_some_and(|path| PathBuf::from(path).starts_with(folder));
            assert!(
                in_lab,
                "these tests need the lab; run them with `make test` or tests/run-in-lab"
            );
            let path = folder.join("coordinator.conf");
            run(Command::new(repository("packaging/kubernetes/make-kubeconfig")).arg(&path), "")
                .ok();
            kube::create(
                &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
            );
            eventually("pods may be made", 60, || {
                kubectl(&["get", "serviceaccount", "default"]).code == Some(0)
            });
            switch_on();
            lab::install_agent(&MACHINES);
            path
        })
    }

    #[track_caller]
    pub fn join(&self, machine: &str, token: &str, options: &str) -> Ran {
        join(self, machine, token, options)
    }

    #[track_caller]
    pub fn await_connected(&self, nodes: &[&str]) {
        eventually("the agents are connected", 60, || {
            let listed = self.json("nodes");
            let connected = |name| {
                listed
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|it| it["name"] == name && it["connected"] == true)
            };
            nodes.iter().copied().all(connected)
        });
    }

    /// One pool of the enrolled nodes. Both arguments are the insides of YAML flow mappings.
    pub fn spec(&self, settings: &str, rollout: &str) -> String {
        let soak = if rollout.contains("soak") { "" } else { "soak: 0s, " };
        format!(
            "apiVersion: drover/v1\nkind: Cluster\nname: lab\nrollout: {{{soak}{rollout}}}\n\
             pools:\n  - {{name: workers, nodes: [{}], {settings}}}\n",
            self.nodes.join(", ")
        )
    }
}

#[track_caller]
fn join(coordinator: &Coordinator, machine: &str, token: &str, options: &str) -> Ran {
    lab::try_on(
        machine,
        &format!("drover-agent join --server {} --token {token} {options}", coordinator.address),
    )
}

impl Deref for Cluster {
    type Target = Coordinator;

    fn deref(&self) -> &Coordinator {
        &self.coordinator
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Coordinator {
        &mut self.coordinator
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in self.nodes.iter().filter(|_| std::thread::panicking()) {
            eprintln!(
                "--- {node}\n{}",
                lab::try_on(node, "journalctl --unit drover-agent --lines 12 --output short-iso")
                    .text()
            );
        }
    }
}

fn switch_on() {
    for machine in MACHINES.iter().filter(|machine| lab::boot_id(machine).is_empty()) {
        lab(&["boot", machine]).ok();
    }
}

/// Runs before a test rather than after, so that a failed one cannot spoil the next.
fn reset() {
    switch_on();
    lab::remove_added_machines();
    let resets = MACHINES.map(|machine| lab::spawn(machine, include_str!("reset-machine.sh")));
    kubectl(&["delete", "deployments,statefulsets,daemonsets,jobs,pdb", "--all"]).ok();
    resets.into_iter().for_each(|reset| drop(reset.wait().ok()));
    kubectl(&["delete", "quota", "--all", "--namespace", "drover-system"]).ok();
    kube::restore_role();
    eventually("the pods are gone and the Nodes are as new", 120, || {
        let no_pods = !kubectl(&["delete", "pods", "--all", "--now", "--output", "name"])
            .line()
            .contains("pod/");
        let nodes = kube::get(&["nodes"]);
        nodes["items"].as_array().unwrap().iter().filter(|node| !restore(node)).count() == 0
            && no_pods
    });
    kubectl(&["delete", "persistentvolumeclaims,persistentvolumes,storageclasses", "--all"]).ok();
}

/// Returns whether the Node was Ready and had nothing to undo.
fn restore(node: &Value) -> bool {
    let name = node["metadata"]["name"].as_str().unwrap();
    let remove = |field: &str, added: &dyn Fn(&str) -> bool| -> Map<String, Value> {
        let keys = node["metadata"][field].as_object().into_iter().flatten().map(|(key, _)| key);
        keys.filter(|key| added(key)).map(|key| (key.clone(), Value::Null)).collect()
    };
    let labels = remove("labels", &|key| {
        key.contains("/exclude-") || !BUILT_IN_LABELS.iter().any(|prefix| key.starts_with(prefix))
    });
    let annotations = remove("annotations", &|key| {
        ["drover/", "cluster-autoscaler.", "karpenter.sh/", "weave.works/"]
            .iter()
            .any(|it| key.starts_with(it))
    });
    let taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
    let kept: Vec<_> = taints
        .iter()
        .filter(|taint| taint["key"] == "node-role.kubernetes.io/control-plane")
        .collect();
    if labels.is_empty()
        && annotations.is_empty()
        && kept.len() == taints.len()
        && node["spec"]["unschedulable"].is_null()
    {
        return node["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["type"] == "Ready" && it["status"] == "True");
    }
    let patch = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": {"taints": kept, "unschedulable": null}});
    kubectl(&["patch", "node", name, "--type", "merge", "--patch", &patch.to_string()]).ok();
    false
}
