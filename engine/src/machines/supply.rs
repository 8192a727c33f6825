//! Keeps a pool at its size, and its machines on the present recipe.
//!
//! A healthy machine is destroyed only if a plan, a command or the autoscaler has named it, or if its successor works.
//! A count alone never picks one.

use std::collections::HashSet;
use std::time::Duration;

use drover_spec::Digest;
use drover_spec::machines::Machines;
use serde::{Deserialize, Serialize};

use crate::Backoff;
use crate::estate::{Cause, Estate, Failure, FailureKind, Life, MachineView, Made};
use crate::operation::{Destroy, Make, Work};
use crate::planner::{Agent, KubeView, World};
use crate::time::Time;

const AFTER_A_REFUSAL: Backoff =
    Backoff { first: Duration::from_secs(30), longest: Duration::from_mins(30) };
const AFTER_A_BAD_MACHINE: Backoff =
    Backoff { first: Duration::from_mins(5), longest: Duration::from_hours(12) };
const LOST_AFTER: Duration = Duration::from_mins(5);
/// With the ending, a name fits the shortest limit among the drivers.
const LONGEST_STEM: usize = 24;

/// What is stored for a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Supply {
    /// How many nodes it should have, with those that Drover did not make.
    pub target: usize,
    /// Those that `target` was last brought in line with.
    pub bounds: Option<Bounds>,
    /// The machines that the last plan to change the bounds named for destruction.
    pub named: Vec<String>,
    /// Numbers the next machine's name.
    pub serial: u64,
    /// The recipe of the last machine that worked.
    pub proven: Option<Digest>,
    pub setback: Option<Setback>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    size: Option<usize>,
    min: usize,
    max: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setback {
    pub machine: String,
    pub failure: Failure,
    pub recipe: Digest,
    pub in_a_row: u32,
    pub retry_at: Time,
}

#[derive(Clone)]
pub struct Pool<'a> {
    pub name: &'a str,
    pub machines: &'a Machines,
    pub size: Option<usize>,
    pub supply: &'a Supply,
    /// Its nodes that Drover did not make.
    pub foreign: usize,
    /// Those that Drover has made for it.
    pub own: Vec<(&'a str, &'a MachineView<'a>)>,
    /// Its listed servers that may be installed now.
    pub spares: Vec<&'a str>,
    /// Makes its names unlike another cluster's, and unlike those from before a restore.
    pub salt: &'a str,
    /// Whether a machine, a node or a Node has that name.
    pub is_taken: &'a dyn Fn(&str) -> bool,
}

/// To be stored in one write.
#[derive(Debug, Default)]
pub struct Changes {
    pub supplies: Vec<(String, Supply)>,
    pub machines: Vec<(String, Made)>,
    pub start: Vec<Work>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.supplies.is_empty() && self.machines.is_empty() && self.start.is_empty()
    }

    fn set(&mut self, name: &str, machine: &MachineView<'_>, life: Life) {
        self.machines.push((name.into(), machine.made.with(life)));
    }

    pub fn dismiss(&mut self, name: &str, machine: &MachineView<'_>) {
        self.set(name, machine, Life::Leaving(Cause::Asked));
    }
}

/// `busy` are the machines that an open operation makes or destroys. Call it again once the changes are stored.
pub fn decide(
    fleet: &World<'_>,
    estate: &Estate<'_>,
    pools: &[Pool<'_>],
    busy: &HashSet<&str>,
) -> Changes {
    let mut changes = Changes::default();
    for (&name, machine) in &estate.machines {
        let has_pool = || pools.iter().any(|it| it.name == machine.made.pool);
        match machine.made.life {
            Life::Leaving(cause) if !busy.contains(name) => {
                changes.start.push(Work::Destroy(Destroy::new(name, cause)));
            }
            Life::Arrived { .. } if !has_pool() => changes.set(name, machine, Life::Serving),
            Life::Failed(_) if !has_pool() => {
                changes.set(name, machine, Life::Leaving(Cause::NeverWorked));
            }
            _ => {}
        }
    }
    for pool in pools {
        let mut supply = pool.supply.clone();
        let mut own = Changes::default();
        let steps =
            [Pool::take_note, Pool::follow_spec, Pool::give_up_lost, Pool::grow, Pool::replace];
        for step in steps {
            step(pool, &Moment { fleet, estate }, &mut supply, &mut own);
            if !own.is_empty() || supply != *pool.supply {
                break;
            }
        }
        changes.supplies.extend((supply != *pool.supply).then(|| (pool.name.into(), supply)));
        changes.machines.append(&mut own.machines);
        changes.start.append(&mut own.start);
    }
    changes
}

struct Moment<'a> {
    fleet: &'a World<'a>,
    estate: &'a Estate<'a>,
}

impl<'a> Pool<'a> {
    pub fn count(&self) -> usize {
        self.foreign + self.own.iter().filter(|(_, it)| it.counts()).count()
    }

    pub fn bounds(&self) -> Bounds {
        Bounds { size: self.size, min: self.machines.min, max: self.machines.max }
    }

    pub fn has_new_bounds(&self) -> bool {
        self.supply.bounds != Some(self.bounds())
    }

