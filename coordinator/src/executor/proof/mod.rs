//! Runs the proof's steps for one node, when the planner asks for them.
//!
//! [`steps`] tries each once and tells the node's faults from the cluster's. [`pod`] is the pod that they
//! use, and [`peer`] the one on another node. What a result means for the change is the planner's to say.

mod new_node;
mod peer;
mod pod;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use drover_engine::planner::{ProofResult, ProofRun, Verdict};
use drover_proto::now;
use drover_proto::text::one_line;
use drover_spec::{ProofStep, ProofSteps};
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

pub use self::new_node::of_new_node;
pub use self::pod::obstacle;
use self::steps::Tester;
use crate::term::Coordinator;

pub const CONCURRENT_CONNECTIONS: usize = 64;
const RETRY: Duration = Duration::from_millis(500);
/// A new pod's routes and policies take a moment, and a step that fails before the change goes unproven.
const BASELINE_PATIENCE: Duration = Duration::from_secs(3);

/// Serves one job of one node: each run that the planner asks for, until it asks for another.
pub(crate) fn run(
    coordinator: Arc<Coordinator>,
    name: &str,
    runs: watch::Receiver<Option<ProofRun>>,
) -> BoxFuture<'static, ()> {
    let name = name.to_owned();
    Box::pin(async move { serve(Tester::new(&coordinator, &name), runs).await })
}

async fn serve(mut tester: Tester<'_>, mut runs: watch::Receiver<Option<ProofRun>>) {
    loop {
        let run = *runs.borrow_and_update();
        let work = async {
            if let Some(run) = run {
                execute(&mut tester, run).await;
            }
            tester.drop_pod();
            std::future::pending().await
        };
        tokio::select! {
            () = work => {}
            changed = runs.changed() => if changed.is_err() { return },
        }
        tester.drop_pod();
    }
}

async fn execute(tester: &mut Tester<'_>, run: ProofRun) {
    let mut remaining = run.steps;
    let mut failing_since = None;
    loop {
        let verdict = match Box::pin(tester.attempt(remaining, run.after)).await {
            Err(obstacle) => Verdict::Waiting(one_line(&obstacle)),
            Ok(failed) => {
                let names: ProofSteps = failed.iter().map(|(step, _)| *step).collect();
                let unreached =
                    if names.has(ProofStep::Pod) { ProofSteps::WITH_POD } else { ProofSteps::NONE };
                remaining = remaining.within(names.and(unreached));
                let failed: Vec<_> = failed.iter().map(|(it, why)| (*it, one_line(why))).collect();
                let tried_for = failing_since.get_or_insert_with(Instant::now).elapsed();
                match failed.first().cloned() {
                    Some((step, why)) if run.after => Verdict::Failing { since: now(), step, why },
                    Some((_, why)) if tried_for < BASELINE_PATIENCE => Verdict::Waiting(why),
                    _ => Verdict::Done { failed },
                }
            }
        };
        let is_done = matches!(verdict, Verdict::Done { .. });
        if is_done {
            // Before the trial can begin, so that it never meets this pod.
            tester.delete_pod().await;
        }
        report(tester, ProofResult { run, verdict }).await;
        if is_done {
            return;
        }
        sleep(RETRY).await;
    }
}

async fn report(tester: &Tester<'_>, result: ProofResult) {
    let mut fleet = tester.coordinator.fleet.lock().await;
    if fleet.node_mut(&tester.node).is_some_and(|node| node.see_proof(result)) {
        tester.coordinator.wake.notify_one();
    }
}
