//! Operations at moments that a real node does not let a test choose.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use drover_tests::fleet::{Agent, RUNTIME, await_connected};
use drover_tests::{Coordinator, eventually, stays};
use serde_json::Value;

/// Enrolls `c1`, once `prepare` has had its way with the machine.
fn with_control_plane(prepare: impl FnOnce(&Agent)) -> (Coordinator, Agent) {
    let coordinator = crate::coordinator();
    let mut agent = Agent::new("c1");
    prepare(&agent);
    RUNTIME.block_on(agent.join(&coordinator.address, &coordinator.token(&[]))).unwrap();
    agent.start();
    await_connected(std::slice::from_ref(&agent));
    (coordinator, agent)
}

fn with_blank_machine() -> (Coordinator, Agent) {
    with_control_plane(|agent| agent.host.is_blank.store(true, SeqCst))
}

fn apply(coordinator: &Coordinator, admin: &str) {
    let spec = format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: fleet\nrollout: {{soak: 0s}}\n\
         pools: [{{name: control, roles: [control-plane, etcd], nodes: [{{name: c1}}]}}]\n\
         kubernetes: {{version: 1.33.4, admins: [{admin}]}}\n"
    );
    coordinator.spawn_on(&spec, &["apply", "--yes", "--no-wait"]).wait().ok();
}

#[test]
fn a_node_that_has_joined_is_not_asked_again_while_its_report_is_on_the_way() {
    let (coordinator, agent) = with_blank_machine();
    let installing = agent.host.installer.blocking_lock();
    apply(&coordinator, "first");
    eventually("c1 installs", 30, || agent.host.installs.load(SeqCst) == 1);
    // After a failure, a newer revision is a reason to try again at once.
    apply(&coordinator, "second");
    drop(installing);
    eventually("c1 has joined", 30, || coordinator.log().contains("c1: has joined the cluster"));
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(agent.host.installs.load(SeqCst), 1, "{}", coordinator.log());
}

#[test]
fn a_join_that_is_called_off_waits_for_the_next_apply() {
    let (mut coordinator, agent) = with_blank_machine();
    let installing = agent.host.installer.blocking_lock();
    apply(&coordinator, "first");
    eventually("c1 installs", 30, || agent.host.installs.load(SeqCst) == 1);
    coordinator.restart();
    coordinator.await_status(&["operation 1 (join c1): runs its pre-install script"]);
    coordinator.drover(&["operation", "cancel", "1"]).ok();
    drop(installing);
    stays("it does not start again", 2, || agent.host.installs.load(SeqCst) == 1);
    coordinator.drover(&["operation", "cancel", "1"]).exits(1).says(&["has ended already"]);
    coordinator.drover(&["operation", "wait", "9"]).exits(1).says(&["no operation 9"]);

    apply(&coordinator, "first");
    eventually("c1 has joined", 30, || coordinator.log().contains("c1: has joined the cluster"));
}

#[test]
fn a_certificate_that_a_renewal_does_not_extend_is_left_to_its_own_ca() {
    let soon = drover_proto::now() + Duration::from_secs(24 * 3600);
    let (coordinator, _agent) =
        with_control_plane(|agent| *agent.host.certificates_expire.lock().unwrap() = Some(soon));
    apply(&coordinator, "first");
    coordinator.await_status(&["kubeadm could not renew it"]);
    assert_eq!(coordinator.log().matches("to renew the control planes' certificates").count(), 1);
}

/// Edits an entry of a stopped coordinator's store.
fn edit(coordinator: &Coordinator, key: &str, old: &str, new: &str) {
    let database = rusqlite::Connection::open(coordinator.data().join("drover.db")).unwrap();
    let select = "SELECT value FROM entries WHERE key = ?1";
    let stored: Vec<u8> = database.query_row(select, [key], |row| row.get(0)).unwrap();
    let edited = String::from_utf8(stored).unwrap().replacen(old, new, 1);
    let update = "UPDATE entries SET value = ?1 WHERE key = ?2";
    database.execute(update, (edited.into_bytes(), key)).unwrap();
}

#[test]
fn a_restored_store_holds_its_nodes_also_if_it_needs_a_migration() {
    let (mut coordinator, _agent) = with_control_plane(|_| {});
    coordinator.kill();
    edit(&coordinator, "node/c1", "{", r#"{"leaving":true,"#);
    edit(&coordinator, "meta", r#""restored":false"#, r#""restored":true"#);
    coordinator.restart();
    assert_eq!(coordinator.node("c1")["phase"], "held");
    assert_eq!(coordinator.json("operations"), Value::Array(Vec::new()));
}

#[test]
fn a_reset_that_format_1_left_unfinished_comes_back_paused() {
    let (mut coordinator, _agent) = with_control_plane(|_| {});
    coordinator.kill();
    edit(&coordinator, "node/c1", "{", r#"{"leaving":true,"#);
    for _ in 0..2 {
        coordinator.restart();
        coordinator.await_status(&["operation 1 (reset c1): is paused"]);
        assert_eq!(coordinator.json("operations").as_array().unwrap().len(), 1);
        assert_eq!(coordinator.node("c1")["phase"], "draining");
    }
    coordinator.drover(&["operation", "cancel", "1"]).ok();
    eventually("it is back at work", 30, || coordinator.node("c1")["phase"] == "unassigned");
}

#[test]
fn with_one_control_plane_the_plan_states_the_outage() {
    let (coordinator, _agent) = with_control_plane(|_| {});
    let plan = |settings: &str| {
        coordinator.plan(&format!(
            "apiVersion: drover/v1\nkind: Cluster\nname: fleet\n\
             pools: [{{name: control, roles: [control-plane, etcd], nodes: [c1], {settings}}}]"
        ))
    };
    plan("host: {kernelArgs: [quiet]}")
        .says(&["1 control plane there", "can be away while c1 changes"]);
    assert!(!plan("labels: {a: b}").ok().text().contains("can be away"));
}
