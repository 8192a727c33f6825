//! Whether kubelet settings fit a machine, and what they leave for pods. The kubelet's own
//! validation passes values that then kill it, or that make it evict every pod.

use std::collections::HashMap;

use drover_proto::v1::Allocatable;
use drover_spec::kubelet::parse_cpu_list;
use drover_spec::quantity::{format_bytes, parse_bytes, parse_milli};
use serde_json::Value;

use crate::sys::kubelet::install::Config;

/// With fewer, the proof's own pod fails to start, and the runtime says why.
const PIDS_FOR_PROOF: u64 = 3;
const DEFAULT_MAX_PODS: u64 = 110;

#[derive(Clone, Copy, Debug, Default)]
pub struct Gauge {
    pub total: u64,
    pub free: u64,
}

#[derive(Debug, Default)]
pub struct Machine {
    pub cpus: Vec<u32>,
    pub memory: Gauge,
    pub pod_memory: u64,
    pub node_bytes: Gauge,
    pub node_inodes: Gauge,
    pub image_bytes: Gauge,
    pub image_inodes: Gauge,
    pub pids: Gauge,
    pub pods: u64,
    pub pod_pids: u64,
    /// The processes of the pod that has the most.
    pub busiest_pod: u64,
    /// Bytes, by the size of a page.
    pub huge_pages: HashMap<u64, u64>,
}

#[derive(Debug, Default)]
pub struct Fit {
    pub allocatable: Allocatable,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// Thresholds that stay as they are, and are crossed.
    pub crossed: Vec<String>,
}

/// `before` and `after` are effective configs. A threshold that stays as it is gets no blame.
pub fn judge(before: &Config, after: &Config, machine: &Machine) -> Fit {
    let mut fit = Fit::default();
    let cpu_millis = 1000 * machine.cpus.len() as u64;
    let reserved_cpu = reserved_cpu(after, machine, &mut fit.problems);
    let reserved_memory = withheld(after, "memory", "memory.available", machine.memory);
    let reserved_storage =
        withheld(after, "ephemeral-storage", "nodefs.available", machine.node_bytes);
    if reserved_cpu > cpu_millis {
        fit.problems.push(format!(
            "{reserved_cpu}m of CPU would be reserved, and this node has {cpu_millis}m"
        ));
    }
    for (what, reserved, gauge) in [
        ("memory", reserved_memory, machine.memory),
        ("ephemeral-storage", reserved_storage, machine.node_bytes),
    ] {
        if reserved > gauge.total {
            let reserved = format_bytes(reserved);
            let total = format_bytes(gauge.total);
            fit.problems.push(format!(
                "kubeReserved, systemReserved and evictionHard would take {reserved} of {what}, and this node has {total}"
            ));
        }
    }
    if text(after, "cpuManagerPolicy") == "static" && reserved_cpu == 0 {
        fit.problems.push("cpuManagerPolicy static needs reserved CPU: set reservedSystemCPUs or kubeReserved.cpu".into());
    }
    if text(after, "memoryManagerPolicy") == "Static" && !after.contains_key("reservedMemory") {
        fit.problems.push("memoryManagerPolicy Static needs reservedMemory".into());
    }
    for field in ["evictionHard", "evictionSoft"] {
        let (kept, changed): (Vec<_>, Vec<_>) = entries(after, field)
            .partition(|entry| entries(before, field).any(|old| old == *entry));
        let left = machine.memory.total.saturating_sub(reserved_memory);
        let crossed = |(signal, at)| crossed(field, signal, at, machine, left);
        fit.problems.extend(changed.into_iter().filter_map(crossed));
        fit.crossed.extend(kept.into_iter().filter_map(crossed));
    }
    let pid_limit = after.get("podPidsLimit").filter(|it| before.get("podPidsLimit") != Some(it));
    if let Some(limit) = pid_limit
        .and_then(Value::as_u64)
        .filter(|it| (PIDS_FOR_PROOF..machine.busiest_pod).contains(it))
    {
        let used = machine.busiest_pod;
        fit.problems.push(format!(
            "podPidsLimit is {limit}, and a pod here has {used} processes; it could not start again"
        ));
    }
    let reserved_pids = reservations(after, "pid")
        .filter_map(|it| parse_bytes(it).ok())
        .fold(0, u64::saturating_add);
    if reserved_pids > 0 && reserved_pids.saturating_add(machine.pod_pids) >= machine.pids.total {
        let Machine { pids, pod_pids, .. } = machine;
        fit.problems.push(format!(
            "{reserved_pids} of {} process ids would be reserved, and the pods use {pod_pids}",
            pids.total
        ));
    }
    if before.get("evictionHard") != after.get("evictionHard") {
        let thresholds: Vec<_> =
            entries(after, "evictionHard").map(|(signal, at)| format!("{signal}<{at}")).collect();
        fit.notes.push(format!("evictionHard in effect: {}", thresholds.join(", ")));
    }
    let number = |field| after.get(field).and_then(Value::as_u64).filter(|&number| number > 0);
    let by_cores = number("podsPerCore")
        .map_or(u64::MAX, |each| each.saturating_mul(machine.cpus.len() as u64));
    fit.allocatable = Allocatable {
        pods: number("maxPods").unwrap_or(DEFAULT_MAX_PODS).min(by_cores),
        cpu_millis: cpu_millis.saturating_sub(reserved_cpu),
        memory_bytes: (machine.huge_pages.values())
            .fold(machine.memory.total.saturating_sub(reserved_memory), |left, it| {
                left.saturating_sub(*it)
            }),
        storage_bytes: match after.get("localStorageCapacityIsolation") {
            Some(Value::Bool(false)) => 0,
            _ => machine.node_bytes.total.saturating_sub(reserved_storage),
        },
        memory_in_use: machine.pod_memory,
        huge_pages: machine.huge_pages.clone(),
        unsafe_sysctls: (after
            .get("allowedUnsafeSysctls")
            .and_then(Value::as_array)
            .into_iter()
            .flatten())
        .filter_map(|it| it.as_str().map(Into::into))
        .collect(),
        realigns_cpus: text(after, "cpuManagerPolicy") == "static"
            && entries(after, "cpuManagerPolicyOptions")
                .any(|it| it == ("full-pcpus-only", "true")),
        realigns_memory: text(after, "memoryManagerPolicy") == "Static",
    };
    fit
}

