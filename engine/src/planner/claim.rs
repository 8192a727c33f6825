//! What operations take from the budget that rollouts use, and when they may have it.

use std::sync::Arc;

use super::observed::Health;
use super::pass::Pass;
use super::state::Stage;
use super::wait::Reason;
use super::world::{Claim, NodeView, Scope, World};

/// Why `scope` cannot be granted now, if it cannot. The world's claims must be those granted so far.
pub fn obstacle_to_claim(world: &World<'_>, scope: &Scope) -> Option<Arc<str>> {
    let index = world.nodes.iter().position(|node| Some(node.name) == scope.node());
    if let Scope::Power(name) = scope {
        return is_going_down(&world.nodes[index?]).then(|| format!("the reboot of {name}").into());
    }
    if let Scope::Agents(names) = scope {
        let is_busy = |it: &&NodeView<'_>| it.state.job().is_some() && it.seen.report().is_some();
        let busy =
            world.nodes.iter().filter(is_busy).find(|node| names.iter().any(|it| it == node.name));
        return busy.map(|it| format!("the change to {}", it.name).into());
    }
    let pass = Pass::new(world);
    let rival = world.claims.iter().find(|other| match (&other.scope, scope) {
        (Scope::Power(_) | Scope::Agents(_), _) => false,
        (Scope::Worker(_), _) | (Scope::ControlPlane(_), Scope::Worker(_)) => {
            other.scope.node() == scope.node()
        }
        _ => true,
    });
    if let Some(rival) = rival {
        return Some(rival.holder.clone());
    }
    // A dead node never ends its trial, and must not hold up its own removal.
    if let Some(index) = index.filter(|&it| pass.has_order(it) && pass.is_connected(it)) {
        return Some(format!("the change to {}", pass.node(index).name).into());
    }
    let mut other_planes =
        (0..world.nodes.len()).filter(|&it| Some(it) != index && pass.is_control_plane(it));
    let busy = match scope {
        Scope::Power(_) | Scope::Agents(_) => None,
        Scope::Worker(_) => return pass.lack_of_slot(index?),
        Scope::ControlPlane(_) => other_planes.find(|&it| pass.is_being_disturbed(it)),
        // A job that has got past its trial waits for the API, which may be what the claim is to repair.
        Scope::Cluster => other_planes.find(|&it| pass.has_order(it)),
    };
    busy.map(|it| format!("the change to {}", pass.node(it).name).into())
}

/// One that is out of reach does not count: the order is withdrawn if it returns to find a claim.
fn is_going_down(node: &NodeView<'_>) -> bool {
    match (node.state.stage(), node.seen.report()) {
        (Some(Stage::Rebooting { boot }), Some(report)) => report.boot == *boot,
        _ => false,
    }
}

impl<'a> Pass<'a> {
    /// The claim that keeps every job off this node.
    pub(super) fn claim_on(&self, index: usize) -> Option<&'a Claim> {
        let mut claims = self.world.claims.iter().filter(|it| !matches!(it.scope, Scope::Power(_)));
        claims.find(|it| it.scope.node() == Some(self.node(index).name))
    }

    /// The operation that needs this machine to stay on.
    pub(super) fn holder_of_power(&self, index: usize) -> Option<Arc<str>> {
        let name = Some(self.node(index).name);
        let claim = self.world.claims.iter().find(|it| it.scope.node() == name)?;
        Some(claim.holder.clone())
    }

    /// What has come in the way of a reboot since its job began.
    pub(super) fn obstacle_to_reboot(&self, index: usize) -> Option<Reason> {
        let holder = self.claim_in_the_way(index, true).or_else(|| self.holder_of_power(index));
        let missed = || self.member_that_is_missed(index).map(|it| Reason::Quorum(it.into()));
        let is_rival = |&other: &usize| {
            other != index && self.is_control_plane(other) && self.is_being_disturbed(other)
        };
        let rival = || {
            let other =
                (0..self.states.len()).filter(|_| self.is_control_plane(index)).find(is_rival)?;
            Some(Reason::Budget(format!("{} is being changed", self.node(other).name).into()))
        };
        holder.map(Reason::Operation).or_else(missed).or_else(rival).or(self.hands_off(index))
    }

    pub(super) fn awaits_reboot(&self, index: usize) -> bool {
        self.states[index].reboot_due && self.states[index].stage() == Some(&Stage::Publishing)
    }

    pub(super) fn claim_on_cluster(&self) -> Option<&'a Claim> {
        self.world.claims.iter().find(|it| it.scope == Scope::Cluster)
    }

    /// The operation that a new job on this node must wait for.
    pub(super) fn claim_in_the_way(&self, index: usize, takes_slot: bool) -> Option<Arc<str>> {
        let needs_the_slot = takes_slot
            && self.is_control_plane(index)
            && self.node(index).seen.health() != Health::Dormant;
        let on_the_slot = (self.world.claims.iter())
            .find(|it| needs_the_slot && matches!(it.scope, Scope::ControlPlane(_)));
        let name = self.node(index).name;
        let on_the_agent = (self.world.claims.iter())
            .find(|it| matches!(&it.scope, Scope::Agents(all) if all.iter().any(|it| it == name)));
        let claim =
            self.claim_on_cluster().or(self.claim_on(index)).or(on_the_slot).or(on_the_agent)?;
        Some(claim.holder.clone())
    }

    fn has_order(&self, index: usize) -> bool {
        let state = &self.states[index];
        // A machine that is back from its reboot has carried the order out.
        let is_back = matches!(state.stage(), Some(Stage::Rebooting { .. })) && !state.reboot_due;
        state.order().is_some() && !is_back
    }

    fn is_connected(&self, index: usize) -> bool {
        self.node(index).seen.report().is_some()
    }

    fn is_being_disturbed(&self, index: usize) -> bool {
        let is_given_up = self.is_left_out(index) && !self.is_connected(index);
        // It gives way, since it may be waiting for the very reset that takes a dead member out.
        let awaits_reboot = self.awaits_reboot(index);
        self.is_changing(index)
            && !is_given_up
            && !awaits_reboot
            && self.node(index).seen.health() != Health::Dormant
    }

    fn lack_of_slot(&self, index: usize) -> Option<Arc<str>> {
        let node = self.node(index);
        // An autoscaler empties several at once, and each would wait for the others' slots.
        let is_emptied = node.seen.node().is_some_and(|it| it.taken_by.is_some() && it.is_empty);
        let is_idle = node.seen.health() == Health::Dormant || is_emptied;
        if node.maintenance || is_idle || self.is_out(index) {
            return None;
        }
        let mut others: Vec<_> =
            (0..self.states.len()).filter(|&it| self.node(it).pool == node.pool).collect();
        let used = self.used_by_others(self.count_slots(&others), index);
        others.retain(|it| *it != index);
        (used >= self.world.pools[node.pool].budget)
            .then(|| format!("a slot: {}", self.name_holders(node.pool, &others)).into())
    }
}
