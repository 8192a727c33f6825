use drover_tests::kube;

use crate::*;

pub fn a_bad_flag_stops_at_the_first_control_plane(life: &mut Life) {
    let before = PLANES.map(api_server);
    let bad = life.spec().replace("args: {shutdown", "args: {no-such-flag: 1, shutdown");
    life.fleet.apply(&bad).exits(1).says(&[
        "c1",
        "kube-apiserver died",
        "unknown flag: --no-such-flag",
        "rolled back",
    ]);
    assert_eq!(PLANES.map(api_server)[1..], before[1..]);
    assert!(!api_server("c1").is_empty());
    for node in PLANES {
        on(node, "! grep -rq no-such-flag /etc/kubernetes");
    }
    for node in &PLANES[1..] {
        on(node, "! grep -rq no-such-flag /var/log/pods");
    }
}

/// What etcd holds for the Secret `plain`.
fn stored(node: &str) -> String {
    let pki = "/etc/kubernetes/pki/etcd";
    on(
        node,
        &format!(
            "nsenter --target $(pidof etcd) --mount /bin/etcdctl --cacert {pki}/ca.crt --cert {pki}/server.crt \
             --key {pki}/server.key get /registry/secrets/shop/plain | tr -cd '[:print:]'"
        ),
    )
}

#[track_caller]
fn assert_encrypted(node: &str, key: &str) {
    let bytes = stored(node);
    assert!(
        bytes.contains(&format!("k8s:enc:secretbox:v1:{key}:")) && !bytes.contains("open-sesame"),
        "{bytes}"
    );
    assert_eq!(kube::get(&["secret", "plain"])["data"]["word"], "b3Blbi1zZXNhbWU=");
}

pub fn a_secret_leaves_etcds_bytes(life: &mut Life) {
    kubectl(&["create", "secret", "generic", "plain", "--from-literal", "word=open-sesame"]).ok();
    assert!(stored("c2").contains("open-sesame"));
    life.set("secretsEncryption", "true")
        .ok()
        .says(&["to encrypt Secrets with key 1", "Secret(s) again"]);
    assert_encrypted("c2", "key1");
    assert_eq!(life.fleet.plan_json(&life.spec())["hasChanges"], false);
}

pub fn certificates_are_renewed_and_a_key_is_rotated(life: &mut Life) {
    let served = || {
        on(
            "c1",
            &format!(
                "openssl s_client -connect {VIP}:6443 </dev/null 2>/dev/null | openssl x509 -noout -serial -ext subjectAltName"
            ),
        )
    };
    let (before, until) =
        (served(), life.fleet.json("status")["kubernetes"]["certificatesExpire"].to_string());
    life.fleet.drover(&["certs", "renew", "--yes"]).ok();
    assert_ne!(served(), before);
    assert!(life.fleet.json("status")["kubernetes"]["certificatesExpire"].to_string() > until);

    life.section.insert("certSANs", "[api.lab.test]".into());
    life.set("secretsEncryption", "{key: 2}").ok();
    assert_encrypted("c1", "key2");
    assert!(served().contains("api.lab.test") && served().contains(VIP));
}
