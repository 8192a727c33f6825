use drover_tests::kube::{self, Cordons};
use drover_tests::lab::{self, lab, on, try_on};
use drover_tests::repository::{Format, Repository, version_on};
use drover_tests::{Cluster, eventually};

use crate::THREE;

const TWO: [&str; 2] = ["n1", "n2"];
const KEEP: (&str, &str) = ("KEEP", "1");
/// containerd does not start with it.
const BREAKS_CONTAINERD: [(&str, &str); 4] = [
    KEEP,
    ("FILE", "/usr/lib/systemd/system/containerd.service.d/zz-broken.conf"),
    ("TEXT", "[Service]\nExecStartPre=/bin/false"),
    ("SCRIPT", "systemctl daemon-reload"),
];

fn versions<const N: usize>(nodes: [&str; N], name: &str) -> [String; N] {
    nodes.map(|it| version_on(it, name))
}

fn patch(cluster: &Cluster, more: &[&str]) -> drover_tests::Ran {
    cluster.drover(&[&["patch", "--yes"], more].concat())
}

#[test]
fn a_patch_rolls_under_a_budget_with_the_versions_that_the_canary_got() {
    let cluster = Cluster::with(&THREE);
    let repository = Repository::serve(Format::Deb, &THREE);
    let plug_in = [("FILE", "/opt/cni/bin/lab"), ("TEXT", "x")];
    repository.publish("lab-library", "1", &[]);
    repository.publish("lab-net", "1", &[plug_in[0], plug_in[1], ("NEEDS", "lab-library")]);
    ["kubectl", "grub-lab", "lab-held"].iter().for_each(|it| repository.publish(it, "1", &[]));
    repository.install(&THREE, "lab-net kubectl grub-lab lab-held");
    on("n2", "apt-mark hold lab-held");
    cluster.apply(&cluster.spec("", "maxUnavailable: 2, soak: 3s")).ok();
    patch(&cluster, &[]).ok().says(&["No changes."]);

    repository.publish("lab-new", "1", &[]);
    repository.publish("lab-library", "2", &[("SUITE", "security")]);
    repository.publish(
        "lab-net",
        "2",
        &[plug_in[0], plug_in[1], KEEP, ("NEEDS", "lab-library, lab-new")],
    );
    ["kubectl", "grub-lab", "lab-held"].iter().for_each(|it| repository.publish(it, "2", &[]));
    let of_security = patch(&cluster, &["--dry-run", "--security"]).ok();
    assert!(!of_security.says(&["packages.lab-library: 1 -> 2"]).stdout.contains("lab-net"));
    eventually("the pending updates show", 40, || {
        cluster.drover(&["nodes", "-o", "wide"]).stdout.contains("5 (1 security)")
    });
    kube::workload("Deployment", "web", Some(3), kube::only_on(&THREE));
    kube::disruption_budget("web", 2);
    patch(&cluster, &["--dry-run"]).ok().says(&[
        "packages.lab-net: 1 -> 2",
        "+ packages.lab-new: 1",
        "3 drain",
        "NO WAY BACK",
        "--boot-loader: grub-lab",
        "it is held: kubectl",
    ]);
    assert_eq!(versions(THREE, "lab-net"), ["1"; 3]);

    // Someone else is at work with apt.
    let lock = "import fcntl, time; f = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); time.sleep(12)";
    let _holder = lab::spawn("n1", &format!("python3 -c \"{lock}\""));
    let ready = kube::watch("deployments", "{.status.readyReplicas}");
    let patching = cluster.spawn(&["patch", "--yes"], "");
    eventually("the canary has it", 120, || versions(THREE, "lab-net").contains(&"2".into()));
    repository.publish("lab-net", "3", &[]);
    THREE.iter().for_each(|it| drop(try_on(it, "apt-get -qq update")));
    patching.wait().ok();
    assert_eq!(versions(THREE, "lab-net"), ["2"; 3]);
    assert_eq!(versions(THREE, "lab-held"), ["2", "1", "2"]);
    assert_eq!([versions(THREE, "kubectl"), versions(THREE, "grub-lab")], [["1"; 3]; 2]);
    assert_eq!(on("n3", "apt-mark showauto 'lab-*'"), "lab-library\nlab-new");
    let least = ready.so_far().stdout.lines().map(|it| it.trim().parse().unwrap_or(0)).min();
    assert_eq!(least, Some(2));
    assert!(THREE.iter().all(|it| !kube::is_cordoned(it)));
    cluster.apply(&cluster.spec("", "maxUnavailable: 2, soak: 3s")).ok().says(&["No changes."]);
}

