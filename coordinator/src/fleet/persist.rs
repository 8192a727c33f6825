//! Writes the fleet to the store. Memory changes only after the store has.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use drover_engine::operation::Operation;
use drover_engine::planner::Rollout;
use drover_proto::text::one_line;
use drover_proto::{now, v1};
use drover_spec::{Cluster, Digest, Source};
use serde::Serialize;

use super::records::{
    FormerNode, Meta, NodeRecord, Outcome, Revision, SecretRecord, TokenRecord, cause_of,
};
use super::{Fleet, Node, timestamp};
use crate::boot::Machine;
use crate::lifecycle;
use crate::pki::Trust;
use crate::store::{Entry, StoreError, Transaction};

const MAX_EVENTS: usize = 10_000;

pub const META: &str = "meta";
pub const AUTHORITY: &str = "authority";
pub(super) const ROLLOUT: &str = "rollout";
pub const LIFECYCLE: &str = "lifecycle";
pub(super) const NODES: &str = "node/";
pub(super) const OPERATIONS: &str = "operation/";
pub(super) const MACHINES: &str = "machine/";
pub(super) const FORMER: &str = "former/";
pub const TOKENS: &str = "token/";
pub(super) const CONFIGS: &str = "config/";
pub(super) const REVISIONS: &str = "revision/";
pub(super) const SPECS: &str = "spec/";
pub const SECRETS: &str = "secret/";
pub(super) const EVENTS: &str = "event/";

/// Changes that are stored together. `None` deletes.
#[derive(Default)]
pub struct Batch {
    pub rollout: Option<Rollout>,
    pub nodes: Vec<(String, Option<NodeRecord>)>,
    pub operations: Vec<(u64, Option<Operation>)>,
    pub former: Vec<(String, Option<FormerNode>)>,
    pub machines: Vec<(String, Option<Machine>)>,
    pub tokens: Vec<(Digest, Option<TokenRecord>)>,
    pub revisions: BTreeMap<u64, Revision>,
    pub spec: Option<(u64, Vec<Source>, Arc<Cluster>)>,
    pub forgotten_revisions: Vec<u64>,
    pub trust: Option<Trust>,
    pub lifecycle: Option<lifecycle::Record>,
    pub secrets: Vec<(String, Option<SecretRecord>)>,
    pub forgotten_events: Vec<u64>,
    events: Vec<v1::Event>,
}

impl Batch {
    pub fn note(&mut self, actor: &str, node: &str, message: &str) {
        let (actor, node, message) = (one_line(actor), one_line(node), one_line(message));
        self.events.push(v1::Event {
            number: 0,
            time: timestamp(now()),
            actor,
            node,
            warning: false,
            message,
        });
    }

    pub fn warn(&mut self, actor: &str, node: &str, message: &str) {
        self.note(actor, node, message);
        self.events.last_mut().into_iter().for_each(|event| event.warning = true);
    }
}

impl Fleet {
    /// Must run to its end once it has begun: call it from a task that nobody cancels.
    pub async fn commit(&mut self, mut batch: Batch) -> Result<(), StoreError> {
        self.record_outcome(&mut batch);
        self.tidy_operations(&mut batch);
        for (event, number) in batch.events.iter_mut().zip(self.last_event() + 1..) {
            event.number = number;
        }
        let removed = batch.secrets.iter().filter(|(_, record)| record.is_none());
        let spent = removed.filter_map(|(name, _)| Some(self.secrets.get(name)?.newest()));
        let meta = Meta {
            transactions: self.meta.transactions + 1,
            restored: false,
            spent_secret_version: spent.chain(self.meta.spent_secret_version).max(),
            ..self.meta.clone()
        };
        let records = batch.nodes.iter().filter_map(|(_, record)| record.as_ref());
        let new_configs: HashSet<_> = records
            .flat_map(super::configs_of)
            .filter(|it| !self.stored_configs.contains(it))
            .collect();
        let mut transaction = self.transaction(&batch)?;
        transaction.put.push(entry(META, &meta)?);
        for digest in &new_configs {
            transaction.put.push(entry(&format!("{CONFIGS}{digest}"), &*self.config(*digest))?);
        }
        self.store.commit(transaction).await?;
        self.meta = meta;
        self.stored_configs.extend(new_configs);
        self.absorb(batch);
        Ok(())
    }

