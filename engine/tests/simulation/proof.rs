//! The coordinator's runs of the proof, against what a machine's settings really break.

use drover_engine::planner::{KubeView, ProofResult, Verdict};
use drover_spec::ProofStep;

use crate::api::ApiEvent;
use crate::scenario::Flaw;
use crate::sim::{Event, Sim};

impl Sim {
    pub fn run_proof(&mut self, node: usize, task: u64) {
        let (now, host) = (self.now, &self.hosts[node]);
        let breaks_pods = host.candidate.unwrap_or(host.disk).flaw == Some(Flaw::BreaksPods);
        let (lacks_dns, cut_off) = (host.lacks_dns, now < host.api_cut_until);
        let watched = self.watched(node);
        let Some((run, _)) = watched.proof else { return };
        let broken = [
            (cut_off, ProofStep::Connection),
            (breaks_pods, ProofStep::Pod),
            (lacks_dns, ProofStep::Dns),
        ];
        let failed: Vec<_> = (broken.into_iter())
            .filter(|(fails, step)| *fails && run.steps.has(*step))
            .map(|(_, step)| (step, "it does not work".to_owned()))
            .collect();
        let since = match watched.seen.proof.as_ref().filter(|it| it.run == run) {
            Some(ProofResult { verdict: Verdict::Failing { since, .. }, .. }) => *since,
            _ => now,
        };
        let in_view =
            watched.seen.report().is_some() && watched.seen.cluster != KubeView::Unreachable;
        let verdict = match failed.first().cloned() {
            _ if !in_view => Verdict::Waiting("its agent or the API is away".into()),
            Some((step, why)) if run.after => Verdict::Failing { since, step, why },
            _ => Verdict::Done { failed },
        };
        let is_done = matches!(verdict, Verdict::Done { .. });
        let result = Some(ProofResult { run, verdict });
        if watched.seen.proof != result {
            watched.seen.proof = result;
            self.news();
        }
        if !is_done {
            self.after(1_000..=3_000, Event::Api(node, ApiEvent::Proof(task)));
        }
    }
}
