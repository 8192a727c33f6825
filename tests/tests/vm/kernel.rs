use drover_tests::vm::{Machine, holds, on, vm};

fn spec(host: &str) -> String {
    Machine::spec("").replace("mounts: []", &format!("host: {{{host}}}"))
}

#[test]
fn a_module_is_loaded_with_its_sysctl_and_again_at_boot() {
    const KNOB: &str = "cat /proc/sys/net/bridge/bridge-nf-call-arptables";
    let mut machine = Machine::enrolled();
    assert!(!holds(KNOB));
    machine.apply(&spec("kernelModules: [no_such]")).exits(1).says(&["no module no_such"]);
    let host = "kernelModules: [br_netfilter], sysctl: {net.bridge.bridge-nf-call-arptables: 0}";
    on("echo install br_netfilter /bin/true >/etc/modprobe.d/site.conf");
    machine.apply(&spec(host)).exits(1).says(&["modprobe.d has `install /bin/true"]);
    on("rm /etc/modprobe.d/site.conf");
    machine.apply(&spec(host)).ok();
    assert_eq!(on(KNOB), "0");

    machine.stop_drover();
    vm(&["reboot"]).ok();
    assert_eq!(on(KNOB), "0");
    machine.start_drover();
    machine.apply(&spec("")).ok();
    assert_eq!(on(KNOB), "1");
}

#[test]
fn kernel_arguments_come_and_go_through_grub() {
    let machine = Machine::enrolled();
    vm(&["grub"]).ok();
    machine.await_connected();
    let huge_pages = || on("cat /proc/sys/vm/nr_hugepages");
    assert_eq!(huge_pages(), "0");

    machine.apply(&spec("kernelArgs: [hugepagesz=2M, hugepages=7]")).ok().says(&["reboot"]);
    assert_eq!(huge_pages(), "7");
    machine.apply(&spec("")).ok();
    assert_eq!(huge_pages(), "0");
    assert!(!holds("grep -r hugepages /proc/cmdline /boot/grub/grub.cfg /etc/default"));
}
