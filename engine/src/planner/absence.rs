//! Nodes that are out of Drover's reach: held, taken by another tool, removed or dead. They do not hold up a fleet.

use std::time::Duration;

use super::budget::SlotUse;
use super::observed::{Agent, Health, KubeView};
use super::pass::Pass;
use super::state::{Mode, Skip};
use super::wait::Reason;

/// An agent that has been away for less may only be restarting.
const ABSENT_AFTER: Duration = Duration::from_secs(30);

impl Pass<'_> {
    /// Why no work may start on this node, if a person or another tool has it.
    pub(super) fn hands_off(&self, index: usize) -> Option<Reason> {
        if self.is_held(index) {
            return Some(Reason::Held);
        }
        self.node(index).seen.taken_by().map(Reason::Taken)
    }

    fn is_held(&self, index: usize) -> bool {
        self.states[index].hold.is_some() || self.node(index).seen.own_hold.is_some()
    }

    /// Ends a hold whose time is up, and a skip whose node is back. Skips a node that someone has removed.
    pub(super) fn track_presence(&mut self, index: usize) {
        let seen = self.node(index).seen;
        let until = self.states[index].hold.as_ref().map(|it| it.until);
        if until.is_some_and(|it| self.reached(it)) {
            self.edit(index).hold = None;
            self.note(Some(index), "is no longer held, since the time is up".into());
        }
        if let Agent::Offline { since } = seen.agent {
            // Only to be woken then.
            self.reached(since + ABSENT_AFTER);
        }
        self.note_taking(index);
        let is_back = seen.report().is_some() && seen.health().is_available();
        if is_back && matches!(self.states[index].skip, Some(Skip::UntilBack | Skip::Removed)) {
            self.edit(index).skip = None;
            self.note(Some(index), "is back, and no longer skipped".into());
        } else if let Some(skip) = self.skip_for_removal(index) {
            self.count_vanishing(index);
            let why = "the cluster has no Node of this name any more";
            let now = self.world.now;
            let state = self.edit(index);
            state.call_off_reboot(why, now);
            state.skip = Some(skip);
            self.note(Some(index), format!("is skipped until it is back: {why}"));
        }
    }

    fn skip_for_removal(&self, index: usize) -> Option<Skip> {
        let state = &self.states[index];
        let seen = self.node(index).seen;
        let is_awaited = self.rollout.is_open() || state.job().is_some() || state.reboot_due;
        if seen.cluster != KubeView::Missing
            || !is_awaited
            || self.is_control_plane(index)
            || self.is_left_out(index)
            || self.claim_on(index).is_some()
        {
            return None;
        }
        match seen.agent {
            Agent::Offline { .. } => {
                (seen.had_node() || self.is_long_offline(index)).then_some(Skip::UntilBack)
            }
            // A restart of its kubelet would bring the Node back, which only a later apply may do.
            Agent::Connected { .. } => {
                let is_news = seen.node_lost().is_some_and(|at| at >= self.rollout.resumed);
                (is_news && self.rollout.is_open() && !seen.is_dormant()).then_some(Skip::Removed)
            }
        }
    }

    fn is_long_offline(&self, index: usize) -> bool {
        let seen = self.node(index).seen;
        matches!(seen.agent, Agent::Offline { since }
            if seen.health() == Health::NotReady || self.world.now >= since + ABSENT_AFTER)
    }

    /// A worker whose turn cannot come soon.
    pub(super) fn is_absent(&self, index: usize) -> bool {
        self.states[index].mode == Mode::Idle
            && !self.is_control_plane(index)
            && (self.is_held(index) || self.is_long_offline(index))
    }

    /// The absent and broken nodes that are all that keeps this pool from going on. Empty if more does.
    pub(super) fn nodes_that_stall(&self, pool: usize, members: &[usize]) -> Vec<usize> {
        let is_at_work = |&index: &usize| {
            let has_job = self.states[index].job().is_some() && !self.is_left_out(index);
            let is_canary = self.visit(index).is_some() && !self.is_cleared(pool);
            has_job || is_canary
        };
        if self.world.pools[pool].is_control_plane || members.iter().any(is_at_work) {
            return Vec::new();
        }
        let is_down = |index: usize| {
            matches!(self.slot_use(index), Some(SlotUse::Unavailable(health))
                if health.is_broken() || self.is_absent(index))
        };
        let stalls =
            |index: usize| is_down(index) || (self.is_absent(index) && self.is_owed(index));
        let has_no_slot =
            members.iter().filter(|&&it| is_down(it)).count() >= self.world.pools[pool].budget;
        let can_go = |&index: &usize| {
            self.is_owed(index) && !stalls(index) && (!has_no_slot || self.awaits_check(index))
        };
        if members.iter().any(can_go) {
            return Vec::new();
        }
        members.iter().copied().filter(|&it| stalls(it)).collect()
    }
}
