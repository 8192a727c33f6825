//! Merging, spelling and the canonical form.

use drover_spec::{NodeConfig, Placement, Source, load};
use serde_json::json;

use crate::*;

const GPU_2: Placement = Placement { pool: 1, listed: Some(1) };

#[test]
fn a_node_overrides_its_pool_which_overrides_the_defaults() {
    let full = loaded(FULL);
    assert_eq!(lines(&full.warnings), [""; 0]);
    let rendered = full.cluster.render();
    assert_eq!(
        rendered["nodes"]["gpu-2"],
        json!({
            "pool": "gpu", "address": "192.0.2.12", "roles": ["worker"],
            "labels": {"version": "1.10", "rack": "007", "spot": "no", "tier": "gpu"},
            "taints": [],
            "kubelet": {
                "args": {"max-pods": "200", "cluster-dns": ["10.96.0.10", "10.96.0.11"]},
                "config": {"evictionHard": {"memory.available": "500Mi", "nodefs.available": "15%"}, "serializeImagePulls": false},
            },
            "mounts": [
                {"path": "/mnt/old", "device": "LABEL=old", "fsType": "xfs", "options": ["noatime"]},
                {"path": "/mnt/scratch", "tmpfs": {"size": "2Gi"}},
            ],
        })
    );
    assert_eq!(
        rendered["nodes"]["192.0.2.13"]["taints"],
        json!(["nvidia.com/gpu=true:NoSchedule"])
    );
    assert_eq!(rendered["nodes"]["cp-1"]["roles"], json!(["control-plane", "etcd"]));
    assert_eq!(rendered["pools"]["control"]["labels"], json!({"site": "ams", "version": "1.10"}));
}

#[test]
fn origins_name_the_line_that_won() {
    let cluster = loaded(FULL).cluster;
    let origins = cluster.origins(GPU_2);
    let at = |setting| {
        origins.iter().find(|origin| origin.setting == setting).unwrap().location.to_string()
    };
    assert_eq!(at("kubelet.args.max-pods"), "a.yaml:19");
    assert_eq!(at("kubelet.config.evictionHard.memory.available"), "a.yaml:8");
    assert_eq!(at("mounts./mnt/scratch"), "a.yaml:30");
    assert_eq!(
        cluster.config(GPU_2).settings(),
        origins.into_iter().map(|origin| (origin.setting, origin.value)).collect()
    );
}

/// If this fails, an upgrade would make every node look changed.
#[test]
fn the_stored_form_is_stable() {
    let config = config(
        "labels: {b: '', a: x}, taints: ['k:NoSchedule', 'a=b:NoExecute'], kubelet: {args: {v: 2}, config: {maxPods: 9, failSwapOn: no}},
         mounts: [{path: /c, tmpfs: {size: 1Mi}}, {path: /b, bind: /x, options: ro}, {path: /a, device: LABEL=d, fsType: xfs}]",
    );
    let stored = concat!(
        r#"{"labels":{"a":"x","b":""},"#,
        r#""taints":[{"key":"a","value":"b","effect":"NoExecute"},{"key":"k","effect":"NoSchedule"}],"#,
        r#""kubelet":{"args":{"v":["2"]},"config":{"failSwapOn":false,"maxPods":9}},"#,
        r#""mounts":[{"path":"/a","source":{"device":{"device":"LABEL=d","fsType":"xfs"}}},"#,
        r#"{"path":"/b","source":{"bind":{"from":"/x"}},"options":["ro"]},"#,
        r#"{"path":"/c","source":{"tmpfs":{"size":1048576}}}]}"#,
    );
    assert_eq!(config.to_json(), stored);
    assert_eq!(NodeConfig::default().to_json(), "{}");
    assert!(NodeConfig::from_json(r#"{"sysctls":{}}"#).is_err());
}

#[test]
fn spellings_mean_the_same() {
    for (a, b) in [
        ("kubelet: {args: {max-pods: 150}}", "kubelet: {args: {--max-pods: '150'}}"),
        (
            "kubelet: {args: {max-pods: 150, v: 2}}",
            "kubelet: {args: [-v2, --max_pods=150, max-pods=150]}",
        ),
        ("kubelet: {config: {maxPods: 150}}", "kubelet: {config: {maxPods: 150.0}}"),
        ("kubelet: {args: {fail-swap-on: True}}", "kubelet: {args: [--fail-swap-on]}"),
        (
            "kubelet: {config: {maxPods: '9', failSwapOn: 'TRUE'}}",
            "kubelet: {config: {failSwapOn: true, maxPods: 9}}",
        ),
        (
            "kubelet: {config: {kubeReserved: {cpu: 1}}}",
            "kubelet: {config: {kubeReserved: {cpu: '1'}}}",
        ),
        (
            "kubelet: {config: {clusterDNS: 10.0.0.1}}",
            "kubelet: {config: {clusterDNS: [10.0.0.1], kind: KubeletConfiguration}}",
        ),
        (
            "kubelet: {config: {memoryManagerPolicy: static}}",
            "kubelet: {config: {memoryManagerPolicy: Static}}",
        ),
        (
            "taints: ['a=b:NoSchedule', 'c:NoExecute']",
            "taints: ['c=:no-execute', {key: a, value: b, effect: NO_SCHEDULE}]",
        ),
        (
            "mounts: [{path: /mnt/a, tmpfs: {size: 1Gi}}]",
            "mounts: [{path: /mnt//a/, tmpfs: {size: 1024Mi}}]",
        ),
        (
            "mounts: [{path: /a, bind: /b, options: [ro, nodev]}]",
            "mounts: [{path: /a, bind: /b/, options: 'ro, nodev'}]",
        ),
        ("labels: {}, taints: [], kubelet: {args: {}, config: {featureGates: {}}}", "labels: null"),
    ] {
        assert_eq!(config(a).digest(), config(b).digest(), "{a}");
    }
}

#[test]
fn meaning_ignores_layout_and_nothing_else() {
    let plain = cluster(
        "pools: [{name: p, nodes: [a, b], labels: {x: y, z: w}, rollout: {soak: 60s, windows: [{days: [Sat, Sun]}]}}]",
    );
    let reworded = cluster(
        "x-shared: &shared {z: old, x: y}
rollout: {soak: 1m, canary: 1, windows: [{days: sat-sunday, hours: 0:00-24:00, timeZone: utc}]}
defaults: {labels: {<<: *shared, z: w}}
pools: [{name: p, roles: worker, nodes: [b, {name: a, labels: {x: y}}]}]",
    );
    assert_eq!(plain.meaning(), reworded.meaning());

    let original = loaded(FULL).cluster.meaning();
    for (old, new) in [
        ("rack: 007", "rack: 7"),
        ("[cp-1]", "[cp-2]"),
        ("gpu-*", "gpu*"),
        (".0/24", ".0/25"),
        ("192.0.2.12", "192.0.2.14"),
        (", etcd]", "]"),
        ("soak: 1m", "soak: 2m"),
        ("Berlin", "London"),
        ("v1beta1", "v1"),
        ("nodes: [gpu-1]", "nodes: []"),
    ] {
        assert_ne!(loaded(&FULL.replace(old, new)).cluster.meaning(), original, "{old}");
    }
}

#[test]
fn files_may_come_from_any_editor() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{FULL}").encode_utf16().flat_map(bytes).collect()
    };
    for bytes in [
        FULL.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}---\n{FULL}...\n---\n# the end\n").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        let source = Source::from_bytes("a.yaml".into(), &bytes).unwrap();
        assert_eq!(load(&[source]).unwrap().cluster.meaning(), loaded(FULL).cluster.meaning());
    }
    let latin1 = Source::from_bytes("a.yaml".into(), b"name: a\n# caf\xe9\n").unwrap_err();
    assert_eq!(latin1.one_line(), "a.yaml:2: the file is not UTF-8 text (save it as UTF-8)");
    assert_only(&errors(&format!("{HEADER}\0pools: []")), "a.yaml:4: the file is not UTF-8");

    let json = "{\n\t\"apiVersion\":\"drover/v1\",\"kind\":\"Cluster\",\"name\":\"test\",\n\t\"pools\":[{\"name\":\"p\",\"labels\":{\"a\\/b\":1.10}}]}";
    assert_eq!(
        loaded(json).cluster.meaning(),
        loaded(&with_pool("labels: {a/b: '1.10'}")).cluster.meaning()
    );
}

