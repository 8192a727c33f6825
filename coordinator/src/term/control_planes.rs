//! Asks the control planes.

use drover_proto::now;
use drover_proto::v1::cluster_errand::Task;
use drover_proto::v1::{self, errand};
use drover_spec::Cluster;

use super::Coordinator;
use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::certificates;
use crate::state::records::ClusterRecord;

impl Coordinator {
    pub(crate) async fn ask(&self, node: &str, task: Task) -> Result<v1::ErrandResult, Error> {
        self.ask_once(node, "", task).await
    }

    /// See [`Coordinator::errand_once`].
    pub(crate) async fn ask_once(
        &self,
        node: &str,
        key: &str,
        task: Task,
    ) -> Result<v1::ErrandResult, Error> {
        let snapshot_keys = match task {
            // A snapshot on the node needs none, and an upload without them fails.
            Task::TakeSnapshot(_)
            | Task::FetchSnapshot(_)
            | Task::VerifySnapshot(_)
            | Task::OpenSnapshot(_) => self.snapshot_keys().await.unwrap_or_default(),
            _ => String::new(),
        };
        self.errand_once(
            node,
            key,
            errand::Task::Cluster(v1::ClusterErrand { task: Some(task), snapshot_keys }),
        )
        .await
    }

    /// The answer of the first node that has what the task needs, other than `except`.
    pub(crate) async fn ask_any(
        &self,
        except: &str,
        task: Task,
    ) -> Result<(String, v1::ErrandResult), Error> {
        let mut names = match task {
            Task::ListMembers(_) | Task::RemoveMember(_) | Task::FetchSnapshot(_) => {
                self.fleet.read().await.working_members()
            }
            _ => self.fleet.read().await.working_api_servers(),
        };
        names.retain(|name| name != except);
        self.ask_among(names, task).await
    }

    pub(crate) async fn ask_among(
        &self,
        names: Vec<String>,
        task: Task,
    ) -> Result<(String, v1::ErrandResult), Error> {
        let mut last = Error::Refused("no control plane is connected".into());
        for name in names {
            match self.ask(&name, task.clone()).await {
                Ok(answer) => return Ok((name, answer)),
                Err(error) => last = error,
            }
        }
        Err(last)
    }

    pub(crate) async fn record(
        &self,
        mut batch: Batch,
        change: impl FnOnce(&mut ClusterRecord),
    ) -> Result<(), Error> {
        let mut fleet = self.fleet.lock().await;
        change(batch.lifecycle.insert(fleet.cluster_record().clone()));
        fleet.commit(batch).await?;
        Ok(())
    }
}

impl Coordinator {
    pub async fn renew_certificates(&self, actor: &str) -> Result<v1::ApplyResponse, Error> {
        let mut fleet = self.fleet.lock().await;
        let mut spec = Cluster::clone(fleet.require_section()?.0);
        let mut record = fleet.cluster_record().clone();
        record.renewal += 1;
        record.renewed = now();
        record.renewed_before = certificates::first_expiry(&fleet);
        spec.pin_renewal(record.renewal);
        let last_event = fleet.last_event();
        let mut batch =
            fleet.follow_up(spec, actor, "to renew the control planes' certificates").await?;
        batch.lifecycle = Some(record);
        fleet.commit(batch).await?;
        Ok(v1::ApplyResponse { revision: fleet.rollout().revision, started: true, last_event })
    }
}
