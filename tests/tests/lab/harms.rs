//! The tables in `tests/harms`, on two nodes that run pods. `DROVER_HARMS=all` tries every entry, other text
//! the entries that hold it, and without the variable those marked as samples are tried.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, on, repository};
use drover_tests::{Cluster, eventually};
use serde_json::{Value, json};

const TWO: [&str; 2] = ["n1", "n2"];
const CONTAINERD: &str = "/etc/containerd/config.toml";
/// All that an entry may have changed on the machine.
const FINGERPRINT: &str = "cat /etc/containerd/config.toml /etc/default/kubelet /etc/cni/net.d/* /etc/systemd/system/containerd.service.d/*; \
    sysctl --all --pattern '^net.ipv4.(ip_|conf.(all|eth0|cni0).forw|tcp_congestion_control)|conntrack_.*timeout' 2>/dev/null; \
    tr '\\0' '\\n' </proc/$(systemctl show --value --property MainPID containerd)/environ | grep -E '^PATH'";

fn table(name: &str) -> BTreeMap<String, Vec<Value>> {
    let text = std::fs::read_to_string(repository(&format!("tests/harms/{name}.yaml"))).unwrap();
    serde_saphyr::from_str(&text).unwrap()
}

fn is_chosen(entry: &Value) -> bool {
    match std::env::var("DROVER_HARMS") {
        Ok(wanted) => wanted == "all" || wanted.split('|').any(|it| entry.to_string().contains(it)),
        Err(_) => entry["sample"] == true,
    }
}

fn spec(cluster: &Cluster, entry: &Value) -> String {
    let mut pool = entry.as_object().unwrap().clone();
    pool.retain(|key, _| !["says", "sample", "containerd", "cni"].contains(&&**key));
    let mut file = |path: &str, content: String| {
        pool.insert("host".into(), json!({"files": [{"path": path, "content": content}]}));
    };
    if let Some([Value::String(old), Value::String(new)]) =
        entry["containerd"].as_array().map(Vec::as_slice)
    {
        let config = on("n2", "cat /root/pristine/config.toml");
        assert!(config.contains(old));
        file(CONTAINERD, config.replace(old, new));
    }
    if let Some(keys) = entry["cni"].as_object() {
        let mut list: Value =
            serde_json::from_str(&on("n1", "cat /etc/cni/net.d/10-pods.conflist")).unwrap();
        list["plugins"][0].as_object_mut().unwrap().extend(keys.clone());
        file("/etc/cni/net.d/00-new.conflist", list.to_string());
    }
    let settings = Value::Object(pool).to_string();
    cluster.spec(&settings[1..settings.len() - 1], "soak: 1s")
}

/// Two nodes, each with a DaemonSet's pod and one that no drain may evict.
fn busy_cluster() -> Cluster {
    let cluster = Cluster::with(&TWO);
    kube::workload("DaemonSet", "resident", None, kube::only_on(&TWO));
    let resources =
        json!({"requests": {"cpu": "10m", "memory": "16Mi", "ephemeral-storage": "1Mi"}});
    for node in TWO {
        let container = json!({"name": "main", "image": kube::IMAGE, "resources": resources});
        kube::bare_pod(
            &format!("app-{node}"),
            json!({"nodeName": node, "containers": [container]}),
        );
    }
    cluster
}

/// Tries them all, and then names each that failed.
fn try_each<'a>(
    entries: impl Iterator<Item = (&'a String, &'a Value)>,
    test: impl Fn(&str, &Value),
) {
    let (mut failed, mut tried) = (Vec::new(), BTreeMap::<_, u32>::new());
    for (group, entry) in entries.filter(|(_, entry)| is_chosen(entry)) {
        let began = Instant::now();
        let passed = catch_unwind(AssertUnwindSafe(|| test(group, entry))).is_ok();
        eprintln!(
            "{} {:3}s {group} {entry}",
            if passed { "ok    " } else { "FAILED" },
            began.elapsed().as_secs()
        );
        failed.extend((!passed).then(|| entry.to_string()));
        *tried.entry(group).or_default() += 1;
    }
    eprintln!("tried: {tried:?}");
    assert!(failed.is_empty(), "{failed:#?}");
}

fn rows(table: &BTreeMap<String, Vec<Value>>) -> impl Iterator<Item = (&String, &Value)> {
    table.iter().flat_map(|(group, entries)| entries.iter().map(move |entry| (group, entry)))
}

fn traces(node: &str) -> String {
    on(
        node,
        "systemctl show --property InvocationID kubelet containerd; journalctl --unit drover-agent | grep -c 'trying revision' || true",
    )
}

#[test]
fn no_harmful_setting_ends_a_pod_or_gets_past_the_canary() {
    let table = table("harmful");
    assert!(rows(&table).count() >= 100 && table["trial"].len() >= 40);
    let cluster = busy_cluster();
    let whole = (on("n1", FINGERPRINT), kube::configz("n1"));
    try_each(rows(&table), |group, entry| {
        let (pods, first, second) = (kube::pods(), traces("n1"), traces("n2"));
        let applied = cluster.apply(&spec(&cluster, entry));
        if applied.code == Some(0) {
            // So that the entries after it are tried on whole nodes.
            cluster.apply(&cluster.spec("", "proof: {skip: [connection, pod]}"));
        }
        assert!(matches!(applied.code, Some(1 | 2)), "{}", applied.text());
        assert_eq!(traces("n1") != first, group == "trial", "{}", applied.text());
        applied.says(&[entry["says"].as_str().unwrap()]);
        if group == "trial" {
            eventually("n1 is Ready", 60, || {
                kube::is_ready("n1") && cluster.node("n1")["health"] == "healthy"
            });
            assert_eq!((on("n1", FINGERPRINT), kube::configz("n1")), whole);
            kube::assert_node_works("n1", "app-n2");
        }
        assert_eq!((kube::pods(), traces("n2")), (pods, second));
    });
    assert_eq!(lab::try_on("n1", "ls /etc/systemd/system | grep drover-undo").stdout, "");
    eventually("no pod of Drover's is left", 30, || {
        kubectl(&["get", "pods", "--namespace", "drover-system", "--output", "name"])
            .line()
            .is_empty()
    });
}

#[test]
fn every_ordinary_change_completes_and_ends_no_pod() {
    let table = table("ordinary");
    assert!(rows(&table).count() >= 30);
    let cluster = busy_cluster();
    try_each(rows(&table), |_, entry| {
        let pods = kube::pods();
        let applied = cluster.apply(&spec(&cluster, entry)).ok();
        assert!(!applied.text().contains("does not work before"), "{}", applied.text());
        assert!(
            TWO.iter().all(|node| cluster.node(node)["inSync"] == true),
            "{}",
            cluster.json("nodes")
        );
        kube::assert_node_works("n2", "app-n1");
        assert_eq!(kube::pods(), pods);
    });
    cluster.apply(&cluster.spec("", "drain: {evictUnmanaged: true}")).ok();
}
