//! Real dnsmasq with the shipped configs, real firmware and iPXE, cloud-init, and the built deb.

use std::path::Path;
use std::process::Command;

use drover_tests::lab::repository;
use drover_tests::vm::{take_turn, vm};
use drover_tests::{Background, Coordinator, binary, eventually};

const MAC: &str = "02:77:00:00:00:0a";
const PLAIN_DHCP: &str =
    "port=0\ninterface=bridge0\nbind-interfaces\ndhcp-range=10.77.0.100,10.77.0.200\n";
const PATIENCE: u64 = 900;

fn coordinator(nodes: &str, image: &str) -> Coordinator {
    let images = vm(&[image]).line();
    let packages = binary("drover").parent().unwrap().with_file_name("packages");
    let options = ["--boot-listen", "10.77.0.1:7480", "--boot-dir", &images, "--agent-dir"];
    let options = [&options[..], &[packages.to_str().unwrap()]].concat();
    let coordinator = Coordinator::start("10.77.0.1", &options);
    let spec = format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: metal\nrollout: {{soak: 0s}}\npools:
  - name: diskless
    nodes: [{nodes}]
    mounts: [{{path: /mnt/scratch, tmpfs: {{size: 8Mi}}}}]
    host: {{sysctl: {{vm.swappiness: 7}}}}"
    );
    coordinator.apply(&spec).ok();
    coordinator
}

fn dnsmasq(folder: &Path, name: &str, config: &str) -> Background {
    let file = folder.join(name);
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new("dnsmasq");
    command.args(["--no-daemon", "--leasefile-ro", "--no-ping"]);
    Background::start(command.arg(format!("--conf-file={}", file.display())), "")
}

/// With only those changes that the file's own comment asks for.
fn shipped(name: &str) -> String {
    (std::fs::read_to_string(repository("packaging/dnsmasq").join(name)).unwrap())
        .replace("eth0", "bridge0")
        .replace("192.0.2.10:", "10.77.0.1:")
        .replace("192.0.2.", "10.77.0.")
        .replace("/srv/tftp", "/usr/lib/ipxe")
}

fn console() -> String {
    let bytes = std::fs::read(Path::new(&vm(&["dir"]).line()).join("console"));
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into()
}

/// Switches the machine on without its disks, and gives the next test the usual one back.
struct Diskless;

impl Diskless {
    fn boot(firmware: &str) -> Diskless {
        vm(&["halt"]).ok();
        vm(&["netboot", firmware]).ok();
        Diskless
    }
}

impl Drop for Diskless {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- console\n{}", console());
        }
        vm(&["cut"]);
        vm(&["boot"]);
    }
}

#[track_caller]
fn assert_configured(coordinator: &Coordinator, name: &str) {
    eventually("it has enrolled and has its pool's settings", PATIENCE, || {
        coordinator.node(name)["inSync"] == true
    });
    assert_eq!(coordinator.node(name)["pool"], "diskless");
    coordinator.drover(&["explain", name]).ok().says(&["/mnt/scratch", "vm.swappiness"]);
}

#[test]
fn a_known_machine_boots_by_bios_to_an_agent_with_its_settings() {
    let _turn = take_turn();
    let coordinator = coordinator(&format!("{{name: metal-1, mac: '{MAC}'}}"), "live-image");
    let _dhcp = dnsmasq(coordinator.folder.path(), "dhcp", &shipped("dhcp.conf"));
    let _machine = Diskless::boot("bios");
    assert_configured(&coordinator, "metal-1");
}

#[test]
fn an_unknown_uefi_machine_beside_another_dhcp_server_waits_for_approval() {
    let _turn = take_turn();
    let coordinator = coordinator("metal-2", "live-image");
    let folder = coordinator.folder.path();
    let _theirs = dnsmasq(folder, "theirs", PLAIN_DHCP);
    let proxy = dnsmasq(folder, "proxy", &shipped("proxy.conf"));
    let _machine = Diskless::boot("uefi");

    eventually("it waits", PATIENCE, || coordinator.node(MAC)["phase"] == "unapproved");
    proxy.so_far().says(&["sent /usr/lib/ipxe/ipxe.efi"]);
    coordinator.drover(&["node", "approve", MAC, "--pool", "diskless", "--name", "metal-2"]).ok();
    assert_configured(&coordinator, "metal-2");
}

#[test]
fn an_arm64_machine_gets_its_own_ipxe_and_kernel_from_either_config() {
    let _turn = take_turn();
    for config in ["dhcp.conf", "proxy.conf"] {
        let coordinator = coordinator(&format!("{{name: arm-1, mac: '{MAC}'}}"), "arm64-image");
        let folder = coordinator.folder.path();
        let _theirs = (config == "proxy.conf").then(|| dnsmasq(folder, "theirs", PLAIN_DHCP));
        let _ours = dnsmasq(
            folder,
            "ours",
            &shipped(config).replace("/usr/lib/ipxe", &vm(&["arm64-image"]).line()),
        );
        let _machine = Diskless::boot("arm64");
        eventually("the kernel has unpacked its initrd", 240, || {
            console().contains("Freeing initrd memory")
        });
        assert!(console().contains("ds=nocloud-net;s=http://10.77.0.1:7480/seed/"));
    }
}
