//! Pools go one after another. One that waits only for dead nodes lets the later ones pass, once the change is proved.

use std::collections::HashSet;
use std::sync::Arc;

use drover_spec::text::some_of;

use super::pass::Pass;
use super::state::RolloutState;

/// A pool that cannot go on because of these nodes.
struct Stalled {
    pool: usize,
    nodes: Vec<usize>,
    /// Its own canaries have passed.
    is_proved: bool,
}

impl Pass<'_> {
    pub(super) fn admit(&mut self) {
        let mut members = vec![Vec::new(); self.world.pools.len()];
        for (index, node) in self.world.nodes.iter().enumerate() {
            members[node.pool].push(index);
        }
        let mut at_work: Option<Arc<str>> = None;
        let mut stalled: Vec<Stalled> = Vec::new();
        for (pool, members) in members.iter().enumerate() {
            let unproved = stalled.iter().find(|it| !it.is_proved);
            let unproved = unproved.filter(|_| !self.has_proved_change(members));
            let earlier = at_work.clone().or(unproved.map(|it| self.name_of(it.pool)));
            if earlier.is_none() && members.iter().any(|&it| self.is_owed(it)) {
                stalled.iter().for_each(|it| self.tell_of_passing(it));
            }
            self.admit_pool(pool, members, earlier.clone().filter(|_| self.rollout.is_forward()));
            for &index in members {
                self.release_cordon(index);
            }
            if self.is_finished(pool, members) {
                continue;
            }
            let nodes = self.nodes_that_stall(pool, members);
            if earlier.is_some() || nodes.is_empty() || !self.rollout.is_forward() {
                at_work = earlier.or(Some(self.name_of(pool)));
            } else {
                let is_proved = members.iter().any(|&it| self.proved_variant(it).is_some());
                stalled.push(Stalled { pool, nodes, is_proved });
            }
        }
        let is_over = at_work.is_none() && stalled.is_empty();
        if is_over && self.rollout.state == RolloutState::Running && !self.is_parking() {
            self.rollout.state = RolloutState::Done;
            let outcome = if self.rollout.is_forward() { "complete" } else { "rolled back" };
            self.note(None, format!("revision {} is {outcome}", self.rollout.revision));
        }
    }

    fn name_of(&self, pool: usize) -> Arc<str> {
        self.world.pools[pool].name.into()
    }

    fn proved_variant(&self, index: usize) -> Option<u64> {
        let visit = self.visit(index).filter(|it| it.settled.is_some())?;
        self.is_cleared(self.node(index).pool).then_some(visit.variant)
    }

    /// These nodes have begun already, or get the very change that has passed elsewhere.
    fn has_proved_change(&self, members: &[usize]) -> bool {
        let proved: HashSet<_> =
            (0..self.states.len()).filter_map(|it| self.proved_variant(it)).collect();
        members.iter().any(|&index| {
            let assessment = self.node(index).seen.assessment.as_ref();
            let is_proved = assessment.is_some_and(|it| proved.contains(&it.variant));
            self.visit(index).is_some() || (self.is_owed(index) && is_proved)
        })
    }

    fn tell_of_passing(&mut self, stalled: &Stalled) {
        let pool = self.world.pools[stalled.pool].name;
        if self.rollout.state == RolloutState::Running && self.rollout.passed.insert(pool.into()) {
            let names: Vec<_> = stalled.nodes.iter().map(|it| self.node(*it).name).collect();
            let names = some_of(&names, 3);
            let text = format!(
                "later pools go on while pool {pool} waits for {names}; it catches up after that"
            );
            self.warn(None, text);
        }
    }
}