fn a_bad_patch_stops_at_the_canary(format: Format) {
    let cluster = Cluster::with(&TWO);
    let repository = Repository::serve(format, &TWO);
    ["lab-tool", "lab-lost"].iter().for_each(|it| repository.publish(it, "1", &[]));
    repository.install(&TWO, "lab-tool lab-lost");
    cluster.apply(&cluster.spec("", "")).ok();
    kube::bare_pod("app", serde_json::json!({"nodeName": "n2"}));

    repository.publish("lab-tool", "2", &BREAKS_CONTAINERD);
    repository.publish("lab-lost", "2", &[]);
    let other = lab::invocation("n2");
    patch(&cluster, &[]).exits(1).says(&[
        "rolled back",
        "containerd",
        "could not put these packages back: lab-lost",
    ]);
    assert_eq!([versions(TWO, "lab-tool"), versions(TWO, "lab-lost")], [["1", "1"], ["2", "1"]]);
    assert_eq!(lab::invocation("n2"), other);
    kube::assert_node_works("n1", "app");

    repository.publish("lab-tool", "3", &[KEEP]);
    patch(&cluster, &[]).ok();
    assert_eq!([versions(TWO, "lab-tool"), versions(TWO, "lab-lost")], [["3", "3"], ["2", "2"]]);
    // The way back needs no repository.
    repository.publish("lab-tool", "4", &[]);
    cluster.drover(&["rollback", "--yes"]).ok().says(&["packages.lab-tool: 3"]);
    assert_eq!(versions(TWO, "lab-tool"), ["1"; 2]);

    repository.publish("lab-part", "1", &[]);
    repository.publish("lab-extra", "1", &[("NEEDS", "lab-part")]);
    cluster.apply(&cluster.spec("host: {packages: [lab-extra, lab-tool]}", "")).ok();
    assert_eq!([versions(TWO, "lab-part"), versions(TWO, "lab-tool")], [["1"; 2]; 2]);
    cluster.apply(&cluster.spec("", "")).ok();
    assert_eq!(["lab-extra", "lab-part", "lab-tool"].map(|it| version_on("n1", it)), ["", "", "1"]);
}

#[test]
fn a_deb_that_breaks_containerd_stops_at_the_canary() {
    a_bad_patch_stops_at_the_canary(Format::Deb);
}

#[test]
fn an_rpm_that_breaks_containerd_stops_at_the_canary() {
    a_bad_patch_stops_at_the_canary(Format::Rpm);
}

#[test]
fn a_power_cut_inside_dpkg_is_mended_and_a_reboot_comes_once() {
    let cluster = Cluster::with(&["n1"]);
    let repository = Repository::serve(Format::Deb, &["n1"]);
    repository.publish("lab-tool", "1", &[]);
    repository.install(&["n1"], "lab-tool");
    cluster.apply(&cluster.spec("", "")).ok();
    let hangs_once = "mkdir -p /etc/lab; [ -e /etc/lab/begun ] || { touch /etc/lab/begun; sync; sleep 300; }; touch /run/reboot-required";
    repository.publish("lab-tool", "2", &[("SCRIPT", hangs_once)]);
    let cordons = Cordons::watch();
    let patching = cluster.spawn(&["patch", "--yes"], "");
    eventually("dpkg is at work", 90, || try_on("n1", "test -e /etc/lab/begun").code == Some(0));
    lab(&["cut", "n1"]).ok();
    lab(&["boot", "n1"]).ok();
    let boot = lab::boot_id("n1");
    patching.wait().ok().says(&["1 reboot", "reboots for lab-tool"]);
    assert_eq!(
        (on("n1", "dpkg --audit"), version_on("n1", "lab-tool")),
        (String::new(), "2".into())
    );
    assert_ne!(lab::boot_id("n1"), boot);
    // For the trial that was cut, and for the one that held.
    assert_eq!(cordons.history(), ["n1"; 2]);
    patch(&cluster, &[]).ok().says(&["No changes."]);
}

#[test]
fn a_removal_needs_a_word_and_a_schedule_patches_by_itself() {
    let cluster = Cluster::with(&["n1"]);
    let repository = Repository::serve(Format::Deb, &["n1"]);
    ["lab-tool", "lab-rival"].iter().for_each(|it| repository.publish(it, "1", &[]));
    repository.install(&["n1"], "lab-tool lab-rival");
    let automatic = || on("n1", "apt-config dump APT::Periodic::Unattended-Upgrade");
    cluster.apply(&cluster.spec("patching: {every: 1m}", "")).ok().says(&["automatic updates"]);
    assert!(automatic().ends_with("\"0\";"));

    repository.publish("lab-tool", "2", &[("CONFLICTS", "lab-rival")]);
    patch(&cluster, &[]).exits(1).says(&["- packages.lab-rival", "--allow-removal lab-rival"]);
    patch(&cluster, &["--allow-removal", "lab-rival"]).ok();
    assert_eq!(["lab-tool", "lab-rival"].map(|it| version_on("n1", it)), ["2", ""]);

    repository.publish("lab-tool", "3", &[]);
    eventually("the schedule has brought it", 150, || version_on("n1", "lab-tool") == "3");
    cluster.drover(&["rollout", "wait"]).ok();
    cluster.apply(&cluster.spec("", "")).ok();
    assert_eq!((automatic(), version_on("n1", "lab-tool")), (String::new(), "3".into()));
}

