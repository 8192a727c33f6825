use drover_tests::lab::{self, lab, on};
use drover_tests::{Cluster, eventually, kube, stays};
use nix::sys::signal::Signal;

use crate::{FATAL, THREE, max_pods};

fn having(number: u32) -> [bool; 3] {
    THREE.map(|node| lab::runs_with(node, &format!("--max-pods={number}")))
}

#[test]
fn a_rollout_can_be_detached_from_paused_resumed_and_waited_for() {
    let cluster = Cluster::with(&THREE);
    let apply = cluster.start_apply(&cluster.spec(&max_pods(50), "soak: 6s"));
    cluster.await_status(&["n1: soaks"]);
    apply.signal(Signal::SIGINT);
    cluster.drover(&["rollout", "pause"]).ok();
    apply.wait().exits(1).says(&["detached; the rollout goes on"]);
    stays("only the canary has it", 8, || having(50) == [true, false, false]);
    cluster.drover(&["status"]).ok().says(&["paused by admin", "drover rollout resume"]);
    cluster.drover(&["rollout", "wait", "--timeout", "1s"]).exits(1).says(&["has not ended"]);

    let events = cluster.spawn(&["events", "--follow", "-o", "json"], "");
    cluster.drover(&["rollout", "resume"]).ok();
    cluster.drover(&["rollout", "wait"]).ok().says(&["Revision 1 is complete"]);
    assert_eq!(having(50), [true; 3]);
    eventually("the follower has seen the end", 10, || {
        events.so_far().stdout.contains("revision 1 is complete")
    });
    cluster.drover(&["events"]).ok().says(&[
        "[admin] paused revision 1",
        "[admin] resumed revision 1",
        "n3 has revision 1",
    ]);
    cluster.drover(&["rollout", "pause"]).exits(1).says(&["no rollout is under way"]);
}

#[test]
fn abort_leaves_nodes_as_they_are_and_rollback_takes_them_back() {
    let cluster = Cluster::with(&THREE);
    cluster.apply(&cluster.spec(&max_pods(40), "")).ok();
    cluster
        .spawn_on(&cluster.spec(&max_pods(50), "soak: 2m"), &["apply", "--yes", "--no-wait"])
        .wait()
        .ok();
    cluster.await_status(&["n1: soaks"]);
    cluster.drover(&["rollout", "abort"]).ok();
    stays("nothing moves", 2, || having(50) == [true, false, false]);
    cluster.drover(&["rollback", "--yes"]).ok().says(&["1 node will change", "50 -> 40"]);
    assert_eq!(having(40), [true; 3]);

    let sixty = cluster.spec(&max_pods(60), "");
    cluster.apply(&sixty).ok();
    cluster.drover(&["rollback"]).exits(2).says(&["60 -> 40", "--yes"]);
    cluster.spawn(&["rollback"], "y\n").wait().ok();
    assert_eq!(having(40), [true; 3]);
    cluster.apply(&sixty).exits(1).says(&["--retry"]);
    assert_eq!(cluster.outcomes(), ["completed", "rolled-back", "rolled-back", "completed"]);
}

#[test]
fn on_failure_pause_waits_for_a_person_and_a_new_apply_supersedes() {
    let cluster = Cluster::with(&THREE);
    let others = lab::invocations(&["n2", "n3"]);
    cluster
        .apply(&cluster.spec(FATAL, "onFailure: pause"))
        .exits(1)
        .says(&["paused", "the kubelet died"]);
    assert_eq!(kube::configz("n1")["address"], "0.0.0.0");
    cluster
        .drover(&["explain", "n1"])
        .ok()
        .says(&["Last error", "cannot assign requested address"]);
    assert_eq!(lab::invocations(&["n2", "n3"]), others);

    let first = cluster.start_apply(&cluster.spec(&max_pods(50), "soak: 2m"));
    eventually("the canary is on trial", 30, || having(50)[0]);
    cluster.apply(&cluster.spec(&max_pods(60), "")).ok();
    first.wait().exits(1).says(&["superseded by revision 3"]);
    assert_eq!(having(60), [true; 3]);
    assert_eq!(cluster.outcomes(), ["superseded", "superseded", "completed"]);
}

#[test]
fn a_skipped_dead_node_holds_nothing_up_and_catches_up_on_its_return() {
    let cluster = Cluster::with(&THREE);
    on("n2", "systemctl stop kubelet; systemctl stop drover-agent");
    lab(&["cut", "n2"]).ok();
    let apply = cluster.start_apply(&cluster.spec(&max_pods(50), ""));
    cluster.await_status(&["used up by n2"]);
    cluster.drover(&["rollout", "skip", "n2"]).ok();
    apply.wait().ok();
    assert_eq!((having(50), &cluster.node("n2")["inSync"]), ([true, false, true], &false.into()));

    kube::kubectl(&["cordon", "n1"]).ok();
    lab(&["boot", "n2"]).ok();
    cluster.await_status(&["n2: waits for a slot", "n1 (cordoned)"]);
    assert!(!having(50)[1]);
    kube::kubectl(&["uncordon", "n1"]).ok();
    eventually("n2 has caught up", 60, || cluster.node("n2")["inSync"] == true);
    assert_eq!(having(50), [true; 3]);
}

#[test]
fn ci_can_gate_on_the_plan_and_apply_only_what_was_reviewed() {
    let cluster = Cluster::with(&["n1"]);
    let spec = cluster.spec("labels: {a: b}", "");
    let digest = cluster.plan_json(&spec)["digest"].as_str().unwrap().to_owned();
    cluster.spawn_on(&spec, &["plan", "--exit-code"]).wait().exits(3).says(&[&digest]);
    assert_eq!(kube::label("n1", "a"), None);

    let expect = ["apply", "--expect", &digest];
    cluster
        .spawn_on(&cluster.spec("labels: {a: c}", ""), &expect)
        .wait()
        .exits(1)
        .says(&["not the plan that was reviewed"]);
    cluster.spawn_on(&spec, &expect).wait().ok();
    assert_eq!(kube::label("n1", "a").unwrap(), "b");
    cluster.spawn_on(&spec, &["plan", "--exit-code"]).wait().ok();
    cluster.apply(&cluster.spec("", "")).ok();
    cluster.spawn_on(&spec, &expect).wait().exits(1).says(&["not the plan that was reviewed"]);
}

#[test]
fn a_check_that_fails_at_a_nodes_turn_pauses_and_is_made_again_on_resume() {
    let cluster = Cluster::with(&["n1"]);
    on("n1", "systemctl stop drover-agent");
    let apply = cluster.start_apply(&cluster.spec("mounts: [{path: /mnt/a, bind: /srv/late}]", ""));
    cluster.await_status(&["n1: waits for its agent"]);
    on("n1", "systemctl start drover-agent");
    apply.wait().exits(1).says(&["paused", "/srv/late does not exist"]);
    on("n1", "mkdir /srv/late");
    cluster.drover(&["rollout", "resume"]).ok();
    cluster.drover(&["rollout", "wait"]).ok();
    assert_ne!(lab::mounted("n1", "/mnt/a"), "");
}