    /// Drops the configs that no node has, wants or may go back to.
    pub async fn forget_unused_configs(&mut self) -> Result<(), StoreError> {
        let wanted =
            self.nodes.values().flat_map(|node| [node.goal.want, node.goal.resolved]).flatten();
        let recorded = self.nodes.values().flat_map(|node| super::configs_of(&node.record));
        let used: HashSet<_> = recorded.chain(wanted.map(|version| version.config)).collect();
        let delete = self
            .stored_configs
            .difference(&used)
            .map(|digest| format!("{CONFIGS}{digest}"))
            .collect();
        self.store.commit(Transaction { delete, ..self.transaction(&Batch::default())? }).await?;
        self.stored_configs.retain(|digest| used.contains(digest));
        self.configs.retain(|digest, _| used.contains(digest));
        Ok(())
    }

    fn record_outcome(&self, batch: &mut Batch) {
        let Some(rollout) = &batch.rollout else { return };
        if let Some(revision) =
            batch.revisions.get(&rollout.revision).or(self.revisions.get(&rollout.revision))
        {
            let revision = Revision {
                outcome: Outcome::of(rollout),
                message: cause_of(rollout).0,
                ..revision.clone()
            };
            batch.revisions.insert(revision.number, revision);
        }
    }

    fn transaction(&self, batch: &Batch) -> Result<Transaction, StoreError> {
        let expect = vec![(META.to_owned(), Some(entry(META, &self.meta)?.value))];
        let (mut put, mut delete) = (Vec::new(), Vec::new());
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
            .chain(keyed(TOKENS, &batch.tokens))
            .chain(keyed(SECRETS, &batch.secrets));
        for (key, change) in changes {
            match change {
                Some(entry) => put.push(entry),
                None => delete.push(key),
            }
        }
        delete.extend(batch.forgotten_events.iter().map(|number| numbered(EVENTS, *number)));
        let excess = (self.events.len() + batch.events.len())
            .saturating_sub(MAX_EVENTS + batch.forgotten_events.len());
        let older = self.events.iter().filter(|it| !batch.forgotten_events.contains(&it.number));
        delete.extend(older.take(excess).map(|event| numbered(EVENTS, event.number)));
        let kept = batch.events.iter().skip(excess.saturating_sub(self.events.len()));
        put.extend(kept.map(|event| entry(&numbered(EVENTS, event.number), event)));
        Ok(Transaction { expect, put: put.into_iter().collect::<Result<_, _>>()?, delete })
    }

    fn absorb(&mut self, batch: Batch) {
        if !batch.forgotten_events.is_empty() {
            self.events.retain(|it| !batch.forgotten_events.contains(&it.number));
        }
        batch.trust.iter().for_each(|it| self.seals_trust = it.is_sealed());
        for event in batch.events {
            let subject =
                if event.node.is_empty() { String::new() } else { format!("{}: ", event.node) };
            let level = if event.warning { log::Level::Warn } else { log::Level::Info };
            log::log!(level, "[{}] {subject}{}", event.actor, event.message);
            self.events.push_back(event);
        }
        self.events.drain(..self.events.len().saturating_sub(MAX_EVENTS));
        batch.lifecycle.into_iter().for_each(|record| self.lifecycle.record = record);
        self.revisions.extend(batch.revisions);
        self.revisions.retain(|number, _| !batch.forgotten_revisions.contains(number));
        self.specs.extend(batch.spec.map(|(number, _, cluster)| (number, cluster)));
        for (digest, token) in batch.tokens {
            match token {
                Some(token) => self.tokens.insert(digest, token),
                None => self.tokens.remove(&digest),
            };
        }
        update(&mut self.secrets, batch.secrets);
        update(&mut self.machines, batch.machines);
        update(&mut self.former, batch.former);
        let aim = |rollout: &Rollout| (rollout.revision, rollout.goal(), rollout.is_open());
        let new_aim =
            batch.rollout.as_ref().is_some_and(|rollout| aim(rollout) != aim(&self.rollout));
        if let Some(rollout) = batch.rollout {
            if rollout.resumed != self.rollout.resumed {
                self.nodes.values_mut().for_each(Node::start_afresh);
            }
            self.specs.retain(|number, _| [rollout.revision, rollout.fallback].contains(number));
            self.rollout = rollout;
        }
        for (name, record) in batch.nodes {
            let Some(record) = record else {
                self.nodes.remove(&name);
                continue;
            };
            match self.nodes.get_mut(&name).filter(|node| node.record.key == record.key) {
                Some(node)
                    if node.record.management == record.management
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
