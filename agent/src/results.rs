//! The results of errands that carry a key. They are kept, so that asking again does nothing twice.

use std::sync::Arc;

use drover_proto::text::error_chain;
use drover_proto::v1::ErrandResult;
use tokio::sync::Mutex;

use crate::state::{KeptResult, StateFolder};

/// A coordinator only ever asks again for the present step of an operation.
const KEPT: usize = 16;

#[derive(Clone)]
pub struct Results {
    store: StateFolder,
    /// Oldest first. The lock is held for as long as an errand runs.
    known: Arc<Mutex<Vec<KeptResult>>>,
}

impl Results {
    /// Without the stored ones, an errand runs again, which each can bear.
    pub fn open(store: StateFolder) -> Results {
        let known = store.results().unwrap_or_else(|error| {
            log::warn!("{}", error_chain(&error));
            Vec::new()
        });
        Results { store, known: Arc::new(Mutex::new(known)) }
    }

    /// Runs `work` unless `key` has a result. An errand that runs now is waited for.
    pub async fn once(
        &self,
        key: String,
        work: impl Future<Output = ErrandResult>,
    ) -> ErrandResult {
        let mut known = self.known.lock().await;
        if let Some(KeptResult { error, members, .. }) =
            known.iter().find(|it| it.key == key).cloned()
        {
            return ErrandResult { error, members, ..ErrandResult::default() };
        }
        let result = work.await;
        if result.never_begun {
            return result;
        }
        if known.len() >= KEPT {
            known.remove(0);
        }
        known.push(KeptResult {
            key,
            error: result.error.clone(),
            members: result.members.clone(),
        });
        let store = self.store.clone();
        let all = known.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || store.save_results(&all)).await
        {
            log::warn!("{}", error_chain(&error));
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_result_outlives_the_agent_and_a_recall_leaves_none() {
        let folder = tempfile::tempdir().unwrap();
        let ask = async |result: ErrandResult| {
            let results = Results::open(StateFolder::new(folder.path()));
            results.once("1-0-3".into(), async { result }).await
        };
        let failure = |error: &str| ErrandResult { error: error.into(), ..Default::default() };
        assert!(ask(ErrandResult { never_begun: true, ..Default::default() }).await.never_begun);
        assert_eq!(ask(failure("first")).await.error, "first");
        assert_eq!(ask(failure("second")).await.error, "first");
    }
}
