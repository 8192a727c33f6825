//! Flags, fields and which of them wins.

use std::collections::BTreeMap;

use drover_spec::kubelet::*;
use serde_json::{Map, Value, json};

use crate::config;

fn map(value: Value) -> Map<String, Value> {
    serde_json::from_value(value).unwrap()
}

fn flags(line: &str) -> BTreeMap<String, Vec<String>> {
    parse_argv(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
}

#[test]
fn values_reach_the_kubelet_byte_for_byte() {
    let argv = [
        "--cluster-dns=10.96.0.11",
        "--cluster-dns=10.96.0.10",
        "--eviction-hard=memory.available<200Mi,nodefs.available<10%",
        "--from-the-future=007",
        "--kube-reserved=cpu=100m,memory=256Mi",
        r#"--volume-plugin-dir=/opt/k8s plugins/"$HOME"\%n"#,
    ];
    assert_eq!(config(&format!("kubelet: {{args: {}}}", json!(argv))).kubelet.argv(), argv);
}

#[test]
fn unknown_fields_are_carried_without_loss() {
    let config = config(
        "kubelet: {config: {next: {on: true, n: 5, quoted: '5', version: 1.10, id: 007, list: [{a: no}]}}}",
    );
    let expected = json!({"on": true, "n": 5, "quoted": "5", "version": "1.10", "id": "007", "list": [{"a": "no"}]});
    assert_eq!(config.kubelet.config["next"], expected);
}

#[test]
fn looks_up_the_catalog() {
    assert_eq!(field_of_flag("anonymous-auth"), Some("authentication.anonymous.enabled"));
    assert_eq!(field_of_flag("node-ip"), None);
    assert_eq!(["cloud-config", "max-pods"].map(removed_in), [Some(34), None]);
    assert_eq!(["userNamespaces", "maxPods"].map(field_added_in), [Some(33), None]);
}

#[test]
fn splits_a_foreign_command_line() {
    assert_eq!(
        json!(flags(
            "/usr/bin/kubelet --max_pods 5 --fail-swap-on -v 2 -v3 --oom-score-adj -999 --new --other x --node-ip= -- --no"
        )),
        json!({
            "max-pods": ["5"], "fail-swap-on": ["true"], "v": ["2", "3"], "oom-score-adj": ["-999"],
            "new": ["true"], "other": ["x"], "node-ip": [""],
        })
    );
}

#[test]
fn flags_beat_drop_ins_which_beat_the_main_file() {
    let main = map(json!({
        "kind": "KubeletConfiguration", "maxPods": 1, "failSwapOn": true, "evictionHard": {}, "clusterDNS": ["10.0.0.1"],
        "kubeReserved": {"pid": "9"}, "systemReserved": {"cpu": "1"}, "featureGates": {"A": true, "B": true},
        "tlsCipherSuites": ["a", "b"], "logging": {"format": "json"},
    }));
    let drop_in = map(
        json!({"maxPods": 2, "failSwapOn": false, "systemReserved": {"memory": "1Gi"}, "tlsCipherSuites": ["c"]}),
    );
    let flags = flags(
        "--max-pods=3 --max-pods=4 --cluster-dns=10.0.0.2,10.0.0.3 --cluster-dns=10.0.0.4 --kube-reserved=cpu=1 \
         --kube-reserved=memory=2Gi --feature-gates=B=false -v=2 --reserved-memory=0:memory=1Gi;1:memory=2Gi --node-ip=::1",
    );
    assert_eq!(
        json!(effective(Some(&main), &[drop_in], &flags)),
        json!({
            "maxPods": 4, "failSwapOn": false, "evictionHard": {}, "clusterDNS": ["10.0.0.2", "10.0.0.3", "10.0.0.4"],
            "kubeReserved": {"cpu": "1", "memory": "2Gi"}, "systemReserved": {"cpu": "1", "memory": "1Gi"},
            "featureGates": {"A": true, "B": false}, "tlsCipherSuites": ["c"], "logging": {"format": "json", "verbosity": 2},
            "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}, {"numaNode": 1, "limits": {"memory": "2Gi"}}],
        })
    );
}

#[test]
fn default_thresholds_survive_only_a_drop_in() {
    let partial = map(json!({"evictionHard": {"memory.available": "500Mi"}}));
    let mut merging = partial.clone();
    merging.insert("mergeDefaultEvictionSettings".into(), true.into());
    let disk = |main: Option<&Map<_, _>>, drop_in: Option<&Map<_, _>>, line| {
        let config = effective(main, drop_in.cloned().as_slice(), &flags(line));
        assert_eq!(config["evictionHard"]["memory.available"], "500Mi");
        config["evictionHard"]["nodefs.available"].clone()
    };
    assert_eq!(disk(Some(&Map::new()), Some(&partial), ""), "10%");
    assert_eq!(disk(Some(&merging), None, ""), "10%");
    assert_eq!(disk(Some(&partial), None, ""), Value::Null);
    assert_eq!(disk(Some(&partial), Some(&merging), ""), Value::Null);
    assert_eq!(disk(Some(&merging), None, "--eviction-hard=memory.available<500Mi"), Value::Null);
}

#[test]
fn finds_fields_that_a_foreign_flag_hides() {
    let ours = config(
        "kubelet: {args: {port: 10251, feature-gates: C=true}, config: {maxPods: 9, port: 10251, podsPerCore: 2,
         kubeReserved: {cpu: 1}, featureGates: {A: true, B: true, C: true}}}",
    );
    let foreign = flags(
        "--max-pods=5 --port=1 --pods-per-core=2 --kube-reserved=memory=1Gi --feature-gates=A=false,C=false,D=true -v=1",
    );
    assert_eq!(
        json!(hidden_fields(&ours.kubelet, &foreign)),
        json!([
            ["featureGates.A", "feature-gates"],
            ["kubeReserved", "kube-reserved"],
            ["maxPods", "max-pods"]
        ])
    );
}

