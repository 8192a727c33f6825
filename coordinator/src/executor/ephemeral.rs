//! Pools whose machines come and go: removing the nodes that went, and saying when too few are left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_engine::planner::{KubeView, Management};
use drover_proto::now;
use drover_proto::text::error_chain;
use drover_spec::Digest;

use crate::state::DROVER;
use crate::state::batch::Batch;
use crate::state::node::Node;
use crate::term::Coordinator;

const INTERVAL: Duration = Duration::from_secs(2);
const GRACE: Duration = Duration::from_secs(30);
/// For a node whose Node this coordinator has never seen: it may be rebooting on its way to joining.
const GRACE_BEFORE_JOINING: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
enum Sighting {
    /// No agent, and the API says that there is no Node.
    Gone,
    MayBeThere,
}

#[derive(Clone, Copy, Default)]
struct Trail {
    gone_since: Option<Time>,
}

impl Trail {
    fn after(self, sighting: Sighting, now: Time) -> Trail {
        match sighting {
            Sighting::Gone => Trail { gone_since: self.gone_since.or(Some(now)) },
            Sighting::MayBeThere => Trail::default(),
        }
    }

    fn has_ended(self, had_node: bool, now: Time) -> bool {
        let grace = if had_node { GRACE } else { GRACE_BEFORE_JOINING };
        self.gone_since.is_some_and(|since| now.since(since) >= grace)
    }
}

fn sight(node: &Node) -> Sighting {
    let hands_off = node.goal().maintenance || node.record().management == Management::Held;
    match node.seen().cluster {
        KubeView::Missing if !node.is_connected() && !hands_off => Sighting::Gone,
        _ => Sighting::MayBeThere,
    }
}

pub async fn run(coordinator: Arc<Coordinator>) {
    // By key, so that a new machine with an old name starts a new trail.
    let mut trails = HashMap::<Digest, Trail>::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let mut fleet = coordinator.fleet.lock().await;
        let before = std::mem::take(&mut trails);
        let now = now();
        let mut batch = Batch::default();
        let pools = fleet.governing_spec().map_or(&[][..], |spec| &spec.pools);
        for (name, node) in fleet.nodes() {
            let is_ephemeral =
                node.goal().pool.and_then(|pool| pools.get(pool)).is_some_and(|it| it.ephemeral);
            // One that Drover made must be destroyed, not forgotten.
            if !is_ephemeral || fleet.made().contains_key(name) {
                continue;
            }
            let trail = before.get(&node.record().key).copied().unwrap_or_default();
            let trail = trail.after(sight(node), now);
            trails.insert(node.record().key, trail);
            if trail.has_ended(node.seen().had_node(), now) {
                batch.note(DROVER, name, "removed: it is ephemeral, disconnected and has no Node");
                // Such names come without end, so only one with claims leaves a record.
                match node.record().claims.is_empty() {
                    true => batch.nodes.push((name.clone(), None)),
                    false => fleet.remove(name, &mut batch),
                }
                fleet.keep_installed(name, &mut batch);
            }
        }
        if !batch.nodes.is_empty() {
            if let Err(error) = fleet.commit(batch).await {
                log::warn!("cannot remove the nodes that are gone: {}", error_chain(&error));
            }
            coordinator.wake.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Sighting::{Gone, MayBeThere};
    use super::*;

    fn ends(had_node: bool, sightings: &[(i64, Sighting)]) -> bool {
        let mut trail = Trail::default();
        sightings.iter().any(|(second, sighting)| {
            trail = trail.after(*sighting, Time(second * 1000));
            trail.has_ended(had_node, Time(second * 1000))
        })
    }

    #[test]
    fn a_node_goes_only_after_an_unbroken_absence() {
        assert!(ends(true, &[(0, MayBeThere), (1, Gone), (31, Gone)]));
        assert!(!ends(true, &[(0, MayBeThere), (1, Gone), (30, Gone)]));
        assert!(!ends(
            true,
            &[(0, MayBeThere), (1, Gone), (2, MayBeThere), (9000, MayBeThere), (9001, Gone)]
        ));
    }

    #[test]
    fn a_node_that_has_not_joined_gets_an_hour() {
        assert!(!ends(false, &[(0, MayBeThere), (1, Gone), (3600, Gone)]));
        assert!(ends(false, &[(0, MayBeThere), (1, Gone), (3601, Gone)]));
    }
}
