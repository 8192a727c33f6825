//! Pools whose machines come and go: removing the nodes that went, and saying when too few are left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_engine::planner::{Cluster, Management};
use drover_proto::now;
use drover_proto::text::error_chain;
use drover_spec::Digest;

use crate::Coordinator;
use crate::fleet::{Batch, DROVER, Fleet, Node};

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
    let hands_off = node.goal.maintenance || node.record.management == Management::Held;
    match node.seen.cluster {
        Cluster::Missing if node.session.is_none() && !hands_off => Sighting::Gone,
        _ => Sighting::MayBeThere,
    }
}

pub async fn run(coordinator: Arc<Coordinator>) {
    // By key, so that a new machine with an old name starts a new trail.
    let mut trails = HashMap::<Digest, Trail>::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let mut fleet = coordinator.fleet.lock().await;
        let (before, now, mut batch) = (std::mem::take(&mut trails), now(), Batch::default());
        let pools = fleet.governing_spec().map_or(&[][..], |spec| &spec.pools);
        for (name, node) in &fleet.nodes {
            if !node.goal.pool.and_then(|pool| pools.get(pool)).is_some_and(|it| it.ephemeral) {
                continue;
            }
            let trail = before.get(&node.record.key).copied().unwrap_or_default();
            let trail = trail.after(sight(node), now);
            trails.insert(node.record.key, trail);
            if trail.has_ended(node.had_node, now) {
                batch.note(DROVER, name, "removed: it is ephemeral, disconnected and has no Node");
                // Such names come without end, so only one with claims leaves a record.
                match node.record.claims.is_empty() {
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

impl Fleet {
    /// A warning for each pool with fewer connected nodes than its `size`.
    pub fn short_pools(&self) -> Vec<String> {
        let pools = self.governing_spec().map_or(&[][..], |spec| &spec.pools);
        if pools.iter().all(|pool| pool.size.is_none()) {
            return Vec::new();
        }
        let mut counts = vec![(0, 0); pools.len()];
        for node in self.nodes.values() {
            if let Some((enrolled, connected)) = node.goal.pool.and_then(|it| counts.get_mut(it)) {
                *enrolled += 1;
                *connected += usize::from(node.session.is_some());
            }
        }
        let short = pools.iter().zip(counts).filter_map(|(pool, (enrolled, connected))| {
            let (name, size) = (&pool.name, pool.size.filter(|size| connected < *size)?);
            Some(format!(
                "pool {name} is short of its size of {size}: {enrolled} enrolled, {connected} connected"
            ))
        });
        short.collect()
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
