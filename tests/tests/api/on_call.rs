//! Holds, one pool at a time, a way round the window, and the webhook.

use std::sync::atomic::Ordering;

use drover_tests::network::Webhook;
use drover_tests::{eventually, fleet, stays};

use crate::coordinator;

fn two_pools(rest: &str) -> String {
    format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: c\npools: [{{name: a, nodes: [w1]}}, {{name: b, nodes: [w2]}}]\n\
         {rest}\n"
    )
}

fn labelled(value: &str) -> String {
    two_pools(&format!("rollout: {{soak: 0s}}\ndefaults: {{labels: {{v: {value}}}}}"))
}

#[test]
fn a_hold_keeps_changes_off_a_node_through_a_restart_and_ends_in_time() {
    let mut coordinator = coordinator();
    let agents = fleet::start(&coordinator, 2);
    coordinator.apply(&fleet::spec("labels: {v: a}")).ok();
    coordinator.drover(&["node", "hold", "w2", "--for", "1y"]).exits(2).says(&["30 days"]);
    coordinator.drover(&["node", "hold", "w2"]).ok();
    coordinator.restart();
    fleet::await_connected(&agents);
    let apply = coordinator.start_apply(&fleet::spec("labels: {v: b}"));
    coordinator.await_status(&[
        "w2: waits for its hold",
        "w2: held by admin until",
        "node resume w2",
    ]);
    stays("it keeps what it has", 1, || agents[1].label("v").unwrap() == "a");
    coordinator.drover(&["node", "resume", "w2"]).ok();
    apply.wait().ok().says(&["w2 is held"]);

    coordinator.drover(&["node", "hold", "w2", "--for", "2s"]).ok();
    coordinator.apply(&fleet::spec("labels: {v: c}")).ok();
    coordinator.drover(&["events"]).ok().says(&["w2 is no longer held"]);
    assert_eq!(agents[1].label("v").unwrap(), "c");
}

#[test]
fn one_pool_goes_now_and_the_others_only_with_a_later_apply() {
    let mut coordinator = coordinator();
    let agents = fleet::start(&coordinator, 2);
    let values = || [0, 1].map(|it| agents[it].label("v").unwrap());
    coordinator.apply(&labelled("old")).ok();
    coordinator.spawn_on(&labelled("new"), &["plan", "--pool", "c"]).wait().exits(2);
    let only_b = coordinator.spawn_on(&labelled("new"), &["apply", "--yes", "--pool", "b"]);
    only_b.wait().ok().says(&["1 node will change", "includes their pool: w1"]);
    coordinator.restart();
    fleet::await_connected(&agents);
    stays("the other pool is as it was", 1, || values() == ["old", "new"]);
    coordinator.await_status(&["1 in sync", "changes for w1 that wait"]);

    // A rollback to that revision must not bring the rest of it.
    agents[1].host.failure.lock().unwrap().replace("no".into());
    coordinator.apply(&labelled("bad")).exits(1);
    assert_eq!(values(), ["old", "new"]);
    coordinator.apply(&labelled("new")).ok().says(&["1 node will change"]);
    assert_eq!(values(), ["new", "new"]);
}

#[test]
fn a_pool_that_was_left_out_is_never_moved_by_a_rollback_and_gets_its_old_secret_back() {
    let coordinator = coordinator();
    let agents = fleet::start(&coordinator, 2);
    let spec = |value: &str, soak: &str| {
        let file = "host: {files: [{path: /etc/app/login, secret: login}]}";
        let spec = two_pools(&format!(
            "rollout: {{soak: 0s}}\ndefaults: {{labels: {{v: {value}}}, {file}}}"
        ));
        spec.replace("[w2]", &format!("[w2], rollout: {{soak: {soak}}}"))
    };
    let set = |value| coordinator.spawn(&["secret", "set", "login"], value).wait().ok();
    set("first");
    coordinator.apply(&spec("old", "0s")).ok();
    for value in ["second", "third"] {
        set(value);
        coordinator.spawn_on(&spec(value, "0s"), &["apply", "--yes", "--pool", "a"]).wait().ok();
    }
    coordinator.drover(&["rollback", "--yes"]).ok();
    assert_eq!([0, 1].map(|it| agents[it].label("v").unwrap()), ["second", "old"]);

    let _all = coordinator.start_apply(&spec("all", "1h"));
    coordinator.await_status(&["w2: soaks"]);
    coordinator.drover(&["rollback", "--yes"]).ok();
    assert_eq!(agents[1].label("v").unwrap(), "old");
    assert_eq!(*agents[1].host.secrets.lock().unwrap(), [b"first"]);
}

