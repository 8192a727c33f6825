//! What worked on a node before a change must work after it. The steps are run before the trial, to
//! learn which work, and those again before the confirmation.

use std::collections::HashMap;
use std::time::Duration;

use drover_spec::{Disruption, ProofStep, ProofSteps};

use super::job::Next;
use super::observed::{Agent, Assessment, Health, KubeView, ProofRun, Verdict};
use super::pass::{Evidence, Pass};
use super::state::{Job, Purpose, Stage};
use super::wait::Reason;
use crate::message::Version;
use crate::time::Time;

/// A step that did not work on this many nodes that could start a pod is missing from the whole cluster.
pub(super) const ENOUGH_WITNESSES: usize = 3;
/// A node's network and runtime may take a moment to recover from a good restart.
const PATIENCE: Duration = Duration::from_secs(15);

impl Pass<'_> {
    /// The steps to run for a job that starts now.
    pub(super) fn steps_for(
        &mut self,
        index: usize,
        purpose: Purpose,
        to: Version,
        assessment: &Assessment,
    ) -> ProofSteps {
        // A node that goes back to what it had must not wait for anything.
        let had = self.states[index].visit.and_then(|visit| visit.had);
        if purpose == Purpose::SameSettings
            || (purpose == Purpose::Rollback && had == Some(to.config))
        {
            return ProofSteps::NONE;
        }
        let wanted = assessment.proof.within(self.policy(index).proof());
        let seen = self.node(index).seen;
        if !wanted.needs_pod() || assessment.no_pod.is_some() || seen.health() != Health::Healthy {
            return wanted.within(ProofSteps::CONNECTION);
        }
        let Evidence { shown, with_pod } = self.evidence(index, to, assessment.variant);
        let is_known = !wanted.without(shown).needs_pod() || with_pod >= ENOUGH_WITNESSES;
        if is_known && purpose != Purpose::Canary {
            wanted.within(ProofSteps::CONNECTION)
        } else {
            wanted
        }
    }

    fn evidence(&mut self, index: usize, to: Version, variant: u64) -> Evidence {
        let nodes = self.world.nodes;
        let states = &self.states;
        let all = self.evidence.get_or_insert_with(|| {
            let mut all = HashMap::<_, Evidence>::new();
            for (node, state) in nodes.iter().zip(states) {
                let proven = state.visit.filter(|it| it.settled.is_some() && it.shown.needs_pod());
                if let Some(visit) = proven {
                    let entry = all.entry((node.pool, visit.revision, visit.variant)).or_default();
                    entry.shown = entry.shown.and(visit.shown);
                    entry.with_pod += 1;
                }
            }
            all
        });
        all.get(&(nodes[index].pool, to.revision, variant)).copied().unwrap_or_default()
    }

    fn verdict(&mut self, index: usize, run: ProofRun) -> Option<&Verdict> {
        self.decision.proofs.push((index, run));
        let result = self.node(index).seen.proof.as_ref();
        result.filter(|result| result.run == run).map(|result| &result.verdict)
    }

    /// Learns which steps work before the node is touched. Only those are asked of it afterwards.
    pub(super) fn take_baseline(&mut self, index: usize, job: &Job, since: Time) -> Next {
        let run = ProofRun { job: job.before.at, round: since, steps: job.proof, after: false };
        let what = match self.verdict(index, run).cloned() {
            Some(Verdict::Done { failed }) => {
                let broken: ProofSteps = failed.iter().map(|(step, _)| *step).collect();
                let broken = if broken.has(ProofStep::Pod) {
                    broken.and(ProofSteps::WITH_POD)
                } else {
                    broken
                };
                if let Some(visit) =
                    self.edit(index).visit.as_mut().filter(|it| it.revision == job.to.revision)
                {
                    visit.lacked_pod = broken.has(ProofStep::Pod);
                }
                for (step, why) in failed {
                    let text = format!(
                        "{step} does not work before the change, so it is not proven: {why}"
                    );
                    self.warn(Some(index), text);
                }
                return Next::Try(job.proof.without(broken));
            }
            Some(Verdict::Waiting(what)) => what,
            _ => "the tests are running".into(),
        };
        let seen = self.node(index).seen;
        let Some(in_view) = seen.in_view_since() else {
            return Next::Stay(match seen.agent {
                Agent::Offline { .. } => Reason::Offline,
                Agent::Connected { .. } => Reason::Unhealthy(Health::ApiUnreachable),
            });
        };
        // Finding out that a step is broken takes time of its own.
        if !self.reached(self.clock_start(since.max(in_view)) + job.timeout + 4 * PATIENCE) {
            return Next::Stay(Reason::Baseline(what));
        }
        self.give_up(
            index,
            job,
            &format!("its proof cannot run: {what}; mend that, or see `rollout.proof.skip`"),
        )
    }

    /// `Ok` once every step that worked before has worked again. `Err(Next::Go(..))` if one has failed for good.
    pub(super) fn prove(&mut self, index: usize, job: &Job, since: Time) -> Result<(), Next> {
        if job.proof.is_empty() {
            return Ok(());
        }
        let run = ProofRun { job: job.before.at, round: since, steps: job.proof, after: true };
        match self.verdict(index, run).cloned() {
            Some(Verdict::Done { .. }) => Ok(()),
            Some(Verdict::Failing { since: failing, step, why }) => {
                let why = failure(step, &why);
                let patience = self.patience(index, job, step);
                let in_view = self.node(index).seen.in_view_since();
                if in_view.is_some_and(|it| self.reached(failing.max(it) + patience)) {
                    Err(Next::Go(Stage::Failing { why }))
                } else {
                    Err(Next::Stay(Reason::Unproven(why)))
                }
            }
            Some(Verdict::Waiting(what)) => Err(Next::Stay(Reason::Unproven(what))),
            None => Err(Next::Stay(Reason::Unproven("the tests are running".into()))),
        }
    }

    /// How long a step may fail after a good change.
    fn patience(&self, index: usize, job: &Job, step: ProofStep) -> Duration {
        let api_was_away = (job.restart && self.is_control_plane(index))
            || self.node(index).seen.watched_since > job.before.at;
        if api_was_away && matches!(step, ProofStep::Network | ProofStep::Dns) {
            // kube-proxy and DNS back off for up to a minute before they ask the API again.
            5 * PATIENCE
        } else if job.class >= Disruption::Drain {
            // They may be starting anew.
            4 * PATIENCE
        } else {
            PATIENCE
        }
    }

    /// Why a trial that began at `since` ran into its deadline, and whether the change is to blame.
    pub(super) fn unconfirmed(&self, index: usize, job: &Job, since: Time) -> (String, bool) {
        let seen = self.node(index).seen;
        let seconds = job.timeout.as_secs();
        let witnessed = seen.in_view_since().is_some_and(|it| it <= since);
        let last = seen.proof.as_ref().filter(|it| it.run.after && it.run.round == since);
        let unproven = "no confirmation came before the deadline";
        match last.map(|it| &it.verdict) {
            _ if !witnessed && self.alone_lost_contact(index, since, since + job.timeout) => {
                let why =
                    "it lost contact with the coordinator after the change, and no other node did";
                (failure(ProofStep::Connection, why), true)
            }
            _ if !witnessed => (unproven.into(), false),
            Some(Verdict::Failing { step, why, .. }) => (failure(*step, why), true),
            Some(Verdict::Waiting(what)) => (format!("{unproven}: {what}"), false),
            None | Some(Verdict::Done { .. }) if job.restart => {
                let why = "the kubelet did not renew its Lease and report Ready, free of pressure";
                (format!("{why}, in {seconds}s"), true)
            }
            _ => (unproven.into(), false),
        }
    }

    /// It came back only after its revert, and the API or the other nodes show that the coordinator's own
    /// network worked all along.
    fn alone_lost_contact(&self, index: usize, since: Time, deadline: Time) -> bool {
        let seen = self.node(index).seen;
        let api_gap = seen.cluster == KubeView::Unreachable || seen.watched_since > since;
        let was_away = matches!(seen.agent, Agent::Connected { since, .. } if since >= deadline);
        if !was_away || api_gap || self.world.awake_since > since {
            return false;
        }
        let mut stayed = 0;
        let mut left = 0;
        for (_, other) in self.world.nodes.iter().enumerate().filter(|(other, _)| *other != index) {
            match other.seen.agent {
                Agent::Connected { since: it, .. } if it <= since => stayed += 1,
                Agent::Offline { since: it } if it <= since => {}
                _ => left += 1,
            }
        }
        // In a large fleet, some node is always coming or going.
        left <= stayed / 100 && (stayed > 0 || seen.cluster != KubeView::NoAccess)
    }
}

fn failure(step: ProofStep, why: &str) -> String {
    format!("the proof `{step}` failed: {why}")
}
