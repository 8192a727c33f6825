//! Reads the fleet from the store, at the start of a term.

use std::collections::HashMap;
use std::sync::Arc;

use drover_engine::operation::{Operation, Outcome, Reset, Work};
use drover_engine::planner::{Management, NodeState, Rollout, RolloutState};
use drover_proto::now;
use drover_spec::{NodeConfig, Source};
use serde::de::DeserializeOwned;

use super::persist::*;
use super::records::{FORMAT, Meta, NodeRecord, Revision, refuse_newer};
use super::{DROVER, Fleet, Node};
use crate::boot::Lobby;
use crate::kubernetes::cache::Cache;
use crate::pki::{self, Trust};
use crate::store::{Backend, Entry, Store, StoreError, Transaction};
use crate::{Error, lifecycle};

impl Fleet {
    pub async fn open(
        store: Arc<dyn Store>,
        has_kubernetes: bool,
        first_trust: impl FnOnce() -> Result<Trust, Error>,
    ) -> Result<(Fleet, Trust), Error> {
        if store.read(META).await?.is_empty() {
            if !store.read("").await?.is_empty() {
                return Err(damaged(META, "it is missing").into());
            }
            let meta = Meta {
                format: FORMAT,
                coordinator: hex::encode(pki::random::<16>()?),
                transactions: 0,
                restored: false,
                spent_secret_version: None,
            };
            let before_any = Rollout { state: RolloutState::Done, ..Rollout::start(0, 0, now()) };
            let put = vec![
                entry(META, &meta)?,
                entry(AUTHORITY, &first_trust()?)?,
                entry(ROLLOUT, &before_any)?,
            ];
            store
                .commit(Transaction { expect: vec![(META.into(), None)], put, delete: Vec::new() })
                .await?;
        }
        refuse_newer(&one(&*store, META).await?)?;
        let trust: Trust = one(&*store, AUTHORITY).await?;
        let configs = all::<NodeConfig>(&*store, CONFIGS)
            .await?
            .map(|(_, config)| (config.digest(), Arc::new(config)));
        let configs: HashMap<_, _> = configs.collect();
        let tokens = all(&*store, TOKENS)
            .await?
            .filter_map(|(digest, token)| Some((digest.parse().ok()?, token)));
        let mut fleet = Fleet {
            meta: one(&*store, META).await?,
            rollout: one(&*store, ROLLOUT).await?,
            revisions: all::<Revision>(&*store, REVISIONS)
                .await?
                .map(|(_, it)| (it.number, it))
                .collect(),
            nodes: all(&*store, NODES)
                .await?
                .map(|(name, record)| (name, Node::new(record)))
                .collect(),
            operations: Default::default(),
            machines: all(&*store, MACHINES).await?.collect(),
            former: all(&*store, FORMER).await?.collect(),
            seals_trust: trust.is_sealed(),
            is_shared: false,
            roll_warning: None,
            lobby: Lobby::default(),
            events: all(&*store, EVENTS).await?.map(|(_, event)| event).collect(),
            tokens: tokens.collect(),
            stored_configs: configs.keys().copied().collect(),
            configs,
            specs: HashMap::new(),
            secrets: all(&*store, SECRETS).await?.collect(),
            cluster: has_kubernetes.then(Cache::default),
            lifecycle: lifecycle::State::default(),
            awake_since: now(),
            secrets_fault: None,
            headline: None,
            trouble: None,
            store,
        };
        // Taken for the empty config, it would strip its nodes of every setting.
        let needed = fleet.nodes.values().flat_map(|node| super::configs_of(&node.record));
        let empty = NodeConfig::default().digest();
        if let Some(lost) =
            needed.into_iter().find(|it| *it != empty && !fleet.configs.contains_key(it))
        {
            return Err(damaged(&format!("{CONFIGS}{lost}"), "it is missing").into());
        }
        for revision in [fleet.rollout.revision, fleet.rollout.fallback]
            .into_iter()
            .filter(|&revision| revision > 0)
        {
            let mut cluster =
                drover_spec::load_stored(&fleet.sources(revision).await?).map_err(|problems| {
                    StoreError::Damaged {
                        key: numbered(SPECS, revision),
                        cause: problems
                            .iter()
                            .map(|problem| problem.one_line())
                            .collect::<Vec<_>>()
                            .join("; "),
                    }
                })?;
            if let Some(stored) = fleet.revisions.get(&revision) {
                cluster.pin_secrets(&stored.secrets);
                cluster.pin_renewal(stored.renewal.unwrap_or(0));
            }
            fleet.specs.insert(revision, Arc::new(cluster));
        }
        fleet.lifecycle.record =
            all(&*fleet.store, LIFECYCLE).await?.next().map(|it| it.1).unwrap_or_default();
        if std::mem::take(&mut fleet.lifecycle.record.restoring) {
            fleet.lifecycle.record.forget_what_a_restore_undoes();
        }
        let operations = all::<Operation>(&*fleet.store, OPERATIONS).await?;
        fleet.operations.absorb(operations.map(|(_, it)| (it.id, Some(it))).collect());
        // Until its credentials are back, the cluster is out of reach, which is not the same as no access.
        if fleet.lifecycle.record.exists && fleet.control_planes().next().is_some() {
            fleet.cluster.get_or_insert_with(Cache::default);
        }
        // Before any other batch, since each ends the mark of a restore.
        if fleet.meta.restored {
            fleet.aim_all();
            fleet.commit(fleet.hold_everything()).await?;
        }
        // The resets first, since storing a node's record drops their mark.
        for migration in [Fleet::unfinished_resets, Fleet::without_borrowed_addresses] {
            let batch = migration(&fleet);
            if !batch.nodes.is_empty() {
                fleet.commit(batch).await?;
            }
        }
        fleet.aim_all();
        Ok((fleet, trust))
    }

