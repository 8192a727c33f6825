//! Follows the planner's drain of a node that an operation keeps drained.

use super::wait::Reason;
use super::world::Context;
use crate::planner::{self, Drain, Mode};

pub(super) enum Emptying {
    Done,
    Waiting(Reason),
    /// Holds why. It is never forced.
    Stuck(String),
}

impl Context<'_> {
    /// With `ends_hooks`, `afterReturn` must have run too.
    pub fn emptying(&self, name: &str, ends_hooks: bool) -> Emptying {
        let Some(node) = self.node(name) else { return Emptying::Done };
        let policy = self.world.fleet.pools[node.pool].policy;
        let owes_a_hook = ends_hooks && node.state.hooks.is_some() && !self.is_gone(name);
        let reason = match (&node.state.mode, &node.seen.drain) {
            (Mode::Parked { .. }, _) if !owes_a_hook => return Emptying::Done,
            (Mode::Parking { .. }, Drain::Blocked(why)) => return Emptying::Stuck(why.clone()),
            _ => self.waits_of(name).find(|it| **it != planner::Reason::Maintenance).cloned(),
        };
        let reason = reason.unwrap_or(planner::Reason::Drain("the cordon".into()));
        let patience =
            policy.hooks.values().map(|it| it.timeout).fold(policy.drain.timeout, |a, b| a + b);
        if self.reached(self.clock_start() + patience) {
            return Emptying::Stuck(format!("its drain timed out: {reason}"));
        }
        Emptying::Waiting(Reason::Node(name.into(), reason))
    }

    /// Its Node is Ready, so its pods are taken to be at work.
    pub fn is_live(&self, name: &str) -> bool {
        self.node(name).and_then(|it| it.seen.node()).is_some_and(|it| it.ready)
    }
}
