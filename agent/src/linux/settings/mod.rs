//! The settings of `host`: files, the kernel and SSH keys.
//!
//! What can harm the node is in force during the trial, and any boot takes it back. What acts only at
//! a boot or a login is written once the trial is confirmed.

mod files;
mod kernel;
pub mod secrets;
mod ssh;
pub mod wanted;

use std::path::{Path, PathBuf};

use drover_proto::v1::CheckResult;
use drover_spec::host::CONTAINERD_CONFIG;
use drover_spec::{HostSetting, NodeConfig};
use tokio::process::Command;

use super::systemd::{Job, Systemd};
use super::{CONTAINERD, HostError, program};
use crate::host::Transition;

/// What was there before Drover, to be put back when a setting leaves the spec.
const ORIGINALS: &str = "/etc/drover/originals";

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
        result: &mut CheckResult,
    ) -> Result<(), HostError> {
        if is_same(from, to) {
            return Ok(());
        }
        let had = wanted::paths(from);
        wanted::paths(to).difference(&had).for_each(|path| files::check(path, result));
        let new: Vec<_> = to.host.iter().filter(|setting| !from.host.contains(setting)).collect();
        kernel::check(from, to, &new, result).await?;
        result.problems.extend(new.iter().filter_map(|setting| ssh::problem(setting)));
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
        settle(candidate).map(drop)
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
        settle(confirmed).map(drop)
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
        written.extend(settle(config)?);
        let mut repairs: Vec<_> =
            written.iter().map(|path| format!("wrote {} again", path.display())).collect();
        repairs.extend(kernel::repair_sysctls(config)?);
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

/// Makes `config` what the machine boots with, and drops what only another config needed.
fn settle(config: &NodeConfig) -> Result<Vec<PathBuf>, HostError> {
    let written = kernel::settle(config)?;
    let originals =
        wanted::paths(config).iter().flat_map(|it| files::originals(it)).collect::<Vec<_>>();
    files::keep_only(ORIGINALS, &[originals, kernel::originals(config)].concat())?;
    secrets::keep_only(config)?;
    Ok(written)
}