#[test]
fn now_goes_outside_the_window_also_for_a_rollout_that_waits_for_it() {
    let coordinator = coordinator();
    let agents = fleet::start(&coordinator, 1);
    let day = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(72)).strftime("%a");
    let spec = fleet::spec(&format!(
        "kubelet: {{args: {{v: 2}}}}, rollout: {{windows: [{{days: [{day}]}}]}}"
    ));
    coordinator.apply(&spec.replace("kubelet: {args: {v: 2}}, ", "")).ok();
    let waiting = coordinator.start_apply(&spec);
    coordinator.await_status(&["waits for the next rollout window"]);
    let reviewed = coordinator.plan_json(&spec)["digest"].as_str().unwrap().to_owned();
    coordinator.spawn_on(&spec, &["apply", "--now", "--expect", &reviewed]).wait().exits(1);
    coordinator.spawn_on(&spec, &["apply", "--now", "--yes"]).wait().ok();
    waiting.wait().exits(1).says(&["superseded"]);
    assert_eq!(agents[0].host.restarts.load(Ordering::SeqCst), 1);
    coordinator.drover(&["rollback", "--now", "--yes"]).ok();
    assert_eq!(agents[0].host.restarts.load(Ordering::SeqCst), 2);
}

#[test]
fn the_webhook_hears_once_of_each_start_end_failure_and_stall() {
    let (mut coordinator, webhook) = (coordinator(), Webhook::start());
    let agents = fleet::start(&coordinator, 1);
    let url = format!("http://127.0.0.1:{}/hooks/hush", webhook.port);
    let spec = |value: &str, target: &str| {
        format!(
            "{}notify: {{{target}, stalledAfter: 2s}}\n",
            fleet::spec(&format!("labels: {{v: {value}}}"))
        )
    };
    let heard = || {
        let events =
            webhook.bodies().into_iter().map(|it| format!("{} {}", it["revision"], it["event"]));
        events
            .map(|it| it.replace('"', ""))
            .filter(|it| !it.ends_with("rolling-back"))
            .collect::<Vec<_>>()
    };
    let await_last =
        |last: &str| eventually(last, 30, || heard().last().is_some_and(|it| it == last));
    let applied = coordinator.apply(&spec("a", &format!("url: '{url}'"))).ok().text();
    await_last("1 completed");
    let shown = applied + &coordinator.drover(&["history", "1"]).ok().text();
    assert!(shown.contains("a URL at 127.0.0.1") && !shown.contains("hush"), "{shown}");

    coordinator.apply(&spec("b", "secret: hook")).exits(1).says(&["drover secret set hook"]);
    coordinator.spawn(&["secret", "set", "hook"], &format!("{url}\n")).wait().ok();
    coordinator.restart();
    fleet::await_connected(&agents);
    agents[0].host.failure.lock().unwrap().replace("<!channel> @all".into());
    coordinator.apply(&spec("b", "secret: hook")).exits(1);
    await_last("2 rolled-back");
    let text = webhook.bodies().pop().unwrap()["text"].as_str().unwrap().to_owned();
    assert!(
        text.contains("cluster fleet") && text.contains("&lt;!channel&gt; @\u{200b}all"),
        "{text}"
    );

    let mut agents = agents;
    agents[0].stop();
    webhook.refuse_next();
    let _apply = coordinator.start_apply(&spec("c", "secret: hook"));
    await_last("3 stalled");
    let all = ["1 started", "1 completed", "2 started", "2 rolled-back", "3 started", "3 stalled"];
    stays("nothing is repeated", 3, || heard() == all);
    assert!(!coordinator.log().contains("hush"));
}
