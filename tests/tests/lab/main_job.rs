use drover_tests::disk::Disk;
use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, on};
use drover_tests::{Cluster, eventually};
use serde_json::json;

use crate::{THREE, max_pods};

#[test]
fn enrolling_and_applying_the_same_meaning_restart_nothing() {
    let mut cluster = Cluster::with(&[]);
    kube::workload("DaemonSet", "resident", None, kube::only_on(&THREE));
    let (pods, started) = (kube::pods(), lab::invocations(&THREE));
    cluster.nodes = THREE.into();
    let spec = cluster.spec("labels: {version: 1.10}, taints: ['a=b:PreferNoSchedule'], kubelet: {args: {max-pods: 50}, config: {serializeImagePulls: false}}", "");
    cluster.apply(&spec).ok().says(&["not enrolled: n1, n2, n3"]);
    let token = cluster.token(&["--uses", "3"]);
    THREE.iter().for_each(|node| drop(cluster.join(node, &token, "").ok()));
    cluster.await_connected(&THREE);
    drover_tests::stays("the kubelets are left alone", 2, || lab::invocations(&THREE) == started);
    assert_eq!(cluster.node("n1")["phase"], "unmanaged");
    let facts = &cluster.node("n1")["facts"];
    assert_eq!(facts["kubeletVersion"], kube::node("n1")["status"]["nodeInfo"]["kubeletVersion"]);
    assert_eq!(
        facts["cpus"].to_string(),
        kube::node("n1")["status"]["capacity"]["cpu"].as_str().unwrap()
    );
    assert!(facts["addresses"].as_array().unwrap().contains(&json!("10.77.0.11")));

    cluster.apply(&spec).ok().says(&["3 nodes will change: 3 restart"]);
    assert_eq!(kube::label("n3", "version").unwrap(), "1.10");
    let started = lab::invocations(&THREE);
    let rewritten = json!({
        "apiVersion": "drover/v1", "kind": "Cluster", "name": "lab", "rollout": {"soak": "0s"},
        "pools": [{
            "name": "workers", "nodes": ["n1", {"name": "n2"}, "n3"], "labels": {"version": "1.10"},
            "taints": [{"key": "a", "value": "b", "effect": "PREFER_NO_SCHEDULE"}],
            "kubelet": {"config": {"serializeImagePulls": "false"}, "args": {"--max-pods": "50"}},
        }],
    });
    cluster.apply(&format!("{rewritten:#}").replace('\n', "\r\n")).ok().says(&["No changes."]);
    on("n1", "systemctl restart drover-agent");
    cluster.restart();
    cluster.await_connected(&THREE);
    drover_tests::stays("the kubelets are left alone", 2, || lab::invocations(&THREE) == started);
    assert_eq!(kube::pods(), pods);
    assert_eq!(cluster.outcomes(), ["completed", "completed"]);
}

#[test]
fn one_apply_sets_everything_and_removing_it_gives_the_node_back() {
    let cluster = Cluster::with(&["n1", "n2"]);
    kubectl(&["label", "node", "n1", "team=x", "tier=theirs"]).ok();
    kubectl(&["taint", "node", "n1", "hw=bad:PreferNoSchedule"]).ok();
    let their_files = "cat /var/lib/kubelet/{config.yaml,kubeadm-flags.env} /etc/default/kubelet; ls -R /etc/systemd/system/*.mount /etc/systemd/system/kubelet.service.d/* 2>&1 || true";
    let snapshot = || {
        let node = kube::node("n1");
        (
            node["metadata"]["labels"].clone(),
            node["metadata"]["annotations"].clone(),
            kube::taints("n1"),
            lab::kubelet_arguments("n1"),
            on("n1", their_files),
        )
    };
    let (original, bystander) = (snapshot(), lab::invocation("n3"));

    let settings = "labels: {tier: gpu}, taints: ['dedicated=db:NoSchedule'], mounts: [{path: /mnt/fast-scratch, tmpfs: {size: 64Mi}}], \
                    kubelet: {args: {max-pods: 150}, config: {containerLogMaxSize: 20Mi}}";
    cluster.apply(&cluster.spec(settings, "")).ok().says(&[
        "takes over the label tier",
        "+ kubelet.args.max-pods: 150",
        "n2 has revision 1",
    ]);
    for node in ["n1", "n2"] {
        let config = kube::configz(node);
        assert_eq!(
            (&config["maxPods"], &config["containerLogMaxSize"]),
            (&json!(150), &json!("20Mi"))
        );
        assert_eq!(kube::label(node, "tier").unwrap(), "gpu");
        assert!(kube::taints(node).contains(&"dedicated=db:NoSchedule".into()));
        assert!(lab::mounted(node, "/mnt/fast-scratch").contains("size=65536k"));
        assert_eq!(
            (&cluster.node(node)["inSync"], &cluster.node(node)["revision"]),
            (&json!(true), &json!(1))
        );
    }

    cluster.apply(&cluster.spec("", "")).ok().says(&["2 drain"]);
    assert_eq!(snapshot(), original);
    assert_eq!(lab::mounted("n1", "/mnt/fast-scratch"), "");
    assert_eq!(kube::configz("n2")["maxPods"], 110);
    assert_eq!(lab::invocation("n3"), bystander);
}

