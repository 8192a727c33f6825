//! `upcloud_kubernetes_node_group`.

use std::collections::BTreeMap;

use drover_spec::Role;
use serde_json::json;

use super::common::{self, THE_CLOUDS, put};
use super::kubelet;
use crate::draft::{Draft, Pool};
use crate::settings::{Section, check_pool};
use crate::view::View;

pub fn cluster(cluster: &View) {
    cluster.ignore("name state node_groups");
    cluster.leave_the_rest("UpCloud runs the control plane");
}

pub fn group(group: &View, label: &str, draft: &mut Draft) {
    group.ignore("cluster");
    let name = match (group.get("name"), group.get("name_prefix")) {
        (Some(name), _) => common::pool_name(&name),
        (None, Some(prefix)) => {
            prefix.note("the pool has this name without the random ending that UpCloud adds");
            prefix.vital().name().map(|it| it.trim_end_matches(['-', '_', '.']))
        }
        (None, None) => Some(label),
    };
    let Some(name) = name else { return };
    let mut pool = common::pool(name, Role::Worker, group, "taint");
    if let Some(view) = group.get("node_count")
        && let Some(count) = view.number()
    {
        put(&view, &mut pool.more, check_pool, "size", json!(count));
    }
    kubelet_flags(group, &mut pool);
    machine(group, &mut pool);
    for view in group.list("ssh_keys") {
        let Some(key) = view.raw_text().map(str::trim) else { continue };
        // The spec's own message would quote it, and it may be a private key.
        match pool.settings.try_set(Section::SshKeys, key, json!(key)) {
            Ok(()) => {
                view.note("these keys are now root's; give each a `user` if that is not meant")
            }
            Err(_) => view.skip("it is no public SSH key"),
        }
    }
    group.leave("anti_affinity utility_network_access storage_encryption", THE_CLOUDS);
    common::add_pool(group, pool, draft);
}

fn kubelet_flags(group: &View, pool: &mut Pool) {
    let mut flags = BTreeMap::<_, Vec<View>>::new();
    for entry in group.clone().vital().list("kubelet_args") {
        let Some(name) = entry.require("key").and_then(|it| it.text()) else { continue };
        match entry.get_even_if_empty("value") {
            Some(value) => flags.entry(kubelet::flag_name(name)).or_default().push(value),
            None => entry.refuse("it has no `value`"),
        }
    }
    flags.iter().for_each(|(flag, values)| kubelet::set(flag, values, &mut pool.settings));
}

fn machine(group: &View, pool: &mut Pool) {
    let mut require = |view: &View, key: &str, value| {
        put(view, &mut pool.more, check_pool, &format!("requires.{key}"), value)
    };
    if let Some(plan) = group.get("plan")
        && let Some(name) = plan.text()
    {
        match size_of_plan(name) {
            Some((cores, memory)) => {
                require(&plan, "cores", json!(cores));
                require(&plan, "memory", json!(format!("{memory}Gi")));
                plan.note("its cores and memory became `requires`; Drover orders no machines");
            }
            None => plan.skip(THE_CLOUDS),
        }
    }
    for (path, key, unit) in [
        ("custom_plan.cores", "cores", ""),
        ("custom_plan.memory", "memory", "Mi"),
        ("custom_plan.storage_size", "disk", "G"),
        ("cloud_native_plan.storage_size", "disk", "G"),
        ("gpu_plan.storage_size", "disk", "G"),
    ] {
        if let Some(view) = group.get(path)
            && let Some(size) = view.number().filter(|it| *it != 0)
        {
            require(
                &view,
                key,
                if unit.is_empty() { json!(size) } else { json!(format!("{size}{unit}")) },
            );
            view.note(format!("it became `requires.{key}`; Drover orders no machines"));
        }
    }
}

/// `HICPU-8xCPU-12GB` gives 8 and 12.
fn size_of_plan(name: &str) -> Option<(u32, u32)> {
    let first = |unit: &str| name.split('-').find_map(|it| it.strip_suffix(unit)?.parse().ok());
    first("xCPU").zip(first("GB"))
}
