//! `cpln_mk8s`.

use drover_spec::Role;
use serde_json::json;

use super::common::{self, AN_ADD_ON, THE_CLOUDS, only_as, put};
use super::section;
use crate::draft::Draft;
use crate::settings::check_pool;
use crate::view::View;

const POOLS: [&str; 3] = ["node_pool", "dedicated_server_node_pool", "unmanaged_node_pool"];

pub fn cluster(cluster: &View, draft: &mut Draft) {
    cluster.ignore("name cpln_id self_link alias status");
    section::version(cluster.get("version"), draft);
    for provider in cluster.blocks_ending_in("provider") {
        let vital = provider.clone().vital();
        POOLS.iter().flat_map(|key| vital.list(key)).for_each(|it| pool(&it.optional(), draft));
        provider
            .leave("pre_install_script", "it may hold secrets; copy it to `host.preInstallScript`");
        section::list(&provider.list("networking.pod_network"), "podCIDRs", draft);
        section::list(&provider.list("networking.service_network"), "serviceCIDRs", draft);
        provider.leave_the_rest(THE_CLOUDS);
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

fn pool(entry: &View, draft: &mut Draft) {
    let name = entry.clone().vital().require("name");
    let Some(name) = name.and_then(|it| common::pool_name(&it)) else { return };
    let mut pool = common::pool(name, Role::Worker, entry, "taint");
    for key in ["min_size", "max_size"] {
        only_as(entry, key, "0", "it bounds an autoscaler, and is no `size`; see `ephemeral`");
    }
    if let Some(view) = entry.get("boot_disk_size")
        && let Some(size) = view.number().filter(|it| *it != 0)
    {
        put(&view, &mut pool.more, check_pool, "requires.disk", json!(format!("{size}G")));
        view.note("it became `requires.disk`; Drover orders no machines");
    }
    common::add_pool(entry, pool, draft);
}