#[test]
fn a_node_boots_with_its_settings_and_mounts_without_the_agent() {
    let mut cluster = Cluster::with(&["n1"]);
    let plugged = Disk::blank("n1", 32);
    let disk = &plugged.device;
    let uuid = on(
        "n1",
        &format!(
            "mkdir -p /srv/logs /srv/seed; echo kept >/srv/seed/keep.txt; echo bound >/srv/logs/a; mkfs.ext4 -q -d /srv/seed {disk}; blkid -o value -s UUID {disk}"
        ),
    );
    let mounts = |size| {
        format!(
            "mounts: [{{path: '/mnt/50% full', tmpfs: {{size: {size}}}}}, {{path: /mnt/logs, bind: /srv/logs}}, {{path: /mnt/old, device: UUID={uuid}, options: [noatime]}}]"
        )
    };
    let settings = "kubelet: {args: {max-pods: 77}, config: {containerLogMaxFiles: 7}}";
    cluster.apply(&cluster.spec(&format!("{}, {settings}", mounts("8Mi")), "")).ok();
    on("n1", "echo precious >'/mnt/50% full/file'");
    let spec = cluster.spec(&format!("{}, {settings}", mounts("16Mi")), "");
    cluster.apply(&spec).ok();
    assert!(lab::mounted("n1", "/mnt/50% full").contains("size=16384k"));
    assert_eq!(on("n1", "cat '/mnt/50% full/file'"), "precious");

    cluster.kill();
    let boot = lab::boot_id("n1");
    on("n1", "systemctl disable --now --quiet drover-agent");
    lab::try_on("n1", "systemctl reboot");
    eventually("n1 is back", 90, || {
        ![&boot, ""].contains(&&*lab::boot_id("n1")) && lab::runs_with("n1", "--max-pods=77")
    });
    assert_eq!(kube::configz("n1")["containerLogMaxFiles"], 7);
    assert_eq!(on("n1", "cat /mnt/old/keep.txt /mnt/logs/a"), "kept\nbound");
    assert!(lab::mounted("n1", "/mnt/old").contains("noatime"));
    assert!(lab::mounted("n1", "/mnt/50% full").starts_with("tmpfs"));
    lab::try_on("n1", "systemctl is-active drover-agent").says(&["inactive"]);

    cluster.restart();
    on("n1", "systemctl start drover-agent");
    cluster.await_connected(&["n1"]);
    cluster.apply(&cluster.spec("", "")).ok();
    assert_eq!(
        on("n1", &format!("debugfs -R 'cat keep.txt' {disk} 2>/dev/null; cat /srv/logs/a")),
        "kept\nbound"
    );
}

#[test]
fn mounts_that_cannot_work_are_refused_and_a_busy_one_stays() {
    let cluster = Cluster::with(&["n1"]);
    let plugged = Disk::blank("n1", 16);
    let blank = &plugged.device;
    on(
        "n1",
        "mkdir -p /mnt/theirs /srv/real; mount -t tmpfs none /mnt/theirs; ln -s /srv/real /mnt/link",
    );
    for (mount, why) in [
        (format!("path: /mnt/a, device: {blank}"), "no filesystem was found"),
        ("path: /mnt/a, device: LABEL=nowhere".into(), "no device LABEL=nowhere"),
        ("path: /mnt/a, bind: /srv/nowhere".into(), "does not exist"),
        ("path: /mnt/theirs, tmpfs: {}".into(), "someone else has mounted"),
        ("path: /mnt/link/x, tmpfs: {}".into(), "symbolic link"),
    ] {
        cluster
            .apply(&cluster.spec(&format!("mounts: [{{{mount}}}]"), ""))
            .exits(1)
            .says(&["n1", why]);
    }
    on("n1", &format!("cmp --bytes 16M {blank} /dev/zero"));

    // The check cannot know every option, so this one fails in the trial, with the label not yet set.
    let bad_option = "labels: {has: a}, mounts: [{path: /mnt/a, tmpfs: {}}, {path: /mnt/b, tmpfs: {}, options: [nonsense]}]";
    let labels = kube::watch("node/n1", "{.metadata.name} {.metadata.labels.has}");
    cluster.apply(&cluster.spec(bad_option, "")).exits(1).says(&["mnt-b.mount", "rolled back"]);
    assert_eq!(lab::mounted("n1", "/mnt/a"), "");
    assert!(!labels.so_far().stdout.contains("n1 a"));

    cluster.apply(&cluster.spec("mounts: [{path: /mnt/a, tmpfs: {}}]", "")).ok();
    on(
        "n1",
        "systemd-run --quiet --service-type exec --unit holder --working-directory /mnt/a sleep 120",
    );
    let without = cluster.spec("", "onFailure: pause");
    cluster.apply(&without).exits(1).says(&["/mnt/a is busy"]);
    on(
        "n1",
        "mountpoint /mnt/a && test -e /etc/systemd/system/mnt-a.mount && systemctl is-active holder && systemctl stop holder",
    );
    cluster.drover(&["rollout", "resume"]).ok();
    cluster.drover(&["rollout", "wait"]).ok();
    assert_eq!(lab::mounted("n1", "/mnt/a"), "");
}

#[test]
fn without_kubernetes_access_settings_roll_out_on_local_health() {
    let cluster = Cluster::custom(&["n1"], Vec::new);
    let with_mount = format!("{}, mounts: [{{path: /mnt/a, tmpfs: {{}}}}]", max_pods(60));
    cluster.apply(&cluster.spec(&with_mount, "")).ok();
    assert_eq!(kube::configz("n1")["maxPods"], 60);
    cluster.drover(&["status"]).ok().says(&["no Kubernetes access"]);
    cluster.apply(&cluster.spec(&max_pods(60), "")).exits(1).says(&["needs a drain"]);
    assert_ne!(lab::mounted("n1", "/mnt/a"), "");
}
