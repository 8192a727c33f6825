//! What the operator wants the fleet to have.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_spec::owners::{Owner, Owners};
use drover_spec::patch::Patches;
use drover_spec::{Cluster, Digest, Source};

use crate::error::Error;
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
        /// It is the spec in force, and only its patches are new. So it adopts no node and chooses no disk.
        patching: Option<Patching>,
        /// `None` leaves the owners as they are.
        ownership: Option<Box<Ownership>>,
    },
    /// Undo the rollout that has not completed.
    TurnBack,
}

pub struct Ownership {
    pub before: Owners,
    pub owners: Owners,
    pub warnings: Vec<String>,
}

pub struct Patching {
    pub chosen: Patches,
    pub warnings: Vec<String>,
}

impl Intent {
    /// `None` if they stay. A claim may have changed during the plan, since that makes no revision.
    pub fn new_owners(&self, fleet: &Fleet) -> Result<Option<Owners>, Error> {
        let Intent::Spec { ownership: Some(it), .. } = self else { return Ok(None) };
        let now = &fleet.cluster_record().owners;
        let mut owners = it.owners.clone();
        for (name, owner) in now.iter().filter(|(name, owner)| it.before.get(*name) != Some(owner))
        {
            if *owner != Owner::Released {
                return Err(Error::Refused(format!(
                    "pool {name} has just got another owner; plan again"
                )));
            } else if owners.get(name) == it.before.get(name) {
                owners.insert(name.clone(), Owner::Released);
            }
        }
        Ok((owners != *now).then_some(owners))
    }

    pub fn patching(&self) -> Option<&Patching> {
        if let Intent::Spec { patching, .. } = self { patching.as_ref() } else { None }
    }

    /// Someone has written or chosen a spec.
    pub fn brings_a_spec(&self) -> bool {
        matches!(self, Intent::Spec { patching: None, .. })
    }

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
