//! Writes that are fenced, made exactly once, and whole at any size.
//!
//! A transaction that does not fit one request is first written to the journal. Marking the journal
//! complete is its commit: from then on this leader, or the next, carries it out.

use std::time::{Duration, Instant};

use etcd_client::{Compare, CompareOp, DeleteOptions, Txn, TxnOp, TxnOpResponse};
use tokio::time::sleep;
use tonic::Code;

use super::client::CALL_TIMEOUT;
use super::parts::{self, DATA, PART, Write};
use super::term::{LEADER, RETRY, STEP, Term};
use crate::store::contract::{Store, StoreError, Transaction};

/// Everything else waits for a write, so one that cannot be settled ends the term.
const LONGEST_STEP: Duration = Duration::from_secs(15);
const JOURNAL: &str = "journal/";
const COMPLETE: &str = "journal-complete";

type Expected = [(String, Option<Vec<u8>>)];

fn clear_journal() -> Vec<Write> {
    vec![
        Write::Delete(JOURNAL.into(), format!("{JOURNAL}~")),
        Write::Delete(COMPLETE.into(), format!("{COMPLETE}~")),
    ]
}

impl Term {
    pub(super) async fn write(&self, mut transaction: Transaction) -> Result<(), StoreError> {
        let mut steps = self.steps.lock().await;
        let expected = std::mem::take(&mut transaction.expect);
        let requests = parts::requests(parts::split(transaction));
        if let [only] = &requests[..] {
            return self.step(&mut steps, &expected, only).await;
        }
        let journal =
            serde_json::to_vec(&requests).map_err(|error| StoreError::Backend(error.into()))?;
        self.step(&mut steps, &expected, &clear_journal()).await?;
        for (index, part) in journal.chunks(2 * PART).enumerate() {
            self.step(
                &mut steps,
                &[],
                &[Write::Put(format!("{JOURNAL}{index:010}"), part.to_vec())],
            )
            .await?;
        }
        self.step(&mut steps, &expected, &[Write::Put(COMPLETE.into(), Vec::new())]).await?;
        // It is committed and half visible, so only a fresh term may go on from a failure here.
        self.carry_out(&mut steps, &requests).await.map_err(|_| self.end())
    }

    /// Carries out what an earlier leader committed and did not finish.
    pub(super) async fn finish_journal(&self) -> Result<(), StoreError> {
        if self.etcd.range(COMPLETE, "").await?.is_empty() {
            return Ok(());
        }
        let journal: Vec<u8> =
            self.etcd.range(JOURNAL, "").await?.into_iter().flat_map(|(_, part)| part).collect();
        let damaged =
            |_| StoreError::Damaged { key: JOURNAL.into(), cause: "it cannot be read".into() };
        let requests: Vec<_> = serde_json::from_slice(&journal).map_err(damaged)?;
        self.carry_out(&mut *self.steps.lock().await, &requests).await
    }

    async fn carry_out(&self, steps: &mut u64, requests: &[Vec<Write>]) -> Result<(), StoreError> {
        for request in requests {
            self.step(steps, &[], request).await?;
        }
        self.step(steps, &[], &clear_journal()).await
    }

    /// One request, repeated until its outcome is known or the lead is lost.
    async fn step(
        &self,
        steps: &mut u64,
        expected: &Expected,
        operations: &[Write],
    ) -> Result<(), StoreError> {
        let last = self.step_name(*steps);
        let this = self.step_name(*steps + 1);
        let request = &self.request(&last, &this, expected, operations);
        let mut may_have_landed = false;
        let began = Instant::now();
        while self.is_leading() && began.elapsed() < LONGEST_STEP {
            let answer = match self
                .etcd
                .call(CALL_TIMEOUT, |mut client| async move { client.txn(request.clone()).await })
                .await
            {
                Ok(answer) => answer,
                // A refusal is certain, unless an earlier try is still unaccounted for.
                Err(etcd_client::Error::GRpcStatus(status))
                    if matches!(
                        status.code(),
                        Code::ResourceExhausted | Code::InvalidArgument | Code::PermissionDenied
                    ) =>
                {
                    // etcd carries out the write that reaches its quota, and reports it as refused.
                    if status.code() == Code::ResourceExhausted && self.has_taken(&this).await? {
                        *steps += 1;
                        return Ok(());
                    }
                    if may_have_landed {
                        self.end();
                    }
                    return Err(etcd_client::Error::GRpcStatus(status).into());
                }
                Err(_) => {
                    may_have_landed = true;
                    sleep(RETRY).await;
                    continue;
                }
            };
            let found: Vec<_> = (answer.op_responses().iter())
                .map(|response| {
                    if let TxnOpResponse::Get(got) = response {
                        got.kvs().first().cloned()
                    } else {
                        None
                    }
                })
                .collect();
            return match &found[..] {
                [_, Some(step)] if !answer.succeeded() && step.value() == this.as_bytes() => {
                    *steps += 1;
                    Ok(())
                }
                _ if answer.succeeded() => {
                    *steps += 1;
                    Ok(())
                }
                [Some(leader), Some(step)]
                    if leader.create_revision() == self.fence
                        && step.value() == last.as_bytes() =>
                {
                    Err(StoreError::Conflict(
                        expected
                            .iter()
                            .map(|(key, _)| key.as_str())
                            .collect::<Vec<_>>()
                            .join(" or "),
                    ))
                }
                _ => Err(self.end()),
            };
        }
        Err(self.end())
    }

    async fn has_taken(&self, step: &str) -> Result<bool, StoreError> {
        let found = self.etcd.range(STEP, "").await.map_err(|_| self.end())?;
        Ok(found.iter().any(|(_, value)| value == step.as_bytes()))
    }

    fn request(&self, last: &str, this: &str, expected: &Expected, operations: &[Write]) -> Txn {
        let key = |name: &str| self.etcd.key(name);
        // Holding a lease fences nothing. Comparing the leader key's creation does.
        let mut conditions = vec![
            Compare::create_revision(key(LEADER), CompareOp::Equal, self.fence),
            Compare::value(key(STEP), CompareOp::Equal, last),
        ];
        conditions.extend(expected.iter().map(|(name, value)| match value {
            Some(value) => {
                Compare::value(key(&format!("{DATA}{name}")), CompareOp::Equal, parts::head(value))
            }
            None => Compare::create_revision(key(&format!("{DATA}{name}")), CompareOp::Equal, 0),
        }));
        let mut writes = vec![TxnOp::put(key(STEP), this, None)];
        writes.extend(operations.iter().map(|operation| match operation {
            Write::Put(name, value) => TxnOp::put(key(name), value.clone(), None),
            Write::Delete(from, to) => {
                TxnOp::delete(key(from), Some(DeleteOptions::new().with_range(key(to))))
            }
        }));
        Txn::new()
            .when(conditions)
            .and_then(writes)
            .or_else([TxnOp::get(key(LEADER), None), TxnOp::get(key(STEP), None)])
    }
}
