//! The order of an agent's answers and reports, which a real node does not let a test choose.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use drover_tests::fleet::{Agent, RUNTIME, await_connected};
use drover_tests::{Coordinator, eventually};

#[test]
fn a_node_that_has_joined_is_not_asked_again_while_its_report_is_on_the_way() {
    let coordinator = Coordinator::start("127.0.0.1", &[]);
    let mut agents = [Agent::new("c1")];
    let host = agents[0].host.clone();
    host.is_blank.store(true, SeqCst);
    RUNTIME.block_on(agents[0].join(&coordinator.address, &coordinator.token(&[]))).unwrap();
    agents[0].start();
    await_connected(&agents);
    let apply = |admin: &str| {
        let spec = format!(
            "apiVersion: drover/v1\nkind: Cluster\nname: fleet\nrollout: {{soak: 0s}}\n\
             pools: [{{name: control, roles: [control-plane, etcd], nodes: [{{name: c1}}]}}]\n\
             kubernetes: {{version: 1.33.4, admins: [{admin}]}}\n"
        );
        coordinator.spawn_on(&spec, &["apply", "--yes", "--no-wait"]).wait().ok();
    };

    let installing = host.installer.blocking_lock();
    apply("first");
    eventually("c1 installs", 30, || host.installs.load(SeqCst) == 1);
    // After a failure, a newer revision is a reason to try again at once.
    apply("second");
    drop(installing);
    eventually("c1 has joined", 30, || coordinator.log().contains("c1: has joined the cluster"));
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(host.installs.load(SeqCst), 1, "{}", coordinator.log());
}
