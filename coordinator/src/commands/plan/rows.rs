//! A plan's line for one node, and its heading for one pool.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use drover_engine::impact::Impact;
use drover_engine::planner::Assessment;
use drover_proto::v1;
use drover_spec::{
    Cluster, Disruption, DrainPolicy, Gate, Pool, ProofSteps, Role, Rule, TaintEffect,
};

use super::aims::Aim;
use super::intent::Intent;
use crate::kubernetes::ownership;
use crate::kubernetes::pods::{Owner, Pod};
use crate::state::assess::case::Case;
use crate::state::node::Node;
use crate::state::session::Answer;
use crate::state::{Fleet, assess, zone_of};

pub type Pods = Vec<Arc<Pod>>;

/// The pods that a drain has to see off.
#[derive(Default)]
pub struct Departures {
    pub evicted: Pods,
    awaited: Pods,
}

impl Departures {
    pub fn of(pods: &[Arc<Pod>], policy: &DrainPolicy) -> Departures {
        let leaving = pods.iter().filter(|it| it.is_evicted_by_drain() && it.is_active());
        let (awaited, evicted) = leaving.cloned().partition(|it| it.is_awaited(policy));
        Departures { evicted, awaited }
    }

    /// Only the lists of pods are filled in.
    pub fn describe(&self) -> v1::NodePlan {
        let ids = |pods: &Pods| pods.iter().map(|it| it.id()).collect();
        v1::NodePlan {
            evictions: ids(&self.evicted),
            awaited_pods: ids(&self.awaited),
            ..Default::default()
        }
    }
}

pub struct Row {
    pub pool: usize,
    pub evictions: Pods,
    /// The higher of its class and the one that it has before its agent's check. A planner reviews the latter.
    pub worst_class: Disruption,
    pub assessment: Assessment,
    pub node: v1::NodePlan,
    pub impact: Impact,
}

pub fn row(
    fleet: &Fleet,
    aim: &Aim,
    node: &Node,
    pools: &[Pool],
    answers: &HashMap<String, Answer>,
) -> Option<Row> {
    let to = aim.change()?.config;
    let pool = aim.at.and_then(|at| pools.get(at.pool));
    let want = fleet.config(to);
    let checked = answers.get(&aim.name).and_then(|answer| answer.borrow().clone());
    let case = Case::of(fleet, &aim.name, node, &want, checked.as_deref(), pool);
    let policy = case.policy;
    let impact = assess::impact(&case);
    let class = impact.class();
    let drains = class >= Disruption::Drain && !case.dormant;
    let departures =
        if drains { Departures::of(&case.pods, &policy.drain) } else { Departures::default() };
    // Only where the node has a setting already can its check lower the class.
    let may_be_lower =
        checked.as_ref().is_some_and(|it| it.kubelet_unchanged || want.kubernetes.is_some());
    let unchecked = || assess::impact(&Case::of(fleet, &aim.name, node, &want, None, pool)).class();
    let worst_class = if may_be_lower { class.max(unchecked()) } else { class };
    let in_force = |change: &drover_spec::Change| {
        let value = checked.as_ref()?.in_force.get(&change.setting);
        value.filter(|it| change.old.as_ref() != Some(it)).cloned()
    };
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
                diff: Vec::new(),
                in_force: in_force(change),
            })
            .collect(),
        pool: pool.map(|pool| pool.name.clone()).unwrap_or_default(),
        zone: policy
            .topology_key
            .as_ref()
            .and_then(|key| zone_of(key, live, Some(&want)))
            .unwrap_or_default(),
        reasons: deciding.map(|rule| format!("{}: {}", rule.what(), rule.why())).collect(),
        blockers: impact.blockers.clone(),
        removed_daemon_pods: removed_daemon_pods(&case),
        unfit_pods: impact.unfit.clone(),
        checked: checked.is_some(),
        problems: impact.problems.clone(),
        notes: impact.notes.clone(),
        formats: checked.as_ref().map(|checked| checked.formats.clone()).unwrap_or_default(),
        ..departures.describe()
    };
    let pool = aim.at.map_or(usize::MAX, |at| at.pool);
    let evictions = departures.evicted;
    Some(Row { pool, evictions, worst_class, assessment: impact.assessment(to), node, impact })
}

