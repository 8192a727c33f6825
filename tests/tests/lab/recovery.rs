use std::process::Command;

use drover_tests::kube::{self, Cordons};
use drover_tests::lab::{self, on};
use drover_tests::{Cluster, eventually, run, stays};

use crate::{THREE, max_pods};

#[test]
fn a_node_that_was_off_until_its_certificate_expired_comes_back_as_itself() {
    let options = || {
        vec![
            format!("--kubeconfig={}", Cluster::kubeconfig().display()),
            "--node-certificate-life=15s".into(),
        ]
    };
    let cluster = Cluster::custom(&["n1", "n2"], options);
    cluster
        .apply(
            &cluster
                .spec(&format!("{}, mounts: [{{path: /mnt/a, tmpfs: {{}}}}]", max_pods(50)), ""),
        )
        .ok();
    let online = lab::invocation("n1");
    lab::lab(&["cut", "n2"]).ok();
    eventually("n2 is listed as expired", 60, || {
        cluster.node("n2")["message"].as_str().unwrap().contains("certificate expired on 20")
    });

    lab::lab(&["boot", "n2"]).ok();
    eventually("n2 says what to do", 30, || {
        on("n2", "drover-agent status").contains("with a new token")
    });
    assert!(kube::configz("n2")["maxPods"] == 50 && !lab::mounted("n2", "/mnt/a").is_empty());
    let booted = lab::invocation("n2");
    cluster.join("n2", &cluster.token(&[]), "").ok();
    cluster.await_status(&["2 enrolled, 2 connected, 2 in sync"]);
    assert_eq!(lab::invocations(&["n1", "n2"]), [online, booted]);
    assert!(
        on("n1", "journalctl --unit drover-agent --since -1min")
            .contains("renewed the certificate")
    );
}

#[test]
fn after_a_restore_nodes_that_are_ahead_are_held_until_an_admin_decides() {
    let mut cluster = Cluster::with(&THREE);
    cluster.apply(&cluster.spec(&format!("labels: {{rev: one}}, {}", max_pods(50)), "")).ok();
    cluster.drover(&["backup", "saved"]).ok();
    let newer = cluster.spec(&format!("labels: {{rev: two}}, {}", max_pods(60)), "");
    cluster.apply(&newer).ok();
    let newer = format!("{newer}maintenance: {{nodes: [n3]}}\n");
    cluster.apply(&newer).ok();
    let (started, cordons) = (lab::invocations(&THREE), Cordons::watch());

    cluster.restore("saved");
    cluster.await_status(&[
        "3 connected",
        "ahead of the restored spec: n1 (revision 2), n2 (revision 2), n3",
    ]);
    stays("nothing is touched", 3, || {
        kube::label("n1", "rev").unwrap() == "two" && kube::is_cordoned("n3")
    });
    cluster.plan(&cluster.spec(&max_pods(50), "")).ok().says(&["60 -> 50"]);

    cluster.apply(&newer).ok();
    assert_eq!((lab::invocations(&THREE), cordons.history()), (started, vec!["n3".into()]));
    cluster.drover(&["rollback", "1", "--yes"]).ok();
    assert!(
        THREE.iter().all(|node| kube::configz(node)["maxPods"] == 50 && !kube::is_cordoned(node))
    );
}

#[test]
fn a_full_disk_on_the_node_refuses_the_change_and_never_stops_a_revert() {
    let cluster = Cluster::with(&["n1"]);
    on("n1", "systemctl stop drover-agent; cd /var/lib; cp -a drover-agent /srv; mount -t tmpfs -o size=64k none drover-agent
              cp -a /srv/drover-agent .; systemctl start drover-agent");
    cluster.await_connected(&["n1"]);
    cluster.apply(&cluster.spec(&max_pods(50), "")).ok();
    let fill = || on("n1", "cat /dev/zero >/var/lib/drover-agent/filler 2>/dev/null || true");
    let started = lab::invocation("n1");
    fill();
    cluster
        .apply(&cluster.spec(&max_pods(60), ""))
        .exits(1)
        .says(&["trial.json", "No space left on device"]);
    assert_eq!(lab::invocation("n1"), started);

    on("n1", "rm /var/lib/drover-agent/filler");
    let apply = cluster.start_apply(&cluster.spec(crate::MUTE, "healthTimeout: 8s"));
    cluster.await_status(&["renew its Lease"]);
    fill();
    apply.wait().exits(1);
    assert_eq!(kube::configz("n1")["maxPods"], 50);
    on("n1", "rm /var/lib/drover-agent/filler; systemctl restart drover-agent");
    cluster.await_connected(&["n1"]);
    cluster.apply(&cluster.spec(&max_pods(70), "")).ok();
}

#[test]
fn a_full_disk_on_the_coordinator_gives_a_clear_error_and_damages_nothing() {
    // In a mount namespace of its own, so that the small disk ends with the test.
    let script = r#"
        mount -t tmpfs -o size=2m none "$1"; cd "$1"; export DROVER_CONFIG=data/admin.yaml
        serve() { "$0" serve --data-dir data --listen 127.0.0.1:7443 2>/dev/null & until "$0" status >/dev/null 2>&1; do sleep 0.1; done; }
        apply() { echo "{apiVersion: drover/v1, kind: Cluster, name: lab, pools: [{name: $1}]}" | "$0" apply -f - --yes 2>&1; }
        trap 'kill $!' EXIT
        serve; apply one
        cat /dev/zero >filler 2>/dev/null || true
        apply two || echo "refused with $?"
        "$0" status
        kill -9 $!; wait || true; rm filler
        serve; apply three; "$0" history -o json | grep -c '"outcome": "completed"'"#;
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "timeout", "60", "bash", "-ec", script])
        .arg(drover_tests::binary("drover"))
        .arg(folder.path());
    let ran = run(&mut command, "").ok().says(&[
        "disk is full",
        "refused with 1",
        "1, completed",
        "Revision 2 is complete",
    ]);
    assert!(ran.stdout.ends_with("\n2\n"), "{}", ran.stdout);
}

