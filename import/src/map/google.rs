//! What bmctl's files and the gkeonprem resources share, as two spellings of one product.

use std::net::IpAddr;

use drover_spec::text::quote;
use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use serde_json::{Value as Json, json};

use super::common::{self, put};
use crate::draft::{Draft, Node, Pool};
use crate::settings::{Section, Settings, check, check_pool};
use crate::view::View;

pub const CONTROL_PLANE: &str = "control-plane";
pub const LOAD_BALANCER: &str = "load-balancer";
pub const GOOGLES: &str = "it is about Google's services";
pub const IN_TURN: &str = "pools go one after another";
const SHARED_VOLUMES: i64 = 5;

/// Adds the node whose address is under `key`.
pub fn node(entry: &View, key: &str, pool: &mut Pool, draft: &mut Draft) {
    let Some(view) = entry.require(key) else { return };
    let Some(address) = common::ip(&view).map(|it| it.to_string()) else { return };
    if !draft.taken.insert(address.clone()) {
        let why = format!("{address} is in a pool already");
        // A control plane that also balances the load is named twice.
        return if pool.name == LOAD_BALANCER { entry.skip(why) } else { view.refuse(why) };
    }
    let mut node = Node { address: Some(address), ..Node::default() };
    common::labels(entry, &mut node.settings);
    pool.nodes.push(node);
}

/// The load balancer's pool has none where the control planes do its work.
pub fn add_unless_empty(config: &View, pool: Pool, draft: &mut Draft) {
    if pool.nodes.is_empty() {
        config.skip("it has no nodes of its own");
    } else {
        common::add_pool(config, pool, draft);
    }
}

pub fn at_once(view: Option<View>, pool: &mut Pool) {
    if let Some(view) = view
        && let Some(count) = view.number()
    {
        put(&view, &mut pool.more, check_pool, "rollout.maxUnavailable", json!(count));
    }
}

pub fn discovered(config: &View, class_key: &str, settings: &mut Settings) {
    if volumes(config, "discover", class_key, json!({}), settings).is_some() {
        config.note("a disk that already holds files is published only with `adopt: true`");
    }
}

pub fn shared(config: &View, class_key: &str, count: Option<View>, settings: &mut Settings) {
    let count = count.and_then(|it| it.number()).filter(|it| *it != 0).unwrap_or(SHARED_VOLUMES);
    volumes(config, "share", class_key, json!({"count": count}), settings);
}

fn volumes(
    config: &View,
    kind: &str,
    class_key: &str,
    mut entry: Json,
    all: &mut Settings,
) -> Option<()> {
    let (Some(path), Some(class)) = (config.text_at("path"), config.text_at(class_key)) else {
        return config.fail("it needs a path and a storage class");
    };
    if all.get(Section::Volumes, path).is_some() {
        return config.fail("other volumes have this path");
    }
    (entry[kind], entry["storageClass"]) = (json!(path), json!(class));
    all.try_set(Section::Volumes, path, entry).map_or_else(|why| config.fail(why), Some)
}

pub fn maintenance(blocks: &[View], draft: &mut Draft) {
    let networks: Vec<_> = blocks.iter().filter_map(networks).flatten().collect();
    let is_one = |it: &&IpNet| it.prefix_len() == it.max_prefix_len();
    let nodes: Json = networks.iter().filter(is_one).map(|it| json!(it.addr())).collect();
    let cidrs: Json = networks.iter().filter(|it| !is_one(it)).map(|it| json!(it)).collect();
    for (path, list) in [("maintenance.nodes", nodes), ("maintenance.cidrs", cidrs)] {
        if let Some(view) = blocks.first().filter(|_| list != json!([])) {
            put(view, &mut draft.more, check, path, list);
        }
    }
}

fn networks(block: &View) -> Option<Vec<IpNet>> {
    let text = block.name()?;
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = match (text.parse::<IpNet>(), first.trim().parse(), last.trim().parse()) {
        (Ok(network), ..) => return Some(vec![network.trunc()]),
        (_, Ok(IpAddr::V4(a)), Ok(IpAddr::V4(b))) if a <= b => {
            IpSubnets::from(Ipv4Subnets::new(a, b, 0))
        }
        (_, Ok(IpAddr::V6(a)), Ok(IpAddr::V6(b))) if a <= b => {
            IpSubnets::from(Ipv6Subnets::new(a, b, 0))
        }
        _ => return block.fail(format!("{} is no address, range or network", quote(text))),
    };
    Some(range.collect())
}
