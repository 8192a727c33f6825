//! What a change means for a node's pods and volumes.

use std::path::Path;
use std::sync::Arc;

use drover_engine::impact::{Impact, Workloads};
use drover_engine::planner::Pressure;
use drover_proto::text::some_of;
use drover_spec::quantity::format_bytes;
use drover_spec::{Change, Rule};

use super::admission::{at_risk, turned_away};
use super::case::Case;
use super::storage;
use crate::kubernetes::cache::NodeInfo;
use crate::kubernetes::ownership;
use crate::kubernetes::pods::Pod;

impl Workloads for Case<'_> {
    fn has_taint(&self, change: &Change) -> bool {
        self.node
            .is_some_and(|node| node.known_taints().any(|it| Some(it.to_string()) == change.new))
    }

    fn is_free_of_pressure(&self) -> bool {
        self.node.is_some_and(|node| node.pressure == Pressure::default())
    }

    fn storage_problems(&self) -> Vec<String> {
        storage::problems(self)
    }

    fn weigh_pods(&self, impact: &mut Impact) {
        if let Some(node) = self.node {
            weigh_pods(self, node, impact);
        }
    }

    fn drain_blockers(&self) -> Vec<String> {
        self.evicted_by_drain().filter_map(|pod| pod.blocks_drain(&self.policy.drain)).collect()
    }

    fn why_no_pod(&self, is_drained: bool) -> Option<String> {
        why_no_pod(self, is_drained)
    }
}

fn weigh_pods(case: &Case<'_>, node: &NodeInfo, impact: &mut Impact) {
    let labels_after = ownership::labels_after(node, case.want);
    impact.notes.extend(ownership::takeovers(node, case.want));
    let mut sets = case.surroundings.into_iter().flat_map(|it| it.daemon_sets.values());
    if node.labels != labels_after
        && sets
            .any(|it| it.matches(case.name, &node.labels) != it.matches(case.name, &labels_after))
    {
        impact.rules.insert(Rule::LabelSteers);
    }
    let running: Vec<_> = case.pods.iter().filter(|pod| pod.is_active()).collect();
    for pod in running.iter().filter(|pod| pod.is_evicted_by_drain()) {
        // The restart comes before the labels change, and any later one after.
        let now = pod.selects.matches(case.name, &node.labels);
        let later = pod.selects.matches(case.name, &labels_after);
        if (now && !later) || (!now && impact.restart) {
            impact.rules.insert(Rule::PodsDoNotMatch);
            impact.unfit.push(format!("{} (selects labels that the node will not have)", pod.id()));
        }
    }
    for mount in case.want.mounts.iter().filter(|new| {
        !new.is_runtime_folder() && !case.have.mounts.iter().any(|old| old.path == new.path)
    }) {
        let users = running.iter().filter(|pod| {
            pod.host_paths.iter().any(|path| Path::new(&**path).starts_with(&mount.path))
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
        let used = format_bytes(room.memory_in_use);
        let left = format_bytes(room.memory_bytes);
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

fn why_no_pod(case: &Case<'_>, drains: bool) -> Option<String> {
    let name = case.name;
    let checked = case.checked?;
    if !case.agent_proves {
        return Some(format!("the agent on {name} is too old; upgrade it"));
    }
    if checked.sandbox_image.is_empty() {
        return Some(format!(
            "the runtime on {name} names no sandbox image; use containerd or CRI-O"
        ));
    }
    let staying =
        case.pods.iter().filter(|it| it.takes_room() && !(drains && it.is_evicted_by_drain()));
    let later = checked.allocatable.as_ref().map_or(u64::MAX, |it| it.pods);
    let most = case.node?.max_pods.min(later);
    (staying.count() as u64 >= most).then(|| {
        format!("{name} has no room for one more pod, with {most} allowed; move a pod off it")
    })
}
