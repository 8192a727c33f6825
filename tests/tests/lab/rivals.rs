//! A setting counts as applied when it is in force, and not when its file is written.

use drover_tests::kube;
use drover_tests::lab::{self, on};
use drover_tests::{Cluster, eventually};
use serde_json::{Value, json};

use crate::file;

const DROP_INS: &str = "/etc/systemd/system/containerd.service.d";

/// An agent looks at once when it starts, and otherwise every 15 s.
#[track_caller]
fn await_explained(cluster: &Cluster, setting: &str, now: &str, rival: &str) {
    on("n1", "systemctl restart drover-agent");
    eventually(&format!("{setting} shows as {now}"), 60, || {
        let explained = cluster.drover(&["explain", "n1", "-o", "json"]).json();
        let is_it = |it: &Value| it["name"] == setting && it["current"] == now;
        explained["settings"].as_array().unwrap().iter().any(is_it)
            && explained["node"]["inSync"] == rival.is_empty()
            && explained["node"]["message"].as_str().unwrap().contains(rival)
    });
}

#[test]
fn a_flag_or_a_drop_in_that_appears_later_takes_the_node_out_of_sync() {
    const PORT: &str = "kubelet.config.readOnlyPort";
    let cluster = Cluster::with(&["n1"]);
    cluster.apply(&cluster.spec("kubelet: {config: {readOnlyPort: 0}}", "")).ok();
    on("n1", "echo KUBELET_EXTRA_ARGS=--read-only-port=10255 >/etc/default/kubelet");
    await_explained(&cluster, PORT, "0", "--read-only-port in /etc/default/kubelet");
    on("n1", "systemctl restart kubelet");
    assert_eq!(kube::configz("n1")["readOnlyPort"], 10255);
    await_explained(&cluster, PORT, "10255", "--read-only-port in /etc/default/kubelet");
    on("n1", "echo >/etc/default/kubelet; systemctl restart kubelet");
    await_explained(&cluster, PORT, "0", "");

    on("n1", "cd /etc/systemd/system/kubelet.service.d; cp /usr/lib/systemd/system/kubelet.service.d/10-* zzz.conf
              systemctl daemon-reload");
    await_explained(&cluster, PORT, "0", "zzz.conf sets ExecStart");
    let started = lab::invocation("n1");
    cluster
        .apply(&cluster.spec("kubelet: {config: {maxPods: 50}}", ""))
        .exits(1)
        .says(&["zzz.conf sets ExecStart"]);
    assert_eq!(lab::invocation("n1"), started);
}

#[test]
fn the_proxy_wins_over_the_sites_and_leaves_the_clusters_own_ranges_out() {
    let cluster = Cluster::with(&["n1"]);
    let theirs = |name: &str| {
        on(
            "n1",
            &format!(
                "echo HTTPS_PROXY=http://me:hush@192.0.2.9:1 >/srv/{name}.env
             printf '[Service]\\nEnvironmentFile=-/srv/{name}.env\\n' >{DROP_INS}/{name}.conf
             systemctl daemon-reload; systemctl restart containerd"
            ),
        )
    };
    let spec = |port: u16| cluster.spec(&format!("host: {{proxy: 'http://192.0.2.1:{port}'}}"), "");
    theirs("http-proxy");
    cluster.apply(&spec(3128)).ok();
    let environment =
        on("n1", "tr '\\0' '\\n' </proc/$(systemctl show --value -p MainPID containerd)/environ");
    assert!(environment.contains("HTTPS_PROXY=http://192.0.2.1:3128"), "{environment}");
    let direct: Vec<_> = environment
        .lines()
        .find_map(|it| it.strip_prefix("NO_PROXY="))
        .unwrap()
        .split(',')
        .collect();
    assert!(
        ["10.96.0.0/12", "10.244.0.0/16", ".svc", ".cluster.local"]
            .iter()
            .all(|it| direct.contains(it)),
        "{direct:?}"
    );

    theirs("zzz-proxy");
    await_explained(&cluster, "host.proxy", "http://192.0.2.9:1", "/srv/zzz-proxy.env");
    let refused = cluster
        .apply(&spec(3129))
        .exits(1)
        .says(&["host.proxy would have no effect", "zzz-proxy.env"]);
    assert!(!refused.text().contains("hush"));
}

#[test]
fn a_mirror_with_a_path_serves_a_real_pull_until_containerd_stops_reading_it() {
    let cluster = Cluster::with(&["n1"]);
    let push = "ctr --namespace k8s.io images push --local --plain-http 10.77.0.10:5000/cache/app:1 lab.invalid/pause:3.10";
    on("cp", push);
    on("n1", "ctr --namespace k8s.io images delete images.invalid/app:1
              printf '[plugins.\"io.containerd.grpc.v1.cri\".registry]\\nconfig_path = \"/etc/containerd/certs.d\"\\n' >>/etc/containerd/config.toml
              systemctl restart containerd");
    let registry =
        "host: {registries: [{host: images.invalid, mirrors: 'http://10.77.0.10:5000/v2/cache'}]}";
    cluster.apply(&cluster.spec(registry, "")).ok();
    kube::bare_pod(
        "pulled",
        json!({"nodeName": "n1", "containers": [{"name": "a", "image": "images.invalid/app:1"}]}),
    );

    on("n1", "cp /root/pristine/config.toml /etc/containerd; systemctl restart containerd");
    await_explained(&cluster, "host.registries.images.invalid", "(not read)", "config_path");
    // Something else may still be changed meanwhile.
    let more = file("/srv/new", "ours").replace("host: {", &registry.replace("]}", "], "));
    cluster.apply(&cluster.spec(&more, "")).ok();
}

#[test]
fn a_key_that_sshd_would_not_go_by_is_refused() {
    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5";
    let cluster = Cluster::with(&["n1"]);
    let spec = cluster.spec(&format!("host: {{sshKeys: [{{user: rival, key: {KEY}}}]}}"), "");
    on("n1", &format!(
        "id rival || useradd --create-home rival; install -d -o rival ~rival/.ssh; mkdir -p /run/sshd; ssh-keygen -A
         echo 'restrict {KEY} old' | install -o rival /dev/stdin ~rival/.ssh/authorized_keys"
    ));
    cluster.apply(&spec).exits(1).says(&["line 1 of /home/rival/.ssh/authorized_keys"]);
    on(
        "n1",
        ": >~rival/.ssh/authorized_keys; echo 'AuthorizedKeysFile /etc/ssh/keys/%u' >/etc/ssh/sshd_config.d/site.conf",
    );
    let refused = cluster.apply(&spec);
    on("n1", "rm /etc/ssh/sshd_config.d/site.conf");
    refused.exits(1).says(&["authorizedkeysfile /etc/ssh/keys/%u"]);
    cluster.apply(&spec).ok();
}

#[test]
fn a_file_that_something_keeps_removing_is_not_in_sync() {
    let cluster = Cluster::with(&["n1"]);
    cluster.apply(&cluster.spec(&file("/srv/new", "ours"), "")).ok();
    on(
        "n1",
        "systemd-run --quiet --unit rival timeout 90 sh -c 'while sleep 1; do rm -f /srv/new; done'",
    );
    cluster.await_status(&["something keeps undoing a setting", "/srv/new", "0 in sync"]);
    on("n1", "systemctl stop rival");
}
