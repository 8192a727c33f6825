//! Paths that are well formed, and whose harm no trial could show or take back.

use crate::mount::is_within;
use crate::reader::common::Refusal;

const OTHER_PATH: &str = "choose another path";
const BOOT: Refusal =
    ("a mistake there shows only when the machine fails to boot", "use `kernelArgs` or `mounts`");
const DATA: Refusal = ("another program keeps its data there", OTHER_PATH);
const KUBELET: Refusal = ("it decides how the kubelet starts", "use `kubelet.args`");
const DROVER: Refusal = ("it is Drover's own", OTHER_PATH);
const CONTROL_PLANE: Refusal = ("it belongs to the control plane", "use the `kubernetes` section");

#[rustfmt::skip]
const PLACES: &[(Refusal, &[&str])] = &[
    (BOOT, &[
        "/boot", "/efi", "/etc/crypttab", "/etc/default/grub", "/etc/default/grub.d", "/etc/grub.d", "/etc/grub2.cfg",
        "/etc/grub2-efi.cfg", "/etc/kernel/cmdline",
    ]),
    (DATA, &[
        "/var/lib/cni", "/var/lib/containerd", "/var/lib/containers", "/var/lib/dpkg", "/var/lib/etcd",
        "/var/lib/etcd-snapshots", "/var/lib/rpm", "/var/lib/systemd", "/var/log/pods",
        "/var/lib/kubelet/allocated_pods_state", "/var/lib/kubelet/actuated_pods_state",
        "/var/lib/kubelet/cpu_manager_state", "/var/lib/kubelet/device-plugins", "/var/lib/kubelet/dra_manager_state",
        "/var/lib/kubelet/memory_manager_state", "/var/lib/kubelet/plugins", "/var/lib/kubelet/plugins_registry",
        "/var/lib/kubelet/pod-resources", "/var/lib/kubelet/pods",
    ]),
    (KUBELET, &["/var/lib/kubelet/instance-config.yaml", "/var/lib/kubelet/kubeadm-flags.env"]),
    (DROVER, &["/etc/kubernetes/drover", "/etc/modules-load.d/drover.conf", "/var/lib/drover"]),
    (CONTROL_PLANE, &[
        "/etc/kubernetes/admin.conf", "/etc/kubernetes/controller-manager.conf", "/etc/kubernetes/scheduler.conf",
        "/etc/kubernetes/super-admin.conf", "/etc/kubernetes/manifests/etcd.yaml",
        "/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/manifests/kube-controller-manager.yaml",
        "/etc/kubernetes/manifests/kube-scheduler.yaml",
    ]),
    (("it is emptied at every boot", OTHER_PATH), &["/var/lock", "/var/run"]),
    (("it holds the node's identity", "set it when the node is installed"), &[
        "/etc/hostname", "/etc/kubernetes/bootstrap-kubelet.conf", "/etc/machine-id",
    ]),
    (("a mistake there locks everyone out, the agent too", OTHER_PATH), &["/etc/gshadow", "/etc/ld.so.preload"]),
    (("it would take effect only at the next boot, untried", "use `sysctl`"), &[
        "/etc/sysctl.conf", "/etc/sysctl.d", "/lib/sysctl.d", "/usr/lib/sysctl.d", "/usr/local/lib/sysctl.d",
    ]),
];

const SYSTEMD_ROOTS: [&str; 4] =
    ["/etc/systemd/", "/lib/systemd/", "/usr/lib/systemd/", "/usr/local/lib/systemd/"];
/// A file of such a name in any folder of programs replaces the program, or hides it.
const PROGRAMS: [&str; 7] = [
    "containerd",
    "containerd-shim-runc-v2",
    "drover",
    "drover-agent",
    "kubeadm",
    "kubelet",
    "runc",
];
const LONGEST_NAME: usize = 255;

pub fn refusal(path: &str) -> Option<Refusal> {
    let overlaps = |place: &&str| is_within(path, place) || is_within(place, path);
    if let Some((refusal, _)) = PLACES.iter().find(|(_, places)| places.iter().any(overlaps)) {
        return Some(*refusal);
    }
    let (folder, name) = path.rsplit_once('/')?;
    if path.split('/').any(|part| part.len() > LONGEST_NAME) {
        Some(("Linux allows 255 bytes in a name", "shorten it"))
    } else if PROGRAMS.contains(&name) && (folder.ends_with("/bin") || folder.ends_with("/sbin")) {
        Some(("the node cannot do without that program", "install it with its package"))
    } else if folder == "/etc/tmpfiles.d" && name.starts_with("drover-") {
        Some(DROVER)
    } else {
        of_systemd(SYSTEMD_ROOTS.iter().find_map(|root| path.strip_prefix(root))?)
    }
}

fn of_systemd(below: &str) -> Option<Refusal> {
    let mut parts = below.split('/');
    let (folder, unit) = (parts.next()?, parts.next()?);
    let is_drovers = |name: &str| name.starts_with("drover-") || name.starts_with("zz-drover");
    let boots_the_machine = unit.ends_with(".target")
        || unit == "service.d"
        || (["systemd-", "dbus."].iter().any(|it| unit.starts_with(it)) && !unit.ends_with(".d"));
    match folder {
        "system-generators" => Some((BOOT.0, OTHER_PATH)),
        "system" | "system.control" if unit.starts_with("kubelet.service") => Some(KUBELET),
        "system" | "system.control" if is_drovers(unit) || parts.any(is_drovers) => Some(DROVER),
        "system" | "system.control" if boots_the_machine => {
            Some((BOOT.0, "add a drop-in to the one service that needs it"))
        }
        _ => None,
    }
}
