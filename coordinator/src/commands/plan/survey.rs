//! Works out what an intent means for every node, from the fleet alone.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use drover_engine::message::Version;
use drover_proto::phase::RolloutPhase;
use drover_proto::v1;
use drover_spec::{ChosenDisk, Digest, Gate, Pool, Rule};

use super::aims::{
    Aim, aims, choose_disks, chosen_twice, disks_after, governing, left_in_mid_trial,
};
use super::intent::Intent;
use super::remarks::describe_fleet;
use super::rows::{Pods, Row, outage, pool_plan, row};
use super::{file_diffs, machines, order, spec_changes};
use crate::state::Fleet;
use crate::state::session::Answer;

const MOST_PACKAGE_LINES: usize = 20_000;

pub struct Survey {
    pub plan: v1::Plan,
    /// For each of the plan's nodes, the pods that its drain would evict.
    pub evictions: Vec<Pods>,
    /// Those of the plan's refusals that an earlier rollout's end may lift.
    pub passing_refusals: Vec<String>,
    pub needs_proof_pod: bool,
    pub upgrades: bool,
    pub machines: machines::Checked,
    /// Nodes that start to follow the spec with this revision.
    pub adopted: HashSet<String>,
    /// The nodes of pools that are left out, with what they keep where that is not what the spec says.
    pub left_out: HashMap<String, Option<Version>>,
    /// Of the nodes that have any.
    pub disks: HashMap<String, Vec<ChosenDisk>>,
}

pub(super) fn ask_agents(
    fleet: &mut Fleet,
    intent: &Intent,
    reuse: Duration,
) -> HashMap<String, Answer> {
    fleet.forget_planned_configs();
    let aims = aims(fleet, intent);
    let mut answers = HashMap::with_capacity(aims.len());
    let choosing: HashSet<_> = aims.iter().filter(|it| it.may_choose).map(|it| &*it.name).collect();
    fleet.tell_reservations(|_, name, _| choosing.contains(name));
    let asked = |aim: &Aim| {
        let to = aim.change().or(aim.want.filter(|_| aim.may_choose))?.config;
        Some((to, fleet.config(to)))
    };
    let asked: Vec<_> = aims.iter().map(asked).collect();
    for ((aim, asked), (_, node)) in aims.into_iter().zip(asked).zip(fleet.nodes_mut()) {
        if let Some((to, config)) = asked
            && let Some(session) = node.session_mut()
        {
            answers.insert(aim.name, session.check(to, &config, reuse));
        }
    }
    answers
}

