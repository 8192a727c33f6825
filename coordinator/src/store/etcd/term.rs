//! Winning the lead, keeping it, and knowing when it is gone.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp, TxnOpResponse};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::client::{CALL_TIMEOUT, Etcd};
use super::parts;
use crate::store::contract::{Backend, Campaign, Entry, Store, StoreError, Transaction};

pub const LEADER: &str = "leader";
pub const STEP: &str = "step";
const LEASE_SECONDS: u8 = 6;
/// The lead is given up a second before etcd can take it away, so that calls in flight have landed.
const SURE_FOR: Duration = Duration::from_secs(LEASE_SECONDS as u64 - 1);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
pub const RETRY: Duration = Duration::from_millis(50);

pub struct Term {
    pub etcd: Etcd,
    lease: i64,
    /// The revision at which this term's `leader` key was made.
    pub fence: i64,
    /// On the monotonic clock, which runs on while the process is stopped.
    sure_until: watch::Sender<Instant>,
    /// How many writes this term has made. Holding it is the right to make the next.
    pub steps: Mutex<u64>,
    _tasks: JoinSet<()>,
}

pub async fn campaign(etcd: &Etcd, own_address: &str) -> Result<Campaign, StoreError> {
    let key = etcd.key(LEADER);
    if let Some(leader) = etcd.leader().await? {
        return Ok(Campaign::Lost(leader));
    }
    let asked = Instant::now();
    let lease = etcd
        .retry(|mut client| async move { client.lease_grant(LEASE_SECONDS.into(), None).await })
        .await?
        .id();
    let claim = Txn::new().when([Compare::create_revision(&*key, CompareOp::Equal, 0)]).and_then([
        TxnOp::put(&*key, own_address, Some(PutOptions::new().with_lease(lease))),
        TxnOp::put(etcd.key(STEP), step_name(lease, 0), None),
    ]);
    let claim = &claim.or_else([TxnOp::get(&*key, None)]);
    let answer = etcd.retry(|mut client| async move { client.txn(claim.clone()).await }).await?;
    let fence = match answer.op_responses().first() {
        // An earlier try may have won without its answer arriving.
        Some(TxnOpResponse::Get(got)) => {
            got.kvs().first().filter(|it| it.lease() == lease).map(|it| it.create_revision())
        }
        _ => answer.header().map(|header| header.revision()),
    };
    let Some(fence) = fence else { return Ok(Campaign::Lost(String::new())) };
    let (sure_until, _) = watch::channel(asked + SURE_FOR);
    let mut tasks = JoinSet::new();
    tasks.spawn(renew(etcd.clone(), lease, sure_until.clone()));
    if !etcd.compaction.is_zero() {
        tasks.spawn(compact(etcd.clone(), fence));
    }
    let term =
        Term { etcd: etcd.clone(), lease, fence, sure_until, steps: Mutex::new(0), _tasks: tasks };
    term.finish_journal().await?;
    Ok(Campaign::Won(Arc::new(term)))
}

fn step_name(lease: i64, step: u64) -> String {
    format!("{lease}:{step}")
}

async fn renew(etcd: Etcd, lease: i64, sure_until: watch::Sender<Instant>) {
    while Instant::now() < *sure_until.borrow() {
        let asked = Instant::now();
        // Opening the stream renews the lease once, and fails if it has expired.
        match etcd
            .call(
                RENEWAL_INTERVAL,
                |mut client| async move { client.lease_keep_alive(lease).await },
            )
            .await
        {
            Ok(_) => {
                // A term that has ended stays ended.
                sure_until.send_if_modified(|until| {
                    *until = if Instant::now() < *until { asked + SURE_FOR } else { *until };
                    false
                });
                sleep_until(asked + RENEWAL_INTERVAL).await;
            }
            _ => sleep(RETRY).await,
        }
    }
}

/// etcd keeps every old value until it is told not to, and refuses writes at its quota.
async fn compact(etcd: Etcd, mut mark: i64) {
    let mut compacted = 0;
    let mut has_said = false;
    loop {
        sleep(etcd.compaction).await;
        // A compaction is of all keys, and others may need their history.
        if !etcd.is_alone().await {
            if !std::mem::replace(&mut has_said, true) {
                log::warn!(
                    "others use this etcd, so Drover does not compact it; see that something does"
                );
            }
            continue;
        }
        let leader = &etcd.key(LEADER);
        // It fails if someone else has compacted further, which is as good.
        if mark > compacted
            && etcd
                .retry(|mut client| async move { client.compact(mark, None).await })
                .await
                .is_ok()
        {
            compacted = mark;
        }
        if let Ok(answer) =
            etcd.retry(|mut client| async move { client.get(leader.as_str(), None).await }).await
        {
            mark = answer.header().map_or(mark, |header| header.revision());
        }
    }
}

impl Term {
    pub fn step_name(&self, step: u64) -> String {
        step_name(self.lease, step)
    }

    pub fn end(&self) -> StoreError {
        self.sure_until.send_replace(Instant::now());
        StoreError::Deposed
    }
}

#[async_trait::async_trait]
impl Store for Term {
    async fn read(&self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        let _no_writes = self.steps.lock().await;
        parts::join(self.etcd.range(parts::DATA, prefix).await?)
    }

    async fn commit(&self, transaction: Transaction) -> Result<(), StoreError> {
        self.write(transaction).await
    }

    fn is_leading(&self) -> bool {
        Instant::now() < *self.sure_until.borrow()
    }

    async fn deposed(&self) {
        let mut sure_until = self.sure_until.subscribe();
        while self.is_leading() {
            let until = *sure_until.borrow_and_update();
            drop(tokio::time::timeout_at(until, sure_until.changed()).await);
        }
    }

    async fn resign(&self) {
        self.end();
        // If etcd cannot be told, the lease runs out by itself.
        drop(
            self.etcd
                .call(
                    CALL_TIMEOUT,
                    |mut client| async move { client.lease_revoke(self.lease).await },
                )
                .await,
        );
    }
}
