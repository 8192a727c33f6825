use std::process::Command;

use drover_spec::Digest;
use drover_tests::fleet::{Agent, RUNTIME};
use drover_tests::{Coordinator, eventually, run};
use serde_json::Value;
use tempfile::TempDir;

use crate::coordinator;

const SPEC: &str = "apiVersion: drover/v1\nkind: Cluster\nname: c\nrollout: {soak: 0s}\n\
    pools: [{name: spot, ephemeral: true, size: 2, labels: {tier: spot}}, {name: fixed, labels: {tier: b}}]";

fn start(coordinator: &Coordinator, name: &str, token: &str) -> Agent {
    let mut agent = Agent::new(name);
    RUNTIME.block_on(agent.join(&coordinator.address, token)).unwrap();
    agent.start();
    agent
}

#[test]
fn an_ephemeral_pool_manages_newcomers_until_its_token_is_revoked() {
    let coordinator = coordinator();
    coordinator.apply(SPEC).ok();
    coordinator.drover(&["token", "create", "--pool", "fixed", "--ttl", "3y"]).exits(2);
    let token = coordinator.token(&["--pool", "spot", "--ttl", "3y", "--uses", "5"]);
    let fixed = start(&coordinator, "f1", &coordinator.token(&["--pool", "fixed"]));
    let first = start(&coordinator, "s1", &token);
    eventually("it has its label, with no apply", 30, || first.label("tier").is_some());
    assert_eq!(
        (fixed.label("tier"), &coordinator.node("f1")["phase"]),
        (None, &"unmanaged".into())
    );
    coordinator.await_status(&["pool spot is short of its size of 2: 1 enrolled, 1 connected"]);
    let _second = start(&coordinator, "s2", &token);
    eventually("it is short no longer", 30, || {
        !coordinator.drover(&["status"]).line().contains("short")
    });

    let listed = coordinator.drover(&["token", "list", "-o", "json"]).json();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["usesLeft"]), (1, &3.into()));
    let id = listed[0]["id"].as_str().unwrap();
    coordinator.drover(&["token", "revoke", id]).ok();
    coordinator.drover(&["token", "revoke", id]).exits(1).says(&["drover token list"]);
    let refusal =
        RUNTIME.block_on(Agent::new("s3").join(&coordinator.address, &token)).unwrap_err();
    assert!(refusal.to_string().contains("does not know this token"), "{refusal}");
    assert_eq!(coordinator.node("s1")["connected"], true);

    coordinator.drover(&["token", "revoke", &coordinator.token(&[])]).ok();
    assert_eq!(coordinator.drover(&["token", "list", "-o", "json"]).line(), "[]");
}

#[test]
fn user_data_pins_an_agent_that_outlives_an_upgrade() {
    let agents = TempDir::new().unwrap();
    let mut coordinator =
        Coordinator::start("127.0.0.1", &["--agent-dir", agents.path().to_str().unwrap()]);
    coordinator.apply(SPEC).ok();
    let print = ["cloud-init", "--pool", "spot"];
    coordinator.drover(&print).exits(1).says(&["has no agent to hand out"]);
    let deb = agents.path().join(format!("drover-agent_{}_arm64.deb", env!("CARGO_PKG_VERSION")));
    std::fs::write(&deb, "old").unwrap();
    coordinator.drover(&["cloud-init", "--pool", "nope"]).exits(1).says(&["no pool named"]);
    coordinator.drover(&[&print[..], &["--join", "a';b:1"]].concat()).exits(2);
    coordinator.drover(&["cloud-init", "--pool", "fixed"]).ok().says(&["enrolls 1 machine at"]);

    let text = coordinator.drover(&print).ok().says(&["any number of machines"]).line();
    assert!(text.starts_with("#cloud-config\n") && text.len() < 16_000, "EC2 takes 16 KB");
    let config: Value = serde_saphyr::from_str(&text).unwrap();
    let (settings, old) =
        (config["write_files"][0]["content"].as_str().unwrap(), Digest::of(b"old"));
    assert!(settings.contains(&format!("\ndeb aarch64 {old}\n")), "{settings}");
    coordinator.drover(&["token", "list"]).ok().says(&["unlimited"]);
    let listed = coordinator.drover(&["token", "list", "-o", "json"]).json();
    assert!(
        listed.as_array().unwrap().iter().any(|it| it["limits"]["maxNodes"] == 100),
        "{listed}"
    );

    std::fs::write(&deb, "new").unwrap();
    coordinator.restart();
    let fetch = |path: &str| {
        let url = format!("https://{}/agent/{path}", coordinator.address);
        run(Command::new("curl").args(["-sfk", "--noproxy", "*", "--path-as-is", &url]), "").stdout
    };
    assert_eq!([old, Digest::of(b"new")].map(|it| fetch(&it.to_string())), ["old", "new"]);
    assert_eq!(["../admin.yaml", "..%2Fadmin.yaml"].map(fetch), ["", ""]);
}