    /// No one expects a reset from before an upgrade to go on by itself, so each starts paused.
    fn unfinished_resets(&self) -> Batch {
        let mut batch = Batch::default();
        for (name, node) in self.nodes.iter().filter(|(_, node)| node.record.leaving) {
            let reset = Reset::draining(name);
            self.start_operation(&mut batch, DROVER, Work::Reset(reset));
            let record = NodeRecord { leaving: false, ..node.record.clone() };
            batch.nodes.push((name.clone(), Some(record)));
        }
        for operation in batch.operations.iter_mut().filter_map(|(_, it)| it.as_mut()) {
            operation.paused = true;
        }
        batch
    }

    /// The world has moved on since the backup, so none of the work that it records goes on.
    fn hold_everything(&self) -> Batch {
        let mut batch = Batch::default();
        batch.warn(DROVER, "", "restored from a backup; every node is held until the next apply");
        self.keep_all_hardware(&mut batch);
        for operation in self.operations.open() {
            let outcome = Outcome::CalledOff("it was under way when the backup was taken".into());
            batch.operations.push((operation.id, Some(operation.ended(outcome, now()))));
        }
        batch.rollout = self
            .rollout
            .is_open()
            .then(|| Rollout { state: RolloutState::Aborted, ..self.rollout.clone() });
        for (name, node) in &self.nodes {
            let state = NodeState::new(node.record.state.generation, node.record.state.have);
            batch.nodes.push((
                name.clone(),
                Some(NodeRecord {
                    management: Management::Held,
                    state,
                    leaving: false,
                    ..node.record.clone()
                }),
            ));
        }
        batch
    }

    pub async fn sources(&self, revision: u64) -> Result<Vec<Source>, StoreError> {
        one(&*self.store, &numbered(SPECS, revision)).await
    }
}

/// Keys come without their prefix.
type Records<T> = Result<std::vec::IntoIter<(String, T)>, StoreError>;

async fn all<T: DeserializeOwned>(store: &dyn Store, prefix: &str) -> Records<T> {
    parse(store.read(prefix).await?, prefix)
}

pub async fn peek<T: DeserializeOwned>(backend: &dyn Backend, prefix: &str) -> Records<T> {
    parse(backend.peek(prefix).await?, prefix)
}

fn parse<T: DeserializeOwned>(entries: Vec<Entry>, prefix: &str) -> Records<T> {
    let parse = |Entry { key, value }| match serde_json::from_slice(&value) {
        Ok(value) => Ok((key[prefix.len()..].to_owned(), value)),
        // The error's own text may quote the value, which may be a key.
        Err(error) => Err(damaged(
            &key,
            format_args!("{:?} error at byte {}", error.classify(), error.column()),
        )),
    };
    Ok(entries.into_iter().map(parse).collect::<Result<Vec<_>, _>>()?.into_iter())
}

async fn one<T: DeserializeOwned>(store: &dyn Store, key: &str) -> Result<T, StoreError> {
    all(store, key)
        .await?
        .next()
        .map(|(_, value)| value)
        .ok_or_else(|| damaged(key, "it is missing"))
}
