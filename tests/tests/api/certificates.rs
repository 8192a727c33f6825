use std::sync::atomic::Ordering;

use drover_proto::channel::{DialError, Patience, dial, dial_pinned};
use drover_proto::credentials::{Holder, digests_of};
use drover_tests::fleet::{self, Agent, RUNTIME};
use drover_tests::{Coordinator, eventually};
use serde_json::json;

use crate::coordinator;

fn holder(agent: &Agent) -> Holder {
    Holder::from_pem(&agent.store.identity().unwrap().credentials.certificate).unwrap()
}

#[test]
fn certificates_renew_again_and_again_while_changes_roll_out() {
    let coordinator = Coordinator::start("127.0.0.1", &["--node-certificate-life", "12s"]);
    let agents = fleet::start(&coordinator, 20);
    let two_lives_on = holder(&agents[19]).not_after + std::time::Duration::from_secs(12);
    let mut round = 0;
    while jiff::Timestamp::now() < two_lives_on {
        round += 1;
        coordinator.apply(&fleet::spec(&format!("labels: {{round: r{round}}}"))).ok();
        assert!(agents.iter().all(|agent| agent.label("round") == Some(format!("r{round}"))));
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    for agent in &agents {
        assert!(holder(agent).not_after > two_lives_on);
        assert_eq!(
            (agent.host.trials.load(Ordering::SeqCst), agent.host.restarts.load(Ordering::SeqCst)),
            (round, 0)
        );
    }
}

#[test]
fn a_rotation_waits_for_an_offline_node_and_then_ends_the_old_certificates() {
    let coordinator = coordinator();
    let mut agents = fleet::start(&coordinator, 3);
    coordinator.drover(&["user", "add", "reader", "--role", "viewer"]).ok();
    agents[2].stop();
    std::fs::copy(
        coordinator.data().join("admin.yaml"),
        coordinator.folder.path().join("laptop.yaml"),
    )
    .unwrap();
    let (old, early_token) =
        (agents[0].store.identity().unwrap().credentials, coordinator.token(&[]));
    let status = || coordinator.drover(&["ca", "status", "-o", "json"]).json();
    let presents = |ca: &str| {
        RUNTIME
            .block_on(dial_pinned(
                &coordinator.address,
                None,
                ca.parse().unwrap(),
                Patience::COMMAND,
            ))
            .is_ok()
    };
    let trusted =
        |agent: &Agent| digests_of(&agent.store.identity().unwrap().credentials.ca).unwrap().len();

    coordinator.drover(&["ca", "rotate"]).ok();
    coordinator.drover(&["ca", "rotate"]).exits(1).says(&["w3", "--force"]);
    eventually("only w3 is left", 30, || status()["nodes"] == json!(["w3"]));
    let [new_ca, old_ca] =
        ["current", "retiring"].map(|name| status()[name].as_str().unwrap().to_owned());
    assert!(presents(&old_ca) && !presents(&new_ca));
    assert_eq!(agents.iter().map(trusted).collect::<Vec<_>>(), [2, 2, 1]);
    coordinator.drover(&["ca", "retire"]).exits(1).says(&["w3, reader"]);
    RUNTIME.block_on(Agent::new("late").join(&coordinator.address, &early_token)).unwrap();

    agents[2].start();
    coordinator.drover(&["user", "renew", "--config", "reader.yaml"]).ok();
    eventually("w3 has caught up", 30, || status()["nodes"] == json!([]));
    coordinator
        .drover(&["ca", "retire", "--config", "laptop.yaml"])
        .exits(1)
        .says(&["the config that you are using"]);
    coordinator.drover(&["ca", "retire"]).ok();
    assert!(presents(&new_ca) && !presents(&old_ca));
    eventually("the nodes have dropped the old CA", 30, || {
        agents.iter().all(|agent| trusted(agent) == 1)
    });
    coordinator.apply(&fleet::spec("labels: {a: b}")).ok();
    coordinator.drover(&["status", "--config", "reader.yaml"]).ok();
    let old = drover_proto::credentials::Credentials {
        ca: coordinator.credentials("reader.yaml").ca,
        ..old
    };
    let outcome = RUNTIME.block_on(dial(&old, Patience::COMMAND));
    assert!(matches!(outcome, Err(DialError::Rejected(_))), "{outcome:?}");
}

#[test]
fn a_node_locked_out_by_a_forced_retirement_comes_back_with_a_token() {
    let coordinator = coordinator();
    let mut agents = fleet::start(&coordinator, 1);
    coordinator.apply(&fleet::spec("labels: {a: b}")).ok();
    agents[0].stop();
    coordinator.drover(&["ca", "rotate"]).ok();
    eventually("admin.yaml has both CAs", 20, || {
        digests_of(&coordinator.credentials("data/admin.yaml").ca).unwrap().len() == 2
    });
    coordinator.drover(&["ca", "retire", "--force"]).ok();
    RUNTIME.block_on(agents[0].join(&coordinator.address, &coordinator.token(&[]))).unwrap();
    agents[0].start();
    fleet::await_connected(&agents);
    assert_eq!(
        (&coordinator.node("w1")["inSync"], agents[0].host.trials.load(Ordering::SeqCst)),
        (&true.into(), 1)
    );
}
