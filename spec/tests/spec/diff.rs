//! Changes and their classes.

use drover_spec::{Change, Rule, diff};

use crate::config;

#[test]
fn a_change_has_its_name_and_both_values() {
    let threshold = |size| {
        config(&format!(
            "kubelet: {{config: {{evictionHard: {{memory.available: {size}, pid.available: 5%}}}}}}"
        ))
    };
    let expected = Change {
        setting: "kubelet.config.evictionHard.memory.available".into(),
        old: Some("1Gi".into()),
        new: Some("2Gi".into()),
        rule: Rule::KubeletSetting,
    };
    assert_eq!(diff(&threshold("1Gi"), &threshold("2Gi")), [expected]);
}

#[test]
fn each_change_gets_its_rule_there_and_back() {
    use Rule::*;
    let pinned = |cpu| {
        format!("kubelet: {{config: {{cpuManagerPolicy: static, kubeReserved: {{cpu: {cpu}}}}}}}")
    };
    let inner = "{path: /a/b, bind: /x}";
    for (a, b, there, back) in [
        ("", "labels: {a: b}", LabelAdded, LabelChanged),
        ("", "taints: ['a:NoSchedule']", TaintChanged, TaintChanged),
        ("", "taints: ['a:NoExecute']", NoExecuteTaintAdded, TaintChanged),
        (
            "taints: ['a=1:NoExecute']",
            "taints: ['a=2:NoExecute']",
            NoExecuteTaintAdded,
            NoExecuteTaintAdded,
        ),
        ("", "mounts: [{path: /a, tmpfs: {}}]", MountAdded, MountRemoved),
        (
            "mounts: [{path: /a, bind: /b}]",
            "mounts: [{path: /a, bind: /b, options: ro}]",
            MountChanged,
            MountChanged,
        ),
        (
            &format!("mounts: [{inner}]"),
            &format!("mounts: [{inner}, {{path: /a, tmpfs: {{}}}}]"),
            MountChanged,
            MountRemoved,
        ),
        ("", "kubelet: {args: {max-pods: 1}}", KubeletSetting, KubeletSetting),
        ("", "kubelet: {args: {from-the-future: 1}}", KubeletSetting, KubeletSetting),
        ("", "kubelet: {args: {cluster-dns: 10.0.0.1}}", KubeletDns, KubeletDns),
        ("", "kubelet: {args: {reserved-cpus: 0}}", CpuManager, CpuManager),
        ("", "kubelet: {config: {kubeReserved: {cpu: 2}}}", KubeletSetting, KubeletSetting),
        (&pinned(1), &pinned(2), CpuManager, CpuManager),
        ("", "kubelet: {config: {memoryManagerPolicy: Static}}", MemoryManager, MemoryManager),
        (
            "",
            "kubelet: {config: {topologyManagerPolicyOptions: {a: b}}}",
            TopologyManager,
            TopologyManager,
        ),
        ("", "kubelet: {args: {cgroup-driver: systemd}}", CgroupLayout, CgroupLayout),
    ] {
        let rules = |from, to| {
            diff(&config(from), &config(to)).iter().map(|change| change.rule).collect::<Vec<_>>()
        };
        assert_eq!((rules(a, b), rules(b, a)), (vec![there], vec![back]), "{b}");
    }
}
