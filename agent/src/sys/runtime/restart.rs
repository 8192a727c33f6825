//! What restarting containerd with other files would do to running containers.

use std::collections::BTreeSet;

use drover_proto::v1::CheckResult;
use drover_spec::Rule;

use super::Runtime;
use super::containerd::{Containerd, Settings};
use crate::sys::error::HostError;
use crate::sys::names::CONTAINERD;
use crate::sys::preview::Preview;
use crate::sys::systemd;

/// With another of these, containerd loses its containers, or the kubelet and the shims lose containerd.
const FIXED: [&str; 4] = ["root", "state", "grpc.address", "ttrpc.address"];
/// A setting with one of these among its keys matters only to pulls, logs or new pods.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "cdi_spec_dirs", "cni", "debug", "default_runtime_name", "device_ownership_from_security_context",
    "discard_unpacked_layers", "enable_cdi", "enable_unprivileged_icmp", "enable_unprivileged_ports",
    "image_pull_progress_timeout", "image_pull_with_sync_fs", "io.containerd.gc.v1.scheduler",
    "io.containerd.transfer.v1.local", "max_concurrent_downloads", "max_container_log_line_size", "metrics",
    "oom_score", "pinned_images", "registry", "sandbox_image", "stats_collect_period", "stream_idle_timeout",
    "unset_seccomp_profile", "use_local_image_pull", "version",
];
/// The starts of a unit's settings that do not reach the shims which are running.
#[rustfmt::skip]
const HARMLESS_IN_UNIT: &[&str] = &[
    "After", "Before", "Default", "Description", "Documentation", "Environment", "ExecStartPre", "Limit", "Log",
    "OOMScoreAdjust", "Restart", "StartLimit", "Timeout", "Wants",
];

impl Containerd {
    /// `in_use`: the node has joined a cluster, so there may be containers to lose.
    pub async fn check_restart(
        &self,
        preview: &Preview,
        in_use: bool,
        runtime: Option<&Runtime>,
        result: &mut CheckResult,
    ) -> Result<(), HostError> {
        let before = self.settings().await;
        let after = self.settings_with(preview).await?;
        if !in_use {
            return Ok(());
        }
        if !["process", "none"].contains(&&*self.unit.kill_mode) {
            result.unforeseeable.push(format!("{CONTAINERD} lacks KillMode=process"));
        }
        for path in preview.paths().filter(|path| self.reads_at_start(path)) {
            if preview.is_secret(path) && !self.unit.environment_files.contains(path) {
                result.unforeseeable.push(format!("the secret in {}", path.display()));
            } else if systemd::shapes(CONTAINERD, path) {
                let texts = [Preview::default().read(path)?, preview.read(path)?];
                let [old, new] =
                    texts.each_ref().map(|it| unit_settings(it.as_deref().unwrap_or_default()));
                let changed = old.symmetric_difference(&new).map(|(key, _)| key);
                result.unforeseeable.extend(changed.map(|key| format!("{key} of {CONTAINERD}")));
            }
        }
        // With a config that it cannot read now, the change is a repair.
        if let Ok(before) = before {
            let handlers = async { runtime?.cri.handlers().await.ok() };
            compare(&before, &after, handlers.await.as_deref(), result);
        }
        Ok(())
    }
}

fn unit_settings(text: &str) -> BTreeSet<(&str, &str)> {
    let lines = text.lines().map(str::trim).filter(|it| !it.starts_with(['#', ';', '"']));
    let settings =
        lines.filter_map(|it| it.split_once('=')).map(|(key, value)| (key.trim(), value.trim()));
    settings
        .filter(|(key, _)| !HARMLESS_IN_UNIT.iter().any(|start| key.starts_with(start)))
        .collect()
}

/// `used` are the handlers of the node's pods, if that is known.
fn compare(before: &Settings, after: &Settings, used: Option<&[String]>, result: &mut CheckResult) {
    let drivers = |it: &Settings| (it.cgroup_driver(), it.reported_cgroup_driver());
    if drivers(before) != drivers(after) {
        result.rules.push(Rule::CgroupLayout.name().into());
        result.notes.push(super::DRIVER_CHANGES.into());
    }
    let all: BTreeSet<_> = before.0.keys().chain(after.0.keys()).collect();
    for keys in all.into_iter().filter(|keys| before.0.get(*keys) != after.0.get(*keys)) {
        // A container keeps the shim and the options that it began with, but its handler must still be there.
        let handler = keys.iter().position(|it| it == "runtimes").and_then(|at| keys.get(..at + 2));
        let is_harmless = match handler {
            Some(handler @ [.., name]) => {
                let is_it =
                    |it: &String| it == name || (it.is_empty() && name == before.default_runtime());
                used.is_some_and(|used| !used.iter().any(is_it))
                    || after.0.keys().any(|it| it.starts_with(handler))
            }
            _ => keys.iter().any(|key| HARMLESS.contains(&&**key)),
        };
        let name = keys.join(".");
        if FIXED.contains(&&*name) {
            result.problems.push(format!(
                "changing containerd's {name} would cut it off from its running containers; to move its data, \
                 use a mount at /var/lib/containerd"
            ));
        } else if !is_harmless {
            let what = format!("containerd's {}", handler.map_or(name, |it| it.join(".")));
            result.unforeseeable.extend((!result.unforeseeable.contains(&what)).then_some(what));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_runtime_is_harmless_and_a_lost_one_or_another_root_is_not() {
        let compared = |before: &str, after: &str| {
            let mut result = CheckResult::default();
            let [before, after] = [before, after].map(|it| Settings::of(&it.parse().unwrap()));
            compare(&before, &after, Some(&["nvidia".into()]), &mut result);
            (result.problems.len(), result.unforeseeable.len(), result.rules.len())
        };
        let runtime = |name| {
            format!("plugins.'a.cri'.containerd.runtimes.{name}.options.SystemdCgroup = true")
        };
        assert_eq!(compared("", &runtime("nvidia")), (0, 0, 0));
        assert_eq!(compared(&runtime("nvidia"), ""), (0, 1, 0));
        assert_eq!(compared(&runtime("unused"), ""), (0, 0, 0));
        assert_eq!(compared("", &runtime("runc")), (0, 0, 1));
        assert_eq!(compared("root = '/a'", "root = '/b'"), (1, 0, 0));
        assert_eq!(
            unit_settings("[Service]\nLimitNOFILE=1\nKillMode = mixed"),
            [("KillMode", "mixed")].into()
        );
    }
}
