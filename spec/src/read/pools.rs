//! Pools and who is in them: `nodes`, `match` and `maintenance`.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use wildmatch::WildMatch;

use super::settings::Sections;
use crate::layer::Layer;
use crate::matcher::Matcher;
use crate::reader::Reader;
use crate::text::{fold, suggest};
use crate::tree::{Node, Span};
use crate::value::{ValueError, invalid, parse_ip};
use crate::{
    ListedNode, MAX_NODES, MAX_POOLS, Maintenance, Pool, Role, RolloutPolicy, keys, names,
};

/// Inheritance multiplies settings just as aliases do, so it has a limit of its own.
const MAX_RESOLVED_WEIGHT: usize = 512 << 20;

/// What the pools so far have claimed, and the sections that they have read.
#[derive(Default)]
struct Claims {
    sections: Sections,
    pools: HashMap<String, Span>,
    /// Names and addresses together, since either can be a node's id.
    nodes: HashMap<String, Span>,
    hardware: HashMap<String, Span>,
    node_count: usize,
    weight: usize,
}

impl Reader<'_> {
    pub(super) fn pools(
        &mut self,
        written: &[&Node],
        rollout: &RolloutPolicy,
        defaults: &Layer,
        has_kubernetes: bool,
    ) -> Vec<Pool> {
        if let Some(extra) = written.get(MAX_POOLS) {
            self.error(
                extra.span,
                format!("the spec has more than {MAX_POOLS} pools"),
                "merge some, and override settings per node",
            );
            return Vec::new();
        }
        let mut claims = Claims::default();
        let mut pools = Vec::new();
        for node in written {
            let Some(pool) = self.pool(node, rollout, &mut claims) else { continue };
            let is_refused = pool.provision.is_some() && pool.is_control_plane() && !has_kubernetes;
            if let Some(provision) = node.get("provision").filter(|_| is_refused) {
                let help = "add a `kubernetes` section, or join control-plane nodes with kubeadm";
                self.error(provision.span, "only workers are provisioned", help);
            }
            let own: usize = pool.nodes.iter().map(|node| node.layer.weight).sum();
            claims.weight += own + (defaults.weight + pool.layer.weight) * (1 + pool.nodes.len());
            if claims.weight > MAX_RESOLVED_WEIGHT {
                let message = format!(
                    "the listed nodes' settings add up to more than {} MiB",
                    MAX_RESOLVED_WEIGHT >> 20
                );
                self.error(node.span, message, "pick nodes with `match` instead of listing them");
                return Vec::new();
            }
            pools.push(pool);
        }
        pools
    }

    fn pool(&mut self, node: &Node, rollout: &RolloutPolicy, claims: &mut Claims) -> Option<Pool> {
        let record = self.record(node, "a pool", &keys::POOL)?;
        let name = self.require(&record, "name").and_then(|node| {
            let name = self.checked(node, "`name`", names::check_pool_name)?;
            self.claim(&mut claims.pools, "pool", &name, node.span);
            Some(name)
        });
        let roles = self.list(record.get("roles"), "`roles`");
        let roles: BTreeSet<Role> =
            roles.iter().filter_map(|role| self.parse(role, "`roles`", parse_role)).collect();
        let mut nodes = Vec::new();
        for entry in self.list(record.get("nodes"), "`nodes`") {
            claims.node_count += 1;
            if claims.node_count == MAX_NODES + 1 {
                self.error(
                    entry.span,
                    format!("the spec lists more than {MAX_NODES} nodes"),
                    "split the fleet between coordinators",
                );
            }
            if claims.node_count > MAX_NODES {
                break;
            }
            nodes.extend(self.listed_node(entry, claims));
        }
        let mut pool = Pool {
            name: name.unwrap_or_default(),
            ephemeral: self.ephemeral(&record, roles.iter()).unwrap_or_default(),
            size: self.pool_size(&record),
            machines: None,
            repair: record.get("repair").and_then(|node| self.repair(node)),
            roles: if roles.is_empty() { vec![Role::Worker] } else { roles.into_iter().collect() },
            rollout: self.rollout(record.get("rollout"), rollout),
            nodes,
            matcher: record.get("match").and_then(|node| self.matcher(node)),
            layer: self.layer(&record, &mut claims.sections),
            patching: record.get("patching").and_then(|node| self.patching(node)),
            provision: record.get("provision").and_then(|node| self.provision(node)),
            requires: record
                .get("requires")
                .and_then(|it| self.requirements(it))
                .unwrap_or_default(),
        };
        pool.machines = record.get("machines").and_then(|node| self.machines(node, &pool));
        if pool.machines.is_some() {
            pool.provision.get_or_insert_default();
        }
        let budget = record.get("rollout").and_then(|rollout| rollout.get("maxUnavailable"));
        if let Some(budget) =
            budget.filter(|budget| pool.is_control_plane() && budget.as_str() != Some("1"))
        {
            self.warn(
                budget.span,
                "control-plane and etcd nodes always go one at a time",
                || "remove `maxUnavailable`",
            );
        }
        Some(pool)
    }

    fn listed_node(&mut self, node: &Node, claims: &mut Claims) -> Option<ListedNode> {
        let (mut mac, mut serial, mut install_disk, mut power) = (None, None, None, None);
        let (name, address, layer) = if node.as_map().is_some() {
            let record = self.record(node, "a node", &keys::NODE)?;
            if ["name", "address"]
                .iter()
                .all(|key| record.get(key).is_none() && !record.is_excused(key))
            {
                self.error(node.span, "a node has neither `name` nor `address`", "add one of them");
            }
            mac = self.hardware(&record, "mac", &mut claims.hardware);
            serial = self.serial(&record, &mut claims.hardware);
            power = self.bmc(&record).map(Box::new);
            install_disk = record
                .get("installDisk")
                .and_then(|it| self.checked(it, "`installDisk`", crate::check_install_disk));
            (record.get("name"), record.get("address"), self.layer(&record, &mut claims.sections))
        } else if node.as_str().is_some_and(looks_like_address) {
            (None, Some(node), Layer::default())
        } else {
            (Some(node), None, Layer::default())
        };
        let host_name =
            name.and(address).and_then(Node::as_str).filter(|it| names::is_host_name(it));
        let (host_name, address) =
            (host_name.map(str::to_owned), address.filter(|_| host_name.is_none()));
        let name = name.and_then(|node| {
            let name = self.checked(node, "a node", names::check_node_name)?;
            self.claim(&mut claims.nodes, "node", &name, node.span);
            Some(name)
        });
        let address = address.and_then(|node| {
            let address = self.parse(node, "a node's address", parse_ip)?;
            // Some installers name a node after its address.
            if name != Some(address.to_string()) {
                self.claim(&mut claims.nodes, "address", &address.to_string(), node.span);
            }
            Some(address)
        });
        Some(ListedNode { name, address, host_name, mac, serial, install_disk, power, layer })
    }

    fn claim(&mut self, claimed: &mut HashMap<String, Span>, what: &str, name: &str, span: Span) {
        if let Some(first) = claimed.insert(name.to_owned(), span) {
            self.duplicate(format!("{what} `{name}`"), span, first);
        }
    }

    fn matcher(&mut self, node: &Node) -> Option<Matcher> {
        self.check_size(node, "`match`")?;
        let record = self.record(node, "`match`", &keys::MATCH)?;
        let names = self.list(record.get("names"), "`names`");
        let cidrs = self.list(record.get("cidrs"), "`cidrs`");
        if names.is_empty()
            && cidrs.is_empty()
            && !record.is_excused("names")
            && !record.is_excused("cidrs")
        {
            return self.fail(
                node.span,
                "`match` has no `names` or `cidrs`",
                "remove it, or write `names: [\"*\"]` for every node",
            );
        }
        let names =
            names.iter().filter_map(|name| self.parse(name, "`names`", parse_pattern)).collect();
        Some(Matcher { names, cidrs: self.cidrs(cidrs) })
    }

    pub(super) fn maintenance(&mut self, node: &Node) -> Option<Maintenance> {
        let record = self.record(node, "`maintenance`", &keys::MAINTENANCE)?;
        let mut maintenance = Maintenance::default();
        for entry in self.list(record.get("nodes"), "`nodes`") {
            if entry.as_str().is_some_and(looks_like_address) {
                maintenance.addresses.extend(self.parse(entry, "a node's address", parse_ip));
            } else {
                maintenance.names.extend(self.checked(entry, "a node", names::check_node_name));
            }
        }
        if let Some(cidrs) = record.get("cidrs") {
            self.check_size(cidrs, "`cidrs`")?;
            let cidrs = self.list(Some(cidrs), "`cidrs`");
            maintenance.cidrs = self.cidrs(cidrs);
        }
        Some(maintenance)
    }

    fn cidrs(&mut self, written: &[Node]) -> BTreeSet<IpNet> {
        written.iter().filter_map(|cidr| self.parse(cidr, "`cidrs`", parse_cidr)).collect()
    }
}