#[test]
fn a_package_comes_with_its_repository_and_its_service_and_is_put_back_when_removed() {
    let cluster = Cluster::with(&["n1"]);
    let repository = Repository::serve(Format::Deb, &["n1"]);
    let unit = "[Service]\nExecStart=/bin/sleep 1d\n[Install]\nWantedBy=multi-user.target";
    repository.publish(
        "lab-daemon",
        "1",
        &[("FILE", "/usr/lib/systemd/system/lab-daemon.service"), ("TEXT", unit)],
    );
    repository.publish("lab-daemon", "2", &[KEEP]);
    cluster
        .plan(&cluster.spec("host: {packages: [lab-nothing]}", ""))
        .exits(1)
        .says(&["lab-nothing"]);

    let source = on(
        "n1",
        "head -n 1 /etc/apt/sources.list; echo >/etc/apt/sources.list; apt-get -qq update",
    );
    let host = format!(
        "host: {{packages: [{{name: lab-daemon, version: '1'}}], services: [lab-daemon], \
         files: [{{path: /etc/apt/sources.list.d/lab.list, content: '{source}'}}]}}"
    );
    cluster.apply(&cluster.spec(&host, "")).ok();
    assert_eq!(
        on("n1", "systemctl is-active lab-daemon; systemctl is-enabled lab-daemon"),
        "active\nenabled"
    );
    patch(&cluster, &[]).ok().says(&["No changes.", "it is held: lab-daemon"]);
    repository.publish("lab-tool", "1", &[]);
    repository.install(&["n1"], "lab-tool");
    repository.publish("lab-tool", "2", &[KEEP, ("SCRIPT", "systemctl stop lab-daemon")]);
    patch(&cluster, &[]).exits(1).says(&["rolled back", "lab-daemon.service did not stay up"]);
    on("n1", "dpkg --remove lab-daemon");
    eventually("it is back", 60, || version_on("n1", "lab-daemon") == "1");

    cluster.apply(&cluster.spec("", "")).ok();
    let left = "pgrep --full 'sleep 1[d]'; find /etc/systemd /usr/share/lab -name 'lab-daemon*'";
    assert_eq!(try_on("n1", left).stdout, "");
}

#[test]
fn an_update_that_costs_the_node_a_routing_rule_is_followed_by_a_reboot() {
    let cluster = Cluster::with(&["n1"]);
    let repository = Repository::serve(Format::Deb, &["n1"]);
    repository.publish("lab-tool", "1", &[]);
    repository.install(&["n1"], "lab-tool");
    cluster.apply(&cluster.spec("", "")).ok();
    on("n1", "systemd-run --unit networking sleep 3d; ip rule add from 192.0.2.9 table 99");
    let restart = "systemctl restart networking; ip rule delete from 192.0.2.9 table 99";
    repository.publish("lab-tool", "2", &[("SCRIPT", restart)]);
    let (boot, cordons) = (lab::boot_id("n1"), Cordons::watch());
    patch(&cluster, &[]).ok().says(&["1 restart", "from 192.0.2.9 lookup 99"]);
    assert_ne!(lab::boot_id("n1"), boot);
    eventually("it is back at work", 60, || !kube::is_cordoned("n1"));
    assert_eq!(cordons.history(), ["n1"]);
}

#[test]
fn a_patch_removes_only_the_old_kernels_that_patches_brought() {
    let cluster = Cluster::with(&["n1"]);
    let repository = Repository::serve(Format::Deb, &["n1"]);
    let publish = |release: &str, version: &str| {
        let (name, file) = (format!("lab-kernel-{release}"), format!("/boot/vmlinuz-{release}"));
        repository.publish(&name, "1", &[("FILE", &file), ("TEXT", "x")]);
        repository.publish("lab-newest", version, &[("NEEDS", &name)]);
    };
    publish("0.1", "1");
    repository.install(&["n1"], "lab-newest");
    cluster.apply(&cluster.spec("host: {bootWithoutFallback: true}", "")).ok();
    let running = on("n1", "uname -r");
    for (release, version) in [("0.2", "2"), (&running, "3")] {
        publish(release, version);
        assert!(!patch(&cluster, &[]).ok().text().contains("old kernel"));
    }
    publish("99", "4");
    patch(&cluster, &[]).ok().says(&["removes the old kernel 0.2"]);
    let has =
        |release: &str| try_on("n1", &format!("test -e /boot/vmlinuz-{release}")).code == Some(0);
    assert_eq!(["0.1", "0.2", &running, "99"].map(has), [true, false, true, true]);
}