pub fn removed_daemon_pods(case: &Case<'_>) -> Vec<String> {
    let (Some(node), Some(surroundings)) = (case.node, case.surroundings) else {
        return Vec::new();
    };
    if case.dormant {
        return Vec::new();
    }
    let labels_after = ownership::labels_after(node, case.want);
    let removed = case.pods.iter().filter(|pod| {
        let Owner::DaemonSet(set) = &pod.owner else { return false };
        let selects = surroundings
            .daemon_sets
            .get(&(pod.namespace.to_string(), set.to_string()))
            .unwrap_or(&pod.selects);
        let mut evicting =
            case.want.taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
        (selects.matches(case.name, &node.labels) && !selects.matches(case.name, &labels_after))
            || evicting.any(|taint| !pod.tolerates(taint))
    });
    removed.map(|pod| pod.id()).collect()
}

pub fn pool_plan(
    fleet: &Fleet,
    pool: &Pool,
    size: usize,
    rows: &[Row],
    intent: &Intent,
) -> v1::PoolPlan {
    let policy = &pool.rollout;
    let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
    let mut plan = v1::PoolPlan {
        name: pool.name.clone(),
        max_unavailable: count(pool.budget(size)),
        all_at_once: rows
            .iter()
            .all(|row| row.assessment.class == Disruption::Live && !row.assessment.slot),
        ..Default::default()
    };
    if matches!(intent, Intent::TurnBack) {
        return plan;
    }
    let canaries = || rows.iter().filter(|row| row.node.canary);
    plan.canary = count(canaries().count());
    let soaks = canaries().any(|row| row.assessment.soak);
    if rows.iter().any(|row| row.impact.rules.iter().any(|rule| rule.needs_proof())) {
        let runs = rows.iter().fold(ProofSteps::NONE, |all, row| all.and(row.assessment.proof));
        plan.proof = runs.names();
        plan.skipped_proof =
            ProofSteps::ALL.without(policy.proof()).and(policy.skipped_proof).names();
        if fleet.cluster().is_none() {
            plan.unproven = policy.proof().within(ProofSteps::WITH_POD).names();
        }
    }
    if soaks && !policy.soak.is_zero() {
        plan.soak = humantime::format_duration(policy.soak).to_string();
    }
    let zones: BTreeSet<_> = rows.iter().map(|row| &row.node.zone).collect();
    plan.zones = zones.into_iter().filter(|zone| !zone.is_empty()).cloned().collect();
    let keeps_windows =
        |row: &Row| row.assessment.class > Disruption::Live || row.assessment.formats;
    if rows.iter().any(keeps_windows) && !intent.ignores_windows() {
        plan.closed_until = policy
            .closed_until(jiff::Timestamp::now())
            .map(|at| at.to_string())
            .unwrap_or_default();
    }
    plan.gates = policy.gates.iter().map(Gate::to_string).collect();
    plan
}

pub fn outage(fleet: &Fleet, spec: &Cluster, aims: &[Aim], rows: &[Row]) -> Option<String> {
    let is_control = |pool: usize| spec.pools.get(pool).is_some_and(Pool::is_control_plane);
    let stops = |row: &&Row| {
        let rules = &row.impact.rules;
        is_control(row.pool)
            && !fleet.nodes()[&row.node.name].seen().is_dormant()
            && (row.impact.class() == Disruption::Reboot
                || rules.contains(&Rule::ControlPlaneSetting)
                || rules.contains(&Rule::Certificates)
                || rules.contains(&Rule::Upgrade)
                || rules.contains(&Rule::FolderMoved))
    };
    let mut stopped = rows.iter().filter(stops).peekable();
    stopped.peek()?;
    let joined = aims.iter().filter(|aim| !fleet.nodes()[&aim.name].seen().is_dormant());
    let members: Vec<_> = joined.filter_map(|aim| spec.pools.get(aim.at?.pool)).collect();
    stopped.find_map(|row| outage_with(spec, &members, spec.pools.get(row.pool)?, &row.node.name))
}

/// `members` has each node's pool. With fewer than three members, etcd has none to spare.
pub fn outage_with(spec: &Cluster, members: &[&Pool], pool: &Pool, node: &str) -> Option<String> {
    let count = |has: &dyn Fn(&Pool) -> bool| {
        has(pool).then(|| members.iter().filter(|it| has(it)).count())
    };
    let too_few = |role, least| count(&|it| it.roles.contains(&role)).filter(|it| *it < least);
    let (number, kind) = match spec.etcd_is_apart() {
        true => (too_few(Role::Etcd, 3).map(|it| (it, "etcd node"))).or(too_few(
            Role::ControlPlane,
            2,
        )
        .map(|it| (it, "control plane")))?,
        false => (count(&Pool::is_control_plane).filter(|it| *it < 3)?, "control plane"),
    };
    Some(format!(
        "with {} there is none to spare, so the Kubernetes API can be away while {node} changes; running pods go on",
        drover_spec::text::count(number, kind)
    ))
}
