//! Asks the planner for its canaries and its order.

use drover_engine::planner::{Foreseen, NodeView, PoolView, Rollout, foresee};
use drover_proto::now;
use drover_spec::Cluster;

use super::aims::Aim;
use super::intent::Intent;
use super::rows::Row;
use crate::state::Fleet;
use crate::state::node::Node;
use crate::state::world::{is_stacked, pool_view};

/// `rows` has an entry for each aim, and those are in the fleet's order.
pub fn in_planners_order(
    fleet: &Fleet,
    intent: &Intent,
    spec: Option<&Cluster>,
    aims: &[Aim],
    mut rows: Vec<Option<Row>>,
) -> Vec<Row> {
    let pools = spec.map_or(&[][..], |it| &it.pools);
    let mut members = vec![Vec::new(); pools.len()];
    for (index, aim) in aims.iter().enumerate() {
        if let Some(at) = aim.at {
            members[at.pool].push(index);
        }
    }
    let nodes: Vec<_> = fleet.nodes().values().collect();
    let mut ordered = Vec::with_capacity(rows.iter().flatten().count());
    for (pool, members) in pools.iter().zip(members) {
        if members.iter().all(|index| rows[*index].is_none()) {
            continue;
        }
        let view = pool_view(pool, &pool.rollout, members.len(), is_stacked(spec));
        let of_pool: Vec<_> =
            members.iter().map(|&at| (&aims[at], nodes[at], rows[at].as_ref())).collect();
        for foreseen in foresee_pool(fleet, intent, spec, &view, &of_pool) {
            let Some(mut row) = rows[members[foreseen.node]].take() else { continue };
            row.node.canary = foreseen.is_canary;
            row.node.problems.extend(foreseen.refusal);
            ordered.push(row);
        }
    }
    // Those that no pool has.
    ordered.extend(rows.into_iter().flatten());
    ordered
}

fn foresee_pool(
    fleet: &Fleet,
    intent: &Intent,
    spec: Option<&Cluster>,
    pool: &PoolView<'_>,
    members: &[(&Aim, &Node, Option<&Row>)],
) -> Vec<Foreseen> {
    let assessed = |(_, node, row): &(&Aim, &Node, Option<&Row>)| {
        let mut seen = node.seen().clone();
        seen.assessment = row.map(|it| it.assessment.clone());
        seen
    };
    let seen: Vec<_> = members.iter().map(assessed).collect();
    let mut nodes = Vec::with_capacity(members.len());
    for ((aim, node, row), seen) in members.iter().zip(&seen) {
        let record = node.record();
        let is_listed = spec.is_some_and(|it| it.maintenance.covers(&record.identity(&aim.name)));
        nodes.push(NodeView {
            name: &aim.name,
            pool: 0,
            zone: row.map_or("", |it| &it.node.zone),
            want: aim.want,
            maintenance: is_listed || fleet.keeps_drained(&aim.name, node),
            paused: false,
            state: &record.state,
            seen,
        });
    }
    let mut rollout = fleet.rollout().clone();
    match intent {
        Intent::Spec { .. } => {
            rollout = Rollout::start(rollout.revision + 1, rollout.last_completed(), now())
        }
        Intent::TurnBack => rollout.turn_back(String::new(), false, now()),
    }
    foresee(&rollout, pool, &nodes)
}
