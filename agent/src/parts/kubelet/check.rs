//! The check of a candidate's kubelet settings. It has no effect on the host.

use std::fs;
use std::path::Path;

use drover_proto::text::error_chain;
use drover_proto::v1::CheckResult;
use drover_spec::kubelet::{hidden_fields, in_force, removed_in, rules_between, unforeseeable};
use drover_spec::quantity::format_bytes;
use drover_spec::{Disruption, KubeletSettings, NodeConfig, Rule, diff};
use serde_json::Value;

use super::manager::{KubeletManager, changeover};
use super::process::{self, Started};
use super::{fit, machine, obstacles, rivals};
use crate::sys::error::HostError;
use crate::sys::kubelet::install::{self, Config, ForeignFiles, Install};
use crate::sys::kubelet::{self, identity};
use crate::sys::names::KUBELET;
use crate::sys::preview::Preview;
use crate::sys::runtime::Runtime;
use crate::sys::systemd::{self, Unit};

/// It reads these once too, and no setting names them.
const READ_AT_START: [&str; 2] = ["/etc/subuid", "/etc/subgid"];
/// The spec refuses these under `args`, and a file must not bring them in either.
const FIXED_FLAGS: [&str; 5] =
    ["cert-dir", "container-runtime-endpoint", "hostname-override", "kubeconfig", "root-dir"];
/// From this minor version on, a runtime that names a cgroup driver decides.
const DRIVER_FROM_RUNTIME: u32 = 31;

/// The kubelet as it is, and as it would be.
struct Outlook<'a> {
    from: &'a NodeConfig,
    to: &'a NodeConfig,
    preview: &'a Preview,
    unit: Unit,
    /// These three are as they would be.
    install: Install,
    foreign: ForeignFiles,
    after: Config,
    before: Config,
}

impl KubeletManager {
    /// Comes after the check of the host's settings, whose findings may call for a restart.
    pub async fn check(
        &self,
        from: &NodeConfig,
        to: &NodeConfig,
        preview: &Preview,
        runtime: &Result<Runtime, HostError>,
        result: &mut CheckResult,
    ) -> Result<(), HostError> {
        let ours = &to.kubelet;
        let changes = from.kubelet != to.kubelet;
        let refuse = |why| {
            if changes && !ours.is_empty() { Err(HostError::Unsupported(why)) } else { Ok(()) }
        };
        let found = kubelet::find(&self.systemd)
            .await?
            .filter(|(_, install)| !install.awaits_its_program());
        result.kubelet_unchanged = found.as_ref().is_some_and(|(unit, _)| {
            let started = Started::of(unit.main_pid);
            changes && started.is_some_and(|it| it.has(ours)) && !self.differs(unit, ours)
        });
        let changes = changes && !result.kubelet_unchanged;
        let (unit, present) = match (found, install::other_distribution()) {
            (Some((unit, install)), _) if install.runs_kubelet_directly() => (unit, install),
            (Some((_, install)), _) => {
                return refuse(format!(
                    "{KUBELET} starts it through {}",
                    install.program.display()
                ));
            }
            (None, Some(name)) => {
                return refuse(format!("it is run by {name}, which is unsupported"));
            }
            (None, None) => {
                result.notes.extend(
                    changes.then(|| "no kubelet is installed yet to check these settings".into()),
                );
                return Ok(());
            }
        };
        let install = Install::read(&unit, preview)?;
        let foreign = match install.foreign_files_with(preview) {
            Err(error) if !changes && preview.paths().next().is_none() => {
                result.obstacles.push(cannot_start(&error_chain(&error)));
                return Ok(());
            }
            foreign => foreign?,
        };
        let before =
            present.effective(present.foreign_files().as_ref().unwrap_or(&foreign), &from.kubelet);
        let after = install.effective(&foreign, ours);
        result.in_force.extend(in_force(&before, &present.flags, from, to));
        let outlook = Outlook { from, to, preview, unit, install, foreign, after, before };
        let reads_new_files = outlook.weigh_files(result);
        self.check_restart(&outlook, changes || reads_new_files, runtime, result).await
    }

