use crate::*;

#[test]
fn bmctls_documents_may_come_in_any_order() {
    let outcome = imported(BMCTL);
    let loom = outcome.node("198.51.100.22");
    assert_eq!(
        (&loom["labels"], &loom["taints"]),
        (&json!({"thread": "wool"}), &json!(["lint:PreferNoSchedule"]))
    );
    assert_eq!(
        loom["kubelet"]["args"],
        json!({"max-pods": "200", "registry-qps": "0", "serialize-image-pulls": "false"})
    );
    assert_eq!(
        loom["volumes"],
        json!([
            {"discover": "/mnt/bolts", "storageClass": "bolts"},
            {"share": "/mnt/scraps", "count": 5, "storageClass": "scraps"},
        ])
    );
    let host = &outcome.spec["defaults"]["host"];
    assert_eq!(
        host["proxy"],
        json!({"url": "http://proxy.weave.example:3128", "credentials": "proxy-login",
               "noProxy": [".weave.example", "a.example", "b.example"]})
    );
    assert_eq!(
        host["registries"][1],
        json!({"host": "quay.io", "mirrors": ["https://mirror.weave.example"], "credentials": "quay-io-login", "loginIsForMirrors": true})
    );
    assert_eq!(outcome.node("198.51.100.20")["roles"], json!(["control-plane"]));
    assert_eq!(outcome.node("198.51.100.21")["pool"], "load-balancer");
    assert_eq!(outcome.spec["pools"][2]["rollout"], json!({"maxUnavailable": 2}));
    assert_eq!(
        outcome.spec["maintenance"],
        json!({"nodes": ["198.51.100.23"], "cidrs": ["198.51.100.24/30"]})
    );
    outcome.says(&[
        "`Secret`",
        "gcrKeyPath",
        "k8sIP",
        "caCertPath",
        "`spec.authentication` (clientSecret, oidc)",
    ]);

    let reversed: Vec<_> = BMCTL.split("---\n").collect::<Vec<_>>().into_iter().rev().collect();
    assert_eq!(imported(&reversed.join("---\n")).yaml, outcome.yaml);
}

#[test]
fn a_proxy_survives_a_bad_entry_and_loses_its_query() {
    let outcome =
        imported(&BMCTL.replace(":3128", ":3128?token=hush").replace("a.example,", "a;b c"));
    let proxy = &outcome.says(&["`a;b`", "query"]).spec["defaults"]["host"]["proxy"];
    assert_eq!(proxy["noProxy"], json!([".weave.example", "c", "b.example"]));
}

#[test]
fn a_pool_of_another_cluster_is_not_mixed_in() {
    let text = BMCTL.replace("clusterName: weave", "clusterName: knit");
    refused(&text, &["several clusters: `weave`, `knit`", "--cluster"]);
    let outcome =
        attempt(&text, &Options { cluster: Some("weave"), ..Options::default() }).unwrap();
    assert!(outcome.says(&["left out the cluster `knit`"]).node("198.51.100.22").is_null());
}

#[test]
fn an_address_must_be_one_and_in_one_pool() {
    refused(&BMCTL.replace("100.23\n", "100.20\n"), &["198.51.100.20 is in a pool already"]);
    refused(
        &BMCTL.replace("address: 198.51.100.23", "address: {WORKER}"),
        &["in:8: ", "`{WORKER}` is an unfilled"],
    );
}

#[test]
fn gkeonprem_has_its_own_spellings() {
    let outcome =
        attempt(POOLS, &Options { cluster: Some("quarry"), ..Options::default() }).unwrap();
    let drill = outcome.node("198.51.100.42");
    assert_eq!(drill["labels"], json!({"bit": "diamond", "depth": "deep"}));
    assert_eq!(drill["taints"], json!(["dust:PreferNoSchedule"]));
    assert_eq!(
        outcome.node("198.51.100.41")["kubelet"]["args"],
        json!({"serialize-image-pulls": "false"})
    );
    assert_eq!(outcome.spec["maintenance"], json!({"nodes": ["198.51.100.42"]}));
    outcome.says(&["the taint `noise`: it has no `effect`"]);
}
