//! RKE's `nodes`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use drover_spec::names::{check_node_name, is_host_name};
use drover_spec::text::quote;
use drover_spec::{MAX_NODES, Role, TaintEffect};

use super::common::{self, NO_LOGIN};
use crate::draft::{Draft, Node};
use crate::tidy;
use crate::view::{Spelling, View};

const ROLE_TAINTS: [&str; 2] =
    ["node-role.kubernetes.io/etcd:NoExecute", "node-role.kubernetes.io/controlplane:NoSchedule"];
const LOGIN_KEYS: &str =
    "user port ssh_key ssh_key_path ssh_cert ssh_cert_path ssh_agent_auth docker_socket";

pub fn nodes(list: &View, draft: &mut Draft) {
    let entries = list.items();
    if entries.len() > MAX_NODES {
        return list.refuse(format!("a spec holds at most {MAX_NODES} nodes"));
    }
    let nodes = entries.into_iter().filter_map(|it| node(&it.vital(), draft)).collect();
    tidy::group(draft, nodes);
    list.note(
        "RKE gives each node the label `node-role.kubernetes.io/<role>`, and one without `worker` \
         the taint of that name; the spec has the roles, but not these",
    );
}

fn node(entry: &View, draft: &mut Draft) -> Option<(BTreeSet<Role>, Node)> {
    let roles = roles(entry);
    let address = entry.require("address")?;
    let written = address.name()?;
    let own_name = entry.get("hostname_override");
    let named_by = own_name.as_ref().unwrap_or(&address);
    let name = named_by.name()?.to_ascii_lowercase();
    let ip = written.parse::<IpAddr>().ok();
    let is_named_by_ip = ip.is_some() && name.parse().ok() == ip;
    if ip.is_none() && !is_host_name(written) {
        return address
            .fail(format!("{} is neither an IP address nor a host name", quote(written)));
    } else if let (false, Err(why)) = (is_named_by_ip, check_node_name(&name)) {
        return named_by.fail(why);
    }
    let address_id = ip.map_or_else(|| written.to_ascii_lowercase(), |it| it.to_string());
    for id in BTreeSet::from([&address_id, &name]) {
        if !draft.taken.insert(id.clone()) {
            address.refuse(format!("two nodes have the name or address {}", quote(id)));
        }
    }

    let name = Some(name).filter(|_| !is_named_by_ip);
    let mut node = Node { name, address: Some(written.into()), ..Node::default() };
    common::labels(entry, &mut node.settings);
    // Only the provider has a default.
    let unstated = (entry.spelling != Spelling::RkeFile).then_some(TaintEffect::NoSchedule);
    for (taint, view) in common::taints(entry, "taints", unstated) {
        match ROLE_TAINTS.contains(&taint.id().as_str()) {
            true => {
                view.note(format!("left out `{taint}`: RKE drops it too, as it belongs to a role"))
            }
            false => node.settings.set_taint(&taint),
        }
    }
    entry.leave(LOGIN_KEYS, NO_LOGIN);
    entry.leave("internal_address", "it becomes `--node-ip`, which is the installer's to set");
    entry.leave("nodeName node_name", "it plays no part in the node's name");
    Some((roles?, node))
}

fn roles(entry: &View) -> Option<BTreeSet<Role>> {
    let list = entry.require("role")?;
    if list.value.text().is_some() {
        list.text()?;
        return list.fail("it must be a list, such as `[worker]`");
    }
    let role = |view: &View| match view.name()? {
        "controlplane" => Some(Role::ControlPlane),
        "etcd" => Some(Role::Etcd),
        "worker" => Some(Role::Worker),
        other => view.fail(format!("{} is not `controlplane`, `etcd` or `worker`", quote(other))),
    };
    let roles: BTreeSet<_> = list.items().iter().map(role).collect::<Option<_>>()?;
    if roles.is_empty() { list.fail("it names no role") } else { Some(roles) }
}