pub(super) fn take(
    fleet: &mut Fleet,
    intent: &Intent,
    answers: &HashMap<String, Answer>,
    checked: machines::Checked,
    retry: bool,
) -> Survey {
    let mut aims = aims(fleet, intent);
    let other_disks = choose_disks(fleet, &mut aims, answers);
    let (fleet, spec) = (&*fleet, governing(fleet, intent));
    let pools = spec.as_ref().map_or(&[][..], |spec| &spec.pools);
    let nodes = aims.iter().zip(fleet.nodes().values());
    let rows = nodes.map(|(aim, node)| row(fleet, aim, node, pools, answers)).collect();
    let mut rows = order::in_planners_order(fleet, intent, spec.as_deref(), &aims, rows);
    file_diffs::add(fleet, &mut rows);
    add_packages(&mut rows, answers);
    let mut plan = v1::Plan { base_revision: fleet.rollout().revision, ..v1::Plan::default() };
    let named = fleet.cluster_name().or(spec.as_ref().map(|it| &*it.name));
    plan.cluster = named.unwrap_or_default().into();
    let mut sizes = vec![0; pools.len()];
    aims.iter().filter_map(|aim| aim.at).for_each(|at| sizes[at.pool] += 1);
    for rows in rows.chunk_by(|a, b| a.pool == b.pool) {
        if let Some((pool, size)) = pools.get(rows[0].pool).zip(sizes.get(rows[0].pool)) {
            plan.pools.push(pool_plan(fleet, pool, *size, rows, intent));
        }
    }
    if let Some(spec) = &spec {
        describe_fleet(fleet, spec, &aims, &mut plan);
    }
    for aim in aims.iter().filter(|aim| aim.may_choose && aim.change().is_none()) {
        let checked = answers.get(&aim.name).and_then(|answer| answer.borrow().clone());
        let remarks = checked.iter().flat_map(|it| it.problems.iter().chain(&it.notes));
        plan.warnings.extend(remarks.map(|remark| format!("{}: {remark}", aim.name)));
    }
    plan.refusals.extend(chosen_twice(fleet, &aims));
    let mut passing_refusals = Vec::from_iter(left_in_mid_trial(fleet, &aims));
    plan.warnings.extend(spec.as_ref().and_then(|it| outage(fleet, it, &aims, &rows)));
    let is_fetching = |it: &Answer| it.borrow().as_ref().is_some_and(|it| it.is_fetching);
    plan.fetching = answers.iter().filter(|it| is_fetching(it.1)).map(|it| it.0.clone()).collect();
    plan.fetching.sort();
    plan.refusals.extend((!plan.fetching.is_empty()).then(|| {
        let names = drover_proto::text::some_of(&plan.fetching, 3);
        format!(
            "what {names} would install is not tried yet, since it is still fetching that; plan again"
        )
    }));
    let adopted: HashSet<_> =
        aims.iter().filter(|aim| aim.adopted).map(|aim| aim.name.clone()).collect();
    plan.has_changes = other_disks || has_changes(fleet, intent, &rows, &adopted);
    let in_force = fleet.revisions().get(&fleet.revision_in_force());
    plan.is_in_force = matches!(intent, Intent::Spec { meaning, .. } if in_force.is_some_and(|it| it.meaning == *meaning));
    if let Some(patching) = intent.patching() {
        plan.has_changes = !patching.chosen.is_empty();
        plan.chosen = serde_json::json!(patching.chosen).to_string();
        plan.warnings.extend_from_slice(&patching.warnings);
    }
    if plan.has_changes {
        plan.refusals.extend(refusals(fleet, intent, retry));
        passing_refusals.extend(beside_the_pools(fleet, intent));
        if let Intent::Spec { cluster, .. } = intent {
            spec_changes::describe(fleet, cluster, &aims, &mut plan);
        }
        if intent.brings_a_spec() {
            machines::describe(fleet, intent, &checked, &mut plan);
        }
    }
    plan.refusals.extend_from_slice(&passing_refusals);
    plan.adopts_nodes = !adopted.is_empty();
    plan.digest = digest(intent, &plan, &rows).to_string();
    let stale = fleet.cluster().and_then(|it| it.surroundings.error.as_ref());
    plan.warnings.extend(
        stale
            .filter(|_| !rows.is_empty())
            .map(|why| format!("DaemonSets are not considered: {why}")),
    );
    let needs_proof_pod = rows.iter().any(|row| row.impact.proof.needs_pod());
    let upgrades = rows.iter().any(|row| row.impact.rules.contains(&Rule::Upgrade));
    let (nodes, evictions) = rows.into_iter().map(|row| (row.node, row.evictions)).unzip();
    plan.nodes = nodes;
    let left_out = aims.iter().filter(|aim| !intent.reaches(aim.at.map(|it| it.pool)));
    let left_out = left_out.map(|aim| (aim.name.clone(), aim.keeps)).collect();
    plan.deferred = aims.iter().filter(|it| it.keeps.is_some()).map(|it| it.name.clone()).collect();
    if intent.ignores_windows() {
        plan.warnings.push("with --now, it does not wait for a rollout window".into());
    }
    Survey {
        plan,
        evictions,
        passing_refusals,
        needs_proof_pod,
        upgrades,
        machines: checked,
        adopted,
        left_out,
        disks: disks_after(fleet, &aims),
    }
}

/// A plan for a large fleet must still fit into a message. Then a list that many nodes share is shown once.
fn add_packages(rows: &mut [Row], answers: &HashMap<String, Answer>) {
    let (mut room, mut shown) = (MOST_PACKAGE_LINES, HashMap::new());
    for Row { node, .. } in rows {
        let Some(checked) = answers.get(&node.name).and_then(|it| it.borrow().clone()) else {
            continue;
        };
        if checked.packages.is_empty() {
            continue;
        }
        let first = shown.entry(checked.packages.clone()).or_insert_with(|| node.name.clone());
        if *first != node.name && checked.packages.len() > room {
            node.notes.push(format!("its packages change as those of {first} do"));
            continue;
        }
        room = room.saturating_sub(checked.packages.len());
        node.changes.extend(checked.packages.iter().map(|it| v1::Change {
            setting: format!("packages.{}", it.name),
            old: it.old.clone(),
            new: it.new.clone(),
            disruption: node.disruption.clone(),
            ..v1::Change::default()
        }));
    }
}

