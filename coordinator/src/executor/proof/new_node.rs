//! The proof of a new machine. It has no "before", so an old node shows which steps should work.

use std::time::Duration;

use drover_engine::operation::Answer;
use drover_proto::text::one_line;
use drover_spec::{ProofStep, ProofSteps};
use tokio::time::{Instant, sleep};

use super::peer::others;
use super::steps::Tester;
use crate::error::Error;
use crate::executor::gates;
use crate::state::Fleet;
use crate::state::goal::policy_of;
use crate::term::Coordinator;

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const RETRY: Duration = Duration::from_secs(1);

/// [`Answer::Refused`] blames the machine, and an error does not.
pub async fn of_new_node(coordinator: &Coordinator, name: &str) -> Result<Answer, Error> {
    let fleet = coordinator.fleet.read().await;
    let policy = policy_of(fleet.governing_spec().map(|it| &**it), fleet.node(name)?.goal().pool);
    let is_old = |it: &&String| fleet.made().get(*it).is_none_or(|it| !it.is_coming());
    let has_room = |it: &&String| fleet.cluster().is_some_and(|cache| cache.has_room(it));
    let witness = others(&fleet, name).map(|it| it.0).filter(is_old).find(has_room).cloned();
    drop(fleet);
    let (mut tester, began) = (Tester::new(coordinator, name), Instant::now());
    // The proof's pod tolerates this taint, and no workload does.
    while is_uninitialized(&*coordinator.fleet.read().await, name) {
        if began.elapsed() > policy.health_timeout {
            return Ok(Answer::Refused(
                "the cloud's controller has not initialized its Node".into(),
            ));
        }
        sleep(RETRY).await;
    }
    let mut excused = None;
    let failure = loop {
        let mut failed =
            Box::pin(tester.attempt(policy.proof(), false)).await.map_err(Error::Refused)?;
        if !failed.is_empty() && excused.is_none() {
            excused = Some(broken_anyway(coordinator, witness.as_deref(), policy.proof()).await?);
        }
        failed.retain(|(step, _)| !excused.unwrap_or_default().has(*step));
        if failed.is_empty() || began.elapsed() > policy.health_timeout {
            break failed.into_iter().next();
        }
        sleep(RETRY).await;
    };
    tester.delete_pod().await;
    Ok(match failure {
        Some((step, why)) => {
            Answer::Refused(one_line(&format!("the proof `{step}` failed: {why}")))
        }
        None => gates::of_new_node(coordinator, name).await.map_or(Answer::Done, Answer::Refused),
    })
}

fn is_uninitialized(fleet: &Fleet, name: &str) -> bool {
    let node = fleet.cluster().and_then(|it| it.node(name));
    node.is_some_and(|it| it.taints.iter().any(|it| it.key == UNINITIALIZED))
}

/// With no other node, only what needs none of the cluster's add-ons can be asked for.
async fn broken_anyway(
    coordinator: &Coordinator,
    witness: Option<&str>,
    steps: ProofSteps,
) -> Result<ProofSteps, Error> {
    let Some(witness) = witness else {
        return Ok([ProofStep::Network, ProofStep::Dns].into_iter().collect());
    };
    let mut tester = Tester::new(coordinator, witness);
    let failed = Box::pin(tester.attempt(steps, false)).await.map_err(Error::Refused)?;
    tester.delete_pod().await;
    Ok(failed.into_iter().map(|(step, _)| step).collect())
}
