//! What a change would do to one node. The plan prints it and the planner acts on it, so they agree.

mod admission;
mod proof;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use drover_engine::message::Kubelet;
use drover_engine::planner::{Assessment, Labels, Pressure};
use drover_proto::text::some_of;
use drover_proto::v1::CheckResult;
use drover_spec::quantity::format_bytes;
use drover_spec::{
    Change, Digest, Disruption, HostSetting, NodeConfig, Pool, ProofSteps, RolloutPolicy, Rule,
    diff,
};

use self::admission::{at_risk, turned_away};
use crate::fleet::{Fleet, Node};
use crate::kubernetes::cache::NodeInfo;
use crate::kubernetes::ownership;
use crate::kubernetes::pods::Pod;
use crate::kubernetes::surroundings::Surroundings;
use crate::kubernetes::volumes::Volume;
use crate::{provision, storage};

/// For a node that no pool has.
static DEFAULT_POLICY: LazyLock<RolloutPolicy> = LazyLock::new(RolloutPolicy::default);

pub struct Case<'a> {
    pub name: &'a str,
    pub have: Arc<NodeConfig>,
    pub want: &'a NodeConfig,
    pub checked: Option<&'a CheckResult>,
    pub dormant: bool,
    /// What it lacks of its pool's `requires`.
    pub shortfalls: Vec<String>,
    pub stale_kubelet: bool,
    pub lost_taint: bool,
    pub reboot_due: bool,
    pub has_kubernetes: bool,
    pub node: Option<&'a NodeInfo>,
    pub pods: Vec<Arc<Pod>>,
    /// `Err` says why they are out of view.
    pub volumes: Result<Vec<Arc<Volume>>, &'a str>,
    pub surroundings: Option<&'a Surroundings>,
    pub policy: &'a RolloutPolicy,
    /// Its pool installs Kubernetes on new machines.
    pub provisions: bool,
    pub agent_proves: bool,
    /// Why it may not begin to use the disks that are new in `want`.
    pub new_disk_problem: Option<String>,
}

#[derive(Debug, Default)]
pub struct Impact {
    pub changes: Vec<Change>,
    pub rules: BTreeSet<Rule>,
    pub restart: bool,
    pub formats: bool,
    pub proof: ProofSteps,
    pub no_pod: Option<String>,
    pub kind: u64,
    pub variant: u64,
    pub unfit: Vec<String>,
    pub evictions: Vec<Arc<Pod>>,
    pub blockers: Vec<String>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// The Node's labels once the change is made.
    pub labels_after: BTreeMap<String, String>,
}

impl<'a> Case<'a> {
    pub fn of(
        fleet: &'a Fleet,
        name: &'a str,
        node: &Node,
        want: &'a NodeConfig,
        checked: Option<&'a CheckResult>,
        pool: Option<&'a Pool>,
    ) -> Case<'a> {
        let report = node.seen.report();
        Case {
            name,
            have: fleet.config(node.record.state.have.config),
            want,
            checked,
            dormant: report.is_some_and(|report| report.kubelet == Kubelet::Dormant),
            shortfalls: pool
                .map(|it| provision::shortfalls(it, &node.record.facts))
                .unwrap_or_default(),
            stale_kubelet: report.is_some_and(|report| report.needs_restart),
            lost_taint: node.seen.node().is_some_and(|kube| kube.labels == Labels::NeedDrain),
            reboot_due: node.record.state.reboot_due,
            has_kubernetes: fleet.cluster.is_some(),
            node: fleet.cluster.as_ref().and_then(|cache| cache.node(name)),
            pods: fleet.cluster.as_ref().map(|cache| cache.pods(name)).unwrap_or_default(),
            volumes: fleet.volumes_of(name),
            surroundings: fleet.cluster.as_ref().map(|cache| &cache.surroundings),
            policy: pool.map_or(&DEFAULT_POLICY, |pool| &pool.rollout),
            provisions: pool.is_some_and(|pool| pool.provision.is_some()),
            agent_proves: node.session.as_ref().is_none_or(|session| session.is_current),
            new_disk_problem: fleet.new_disk_problem(name, node, want),
        }
    }
}

impl Impact {
    pub fn class(&self) -> Disruption {
        self.rules.iter().map(|rule| rule.class()).max().unwrap_or(Disruption::Live)
    }

    pub fn soaks(&self) -> bool {
        self.changes.iter().any(|change| change.rule != Rule::LabelAdded)
            || self.rules.contains(&Rule::LabelSteers)
    }

    pub fn takes_slot(&self) -> bool {
        self.formats || self.rules.iter().any(|rule| rule.takes_slot())
    }

    pub fn assessment(&self, to: Digest) -> Assessment {
        let reasons = [&self.problems[..], &self.blockers].concat();
        let refusal = (!reasons.is_empty()).then(|| some_of(&reasons, 10));
        Assessment {
            to,
            class: self.class(),
            restart: self.restart,
            soak: self.soaks(),
            slot: self.takes_slot(),
            formats: self.formats,
            proof: self.proof,
            no_pod: self.no_pod.clone(),
            kind: self.kind,
            variant: self.variant,
            refusal,
        }
    }
}

