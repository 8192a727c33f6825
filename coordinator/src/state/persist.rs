//! Writes the fleet to the store. Memory changes only after the store has.

use std::collections::{BTreeMap, HashSet};

use drover_engine::planner::Rollout;
use drover_proto::phase::RolloutPhase;
use drover_spec::Digest;
use serde::Serialize;

use super::Fleet;
use super::batch::Batch;
use super::node::Node;
use super::records::{Meta, Revision, cause_of, configs_of};
use crate::store::{Entry, StoreError, Transaction};

const MAX_EVENTS: usize = 10_000;

pub const META: &str = "meta";
pub const AUTHORITY: &str = "authority";
pub(super) const ROLLOUT: &str = "rollout";
pub const LIFECYCLE: &str = "lifecycle";
pub(super) const NODES: &str = "node/";
pub(super) const OPERATIONS: &str = "operation/";
pub(super) const MACHINES: &str = "machine/";
pub(super) const MADE: &str = "made/";
pub(super) const POOLS: &str = "pool/";
pub(super) const FORMER: &str = "former/";
pub const TOKENS: &str = "token/";
pub(super) const CONFIGS: &str = "config/";
pub(super) const REVISIONS: &str = "revision/";
pub(super) const SPECS: &str = "spec/";
pub const SECRETS: &str = "secret/";
pub(super) const EVENTS: &str = "event/";

/// What memory gets of a batch that the store has taken.
pub(super) struct Prepared {
    batch: Batch,
    meta: Meta,
    new_configs: HashSet<Digest>,
}

impl Fleet {
    pub(super) fn prepare(&self, mut batch: Batch) -> Result<(Transaction, Prepared), StoreError> {
        self.record_outcome(&mut batch);
        self.tidy_operations(&mut batch);
        for (event, number) in batch.events.iter_mut().zip(self.last_event() + 1..) {
            event.number = number;
        }
        let removed = batch.secrets.iter().filter(|(_, record)| record.is_none());
        let spent = removed.filter_map(|(name, _)| Some(self.secrets().get(name)?.newest()));
        let meta = Meta {
            transactions: self.meta().transactions + 1,
            restored: false,
            spent_secret_version: spent.chain(self.meta().spent_secret_version).max(),
            ..self.meta().clone()
        };
        let records = batch.nodes.iter().filter_map(|(_, record)| record.as_ref());
        let new_configs: HashSet<_> =
            records.flat_map(configs_of).filter(|it| !self.stored.configs.contains(it)).collect();
        let mut transaction = self.transaction(&batch)?;
        transaction.put.push(entry(META, &meta)?);
        for digest in &new_configs {
            transaction.put.push(entry(&format!("{CONFIGS}{digest}"), &*self.config(*digest))?);
        }
        Ok((transaction, Prepared { batch, meta, new_configs }))
    }

    /// Once the store has taken the transaction.
    pub(super) fn finish(&mut self, Prepared { batch, meta, new_configs }: Prepared) {
        self.stored.meta = meta;
        self.stored.configs.extend(new_configs);
        self.absorb(batch);
    }

    /// The configs that some node has, wants or may go back to.
    fn used_configs(&self) -> HashSet<Digest> {
        let wanted =
            self.nodes.values().flat_map(|node| [node.goal.want, node.goal.resolved]).flatten();
        let recorded = self.nodes.values().flat_map(|node| configs_of(&node.record));
        // Neighbours mostly have the same ones.
        let mut used = HashSet::new();
        let mut last = None;
        for digest in recorded.chain(wanted.map(|version| version.config)) {
            if last.replace(digest) != Some(digest) {
                used.insert(digest);
            }
        }
        used
    }

    /// Drops what earlier plans have resolved, and no one has applied.
    pub fn forget_planned_configs(&mut self) {
        let used = self.used_configs();
        self.derived.configs.retain(|digest, _| used.contains(digest));
    }

    /// Removes the configs that no node needs from the store.
    pub fn unused_configs(&self) -> Batch {
        let mut batch = Batch::default();
        batch.forgotten_configs.extend(self.stored.configs.difference(&self.used_configs()));
        batch
    }

    fn record_outcome(&self, batch: &mut Batch) {
        let Some(rollout) = &batch.rollout else { return };
        if let Some(revision) =
            batch.revisions.get(&rollout.revision).or(self.revisions().get(&rollout.revision))
        {
            let revision = Revision {
                outcome: RolloutPhase::of(rollout),
                message: cause_of(rollout).0,
                ..revision.clone()
            };
            batch.revisions.insert(revision.number, revision);
        }
    }