    /// What stops a kubelet whose settings change is a problem. Otherwise it is an obstacle to any restart.
    async fn check_restart(
        &self,
        outlook: &Outlook<'_>,
        changes: bool,
        runtime: &Result<Runtime, HostError>,
        result: &mut CheckResult,
    ) -> Result<(), HostError> {
        let Outlook { from, to, preview, unit, install, foreign, after, before } = outlook;
        let images = async { runtime.as_ref().ok()?.cri.image_folder().await };
        let machine = machine::measure(install, to, images.await.as_deref());
        let fit = fit::judge(before, after, &machine);
        result.shrinks = fit::shrinks(
            &fit::judge(before, before, &machine).allocatable,
            &fit.allocatable,
            machine.pods,
        );
        result.problems.extend(obstacles::lost_resolver(before, after, preview));
        result.allocatable = Some(fit.allocatable);
        result.crossed_thresholds = fit.crossed;
        let may_restart = changes
            || from == to
            || !result.rules.is_empty()
            || to.kubernetes.is_some()
            || self.differs(unit, &from.kubelet)
            || diff(from, to)
                .iter()
                .any(|it| it.rule.class() > Disruption::Live && it.rule.needs_proof());
        if !may_restart {
            return Ok(());
        }
        result.resets_assignments = !changeover(install, from, to)?.1.is_empty();
        let mut fatal = fit.problems;
        if !install.is_dormant() {
            fatal.extend(obstacles::find(install, to, after, preview));
        }
        if !install.is_dormant() || !to.kubelet.is_empty() {
            let objections = self.prober.objections(install, foreign, &to.kubelet).await?;
            if !objections.is_empty() {
                let version = kubelet::version_of(&install.program).await;
                fatal.extend(objections.iter().map(|said| explain(said, &version, &to.kubelet)));
            }
        }
        if !to.kubelet.is_empty() {
            fatal.extend(rivals::later_command(unit).map(|file| rivals::overridden_by(&file)));
        }
        if changes {
            result.problems.append(&mut fatal);
            result.notes.extend(fit.notes);
            outlook.judge_change(result);
            result
                .problems
                .extend(self.overruled_driver(outlook, runtime.as_ref().ok(), result).await);
        }
        // One that is down has nothing to lose, and the change may be its repair.
        if process::is_running(unit) && !install.is_dormant() {
            fatal.extend(identity::obstacle(install));
            let restarts_runtime =
                result.rules.iter().any(|it| it == Rule::ContainerdSetting.name());
            fatal.extend(
                runtime.as_ref().err().filter(|_| !restarts_runtime).map(|it| error_chain(it)),
            );
            result.obstacles.extend(fatal.iter().map(|why| cannot_start(why)));
        }
        Ok(())
    }

    async fn overruled_driver(
        &self,
        outlook: &Outlook<'_>,
        runtime: Option<&Runtime>,
        result: &CheckResult,
    ) -> Option<String> {
        let KubeletSettings { args, config } = &outlook.to.kubelet;
        let wanted = outlook.after.get("cgroupDriver")?.as_str()?;
        let had = (
            outlook.from.kubelet.args.get("cgroup-driver"),
            outlook.from.kubelet.config.get("cgroupDriver"),
        );
        let is_new = had != (args.get("cgroup-driver"), config.get("cgroupDriver"))
            && (args.contains_key("cgroup-driver") || config.contains_key("cgroupDriver"));
        let gate =
            outlook.after.get("featureGates").and_then(|it| it.get("KubeletCgroupDriverFromCRI"));
        if !is_new || gate == Some(&Value::Bool(false)) {
            return None;
        }
        let minor: u32 =
            kubelet::version_of(&outlook.install.program).await.split('.').nth(1)?.parse().ok()?;
        let runtime = runtime.filter(|_| minor >= DRIVER_FROM_RUNTIME)?;
        let now = runtime.cri.cgroup_driver().await?;
        // There are only two, so a runtime whose own driver changes ends up with the other.
        let flips = result.notes.iter().any(|it| it == crate::sys::runtime::DRIVER_CHANGES);
        ((now == wanted) == flips).then(|| {
            format!(
                "cgroupDriver would have no effect: the kubelet takes the driver from {}; set SystemdCgroup in its config",
                runtime.name
            )
        })
    }
}

