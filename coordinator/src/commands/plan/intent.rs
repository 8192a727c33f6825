//! What the operator wants the fleet to have.

use std::sync::Arc;

use drover_spec::{Cluster, Digest, Source};

use crate::state::Fleet;
use crate::state::goal::Resolver;

pub enum Intent {
    Spec {
        sources: Vec<Source>,
        cluster: Arc<Cluster>,
        meaning: Digest,
        copy_of: Option<u64>,
    },
    /// Undo the rollout that has not completed.
    TurnBack,
}

impl Intent {
    pub fn resolver(&self, fleet: &Fleet) -> Resolver {
        match self {
            Intent::Spec { cluster, .. } => {
                let mut resolver =
                    Resolver::new(fleet.rollout().revision + 1, Some(cluster.clone()));
                resolver.disks_of = fleet.revision_in_force();
                resolver
            }
            Intent::TurnBack => fleet.resolver(fleet.rollout().fallback),
        }
    }
}
