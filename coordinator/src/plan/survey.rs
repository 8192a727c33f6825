//! Works out what an intent means for every node, from the fleet alone.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use drover_engine::message::Version;
use drover_engine::planner::{Assessment, Health, Management, Skip};
use drover_proto::v1;
use drover_spec::{ChosenDisk, Cluster, Digest, Disruption, Gate, Placement, Pool, ProofSteps};

use super::{Intent, forecast};
use crate::assess::{self, Case, Impact};
use crate::fleet::records::Outcome;
use crate::fleet::{Answer, Fleet, Resolver, zone_of};
use crate::kubernetes::{CONTROL_PLANE_LABEL, WITHOUT_ACCESS};
use crate::storage::impact::{chosen, name_blank_disks};

pub struct Survey {
    pub plan: v1::Plan,
    /// One for each of the plan's nodes.
    pub impacts: Vec<Impact>,
    /// Nodes that start to follow the spec with this revision.
    pub adopted: HashSet<String>,
    /// Of the nodes that have any.
    pub disks: HashMap<String, Vec<ChosenDisk>>,
}

/// Where an intent puts one enrolled node.
struct Aim {
    name: String,
    /// In the spec whose policies will apply.
    at: Option<Placement>,
    want: Option<Version>,
    have: Digest,
    /// Its selectors may find other disks than it has, so it is asked even if nothing else changes.
    may_choose: bool,
    adopted: bool,
}

impl Aim {
    fn change(&self) -> Option<Version> {
        self.want.filter(|want| want.config != self.have)
    }
}

fn governing(fleet: &Fleet, intent: &Intent) -> Option<Arc<Cluster>> {
    match intent {
        Intent::Spec { cluster, .. } => Some(cluster.clone()),
        Intent::TurnBack => fleet.specs.get(&fleet.rollout.revision).cloned(),
    }
}

fn aims(fleet: &mut Fleet, intent: &Intent) -> Vec<Aim> {
    let mut resolver = intent.resolver(fleet);
    let completed = fleet.resolver(fleet.rollout.last_completed());
    let governing = Resolver::new(0, governing(fleet, intent));
    let mut aims = Vec::with_capacity(fleet.nodes.len());
    for (name, node) in &fleet.nodes {
        let record = &node.record;
        let resolved = resolver.resolve(name, record, &mut fleet.configs);
        let followed_before = match record.management {
            Management::Managed { since, .. } => {
                since > completed.revision || completed.place(name, record).is_some()
            }
            Management::Waiting | Management::Released | Management::Held => false,
        };
        let adopted =
            matches!(intent, Intent::Spec { .. }) && resolved.is_some() && !followed_before;
        let want = if adopted {
            resolved
        } else {
            record.management.want(Some(resolver.revision), resolved)
        };
        let config = want.and_then(|want| fleet.configs.get(&want.config));
        aims.push(Aim {
            name: name.clone(),
            at: governing.place(name, record),
            want,
            have: record.state.have.config,
            may_choose: matches!(intent, Intent::Spec { .. })
                && config.is_some_and(|it| it.selects_disks()),
            adopted,
        });
    }
    aims
}

pub(super) fn ask_agents(
    fleet: &mut Fleet,
    intent: &Intent,
    reuse: Duration,
) -> HashMap<String, Answer> {
    let (mut answers, aims) = (HashMap::new(), aims(fleet, intent));
    let choosing: HashSet<_> = aims.iter().filter(|it| it.may_choose).map(|it| &*it.name).collect();
    fleet.tell_reservations(|_, name, _| choosing.contains(name));
    for aim in aims {
        let Some(to) = aim.change().or(aim.want.filter(|_| aim.may_choose)) else { continue };
        let (name, config) = (aim.name, fleet.config(to.config));
        if let Some(session) = fleet.nodes.get_mut(&name).and_then(|node| node.session.as_mut()) {
            answers.insert(name, session.check(to.config, &config, reuse));
        }
    }
    answers
}

