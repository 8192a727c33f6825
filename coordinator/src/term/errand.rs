//! Asks one agent to do one thing, and waits for its answer.

use std::time::Duration;

use drover_proto::text::one_line;
use drover_proto::v1;
use drover_proto::v1::errand::Task;
use tokio::time::timeout;

use super::Coordinator;
use crate::error::Error;

pub const CONCURRENT_LOOKS: usize = 256;
const LOOK_PATIENCE: Duration = Duration::from_secs(60);
/// Installing packages, or deleting a full volume's files, can take long.
const WORK_PATIENCE: Duration = Duration::from_secs(6 * 3600);

impl Coordinator {
    pub(crate) async fn errand(&self, name: &str, task: Task) -> Result<v1::ErrandResult, Error> {
        self.errand_once(name, "", task).await
    }

    /// The agent does it once for each `key`, and answers with that result from then on.
    pub(crate) async fn errand_once(
        &self,
        name: &str,
        key: &str,
        task: Task,
    ) -> Result<v1::ErrandResult, Error> {
        let patience = match task {
            Task::TellTime(_) | Task::TellDisks(_) => Duration::from_secs(5),
            Task::TryConnections(_) | Task::TellSandboxImage(_) | Task::TestPod(_) => {
                Duration::from_secs(12)
            }
            Task::ListDisks(_) | Task::Describe(_) | Task::ReadJournal(_) => LOOK_PATIENCE,
            _ => WORK_PATIENCE,
        };
        let unanswered = |why| Error::Unanswered { node: name.into(), why };
        let sent = self.fleet.with_session(name, |session| session.errand(key, task)).await;
        let answer = sent.ok_or_else(|| unanswered("its agent is offline"))?;
        let answer = answer.ok_or_else(|| unanswered("its agent is not reading; try again"))?;
        match timeout(patience, answer).await {
            Ok(Ok(result)) if result.error.is_empty() => Ok(result),
            Ok(Ok(result)) => Err(Error::Agent { node: name.into(), why: one_line(&result.error) }),
            _ => Err(unanswered(
                "its agent did not answer, and may still be at it; look again later",
            )),
        }
    }
}
