//! The gRPC services. They translate and delegate; [`access`] has decided who may call by then.

pub mod access;
mod admin;
mod agent;
mod session;

use std::sync::Arc;

use tonic::{Response, Status};

use crate::{Coordinator, Error};

#[derive(Clone)]
pub struct Api(pub(crate) Arc<Coordinator>);

impl Api {
    /// Runs a change to its end even if the caller hangs up, and lets the executor look at it.
    async fn change<T, F>(
        &self,
        work: impl FnOnce(Arc<Coordinator>) -> F,
    ) -> Result<Response<T>, Status>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (coordinator, work) = (self.0.clone(), work(self.0.clone()));
        let task = tokio::spawn(async move {
            let outcome = work.await;
            coordinator.wake.notify_one();
            outcome
        });
        Ok(Response::new(task.await.map_err(Error::from)??))
    }
}
