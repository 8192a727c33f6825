//! What is found before a restart or a write, and a revert that ends whatever happens.

use drover_tests::disk::Disk;
use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, on};
use drover_tests::{Cluster, eventually};
use serde_json::json;

use crate::{MUTE, file, max_pods};

/// Runs its second script when it is dropped, so that a failed test leaves the lab usable.
struct Tampered(&'static str, String);

impl Tampered {
    fn with(node: &'static str, script: &str, undo: &str) -> Tampered {
        on(node, script);
        Tampered(node, undo.into())
    }
}

impl Drop for Tampered {
    fn drop(&mut self) {
        lab::try_on(self.0, &self.1);
    }
}

#[test]
fn a_pod_that_would_not_be_admitted_again_needs_a_drain_and_a_resized_one_does_not() {
    let cluster = Cluster::with(&["n1"]);
    let allowing = |list: &str| {
        cluster.spec(&format!("kubelet: {{config: {{allowedUnsafeSysctls: [{list}]}}}}"), "")
    };
    cluster.apply(&allowing("net.core.somaxconn, 'kernel.msg*'")).ok();
    let sysctls = json!([{"name": "net.core.somaxconn", "value": "1024"}]);
    let container =
        json!({"name": "main", "image": kube::IMAGE, "resources": {"requests": {"cpu": "10m"}}});
    kube::bare_pod(
        "tuned",
        json!({"nodeName": "n1", "securityContext": {"sysctls": sysctls}, "containers": [container]}),
    );
    cluster
        .apply(&allowing("'kernel.msg*'"))
        .exits(1)
        .says(&["1 drain", "shop/tuned (sets net.core.somaxconn"]);

    // The kubelet cannot grant this, and goes on with what the pod has.
    let more = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "900"}}}]}});
    kubectl(&["patch", "pod", "tuned", "--subresource", "resize", "--patch", &more.to_string()])
        .ok();
    let pods = kube::pods();
    cluster.apply(&allowing("'net.core.*'")).ok().says(&["1 restart"]);
    assert_eq!(kube::pods(), pods);
}

#[test]
fn huge_pages_that_came_after_the_kubelets_start_need_a_drain() {
    const COUNT: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages";
    let cluster = Cluster::with(&["n1"]);
    let room = kube::node("n1")["status"]["allocatable"]["memory"].as_str().unwrap().to_owned();
    let most = format!("{}Ki", room.trim_end_matches("Ki").parse::<u64>().unwrap() - (256 << 10));
    let container =
        json!({"name": "main", "image": kube::IMAGE, "resources": {"requests": {"memory": most}}});
    kube::bare_pod("large", json!({"nodeName": "n1", "containers": [container]}));
    let spec = cluster.spec(&max_pods(50), "");
    cluster.plan(&spec).ok().says(&["1 restart"]);

    // The kernel is the host's, so only the count that the kubelet reads is changed.
    let _pages = Tampered::with(
        "n1",
        &format!("echo 256 >/srv/pages; mount --bind /srv/pages {COUNT}"),
        &format!("umount {COUNT}; systemctl restart kubelet"),
    );
    cluster.apply(&spec).exits(1).says(&["1 drain", "shop/large (too little memory"]);
    assert_eq!(kube::get(&["pod", "large"])["status"]["phase"], "Running");
    on("n1", "systemctl restart kubelet");
    eventually("the kubelet does what the plan foresaw", 60, || {
        let refusals = kube::get(&["events", "--field-selector", "reason=OutOfmemory"]);
        refusals.to_string().contains("large")
            && kube::get(&["pod", "large"])["status"]["phase"] != "Running"
    });
}

#[test]
fn a_pod_whose_finished_init_container_asked_for_a_device_needs_a_drain() {
    let cluster = Cluster::with(&["n1"]);
    kube::offer_devices("n1", Some(2));
    let asking = |name: &str, arguments: &[&str]| json!([{"name": name, "image": kube::IMAGE, "args": arguments, "resources": {"limits": {"example.com/gpu": "1"}}}]);
    let spec = cluster.spec(&max_pods(50), "");
    let mut pod = kube::only_on(&["n1"]);
    pod["containers"] = asking("main", &[]);
    kube::bare_pod("plain", pod.clone());
    cluster.plan(&spec).ok().says(&["1 restart"]);

    pod["initContainers"] = asking("prepare", &["true"]);
    kube::bare_pod("prepared", pod);
    let (pods, started) = (kube::pods(), lab::invocation("n1"));
    let refused = cluster.apply(&spec);
    kube::offer_devices("n1", None);
    refused.exits(1).says(&["1 drain", "shop/prepared (a container that is not running asks"]);
    assert_eq!((kube::pods(), lab::invocation("n1")), (pods, started));
}