#[test]
fn null_removes_a_whole_map_but_an_empty_section_removes_nothing() {
    let cluster = cluster(
        "defaults: {labels: {a: b}, kubelet: {config: {kubeReserved: {cpu: 1, memory: 1Gi}, kubeReservedCgroup: /k}}}
pools: [{name: p, labels: null, kubelet: {config: {kubeReserved: null}}}]",
    );
    let settings = cluster.config(Placement { pool: 0, listed: None }).settings();
    assert_eq!(Vec::from_iter(settings.keys()), ["kubelet.config.kubeReservedCgroup", "labels.a"]);
}

#[test]
fn a_taint_is_its_key_and_effect() {
    let cluster = cluster(
        "defaults: {taints: ['db=a:NoSchedule', 'db=a:NoExecute', 'x=1:NoSchedule']}
pools: [{name: p, taints: [{key: db, effect: NoExecute, remove: true}, 'x=2:NoSchedule']}]",
    );
    assert_eq!(
        cluster.render()["pools"]["p"]["taints"],
        json!(["db=a:NoSchedule", "x=2:NoSchedule"])
    );
}

#[test]
fn a_folder_is_one_spec() {
    let pool = |name: &str| format!("pools: [{{name: {name}, nodes: [{name}-1]}}]\n");
    let main = format!("{HEADER}defaults: {{labels: {{a: b}}}}\n");
    let files = [
        source("1.yaml", &pool("z")),
        source("2.yaml", &main),
        source("3.yaml", &(HEADER.to_owned() + &pool("y"))),
        source("4.yaml", ""),
    ];
    let cluster = load(&files).unwrap().cluster;
    assert_eq!(Vec::from_iter(cluster.pools.iter().map(|pool| &pool.name)), ["z", "y"]);
    assert_eq!(
        cluster.origins(Placement { pool: 0, listed: Some(0) })[0].location.to_string(),
        "2.yaml:4"
    );

    for (extra, expected) in [
        ("pools: [{name: z}]", "5.yaml:1: duplicate pool `z` (it is also at 1.yaml:1"),
        ("defaults: {}", "5.yaml:1: duplicate key `defaults` (it is also at 2.yaml:4"),
        ("name: other", "5.yaml:1: this file is for cluster `other`, but 2.yaml:3"),
        ("apiVersion: v1\nkind: Pod\nspec: {}", "5.yaml:1: unknown apiVersion `v1`"),
    ] {
        let files = [&files[..], &[source("5.yaml", extra)]].concat();
        assert_only(&lines(&load(&files).unwrap_err()), expected);
    }
}
