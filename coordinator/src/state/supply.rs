//! The pools with `machines` as the engine sees them, and the writes that follow from its decisions.

use std::collections::HashSet;

use drover_engine::Time;
use drover_engine::estate::{Data, Estate, Life};
use drover_engine::machines::repair;
use drover_engine::machines::supply::{self, Changes, Supply};
use drover_engine::operation::Work;
use drover_engine::planner::{Management, World};
use drover_spec::{Cluster, Pool};

use super::batch::Batch;
use super::records::{PoolRecord, Shape};
use super::world::with_world;
use super::{DROVER, Fleet};
use crate::error::Error;

impl Fleet {
    /// Machines follow a spec only once its settings have proved good, so a rollback of those destroys none.
    pub fn supplied_spec(&self) -> Option<&Cluster> {
        self.specs().get(&self.rollout().last_completed()).map(|it| &**it)
    }

    pub fn supplied_pools(&self) -> impl Iterator<Item = &Pool> {
        self.supplied_spec().into_iter().flat_map(|it| &it.pools).filter(|it| it.machines.is_some())
    }

    /// Gives `look` those pools of `spec` that have `machines`.
    pub fn with_pools<T>(
        &self,
        spec: Option<&Cluster>,
        look: impl FnOnce(&World<'_>, &Estate<'_>, &[supply::Pool<'_>]) -> T,
    ) -> T {
        let (estate, unused) = (self.estate(), Supply::default());
        let salt = format!(
            "{} {}",
            self.meta().coordinator,
            self.cluster_record().restored.unwrap_or_default().0
        );
        let is_taken = |name: &str| {
            self.nodes.contains_key(name)
                || self.made().contains_key(name)
                || self.cluster().is_some_and(|it| it.nodes.contains_key(name))
        };
        let mut pools = Vec::new();
        for (spec, (index, pool)) in spec
            .into_iter()
            .flat_map(|spec| spec.pools.iter().enumerate().map(move |it| (spec, it)))
        {
            let Some(machines) = &pool.machines else { continue };
            let is_own = |name: &str| {
                self.made().get(name).is_some_and(|it| {
                    it.pool == pool.name && !matches!(it.life, Life::Spare | Life::SetAside)
                })
            };
            let foreign = self.nodes.iter().filter(|(name, node)| {
                !is_own(name)
                    && node.record.management != Management::Released
                    && spec
                        .place(&node.record.identity(name))
                        .ok()
                        .flatten()
                        .is_some_and(|it| it.pool == index)
            });
            let own = estate.machines.iter().filter(|(name, _)| is_own(name));
            pools.push(supply::Pool {
                name: &pool.name,
                machines,
                size: pool.size,
                supply: self.pool_record(&pool.name).map_or(&unused, |it| &it.supply),
                foreign: foreign.count(),
                own: own.map(|(name, it)| (*name, it)).collect(),
                spares: pool
                    .servers()
                    .filter(|it| machines.recipe.takes_servers() && self.is_spare(it))
                    .collect(),
                salt: &salt,
                is_taken: &is_taken,
            });
        }
        with_world(self, |world| look(world, &estate, &pools))
    }

    /// Refuses where the pool cannot be scaled just now.
    pub fn with_pool<T>(
        &self,
        name: &str,
        look: impl FnOnce(&World<'_>, &supply::Pool<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.require_machines_to_move()?;
        self.with_pools(self.supplied_spec(), |world, _, pools| {
            let none = || {
                Error::Refused(format!(
                    "the last completed revision has no pool {name:?} with `machines`"
                ))
            };
            look(world, pools.iter().find(|it| it.name == name).ok_or_else(none)?)
        })
    }

    pub fn machines_wait(&self) -> bool {
        !self.cluster_record().waiting_pools.is_empty()
    }

    pub fn require_machines_to_move(&self) -> Result<(), Error> {
        match self.machines_wait() {
            true => Err(Error::Refused(
                "after a restore, machines stay as they are until you apply a spec to all of their pools".into(),
            )),
            false => Ok(()),
        }
    }

    /// Drover has given it back, or knows of no system on it.
    fn is_spare(&self, server: &str) -> bool {
        let is_in_use = self.nodes.contains_key(server)
            || self.cluster().is_some_and(|it| it.nodes.contains_key(server))
            || self.data_on(server, false) != Data::None;
        match self.made().get(server) {
            _ if is_in_use => false,
            Some(made) => made.life == Life::Spare,
            None => !self.is_installed(server),
        }
    }

    pub fn shape_of(&self, pool: &Pool) -> Option<&Shape> {
        self.pool_record(&pool.name)?.shapes.get(&pool.machines.as_ref()?.recipe.digest().short())
    }

    /// Builds on what the batch holds for the pool already.
    pub fn edit_pool(&self, batch: &mut Batch, name: &str, edit: impl FnOnce(&mut PoolRecord)) {
        let earlier =
            batch.pools.iter().position(|it| it.0 == name).and_then(|it| batch.pools.remove(it).1);
        let mut record = earlier.or_else(|| self.pool_record(name).cloned()).unwrap_or_default();
        edit(&mut record);
        batch.pools.push((name.into(), Some(record)));
    }

    /// Forgets those of recipes that no spec has any more.
    pub fn remember_shape(&self, batch: &mut Batch, pool: &Pool, shape: Shape) {
        let key = |pool: &Pool| Some(pool.machines.as_ref()?.recipe.digest().short());
        let used: Vec<_> =
            self.specs().values().filter_map(|it| key(it.pool(&pool.name)?)).collect();
        self.edit_pool(batch, &pool.name, |record| {
            record.shapes.retain(|it, _| used.contains(it));
            record.shapes.extend(key(pool).map(|it| (it, shape)));
        });
    }

    pub fn store_changes(&self, batch: &mut Batch, author: &str, changes: Changes) {
        for (name, supply) in changes.supplies {
            self.edit_pool(batch, &name, |it| it.supply = supply);
        }
        batch.made.extend(changes.machines.into_iter().map(|(name, it)| (name, Some(it))));
        for work in changes.start {
            self.start_operation(batch, author, work);
        }
    }

    /// What is due for machines and repairs, and when time alone makes more due.
    pub fn machine_work(&mut self) -> (Option<Batch>, Option<Time>) {
        let has_repairs =
            self.governing_spec().is_some_and(|it| it.pools.iter().any(|it| it.repair.is_some()));
        let is_idle =
            self.made().is_empty() && self.supplied_pools().next().is_none() && !has_repairs;
        if is_idle || self.machines_wait() {
            self.derived.unrepaired.clear();
            return (None, None);
        }
        let works = || self.operations.open().map(|it| &it.work);
        let in_repair = Vec::from_iter(
            works().filter(|it| matches!(it, Work::Repair(_))).filter_map(Work::node),
        );
        let mut busy: HashSet<_> = works().filter_map(Work::machine).collect();
        let mut batch = Batch::default();
        let (held_back, wake_at) = self.with_pools(self.supplied_spec(), |world, estate, pools| {
            // One that an open rollout takes away has lost its nodes already, and must not make up for them.
            let mut pools = pools.to_vec();
            pools.retain(|it| {
                self.governing_spec()
                    .and_then(|spec| spec.pool(it.name))
                    .is_some_and(|it| it.machines.is_some())
            });
            let mut changes = supply::decide(world, estate, &pools, &busy);
            let retries = pools
                .iter()
                .filter_map(|it| Some(it.setback()?.retry_at))
                .filter(|it| *it > world.now);
            busy.extend(works().filter_map(Work::node));
            let mut repairs = repair::due(world, estate, &busy, &in_repair);
            if changes.is_empty() {
                changes.start.append(&mut repairs.start);
            }
            self.store_changes(&mut batch, DROVER, changes);
            self.forgive_the_cured(estate, &mut batch);
            (repairs.held_back, retries.chain(repairs.wake_at).min())
        });
        self.derived.unrepaired = held_back;
        let is_empty = batch.pools.is_empty()
            && batch.made.is_empty()
            && batch.operations.is_empty()
            && batch.nodes.is_empty();
        ((!is_empty).then_some(batch), wake_at)
    }

    /// `None` for a pool whose driver is no longer asked.
    pub fn see_strangers(&mut self, pool: &str, listed: Option<Result<Vec<String>, String>>) {
        match listed {
            Some(listed) => self.observed.strangers.insert(pool.into(), listed),
            None => self.observed.strangers.remove(pool),
        };
    }
}
