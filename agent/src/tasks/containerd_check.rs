//! Whether containerd's config suits the kubelet. kubeadm does not look, and pods then restart without end.

use drover_spec::NodeConfig;
use drover_spec::host::CONTAINERD_CONFIG;
use tokio::process::Command;
use toml::Value;

use crate::sys::error::HostError;
use crate::sys::program;
use crate::sys::runtime::containerd::Settings;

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
    let settings = Settings::of(&dump.parse().unwrap_or_default());
    match problem(&settings, own.unwrap_or(of_cluster)) {
        Some(fix) => Err(HostError::Refused(format!(
            "{fix} in {CONTAINERD_CONFIG}, which `files` can do, or name {CHECK} in provision.ignorePreflightErrors"
        ))),
        None => Ok(()),
    }
}

fn problem(settings: &Settings, kubelets_driver: &str) -> Option<&'static str> {
    let disabled = settings.0.get(&vec!["disabled_plugins".to_owned()]).and_then(Value::as_array);
    let is_cri =
        |plugin: &Value| matches!(plugin.as_str(), Some("cri" | "io.containerd.grpc.v1.cri"));
    if disabled.is_some_and(|plugins| plugins.iter().any(is_cri)) {
        return Some("containerd has its CRI switched off; take it out of disabled_plugins");
    }
    // containerd 2 tells the kubelet which driver to use.
    if settings.0.keys().flatten().any(|key| key == "io.containerd.cri.v1.runtime") {
        return None;
    }
    match (settings.cgroup_driver(), kubelets_driver) {
        ("cgroupfs", "systemd") => {
            Some("the kubelet's cgroup driver is systemd; set runc's SystemdCgroup = true")
        }
        ("systemd", "cgroupfs") => {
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
        let problem = |text: &str, driver| problem(&Settings::of(&text.parse().unwrap()), driver);
        let options = |name| {
            format!("[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.{name}.options]")
        };
        let on = &format!("{}\nSystemdCgroup = true", options("runc"));
        let off = &format!("{}\nSystemdCgroup = true", options("other"));
        assert!(problem(off, "systemd").is_some() && problem(on, "cgroupfs").is_some());
        assert_eq!([problem(on, "systemd"), problem(off, "cgroupfs"), problem(off, "")], [None; 3]);
        assert_eq!(
            problem("[plugins.'io.containerd.cri.v1.runtime']\nenable_cdi = true", "systemd"),
            None
        );
        assert!(problem("disabled_plugins = [\n'cri']", "").unwrap().contains("CRI"));
    }
}
