//! Where an intent puts each enrolled node.

use std::collections::HashMap;
use std::sync::Arc;

use drover_engine::message::Version;
use drover_engine::planner::Management;
use drover_spec::{ChosenDisk, Cluster, Digest, Placement};

use super::intent::Intent;
use crate::state::Fleet;
use crate::state::assess::storage::{chosen, name_blank_disks};
use crate::state::goal::Resolver;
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

pub fn aims(fleet: &mut Fleet, intent: &Intent) -> Vec<Aim> {
    let mut resolver = intent.resolver(fleet);
    let completed = fleet.resolver(fleet.rollout().last_completed());
    let governing = Resolver::new(0, governing(fleet, intent));
    let mut aims = Vec::with_capacity(fleet.nodes.len());
    for name in &fleet.nodes.keys().cloned().collect::<Vec<_>>() {
        let resolved = fleet.resolve(&mut resolver, name);
        let record = fleet.nodes[name].record();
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
        let config = want.and_then(|want| fleet.configs().get(&want.config));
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
        let config = fleet.configs().get(&aim.want.map_or(aim.have, |want| want.config))?;
        (!config.disks.is_empty()).then(|| (aim.name.clone(), config.disks.clone()))
    };
    aims.iter().filter_map(of_node).collect()
}

/// A filesystem that two nodes would begin to mount with this plan.
pub fn chosen_twice(fleet: &Fleet, aims: &[Aim]) -> Vec<String> {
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
