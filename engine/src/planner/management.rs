//! Whether a node follows the spec, and so what it should have.

use drover_spec::{Cluster, NodeConfig, Pool};
use serde::{Deserialize, Serialize};

use super::state::Rollout;
use crate::message::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Management {
    /// Left as it is until an apply lists it.
    Waiting,
    /// It follows revisions from `since` on. A rollback to before that gives it back what it `had`.
    Managed { since: u64, had: Version },
    /// It gives up Drover's settings, and stays so until an apply lists it.
    Released,
    /// The record is from a backup. Not even its cordon is touched until an admin applies a spec.
    Held,
}

impl Management {
    /// What the node should have, or `None` if it keeps what it has. `goal` is the revision that
    /// nodes follow, if any, and `resolved` is what that revision's spec gives this node.
    pub fn want(self, goal: Option<u64>, resolved: Option<Version>) -> Option<Version> {
        match self {
            Management::Waiting | Management::Held => None,
            Management::Released => {
                Some(Version { revision: 0, config: NodeConfig::default().digest() })
            }
            Management::Managed { since, had } if goal? < since.max(1) => Some(had),
            Management::Managed { .. } => resolved,
        }
    }
}

/// What one node should have now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Goal {
    /// An index into the governing spec's pools.
    pub pool: Option<usize>,
    /// What the spec says, whether or not the node follows it yet.
    pub resolved: Option<Version>,
    pub want: Option<Version>,
    pub maintenance: bool,
}

impl Goal {
    /// `is_to_be_empty`: the newest spec lists the node for maintenance, or an operation keeps it drained. A rollback
    /// does not change that, since it must not put a machine back to work under a technician.
    pub fn of(
        management: Management,
        rollout: &Rollout,
        pool: Option<(usize, &str)>,
        resolved: Option<Version>,
        is_to_be_empty: bool,
    ) -> Goal {
        let is_free = pool.is_some_and(|(_, name)| !rollout.binds(name));
        let goal = rollout.goal().or(is_free.then_some(rollout.revision));
        let pool = pool.map(|it| it.0);
        let want = management.want(goal, resolved);
        Goal { pool, resolved, want, maintenance: is_to_be_empty && management != Management::Held }
    }

    pub fn pool_in<'a>(&self, spec: Option<&'a Cluster>) -> Option<&'a Pool> {
        spec?.pools.get(self.pool?)
    }
}