#[test]
fn harm_that_would_come_after_the_proof_is_refused() {
    let cluster = Cluster::with(&["n1"]);
    let forks = json!({"name": "main", "image": kube::IMAGE, "args": ["sh", "-c", "for i in $(seq 40); do sleep 999 & done; wait"]});
    kube::bare_pod("busy", json!({"nodeName": "n1", "containers": [forks]}));
    let _resolver = Tampered::with(
        "n1",
        "echo nameserver 192.0.2.53 >/etc/resolv.conf; echo nameserver 127.0.0.53 >/srv/stub",
        ": >/etc/resolv.conf",
    );
    let limited = "enforceNodeAllocatable: [pods, system-reserved], systemReservedCgroup: /system.slice, systemReserved: {memory: 8Mi}";
    for (fields, why) in [
        ("podPidsLimit: 30", "processes; it could not start again"),
        ("resolvConf: /srv/stub", "no server that a pod can reach"),
        ("resolvConf: ''", "no server that a pod can reach"),
        (limited, "/system.slice would be limited to 8Mi"),
    ] {
        cluster
            .apply(&cluster.spec(&format!("kubelet: {{config: {{{fields}}}}}"), ""))
            .exits(1)
            .says(&[why, "nothing was changed"]);
    }
    let proxy =
        |port: u16| cluster.spec(&format!("host: {{proxy: 'http://10.77.0.10:{port}'}}"), "");
    cluster.apply(&proxy(5000)).ok();
    cluster
        .apply(&proxy(5001))
        .exits(1)
        .says(&["the new proxy does not answer at 10.77.0.10:5001"]);
}

#[test]
fn a_kubelet_that_could_not_start_again_is_not_restarted() {
    const CONF: &str = "/etc/kubernetes/kubelet.conf";
    let cluster = Cluster::with(&["n1"]);
    let started = lab::invocation("n1");
    let mut expired = rcgen::CertificateParams::default();
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let expired = expired.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
    let embed = format!(
        "sed -i.good \"s|client-certificate: .*|client-certificate-data: $(echo '{expired}' | base64 -w0)|\" {CONF}"
    );
    let config = "/var/lib/kubelet/config.yaml";
    let cases = [
        (embed, format!("mv {CONF}.good {CONF}"), "expired on 2020-01-01"),
        ("hostname other".into(), "hostname n1".into(), "would call its Node other"),
        (
            "systemctl stop containerd".into(),
            "systemctl start containerd".into(),
            "runtime does not answer",
        ),
        (
            format!("echo 'featureGates: {{Gone: true}}' >>{config}"),
            format!("sed -i '$d' {config}"),
            "Gone",
        ),
    ];
    for (script, undo, why) in cases {
        let _tampered = Tampered::with("n1", &script, &undo);
        cluster.apply(&cluster.spec(&max_pods(50), "")).exits(1).says(&["REFUSED", why]);
        assert_eq!(lab::invocation("n1"), started);
    }

    // A change that restarts nothing is no risk.
    let _renamed = Tampered::with("n1", "hostname other", "hostname n1");
    cluster.apply(&cluster.spec("labels: {a: b}", "")).ok();
}

#[test]
fn a_file_that_containerd_imports_is_checked_and_gets_a_restart() {
    let cluster = Cluster::with(&["n1"]);
    on(
        "n1",
        "sed -i \"1a imports = ['conf.d/*.toml']\" /etc/containerd/config.toml; systemctl restart containerd",
    );
    let spec = |text: &str| cluster.spec(&file("/etc/containerd/conf.d/site.toml", text), "");
    cluster.apply(&spec("version = 2\n[debug")).exits(1).says(&["site.toml is not valid TOML"]);
    cluster
        .apply(&spec("version = 2\n[metrics]\naddress = '127.0.0.1:1338'\n"))
        .ok()
        .says(&["1 restart"]);
    on("n1", "curl --silent --fail http://127.0.0.1:1338/v1/metrics");
    on(
        "n1",
        "printf 'version = 2\nmetrics.address = \"\"' >/etc/containerd/conf.d/theirs.toml; systemctl restart drover-agent",
    );
    cluster
        .await_status(&["its metrics.address is overridden by /etc/containerd/conf.d/theirs.toml"]);
}