/// Puts the disks that the agents have chosen into the aims. Returns whether any differ from before.
fn choose_disks(fleet: &mut Fleet, aims: &mut [Aim], answers: &HashMap<String, Answer>) -> bool {
    let mut news = false;
    for Aim { name, want, .. } in aims.iter_mut().filter(|aim| aim.may_choose) {
        let checked = answers.get(name).and_then(|answer| answer.borrow().clone());
        let Some((want, mut disks)) = want.as_mut().zip(checked.and_then(|it| chosen(&it))) else {
            continue;
        };
        name_blank_disks(
            &mut disks,
            &format!("{} {} {name}", fleet.meta.coordinator, want.revision),
        );
        let config = fleet.remember(fleet.config(want.config).with_disks(&disks));
        news |= std::mem::replace(&mut want.config, config) != config;
    }
    news
}

/// A node that no pool has keeps its settings, and so its disks.
fn disks_after(fleet: &Fleet, aims: &[Aim]) -> HashMap<String, Vec<ChosenDisk>> {
    let of_node = |aim: &Aim| {
        let config = fleet.configs.get(&aim.want.map_or(aim.have, |want| want.config))?;
        (!config.disks.is_empty()).then(|| (aim.name.clone(), config.disks.clone()))
    };
    aims.iter().filter_map(of_node).collect()
}

