//! `drover patch`: the spec in force once more, with the versions that the nodes' repositories have.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_proto::credentials::Role;
use drover_proto::v1;
use drover_spec::Cluster;
use drover_spec::patch::Patches;

use super::intent::{Intent, Patching};
use super::scope;
use crate::error::Error;
use crate::state::Fleet;
use crate::term::Coordinator;
use crate::trust::caller::Caller;

impl Coordinator {
    pub(super) async fn intent_to_patch(
        &self,
        caller: &Caller,
        proposal: &v1::Proposal,
        request: &v1::PatchRequest,
    ) -> Result<Intent, Error> {
        if caller.role == Role::Planner {
            return Err(Error::Denied("a planner may not ask the nodes for their updates".into()));
        }
        let asked = scope::pools(&*self.fleet.read().await, caller, proposal)?.unwrap_or_default();
        let (mut chosen, warnings): (Patches, _) = match &*request.chosen {
            "" => {
                let found = self.find_updates(&asked, request.query.unwrap_or_default()).await?;
                (found.patches, found.warnings)
            }
            json => {
                let unreadable = |_| Error::Invalid("these are not the versions of a plan".into());
                (serde_json::from_str(json).map_err(unreadable)?, Vec::new())
            }
        };
        let fleet = self.fleet.read().await;
        let mut cluster = Cluster::clone(fleet.spec_to_patch(&asked)?);
        chosen.retain(|pool, _| {
            cluster.pool(pool).is_some() && (asked.is_empty() || asked.contains(pool))
        });
        for patch in chosen.values_mut() {
            patch.revision = fleet.rollout().revision + 1;
            patch.removals = request.removals.iter().cloned().collect();
            patch.check().map_err(|it| Error::Invalid(it.to_string()))?;
        }
        cluster.patches.extend(chosen.clone());
        Ok(Intent::Spec {
            sources: fleet.sources(fleet.revision_in_force()).await?,
            meaning: cluster.meaning(),
            cluster: Arc::new(cluster),
            copy_of: None,
            only: Some(BTreeSet::from_iter(chosen.keys().cloned())),
            ignores_windows: proposal.now,
            patching: Some(Patching { chosen, warnings }),
            ownership: None,
        })
    }
}

/// Those that a spec gets. Only a rollback of the very revision that brought a patch takes that back.
pub fn pinned(fleet: &Fleet, copy_of: Option<u64>) -> Patches {
    let in_force = fleet.revisions().get(&fleet.revision_in_force());
    let before = in_force.and_then(|it| it.replaced).filter(|it| Some(*it) == copy_of);
    let model = before.and_then(|it| fleet.revisions().get(&it)).or(in_force);
    model.map(|it| it.patches.clone()).unwrap_or_default()
}
