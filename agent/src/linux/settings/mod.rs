//! The settings of `host`: files, the kernel and SSH keys.
//!
//! What can harm the node is in force during the trial, and any boot takes it back. What acts only at
//! a boot or a login is written once the trial is confirmed.

pub mod files;
mod kernel;
pub mod secrets;
mod ssh;
pub mod wanted;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use drover_proto::v1::CheckResult;
use drover_spec::host::CONTAINERD_CONFIG;
use drover_spec::{HostSetting, NodeConfig};
use tokio::process::Command;

pub use self::files::put_beneath_file;
pub use self::kernel::put_beneath_sysctl;
use super::systemd::{Job, Systemd};
use super::{CONTAINERD, HostError, program};
use crate::host::Transition;

/// What was there before Drover, to be put back when a setting leaves the spec.
const ORIGINALS: &str = "/etc/drover/originals";
const OTHER_LOGINS: [&str; 6] = [
    wanted::PULL_CREDENTIALS,
    "/root/.docker/config.json",
    "/.docker/config.json",
    "/var/lib/kubelet/.dockercfg",
    "/root/.dockercfg",
    "/.dockercfg",
];

pub struct Settings {
    pub systemd: Systemd,
}

fn is_same(a: &NodeConfig, b: &NodeConfig) -> bool {
    (&a.host, &a.secrets) == (&b.host, &b.secrets)
}

impl Settings {
    pub async fn check(
        &self,
        from: &NodeConfig,
        to: &NodeConfig,
        kubelet_root: &Path,
        result: &mut CheckResult,
    ) -> Result<(), HostError> {
        result.problems.extend(files_on_mounts(from, to));
        if is_same(from, to) {
            return Ok(());
        }
        for path in wanted::paths(to).difference(&wanted::paths(from)) {
            files::check(path, result);
            if path == Path::new(wanted::PULL_CREDENTIALS) {
                result.problems.extend(login_problem(kubelet_root));
            }
        }
        let new: Vec<_> = to.host.iter().filter(|setting| !from.host.contains(setting)).collect();
        kernel::check(from, to, &new, result).await?;
        result.problems.extend(ssh::problems(from, to));
        let needs_folder = |it: &&HostSetting| matches!(it, HostSetting::Registry(it) if it.ca.is_some() || !it.mirrors.is_empty());
        if new.iter().any(needs_folder)
            && !to.has_file(CONTAINERD_CONFIG)
            && program::is_installed("containerd")
        {
            let config =
                program::stdout(Command::new("containerd").args(["config", "dump"])).await?;
            // With no mirrors in its own file, containerd 2 reads the folder although the path is empty.
            let by_default =
                config.contains("io.containerd.cri.v1.images") && !config.contains(".mirrors");
            if !config.contains(wanted::REGISTRIES) && !by_default {
                result.problems.push(format!(
                    "containerd does not read {0}; set the CRI registry's config_path = \"{0}\" in {CONTAINERD_CONFIG}, which `files` can do",
                    wanted::REGISTRIES
                ));
            }
        }
        Ok(())
    }

    pub async fn apply(
        &self,
        Transition { confirmed, candidate, .. }: &Transition,
    ) -> Result<(), HostError> {
        if is_same(confirmed, candidate) {
            return Ok(());
        }
        let changed =
            files::try_out(&wanted::paths(confirmed), &wanted::files(candidate, secrets::read)?)?;
        kernel::load_modules(confirmed, candidate).await?;
        kernel::set_sysctls(confirmed, candidate)?;
        kernel::try_arguments(confirmed, candidate).await?;
        self.tell_services(&changed).await
    }

    pub async fn commit(
        &self,
        Transition { confirmed, candidate, .. }: &Transition,
    ) -> Result<(), HostError> {
        if is_same(confirmed, candidate) {
            return Ok(());
        }
        files::end_trial()?;
        kernel::set_arguments(confirmed, candidate).await?;
        ssh::settle(confirmed, candidate)?;
        settle(candidate)
    }