/// What may end a running pod, as far as the node alone can tell. It does not know what they request.
pub fn shrinks(before: &Allocatable, after: &Allocatable, pods: u64) -> Vec<String> {
    let less = |what: &str| format!("its {pods} pods would have less {what}");
    let found = [
        (after.pods < pods, format!("it runs {pods} pods, and would admit {}", after.pods)),
        (after.cpu_millis < before.cpu_millis, less("CPU")),
        (after.memory_bytes < before.memory_bytes, less("memory")),
        (after.storage_bytes < before.storage_bytes, less("ephemeral storage")),
        (
            before.unsafe_sysctls.iter().any(|it| !after.unsafe_sysctls.contains(it)),
            less("leave to set sysctls"),
        ),
    ];
    found.into_iter().filter(|it| it.0 && pods > 0).map(|it| it.1).collect()
}

fn text<'a>(config: &'a Config, field: &str) -> &'a str {
    config.get(field).and_then(Value::as_str).unwrap_or_default()
}

fn entries<'a>(config: &'a Config, field: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let map = config.get(field).and_then(Value::as_object);
    map.into_iter().flatten().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
}

fn reservations<'a>(config: &'a Config, resource: &'a str) -> impl Iterator<Item = &'a str> {
    let both = entries(config, "kubeReserved").chain(entries(config, "systemReserved"));
    both.filter_map(move |(name, amount)| (name == resource).then_some(amount))
}

/// A list of reserved CPUs replaces the amounts.
fn reserved_cpu(config: &Config, machine: &Machine, problems: &mut Vec<String>) -> u64 {
    let listed = parse_cpu_list(text(config, "reservedSystemCPUs")).unwrap_or_default();
    if let Some(absent) = listed.iter().find(|cpu| !machine.cpus.contains(cpu)) {
        problems.push(format!(
            "reservedSystemCPUs names CPU {absent}, and this node has {} CPUs",
            machine.cpus.len()
        ));
        return 1000;
    }
    if !listed.is_empty() {
        return 1000 * listed.len() as u64;
    }
    let amounts = reservations(config, "cpu").filter_map(|amount| parse_milli(amount).ok());
    amounts
        .map(|millis| u64::try_from(millis.max(0)).unwrap_or(u64::MAX))
        .fold(0, u64::saturating_add)
}

fn withheld(config: &Config, resource: &str, signal: &str, gauge: Gauge) -> u64 {
    let hard = entries(config, "evictionHard")
        .filter(|(name, _)| *name == signal)
        .map(|(_, at)| threshold(at, gauge));
    let reserved = reservations(config, resource).filter_map(|amount| parse_bytes(amount).ok());
    reserved.chain(hard).fold(0, u64::saturating_add)
}

fn threshold(text: &str, gauge: Gauge) -> u64 {
    match text.strip_suffix('%') {
        // The kubelet reads exactly "100%" as "off", like "0%".
        Some("100") => 0,
        Some(percent) => {
            (percent.parse::<f64>().unwrap_or(0.0) / 100.0 * gauge.total as f64) as u64
        }
        None => parse_bytes(text).unwrap_or(0),
    }
}