#[test]
fn a_dead_disk_bars_neither_a_revert_nor_its_own_removal() {
    let cluster = Cluster::with(&["n1"]);
    let plugged = drover_tests::disk::Disk::blank("n1", 16);
    let disk = &plugged.device;
    on("n1", &format!("mkfs.ext4 -q -L dying {disk}"));
    let dying = "{path: /mnt/old, device: LABEL=dying}";
    cluster.apply(&cluster.spec(&format!("mounts: [{dying}]"), "")).ok();
    on(
        "n1",
        &format!(
            "systemctl stop drover-agent; umount /mnt/old; wipefs --quiet --all {disk}; systemctl start drover-agent"
        ),
    );
    cluster.await_status(&["could not start mnt-old.mount"]);

    let with = |new: &str| {
        cluster.spec(&format!("mounts: [{dying}, {{path: /mnt/new, tmpfs: {{}}, {new}}}]"), "")
    };
    cluster
        .apply(&with("options: [nonsense]"))
        .exits(1)
        .says(&["was rolled back", "mnt-new.mount"]);
    cluster.apply(&with("")).ok();
    cluster.apply(&cluster.spec("", "")).ok();
    cluster.await_status(&["1 in sync"]);
}

#[test]
fn an_agent_that_lost_its_state_leaves_the_node_as_it_is() {
    let cluster = Cluster::with(&["n1"]);
    cluster
        .apply(
            &cluster
                .spec(&format!("{}, mounts: [{{path: /mnt/a, tmpfs: {{}}}}]", max_pods(50)), ""),
        )
        .ok();
    let started = lab::invocation("n1");
    on("n1", "systemctl stop drover-agent; rm -r /var/lib/drover-agent");
    let token = cluster.token(&["--node", "n1", "--replace"]);
    on("n1", r#"sed -i.whole 's/^{/{"later":1,/' /etc/drover/confirmed.json"#);
    cluster.join("n1", &token, "").exits(1).says(&["confirmed.json", "newer agent"]);
    on("n1", "mv /etc/drover/confirmed.json{.whole,}");
    cluster.join("n1", &token, "").ok();
    cluster.await_status(&["1 connected, 1 in sync"]);
    stays("nothing restarts", 3, || lab::invocation("n1") == started);
    on(
        "n1",
        "cd /etc/systemd/system; test -e mnt-a.mount; test -e kubelet.service.d/zz-drover.conf",
    );
}

#[test]
fn a_boot_between_the_confirmation_and_its_commit_ends_on_the_new_settings() {
    let cluster = Cluster::with(&["n1"]);
    cluster.apply(&cluster.spec("mounts: [{path: /mnt/gone, tmpfs: {}}]", "")).ok();
    // A file where the commit needs a folder holds the agent in that state.
    let block = "touch /etc/drover/kubelet";
    let apply = cluster.start_apply(
        &cluster.spec("kubelet: {config: {cpuManagerPolicy: static, reservedSystemCPUs: '0'}}", ""),
    );
    on(
        "n1",
        &format!("until test -e /run/drover/kubelet/environment; do sleep 0.02; done; {block}"),
    );
    eventually("the commit is stuck", 60, || {
        on("n1", "drover-agent status").contains("being made permanent")
    });
    on("n1", "systemctl disable --quiet drover-agent");
    lab::lab(&["cut", "n1"]).ok();
    lab::lab(&["boot", "n1"]).ok();
    eventually("the old kubelet has written its state", 60, || {
        lab::try_on("n1", "grep none /var/lib/kubelet/cpu_manager_state").code == Some(0)
    });
    on("n1", "rm /etc/drover/kubelet; systemctl start drover-agent");
    apply.wait().ok();
    eventually("the kubelet runs with them", 60, || {
        kube::configz("n1")["cpuManagerPolicy"] == "static" && cluster.node("n1")["inSync"] == true
    });
    assert_eq!(lab::mounted("n1", "/mnt/gone"), "");
}
