use drover_tests::stays;
use drover_tests::vm::{Machine, holds, mounted, on, try_on, vm, wait_until, write};

use crate::{VIRTIO, assert_marker, assert_no_ordering_cycle, write_marker};

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/20-standalone.conf";
/// Also notes, at every start, which of the two folders are mounts.
const STANDALONE: &str = "[Unit]
Wants=containerd.service
[Service]
Environment=KUBELET_KUBECONFIG_ARGS=
ExecStartPre=sh -c 'echo $$(grep -owE \"/mnt/data|/var/lib/kubelet\" /proc/mounts | sort -u) >>/run/kubelet-starts'
";
const CONFIG: &str = "apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
";

/// Boots with a real kubelet enabled, the agent alone, and neither of the disks.
fn boot_without_disks(machine: &mut Machine) {
    machine.add_disks("64M", &[("DATA", VIRTIO), ("KUBELET", VIRTIO)]);
    write("/var/lib/kubelet/config.yaml", CONFIG);
    machine
        .mount(
            "{path: /mnt/data, disk: {serial: DATA}, format: ext4, required: true}, \
             {path: /var/lib/kubelet, disk: {serial: KUBELET}, format: ext4}",
        )
        .ok();
    write_marker("/mnt/data");
    machine.kill();
    on("systemctl stop drover-agent; systemctl enable --quiet --no-reload kubelet");
    write(DROP_IN, STANDALONE);
    vm(&["halt"]).ok();
    vm(&["unplug", "DATA"]).ok();
    vm(&["unplug", "KUBELET"]).ok();
    vm(&["boot"]).ok();
}

fn kubelet_has_not_started() -> bool {
    holds("sleep 1; [ ! -e /run/kubelet-starts ] && ! pgrep -f '^/usr/bin/kubelet.*--config'")
}

fn kubelet_runs_on_the_mounts() {
    wait_until("curl --silent --fail http://127.0.0.1:10248/healthz");
    assert_eq!(on("sort -u /run/kubelet-starts"), "/mnt/data /var/lib/kubelet");
    assert_eq!(mounted("/var/lib/kubelet"), "ext4 on KUBELET");
    assert_marker("/mnt/data");
    assert_no_ordering_cycle();
}

fn make_dormant(machine: &mut Machine) {
    on(&format!(
        "rm {DROP_IN}; systemctl stop drover-agent; systemctl disable --now --quiet kubelet containerd"
    ));
    machine.start_drover();
}

#[test]
fn the_kubelet_waits_for_a_late_disk() {
    let mut machine = Machine::enrolled();
    boot_without_disks(&mut machine);
    vm(&["plug", "KUBELET"]).ok();
    stays("the kubelet waits", 20, kubelet_has_not_started);
    vm(&["plug", "DATA"]).ok();
    kubelet_runs_on_the_mounts();
    make_dormant(&mut machine);
}

#[test]
fn without_its_disk_the_machine_boots_and_the_kubelet_stays_down() {
    const IMPATIENT: &str = "/etc/systemd/system.conf.d/impatient.conf";
    let mut machine = Machine::enrolled();
    write(IMPATIENT, "[Manager]\nDefaultDeviceTimeoutSec=15\n");
    boot_without_disks(&mut machine);
    wait_until("systemctl is-active --quiet multi-user.target");
    wait_until("[[ $(drover-agent status) == *DATA* ]]");
    try_on("touch /mnt/data/stray").exits(1).says(&["Operation not permitted"]);

    vm(&["plug", "KUBELET"]).ok();
    wait_until("mountpoint -q /var/lib/kubelet");
    stays("the kubelet is down", 10, kubelet_has_not_started);
    vm(&["plug", "DATA"]).ok();
    kubelet_runs_on_the_mounts();
    on(&format!("rm {IMPATIENT}"));
    make_dormant(&mut machine);
}

#[test]
fn the_kubelet_starts_by_itself_when_the_runtimes_ephemeral_disk_comes_back_blank() {
    const LOCAL: &str = "scsi-hd,product=Local";
    let mut machine = Machine::enrolled();
    machine.add_disks("64M", &[("FIRST", LOCAL)]);
    write("/var/lib/kubelet/config.yaml", CONFIG);
    machine
        .mount("{path: /var/lib/containerd, disk: {model: Local}, format: ext4, ephemeral: true}")
        .ok();
    machine.kill();
    on("systemctl stop drover-agent; systemctl enable --quiet --no-reload kubelet");
    write(DROP_IN, STANDALONE);
    vm(&["halt"]).ok();
    vm(&["unplug", "FIRST"]).ok();
    machine.plug_blank_disks("64M", &[("SECOND", LOCAL)]);
    vm(&["boot"]).ok();
    wait_until("curl --silent --fail http://127.0.0.1:10248/healthz");
    assert_eq!(mounted("/var/lib/containerd"), "ext4 on SECOND");
    on("test -d /var/lib/containerd/io.containerd.metadata.v1.bolt");
    make_dormant(&mut machine);
}
