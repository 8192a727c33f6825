//! bmctl's Cluster and NodePool, and the keys at the top of its file.

use drover_spec::Role;

use super::common::{self, NO_LOGIN, only_as};
use super::google::{self, CONTROL_PLANE, GOOGLES, IN_TURN, LOAD_BALANCER};
use super::load_balancer::{self, Names};
use super::{kubelet, section};
use crate::draft::{Draft, Pool};
use crate::view::View;

const NOT_OPENED: &str = "that is not opened; give the registry its certificate as `ca`";
const SERVERS_OWN: &str = "status metadata.name metadata.namespace metadata.uid \
    metadata.resourceVersion metadata.creationTimestamp metadata.generation metadata.managedFields";

const BALANCER: Names = Names {
    asn: "localASN",
    peers: "bgpPeers",
    peer_address: "ip",
    peer_nodes: "controlPlaneNodes",
    pools: "addressPools",
    pool_name: "name",
    avoids_buggy: "avoidBuggyIPs",
    is_manual: "manualAssign",
};

pub fn cluster(cluster: &View, draft: &mut Draft) {
    cluster.ignore(SERVERS_OWN);
    let Some(spec) = cluster.get("spec") else { return };
    for (key, name, role) in [
        ("controlPlane", CONTROL_PLANE, Role::ControlPlane),
        ("loadBalancer", LOAD_BALANCER, Role::Worker),
    ] {
        let config = spec.get(key).and_then(|it| it.get("nodePoolSpec"));
        config.inspect(|it| google::add_unless_empty(it, nodes(name, role, it, draft), draft));
    }
    let defaults = &mut draft.defaults;
    kubelet::typed(&spec, &[("nodeConfig.podDensity.maxPodsPerNode", "max-pods")], defaults);
    spec.get("proxy.url").inspect(|it| common::proxy(it, spec.list("proxy.noProxy"), defaults));
    spec.get("storage.lvpNodeMounts")
        .inspect(|it| google::discovered(it, "storageClassName", defaults));
    if let Some(share) = spec.get("storage.lvpShare") {
        google::shared(&share, "storageClassName", share.get("numPVUnderSharedPath"), defaults);
    }
    section::list(&spec.list("clusterNetwork.pods.cidrBlocks"), "podCIDRs", draft);
    section::list(&spec.list("clusterNetwork.services.cidrBlocks"), "serviceCIDRs", draft);
    section::list(&spec.list("controlPlane.apiServerCertExtraSANs"), "certSANs", draft);
    section::list(
        &spec.list("clusterSecurity.authorization.clusterAdmin.gcpAccounts"),
        "admins",
        draft,
    );
    let is_bundled = spec.text_at("loadBalancer.mode") != Some("manual");
    let port = spec.get("loadBalancer.ports.controlPlaneLBPort");
    section::address(spec.get("loadBalancer.vips.controlPlaneVIP"), port, is_bundled, draft);
    if let Some(balancer) = spec.get("loadBalancer").filter(|_| is_bundled) {
        balancer.ignore("type");
        load_balancer::carry(&balancer, &BALANCER, draft);
    }
    registries(&spec, draft);
    spec.get("nodeConfig").inspect(|it| registries(it, draft));
    google::maintenance(&spec.list("maintenanceBlocks.cidrBlocks"), draft);
    only_as(&spec, "nodePoolUpgradeStrategy.concurrentNodePools", "1", IN_TURN);
    only_as(&spec, "nodePoolUpgradeStrategy.pause", "false", "use `drover rollout pause`");
    spec.leave(
        "gkeConnect clusterOperations gkeOnPremAPI anthosBareMetalVersion type profile",
        GOOGLES,
    );
    spec.leave("nodeAccess", NO_LOGIN);
}

pub fn pool(resource: &View, draft: &mut Draft) {
    let name = resource.require("metadata.name").and_then(|it| common::pool_name(&it));
    resource.ignore(SERVERS_OWN);
    let Some((name, spec)) = name.zip(resource.require("spec")) else { return };
    let spec = spec.optional();
    spec.ignore("clusterName");
    let mut pool = nodes(name, Role::Worker, &spec, draft);
    google::at_once(spec.get("upgradeStrategy.parallelUpgrade.concurrentNodes"), &mut pool);
    spec.leave(
        "upgradeStrategy.parallelUpgrade.minimumAvailableNodes",
        "`maxUnavailable` counts every node that is down, for whatever reason",
    );
    common::add_pool(resource, pool, draft);
}

fn nodes(name: &str, role: Role, config: &View, draft: &mut Draft) -> Pool {
    let mut pool = common::pool(name, role, config, "taints");
    let config = config.clone().vital();
    for entry in config.list("nodes") {
        google::node(&entry, "address", &mut pool, draft);
        entry.leave("k8sIP", "it becomes `--node-ip`, which is the installer's to set");
    }
    if let Some(flags) = config.get("kubeletConfig") {
        let typed = [("registryPullQPS", "registry-qps"), ("registryBurst", "registry-burst")];
        kubelet::typed(&flags, &typed, &mut pool.settings);
        let serial = flags.get("serializeImagePulls");
        kubelet::switch(serial, "serialize-image-pulls", |it| it, &mut pool.settings);
    }
    pool
}

pub fn keys(keys: &View, draft: &mut Draft) {
    registries(keys, draft);
    keys.leave("sshPrivateKeyPath", NO_LOGIN);
    keys.leave(
        "gcrKeyPath gkeConnectAgentServiceAccountKeyPath gkeConnectRegisterServiceAccountKeyPath \
         cloudOperationsServiceAccountKeyPath",
        GOOGLES,
    );
}

fn registries(owner: &View, draft: &mut Draft) {
    for entry in owner.list("registryMirrors") {
        let (hosts, endpoints) = (entry.list("hosts"), entry.list("endpoint"));
        match hosts.is_empty() {
            true => entry.skip("with no `hosts`, it mirrors only Google's own images"),
            false => {
                common::mirrors(&hosts, &endpoints, login(&entry).as_ref(), &mut draft.defaults)
            }
        }
    }
    for entry in owner.list("privateRegistries") {
        let Some((host, _)) = entry.get("host").and_then(|it| common::url(&it)) else { continue };
        common::registry(&entry, &host, &[], login(&entry).as_ref(), &mut draft.defaults);
    }
}

fn login<'a>(registry: &View<'a>) -> Option<View<'a>> {
    registry.leave("caCertPath caCertSecretRef", NOT_OPENED);
    registry.get("pullCredentialConfigPath").or_else(|| registry.get("pullCredentialSecretRef"))
}
