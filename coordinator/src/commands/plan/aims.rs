//! Where an intent puts each enrolled node.

use std::collections::HashMap;
use std::sync::Arc;

use drover_engine::message::Version;
use drover_engine::planner::{Management, Stage};
use drover_spec::{ChosenDisk, Cluster, Digest, Placement, name_blank_disks};

use super::intent::Intent;
use crate::state::Fleet;
use crate::state::assess::storage::chosen;
use crate::state::goal::Resolver;
use crate::state::node::Node;
use crate::state::session::Answer;

/// Where an intent puts one enrolled node.
pub struct Aim {
    pub name: String,
    /// In the spec whose policies will apply.
    pub at: Option<Placement>,
    pub want: Option<Version>,
    pub have: Digest,
    /// Its selectors may find other disks than it has, so it is asked even if nothing else changes.
    pub may_choose: bool,
    pub adopted: bool,
    /// Its pool is left out, so it keeps this in place of what the spec says.
    pub keeps: Option<Version>,
}

impl Aim {
    pub fn change(&self) -> Option<Version> {
        self.want.filter(|want| want.config != self.have)
    }
}

pub fn governing(fleet: &Fleet, intent: &Intent) -> Option<Arc<Cluster>> {
    match intent {
        Intent::Spec { cluster, .. } => Some(cluster.clone()),
        Intent::TurnBack => fleet.specs().get(&fleet.rollout().revision).cloned(),
    }
}

/// One for each node, in the fleet's order.
pub fn aims(fleet: &mut Fleet, intent: &Intent) -> Vec<Aim> {
    let mut resolver = intent.resolver(fleet);
    let completed = fleet.resolver(fleet.rollout().last_completed());
    let governing = Resolver::new(0, governing(fleet, intent));
    let mut aims = Vec::with_capacity(fleet.nodes().len());
    let resolved = fleet.resolve_all(&mut resolver);
    for ((name, node), resolved) in fleet.nodes().iter().zip(resolved) {
        let record = node.record();
        let at = governing.place(name, record);
        let have = record.state.have.config;
        if !intent.reaches(at.map(|it| it.pool)) {
            let keeps = resolved.and_then(|it| kept_instead(fleet, node, it));
            let name = name.clone();
            aims.push(Aim { name, at, want: None, have, may_choose: false, adopted: false, keeps });
            continue;
        }
        let followed_before = match record.management {
            Management::Managed { since, .. } => {
                since > completed.revision || completed.place(name, record).is_some()
            }
            Management::Waiting | Management::Released | Management::Held => false,
        };
        let adopted = intent.brings_a_spec() && resolved.is_some() && !followed_before;
        let want = if adopted {
            resolved
        } else {
            record.management.want(Some(resolver.revision), resolved)
        };
        let config = want.and_then(|want| fleet.configs().get(&want.config));
        aims.push(Aim {
            name: name.clone(),
            at,
            want,
            have,
            keeps: None,
            may_choose: intent.brings_a_spec() && config.is_some_and(|it| it.selects_disks()),
            adopted,
        });
    }
    aims
}

/// `None` if the node has what the spec says already, or does not follow it.
fn kept_instead(fleet: &Fleet, node: &Node, resolved: Version) -> Option<Version> {
    let rollout = fleet.rollout();
    let have = node.record().state.have;
    // One that is behind still catches up with a completed revision, but not with one that is superseded.
    let is_proved = !rollout.is_open() || !rollout.is_forward();
    let kept = node.goal().want.filter(|_| is_proved).unwrap_or(have);
    let follows = matches!(node.record().management, Management::Managed { .. });
    (follows && [have, kept].iter().any(|it| it.config != resolved.config)).then_some(kept)
}

/// Puts the disks that the agents have chosen into the aims. Returns whether any differ from before.
pub fn choose_disks(
    fleet: &mut Fleet,
    aims: &mut [Aim],
    answers: &HashMap<String, Answer>,
) -> bool {
    let mut news = false;
    for Aim { name, want, .. } in aims.iter_mut().filter(|aim| aim.may_choose) {
        let checked = answers.get(name).and_then(|answer| answer.borrow().clone());
        let Some((want, mut disks)) = want.as_mut().zip(checked.and_then(|it| chosen(&it))) else {
            continue;
        };
        name_blank_disks(
            &mut disks,
            &format!("{} {} {name}", fleet.meta().coordinator, want.revision),
        );
        let config = fleet.remember(fleet.config(want.config).with_disks(&disks));
        news |= std::mem::replace(&mut want.config, config) != config;
    }
    news
}

/// A node that no pool has keeps its settings, and so its disks.
pub fn disks_after(fleet: &Fleet, aims: &[Aim]) -> HashMap<String, Vec<ChosenDisk>> {
    let of_node = |aim: &Aim| {
        let config =
            fleet.configs().get(&aim.want.or(aim.keeps).map_or(aim.have, |want| want.config))?;
        (!config.disks.is_empty()).then(|| (aim.name.clone(), config.disks.clone()))
    };
    aims.iter().filter_map(of_node).collect()
}

/// A filesystem that two nodes would begin to mount with this plan.
pub fn chosen_twice(fleet: &Fleet, aims: &[Aim]) -> Vec<String> {
    let mut first = HashMap::new();
    let mut refusals = Vec::new();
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

/// Such a node would finish its trial, and then be disturbed again to go back.
pub fn left_in_mid_trial(fleet: &Fleet, aims: &[Aim]) -> Option<String> {
    let is_on_trial = |aim: &&Aim| {
        let state = &fleet.nodes()[&aim.name].record().state;
        let to = state
            .job()
            .filter(|_| state.stage().is_some_and(Stage::is_trial))
            .map(|it| it.to.config);
        aim.keeps.zip(to).is_some_and(|(kept, to)| kept.config != to)
    };
    let name = &aims.iter().filter(|it| it.keeps.is_some()).find(is_on_trial)?.name;
    Some(format!(
        "{name}, of another pool, is on trial; run `drover rollout pause`, and let that end first"
    ))
}
