//! The gRPC services. They translate and delegate; [`access`] has decided who may call by then.

pub mod access;
pub mod admin;
pub mod agent;
mod autoscaler;
pub mod boot;
pub mod listener;
pub mod metrics;
pub mod session;
pub mod watchdog;

use std::sync::Arc;

use drover_proto::now;
use tokio::sync::watch;
use tonic::{Response, Status};

use crate::error::Error;
use crate::state::batch::Batch;
use crate::term::Coordinator;

#[derive(Clone)]
pub(crate) enum Leadership {
    Here(Arc<Coordinator>),
    /// With the leader's address, if one is known.
    Elsewhere(String),
}

#[derive(Clone)]
pub struct Api(pub(crate) watch::Receiver<Leadership>);

impl Api {
    pub(crate) fn leader(&self) -> Result<Arc<Coordinator>, Error> {
        match &*self.0.borrow() {
            Leadership::Here(coordinator) if coordinator.is_leading() => Ok(coordinator.clone()),
            _ => Err(Error::NotLeading),
        }
    }

    async fn record_refusal(&self, caller: String, why: String) {
        let record = |it: Arc<Coordinator>| async move {
            let Some(event) = it.refusals.lock().await.count(&caller, &why, now()) else {
                log::warn!("[{caller}] was refused: {why}");
                return Ok(());
            };
            let mut batch = Batch::default();
            batch.warn(&caller, "", &event);
            Ok(it.fleet.lock().await.commit(batch).await?)
        };
        if let Err(error) = self.change(record).await {
            log::warn!("cannot record a refused call: {}", error.message());
        }
    }

    /// Runs a change to its end even if the caller hangs up, and lets the executor look at it.
    async fn change<T, F>(
        &self,
        work: impl FnOnce(Arc<Coordinator>) -> F,
    ) -> Result<Response<T>, Status>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let coordinator = self.leader()?;
        let work = work(coordinator.clone());
        let task = tokio::spawn(async move {
            let outcome = work.await;
            coordinator.wake.notify_one();
            outcome
        });
        Ok(Response::new(task.await.map_err(Error::from)??))
    }
}