#[test]
fn state_files_go_stale_in_both_directions() {
    let pinned = |cpus| json!({"cpuManagerPolicy": "static", "reservedSystemCPUs": cpus});
    let counted = |cpu| json!({"cpuManagerPolicy": "static", "kubeReserved": {"cpu": cpu}});
    for (a, b, expected) in [
        (
            json!({}),
            json!({"maxPods": 5, "cpuManagerPolicy": "none", "memoryManagerPolicy": "None"}),
            &[][..],
        ),
        (json!({}), pinned("0"), &["cpu_manager_state"]),
        (pinned("0"), pinned("1"), &["cpu_manager_state"]),
        (pinned("0,1"), pinned("0-1"), &[]),
        (counted("100m"), counted("1"), &[]),
        (counted("1"), counted("1100m"), &["cpu_manager_state"]),
        (json!({}), json!({"memoryManagerPolicy": "Static"}), &["memory_manager_state"]),
    ] {
        let (a, b) = (map(a), map(b));
        assert_eq!(stale_state_files(&a, &b), expected, "{a:?} {b:?}");
        assert_eq!(stale_state_files(&b, &a), expected);
    }
}

#[test]
fn cpu_lists() {
    assert_eq!(parse_cpu_list("7,0-3,1-2"), Ok(vec![0, 1, 2, 3, 7]));
    assert_eq!(parse_cpu_list(""), Ok(vec![]));
    for bad in ["3-1", "a", "1,", "0-4294967295", "1 2"] {
        assert!(parse_cpu_list(bad).is_err(), "{bad}");
    }
}

#[test]
fn the_empty_endpoint_that_kubeadm_writes_sets_nothing() {
    assert_eq!(
        config("kubelet: {config: {containerRuntimeEndpoint: '', maxPods: 9}}"),
        config("kubelet: {config: {maxPods: 9}}")
    );
}
