//! etcd's members, and the nodes that they are on.

use drover_engine::operation::Member;
use drover_proto::text::one_line;
use drover_proto::v1::cluster_errand::Task;
use drover_proto::v1::{self, Ping};

use crate::error::Error;
use crate::state::Fleet;
use crate::term::Coordinator;

pub async fn members(coordinator: &Coordinator, except: &str) -> Result<Vec<Member>, Error> {
    let (_, answer) = coordinator.ask_any(except, Task::ListMembers(Ping {})).await?;
    Ok(placed(&*coordinator.fleet.lock().await, answer.members, except))
}

pub fn member(wire: v1::Member, node: Option<String>) -> Member {
    let v1::Member { name, peer_url, healthy, learner } = wire;
    Member { name: one_line(&name), peer_url: one_line(&peer_url), node, healthy, learner }
}

pub fn on_wire(Member { name, peer_url, healthy, learner, .. }: Member) -> v1::Member {
    v1::Member { name, peer_url, healthy, learner }
}

/// The record of a dead machine may have a live one's address. So connected nodes are tried first, and then `subject`.
pub fn placed(fleet: &Fleet, members: Vec<v1::Member>, subject: &str) -> Vec<Member> {
    let mut all: Vec<_> = fleet.nodes().iter().collect();
    all.sort_by_key(|(name, node)| (!node.is_connected(), *name != subject));
    let nodes = || all.iter().map(|(name, node)| (*name, &node.record().facts.addresses[..]));
    let place = |wire: v1::Member| {
        let node = node_of(&wire, nodes()).cloned();
        member(wire, node)
    };
    members.into_iter().map(place).collect()
}

/// An adopted member may have another name than its node, and one that never started has none.
fn node_of<'a>(
    member: &v1::Member,
    mut nodes: impl Iterator<Item = (&'a String, &'a [String])> + Clone,
) -> Option<&'a String> {
    let host = host_of(&member.peer_url).unwrap_or_default();
    let by_name = nodes.clone().find(|(name, _)| **name == member.name);
    by_name.or_else(|| nodes.find(|(_, addresses)| addresses.contains(&host))).map(|it| it.0)
}

pub fn host_of(url: &str) -> Option<String> {
    Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_without_a_name_is_known_by_its_address() {
        let name = "a".to_owned();
        let addresses = ["10.0.0.1".into(), "fd00::1".into()];
        let is_known = |url: &str| {
            let member = v1::Member { peer_url: url.into(), ..Default::default() };
            node_of(&member, [(&name, &addresses[..])].into_iter()).is_some()
        };
        assert!(is_known("https://10.0.0.1:2380") && is_known("https://[fd00::1]:2380"));
        assert!(!is_known("https://10.0.0.11:2380"));
    }
}