/// The kubelet makes an enforced reservation the hard limit of a cgroup, and never lifts it again.
/// Returns the cgroups whose limit changes, each with its bytes of memory.
pub fn new_limits<'a>(before: &Config, after: &'a Config) -> Vec<(&'a str, Option<u64>)> {
    let limit = |(name, amounts): (&str, &str)| {
        let is_enforced = |config: &Config| {
            config
                .get("enforceNodeAllocatable")
                .and_then(Value::as_array)
                .is_some_and(|it| it.contains(&name.into()))
        };
        let is_new = !is_enforced(before) || before.get(amounts) != after.get(amounts);
        let memory = entries(after, amounts)
            .find(|it| it.0 == "memory")
            .and_then(|it| parse_bytes(it.1).ok());
        (is_enforced(after) && is_new).then(|| (text(after, &format!("{amounts}Cgroup")), memory))
    };
    [("system-reserved", "systemReserved"), ("kube-reserved", "kubeReserved")]
        .into_iter()
        .filter_map(limit)
        .collect()
}

/// `for_pods` is the memory that the reservations leave.
fn crossed(
    field: &str,
    signal: &str,
    at: &str,
    machine: &Machine,
    for_pods: u64,
) -> Option<String> {
    let gauge = match signal {
        "memory.available" => machine.memory,
        "allocatableMemory.available" => {
            Gauge { total: for_pods, free: for_pods.saturating_sub(machine.pod_memory) }
        }
        "nodefs.available" => machine.node_bytes,
        "nodefs.inodesFree" => machine.node_inodes,
        "imagefs.available" => machine.image_bytes,
        "imagefs.inodesFree" => machine.image_inodes,
        "pid.available" => machine.pids,
        _ => return None,
    };
    let counts_bytes = signal.ends_with(".available") && signal != "pid.available";
    let free = if counts_bytes { format_bytes(gauge.free) } else { gauge.free.to_string() };
    (gauge.total > 0 && gauge.free < threshold(at, gauge)).then(|| {
        format!("{field} {signal}<{at} is crossed already ({free} free), so the kubelet would evict every pod")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const GIB: u64 = 1 << 30;

    fn judged(before: Value, after: Value) -> Fit {
        let machine = Machine {
            cpus: vec![0, 1],
            memory: Gauge { total: 8 * GIB, free: 4 * GIB },
            node_bytes: Gauge { total: 100 * GIB, free: 50 * GIB },
            ..Machine::default()
        };
        judge(before.as_object().unwrap(), after.as_object().unwrap(), &machine)
    }

    #[test]
    fn reservations_and_hard_thresholds_come_off_what_pods_get() {
        let after = json!({
            "kubeReserved": {"cpu": "100m", "memory": "1Gi"}, "systemReserved": {"cpu": "0.4"},
            "evictionHard": {"memory.available": "1Gi", "nodefs.available": "10%"}, "podsPerCore": 10,
        });
        let fit = judged(json!({}), after);
        assert_eq!(fit.problems, [""; 0]);
        let Allocatable { pods, cpu_millis, memory_bytes, storage_bytes, .. } = fit.allocatable;
        assert_eq!((pods, cpu_millis, memory_bytes, storage_bytes), (20, 1500, 6 * GIB, 90 * GIB));
    }

    #[test]
    fn what_does_not_fit_is_named() {
        for (after, named) in [
            (json!({"kubeReserved": {"memory": "1000Gi"}}), "of memory"),
            (json!({"systemReserved": {"cpu": "3"}}), "3000m of CPU"),
            (json!({"reservedSystemCPUs": "999"}), "CPU 999"),
            (json!({"cpuManagerPolicy": "static"}), "needs reserved CPU"),
            (json!({"evictionHard": {"nodefs.available": "99%"}}), "nodefs.available<99%"),
            (json!({"evictionSoft": {"memory.available": "5Gi"}}), "memory.available<5Gi"),
        ] {
            let problems = judged(json!({}), after).problems;
            assert!(
                matches!(&problems[..], [only] if only.contains(named)),
                "{named}: {problems:?}"
            );
        }
    }

    #[test]
    fn huge_pages_come_off_the_memory() {
        let memory = Gauge { total: 8 * GIB, free: 4 * GIB };
        let machine = Machine {
            memory,
            huge_pages: [(2 << 20, GIB), (GIB, 2 * GIB)].into(),
            ..Machine::default()
        };
        assert_eq!(
            judge(&Config::new(), &Config::new(), &machine).allocatable.memory_bytes,
            5 * GIB
        );
    }

    #[test]
    fn a_threshold_that_is_off_or_unchanged_is_no_problem() {
        let crossed = json!({"evictionHard": {"nodefs.available": "60%"}});
        assert!(judged(crossed.clone(), crossed).problems.is_empty());
        assert!(
            judged(json!({}), json!({"evictionHard": {"nodefs.available": "100%"}}))
                .problems
                .is_empty()
        );
    }
}
