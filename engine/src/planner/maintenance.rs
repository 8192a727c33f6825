//! Moves nodes into and out of maintenance.

use super::observed::{Cordon, Drain, KubeView};
use super::pass::Pass;
use super::state::Mode;
use super::wait::Reason;
use super::world::HookUse;

impl Pass<'_> {
    pub(super) fn maintain(&mut self, index: usize) {
        let node = self.node(index);
        let now = self.world.now;
        let lacks_node = node.seen.cluster == KubeView::Missing;
        match (self.states[index].mode.clone(), node.maintenance) {
            (Mode::Parked { lacks_node: true, .. }, true) if node.seen.node().is_some() => {
                self.edit(index).mode = Mode::Parking { since: now };
                self.note(Some(index), "has a Node again, and is being drained".into());
            }
            (Mode::Parked { since, lacks_node: false }, true) if lacks_node => {
                self.edit(index).mode = Mode::Parked { since, lacks_node };
            }
            (Mode::Idle, true) => {
                let state = self.edit(index);
                state.mode = Mode::Parking { since: now };
                state.cordon = true;
                self.note(Some(index), "is being drained for maintenance".into());
            }
            (Mode::Parking { .. } | Mode::Parked { .. }, false) => {
                self.edit(index).mode = Mode::Idle;
                self.note(Some(index), "leaves maintenance".into());
            }
            (Mode::Parking { since }, true) => {
                // One that is dead must still be drained.
                let has_begun = self.states[index].hooks.is_some();
                let has_hooks = self.hook_use(index) != HookUse::Ended
                    && (has_begun || node.seen.report().is_some());
                let obstacle = match has_hooks {
                    true => self
                        .with_hooks(index, since, |pass, _| pass.still_parking(index))
                        .unwrap_or_else(Some),
                    false => self.still_parking(index),
                };
                if let Some(reason) = obstacle {
                    return self.wait(index, reason, since, None);
                }
                self.edit(index).mode = Mode::Parked { since: now, lacks_node };
                self.note(Some(index), "is drained and in maintenance".into());
            }
            (Mode::Parked { since, .. }, true) => {
                self.wait(index, Reason::Maintenance, since, None)
            }
            (Mode::Idle, false) | (Mode::Working { .. }, _) => {}
        }
    }

    fn still_parking(&self, index: usize) -> Option<Reason> {
        let seen = self.node(index).seen;
        match &seen.drain {
            Drain::Waiting(what) | Drain::Blocked(what) if seen.cluster != KubeView::Missing => {
                Some(Reason::Drain(what.clone()))
            }
            Drain::Empty if seen.node().is_some_and(|node| node.cordon == Cordon::None) => {
                Some(Reason::Drain("the cordon".into()))
            }
            _ => None,
        }
    }
}
