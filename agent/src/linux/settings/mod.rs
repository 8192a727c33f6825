//! The settings of `host`: files, the kernel and SSH keys.
//!
//! What can harm the node is in force during the trial, and any boot takes it back. What acts only at
//! a boot or a login is written once the trial is confirmed.

pub mod files;
pub mod kernel;
mod proxy;
mod rivals;
pub mod secrets;
mod ssh;
pub mod wanted;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use drover_proto::durable::{self, PRIVATE};
use drover_proto::v1::{CheckResult, Rival};
use drover_spec::host::Content;
use drover_spec::{HostSetting, NodeConfig, Rule, diff};

pub use self::files::put_beneath_file;
pub use self::kernel::put_beneath_sysctl;
use super::preview::{Coming, Preview};
use super::runtime::Runtime;
use super::runtime::containerd::Containerd;
use super::systemd::{self, Job, Systemd};
use super::{CONTAINERD, HostError, boot_undo};
use crate::host::Transition;

/// What was there before Drover, to be put back when a setting leaves the spec.
const ORIGINALS: &str = "/etc/drover/originals";
/// containerd may be running with a candidate's files.
const CONTAINERD_ON_TRIAL: &str = "/run/drover/containerd-on-trial";
/// Earlier agents wrote the proxy's drop-in under this name.
const OLD_PROXY_DROP_IN: &str = "/etc/systemd/system/containerd.service.d/drover-proxy.conf";
const CRIO: &str = "crio.service";
const CRIO_FILES: [&str; 4] =
    ["/etc/containers/storage.conf", "/etc/crio", "/etc/default/crio", "/etc/sysconfig/crio"];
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

/// The files that differ between two configs, as `to` has them.
pub fn preview(from: &NodeConfig, to: &NodeConfig) -> Preview {
    if is_same(from, to) {
        return Preview::default();
    }
    let (old, new) = (wanted::outline(from), wanted::outline(to));
    let is_secret = |path: &Path| {
        to.host.iter().any(|it| matches!(it, HostSetting::File { path: own, content: Content::Secret(_), .. } if path == Path::new(own)))
    };
    let changed = old.keys().chain(new.keys()).filter(|path| old.get(*path) != new.get(*path));
    let coming = |path: &PathBuf| match new.get(path) {
        Some(_) if is_secret(path) => Coming::Secret,
        Some((content, _)) => Coming::Text(String::from_utf8_lossy(content).into_owned()),
        None => Coming::Original(files::original(path)),
    };
    Preview(changed.map(|path| (path.clone(), coming(path))).collect())
}

/// Where a change from `from` to `to` writes, besides the files of its preview.
pub fn own_paths(from: &NodeConfig, to: &NodeConfig) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if !is_same(from, to) {
        paths.extend([ORIGINALS, files::UNDO, boot_undo::UNITS]);
        paths.extend((from.sysctls() != to.sysctls()).then_some(kernel::SYSCTLS));
        let has_module = |it: &HostSetting| matches!(it, HostSetting::KernelModule(_));
        paths.extend(from.host.iter().chain(&to.host).any(has_module).then_some(kernel::MODULES));
    }
    paths.into_iter().map(PathBuf::from).collect()
}

fn wanted_files(config: &NodeConfig) -> Result<wanted::Files, HostError> {
    wanted::files(config, &secrets::unproxied(), secrets::read)
}

fn is_for_containerd(setting: &HostSetting) -> bool {
    match setting {
        HostSetting::Proxy(_) => true,
        HostSetting::Registry(registry) => !registry.files().is_empty(),
        HostSetting::File { path, .. } => {
            path.starts_with("/etc/containerd/")
                || systemd::shapes(CONTAINERD, path.as_ref()) && path.contains(CONTAINERD)
        }
        _ => false,
    }
}

fn restarts_containerd(
    containerd: &Containerd,
    change: (&NodeConfig, &NodeConfig),
    changed: &[PathBuf],
) -> bool {
    changed.iter().any(|path| containerd.reads_at_start(path))
        || diff(change.0, change.1).iter().any(|it| it.rule == Rule::ContainerdSetting)
}

/// What the check knows of the node already.
pub struct Context<'a> {
    pub preview: &'a Preview,
    pub kubelet_root: &'a Path,
    /// `None` if it does not answer.
    pub runtime: Option<&'a Runtime>,
    pub has_joined: bool,
}

impl Settings {
    pub async fn check(
        &self,
        from: &NodeConfig,
        to: &NodeConfig,
        Context { preview, kubelet_root, runtime, has_joined }: Context<'_>,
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
        result.problems.extend(ssh::problems(from, to).await);
        if let Some(other) = runtime.filter(|it| !it.is_containerd()) {
            let useless = new.iter().filter(|it| is_for_containerd(it)).map(|it| it.name());
            result.problems.extend(useless.map(|it| {
                format!(
                    "{it} would have no effect: it is for containerd, and this node runs {}",
                    other.name
                )
            }));
        }
        if runtime.is_some_and(|it| it.name == "cri-o") {
            let is_crios = |path: &&PathBuf| {
                CRIO_FILES.iter().any(|it| path.starts_with(it))
                    || (systemd::shapes(CRIO, path) && path.to_string_lossy().contains(CRIO))
            };
            result.problems.extend(wanted::paths(to).iter().filter(|it| preview.0.contains_key(*it)).filter(is_crios).map(|it| {
                format!("CRI-O reads {} only as it starts, and Drover cannot try that; set it when the node is installed", it.display())
            }));
        }
        let containerd = Containerd::find(&self.systemd).await?;
        if let Some(both) = containerd.as_ref().zip(runtime) {
            proxy::check((from, to), &self.systemd, both, result).await;
        }
        let changed: Vec<_> = preview.paths().cloned().collect();
        if let Some(containerd) =
            containerd.as_ref().filter(|it| restarts_containerd(it, (from, to), &changed))
        {
            result.rules.push(Rule::ContainerdSetting.name().into());
            containerd.check_restart(preview, has_joined, runtime, result).await?;
        }
        // One that is overridden already is no reason to refuse another change.
        let known = rivals::find(from, containerd.as_ref(), None).await.unwrap_or_default();
        let found = rivals::find(to, containerd.as_ref(), Some(preview)).await?;
        let is_new = |it: &&Rival| {
            new.iter().any(|new| new.name() == it.setting)
                || !known.iter().any(|old| old.setting == it.setting)
        };
        result.problems.extend(
            found
                .iter()
                .filter(is_new)
                .map(|it| format!("{} would have no effect: {}", it.setting, it.why)),
        );
        Ok(())
    }