    fn transaction(&self, batch: &Batch) -> Result<Transaction, StoreError> {
        let expect = vec![(META.to_owned(), Some(entry(META, self.meta())?.value))];
        let mut put = Vec::new();
        let mut delete = Vec::new();
        put.extend(batch.rollout.as_ref().map(|rollout| entry(ROLLOUT, rollout)));
        put.extend(
            batch
                .spec
                .as_ref()
                .map(|(number, sources, _)| entry(&numbered(SPECS, *number), sources)),
        );
        put.extend(
            batch
                .revisions
                .values()
                .map(|revision| entry(&numbered(REVISIONS, revision.number), revision)),
        );
        put.extend(batch.trust.as_ref().map(|trust| entry(AUTHORITY, trust)));
        put.extend(batch.lifecycle.as_ref().map(|record| entry(LIFECYCLE, record)));
        delete.extend(
            batch
                .forgotten_revisions
                .iter()
                .flat_map(|&it| [numbered(REVISIONS, it), numbered(SPECS, it)]),
        );
        let changes = keyed(NODES, &batch.nodes)
            .chain(keyed(OPERATIONS, &batch.operations))
            .chain(keyed(FORMER, &batch.former))
            .chain(keyed(MACHINES, &batch.machines))
            .chain(keyed(MADE, &batch.made))
            .chain(keyed(POOLS, &batch.pools))
            .chain(keyed(TOKENS, &batch.tokens))
            .chain(keyed(SECRETS, &batch.secrets));
        for (key, change) in changes {
            match change {
                Some(entry) => put.push(entry),
                None => delete.push(key),
            }
        }
        delete.extend(batch.forgotten_configs.iter().map(|digest| format!("{CONFIGS}{digest}")));
        delete.extend(batch.forgotten_events.iter().map(|number| numbered(EVENTS, *number)));
        let excess = (self.events().len() + batch.events.len())
            .saturating_sub(MAX_EVENTS + batch.forgotten_events.len());
        let older = self.events().iter().filter(|it| !batch.forgotten_events.contains(&it.number));
        delete.extend(older.take(excess).map(|event| numbered(EVENTS, event.number)));
        let kept = batch.events.iter().skip(excess.saturating_sub(self.events().len()));
        put.extend(kept.map(|event| entry(&numbered(EVENTS, event.number), event)));
        Ok(Transaction { expect, put: put.into_iter().collect::<Result<_, _>>()?, delete })
    }

    fn absorb(&mut self, batch: Batch) {
        for digest in &batch.forgotten_configs {
            self.stored.configs.remove(digest);
        }
        if !batch.forgotten_events.is_empty() {
            self.stored.events.retain(|it| !batch.forgotten_events.contains(&it.number));
        }
        batch.trust.iter().for_each(|it| self.stored.seals_trust = it.is_sealed());
        for event in batch.events {
            let subject =
                if event.node.is_empty() { String::new() } else { format!("{}: ", event.node) };
            let level = if event.warning { log::Level::Warn } else { log::Level::Info };
            log::log!(level, "[{}] {subject}{}", event.actor, event.message);
            self.stored.events.push_back(event);
        }
        self.stored.events.drain(..self.stored.events.len().saturating_sub(MAX_EVENTS));
        batch.lifecycle.into_iter().for_each(|record| self.stored.cluster_record = record);
        self.stored.revisions.extend(batch.revisions);
        self.stored.revisions.retain(|number, _| !batch.forgotten_revisions.contains(number));
        self.stored.specs.extend(batch.spec.map(|(number, _, cluster)| (number, cluster)));
        for (digest, token) in batch.tokens {
            match token {
                Some(token) => self.stored.tokens.insert(digest, token),
                None => self.stored.tokens.remove(&digest),
            };
        }
        update(&mut self.stored.secrets, batch.secrets);
        update(&mut self.stored.machines, batch.machines);
        let made: Vec<_> = batch.made.iter().map(|(name, _)| name.clone()).collect();
        update(&mut self.stored.made, batch.made);
        update(&mut self.stored.pools, batch.pools);
        made.iter().for_each(|name| self.refresh(name));
        update(&mut self.stored.former, batch.former);
        let aim = |rollout: &Rollout| (rollout.revision, rollout.goal(), rollout.is_open());
        let new_aim =
            batch.rollout.as_ref().is_some_and(|rollout| aim(rollout) != aim(&self.stored.rollout));
        if let Some(rollout) = batch.rollout {
            if rollout.resumed != self.stored.rollout.resumed {
                self.nodes.values_mut().for_each(Node::start_afresh);
            }
            self.stored
                .specs
                .retain(|number, _| [rollout.revision, rollout.fallback].contains(number));
            self.stored.rollout = rollout;
        }
        for (name, record) in batch.nodes {
            let Some(record) = record else {
                self.nodes.remove(&name);
                continue;
            };
            match self.nodes.get_mut(&name).filter(|node| node.record.key == record.key) {
                Some(node)
                    if node.record.management == record.management
                        && node.record.drain == record.drain
                        && node.record.disks == record.disks =>
                {
                    node.set_record(record)
                }
                Some(node) => {
                    node.set_record(record);
                    self.aim(&name);
                }
                // Another key is another machine. Dropping the old node ends its stream.
                None => {
                    self.nodes.insert(name.clone(), Node::new(record));
                    self.aim(&name);
                }
            }
            self.refresh(&name);
        }
        for name in self.operations.absorb(batch.operations) {
            self.aim(&name);
            self.refresh(&name);
        }
        if new_aim {
            self.aim_all();
        }
    }
}

fn update<T>(all: &mut BTreeMap<String, T>, changes: Vec<(String, Option<T>)>) {
    for (name, change) in changes {
        match change {
            Some(value) => all.insert(name, value),
            None => all.remove(&name),
        };
    }
}

/// Zero-padded, so that key order is number order.
pub(super) fn numbered(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:020}")
}

pub(super) fn damaged(key: &str, cause: impl ToString) -> StoreError {
    StoreError::Damaged { key: key.to_owned(), cause: cause.to_string() }
}

pub(super) fn entry(key: &str, value: &impl Serialize) -> Result<Entry, StoreError> {
    Ok(Entry {
        key: key.to_owned(),
        value: serde_json::to_vec(value).map_err(|error| damaged(key, error))?,
    })
}

fn keyed(
    prefix: &str,
    changes: &[(impl std::fmt::Display, Option<impl Serialize>)],
) -> impl Iterator<Item = (String, Option<Result<Entry, StoreError>>)> {
    changes.iter().map(move |(name, value)| {
        let key = format!("{prefix}{name}");
        let entry = value.as_ref().map(|value| entry(&key, value));
        (key, entry)
    })
}
