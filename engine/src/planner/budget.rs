//! Which nodes use up a pool's slots.

use std::sync::Arc;

use drover_spec::Disruption;

use super::Pass;
use super::observed::{Cordon, Health};

/// How many of the nodes that use up a budget are named.
const NAMED_HOLDERS: usize = 3;

pub(super) enum SlotUse {
    Changing,
    Cordoned,
    Unavailable(Health),
}

impl Pass<'_> {
    /// Why this node uses up one of its pool's slots, if it does.
    pub(super) fn slot_use(&self, index: usize) -> Option<SlotUse> {
        let (state, seen) = (&self.states[index], self.node(index).seen);
        if self.is_left_out(index) {
            None
        } else if !seen.health().is_available() {
            Some(SlotUse::Unavailable(seen.health()))
        } else if self.is_changing(index) {
            Some(SlotUse::Changing)
        } else {
            (state.cordon || seen.cordon() != Cordon::None).then_some(SlotUse::Cordoned)
        }
    }

    fn is_changing(&self, index: usize) -> bool {
        self.states[index].job().is_some_and(|job| job.class > Disruption::Live || job.slot)
    }

    /// A control plane that is cordoned or NotReady may still vote in etcd, so it waits its turn too.
    pub(super) fn control_plane_in_the_way(&self, index: usize) -> Option<Arc<str>> {
        let is_control = |index: usize| self.world.pools[self.node(index).pool].is_control_plane;
        let health = |index: usize| self.node(index).seen.health();
        if !is_control(index) {
            return None;
        }
        let mut others = (0..self.states.len())
            .filter(|&other| other != index && is_control(other) && !self.is_left_out(other));
        others.find_map(|other| {
            let why = match health(other) {
                _ if self.is_changing(other) => "being changed".into(),
                theirs if !theirs.is_available() && health(index).is_available() => {
                    theirs.to_string()
                }
                _ => return None,
            };
            let name = self.node(other).name;
            Some(format!("the control planes' one slot is used up by {name} ({why})").into())
        })
    }

    /// Out of service already, so a change costs nothing more. A cordon in flight does not count.
    pub(super) fn is_out(&self, index: usize) -> bool {
        let seen = self.node(index).seen;
        !seen.health().is_available()
            || seen.cordon() == Cordon::Theirs
            || (seen.cordon() == Cordon::Ours && self.states[index].cordon)
    }

    pub(super) fn name_holders(&self, pool: usize, members: &[usize]) -> Arc<str> {
        let holders: Vec<_> =
            members.iter().filter_map(|&index| Some((index, self.slot_use(index)?))).collect();
        let mut named: Vec<_> = (holders.iter().take(NAMED_HOLDERS))
            .map(|(index, slot_use)| {
                let name = self.node(*index).name;
                match slot_use {
                    SlotUse::Changing => format!("{name} (being changed)"),
                    SlotUse::Cordoned => format!("{name} (cordoned)"),
                    SlotUse::Unavailable(health) => format!("{name} ({health})"),
                }
            })
            .collect();
        if holders.len() > NAMED_HOLDERS {
            named.push(format!("{} more", holders.len() - NAMED_HOLDERS));
        }
        let view = &self.world.pools[pool];
        format!(
            "the budget of {} in pool {} is used up by {}",
            view.budget,
            view.name,
            named.join(", ")
        )
        .into()
    }
}
