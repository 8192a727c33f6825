//! What a pod needs of the kubelet that admits it, beyond CPU, memory and storage.

use std::collections::BTreeMap;

use drover_spec::quantity::{parse_bytes, parse_milli};

use super::wire::{Container, Spec, Status};

#[derive(Debug, Default, PartialEq)]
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
    container.resources.limits.iter().map(|(name, amount)| (name.as_str(), amount.text.as_str()))
}

impl Needs {
    pub fn of(spec: &Spec, status: &Status) -> Needs {
        let inits = || spec.init_containers.iter();
        let all = || spec.containers.iter().chain(inits());
        let is_running = |container: &Container| {
            status.of_container(&container.name).is_some_and(|it| it.state.running.is_some())
        };
        let wants_device = |container: &&Container| {
            limits(container).any(|(name, amount)| name.contains('/') && amount != "0")
        };
        let is_whole = |(name, amount): (&str, &str)| {
            name == "cpu" && parse_milli(amount).is_ok_and(|it| it % 1000 == 0)
        };
        let is_guaranteed = status.qos_class == "Guaranteed";
        Needs {
            sysctls: spec.security_context.sysctls.iter().map(|it| it.name.clone()).collect(),
            huge_pages: huge_pages(spec).into_iter().collect(),
            idle_device: all().filter(wants_device).any(|it| !is_running(it)),
            whole_cpus: is_guaranteed && all().flat_map(limits).any(is_whole),
            pinned_init_memory: is_guaranteed && inits().next().is_some(),
        }
    }
}

/// Init containers run one at a time, and sidecars beside the rest. A request of huge pages equals its limit.
fn huge_pages(spec: &Spec) -> BTreeMap<u64, u64> {
    let pages = |container| {
        limits(container).filter_map(|(name, amount)| {
            parse_bytes(name.strip_prefix("hugepages-")?).ok().zip(parse_bytes(amount).ok())
        })
    };
    let (sidecars, inits): (Vec<_>, Vec<_>) =
        spec.init_containers.iter().partition(|it| it.restart_policy == "Always");
    let mut total = BTreeMap::<u64, u64>::new();
    for (size, bytes) in spec.containers.iter().chain(sidecars).flat_map(pages) {
        total.entry(size).and_modify(|sum| *sum = sum.saturating_add(bytes)).or_insert(bytes);
    }
    for (size, bytes) in inits.into_iter().flat_map(pages) {
        total.entry(size).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
    }
    total
}
