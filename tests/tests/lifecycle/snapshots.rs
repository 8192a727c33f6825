use std::process::Command;

use drover_tests::bucket::{LOGIN, S3, s3, seaweedfs};
use drover_tests::kube::NAMESPACE;
use drover_tests::lab::{lab, try_on};
use drover_tests::{run, web};
use serde_json::{Value, json};

use crate::*;

const ASIDE: &str = "/var/lib/etcd/member-before-restore-*";
const STOPPED: &str = "its control plane is stopped for a restore";

fn assert_only_the_key_opens(life: &Life, start: &str, key: &str) {
    let listing = s3("", &[]).line();
    let object = listing
        .split(['<', '>'])
        .find(|it| it.starts_with(start) && it.ends_with(".db.age"))
        .unwrap();
    let file = life.fleet.folder.path().join("object");
    s3(object, &["--output", file.to_str().unwrap()]).ok();
    let marker = format!("configmaps/{NAMESPACE}/kept");
    assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(&marker));
    assert!(
        run(Command::new("age").args(["--decrypt", "--identity", "-"]).arg(file), key)
            .line()
            .contains(&marker)
    );
}

fn listed(life: &Life) -> Vec<Value> {
    life.fleet.drover(&["etcd", "list", "--output", "json"]).json().as_array().unwrap().clone()
}

/// How many times the node has put its data aside.
fn times_restored(node: &str) -> usize {
    try_on(node, &format!("ls -d {ASIDE}")).stdout.lines().count()
}

fn kill_the_coordinator_in_a_restore(life: &mut Life) {
    let restore = life.fleet.spawn(&["etcd", "restore", "by-hand", "--yes"], "");
    eventually("a member has put its data aside", 180, || PLANES.map(times_restored) != [0; 3]);
    life.fleet.restart();
    restore.wait().ok();
    assert_eq!(PLANES.map(times_restored), [1; 3]);
}

fn cut_a_members_power_in_a_restore(life: &mut Life) {
    let restore = life.fleet.spawn(&["etcd", "restore", "by-hand", "--yes"], "");
    let mut reached = Vec::new();
    eventually("a second member has put its data aside", 180, || {
        let next = PLANES.into_iter().find(|it| !reached.contains(it) && times_restored(it) > 1);
        reached.extend(next);
        reached.len() == 2
    });
    lab(&["cut", reached[1]]).ok();
    life.fleet.await_status(&[STOPPED]);
    assert_eq!(api_server(reached[0]), "");
    lab(&["boot", reached[1]]).ok();
    restore.wait().ok();
}

#[track_caller]
fn assert_every_api_server_has_the_snapshot() {
    for octet in 10..13 {
        let server = format!("--server=https://10.77.0.{octet}:6443");
        kubectl(&[&server, "get", "configmap", "kept"]).ok();
        kubectl(&[&server, "get", "configmap", "later"]).exits(1).says(&["NotFound"]);
    }
}

pub fn a_deleted_object_comes_back_from_the_bucket(life: &mut Life) {
    let _server = seaweedfs(&life.fleet);
    life.fleet.spawn(&["secret", "set", "s3-login"], LOGIN).wait().ok();
    let etcd = |interval| {
        format!(
            "{{{ETCD}, snapshots: {{interval: {interval}, keep: 1, s3: {{endpoint: '{S3}', bucket: backups, credentials: s3-login, key: snapshots}}}}}}"
        )
    };
    let before = PLANES.map(api_server);
    life.set("etcd", &etcd("1s").replace(", key: snapshots", "")).exits(1).says(&["age-keygen"]);
    let key = run(&mut Command::new("age-keygen"), "").line();
    life.fleet.spawn(&["secret", "set", "snapshots"], &key).wait().ok();
    let neighbours = "lab/scheduled-20200101-000000.0123456789ab.db.age";
    s3(neighbours, &["--request", "PUT", "--data", "theirs"]).ok();
    life.set("etcd", &etcd("1s")).ok();
    eventually("two were taken on schedule", 120, || {
        life.fleet.log().matches("took the snapshot scheduled-").count() >= 2
    });
    life.set("etcd", &etcd("12h")).ok();
    let metrics = web::get(&life.fleet.metrics_url(), &[]).into_body();
    for line in
        ["snapshot_interval_seconds 43200", "snapshot_timestamp_seconds 1", "kubernetes_failing 0"]
    {
        assert!(metrics.contains(&format!("\ndrover_{line}")), "{metrics}");
    }
    assert_eq!(PLANES.map(api_server), before);

    kubectl(&["create", "configmap", "kept"]).ok();
    life.fleet.drover(&["etcd", "snapshot", "by-hand"]).ok();
    let all = listed(life);
    assert_eq!(all.len(), 2, "{all:?}");
    assert!(all.iter().all(|it| it["places"] == json!(["c1", "c2", "c3", "s3"])), "{all:?}");
    assert_eq!(s3(neighbours, &[]).line(), "theirs");
    assert_only_the_key_opens(life, "lab/by-hand.", &key);
    life.fleet
        .drover(&["etcd", "verify"])
        .ok()
        .says(&["by-hand from the bucket restores", "4 Nodes"]);
    kubectl(&["delete", "configmap", "kept"]).ok();
    kubectl(&["create", "configmap", "later"]).ok();

    life.fleet.drover(&["etcd", "restore", "no-such", "--yes"]).exits(1).says(&["404"]);
    for node in PLANES {
        on(
            node,
            "printf damage | dd of=/var/lib/etcd-snapshots/by-hand.db bs=1 seek=9000 conv=notrunc status=none",
        );
    }
    life.fleet.drover(&["etcd", "restore", "by-hand", "--yes"]).exits(1).says(&["it is damaged"]);
    assert_eq!(PLANES.map(api_server), before);
    for node in PLANES {
        on(node, "rm /var/lib/etcd-snapshots/*");
    }
    let rewrites = |life: &Life| life.fleet.log().matches("rewrote ").count();
    let rewrites_before = rewrites(life);
    kill_the_coordinator_in_a_restore(life);
    // This coordinator started while there was no API to get its credentials from.
    let status = life.fleet.json("status").to_string();
    assert!(!status.contains("not answered yet") && !status.contains("credentials"), "{status}");
    eventually("the restored Secrets are written again", 60, || rewrites(life) > rewrites_before);
    assert_every_api_server_has_the_snapshot();
    on("c2", &format!("grep -rqa configmaps/{NAMESPACE}/later {ASIDE}"));

    kubectl(&["create", "configmap", "later"]).ok();
    cut_a_members_power_in_a_restore(life);
    assert_every_api_server_has_the_snapshot();
    eventually("the status no longer tells of the restore", 60, || {
        !life.fleet.json("status").to_string().contains(STOPPED)
    });
    assert!(
        !(life.fleet.log() + &on("c1", "journalctl --unit drover-agent")).contains("secret+word")
    );
    life.set("etcd", &format!("{{{ETCD}}}")).ok();
    PLANES.into_iter().for_each(assert_etcd_is_tuned);
}
