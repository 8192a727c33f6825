//! No access lasts longer, or reaches further, than it must.

use std::time::Duration;

use drover_proto::credentials::{Credentials, Holder};
use drover_tests::fleet::{self, Agent, RUNTIME};
use drover_tests::{Coordinator, eventually};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use serde_json::Value;

use crate::coordinator;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn join(coordinator: &Coordinator, agent: &Agent, token: &str) -> String {
    let joined = RUNTIME.block_on(agent.join(&coordinator.address, token));
    joined.err().map(|it| it.to_string()).unwrap_or_default()
}

fn holder(coordinator: &Coordinator, file: &str) -> Holder {
    Holder::from_pem(&coordinator.credentials(file).certificate).unwrap()
}

/// Signs the viewer's certificate again, as if it had been issued `age` ago for `life`.
fn backdate(coordinator: &Coordinator, file: &str, age: Duration, life: Duration) {
    let database = rusqlite::Connection::open(coordinator.data().join("drover.db")).unwrap();
    let stored =
        database.query_row("SELECT value FROM entries WHERE key = 'authority'", [], |row| {
            row.get::<_, Vec<u8>>(0)
        });
    let ca = serde_json::from_slice::<Value>(&stored.unwrap()).unwrap()["current"].take();
    let key = |pem: &str| KeyPair::from_pem(pem).unwrap();
    let issuer = Issuer::from_ca_cert_pem(
        ca["certificate"].as_str().unwrap(),
        key(ca["key"].as_str().unwrap()),
    )
    .unwrap();
    let (old, user, mut params) =
        (coordinator.credentials(file), holder(coordinator, file), CertificateParams::default());
    params.distinguished_name.push(DnType::CommonName, user.name);
    params.distinguished_name.push(DnType::OrganizationName, user.grant);
    params.distinguished_name.push(DnType::OrganizationalUnitName, "viewer");
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
    params.not_before = (std::time::SystemTime::now() - age).into();
    params.not_after = params.not_before + life + drover_proto::credentials::BACKDATING;
    let certificate = params.signed_by(&key(&old.key), &issuer).unwrap().pem();
    Credentials { certificate, ..old }.save(&coordinator.folder.path().join(file)).unwrap();
}

#[test]
fn a_users_certificate_lasts_90_days_and_renews_on_use_unless_it_has_a_ttl() {
    let coordinator = coordinator();
    let status = |file| coordinator.drover(&["status", "--config", file]);
    coordinator.drover(&["user", "add", "reader", "--role", "viewer"]).ok();
    for file in ["reader.yaml", "data/admin.yaml"] {
        assert!(holder(&coordinator, file).life().abs_diff(DAY * 90).as_secs() < 5);
    }
    backdate(&coordinator, "reader.yaml", DAY * 80, DAY * 90);
    status("reader.yaml").ok();
    assert!(holder(&coordinator, "reader.yaml").age() < DAY);
    backdate(&coordinator, "reader.yaml", DAY * 91, DAY * 90);
    status("reader.yaml").exits(1);
    backdate(&coordinator, "reader.yaml", DAY * 91, DAY * 7300);
    status("reader.yaml").exits(1).says(&["not renewed within 90 days"]);

    coordinator.drover(&["user", "add", "ci", "--role", "admin", "--ttl", "1y"]).ok();
    let end = holder(&coordinator, "ci.yaml").not_after;
    assert!(holder(&coordinator, "ci.yaml").life() > DAY * 364);
    coordinator.drover(&["user", "renew", "--config", "ci.yaml"]).ok();
    assert!(holder(&coordinator, "ci.yaml").not_after <= end + Duration::from_secs(1));
}

#[test]
fn a_long_lived_token_has_a_cap_and_may_be_bound_to_a_network() {
    let coordinator = coordinator();
    coordinator.apply(&fleet::spec("ephemeral: true")).ok();
    let token = |more: &[&str]| {
        coordinator.token(&[&["--pool", "all", "--uses", "9", "--ttl", "1y"], more].concat())
    };
    let enroll = |name, token: &str| join(&coordinator, &Agent::new(name), token);
    let capped = token(&["--max-nodes", "1", "--network", "192.0.2.0/24,127.0.0.1"]);
    assert_eq!(enroll("w1", &capped), "");
    assert!(enroll("w2", &capped).contains("its limit of 1 nodes"));
    coordinator.drover(&["node", "remove", "w1", "--yes"]).ok();
    assert_eq!(enroll("w2", &capped), "");
    assert!(
        enroll("w3", &token(&["--network", "192.0.2.0/24"]))
            .contains("does not work from 127.0.0.1")
    );
    coordinator.drover(&["token", "create", "--network", "lan"]).exits(2).says(&["not a network"]);
}

#[test]
fn an_expired_nodes_name_is_still_its_own() {
    let coordinator = Coordinator::start("127.0.0.1", &["--node-certificate-life", "5s"]);
    let (own, token) = (Agent::new("w1"), coordinator.token(&["--uses", "9"]));
    assert_eq!(join(&coordinator, &own, &token), "");
    let end =
        Holder::from_pem(&own.store.identity().unwrap().credentials.certificate).unwrap().not_after;
    eventually("it has expired", 20, || jiff::Timestamp::now() > end + Duration::from_secs(2));
    assert!(join(&coordinator, &Agent::new("w1"), &token).contains("already enrolled"));
    assert_eq!(join(&coordinator, &own, &token), "");
}

#[test]
fn a_viewer_sees_no_files_or_scripts_content() {
    let coordinator = coordinator();
    let _agents = fleet::start(&coordinator, 1);
    coordinator.drover(&["user", "add", "reader", "--role", "viewer"]).ok();
    let host = "provision: {}, host: {files: [{path: /srv/a, content: hush}], preInstallScript: echo hush}";
    coordinator.apply(&fleet::spec(host)).ok();
    coordinator.drover(&["history", "1"]).ok().says(&["hush"]);
    for command in [
        &["history", "1"][..],
        &["explain", "w1"],
        &["events"],
        &["status"],
        &["history"],
        &["nodes"],
    ] {
        let shown = coordinator
            .drover(&[command, &["--config", "reader.yaml", "-o", "json"]].concat())
            .line();
        assert!(!shown.contains("hush"), "{shown}");
    }
}

#[test]
fn a_shared_address_is_no_nodes_own_and_its_failures_harm_no_one() {
    let mut coordinator = coordinator();
    coordinator.apply(&fleet::spec("").replace("names: ['w*']", "cidrs: [127.0.0.0/8]")).ok();
    let (agent, spent) = (Agent::new("w1"), coordinator.token(&[]));
    agent.host.addresses.lock().unwrap().push("192.0.2.5".into());
    assert_eq!(join(&coordinator, &agent, &spent), "");
    assert_ne!(coordinator.node("w1")["pool"], "all");

    // Only so many are recorded in a minute, or until a restart.
    for _ in 0..11 {
        coordinator.restart();
        (0..22).for_each(|_| {
            assert!(join(&coordinator, &Agent::new("w2"), &spent).contains("used up"))
        });
    }
    assert_eq!(join(&coordinator, &Agent::new("w2"), &coordinator.token(&[])), "");
    let events = coordinator.drover(&["events", "--tail", "999"]).line();
    assert_eq!(events.matches("refused an enrollment").count(), 200);
}