impl Outlook<'_> {
    /// Returns whether the change has a file that the kubelet reads only as it starts.
    fn weigh_files(&self, result: &mut CheckResult) -> bool {
        let named = obstacles::named_files(&self.install, self.to, &self.after);
        let is_read = |path: &&std::path::PathBuf| {
            self.unit.environment_files.contains(path)
                || systemd::shapes(KUBELET, path)
                || READ_AT_START.iter().any(|it| *path == Path::new(it))
                || named.iter().any(|(setting, it)| setting != "resolvConf" && path.starts_with(it))
        };
        let read: Vec<_> = self.preview.paths().filter(is_read).collect();
        let decides = |path: &Path| {
            self.unit.environment_files.iter().any(|it| it == path)
                || named
                    .iter()
                    .any(|(setting, it)| setting.starts_with("--config") && path.starts_with(it))
        };
        let hidden = read.iter().filter(|path| self.preview.is_secret(path) && decides(path));
        result.unforeseeable.extend(hidden.map(|path| format!("the secret in {}", path.display())));
        // A static pod counts as critical, so the kubelet evicts others to make room for it.
        let static_pods =
            self.after.get("staticPodPath").and_then(Value::as_str).filter(|it| !it.is_empty());
        let may_displace = |path: &&std::path::PathBuf| {
            let text = self.preview.read(path).ok().flatten().unwrap_or_default();
            static_pods.is_some_and(|it| path.starts_with(it))
                && ["requests", "limits"].iter().any(|it| text.contains(it))
        };
        result.unforeseeable.extend(
            self.preview
                .paths()
                .filter(may_displace)
                .map(|it| format!("the static pod {}", it.display())),
        );
        result.rules.extend((!read.is_empty()).then(|| Rule::KubeletInput.name().into()));
        !read.is_empty()
    }

    fn judge_change(&self, result: &mut CheckResult) {
        let Outlook { from, to, unit, install, foreign, after, before, .. } = self;
        let ours = &to.kubelet;
        result.problems.extend(hidden_fields(ours, &install.flags).iter().map(|(field, flag)| {
            let flag = rivals::flag_and_place(unit, flag);
            format!("{field} would have no effect: the kubelet is started with {flag}; set it under args instead")
        }));
        result.problems.extend(rivals::without_effect(install, foreign.main.as_ref(), ours));
        let shared = ours.args.keys().filter(|flag| install.flags.contains_key(*flag));
        result.notes.extend(shared.map(|flag| {
            format!("the node passes --{flag} too: Drover's comes last, so it replaces a value and adds to a list")
        }));
        result.problems.extend(lost_static_pods(before, after));
        result.problems.extend(obstacles::taken_ports(before, after));
        result.unforeseeable.extend(unforeseeable(before, after));
        for (group, limit) in
            fit::new_limits(before, after).into_iter().filter(|it| !it.0.is_empty())
        {
            let group = if group.ends_with(".slice") || machine::working_set(group).is_some() {
                group.into()
            } else {
                format!("{group}.slice")
            };
            match limit.zip(machine::working_set(&group)).filter(|(limit, used)| limit < used) {
                Some((limit, used)) => result.problems.push(format!(
                    "{group} would be limited to {}, and it uses {}; reserve more",
                    format_bytes(limit),
                    format_bytes(used)
                )),
                None => result.unforeseeable.push(format!("a hard limit on {group}")),
            }
        }
        if from.host != to.host {
            let of_files = rules_between(before, after)
                .into_iter()
                .filter(|it| it.class() > Disruption::Restart);
            result.rules.extend(of_files.map(|it| it.name().into()));
        }
        let now = Install::read(unit, &Preview::default());
        for flag in FIXED_FLAGS
            .iter()
            .filter(|flag| now.as_ref().is_ok_and(|now| now.flag(flag) != install.flag(flag)))
        {
            result.problems.push(format!(
                "a file changes --{flag}, which would cut the kubelet off from its pods or its Node"
            ));
        }
    }
}

fn cannot_start(why: &str) -> String {
    format!("the kubelet runs, but could not start again: {why}")
}

pub(super) fn explain(said: &str, version: &str, ours: &KubeletSettings) -> String {
    let unknown = said.split_once("unknown flag: --").map(|(_, flag)| flag.trim_end_matches('"'));
    match unknown.filter(|flag| ours.args.contains_key(*flag)).map(|flag| (flag, removed_in(flag)))
    {
        Some((flag, Some(minor))) => {
            format!("kubelet {version} has no flag --{flag}: it was removed in 1.{minor}")
        }
        Some((flag, None)) => format!("kubelet {version} says: unknown flag: --{flag}"),
        None => format!("kubelet {version} refuses these settings: {}", cause(said)),
    }
}

/// Without the log's quoting, and the Go value that a failed validation ends in.
fn cause(said: &str) -> &str {
    let quoted = said.strip_prefix(r#""command failed" err=""#).and_then(|it| it.strip_suffix('"'));
    let text = quoted.unwrap_or(said);
    text.split_once(", path: &TypeMeta").map_or(text, |(cause, _)| cause)
}

/// Static pods cannot be drained, and on a control plane they are the cluster.
fn lost_static_pods(before: &Config, after: &Config) -> Option<String> {
    let path = |fields: &Config| {
        fields.get("staticPodPath").and_then(Value::as_str).map(std::path::PathBuf::from)
    };
    let old = path(before).filter(|old| Some(old) != path(after).as_ref())?;
    let mut manifests = fs::read_dir(&old).into_iter().flatten().flatten();
    (old.is_file() || manifests.any(|entry| !entry.file_name().to_string_lossy().starts_with('.')))
        .then(|| {
            format!(
                "changing staticPodPath would stop the static pods in {}; move them first",
                old.display()
            )
        })
}