    /// A `size` counts when it changes. Otherwise the pool stays as it was last scaled.
    pub fn target(&self) -> usize {
        self.machines.clamp(match (self.supply.bounds, self.size) {
            (Some(before), Some(size)) if before.size != Some(size) => size,
            (Some(_), _) => self.supply.target,
            (None, size) => size.unwrap_or(self.count()),
        })
    }

    pub fn is_outdated(&self, machine: &MachineView<'_>) -> bool {
        machine.made.life == Life::Serving
            && machine.is_member
            && machine.made.recipe != self.machines.recipe
    }

    /// Those that would go for it to have `target` nodes. There are fewer if the rest may not.
    pub fn surplus(&self, fleet: &World<'_>, target: usize) -> Vec<(&'a str, &'a MachineView<'a>)> {
        let mut free = self.own.clone();
        free.retain(|(_, it)| it.counts() && it.protection().is_none());
        free.sort_by_cached_key(|(name, it)| {
            let works = fleet.node(name).is_some_and(|it| it.seen.health().is_available());
            (!it.made.is_coming(), works, !self.is_outdated(it), std::cmp::Reverse(it.made.began))
        });
        free.truncate(self.count().saturating_sub(target));
        free
    }

    /// The names of the next machines, each with the `serial` that follows it.
    pub fn next_names(&self) -> Box<dyn Iterator<Item = (String, u64)> + '_> {
        if self.machines.recipe.takes_servers() {
            return Box::new(self.spares.iter().map(|it| ((*it).into(), self.supply.serial)));
        }
        Box::new(self.numbered_names().filter(|(name, _)| !(self.is_taken)(name)))
    }

    /// As if the driver made new machines, whatever it does.
    pub fn numbered_names(&self) -> impl Iterator<Item = (String, u64)> {
        let plain =
            |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' };
        let stem: String = self.name.chars().take(LONGEST_STEM).map(plain).collect();
        (self.supply.serial..).map(move |serial| {
            let digest = Digest::of(format!("{} {} {serial}", self.salt, self.name).as_bytes());
            (format!("{stem}-{:.6}", digest.short()), serial + 1)
        })
    }

    /// One that is about an earlier recipe says nothing.
    pub fn setback(&self) -> Option<&'a Setback> {
        self.supply.setback.as_ref().filter(|it| it.recipe == self.machines.recipe.digest())
    }

    fn is_proven(&self) -> bool {
        self.supply.proven == Some(self.machines.recipe.digest())
    }

    /// The canary of a new recipe did not work, and the pool lacks nothing. So only a person tries again.
    pub fn has_stopped_replacing(&self) -> bool {
        !self.is_proven()
            && self.setback().is_some_and(|it| it.failure.kind == FailureKind::DidNotWork)
    }

    fn has(&self, is_meant: impl Fn(&Life) -> bool) -> bool {
        self.own.iter().any(|(_, it)| is_meant(&it.made.life))
    }

    /// Of one machine that has arrived or failed.
    fn take_note(&self, at: &Moment<'_>, supply: &mut Supply, changes: &mut Changes) {
        for &(name, machine) in &self.own {
            let recipe = machine.made.recipe.digest();
            let is_current = machine.made.recipe == self.machines.recipe;
            match &machine.made.life {
                Life::Arrived { replaces } => {
                    if is_current {
                        (supply.proven, supply.setback) = (Some(recipe), None);
                    }
                    return self.welcome((name, machine), replaces.as_deref(), changes);
                }
                Life::Failed(failure) => {
                    if is_current {
                        supply.setback = Some(self.set_back(name, failure, at.fleet.now));
                    }
                    return changes.set(name, machine, Life::Leaving(Cause::NeverWorked));
                }
                _ => {}
            }
        }
    }

    fn set_back(&self, name: &str, failure: &Failure, now: Time) -> Setback {
        // Machines that were begun together count as one try.
        let earlier = self.setback().map_or(0, |it| it.in_a_row - u32::from(now < it.retry_at));
        let delays = match failure.kind {
            FailureKind::DidNotWork => AFTER_A_BAD_MACHINE,
            FailureKind::SoldOut | FailureKind::NotMade => AFTER_A_REFUSAL,
        };
        Setback {
            machine: name.into(),
            failure: failure.clone(),
            recipe: self.machines.recipe.digest(),
            in_a_row: earlier.saturating_add(1),
            retry_at: now + delays.after(earlier),
        }
    }

    fn welcome(
        &self,
        (name, new): (&str, &MachineView<'_>),
        replaces: Option<&str>,
        changes: &mut Changes,
    ) {
        let old = self.own.iter().find(|(it, _)| Some(*it) == replaces);
        let old =
            old.filter(|(_, it)| self.is_outdated(it) && new.made.recipe == self.machines.recipe);
        match old {
            _ if replaces.is_none() || self.count() < self.target() => {}
            Some((name, old)) => changes.set(name, old, Life::Leaving(Cause::Replaced)),
            // The old one has gone with a scale-in, or the recipe has changed again.
            None => return changes.set(name, new, Life::Leaving(Cause::Replaced)),
        }
        changes.set(name, new, Life::Serving);
    }

    fn follow_spec(&self, _: &Moment<'_>, supply: &mut Supply, changes: &mut Changes) {
        if self.has_new_bounds() {
            let named = std::mem::take(&mut supply.named);
            (supply.target, supply.bounds) = (self.target(), Some(self.bounds()));
            let going = named
                .iter()
                .filter_map(|name| self.own.iter().find(|it| it.0 == name && it.1.counts()));
            for (name, machine) in going.take(self.count().saturating_sub(supply.target)) {
                changes.dismiss(name, machine);
            }
            return;
        }
        // One of an earlier recipe may be in another account.
        for (name, MachineView { made, .. }) in &self.own {
            if made.recipe == self.machines.recipe && made.credentials != self.machines.credentials
            {
                let credentials = self.machines.credentials.clone();
                changes.machines.push(((*name).into(), Made { credentials, ..(*made).clone() }));
            }
        }
    }

    /// As when a cloud takes a spot instance back, and its controller deletes the Node.
    fn give_up_lost(&self, at: &Moment<'_>, _: &mut Supply, changes: &mut Changes) {
        for (name, machine) in
            self.own.iter().filter(|(_, it)| it.made.life == Life::Serving && !it.has_node)
        {
            let Some(node) = at.fleet.node(name).filter(|_| machine.is_member) else { continue };
            if let Agent::Offline { since } = node.seen.agent
                && node.seen.cluster == KubeView::Missing
                && at.estate.after(since, LOST_AFTER).is_some_and(|it| it <= at.fleet.now)
                && machine.protection().is_none()
                && at.estate.doubt(at.fleet, node.pool).is_none()
            {
                changes.set(name, machine, Life::Leaving(Cause::Lost));
            }
        }
    }

    /// How many may be begun now.
    fn room(&self, at: &Moment<'_>) -> usize {
        // One that cannot be destroyed must not get company.
        let is_clearing = self.has(|it| *it == Life::Leaving(Cause::NeverWorked));
        let is_resting = self.setback().is_some_and(|it| at.fleet.now < it.retry_at);
        if at.estate.in_view_since.is_none() || is_clearing || is_resting {
            0
        } else if self.is_proven() && self.setback().is_none() {
            usize::MAX
        } else {
            let is_canary = |it: &Made| it.is_coming() && it.recipe == self.machines.recipe;
            usize::from(!self.own.iter().any(|(_, it)| is_canary(it.made)))
        }
    }

    fn grow(&self, at: &Moment<'_>, supply: &mut Supply, changes: &mut Changes) {
        // Then a quota may have no room for the new one before the old one has gone.
        let makes_way =
            self.machines.old_first && self.has(|it| *it == Life::Leaving(Cause::Replaced));
        let lacking = self.target().saturating_sub(self.count() + usize::from(makes_way));
        for name in self.next_names().take(lacking.min(self.room(at))) {
            self.begin(name, None, at, supply, changes);
        }
    }

    fn replace(&self, at: &Moment<'_>, supply: &mut Supply, changes: &mut Changes) {
        // It has too many if a machine that was given up has come back.
        let is_at_rest = !self.has(|it| matches!(it, Life::Coming { .. } | Life::Leaving(_)))
            && self.count() >= self.target()
            && !at.fleet.rollout.is_open();
        if !is_at_rest || self.room(at) == 0 || self.has_stopped_replacing() {
            return;
        }
        let outdated = self.own.iter().filter(|(name, it)| {
            self.is_outdated(it) && obstacle_to_replacing(at.fleet, name, it).is_none()
        });
        let Some(&(old, machine)) = outdated.min_by_key(|(_, it)| it.made.began) else { return };
        if self.machines.old_first {
            changes.set(old, machine, Life::Leaving(Cause::Replaced));
        } else if let Some(name) = self.next_names().next() {
            self.begin(name, Some(old.into()), at, supply, changes);
        }
    }

    fn begin(
        &self,
        (name, serial): (String, u64),
        replaces: Option<String>,
        at: &Moment<'_>,
        supply: &mut Supply,
        changes: &mut Changes,
    ) {
        let soaks = !self.is_proven() && self.own.iter().any(|(_, it)| self.is_outdated(it));
        let made = Made {
            pool: self.name.into(),
            recipe: self.machines.recipe.clone(),
            credentials: self.machines.credentials.clone(),
            provider_id: None,
            began: at.fleet.now,
            life: Life::Coming { replaces },
        };
        supply.serial = serial;
        changes.start.push(Work::Make(Make::new(&name, self.machines.join_timeout, soaks)));
        changes.machines.push((name, made));
    }
}

/// As the rest of a sentence about it.
pub fn obstacle_to_replacing(
    fleet: &World<'_>,
    name: &str,
    machine: &MachineView<'_>,
) -> Option<String> {
    let node = fleet.node(name)?;
    let is_closed = fleet.pools[node.pool].closed_until.is_some();
    (machine.protection())
        .or_else(|| node.seen.is_with_others().then(|| "is cordoned by someone else".into()))
        .or_else(|| is_closed.then(|| "waits for a rollout window".into()))
}
