//! What the operator wants the fleet to have.

use std::collections::BTreeSet;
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
        /// If set, the nodes of other pools stay as they are.
        only: Option<BTreeSet<String>>,
        ignores_windows: bool,
    },
    /// Undo the rollout that has not completed.
    TurnBack,
}

impl Intent {
    /// Whether it may change a node of this pool.
    pub fn reaches(&self, pool: Option<usize>) -> bool {
        match self {
            Intent::Spec { cluster, only: Some(only), .. } => {
                pool.is_some_and(|it| only.contains(&cluster.pools[it].name))
            }
            _ => true,
        }
    }

    pub fn ignores_windows(&self) -> bool {
        matches!(self, Intent::Spec { ignores_windows: true, .. })
    }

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
