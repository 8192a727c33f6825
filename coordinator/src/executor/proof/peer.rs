//! The second pod, on another node: the far end for `network`, and a witness of what works elsewhere.

use std::time::Duration;

use drover_engine::planner::Health;
use drover_spec::Digest;

use super::pod::{ProofPod, Start};
use crate::kubernetes::{CONTROL_PLANE_LABEL, Kubernetes};
use crate::state::Fleet;
use crate::state::node::Node;
use crate::term::Coordinator;

const START_PATIENCE: Duration = Duration::from_secs(20);
/// So many nodes are tried in a row.
const MOST_TRIED: usize = 3;

#[derive(Default)]
pub(super) struct Peer {
    pub pod: Option<ProofPod>,
    /// The fault in the last try may have been this pod's.
    pub is_suspect: bool,
    tried: Vec<String>,
}

impl Peer {
    /// Starts one if there is none, or if it is suspect. The old one stays until another runs.
    pub async fn ensure(&mut self, coordinator: &Coordinator, kubernetes: &Kubernetes, node: &str) {
        if self.pod.is_some() && !std::mem::take(&mut self.is_suspect) {
            return;
        }
        if self.pod.is_none() {
            self.tried.clear();
        }
        while self.tried.len() < MOST_TRIED {
            let Some(other) = choose(&*coordinator.fleet.lock().await, node, &self.tried) else {
                return;
            };
            let started = ProofPod::start(coordinator, kubernetes, &other, START_PATIENCE).await;
            self.tried.push(other);
            if let Ok(Start::Running(pod)) = started {
                self.pod = Some(*pod);
                return;
            }
        }
    }
}

/// The healthy nodes that are not being changed, and whose agents can help.
pub(super) fn others<'a>(
    fleet: &'a Fleet,
    node: &'a str,
) -> impl Iterator<Item = (&'a String, &'a Node)> {
    fleet.nodes().iter().filter(move |(name, other)| {
        *name != node
            && other.has_current_agent()
            && other.seen().health() == Health::Healthy
            && other.record().state.job().is_none()
            && !other.goal().maintenance
    })
}

/// A worker if there is one, and not the same one for every node.
fn choose(fleet: &Fleet, node: &str, tried: &[String]) -> Option<String> {
    let cache = fleet.cluster()?;
    let usable =
        others(fleet, node).filter(|(name, _)| !tried.contains(name) && cache.has_room(name));
    let rank = |(name, _): &(&String, &Node)| {
        let is_control =
            cache.node(name).is_some_and(|it| it.labels.contains_key(CONTROL_PLANE_LABEL));
        (is_control, Digest::of(format!("{node} {name}").as_bytes()))
    };
    usable.min_by_key(rank).map(|(name, _)| name.clone())
}