pub fn impact(case: &Case<'_>) -> Impact {
    let mut impact = Impact { changes: diff(&case.have, case.want), ..Impact::default() };
    if let Some(checked) = case.checked {
        impact.problems.clone_from(&checked.problems);
        impact.notes.clone_from(&checked.notes);
    }
    impact.problems.extend(storage::impact::problems(case));
    impact.formats = case.want.disks_to_format(&case.have).next().is_some();
    impact.rules.extend(case.reboot_due.then_some(Rule::RebootRequested));
    if case.dormant {
        impact.problems.extend(case.shortfalls.iter().cloned());
        let rules = impact.changes.iter().map(|change| change.rule);
        impact.rules.extend(rules.filter(|rule| *rule == Rule::KernelArguments));
        impact.notes.push(
            "its kubelet has not joined a cluster, so there is nothing to restart or drain".into(),
        );
        proof::weigh(case, &mut impact);
        return impact;
    }
    let keeps_kubelet = case.checked.is_some_and(|checked| checked.kubelet_unchanged);
    for change in &mut impact.changes {
        if keeps_kubelet && change.setting.starts_with("kubelet.") {
            change.rule = Rule::KubeletFlagAdopted;
        } else if change.rule == Rule::NoExecuteTaintAdded && has_taint(case.node, change) {
            change.rule = Rule::TaintAdopted;
        } else if !confirms(case.checked, change.rule) {
            change.rule = Rule::ClusterSetting;
        }
    }
    if let Some(checked) = case.checked.filter(|checked| !checked.restarts.is_empty()) {
        impact.rules.insert(Rule::ControlPlaneSetting);
        impact.notes.push(format!("started anew: {}", some_of(&checked.restarts, 10)));
    }
    impact.rules.extend(impact.changes.iter().map(|change| change.rule));
    impact.notes.extend(case.shortfalls.iter().cloned());
    // A `version` where there was none is an upgrade only if the node says so.
    impact.rules.extend(case.checked.is_some_and(|it| it.upgrades).then_some(Rule::Upgrade));
    if impact.rules.contains(&Rule::Upgrade) && !case.agent_proves {
        impact.problems.push(
            "its agent is too old to see all that an upgrade would drop; upgrade that first".into(),
        );
    }
    impact.rules.extend(case.stale_kubelet.then_some(Rule::DriftRestart));
    impact.rules.extend(case.lost_taint.then_some(Rule::NoExecuteTaintAdded));
    if case.checked.is_some_and(|checked| checked.resets_assignments)
        && !impact.rules.contains(&Rule::MemoryManager)
    {
        impact.rules.insert(Rule::CpuManager);
    }
    if let Some(checked) = case.checked {
        impact.rules.extend(checked.rules.iter().filter_map(|name| Rule::named(name)));
        if !checked.unforeseeable.is_empty() {
            impact.rules.insert(Rule::Unforeseeable);
            impact
                .notes
                .push(format!("cannot be foreseen: {}", some_of(&checked.unforeseeable, 10)));
        }
    }
    weigh_script(case, &mut impact);
    impact.restart = (case.have.kubelet != case.want.kubelet && !keeps_kubelet)
        || case.stale_kubelet
        || [
            Rule::FolderMoved,
            Rule::KubeletInput,
            Rule::ContainerdSetting,
            Rule::ControlPlaneSetting,
            Rule::Upgrade,
        ]
        .iter()
        .any(|it| impact.rules.contains(it));
    if let Some(checked) = case.checked.filter(|_| impact.restart) {
        impact.problems.extend(checked.obstacles.iter().cloned());
        // A kubelet that goes by these thresholds now would be reporting pressure.
        if case.node.is_some_and(|node| node.pressure == Pressure::default()) {
            impact.problems.extend(checked.crossed_thresholds.iter().cloned());
        }
    }
    if let Some(checked) =
        case.checked.filter(|it| impact.restart && !case.has_kubernetes && !it.shrinks.is_empty())
    {
        impact.rules.insert(Rule::PodsDoNotFit);
        impact.unfit.extend(checked.shrinks.iter().cloned());
    }
    if let Some(node) = case.node {
        weigh_pods(case, node, &mut impact);
    }
    if impact.class() >= Disruption::Drain {
        if !case.has_kubernetes {
            impact
                .problems
                .push("this needs a drain, and the coordinator has no Kubernetes access".into());
        }
        impact.evictions =
            case.pods.iter().filter(|pod| pod.is_evicted_by_drain()).cloned().collect();
        impact.blockers = impact
            .evictions
            .iter()
            .filter_map(|pod| pod.blocks_drain(&case.policy.drain))
            .collect();
    }
    proof::weigh(case, &mut impact);
    impact
}