    pub async fn revert(
        &self,
        Transition { confirmed, candidate, .. }: &Transition,
    ) -> Result<(), HostError> {
        if is_same(confirmed, candidate) {
            return Ok(());
        }
        let changed = files::undo(&(&wanted::paths(confirmed) | &wanted::paths(candidate)))?;
        // Neither may keep the revert from ending: the repair tries again, and a boot would mend both.
        let outcomes =
            [kernel::set_sysctls(candidate, confirmed), self.tell_services(&changed).await];
        for error in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            log::error!("not all is as it was after the revert: {error}");
        }
        files::end_trial()?;
        settle(confirmed)
    }

    pub async fn repair(&self, config: &NodeConfig) -> Result<Vec<String>, HostError> {
        if config.host.is_empty() {
            return Ok(Vec::new());
        }
        let mut written = files::put_all(&wanted::files(config, secrets::read)?)?;
        if written.iter().any(|path| is_unit(path)) {
            // containerd is not restarted without a slot. It still runs with what was confirmed.
            self.systemd.reload().await?;
        }
        written.extend(ssh::settle(config, config)?);
        written.extend(kernel::settle(config)?);
        let mut repairs: Vec<_> =
            written.iter().map(|path| format!("wrote {} again", path.display())).collect();
        repairs.extend(kernel::repair_sysctls(config)?);
        repairs.extend(kernel::repair_arguments(config).await?);
        Ok(repairs)
    }

    async fn tell_services(&self, changed: &[PathBuf]) -> Result<(), HostError> {
        if changed.iter().any(|path| is_unit(path)) {
            self.systemd.reload().await?;
        }
        let is_containerds = |path: &PathBuf| {
            [CONTAINERD_CONFIG, wanted::PROXY_ENVIRONMENT].iter().any(|it| path == Path::new(it))
        };
        if changed.iter().any(is_containerds) && self.systemd.unit(CONTAINERD).await?.is_some() {
            self.systemd.run(Job::Restart, CONTAINERD).await?;
        }
        Ok(())
    }
}

fn is_unit(path: &Path) -> bool {
    path.starts_with("/etc/systemd/system")
}

/// A file's way back goes by its path, so a mount that comes or goes above it would lead that astray.
/// The kubelet's and containerd's folders take their files along.
fn files_on_mounts(from: &NodeConfig, to: &NodeConfig) -> BTreeSet<String> {
    let mounts = [from.mount_points(), to.mount_points()].concat();
    let problem = |path: &PathBuf| {
        let above =
            mounts.iter().find(|it| !it.is_runtime_folder() && path.starts_with(&it.path))?;
        Some(format!(
            "the file {} would be on the mount {}; Drover keeps no file on a mount of its own",
            path.display(),
            above.path
        ))
    };
    (&wanted::paths(from) | &wanted::paths(to)).iter().filter_map(problem).collect()
}

/// The kubelet reads only the first file of logins that it finds.
fn login_problem(kubelet_root: &Path) -> Option<String> {
    if kubelet_root.join("config.json") != Path::new(wanted::PULL_CREDENTIALS) {
        return Some("registry credentials need the kubelet's default --root-dir".into());
    }
    let theirs = OTHER_LOGINS.iter().find(|path| Path::new(path).exists())?;
    Some(format!(
        "registry credentials would hide the logins in {theirs}; move those to `registries`, and remove the file"
    ))
}

/// Makes `config` what the machine boots with, and drops what only another config needed. Not for the
/// repair, which may run after a target's secrets have come and before its trial has begun.
fn settle(config: &NodeConfig) -> Result<(), HostError> {
    kernel::settle(config)?;
    let originals =
        wanted::paths(config).iter().flat_map(|it| files::originals(it)).collect::<Vec<_>>();
    files::keep_only(ORIGINALS, &[originals, kernel::originals(config)].concat())?;
    Ok(secrets::keep_only(config)?)
}
