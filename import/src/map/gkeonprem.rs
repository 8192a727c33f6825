//! `google_gkeonprem_bare_metal_cluster` and its node pools.

use drover_spec::Role;

use super::common::{self, NO_LOGIN, only_as};
use super::google::{self, CONTROL_PLANE, GOOGLES, IN_TURN, LOAD_BALANCER};
use super::load_balancer::{self, Names};
use super::{kubelet, section};
use crate::draft::{Draft, Pool};
use crate::settings::Settings;
use crate::view::View;

const SERVERS_OWN: &str = "name uid etag state status create_time update_time delete_time \
    reconciling local_name validation_check effective_annotations";
const POOLS: [(&str, &str, Role); 3] = [
    ("control_plane.control_plane_node_pool_config", CONTROL_PLANE, Role::ControlPlane),
    ("load_balancer.metal_lb_config.load_balancer_node_pool_config", LOAD_BALANCER, Role::Worker),
    ("load_balancer.bgp_lb_config.load_balancer_node_pool_config", LOAD_BALANCER, Role::Worker),
];
const BALANCER: Names = Names {
    asn: "asn",
    peers: "bgp_peer_configs",
    peer_address: "ip_address",
    peer_nodes: "control_plane_nodes",
    pools: "address_pools",
    pool_name: "pool",
    avoids_buggy: "avoid_buggy_ips",
    is_manual: "manual_assign",
};

pub fn cluster(cluster: &View, draft: &mut Draft) {
    cluster.ignore(SERVERS_OWN);
    for (path, name, role) in POOLS {
        let config = cluster.clone().vital().get(path).and_then(|it| it.get("node_pool_config"));
        config
            .map(View::optional)
            .inspect(|it| google::add_unless_empty(it, nodes(name, role, it, draft), draft));
    }
    let defaults = &mut draft.defaults;
    number(cluster, "node_config.max_pods_per_node", "max-pods", defaults);
    cluster
        .get("proxy.uri")
        .inspect(|it| common::proxy(it, cluster.list("proxy.no_proxy"), defaults));
    if let Some(mounts) = cluster.get("storage.lvp_node_mounts_config") {
        google::discovered(&mounts, "storage_class", defaults);
    }
    if let Some(share) = cluster.get("storage.lvp_share_config.lvp_config") {
        let count = cluster.get("storage.lvp_share_config.shared_path_pv_count");
        google::shared(&share, "storage_class", count, defaults);
    }
    google::maintenance(&cluster.list("maintenance_config.maintenance_address_cidr_blocks"), draft);
    control_plane(cluster, draft);
    only_as(cluster, "upgrade_policy.policy", "SERIAL", IN_TURN);
    cluster.leave(
        "project location admin_cluster_membership bare_metal_version fleet cluster_operations",
        GOOGLES,
    );
    cluster.leave("node_access_config", NO_LOGIN);
}

fn control_plane(cluster: &View, draft: &mut Draft) {
    for (key, path) in [("pod", "podCIDRs"), ("service", "serviceCIDRs")] {
        section::list(
            &cluster.list(&format!("network_config.island_mode_cidr.{key}_address_cidr_blocks")),
            path,
            draft,
        );
    }
    let users = cluster.list("security_config.authorization.admin_users");
    section::list(
        &Vec::from_iter(users.iter().filter_map(|it| it.get("username"))),
        "admins",
        draft,
    );
    let is_manual =
        cluster.get("load_balancer.manual_lb_config.enabled").and_then(|it| it.switch())
            == Some(true);
    let address = cluster.get("load_balancer.vip_config.control_plane_vip");
    let port = cluster.get("load_balancer.port_config.control_plane_load_balancer_port");
    section::address(address, port, !is_manual, draft);
    for kind in ["load_balancer.bgp_lb_config", "load_balancer.metal_lb_config"] {
        cluster.get(kind).inspect(|it| load_balancer::carry(it, &BALANCER, draft));
    }
    let arguments = cluster.list("control_plane.api_server_args");
    let flags =
        arguments.iter().filter_map(|it| it.text_at("argument").zip(it.get_even_if_empty("value")));
    section::flags("apiServer", flags, draft);
    if let Some(view) = cluster.get("deletion_policy") {
        match view.text() {
            Some("PREVENT") => section::set(&view, "deletionPolicy", "prevent".into(), draft),
            Some("DELETE") | None => {}
            Some(_) => view.skip("`deletionPolicy` is only `allow` or `prevent`"),
        }
    }
}

pub fn pool(resource: &View, draft: &mut Draft) {
    let name = resource.require("name").and_then(|it| common::pool_name(&it));
    let Some((name, config)) = name.zip(resource.require("node_pool_config")) else { return };
    resource.ignore(SERVERS_OWN);
    resource.ignore("bare_metal_cluster");
    resource.leave("project location", GOOGLES);
    let mut pool = nodes(name, Role::Worker, &config.optional(), draft);
    google::at_once(
        resource.get("upgrade_policy.parallel_upgrade_config.concurrent_nodes"),
        &mut pool,
    );
    common::add_pool(resource, pool, draft);
}

fn nodes(name: &str, role: Role, config: &View, draft: &mut Draft) -> Pool {
    let mut pool = common::pool(name, role, config, "taints");
    only_as(config, "operating_system", "LINUX", "Drover manages only Linux");
    let config = config.clone().vital();
    config.list("node_configs").iter().for_each(|it| google::node(it, "node_ip", &mut pool, draft));
    if let Some(flags) = config.get("kubelet_config") {
        number(&flags, "registry_pull_qps", "registry-qps", &mut pool.settings);
        number(&flags, "registry_burst", "registry-burst", &mut pool.settings);
        let parallel = flags.get("serialize_image_pulls_disabled");
        kubelet::switch(parallel, "serialize-image-pulls", |it| !it, &mut pool.settings);
    }
    pool
}

/// The API cannot tell 0 from a number that was never given, and a state has 0 for both.
fn number(owner: &View, key: &str, flag: &str, settings: &mut Settings) {
    let view = owner.get(key).filter(|it| it.value.text() != Some("0"));
    kubelet::set(flag, view.as_slice(), settings);
}
