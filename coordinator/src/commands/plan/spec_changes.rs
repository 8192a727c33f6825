//! What a plan changes besides the nodes' settings, and the rollout that it supersedes.

use std::collections::{BTreeMap, HashSet};

use drover_proto::v1;
use drover_spec::outline::{Difference, differences};
use drover_spec::{Cluster, Placement, diff};

use super::aims::Aim;
use crate::state::Fleet;

pub fn describe(fleet: &Fleet, spec: &Cluster, aims: &[Aim], plan: &mut v1::Plan) {
    let in_force = fleet.specs().get(&fleet.revision_in_force()).map(|it| &**it);
    for it in [differences(in_force, spec), of_empty_pools(in_force, spec, aims)].concat() {
        let change = v1::Change { setting: it.key, old: it.old, new: it.new, ..Default::default() };
        plan.spec_changes.push(change);
    }
    let mut before = in_force.map(listed).unwrap_or_default();
    let mut after = listed(spec);
    // An enrolled node may be in its pool by a `match`, and not by a list.
    for (aim, (name, node)) in aims.iter().zip(fleet.nodes()) {
        let identity = node.record().identity(name);
        let was = in_force.and_then(|it| it.pools.get(it.place(&identity).ok()??.pool));
        let was = was.map(|pool| &*pool.name);
        let is = aim.at.map(|at| &*spec.pools[at.pool].name);
        if was != is || before.contains_key(name) || after.contains_key(name) {
            before.extend(was.map(|pool| (name.clone(), pool)));
            after.extend(is.map(|pool| (name.clone(), pool)));
        }
        if spec.maintenance.covers(&identity) && !node.goal().maintenance {
            plan.entering_maintenance.push(name.clone());
        }
    }
    let mut names: Vec<_> = before.keys().chain(after.keys()).collect();
    names.sort();
    names.dedup();
    for name in names.into_iter().filter(|it| before.get(*it) != after.get(*it)) {
        let pool = |of: &BTreeMap<String, &str>| of.get(name).map(ToString::to_string);
        plan.moves.push(v1::Move { node: name.clone(), from: pool(&before), to: pool(&after) });
    }
    let open =
        fleet.revisions().get(&fleet.rollout().revision).filter(|_| fleet.rollout().is_open());
    plan.supersedes = open.map(|it| it.view());
}

/// No node's change shows these, and the next machine that enrolls gets them.
fn of_empty_pools(old: Option<&Cluster>, new: &Cluster, aims: &[Aim]) -> Vec<Difference> {
    let settings = |spec: &Cluster, name: &str| {
        let pool = spec.pools.iter().position(|it| it.name == name)?;
        Some(spec.config(Placement { pool, listed: None }))
    };
    let occupied: HashSet<_> = aims.iter().filter_map(|aim| Some(aim.at?.pool)).collect();
    let mut found = Vec::new();
    for (_, pool) in new.pools.iter().enumerate().filter(|(index, _)| !occupied.contains(index)) {
        let before = old.and_then(|it| settings(it, &pool.name)).unwrap_or_default();
        for change in diff(&before, &settings(new, &pool.name).unwrap_or_default()) {
            let key = format!("pools.{}.{}", pool.name, change.setting);
            found.push(Difference { key, old: change.old, new: change.new });
        }
    }
    found
}

fn listed(spec: &Cluster) -> BTreeMap<String, &str> {
    let pools = spec.pools.iter();
    pools.flat_map(|pool| pool.nodes.iter().map(|node| (node.id(), &*pool.name))).collect()
}