#[test]
fn a_patch_after_whose_reboot_the_devices_are_gone_is_taken_back() {
    let cluster = Cluster::with(&["n1"]);
    let repository = Repository::serve(Format::Deb, &["n1"]);
    repository.publish("lab-driver", "1", &[]);
    repository.install(&["n1"], "lab-driver");
    cluster.apply(&cluster.spec("", "rebootTimeout: 30s")).ok();
    let patch_and_lose_the_devices = |version| {
        repository.publish(
            "lab-driver",
            version,
            &[KEEP, ("SCRIPT", "touch /run/reboot-required")],
        );
        kube::offer_devices("n1", Some(2));
        let patching = cluster.spawn(&["patch", "--yes"], "");
        eventually("it is at work", 60, || kube::is_cordoned("n1"));
        kube::offer_devices("n1", Some(0));
        patching
    };
    patch_and_lose_the_devices("2").wait().exits(1).says(&["rolled back", "1 kind of devices"]);
    assert_eq!(version_on("n1", "lab-driver"), "1");

    let patching = patch_and_lose_the_devices("3");
    eventually("it waits", 90, || cluster.drover(&["status"]).text().contains("`devices`"));
    assert!(kube::is_cordoned("n1"));
    kube::offer_devices("n1", Some(2));
    let patched = patching.wait();
    kube::offer_devices("n1", None);
    patched.ok();
    assert_eq!(version_on("n1", "lab-driver"), "3");
}

/// The lab's machines have neither DKMS nor an initramfs, so scripts answer in place of those two tools.
#[test]
fn a_kernel_that_cannot_work_is_never_booted() {
    let cluster = Cluster::with(&["n1"]);
    let repository = Repository::serve(Format::Deb, &["n1"]);
    repository.publish("lab-newest", "1", &[]);
    repository.install(&["n1"], "lab-newest");
    let image = ("SCRIPT", "cp /run/lab-image /boot/initrd.img-99");
    repository.publish("lab-kernel", "1", &[("FILE", "/boot/vmlinuz-99"), ("TEXT", "x"), image]);
    repository.publish("lab-newest", "2", &[KEEP, ("NEEDS", "lab-kernel")]);
    cluster.apply(&cluster.spec("host: {bootWithoutFallback: true}", "")).ok();
    on(
        "n1",
        r#"mount -t tmpfs -o size=8M lab /boot; head -c 6M /dev/zero >/boot/initrd.img-$(uname -r)
           mount -t tmpfs lab /usr/local/sbin; cd /usr/local/sbin
           printf '#!/bin/sh\ngzip --test "$1"\n' | install /dev/stdin lsinitramfs
           printf '#!/bin/sh\necho "nvidia/550, $(uname -r), x86_64: installed"\n' | install /dev/stdin dkms
           seq 999 | gzip | head -c 200 >/run/lab-image"#,
    );
    let boot = lab::boot_id("n1");
    let full = patch(&cluster, &[]);
    on("n1", "truncate --size 1K /boot/initrd.img-*");
    let damaged = patch(&cluster, &[]);
    on("n1", "seq 999 | gzip >/run/lab-image");
    let without_module = patch(&cluster, &["--retry"]);
    on("n1", "umount /boot /usr/local/sbin");
    full.exits(1).says(&["/boot needs"]);
    damaged.exits(1).says(&["rolled back", "damaged initramfs"]);
    without_module.exits(1).says(&["rolled back", "lacks the module nvidia"]);
    assert_eq!((lab::boot_id("n1"), version_on("n1", "lab-kernel")), (boot, String::new()));
}

#[test]
fn an_install_outlasts_a_package_that_restarts_the_agent() {
    let cluster = Cluster::with(&["n1"]);
    let repository = Repository::serve(Format::Deb, &["n1"]);
    repository.publish("lab-tool", "1", &[]);
    repository.install(&["n1"], "lab-tool");
    cluster.apply(&cluster.spec("", "")).ok();
    // As needrestart does. The last mark is made only if the restart has not ended the script.
    let restart = "[ -e /srv/begun ] || { touch /srv/begun; systemctl restart drover-agent; touch /srv/ended; }";
    repository.publish("lab-tool", "2", &[KEEP, ("SCRIPT", restart)]);
    patch(&cluster, &[]).ok();
    assert_eq!(version_on("n1", "lab-tool"), "2");
    assert_eq!(on("n1", "test -e /srv/ended; dpkg --audit"), "");
}
