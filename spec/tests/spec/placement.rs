//! Which pool a node lands in.

use std::net::IpAddr;

use drover_spec::NodeIdentity;

use crate::cluster;

const POOLS: &str = "pools:
  - {name: listed, nodes: [gpu-listed, {name: named, address: 192.0.2.1}, 192.0.2.2, '2001:db8::2']}
  - {name: gpu, match: {names: ['gpu-*', 'ai-?']}}
  - {name: edge, match: {names: '*-edge', cidrs: 198.51.100.0/24}}
  - {name: control, roles: controlplane, nodes: [cp]}
maintenance: {nodes: [a, 192.0.2.2], cidrs: [198.51.100.0/24]}";

fn with_node<T>(
    name: &str,
    addresses: &str,
    token_pool: Option<&str>,
    ask: impl Fn(&NodeIdentity) -> T,
) -> T {
    let addresses: Vec<IpAddr> =
        addresses.split_whitespace().map(|address| address.parse().unwrap()).collect();
    ask(&NodeIdentity { name, addresses: &addresses, token_pool })
}

#[test]
fn listing_beats_the_token_which_beats_a_match() {
    let cluster = cluster(POOLS);
    assert_eq!(cluster.pools[0].name, "control");
    for (name, addresses, token, expected) in [
        ("gpu-listed", "", Some("edge"), Some(("listed", Some(0)))),
        ("named", "192.0.2.2", None, Some(("listed", Some(1)))),
        ("other", "192.0.2.1", None, None),
        ("other", "192.0.2.2 ::ffff:192.0.2.2", None, Some(("listed", Some(2)))),
        ("gpu-1", "", Some("edge"), Some(("edge", None))),
        ("gpu-1", "", Some("deleted"), Some(("gpu", None))),
        ("ai-10", "", None, None),
        ("a-edge", "198.51.100.7", None, Some(("edge", None))),
        ("a-edge", "203.0.113.7", None, None),
    ] {
        let at = with_node(name, addresses, token, |node| cluster.place(node)).unwrap();
        assert_eq!(
            at.map(|at| (cluster.pools[at.pool].name.as_str(), at.listed)),
            expected,
            "{name} {addresses}"
        );
    }
}

#[test]
fn two_places_are_an_error_that_names_both() {
    let cluster = cluster(POOLS);
    let error = |name, addresses| {
        with_node(name, addresses, None, |node| cluster.place(node)).unwrap_err().to_string()
    };
    assert!(error("gpu-edge", "198.51.100.7").contains("pool `gpu` and pool `edge`"));
    assert!(
        error("x", "192.0.2.2 2001:db8::2")
            .contains("as 192.0.2.2 in pool `listed` and as 2001:db8::2")
    );
}

#[test]
fn a_claim_on_any_listed_name_or_address_is_seen() {
    let cluster = cluster(POOLS);
    let pools = with_node("cp", "192.0.2.1 192.0.2.2", None, |node| cluster.pools_listing(node));
    assert_eq!(Vec::from_iter(pools.iter().map(|pool| &pool.name)), ["control", "listed"]);
}

#[test]
fn maintenance_covers_names_addresses_and_networks() {
    let maintenance = cluster(POOLS).maintenance;
    let covered = [("a", ""), ("b", "192.0.2.2"), ("b", "198.51.100.9"), ("b", "192.0.2.3")]
        .map(|(name, addresses)| with_node(name, addresses, None, |node| maintenance.covers(node)));
    assert_eq!(covered, [true, true, true, false]);
}
