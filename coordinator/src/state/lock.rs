//! Who may read and change the fleet. A write to the store holds up other writers, and no reader.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, Notify, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::Fleet;
use super::batch::Batch;
use super::session::Session;
use crate::store::StoreError;

const PASS_PATIENCE: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
enum Term {
    Running,
    Ended,
}

pub struct FleetLock {
    /// Held by the one writer, also while it waits for the store.
    writer: Mutex<Term>,
    fleet: RwLock<Fleet>,
    /// Asks the executor for a pass.
    wake: Arc<Notify>,
}

pub struct Writing<'a> {
    lock: &'a FleetLock,
    /// `None` only inside a commit, which has this borrowed.
    fleet: Option<RwLockWriteGuard<'a, Fleet>>,
    term: MutexGuard<'a, Term>,
}

impl FleetLock {
    pub fn new(fleet: Fleet, wake: Arc<Notify>) -> FleetLock {
        FleetLock { writer: Mutex::new(Term::Running), fleet: RwLock::new(fleet), wake }
    }

    /// It may see the fleet between two commits of one pass of the executor.
    pub async fn read(&self) -> RwLockReadGuard<'_, Fleet> {
        self.fleet.read().await
    }

    /// Lets a pass end first, unless the store is slow.
    pub async fn read_between_passes(&self) -> RwLockReadGuard<'_, Fleet> {
        let _writer = tokio::time::timeout(PASS_PATIENCE, self.writer.lock()).await;
        self.read().await
    }

    pub async fn lock(&self) -> Writing<'_> {
        let term = self.writer.lock().await;
        Writing { lock: self, fleet: Some(self.fleet.write().await), term }
    }

    /// Nothing of a stream is stored, so this does not wait for the store. `None` while the agent is offline.
    pub async fn with_session<T>(
        &self,
        node: &str,
        work: impl FnOnce(&mut Session) -> T,
    ) -> Option<T> {
        self.fleet.write().await.session_mut(node).map(work)
    }

    /// Ends every node's stream and task. A request that is still under way then sees an empty fleet, so
    /// nothing is stored any more.
    pub async fn end_term(&self) {
        let mut fleet = self.lock().await;
        *fleet.term = Term::Ended;
        fleet.nodes.clear();
    }
}

impl Writing<'_> {
    /// Must run to its end once it has begun: call it from a task that nobody cancels.
    pub async fn commit(&mut self, batch: Batch) -> Result<(), StoreError> {
        self.commit_in_pass(batch).await?;
        self.lock.wake.notify_one();
        Ok(())
    }

    /// For the executor, which need not be woken by its own commits.
    pub async fn commit_in_pass(&mut self, batch: Batch) -> Result<(), StoreError> {
        if *self.term == Term::Ended {
            return Err(StoreError::Deposed);
        }
        let (transaction, prepared) = self.prepare(batch)?;
        let store = self.store.clone();
        self.fleet = None;
        let outcome = store.commit(transaction).await;
        self.fleet = Some(self.lock.fleet.write().await);
        outcome.map(|()| self.finish(prepared))
    }
}

impl Deref for Writing<'_> {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        self.fleet.as_deref().unwrap_or_else(|| unreachable!("a commit was cancelled"))
    }
}

impl DerefMut for Writing<'_> {
    fn deref_mut(&mut self) -> &mut Fleet {
        self.fleet.as_deref_mut().unwrap_or_else(|| unreachable!("a commit was cancelled"))
    }
}

#[cfg(test)]
mod tests {
    use drover_spec::NodeConfig;
    use futures::FutureExt;

    use super::*;
    use crate::store::{self, Campaign, Entry, Store, Transaction};
    use crate::trust::pki::Trust;

    /// Its commits last for as long as `gate` is held.
    struct Slow {
        real: Arc<dyn Store>,
        gate: Mutex<()>,
    }

    #[async_trait::async_trait]
    impl Store for Slow {
        async fn read(&self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
            self.real.read(prefix).await
        }

        async fn commit(&self, transaction: Transaction) -> Result<(), StoreError> {
            drop(self.gate.lock().await);
            self.real.commit(transaction).await
        }

        fn is_leading(&self) -> bool {
            true
        }

        async fn deposed(&self) {}

        async fn resign(&self) {}
    }

    async fn open(folder: &tempfile::TempDir) -> (Arc<Slow>, FleetLock) {
        let backend = store::open(folder.path(), None).await.unwrap();
        let Campaign::Won(real) = backend.campaign("").await.unwrap() else { unreachable!() };
        let slow = Arc::new(Slow { real, gate: Mutex::new(()) });
        let (fleet, _) = Fleet::open(slow.clone(), false, Trust::generate).await.unwrap();
        (slow, FleetLock::new(fleet, Arc::default()))
    }

    #[tokio::test]
    async fn a_slow_store_holds_up_writers_and_no_reader() {
        let folder = tempfile::tempdir().unwrap();
        let (store, lock) = open(&folder).await;
        let gate = store.gate.lock().await;
        let mut batch = Batch::default();
        batch.note("a", "", "news");
        let mut writing = lock.lock().await;
        let mut commit = Box::pin(writing.commit(batch));
        assert!((&mut commit).now_or_never().is_none());
        assert_eq!(lock.read().now_or_never().unwrap().last_event(), 0);
        assert!(lock.with_session("a", |_| ()).now_or_never().is_some());
        assert!(lock.lock().now_or_never().is_none());
        drop(gate);
        commit.await.unwrap();
        assert_eq!(writing.last_event(), 1);
    }

    #[tokio::test]
    async fn nothing_is_stored_after_the_term_although_the_store_would_take_it() {
        let folder = tempfile::tempdir().unwrap();
        let (store, lock) = open(&folder).await;
        lock.end_term().await;
        let mut batch = Batch::default();
        batch.note("a", "", "news");
        assert!(matches!(lock.lock().await.commit(batch).await, Err(StoreError::Deposed)));
        assert!(store.read("event/").await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn the_configs_of_a_plan_that_no_one_applied_are_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let (_store, lock) = open(&folder).await;
        let mut fleet = lock.lock().await;
        let planned = fleet.remember(NodeConfig {
            labels: [("a".into(), "b".into())].into(),
            ..Default::default()
        });
        assert!(fleet.configs().contains_key(&planned));
        fleet.forget_planned_configs();
        assert!(fleet.configs().is_empty());
    }
}
