//! `cpln_mk8s`.

use drover_spec::Role;
use serde_json::json;

use super::common::{self, AN_ADD_ON, only_as, put};
use super::machines::{Options, firewall};
use super::section;
use crate::draft::{Draft, Pool};
use crate::settings::check_pool;
use crate::view::View;

const POOLS: [&str; 3] = ["node_pool", "dedicated_server_node_pool", "unmanaged_node_pool"];
/// The providers for which Drover ships a module.
const CLOUDS: [(&str, Cloud); 2] = [("hetzner_provider", hetzner), ("aws_provider", aws)];

/// From a pool and its provider: the key that sizes a machine, the options, and those that the module needs.
type Cloud =
    for<'a> fn(&View<'a>, &View<'a>) -> Option<(View<'a>, Options, &'static [&'static str])>;

pub fn cluster(cluster: &View, draft: &mut Draft) {
    cluster.ignore("name cpln_id self_link alias status");
    section::version(cluster.get("version"), draft);
    let rules = cluster.list("firewall").into_iter();
    firewall(
        rules.filter_map(|it| Some((it.get("source_cidr")?, it.text_at("description")))).collect(),
        draft,
    );
    let is = |provider: &View, key| {
        cluster.get(key).is_some_and(|it| std::ptr::eq(it.value, provider.value))
    };
    for provider in cluster.blocks_ending_in("provider") {
        let cloud = CLOUDS.iter().find(|it| is(&provider, it.0)).map(|it| it.1);
        for key in POOLS {
            let cloud = cloud.filter(|_| key == POOLS[0]);
            for entry in provider.clone().vital().list(key) {
                pool(&entry.optional(), &provider, cloud, draft);
            }
        }
        provider
            .leave("pre_install_script", "it may hold secrets; copy it to `host.preInstallScript`");
        section::list(&provider.list("networking.pod_network"), "podCIDRs", draft);
        section::list(&provider.list("networking.service_network"), "serviceCIDRs", draft);
        provider.leave_the_rest("Drover's modules have no such option");
    }
    let Some(add_ons) = cluster.get("add_ons") else { return };
    for mirror in add_ons.list("registry_mirror.mirror") {
        common::mirrors(
            &mirror.list("registry"),
            &mirror.list("mirrors"),
            None,
            &mut draft.defaults,
        );
        mirror.note("it became `host.registries`");
    }
    add_ons.leave_the_rest(AN_ADD_ON);
}

fn pool<'a>(entry: &View<'a>, provider: &View<'a>, cloud: Option<Cloud>, draft: &mut Draft) {
    let name = entry.clone().vital().require("name");
    let Some(name) = name.and_then(|it| common::pool_name(&it)) else { return };
    let mut pool = common::pool(name, Role::Worker, entry, "taint");
    if cloud.and_then(|it| machines(entry, provider, it, &mut pool)).is_none() {
        for key in ["min_size", "max_size"] {
            only_as(
                entry,
                key,
                "0",
                "it bounds the pool's `machines`, for which you must name a module and its options",
            );
        }
    }
    if let Some(view) = entry.get("boot_disk_size")
        && let Some(size) = view.number().filter(|it| *it != 0)
    {
        put(&view, &mut pool.more, check_pool, "requires.disk", json!(format!("{size}G")));
    }
    common::add_pool(entry, pool, draft);
}

fn machines<'a>(
    entry: &View<'a>,
    provider: &View<'a>,
    cloud: Cloud,
    pool: &mut Pool,
) -> Option<()> {
    let [min, max] =
        ["min_size", "max_size"].map(|it| entry.get(it).map_or(Some(0), |it| it.number()));
    let (min, max) = (min?, max?.max(min?));
    let (plan, options, needed) = (max > 0).then(|| cloud(entry, provider))??;
    let mut machines = json!({"min": min, "max": max});
    for (theirs, ours) in [
        ("unneeded_time", "unneededTime"),
        ("unready_time", "unreadyTime"),
        ("utilization_threshold", "utilizationThreshold"),
    ] {
        provider
            .text_at(&format!("autoscaler.{theirs}"))
            .inspect(|it| machines["autoscaler"][ours] = json!(it));
    }
    provider.leave("autoscaler.expander", "it is a flag of cluster-autoscaler itself");
    if min == 0 {
        plan.note(
            "the autoscaler cannot size an empty pool; add `machines.capacity`, or a `size` of 1",
        );
    }
    options.finish(&plan, needed, machines, pool);
    Some(())
}

fn hetzner<'a>(
    entry: &View<'a>,
    provider: &View<'a>,
) -> Option<(View<'a>, Options, &'static [&'static str])> {
    let plan = entry.get("server_type")?;
    let mut options = Options::of("hetzner");
    options.text("plan", Some(plan.clone()));
    options.text("zone", provider.get("region"));
    options.text("image", entry.get("override_image").or_else(|| provider.get("image")));
    options.text("network", provider.get("network_id"));
    options.list("firewalls", provider.get("firewall_id"));
    options.list("sshKeys", provider.get("ssh_key"));
    options.tags(provider, "hetzner_labels");
    Some((plan, options, &["plan", "zone"]))
}

fn aws<'a>(
    entry: &View<'a>,
    provider: &View<'a>,
) -> Option<(View<'a>, Options, &'static [&'static str])> {
    let types = entry.list("instance_types");
    let (plan, others) = types.split_first()?;
    for other in others.iter().filter_map(View::name) {
        plan.note(format!("left out {other}: a pool has one instance type"));
    }
    let mut options = Options::of("aws");
    options.text("plan", Some(plan.clone()));
    options.text("region", provider.get("region"));
    let of_provider = || {
        provider.get("image.exact").filter(|_| entry.get("override_image.recommended").is_none())
    };
    options.text("image", entry.get("override_image.exact").or_else(of_provider));
    options.list("subnets", entry.list("subnet_ids"));
    let groups = provider.list("security_group_ids").into_iter();
    options.list("securityGroups", groups.chain(entry.list("extra_security_group_ids")));
    options.number("diskSize", entry.get("boot_disk_size"));
    options.text("sshKey", provider.get("key_pair"));
    options.tags(provider, "aws_tags");
    Some((plan.clone(), options, &["plan", "region", "image"]))
}