/// True for mistyped addresses too, which would otherwise pass as names that no node has.
fn looks_like_address(text: &str) -> bool {
    text.contains(':')
        || (text.matches('.').count() >= 3
            && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
}

fn parse_role(text: &str) -> Result<Role, ValueError> {
    match fold(text).as_str() {
        "controlplane" => Ok(Role::ControlPlane),
        "etcd" => Ok(Role::Etcd),
        "worker" => Ok(Role::Worker),
        _ => Err(invalid(text, "a role", suggest(text, &["control-plane", "etcd", "worker"]))),
    }
}

fn parse_pattern(text: &str) -> Result<WildMatch, ValueError> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.*?".contains(c);
    if (1..=253).contains(&text.len()) && text.chars().all(allowed) {
        return Ok(WildMatch::new(text));
    }
    Err(invalid(
        text,
        "a pattern for node names",
        "use a-z, 0-9, `-` and `.`, with `*` for any text and `?` for one character",
    ))
}

pub(super) fn parse_cidr(text: &str) -> Result<IpNet, ValueError> {
    let cidr = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let cidr = cidr.map_err(|_| invalid(text, "a network", "write one such as 192.0.2.0/24"))?;
    if cidr != cidr.trunc() {
        let help = format!(
            "write {} for the network, or {} for the one address",
            cidr.trunc(),
            cidr.addr()
        );
        return Err(invalid(text, "the start of a network", help));
    }
    Ok(cidr)
}
