//! What the operator should know about nodes, whether or not they change.

use std::collections::HashSet;

use drover_engine::planner::Skip;
use drover_proto::text::some_of;
use drover_proto::v1;
use drover_spec::{Cluster, Placement};

use super::aims::Aim;
use super::rows::Departures;
use crate::kubernetes::{CONTROL_PLANE_LABEL, WITHOUT_ACCESS};
use crate::state::Fleet;
use crate::state::goal::policy_of;

pub fn describe_fleet(fleet: &Fleet, spec: &Cluster, aims: &[Aim], plan: &mut v1::Plan) {
    let found: HashSet<_> = aims.iter().filter_map(|aim| aim.at).collect();
    for (index, pool) in spec.pools.iter().enumerate() {
        let absent = pool.nodes.iter().enumerate().filter(|(listed, _)| {
            !found.contains(&Placement { pool: index, listed: Some(*listed) })
        });
        let takes_servers = pool.machines.as_ref().is_some_and(|it| it.recipe.takes_servers());
        plan.never_enrolled.extend(absent.filter(|_| !takes_servers).map(|(_, node)| node.id()));
    }
    for (aim, (name, node)) in aims.iter().zip(fleet.nodes()) {
        let identity = node.record().identity(name);
        plan.offline.extend((!node.is_connected()).then(|| name.clone()));
        match (aim.at.and_then(|at| spec.pools.get(at.pool)), spec.place(&identity)) {
            (_, Err(error)) => plan.refusals.push(error.to_string()),
            (None, _) => plan.unassigned.push(name.clone()),
            (Some(pool), _) if pool.is_control_plane() => plan.warnings.extend((aim.adopted && !node.record().named_by_token).then(|| {
                format!("{name} enrolled with a token that was not bound to its name; be sure that it is your control plane")
            })),
            (Some(pool), _) => {
                let info = fleet.cluster().and_then(|cache| cache.node(name));
                plan.warnings.extend(info.filter(|info| info.labels.contains_key(CONTROL_PLANE_LABEL)).map(|_| {
                    format!("{name} is a control-plane Node, and pool {} lacks that role; it will not go first or alone", pool.name)
                }));
            }
        }
        plan.warnings.extend(node.record().seeded_from.filter(|_| aim.adopted).map(|address| {
            format!("{name} came by network boot, from {address}, and gets its secrets with this apply; be sure that it is your machine")
        }));
        if aim.change().is_some() && node.is_held() {
            plan.warnings.push(format!("{name} is held, and changes only after that"));
        } else if let Some(tool) = node.seen().taken_by().filter(|_| aim.change().is_some()) {
            plan.warnings.push(format!("{name} is taken by {tool}, and changes only after that"));
        }
        let is_to_be_empty = spec.maintenance.covers(&identity) || fleet.keeps_drained(name, node);
        match (node.goal().maintenance, is_to_be_empty) {
            (false, true) => plan.warnings.push(entering_maintenance(fleet, spec, aim)),
            (true, false) => plan
                .warnings
                .push(format!("{name} leaves maintenance, and is uncordoned once it is healthy")),
            (true, true) if aim.change().is_some() => {
                plan.warnings.push(format!("{name} changes only after its maintenance"))
            }
            _ if aim.change().is_some() && node.record().state.skip == Some(Skip::UntilBack) => {
                plan.warnings.push(format!("{name} is skipped, and catches up when it is back"));
            }
            _ => {}
        }
    }
    let names = spec.maintenance.names.iter().filter(|name| !fleet.nodes().contains_key(*name));
    plan.warnings
        .extend(names.map(|name| format!("{name} is listed for maintenance, and is not enrolled")));
    if fleet.cluster().is_none() {
        plan.warnings.push(WITHOUT_ACCESS.into());
    }
}

fn entering_maintenance(fleet: &Fleet, spec: &Cluster, aim: &Aim) -> String {
    let policy = policy_of(Some(spec), aim.at.map(|at| at.pool));
    let pods = fleet.cluster().map(|cache| cache.pods(&aim.name)).unwrap_or_default();
    let departures = Departures::of(&pods, &policy.drain);
    let blockers: Vec<_> =
        departures.evicted.iter().filter_map(|pod| pod.blocks_drain(&policy.drain)).collect();
    let v1::NodePlan { evictions, awaited_pods, .. } = departures.describe();
    let parts = match blockers.is_empty() {
        true => vec![(" and drained of", evictions), (", and waits for the end of", awaited_pods)],
        false => vec![(", but not drained:", blockers)],
    };
    let parts = parts.iter().filter(|(_, names)| !names.is_empty());
    let detail: String =
        parts.map(|(words, names)| format!("{words} {}", some_of(names, 5))).collect();
    format!("{} enters maintenance: it is cordoned{detail}", aim.name)
}
