//! What the machine has and uses, as the kubelet would measure it.

use std::collections::HashMap;
use std::path::Path;

use drover_proto::durable;
use drover_spec::NodeConfig;
use nix::sys::statvfs::statvfs;

use super::fit::{Gauge, Machine};
use crate::sys::kubelet::install::Install;
use crate::sys::{facts, reading};

const POD_CGROUPS: [&str; 2] = ["kubepods", "kubepods.slice"];

/// As it will be with the sysctls of `config`. `images` is the runtime's folder for them.
pub fn measure(install: &Install, config: &NodeConfig, images: Option<&str>) -> Machine {
    let (total, free) = facts::memory();
    let root = install.root_dir();
    let images = images.map_or(root, Path::new);
    let (pod_pids, each_pod) = pod_pids().unwrap_or_default();
    let ((node_bytes, node_inodes), (image_bytes, image_inodes)) =
        (filesystem(root), filesystem(images));
    let pids: u64 = ["kernel.pid_max", "kernel.threads-max"]
        .iter()
        .filter_map(|it| sysctl(config, it))
        .min()
        .unwrap_or(0);
    let tasks = reading::value("/proc/loadavg")
        .split(['/', ' '])
        .nth(4)
        .and_then(|count| count.parse().ok());
    let (huge_pages, more) = huge_pages(config);
    let free = free.min(total.saturating_sub(working_set("").unwrap_or(0))).saturating_sub(more);
    Machine {
        cpus: facts::online_cpus(),
        memory: Gauge { total, free },
        pod_memory: POD_CGROUPS.into_iter().find_map(working_set).unwrap_or(0),
        node_bytes,
        node_inodes,
        image_bytes,
        image_inodes,
        pod_pids,
        pods: each_pod.iter().filter(|it| **it > 0).count() as u64,
        busiest_pod: each_pod.into_iter().max().unwrap_or(0),
        huge_pages,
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

/// A cgroup's memory as the kubelet counts it, with the page cache that is in use, under either version.
pub fn working_set(group: &str) -> Option<u64> {
    let [first, second] = ["memory/", ""].map(|it| format!("/sys/fs/cgroup/{it}{group}"));
    let stat = |folder: &str, name: &str| {
        let stats = reading::value(format!("{folder}/memory.stat"));
        stats
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
    };
    let (used, inactive) = match number(format!("{first}/memory.usage_in_bytes")) {
        Some(used) => (used, stat(&first, "total_inactive_file")?),
        None => {
            // The root has no such file.
            let of_root = || Some(stat(&second, "anon")? + stat(&second, "file")?);
            (
                number(format!("{second}/memory.current")).or_else(of_root)?,
                stat(&second, "inactive_file")?,
            )
        }
    };
    Some(used.saturating_sub(inactive))
}

fn number(path: impl AsRef<Path>) -> Option<u64> {
    reading::value(path).parse().ok()
}

fn sysctl(config: &NodeConfig, name: &str) -> Option<u64> {
    let now = || reading::value(crate::sys::reading::knob(name));
    config.sysctls().get(name).map_or_else(now, |it| (*it).into()).parse().ok()
}

/// The processes of all pods together, and of each.
fn pod_pids() -> Option<(u64, Vec<u64>)> {
    let count = |group: &Path| number(group.join("pids.current"));
    let groups = ["", "pids"]
        .into_iter()
        .flat_map(|it| POD_CGROUPS.map(|pods| format!("/sys/fs/cgroup/{it}/{pods}")));
    let (all, group) = groups.into_iter().find_map(|it| Some((count(it.as_ref())?, it)))?;
    let is_pod = |name: &str| name.starts_with("pod") || name.contains("-pod");
    let below = walkdir::WalkDir::new(group).max_depth(2).into_iter().flatten();
    let pods = below.filter(|it| is_pod(&it.file_name().to_string_lossy()));
    Some((all, pods.filter_map(|it| count(it.path())).collect()))
}

/// Bytes by the size of a page, and how many more bytes that is than now.
fn huge_pages(config: &NodeConfig) -> (HashMap<u64, u64>, u64) {
    let kib = |text: &str| Some(text.trim().strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10);
    let pool = |folder: std::path::PathBuf| {
        let size = kib(folder.file_name()?.to_str()?.strip_prefix("hugepages-")?)?;
        Some((size, size.saturating_mul(reading::value(folder.join("nr_hugepages")).parse().ok()?)))
    };
    let mut pools: HashMap<_, _> =
        durable::children(Path::new("/sys/kernel/mm/hugepages")).filter_map(pool).collect();
    // The sysctl is about pages of the default size.
    let usual = reading::value("/proc/meminfo")
        .lines()
        .find_map(|it| kib(it.strip_prefix("Hugepagesize:")?));
    let wanted = config.sysctls().get("vm.nr_hugepages").and_then(|it| it.parse::<u64>().ok());
    let Some((size, count)) = usual.zip(wanted) else {
        return (pools, 0);
    };
    let bytes = size.saturating_mul(count);
    let now = pools.insert(size, bytes).unwrap_or(0);
    (pools, bytes.saturating_sub(now))
}
