//! What a pod needs of the kubelet that admits it, beyond CPU, memory and storage.

use std::collections::BTreeMap;

use drover_spec::quantity::{parse_bytes, parse_milli};
use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus};

#[derive(Debug, Default)]
pub struct Needs {
    pub sysctls: Box<[String]>,
    /// The size of a page, and the bytes.
    pub huge_pages: Box<[(u64, u64)]>,
    /// A container that asks for a device has ended, or has not started.
    pub idle_device: bool,
    /// The static CPU manager would pin it.
    pub whole_cpus: bool,
    /// The static memory manager would pin an init container of it.
    pub pinned_init_memory: bool,
}

fn limits(container: &Container) -> impl Iterator<Item = (&str, &str)> {
    let limits = container.resources.iter().flat_map(|it| it.limits.iter().flatten());
    limits.map(|(name, amount)| (name.as_str(), amount.0.as_str()))
}

impl Needs {
    pub fn of(spec: &PodSpec, status: &PodStatus) -> Needs {
        let inits = || spec.init_containers.iter().flatten();
        let all = || spec.containers.iter().chain(inits());
        let is_running = |container: &Container| {
            let mut statuses =
                status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
            statuses.any(|it| {
                it.name == container.name
                    && it.state.as_ref().is_some_and(|it| it.running.is_some())
            })
        };
        let wants_device = |container: &&Container| {
            limits(container).any(|(name, amount)| name.contains('/') && amount != "0")
        };
        let is_whole = |(name, amount): (&str, &str)| {
            name == "cpu" && parse_milli(amount).is_ok_and(|it| it % 1000 == 0)
        };
        let is_guaranteed = status.qos_class.as_deref() == Some("Guaranteed");
        let sysctls = spec.security_context.iter().flat_map(|it| it.sysctls.iter().flatten());
        Needs {
            sysctls: sysctls.map(|it| it.name.clone()).collect(),
            huge_pages: huge_pages(spec).into_iter().collect(),
            idle_device: all().filter(wants_device).any(|it| !is_running(it)),
            whole_cpus: is_guaranteed && all().flat_map(limits).any(is_whole),
            pinned_init_memory: is_guaranteed && inits().next().is_some(),
        }
    }
}

/// Init containers run one at a time, and sidecars beside the rest. A request of huge pages equals its limit.
fn huge_pages(spec: &PodSpec) -> BTreeMap<u64, u64> {
    let pages = |container| {
        limits(container).filter_map(|(name, amount)| {
            parse_bytes(name.strip_prefix("hugepages-")?).ok().zip(parse_bytes(amount).ok())
        })
    };
    let (sidecars, inits): (Vec<_>, Vec<_>) =
        spec.init_containers.iter().flatten().partition(|it| it.restart_policy.is_some());
    let mut total = BTreeMap::<u64, u64>::new();
    for (size, bytes) in spec.containers.iter().chain(sidecars).flat_map(pages) {
        total.entry(size).and_modify(|sum| *sum = sum.saturating_add(bytes)).or_insert(bytes);
    }
    for (size, bytes) in inits.into_iter().flat_map(pages) {
        total.entry(size).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
    }
    total
}
