//! Google's bundled load balancer: BGP for the API's address, and MetalLB for the address pools.

use serde_json::{Value as Json, json};

use super::{common, section};
use crate::draft::Draft;
use crate::view::View;

const METALLB_VERSION: &str = "0.15.2";
const NAMESPACE: &str = "metallb-system";

/// What bmctl and Terraform call the same things.
pub struct Names {
    pub asn: &'static str,
    pub peers: &'static str,
    pub peer_address: &'static str,
    pub peer_nodes: &'static str,
    pub pools: &'static str,
    pub pool_name: &'static str,
    pub avoids_buggy: &'static str,
    pub is_manual: &'static str,
}

struct Router {
    address: String,
    asn: i64,
    nodes: Vec<String>,
}

/// After the `vip` has been set.
pub fn carry(config: &View, names: &Names, draft: &mut Draft) {
    let router = |peer: &View| {
        let address = common::ip(&peer.get(names.peer_address)?)?.to_string();
        let nodes = peer.list(names.peer_nodes);
        let nodes = nodes.iter().filter_map(common::ip).map(|it| it.to_string()).collect();
        Some(Router { address, asn: peer.get("asn")?.number()?, nodes })
    };
    let routers: Vec<_> = config.list(names.peers).iter().filter_map(router).collect();
    let asn = config.get(names.asn).and_then(|it| Some((it.number()?, it)));
    if let Some((asn, view)) = &asn {
        announce(view, *asn, &routers, draft);
    }
    let pools = config.list(names.pools);
    let mut objects: Vec<_> = pools.iter().filter_map(|it| pool(it, names)).collect();
    let Some(view) = pools.first().filter(|_| !objects.is_empty()) else { return };
    match asn {
        Some((own, _)) => {
            objects.extend(routers.iter().zip(1..).map(|(it, number)| peer(own, it, number)));
            objects.push(object("v1beta1", "BGPAdvertisement", "all", json!({})));
        }
        None => objects.push(object("v1beta1", "L2Advertisement", "all", json!({}))),
    }
    let documents = objects.iter().filter_map(|it| serde_saphyr::to_string(it).ok());
    let addons = json!([
        {"name": "metallb", "namespace": NAMESPACE, "chart": "metallb", "repo": "https://metallb.github.io/metallb", "version": METALLB_VERSION},
        {"name": "address-pools", "namespace": NAMESPACE, "manifest": documents.collect::<Vec<_>>().join("---\n")},
    ]);
    view.note("the address pools became add-ons for MetalLB, whose chart needs `helm` where you run `drover`");
    section::set(view, "addons", addons, draft);
}

fn announce(view: &View, asn: i64, routers: &[Router], draft: &mut Draft) {
    let Some(address) = draft.more.pointer("/kubernetes/vip").cloned() else {
        return view.skip("there is no address of the API to announce");
    };
    let peer = |Router { address, asn, nodes }: &Router| match nodes.is_empty() {
        true => json!({"address": address, "asn": asn}),
        false => json!({"address": address, "asn": asn, "nodes": nodes}),
    };
    let peers: Vec<_> = routers.iter().map(peer).collect();
    section::set(
        view,
        "vip",
        json!({"address": address, "bgp": {"asn": asn, "peers": peers}}),
        draft,
    );
}

fn pool(view: &View, names: &Names) -> Option<Json> {
    let is_on = |key| view.get(key).and_then(|it| it.switch()) == Some(true);
    let addresses: Vec<_> = view.list("addresses").iter().filter_map(View::name).collect();
    let spec = json!({"addresses": addresses, "avoidBuggyIPs": is_on(names.avoids_buggy), "autoAssign": !is_on(names.is_manual)});
    Some(object("v1beta1", "IPAddressPool", view.get(names.pool_name)?.name()?, spec))
}

/// A router takes one session from each address, and a control plane's is Drover's.
fn peer(own: i64, router: &Router, number: u32) -> Json {
    let workers =
        json!({"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"});
    let spec = json!({
        "myASN": own, "peerASN": router.asn, "peerAddress": router.address, "ebgpMultiHop": own != router.asn,
        "nodeSelectors": [{"matchExpressions": [workers]}],
    });
    object("v1beta2", "BGPPeer", &format!("router-{number}"), spec)
}

fn object(version: &str, kind: &str, name: &str, spec: Json) -> Json {
    json!({"apiVersion": format!("metallb.io/{version}"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}