/// The script runs only before a join, and this node has joined.
fn weigh_script(case: &Case<'_>, impact: &mut Impact) {
    let is_new = |it: &HostSetting| {
        matches!(it, HostSetting::PreInstallScript(_)) && !case.have.host.contains(it)
    };
    match (case.want.host.iter().any(is_new), case.provisions) {
        (false, _) => {}
        (true, true) => impact.notes.push("preInstallScript is for the pool's new machines, and does not run here".into()),
        (true, false) => impact.problems.push(
            "preInstallScript would never run: this node has joined, and its pool has no `provision`; move it to a pool that has"
                .into(),
        ),
    }
}

/// Only the node can tell whether its control plane has a setting or a version already.
fn confirms(checked: Option<&CheckResult>, rule: Rule) -> bool {
    checked.is_none_or(|checked| match rule {
        Rule::ControlPlaneSetting => !checked.restarts.is_empty(),
        Rule::Upgrade => checked.upgrades,
        _ => true,
    })
}

fn has_taint(node: Option<&NodeInfo>, change: &Change) -> bool {
    node.is_some_and(|node| node.known_taints().any(|it| Some(it.to_string()) == change.new))
}

fn weigh_pods(case: &Case<'_>, node: &NodeInfo, impact: &mut Impact) {
    impact.labels_after = ownership::labels_after(node, case.want);
    impact.notes.extend(ownership::takeovers(node, case.want));
    let mut sets = case.surroundings.into_iter().flat_map(|it| it.daemon_sets.values());
    if node.labels != impact.labels_after
        && sets.any(|it| {
            it.matches(case.name, &node.labels) != it.matches(case.name, &impact.labels_after)
        })
    {
        impact.rules.insert(Rule::LabelSteers);
    }
    let running: Vec<_> = case.pods.iter().filter(|pod| pod.is_active()).collect();
    for pod in running.iter().filter(|pod| pod.is_evicted_by_drain()) {
        // The restart comes before the labels change, and any later one after.
        let (now, later) = (
            pod.selects.matches(case.name, &node.labels),
            pod.selects.matches(case.name, &impact.labels_after),
        );
        if (now && !later) || (!now && impact.restart) {
            impact.rules.insert(Rule::PodsDoNotMatch);
            impact.unfit.push(format!("{} (selects labels that the node will not have)", pod.id()));
        }
    }
    for mount in case.want.mounts.iter().filter(|new| {
        !new.is_runtime_folder() && !case.have.mounts.iter().any(|old| old.path == new.path)
    }) {
        let users = running.iter().filter(|pod| {
            pod.host_paths.iter().any(|path| Path::new(path).starts_with(&mount.path))
        });
        let (moving, staying): (Vec<&&Arc<Pod>>, Vec<_>) =
            users.partition(|pod| pod.is_evicted_by_drain());
        if !moving.is_empty()
            || case.checked.is_some_and(|checked| checked.paths_in_use.contains(&mount.path))
        {
            impact.rules.insert(Rule::MountHidesPodPath);
        }
        impact.notes.extend(staying.iter().map(|pod| {
            format!(
                "{} is not evicted, and sees what {} hides until it is restarted",
                pod.id(),
                mount.path
            )
        }));
    }
    let Some(room) =
        case.checked.and_then(|checked| checked.allocatable.as_ref()).filter(|_| impact.restart)
    else {
        return;
    };
    let mut unfit = turned_away(running.iter().map(|pod| &***pod), room);
    let (staying, moving): (Vec<&&Arc<Pod>>, Vec<_>) =
        running.iter().partition(|pod| pod.owner.stays_on_node());
    unfit.extend(moving.iter().filter_map(|pod| at_risk(pod, room)));
    let at_stake = staying.iter().filter_map(|pod| at_risk(pod, room));
    impact.notes.extend(
        at_stake.map(|it| format!("no drain moves {it}, and the restart may make it start anew")),
    );
    if room.memory_in_use > room.memory_bytes {
        let (used, left) = (format_bytes(room.memory_in_use), format_bytes(room.memory_bytes));
        unfit.push(format!("the pods use {used} of memory, and {left} would be left for them"));
    }
    impact.rules.extend((!unfit.is_empty()).then_some(Rule::PodsDoNotFit));
    impact.unfit.extend(unfit);
    let stuck = turned_away(staying.iter().map(|pod| &****pod), room);
    if !stuck.is_empty() {
        impact.problems.push(format!(
            "pods that no drain can move would no longer fit: {}",
            some_of(&stuck, 5)
        ));
    }
    let sets_max_pods = impact
        .changes
        .iter()
        .any(|it| it.setting.ends_with(".max-pods") || it.setting.ends_with(".maxPods"));
    if let Some((range, addresses)) =
        node.smallest_pod_range().filter(|(_, addresses)| sets_max_pods && room.pods > *addresses)
    {
        impact.notes.push(format!(
            "{} pods are more than the {addresses} that its pod range {range} can hold",
            room.pods
        ));
    }
}