fn digest(intent: &Intent, plan: &v1::Plan, rows: &[Row]) -> Digest {
    let what = match intent {
        Intent::Spec { meaning, ignores_windows: true, .. } => format!("{meaning} now"),
        Intent::Spec { meaning, .. } => meaning.to_string(),
        Intent::TurnBack => "back".to_owned(),
    };
    let changed = rows
        .iter()
        .map(|row| format!("{} {} {}\n", row.node.name, row.assessment.to, row.worst_class));
    let drained = plan.entering_maintenance.iter().map(|name| format!("{name} maintenance\n"));
    let destroyed = plan.destroys.iter().map(|name| format!("{name} destroyed\n"));
    // By name, so that a node which goes offline between a plan and its apply makes no other plan of it.
    let mut lines: Vec<_> = changed.chain(drained).chain(destroyed).collect();
    lines.sort();
    let nodes = lines.concat();
    Digest::of(format!("{} {what}\n{nodes}", plan.base_revision).as_bytes())
}

/// Applying what is in force, or what is being rolled out already, does nothing.
fn has_changes(fleet: &Fleet, intent: &Intent, rows: &[Row], adopted: &HashSet<String>) -> bool {
    let rollout = fleet.rollout();
    let Intent::Spec { meaning, .. } = intent else {
        return rollout.is_forward() || !rows.is_empty();
    };
    let is_current =
        fleet.revisions().get(&rollout.revision).is_some_and(|current| current.meaning == *meaning);
    let is_aimed = |row: &Row| {
        fleet.nodes()[&row.node.name].goal().want.is_some_and(|it| it.config == row.assessment.to)
    };
    let hurries = intent.ignores_windows() && !rollout.ignores_windows;
    // A pool that is asked for alone no longer waits for those before it.
    let is_before = |node: &crate::state::node::Node| {
        let is_due = |it: Version| {
            it.revision == rollout.revision && it.config != node.record().state.have.config
        };
        !intent.reaches(node.goal().pool) && node.goal().want.is_some_and(is_due)
    };
    let under_way = is_current
        && rollout.is_open()
        && rollout.is_forward()
        && rows.iter().all(is_aimed)
        && (rows.is_empty() || !(hurries || fleet.nodes().values().any(is_before)));
    let on_hold = fleet.on_hold().next().is_some() || fleet.machines_wait();
    let at_rest =
        RolloutPhase::of(rollout) == RolloutPhase::Completed && rows.is_empty() && !on_hold;
    !(is_current && adopted.is_empty() && (under_way || at_rest))
}

fn refusals(fleet: &Fleet, intent: &Intent, retry: bool) -> BTreeSet<String> {
    let mut refusals = BTreeSet::from_iter(fleet.outage());
    let Intent::Spec { meaning, cluster, .. } = intent else { return refusals };
    let last_time = fleet.revisions().values().rev().find(|revision| revision.meaning == *meaning);
    let turning = |number| number == fleet.rollout().revision && !fleet.rollout().is_forward();
    if let Some(failed) = last_time
        .filter(|it| !retry && (it.outcome == RolloutPhase::RolledBack || turning(it.number)))
    {
        let why = if failed.message.is_empty() {
            String::new()
        } else {
            format!(" ({})", failed.message)
        };
        let what = if intent.brings_a_spec() { "this spec" } else { "this patch" };
        refusals.insert(format!(
            "{what} was rolled back as revision {}{why}; pass --retry to try it again",
            failed.number
        ));
    }
    let needs_api = |pool: &Pool| {
        pool.rollout
            .gates
            .iter()
            .any(|gate| !matches!(gate, Gate::Http { .. } | Gate::Prometheus { .. }))
    };
    let drains = fleet
        .nodes()
        .iter()
        .any(|(name, node)| cluster.maintenance.covers(&node.record().identity(name)));
    if fleet.cluster().is_none() && (drains || cluster.pools.iter().any(needs_api)) {
        refusals.insert("maintenance and all gates but http and prometheus need Kubernetes access; start the coordinator with --kubeconfig".into());
    }
    refusals
}

/// What is for the whole cluster cannot be left for later.
fn beside_the_pools(fleet: &Fleet, intent: &Intent) -> Option<String> {
    let Intent::Spec { cluster, only: Some(_), .. } = intent else { return None };
    let old = fleet.specs().get(&fleet.rollout().last_completed());
    let is_same = old.and_then(|it| it.kubernetes.as_ref()) == cluster.kubernetes.as_ref()
        && old.map_or(&[][..], |it| &it.api_services) == cluster.api_services;
    (!is_same).then(|| {
        "`kubernetes` and `apiServices` are for the whole cluster; change them without --pool"
            .into()
    })
}