    /// Returns whether containerd was restarted.
    pub async fn apply(
        &self,
        Transition { confirmed, candidate, .. }: &Transition,
    ) -> Result<bool, HostError> {
        if is_same(confirmed, candidate) {
            return Ok(false);
        }
        let changed = files::try_out(
            &wanted::paths(confirmed),
            &wanted_files(confirmed).unwrap_or_default(),
            &wanted_files(candidate)?,
        )?;
        kernel::load_modules(confirmed, candidate).await?;
        kernel::set_sysctls(confirmed, candidate)?;
        kernel::try_arguments(confirmed, candidate).await?;
        self.reload_for(&changed).await?;
        let containerd = Containerd::find(&self.systemd).await?;
        let restarts =
            containerd.is_some_and(|it| restarts_containerd(&it, (confirmed, candidate), &changed));
        if restarts {
            durable::write(Path::new(CONTAINERD_ON_TRIAL), b"", PRIVATE)?;
            self.systemd.run(Job::Restart, CONTAINERD).await?;
        }
        Ok(restarts)
    }

    pub async fn commit(
        &self,
        Transition { confirmed, candidate, .. }: &Transition,
    ) -> Result<(), HostError> {
        if is_same(confirmed, candidate) {
            return Ok(());
        }
        files::end_trial()?;
        durable::remove(Path::new(CONTAINERD_ON_TRIAL))?;
        kernel::set_arguments(confirmed, candidate).await?;
        ssh::settle(confirmed, candidate).await?;
        settle(candidate)
    }

    pub async fn revert(
        &self,
        Transition { confirmed, candidate, .. }: &Transition,
    ) -> Result<(), HostError> {
        if is_same(confirmed, candidate) {
            return Ok(());
        }
        // First, since they may be what cuts the node off, and no file can hold them up.
        let sysctls = kernel::set_sysctls(candidate, confirmed);
        let paths = &wanted::paths(confirmed) | &wanted::paths(candidate);
        let (changed, undone) =
            files::undo(paths.clone(), wanted_files(candidate).unwrap_or_default()).await;
        let on_trial = Path::new(CONTAINERD_ON_TRIAL);
        let services = async {
            self.reload_for(&Vec::from_iter(paths)).await?;
            let Some(containerd) = Containerd::find(&self.systemd).await? else { return Ok(()) };
            if (on_trial.exists() && undone.is_ok())
                || changed.iter().any(|it| containerd.reads_at_start(it))
            {
                self.systemd.run(Job::Restart, CONTAINERD).await?;
            }
            Ok(())
        };
        // Neither may keep the revert from ending: the repair tries again, and a boot would mend both.
        for error in [sysctls, services.await].iter().filter_map(|outcome| outcome.as_ref().err()) {
            log::error!("not all is as it was after the revert: {error}");
        }
        undone?;
        durable::remove(on_trial)?;
        files::end_trial()?;
        settle(confirmed)
    }

    pub async fn repair(&self, config: &NodeConfig) -> Result<Vec<String>, HostError> {
        if config.host.is_empty() {
            return Ok(Vec::new());
        }
        let (mut written, files) = files::repair(wanted_files(config)?).await;
        let old = Path::new(OLD_PROXY_DROP_IN);
        if files.is_ok()
            && !config.has_file(OLD_PROXY_DROP_IN)
            && super::facts::value(old).starts_with(super::MARK)
        {
            durable::remove(old)?;
        }
        // containerd is not restarted without a slot. It still runs with what was confirmed.
        self.reload_for(&written).await?;
        let keys =
            ssh::settle(&NodeConfig::default(), config).await.map(|paths| written.extend(paths));
        written.extend(kernel::settle(config)?);
        let mut repairs: Vec<_> =
            written.iter().map(|path| format!("wrote {} again", path.display())).collect();
        repairs.extend(kernel::repair_modules(config).await?);
        repairs.extend(kernel::repair_sysctls(&NodeConfig::default(), config)?);
        repairs.extend(kernel::repair_arguments(config).await?);
        files.and(keys).map(|()| repairs)
    }

    pub async fn rivals(&self, config: &NodeConfig) -> Result<Vec<Rival>, HostError> {
        let containerd = match config.host.iter().any(is_for_containerd) {
            true => Containerd::find(&self.systemd).await?,
            false => None,
        };
        rivals::find(config, containerd.as_ref(), None).await
    }

    async fn reload_for(&self, changed: &[PathBuf]) -> Result<(), HostError> {
        if changed.iter().any(|path| systemd::needs_reload_for(path)) {
            self.systemd.reload().await?;
        }
        Ok(())
    }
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
