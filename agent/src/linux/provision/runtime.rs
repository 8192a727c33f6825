//! Whether containerd's config suits the kubelet. kubeadm does not look, and pods then restart without end.

use drover_spec::NodeConfig;
use drover_spec::host::CONTAINERD_CONFIG;
use tokio::process::Command;

use crate::linux::{HostError, program};

/// Its name in `ignorePreflightErrors`.
const CHECK: &str = "ContainerdConfig";

/// `of_cluster` is the cgroup driver that kubeadm will give the kubelet, or empty.
pub async fn check(
    config: &NodeConfig,
    of_cluster: &str,
    ignored: &[String],
) -> Result<(), HostError> {
    if ignored.iter().any(|it| it.eq_ignore_ascii_case(CHECK) || it.eq_ignore_ascii_case("all")) {
        return Ok(());
    }
    let flag = config.kubelet.args.get("cgroup-driver").and_then(|it| it.last()).map(|it| &**it);
    let own = flag.or_else(|| config.kubelet.config.get("cgroupDriver")?.as_str());
    let dump = program::stdout(Command::new("containerd").args(["config", "dump"])).await?;
    problem(&dump, own.unwrap_or(of_cluster)).map_or(Ok(()), |fix| {
        Err(HostError::Refused(format!(
            "{fix} in {CONTAINERD_CONFIG}, which `files` can do, or name {CHECK} in provision.ignorePreflightErrors"
        )))
    })
}

fn problem(dump: &str, kubelets: &str) -> Option<&'static str> {
    let lines = || dump.lines().map(str::trim);
    let disabled = lines().find(|it| it.starts_with("disabled_plugins")).unwrap_or_default();
    if disabled.split(['"', '\'']).any(|it| it == "cri" || it == "io.containerd.grpc.v1.cri") {
        return Some("containerd has its CRI switched off; take it out of disabled_plugins");
    }
    // containerd 2 tells the kubelet which driver to use.
    if dump.contains("io.containerd.cri.v1.runtime") {
        return None;
    }
    match (lines().any(|it| it == "SystemdCgroup = true"), kubelets) {
        (false, "systemd") => {
            Some("the kubelet's cgroup driver is systemd; set runc's SystemdCgroup = true")
        }
        (true, "cgroupfs") => {
            Some("the kubelet's cgroup driver is cgroupfs; set runc's SystemdCgroup = false")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drivers_must_agree_unless_containerd_decides() {
        let (on, off) = ("  SystemdCgroup = true", "disabled_plugins = []\nSystemdCgroup = false");
        assert!(problem(off, "systemd").is_some() && problem(on, "cgroupfs").is_some());
        assert_eq!([problem(on, "systemd"), problem(off, "cgroupfs"), problem(off, "")], [None; 3]);
        assert_eq!(problem("[plugins.'io.containerd.cri.v1.runtime']", "systemd"), None);
        assert!(problem("disabled_plugins = [\"cri\"]", "").unwrap().contains("CRI"));
    }
}