pub(super) fn take(
    fleet: &mut Fleet,
    intent: &Intent,
    answers: &HashMap<String, Answer>,
    retry: bool,
) -> Survey {
    let mut aims = aims(fleet, intent);
    let other_disks = choose_disks(fleet, &mut aims, answers);
    let (fleet, spec) = (&*fleet, governing(fleet, intent));
    let pools = spec.as_ref().map_or(&[][..], |spec| &spec.pools);
    let mut rows: Vec<_> = aims.iter().filter_map(|aim| row(fleet, aim, pools, answers)).collect();
    // The planner's own order: pool, zone, then healthy nodes with the riskiest change first.
    rows.sort_by_cached_key(|Row { pool, node, assessment, health, .. }| {
        let rank = assessment.canary_rank(*health);
        (*pool, node.zone.is_empty(), node.zone.clone(), rank, node.name.clone())
    });
    let mut plan = v1::Plan { base_revision: fleet.rollout.revision, ..v1::Plan::default() };
    let mut sizes = vec![0; pools.len()];
    aims.iter().filter_map(|aim| aim.at).for_each(|at| sizes[at.pool] += 1);
    for rows in rows.chunk_by_mut(|a, b| a.pool == b.pool) {
        if let Some((pool, size)) = pools.get(rows[0].pool).zip(sizes.get(rows[0].pool)) {
            plan.pools.push(pool_plan(
                fleet,
                pool,
                *size,
                rows,
                matches!(intent, Intent::Spec { .. }),
            ));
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
    let what = match intent {
        Intent::Spec { meaning, .. } => meaning.to_string(),
        Intent::TurnBack => "back".to_owned(),
    };
    let reviewed = rows
        .iter()
        .map(|row| format!("{} {} {}\n", row.node.name, row.assessment.to, row.node.disruption));
    plan.digest = Digest::of(
        format!("{} {what}\n{}", plan.base_revision, reviewed.collect::<String>()).as_bytes(),
    )
    .to_string();
    let adopted: HashSet<_> =
        aims.iter().filter(|aim| aim.adopted).map(|aim| aim.name.clone()).collect();
    plan.has_changes = other_disks || has_changes(fleet, intent, &rows, &adopted);
    if plan.has_changes {
        plan.refusals.extend(refusals(fleet, intent, retry));
    }
    let stale = fleet.cluster.as_ref().and_then(|it| it.surroundings.error.as_ref());
    plan.warnings.extend(
        stale
            .filter(|_| !rows.is_empty())
            .map(|why| format!("DaemonSets are not considered: {why}")),
    );
    let impacts;
    (plan.nodes, impacts) = rows.into_iter().map(|row| (row.node, row.impact)).unzip();
    Survey { plan, impacts, adopted, disks: disks_after(fleet, &aims) }
}

/// A filesystem that two nodes would begin to mount with this plan.
fn chosen_twice(fleet: &Fleet, aims: &[Aim]) -> Vec<String> {
    let (mut first, mut refusals) = (HashMap::new(), Vec::new());
    for aim in aims.iter().filter(|it| it.may_choose) {
        let Some((want, have)) =
            aim.change().map(|it| (fleet.config(it.config), fleet.config(aim.have)))
        else {
            continue;
        };
        for disk in want.new_disks(&have) {
            if let Some(other) = first.insert(disk.uuid.clone(), &aim.name) {
                refusals.push(format!(
                    "{other} and {} would both mount the filesystem {}; let only one select it",
                    aim.name, disk.uuid
                ));
            }
        }
    }
    refusals
}

struct Row {
    pool: usize,
    health: Health,
    assessment: Assessment,
    node: v1::NodePlan,
    impact: Impact,
}

fn row(fleet: &Fleet, aim: &Aim, pools: &[Pool], answers: &HashMap<String, Answer>) -> Option<Row> {
    let (to, node) = (aim.change()?.config, fleet.nodes.get(&aim.name)?);
    let pool = aim.at.and_then(|at| pools.get(at.pool));
    let (want, checked) =
        (fleet.config(to), answers.get(&aim.name).and_then(|answer| answer.borrow().clone()));
    let case = Case::of(fleet, &aim.name, node, &want, checked.as_deref(), pool);
    let (policy, health) = (case.policy, node.seen.health());
    let impact = assess::impact(&case);
    let class = impact.class();
    let deciding = impact.rules.iter().filter(|rule| rule.class() == class && rule.takes_slot());
    let live = case.node.map(|info| &info.labels);
    let node = v1::NodePlan {
        name: aim.name.clone(),
        disruption: class.to_string(),
        changes: (impact.changes.iter())
            .map(|change| v1::Change {
                setting: change.setting.clone(),
                old: change.old.clone(),
                new: change.new.clone(),
                disruption: change.rule.class().min(class).to_string(),
            })
            .collect(),
        pool: pool.map(|pool| pool.name.clone()).unwrap_or_default(),
        zone: policy
            .topology_key
            .as_ref()
            .and_then(|key| zone_of(key, live, Some(&want)))
            .unwrap_or_default(),
        reasons: deciding.map(|rule| format!("{}: {}", rule.what(), rule.why())).collect(),
        evictions: impact
            .evictions
            .iter()
            .filter(|pod| pod.is_active())
            .map(|pod| pod.id())
            .collect(),
        blockers: impact.blockers.clone(),
        removed_daemon_pods: forecast::removed_daemon_pods(&case, &impact),
        unfit_pods: impact.unfit.clone(),
        checked: checked.is_some(),
        problems: impact.problems.clone(),
        notes: impact.notes.clone(),
        formats: checked.as_ref().map(|checked| checked.formats.clone()).unwrap_or_default(),
        ..v1::NodePlan::default()
    };
    let pool = aim.at.map_or(usize::MAX, |at| at.pool);
    Some(Row { pool, health, assessment: impact.assessment(to), node, impact })
}

/// As the planner will choose them: the first few, and then one of each kind that they leave out.
fn mark_canaries(fleet: &Fleet, rows: &mut [Row], wanted: usize) {
    let mut online: Vec<_> =
        rows.iter_mut().filter(|row| fleet.nodes[&row.node.name].session.is_some()).collect();
    let zone = online.first().map(|row| row.node.zone.clone());
    let has_room =
        |row: &&mut Row| Some(&row.node.zone) == zone.as_ref() && row.assessment.no_pod.is_none();
    let mut is_by_zone = online.iter().any(has_room);
    let mut tried = HashSet::new();
    for turn in 0..online.len() {
        if !is_by_zone || turn == wanted {
            online[turn..].sort_by_cached_key(|it| {
                (it.assessment.canary_rank(it.health), it.node.name.clone())
            });
            is_by_zone = true;
        }
        let Row { node, assessment, health, .. } = &mut *online[turn];
        let is_first = *health == Health::Healthy && tried.insert(assessment.kind);
        node.canary =
            turn < wanted || (wanted > 0 && is_first && assessment.needs_own_canary(*health));
        node.problems
            .extend(assessment.unfit_as_canary(*health).filter(|_| node.canary && is_first));
    }
}

fn pool_plan(
    fleet: &Fleet,
    pool: &Pool,
    size: usize,
    rows: &mut [Row],
    forward: bool,
) -> v1::PoolPlan {
    let policy = &pool.rollout;
    let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
    let mut plan = v1::PoolPlan {
        name: pool.name.clone(),
        max_unavailable: count(pool.budget(size)),
        ..Default::default()
    };
    if !forward {
        return plan;
    }
    mark_canaries(fleet, rows, policy.canary);
    let canaries = || rows.iter().filter(|row| row.node.canary);
    plan.canary = count(canaries().count());
    let soaks = canaries().any(|row| row.assessment.soak);
    if rows.iter().any(|row| row.impact.rules.iter().any(|rule| rule.needs_proof())) {
        let runs = rows.iter().fold(ProofSteps::NONE, |all, row| all.and(row.assessment.proof));
        plan.proof = runs.names();
        plan.skipped_proof = ProofSteps::ALL.without(policy.proof()).names();
        if fleet.cluster.is_none() {
            plan.unproven = policy.proof().within(ProofSteps::WITH_POD).names();
        }
    }
    if soaks && !policy.soak.is_zero() {
        plan.soak = humantime::format_duration(policy.soak).to_string();
    }
    plan.zones =
        rows.iter().map(|row| row.node.zone.clone()).filter(|zone| !zone.is_empty()).collect();
    plan.zones.dedup();
    if rows.iter().any(|row| row.assessment.class > Disruption::Live || row.assessment.formats) {
        plan.closed_until = policy
            .closed_until(jiff::Timestamp::now())
            .map(|at| at.to_string())
            .unwrap_or_default();
    }
    plan.gates = policy.gates.iter().map(Gate::to_string).collect();
    plan
}

/// What the operator should know about nodes, whether or not they change.
fn describe_fleet(fleet: &Fleet, spec: &Cluster, aims: &[Aim], plan: &mut v1::Plan) {
    let found: HashSet<_> = aims.iter().filter_map(|aim| aim.at).collect();
    for (index, pool) in spec.pools.iter().enumerate() {
        let absent = pool.nodes.iter().enumerate().filter(|(listed, _)| {
            !found.contains(&Placement { pool: index, listed: Some(*listed) })
        });
        plan.never_enrolled.extend(absent.map(|(_, node)| node.id()));
    }
    for (aim, (name, node)) in aims.iter().zip(&fleet.nodes) {
        let identity = node.record.identity(name);
        plan.offline.extend(node.session.is_none().then(|| name.clone()));
        match (aim.at.and_then(|at| spec.pools.get(at.pool)), spec.place(&identity)) {
            (_, Err(error)) => plan.refusals.push(error.to_string()),
            (None, _) => plan.unassigned.push(name.clone()),
            (Some(pool), _) if pool.is_control_plane() => plan.warnings.extend((aim.adopted && !node.record.named_by_token).then(|| {
                format!("{name} enrolled with a token that was not bound to its name; be sure that it is your control plane")
            })),
            (Some(pool), _) => {
                let info = fleet.cluster.as_ref().and_then(|cache| cache.node(name));
                plan.warnings.extend(info.filter(|info| info.labels.contains_key(CONTROL_PLANE_LABEL)).map(|_| {
                    format!("{name} is a control-plane Node, and pool {} lacks that role; it will not go first or alone", pool.name)
                }));
            }
        }
        plan.warnings.extend(node.record.seeded_from.filter(|_| aim.adopted).map(|address| {
            format!("{name} came by network boot, from {address}, and gets its secrets with this apply; be sure that it is your machine")
        }));
        match (node.goal.maintenance, spec.maintenance.covers(&identity)) {
            (false, true) => plan.warnings.push(entering_maintenance(fleet, spec, aim)),
            (true, false) => plan
                .warnings
                .push(format!("{name} leaves maintenance, and is uncordoned once it is healthy")),
            (true, true) if aim.change().is_some() => {
                plan.warnings.push(format!("{name} changes only after its maintenance"))
            }
            _ if aim.change().is_some() && node.record.state.skip == Some(Skip::UntilBack) => {
                plan.warnings.push(format!("{name} is skipped, and catches up when it is back"));
            }
            _ => {}
        }
    }
    let names = spec.maintenance.names.iter().filter(|name| !fleet.nodes.contains_key(*name));
    plan.warnings
        .extend(names.map(|name| format!("{name} is listed for maintenance, and is not enrolled")));
    if fleet.cluster.is_none() {
        plan.warnings.push(WITHOUT_ACCESS.into());
    }
}

fn entering_maintenance(fleet: &Fleet, spec: &Cluster, aim: &Aim) -> String {
    let policy = crate::fleet::policy_of(Some(spec), aim.at.map(|at| at.pool));
    let pods = fleet.cluster.as_ref().map(|cache| cache.pods(&aim.name)).unwrap_or_default();
    let moving = pods.iter().filter(|pod| pod.is_evicted_by_drain() && pod.is_active());
    let blockers: Vec<_> =
        moving.clone().filter_map(|pod| pod.blocks_drain(&policy.drain)).collect();
    let detail = match moving.map(|pod| pod.id()).collect::<Vec<_>>() {
        _ if !blockers.is_empty() => {
            format!(", but not drained: {}", drover_proto::text::some_of(&blockers, 5))
        }
        evicted if evicted.is_empty() => String::new(),
        evicted => format!(" and drained of {}", drover_proto::text::some_of(&evicted, 5)),
    };
    format!("{} enters maintenance: it is cordoned{detail}", aim.name)
}

/// Applying what is in force, or what is being rolled out already, does nothing.
fn has_changes(fleet: &Fleet, intent: &Intent, rows: &[Row], adopted: &HashSet<String>) -> bool {
    let rollout = &fleet.rollout;
    let Intent::Spec { meaning, .. } = intent else {
        return rollout.is_forward() || !rows.is_empty();
    };
    let is_current =
        fleet.revisions.get(&rollout.revision).is_some_and(|current| current.meaning == *meaning);
    let under_way = rollout.is_open() && rollout.is_forward();
    let on_hold = fleet.on_hold().next().is_some();
    let at_rest = Outcome::of(rollout) == Outcome::Completed && rows.is_empty() && !on_hold;
    !(is_current && adopted.is_empty() && (under_way || at_rest))
}

fn refusals(fleet: &Fleet, intent: &Intent, retry: bool) -> BTreeSet<String> {
    let mut refusals = BTreeSet::from_iter(fleet.outage());
    let Intent::Spec { meaning, cluster, .. } = intent else { return refusals };
    let last_time = fleet.revisions.values().rev().find(|revision| revision.meaning == *meaning);
    let turning = |number| number == fleet.rollout.revision && !fleet.rollout.is_forward();
    if let Some(failed) =
        last_time.filter(|it| !retry && (it.outcome == Outcome::RolledBack || turning(it.number)))
    {
        let why = if failed.message.is_empty() {
            String::new()
        } else {
            format!(" ({})", failed.message)
        };
        refusals.insert(format!(
            "this spec was rolled back as revision {}{why}; pass --retry to try it again",
            failed.number
        ));
    }
    let needs_api =
        |pool: &Pool| pool.rollout.gates.iter().any(|gate| !matches!(gate, Gate::Http { .. }));
    let drains = fleet
        .nodes
        .iter()
        .any(|(name, node)| cluster.maintenance.covers(&node.record.identity(name)));
    if fleet.cluster.is_none() && (drains || cluster.pools.iter().any(needs_api)) {
        refusals.insert("maintenance and all gates but http need Kubernetes access; start the coordinator with --kubeconfig".into());
    }
    refusals
}
