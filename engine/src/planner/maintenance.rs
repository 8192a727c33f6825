//! Moves nodes into and out of maintenance.

use super::observed::{Cordon, Drain, KubeView};
use super::pass::Pass;
use super::state::Mode;
use super::wait::Reason;

impl Pass<'_> {
    pub(super) fn maintain(&mut self, index: usize) {
        let node = self.node(index);
        let now = self.world.now;
        match (self.states[index].mode.clone(), node.maintenance) {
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
            (Mode::Parking { since }, true) => match &node.seen.drain {
                Drain::Waiting(what) | Drain::Blocked(what)
                    if node.seen.cluster != KubeView::Missing =>
                {
                    self.wait(index, Reason::Drain(what.clone()), since, None);
                }
                Drain::Empty
                    if node.seen.node().is_some_and(|node| node.cordon == Cordon::None) =>
                {
                    self.wait(index, Reason::Drain("the cordon".into()), since, None);
                }
                _ => {
                    self.edit(index).mode = Mode::Parked { since: now };
                    self.note(Some(index), "is drained and in maintenance".into());
                }
            },
            (Mode::Parked { since }, true) => self.wait(index, Reason::Maintenance, since, None),
            (Mode::Idle, false) | (Mode::Working { .. }, _) => {}
        }
    }
}
