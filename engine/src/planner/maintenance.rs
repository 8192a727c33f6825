//! Moves nodes into and out of maintenance.

use super::observed::{Cluster, Cordon, Drain};
use super::state::Step;
use super::{Pass, Reason};

impl Pass<'_> {
    pub(super) fn maintain(&mut self, index: usize) {
        let (node, now) = (self.node(index), self.world.now);
        match (self.states[index].step.clone(), node.maintenance) {
            (Step::Idle, true) => {
                let state = self.edit(index);
                (state.step, state.cordon) = (Step::Parking { since: now }, true);
                self.note(Some(index), "is being drained for maintenance".into());
            }
            (Step::Parking { .. } | Step::Parked { .. }, false) => {
                self.edit(index).step = Step::Idle;
                self.note(Some(index), "leaves maintenance".into());
            }
            (Step::Parking { since }, true) => match &node.seen.drain {
                Drain::Waiting(what) | Drain::Blocked(what)
                    if node.seen.cluster != Cluster::Missing =>
                {
                    self.wait(index, Reason::Drain(what.clone()), since, None);
                }
                Drain::Empty
                    if node.seen.node().is_some_and(|node| node.cordon == Cordon::None) =>
                {
                    self.wait(index, Reason::Drain("the cordon".into()), since, None);
                }
                _ => {
                    self.edit(index).step = Step::Parked { since: now };
                    self.note(Some(index), "is drained and in maintenance".into());
                }
            },
            (Step::Parked { since }, true) => self.wait(index, Reason::Maintenance, since, None),
            (Step::Idle, false) | (Step::Working { .. }, _) => {}
        }
    }
}
