//! Which nodes make the best canaries. And in which order the other nodes follow.

use std::cmp::Reverse;

use super::observed::{Assessment, Health};

impl Assessment {
    /// Lower goes first: a healthy node that can run the proof, with the riskiest change.
    pub(super) fn canary_rank(&self, health: Health) -> impl Ord + use<> {
        let risk = (self.class, !self.proof.is_empty(), self.soak);
        (health != Health::Healthy, self.no_pod.is_some(), Reverse(risk))
    }

    /// Whether a canary of its own kind must have tried the change before the rest go.
    pub(super) fn needs_own_canary(&self, health: Health) -> bool {
        !self.proof.is_empty() && health == Health::Healthy
    }

    /// Why this node cannot be the canary of its kind. A broken node can, or it could never be repaired.
    pub(super) fn unfit_as_canary(&self, health: Health) -> Option<String> {
        let why = self.no_pod.as_ref().filter(|_| health == Health::Healthy)?;
        Some(format!(
            "no node like this one can run the proof: {why}; or leave it out with `rollout.proof.skip: [pod]`"
        ))
    }
}

/// Zones go by name, and nodes without one go last.
pub(super) fn zone_rank(zone: &str) -> (bool, &str) {
    (zone.is_empty(), zone)
}
