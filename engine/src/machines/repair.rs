//! Finds the nodes that have been ill for long enough to be repaired.

use std::collections::HashSet;
use std::time::Duration;

use crate::estate::{Estate, Illness, Treated};
use crate::operation::{Repair, Work};
use crate::planner::{NodeView, Stage, World};
use crate::time::Time;

/// A node that falls ill again within this time was not cured, and gets the next step.
const RELAPSE: Duration = Duration::from_hours(6);

#[derive(Debug, Default)]
pub struct Due {
    pub start: Vec<Work>,
    /// For each ill node that should have its turn and does not, a sentence that says why.
    pub held_back: Vec<String>,
    pub wake_at: Option<Time>,
}

/// `busy` are the nodes that any open operation is about, and `in_repair` those that are being repaired.
pub fn due(
    fleet: &World<'_>,
    estate: &Estate<'_>,
    busy: &HashSet<&str>,
    in_repair: &[&str],
) -> Due {
    let mut due = Due::default();
    let mut pools: Vec<_> = in_repair.iter().filter_map(|it| Some(fleet.node(it)?.pool)).collect();
    let mut doubts = vec![None; fleet.pools.len()];
    let mut ill: Vec<_> = estate.ill.iter().filter(|(name, _)| !busy.contains(*name)).collect();
    ill.sort_by_key(|(_, it)| it.since);
    for (name, illness) in ill {
        let Some(node) = fleet.node(name).filter(|it| !is_left_alone(it, illness)) else {
            continue;
        };
        let Some(policy) = estate.repair(node.pool) else { continue };
        let Some(turn) = estate.after(illness.since, policy.after) else { continue };
        let view = &fleet.pools[node.pool];
        // It was ill for being off, and needs its time to boot.
        let turn = illness.switched_on.map_or(turn, |it| turn.max(it + view.policy.reboot_timeout));
        if fleet.now < turn {
            due.wake_at = Some(due.wake_at.map_or(turn, |it| it.min(turn)));
            continue;
        }
        let is_full = pools.iter().filter(|it| **it == node.pool).count() >= view.budget;
        let obstacle = match illness.treated {
            Some(Treated::GivenUp) => Some(format!(
                "Drover has given up; mend it, or try again with `drover node resume {name}`"
            )),
            _ => doubts[node.pool].get_or_insert_with(|| estate.doubt(fleet, node.pool)).clone(),
        };
        let obstacle =
            obstacle.or_else(|| is_full.then(|| "other repairs use up the pool's budget".into()));
        if let Some(why) = obstacle {
            due.held_back.push(format!(
                "{name} is ill ({}), and is not being repaired: {why}",
                illness.what
            ));
            continue;
        }
        let tried = match illness.treated {
            Some(Treated::Cured { by, at }) if illness.since < at + RELAPSE => Some(by),
            _ => None,
        };
        pools.push(node.pool);
        due.start.push(Work::Repair(Repair::new(name, view.is_control_plane, tried)));
    }
    due
}

/// A job takes its own change back, unless the node has died in the middle of it.
fn is_left_alone(node: &NodeView<'_>, illness: &Illness) -> bool {
    let is_in_a_job = match node.state.stage() {
        Some(Stage::Rebooting { .. }) => true,
        stage => stage.is_some() && node.seen.report().is_some(),
    };
    illness.hands_off.is_some() || node.seen.is_with_others() || is_in_a_job
}
