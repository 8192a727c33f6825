//! How far one apply reaches: the pools that were asked for, and no further than the caller's own.

use std::collections::{BTreeMap, BTreeSet};

use drover_engine::planner::RolloutState;
use drover_proto::v1;

use super::intent::Intent;
use crate::error::Error;
use crate::state::Fleet;
use crate::state::reach::beyond;
use crate::trust::caller::Caller;

/// `None` for all.
pub fn pools(
    fleet: &Fleet,
    caller: &Caller,
    proposal: &v1::Proposal,
) -> Result<Option<BTreeSet<String>>, Error> {
    let asked: BTreeSet<_> = proposal.pools.iter().cloned().collect();
    if let Some(own) = caller.pools()
        && let Some(other) = asked.difference(own).next()
    {
        return Err(beyond(own, &format!("{other} is another pool")));
    }
    if !asked.is_empty() {
        return Ok(Some(asked));
    }
    // Taking back what some pools got must not give the others a revision that they never had.
    let undone = fleet
        .revisions()
        .get(&fleet.rollout().revision)
        .filter(|_| proposal.rollback && proposal.revision == 0);
    Ok(caller.pools().or(undone.and_then(|it| it.only.as_ref())).cloned())
}

/// An operator's apply brings a new version only of the secrets that no other pool has.
pub fn secret_versions(fleet: &Fleet, caller: &Caller) -> BTreeMap<String, u64> {
    let mut newest = fleet.newest_secrets();
    let (Some(pools), Some(base)) =
        (caller.pools(), fleet.specs().get(&fleet.rollout().last_completed()))
    else {
        return newest;
    };
    let own = base.own_secrets(pools);
    newest.retain(|name, _| own.contains(name));
    base.secrets().clone().into_iter().chain(newest).collect()
}

pub fn authorize(fleet: &Fleet, caller: &Caller, intent: &Intent) -> Result<(), Error> {
    let Some(pools) = caller.pools() else { return Ok(()) };
    // An apply takes the place of a rollout that has not ended.
    if fleet.rollout().state != RolloutState::Done || matches!(intent, Intent::TurnBack) {
        fleet.check_rollout_for(caller)?;
    }
    let Intent::Spec { cluster, .. } = intent else { return Ok(()) };
    fleet.check_spec_for(caller, cluster)?;
    let mut members = fleet
        .nodes()
        .iter()
        .filter(|(_, node)| fleet.pool_of(node).is_some_and(|it| pools.contains(&it.name)));
    members.try_for_each(|(name, _)| fleet.node_for(caller, name).map(drop))
}
