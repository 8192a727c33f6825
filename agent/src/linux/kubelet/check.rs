//! The check of a candidate's kubelet settings. It has no effect on the host.

use std::fs;
use std::path::Path;

use drover_proto::v1::CheckResult;
use drover_spec::kubelet::{hidden_fields, removed_in, stale_state_files};
use drover_spec::{KubeletSettings, NodeConfig};
use nix::sys::statvfs::statvfs;
use serde_json::Value;

use super::fit::{self, Gauge, Machine};
use super::install::{self, Config, Install};
use super::process::Started;
use super::{KubeletManager, UNIT};
use crate::linux::{HostError, facts};

/// Fields that name a file which the kubelet reads but does not make.
const FILE_FIELDS: [&str; 4] =
    ["/resolvConf", "/tlsCertFile", "/tlsPrivateKeyFile", "/authentication/x509/clientCAFile"];
const FILE_FLAGS: [&str; 2] =
    ["image-credential-provider-config", "image-credential-provider-bin-dir"];
const IMAGE_FOLDERS: [&str; 2] = ["/var/lib/containerd", "/var/lib/containers"];

impl KubeletManager {
    pub async fn check(
        &self,
        from: &NodeConfig,
        to: &NodeConfig,
        result: &mut CheckResult,
    ) -> Result<(), HostError> {
        let (ours, changes) = (&to.kubelet, from.kubelet != to.kubelet);
        let refuse = |why| {
            if changes && !ours.is_empty() { Err(HostError::Unsupported(why)) } else { Ok(()) }
        };
        let found = self.look().await?.filter(|(_, install)| !install.awaits_its_program());
        result.kubelet_unchanged = found.as_ref().is_some_and(|(unit, _)| {
            let started = Started::of(unit.main_pid);
            changes && started.is_some_and(|it| it.has(ours)) && !self.differs(unit, ours)
        });
        let changes = changes && !result.kubelet_unchanged;
        let install = match (found, install::other_distribution()) {
            (Some((_, install)), _) if install.runs_kubelet_directly() => install,
            (Some((_, install)), _) => {
                return refuse(format!("{UNIT} starts it through {}", install.program.display()));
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
        let foreign = match install.foreign_files() {
            Err(_) if !changes => return Ok(()),
            foreign => foreign?,
        };
        let (before, after) =
            (install.effective(&foreign, &from.kubelet), install.effective(&foreign, ours));
        let fit = fit::judge(&before, &after, &machine(&install));
        result.allocatable = Some(fit.allocatable);
        if !changes {
            return Ok(());
        }
        result.resets_assignments = !stale_state_files(&before, &after).is_empty();
        result.problems.extend(fit.problems);
        result.notes.extend(fit.notes);
        result.problems.extend(hidden_fields(ours, &install.flags).iter().map(|(field, flag)| {
            format!("{field} would have no effect: the kubelet is started with --{flag}; set it under args instead")
        }));
        let shared = ours.args.keys().filter(|flag| install.flags.contains_key(*flag));
        result.notes.extend(shared.map(|flag| {
            format!("the node passes --{flag} too: Drover's comes last, so it replaces a value and adds to a list")
        }));
        result.problems.extend(missing_files(&before, &after, to));
        result.problems.extend(lost_static_pods(&before, &after));
        if !ours.is_empty() {
            let objections = self.prober.objections(&install, &foreign, ours).await?;
            if !objections.is_empty() {
                let version = self.prober.version(&install.program).await;
                result.problems.extend(objections.iter().map(|said| explain(said, &version, ours)));
            }
        }
        Ok(())
    }
}

fn explain(said: &str, version: &str, ours: &KubeletSettings) -> String {
    let unknown = said.split_once("unknown flag: --").map(|(_, flag)| flag.trim_end_matches('"'));
    match unknown.filter(|flag| ours.args.contains_key(*flag)).map(|flag| (flag, removed_in(flag)))
    {
        Some((flag, Some(minor))) => {
            format!("kubelet {version} has no flag --{flag}: it was removed in 1.{minor}")
        }
        Some((flag, None)) => format!("kubelet {version} says: unknown flag: --{flag}"),
        None => format!("kubelet {version} refuses these settings: {said}"),
    }
}

fn missing_files(before: &Config, after: &Config, to: &NodeConfig) -> Vec<String> {
    let (before, after) = (Value::Object(before.clone()), Value::Object(after.clone()));
    let fields = (FILE_FIELDS.iter().filter(|field| before.pointer(field) != after.pointer(field)))
        .filter_map(|field| Some((field[1..].replace('/', "."), after.pointer(field)?.as_str()?)));
    let flags = FILE_FLAGS.iter().filter_map(|flag| {
        Some((format!("--{flag}"), to.kubelet.args.get(*flag)?.last()?.as_str()))
    });
    // A file of the same change, or what lies on one of its mounts, cannot be seen yet; the trial will tell.
    let is_missing = |path: &Path| {
        !path.exists()
            && !to.has_file(&path.to_string_lossy())
            && !to.mounts.iter().any(|mount| path.starts_with(&mount.path))
    };
    (fields.chain(flags).filter(|(_, path)| !path.is_empty() && is_missing(Path::new(path))))
        .map(|(setting, path)| format!("{setting} names {path}, which does not exist on this node"))
        .collect()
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

fn machine(install: &Install) -> Machine {
    let (total, free) = facts::memory();
    let root = install.root_dir();
    let images = IMAGE_FOLDERS.iter().map(Path::new).find(|folder| folder.exists()).unwrap_or(root);
    let ((node_bytes, node_inodes), (image_bytes, image_inodes)) =
        (filesystem(root), filesystem(images));
    let pids: u64 = facts::value("/proc/sys/kernel/pid_max").parse().unwrap_or(0);
    let tasks =
        facts::value("/proc/loadavg").split(['/', ' ']).nth(4).and_then(|count| count.parse().ok());
    Machine {
        cpus: facts::online_cpus(),
        memory: Gauge { total, free },
        pod_memory: pod_memory().unwrap_or(0),
        node_bytes,
        node_inodes,
        image_bytes,
        image_inodes,
        pids: Gauge { total: pids, free: pids.saturating_sub(tasks.unwrap_or(0)) },
    }
}

fn filesystem(path: &Path) -> (Gauge, Gauge) {
    let Some(stats) = path.ancestors().find_map(|path| statvfs(path).ok()) else {
        return Default::default();
    };
    let bytes = |blocks: u64| blocks.saturating_mul(stats.fragment_size());
    (
        Gauge { total: bytes(stats.blocks()), free: bytes(stats.blocks_available()) },
        Gauge { total: stats.files(), free: stats.files_free() },
    )
}

/// The working set of all pods, as the kubelet counts it, under either cgroup version and driver.
fn pod_memory() -> Option<u64> {
    let versions = [
        ("", "memory.current", "inactive_file "),
        ("memory", "memory.usage_in_bytes", "total_inactive_file "),
    ];
    versions
        .iter()
        .flat_map(|version| ["kubepods", "kubepods.slice"].map(|pods| (version, pods)))
        .find_map(|((hierarchy, usage, inactive), pods)| {
            let group = Path::new("/sys/fs/cgroup").join(hierarchy).join(pods);
            let used: u64 = facts::value(group.join(usage)).parse().ok()?;
            let stats = facts::value(group.join("memory.stat"));
            Some(used.saturating_sub(
                stats.lines().find_map(|line| line.strip_prefix(inactive)?.parse().ok())?,
            ))
        })
}
