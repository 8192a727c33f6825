//! Reads the fleet from the store, at the start of a term.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::operation::{Operation, Outcome, Reset, State, Work};
use drover_engine::planner::{self, Management, NodeState, Rollout, RolloutState};
use drover_proto::now;
use drover_spec::{NodeConfig, Source};
use serde::de::DeserializeOwned;

use super::batch::Batch;
use super::node::Node;
use super::persist::{
    AUTHORITY, CONFIGS, EVENTS, FORMER, LIFECYCLE, MACHINES, MADE, META, NODES, OPERATIONS, POOLS,
    REVISIONS, ROLLOUT, SECRETS, SPECS, TOKENS, damaged, entry, numbered,
};
use super::records::{FORMAT, Meta, NodeRecord, Revision, configs_of, refuse_newer};
use super::{DROVER, Derived, Fleet, Observed, Stored};
use crate::error::Error;
use crate::kubernetes::cache::Cache;
use crate::store::{Backend, Entry, Store, StoreError, Transaction};
use crate::trust::pki::{self, Trust};

const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);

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
        let stored = Stored {
            meta: one(&*store, META).await?,
            rollout: one(&*store, ROLLOUT).await?,
            revisions: all::<Revision>(&*store, REVISIONS)
                .await?
                .map(|(_, it)| (it.number, it))
                .collect(),
            specs: HashMap::new(),
            configs: configs.keys().copied().collect(),
            former: all(&*store, FORMER).await?.collect(),
            tokens: tokens.collect(),
            machines: all(&*store, MACHINES).await?.collect(),
            made: all(&*store, MADE).await?.collect(),
            pools: all(&*store, POOLS).await?.collect(),
            events: all(&*store, EVENTS).await?.map(|(_, event)| event).collect(),
            secrets: all(&*store, SECRETS).await?.collect(),
            cluster_record: all(&*store, LIFECYCLE)
                .await?
                .next()
                .map(|it| it.1)
                .unwrap_or_default(),
            seals_trust: trust.is_sealed(),
        };
        let mut fleet = Fleet {
            stored,
            derived: Derived { configs, ..Derived::default() },
            observed: Observed {
                awake_since: now(),
                cluster: has_kubernetes.then(Cache::default),
                has_credentials: has_kubernetes,
                ..Observed::default()
            },
            nodes: all(&*store, NODES)
                .await?
                .map(|(name, record)| (name, Node::new(record)))
                .collect(),
            operations: Default::default(),
            store,
        };
        // Taken for the empty config, it would strip its nodes of every setting.
        let needed = fleet.nodes.values().flat_map(|node| configs_of(&node.record));
        let empty = NodeConfig::default().digest();
        if let Some(lost) =
            needed.into_iter().find(|it| *it != empty && !fleet.configs().contains_key(it))
        {
            return Err(damaged(&format!("{CONFIGS}{lost}"), "it is missing").into());
        }
        for revision in [fleet.rollout().revision, fleet.rollout().fallback]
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
            if let Some(stored) = fleet.revisions().get(&revision) {
                cluster.pin_secrets(&stored.secrets);
                cluster.pin_renewal(stored.renewal.unwrap_or(0));
                cluster.pin_authority(stored.authority.as_deref());
                cluster.pin_etcd(stored.etcd_is_apart);
                cluster.patches.clone_from(&stored.patches);
            }
            fleet.stored.specs.insert(revision, Arc::new(cluster));
        }
        if std::mem::take(&mut fleet.stored.cluster_record.restoring) {
            fleet.stored.cluster_record.forget_what_a_restore_undoes();
        }
        let operations = all::<Operation>(&*fleet.store, OPERATIONS).await?;
        fleet.operations.absorb(operations.map(|(_, it)| (it.id, Some(it))).collect());
        // Until its credentials are back, the cluster is out of reach, which is not the same as no access.
        if fleet.cluster_record().exists && fleet.control_planes().next().is_some() {
            fleet.observed.cluster.get_or_insert_with(Cache::default);
        }
        // Before any other batch, since each ends the mark of a restore.
        if fleet.meta().restored {
            fleet.aim_all();
            fleet.commit_alone(fleet.hold_everything()).await?;
        }
        // The resets first, since storing a node's record drops their mark.
        for migration in [
            Fleet::unfinished_resets,
            Fleet::without_borrowed_addresses,
            Fleet::without_future_moments,
        ] {
            let batch = migration(&fleet);
            if !batch.nodes.is_empty() || batch.rollout.is_some() {
                fleet.commit_alone(batch).await?;
            }
        }
        fleet.aim_all();
        Ok((fleet, trust))
    }

    /// Before anyone else can see the fleet.
    async fn commit_alone(&mut self, batch: Batch) -> Result<(), StoreError> {
        let (transaction, prepared) = self.prepare(batch)?;
        self.store.commit(transaction).await?;
        self.finish(prepared);
        Ok(())
    }

    /// The clock has been set back, or the last leader's was ahead of this one.
    fn without_future_moments(&self) -> Batch {
        let mut batch = Batch::default();
        let mut rollout = self.rollout().clone();
        let mut states: Vec<_> =
            self.nodes.values().map(|node| node.record.state.clone()).collect();
        let of_operations = self.operations.open().map(|it| it.since).max().unwrap_or_default();
        let ahead =
            planner::latest_moment(&mut rollout, &mut states).max(of_operations).since(now());
        if ahead < CLOCK_TOLERANCE {
            return batch;
        }
        planner::set_back(&mut rollout, &mut states, ahead);
        batch.rollout = Some(rollout);
        for ((name, node), state) in self.nodes.iter().zip(states) {
            batch.nodes.push((name.clone(), Some(NodeRecord { state, ..node.record.clone() })));
        }
        for mut operation in self.operations.open().cloned() {
            operation.since = operation.since - ahead;
            if let State::Resting { until, .. } = &mut operation.state {
                *until = *until - ahead;
            }
            batch.operations.push((operation.id, Some(operation)));
        }
        batch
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
        self.keep_all_machines(&mut batch);
        for operation in self.operations.open() {
            let outcome = Outcome::CalledOff("it was under way when the backup was taken".into());
            batch.operations.push((operation.id, Some(operation.ended(outcome, now()))));
        }
        batch.rollout = self
            .rollout()
            .is_open()
            .then(|| Rollout { state: RolloutState::Aborted, ..self.rollout().clone() });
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

impl Fleet {
    /// An earlier release took a load balancer's address for each node's own.
    pub fn without_borrowed_addresses(&self) -> Batch {
        let (mut holders, mut batch) = (HashMap::<IpAddr, usize>::new(), Batch::default());
        for address in self.nodes.values().flat_map(|node| &node.record.addresses) {
            *holders.entry(*address).or_default() += 1;
        }
        for (name, Node { record, .. }) in &self.nodes {
            let [first, own @ ..] = &record.addresses[..] else { continue };
            if own.is_empty()
                || holders[first] == 1
                || record.facts.addresses.contains(&first.to_string())
            {
                continue;
            }
            let mut corrected = NodeRecord { addresses: own.to_vec(), ..record.clone() };
            let moves = self.specs().values().any(|it| {
                it.place(&record.identity(name)).ok() != it.place(&corrected.identity(name)).ok()
            });
            if moves && matches!(record.management, Management::Managed { .. }) {
                corrected.management = Management::Waiting;
                batch.warn(DROVER, name, &format!("was in its pool by {first}, which is not its own address; it is left as it is until an apply"));
            }
            batch.nodes.push((name.clone(), Some(corrected)));
        }
        batch
    }
}
