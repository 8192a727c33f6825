//! `upcloud_kubernetes_node_group`.

use std::collections::BTreeMap;

use drover_spec::Role;
use serde_json::json;

use super::common::{self, put};
use super::kubelet;
use super::machines::{Options, firewall};
use crate::draft::{Draft, Pool};
use crate::settings::{Section, check_pool};
use crate::view::View;

pub fn cluster(cluster: &View, draft: &mut Draft) {
    // Each group takes the last three.
    cluster.ignore("name state node_groups zone network storage_encryption");
    let sources = cluster.list("control_plane_ip_filter");
    firewall(sources.into_iter().map(|it| (it, None)).collect(), draft);
    cluster.leave_the_rest("UpCloud runs the control plane");
}

pub fn group(group: &View, cluster: Option<&View>, label: &str, draft: &mut Draft) {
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
    requirements(group, &mut pool);
    machines(group, cluster, &mut pool);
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

fn machines(group: &View, cluster: Option<&View>, pool: &mut Pool) {
    let Some(plan) = group.get("plan") else { return };
    if pool.more.get("size").is_none() {
        return plan.skip("with no `node_count`, Drover makes no machines");
    }
    let of_cluster = |key| cluster?.get(key);
    let mut options = Options::of("upcloud");
    options.text("plan", Some(plan.clone()));
    options.text("zone", of_cluster("zone"));
    options.text("network", of_cluster("network"));
    options.number("cores", group.get("custom_plan.cores"));
    options.number("memory", group.get("custom_plan.memory"));
    for block in ["custom_plan", "cloud_native_plan", "gpu_plan"] {
        options.number("diskSize", group.get(&format!("{block}.storage_size")));
    }
    options.switch("utilityNetwork", group.get("utility_network_access"));
    let encryption = group.get("storage_encryption").or_else(|| of_cluster("storage_encryption"));
    encryption.and_then(|it| it.name()).inspect(|it| options.set("encrypt", *it != "none"));
    let advice =
        "make a server group with anti-affinity, and name it in `machines.options.placementGroup`";
    common::only_as(group, "anti_affinity", "false", advice);
    options.finish(&plan, &["plan", "zone"], json!({}), pool);
}

fn requirements(group: &View, pool: &mut Pool) {
    let mut require = |view: &View, key: &str, value| {
        put(view, &mut pool.more, check_pool, &format!("requires.{key}"), value)
    };
    if let Some(plan) = group.get("plan")
        && let Some((cores, memory)) = plan.value.text().and_then(size_of_plan)
    {
        require(&plan, "cores", json!(cores));
        require(&plan, "memory", json!(format!("{memory}Gi")));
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
        }
    }
}

/// `HICPU-8xCPU-12GB` gives 8 and 12.
fn size_of_plan(name: &str) -> Option<(u32, u32)> {
    let first = |unit: &str| name.split('-').find_map(|it| it.strip_suffix(unit)?.parse().ok());
    first("xCPU").zip(first("GB"))
}
