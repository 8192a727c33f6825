//! Updated nodes that go down for no known reason. One does in any large fleet. Two may be a pattern, which is for a
//! person to judge.

use drover_spec::text::some_of;

use super::observed::Health;
use super::pass::Pass;
use super::state::Visit;

impl Pass<'_> {
    /// A mark explains what follows it. One that is put on a node that is down already explains nothing.
    pub(super) fn note_taking(&mut self, index: usize) {
        let Some(visit) = self.visit(index).filter(|it| !it.was_taken) else { return };
        let is_taken =
            self.hands_off(index).is_some() || self.was_cordoned_since(index, &visit.before);
        if is_taken && !self.node(index).seen.health().is_broken() {
            self.edit_visit(index, |it| it.was_taken = true);
        }
    }

    pub(super) fn count_loss(&mut self, index: usize, why: &str) {
        if self.visit(index).is_some_and(|it| it.lost.is_none()) {
            self.pause_on_second_loss(index, why);
            let now = self.world.now;
            self.edit_visit(index, |it| it.lost = Some(now));
        }
    }

    /// A change that makes the kernel panic leaves a node that is well again after its boot.
    pub(super) fn count_crash(&mut self, index: usize, visit: &Visit) {
        let seen = self.node(index).seen;
        let has_crashed = seen.followed_a_crash && seen.has_rebooted(&visit.before);
        if !has_crashed || visit.was_taken || visit.crashed == seen.boot() {
            return;
        }
        self.edit_visit(index, |it| it.crashed = seen.boot());
        match visit.crashed {
            Some(_) => {
                self.pause(index, "after the change, the machine has crashed more than once")
            }
            None => {
                self.count_loss(index, "after the change, the machine crashed or lost its power")
            }
        }
    }

    /// Or a change that kills machines could take one canary after another, wherever dead Nodes get deleted.
    pub(super) fn count_vanishing(&mut self, index: usize) {
        let Some(visit) = self.visit(index) else { return };
        let is_untouched = self.states[index].stage().is_some_and(|it| it.is_before_trial())
            || (self.states[index].job().is_none() && self.lacks(index).is_some());
        if self.is_on_probation(index, &visit) && !visit.was_taken && !is_untouched {
            self.pause_on_second_loss(index, "its Node was deleted before it had passed");
            self.rollout.vanished.push(self.node(index).name.into());
        }
    }

    fn pause_on_second_loss(&mut self, index: usize, why: &str) {
        let is_lost = |&other: &usize| {
            let lost = self.visit(other).and_then(|it| it.lost);
            other != index && lost.is_some_and(|at| at >= self.rollout.resumed)
        };
        let lost = (0..self.states.len()).filter(is_lost).map(|it| self.node(it).name.to_owned());
        let earlier: Vec<_> = lost.chain(self.rollout.vanished.iter().cloned()).collect();
        if earlier.is_empty() {
            self.warn(Some(index), format!("{why}; a second such node pauses the rollout"));
        } else {
            self.pause(index, &format!("{why}, and {} was lost too", some_of(&earlier, 3)));
        }
    }

    pub(super) fn forget_explained_loss(&mut self, index: usize, visit: &Visit) {
        let Some(lost) = visit.lost else { return };
        let seen = self.node(index).seen;
        let is_well = seen.health() == Health::Healthy
            && seen.report().is_some()
            && seen.new_pressure(&visit.before).is_none();
        let was_rebooted = seen.has_rebooted(&visit.before) && !seen.followed_a_crash;
        // A resume has accepted it, so that the next one is news.
        if is_well && (was_rebooted || lost < self.rollout.resumed) {
            self.edit_visit(index, |it| it.lost = None);
        }
    }
}