#[test]
fn what_cannot_be_written_is_found_by_the_check() {
    let cluster = Cluster::with(&["n1"]);
    let read_only = |path: &str| format!("mkdir -p {path}; mount --bind -o ro {path} {path}");
    let cases = [
        (
            read_only("/srv/fixed"),
            "umount /srv/fixed",
            "/srv/fixed/a/b",
            "cannot write in /srv/fixed",
        ),
        (read_only("/etc/drover"), "umount /etc/drover", "/srv/new", "cannot write in /etc/drover"),
        (
            "touch /var/tmp/a; chattr +i /var/tmp/a".into(),
            "chattr -i /var/tmp/a",
            "/var/tmp/a",
            "it is immutable",
        ),
        (
            "touch /srv/a; mount --bind /srv/a /srv/a".into(),
            "umount /srv/a",
            "/srv/a",
            "is mounted on it",
        ),
    ];
    for (script, undo, path, why) in cases {
        let _tampered = Tampered::with("n1", &script, undo);
        cluster
            .apply(&cluster.spec(&file(path, "ours"), ""))
            .exits(1)
            .says(&[why, "nothing was changed"]);
    }
    cluster.apply(&cluster.spec(&file("/srv/new", "ours"), "")).ok();
}

#[test]
fn a_frozen_filesystem_stops_neither_the_agent_nor_a_revert() {
    let cluster = Cluster::with(&["n1"]);
    let disk = Disk::blank("n1", 32);
    disk.run("mkfs.ext4 -q $disk; mount --mkdir $disk /mnt/slow; echo theirs >/mnt/slow/file");
    on(
        "n1",
        "id frozen || useradd --home-dir /mnt/slow/home frozen; install -d -o frozen /mnt/slow/home",
    );
    let freeze =
        || Tampered::with("n1", "fsfreeze --freeze /mnt/slow", "fsfreeze --unfreeze /mnt/slow");
    let agent = || on("n1", "systemctl show --value --property InvocationID drover-agent");
    let (first_agent, arguments) = (agent(), lab::kubelet_arguments("n1"));

    let frozen = freeze();
    let keys = "host: {sshKeys: [{user: frozen, key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5}]}";
    cluster.plan(&cluster.spec(keys, "")).exits(1).says(&["~frozen/.ssh hangs"]);
    cluster.apply(&cluster.spec("labels: {a: b}", "")).ok();
    drop(frozen);

    let settings = format!("labels: {{a: b}}, {MUTE}, {}", file("/mnt/slow/file", "ours"));
    let apply = cluster.start_apply(&cluster.spec(&settings, "healthTimeout: 8s"));
    eventually("the candidate runs", 60, || {
        lab::runs_with("n1", "--kube-api-content-type=text/nope")
    });
    let frozen = freeze();
    apply.wait().exits(1).says(&["rolled back"]);
    assert_eq!(lab::kubelet_arguments("n1")[..arguments.len()], arguments);
    assert!(!lab::runs_with("n1", "--kube-api-content-type=text/nope"));
    cluster.await_status(&["not taken back in full yet", "/mnt/slow/file hangs"]);
    cluster
        .plan(&cluster.spec("labels: {a: c}", ""))
        .exits(1)
        .says(&["not taken back in full yet"]);
    drop(frozen);
    eventually("the revert is finished", 60, || {
        on("n1", "cat /mnt/slow/file") == "theirs" && cluster.node("n1")["inSync"] == true
    });
    assert_eq!(agent(), first_agent);
    on("n1", "umount /mnt/slow");
}

#[test]
fn without_kubernetes_access_a_lower_limit_ends_no_pod() {
    let cluster = Cluster::custom(&["n1"], Vec::new);
    kube::workload("Deployment", "web", Some(3), kube::only_on(&["n1"]));
    let (pods, started) = (kube::pods(), lab::invocation("n1"));
    cluster.apply(&cluster.spec(&crate::max_pods(2), "")).exits(1).says(&["would admit 2"]);
    assert_eq!((kube::pods(), lab::invocation("n1")), (pods, started));
}

/// The lab's kubelets do not use systemd's cgroups, so a scope like a container's stands in for a pod.
#[test]
fn a_reload_of_systemd_that_would_cost_a_pod_its_device_needs_a_drain() {
    let cluster = Cluster::with(&["n1"]);
    let spec = cluster.spec("mounts: [{path: /mnt/a, tmpfs: {}}]", "");
    cluster.plan(&spec).ok().says(&["1 live"]);
    lab::on(
        "n1",
        "mknod /dev/lab-gpu c 195 0
         systemd-run --scope --unit lab-pod --slice kubepods-lab --property DevicePolicy=strict setsid --fork sleep 300 &>/dev/null",
    );
    let planned = cluster.plan(&spec);
    lab::on("n1", "systemctl stop lab-pod.scope; rm /dev/lab-gpu");
    planned.ok().says(&["1 drain", "when systemd reloads"]);
}
