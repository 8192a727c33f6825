//! Blank machines become Nodes.

use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, lab, on, repository};
use drover_tests::{Cluster, eventually};

/// Puts the machine's kubelet and kubeadm into packages of a local repository, and takes them off it.
const INTO_PACKAGES: &str = r#"
version=$(kubeadm version --output short)
mkdir /srv/repository && cd /srv/repository
for name in kubelet kubeadm; do
  mkdir -p $name/DEBIAN $name/usr/bin && mv /usr/bin/$name $name/usr/bin
  printf 'Package: %s\nVersion: %s-1.1\nArchitecture: all\n' $name ${version#v} >$name/DEBIAN/control
  dpkg-deb -Znone --build $name $name.deb &>/dev/null
  sum=$(sha256sum <$name.deb)
  { cat $name/DEBIAN/control; printf 'Filename: ./%s.deb\nSize: %s\nSHA256: %s\n\n' $name $(stat -c %s $name.deb) ${sum%% *}; } >>Packages
done
echo 'deb [trusted=yes] file:/srv/repository ./' >/etc/apt/sources.list
"#;

/// What an install that lost its power leaves: dpkg's journal, and a source that the site's own contradicts.
const INTERRUPT_APT: &str = "
touch /var/lib/dpkg/updates/0000
echo 'deb [signed-by=/etc/apt/keyrings/other.asc] file:/srv/repository ./' >/etc/apt/sources.list.d/drover-kubernetes.list
! apt-get update &>/dev/null
";

#[test]
fn blank_machines_get_their_programs_and_join_with_their_settings() {
    let cluster = Cluster::with(&[]);
    let role = repository("packaging/kubernetes/rbac-provision.yaml");
    let set_role = |verb: &str| {
        let mut kubectl = std::process::Command::new("kubectl");
        drover_tests::run(kubectl.args(verb.split(' ')).arg("--filename").arg(&role), "").ok()
    };
    set_role("delete --ignore-not-found");
    // Only containerd 1 can disagree with the kubelet about the cgroup driver.
    lab::add_with_containerd_1_6("new1", "21");
    lab(&["add", "new2", "22"]).ok();
    lab::install_agent(&["new1", "new2"]);
    on("new1", &format!("systemctl stop kubelet; {INTO_PACKAGES}"));
    on("new1", INTERRUPT_APT);
    on(
        "new2",
        "systemctl disable --now --quiet kubelet; rm -r /usr/bin/kube{let,adm} /{usr/lib,etc}/systemd/system/kubelet.service*",
    );
    on("new2", "systemctl daemon-reload");
    on("cp", "cd /srv; ln -s /usr/bin/kubelet; tar -C /usr -cf kubeadm.tar bin/kubeadm");
    let _server = lab::spawn(
        "cp",
        "exec timeout 200 python3 -m http.server --bind 10.77.0.10 --directory /srv 8000",
    );
    let sums = ["kubelet", "kubeadm.tar"]
        .map(|file| on("cp", &format!("sha256sum /srv/{file} | head -c 64")));
    let spec = |cores: u32, script: &str, sum: &str, ignored: &str| {
        let url = "http://10.77.0.10:8000";
        let programs = format!(
            "[{{url: '{url}/kubelet', sha256: {sum}}}, {{url: '{url}/kubeadm.tar', sha256: {}}}]",
            sums[1]
        );
        format!(
            "apiVersion: drover/v1\nkind: Cluster\nname: lab\nrollout: {{soak: 0s}}\npools:\n  - name: new\n    \
             nodes: [new1, {{name: new2, host: {{programs: {programs}}}}}]\n    \
             provision: {{ignorePreflightErrors: [{ignored}]}}\n    requires: {{cores: {cores}}}\n    \
             labels: {{tier: new}}\n    taints: [new=yes:NoSchedule]\n    kubelet: {{args: {{max-pods: 42}}}}\n    \
             mounts: [{{path: /mnt/a, tmpfs: {{}}}}]\n    host: {{preInstallScript: {{script: '{script}', timeout: 1s}}}}\n"
        )
    };
    let (script, wrong_sum) = ("mountpoint /mnt/a; echo ran >>/srv/runs", "0".repeat(64));
    cluster.apply(&spec(4096, script, &wrong_sum, "")).ok();
    let born = kube::watch(
        "nodes",
        "{.metadata.name} {.metadata.labels.tier} {.spec.taints[?(@.key=='new')].value}",
    );
    for machine in ["new1", "new2"] {
        cluster.join(machine, &cluster.token(&[]), "").ok();
    }
    cluster.await_status(&["its pool requires 4096 cores"]);
    assert_eq!(lab::mounted("new1", "/mnt/a"), "");
    cluster.apply(&spec(1, "echo stuck; sleep 60", &wrong_sum, "")).ok();
    cluster.await_status(&["rbac-provision.yaml"]);
    set_role("apply");
    cluster.await_status(&[
        "new1: cannot join the cluster: the pre-install script did not end in 1s: stuck",
    ]);

    on("new1", "systemd-run -q --unit squatter python3 -m http.server 10250");
    // Drover then writes one of its own, for the driver that most clusters have and the lab lacks.
    on("new1", "mv /etc/containerd/config.toml /srv");
    cluster.apply(&spec(1, script, &wrong_sum, "")).ok();
    cluster.await_status(&["new1: cannot join", "cgroup driver is cgroupfs"]);
    // The lab has no internet, and neither has a cluster with a repository of its own.
    let in_force = on(
        "new1",
        "journalctl --unit containerd --output cat | grep -o 'SandboxImage:[^ ]*' | tail -1",
    );
    assert!(in_force.starts_with("SandboxImage:lab.invalid/pause:"), "{in_force}");
    // As if the hold had failed after the install.
    on("new1", "flock /run/drover/lasting.lock apt-mark unhold kubelet");
    on("new1", "mv /srv/config.toml /etc/containerd");
    cluster.await_status(&["new2: cannot join", &format!("has the SHA-256 {}", sums[0])]);
    cluster.await_status(&["new1: cannot join", "Port 10250 is in use", "ignorePreflightErrors"]);
    on("new2", "test ! -e /usr/local/bin/kubeadm");
    on("new1", "systemctl stop squatter");
    // The other checks concern the host's kernel and swap, which the lab cannot change.
    cluster.apply(&spec(1, script, &sums[0], "all")).ok();

    for machine in ["new1", "new2"] {
        eventually("it is a Ready Node", 120, || {
            kubectl(&["get", "node", machine]).code == Some(0) && kube::is_ready(machine)
        });
        let first =
            born.so_far().stdout.lines().find(|line| line.starts_with(machine)).map(str::to_owned);
        assert_eq!(first, Some(format!("{machine} new yes")));
        assert_eq!(
            (&kube::configz(machine)["maxPods"], on(machine, "cat /srv/runs")),
            (&42.into(), "ran".into())
        );
    }
    assert_eq!(on("new1", "apt-mark showhold"), "kubeadm\nkubelet");
    eventually("all is settled", 30, || cluster.json("status")["inSync"] == 2);
    let tokens =
        kubectl(&["get", "secrets", "--namespace", "kube-system", "--output", "json"]).line();
    assert!(
        !tokens.contains("TWFkZSBieSBEcm92ZXIg"),
        "a token that says `Made by Drover ` is left"
    );

    on("new2", "kubeadm reset --force; systemctl restart drover-agent");
    kubectl(&["delete", "node", "new2"]).ok();
    cluster.await_status(&["new2: cannot join", "was reset by hand"]);
    kubectl(&["get", "node", "new2"]).exits(1);
}
