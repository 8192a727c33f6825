//! Moves one node's job through its stages.

use std::time::Duration;

use drover_spec::{Disruption, Gate, Hook, ProofSteps};

use super::heartbeat::{self, Heartbeat};
use super::observed::{Cordon, Drain, GateKind, GateRun, Health, KubeView, Labels};
use super::pass::Pass;
use super::state::{Job, Mode, Purpose, RolloutState, Setback, Stage};
use super::wait::Reason;
use crate::backoff::Backoff;
use crate::message::{Cause, Kubelet, Progress};
use crate::time::Time;

/// A healthy node that keeps going down in mid-trial may be going down because of the change.
const MAX_INTERRUPTIONS: u32 = 3;
const RETRY: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(600) };

pub(super) enum Next {
    Stay(Reason),
    Go(Stage),
    /// Begin the trial, and ask these steps of it.
    Try(ProofSteps),
    Leave,
}

impl Pass<'_> {
    pub(super) fn advance(&mut self, index: usize) {
        self.track_presence(index);
        while let Mode::Working { job, stage, since } = self.states[index].mode.clone() {
            match self.next(index, &job, &stage, since) {
                Next::Stay(reason) => return self.wait(index, reason, since, None),
                Next::Go(stage) => self.enter(index, job, stage),
                Next::Try(proof) => self.enter(index, Job { proof, ..job }, Stage::Trying),
                Next::Leave => self.edit(index).mode = Mode::Idle,
            }
        }
        self.maintain(index);
        self.settle_hooks(index);
    }

    pub(super) fn enter(&mut self, index: usize, mut job: Job, stage: Stage) {
        let now = self.world.now;
        let seen = self.node(index).seen;
        let state = self.edit(index);
        match stage {
            Stage::Draining => state.cordon = true,
            Stage::Trying | Stage::Rebooting { .. } => {
                job.before.heartbeat = seen.baseline(now).heartbeat;
                if stage == Stage::Trying {
                    state.generation = state.generation.next();
                }
            }
            Stage::Returning => state.cordon = false,
            _ => {}
        }
        state.mode = Mode::Working { job, stage, since: now };
    }

    fn next(&mut self, index: usize, job: &Job, stage: &Stage, since: Time) -> Next {
        let node = self.node(index);
        let left_out = self.states[index].skip.is_some() || node.maintenance;
        let outdated = node.want.is_some_and(|want| want.config != job.to.config);
        // A node that still has a goal, such as a released one, would only be started again.
        let aborted = self.rollout.state == RolloutState::Aborted
            && job.purpose != Purpose::SameSettings
            && node.want.is_none();
        let called_off = job.purpose == Purpose::SameSettings
            && job.class == Disruption::Reboot
            && !self.states[index].reboot_due;
        let is_claimed = self.claim_on_cluster().or(self.claim_on(index)).is_some();
        let gives_way = self.is_paused(index) || is_claimed || self.hands_off(index).is_some();
        // Another member of etcd may fail during a long drain.
        let risks_quorum = || job.slot && self.member_that_is_missed(index).is_some();
        match stage {
            Stage::Draining | Stage::Baseline
                if left_out || outdated || aborted || called_off || gives_way || risks_quorum() =>
            {
                self.stop_drain(index, job)
            }
            Stage::Draining => self.drain(index, job, since),
            Stage::Baseline => self.take_baseline(index, job, since),
            Stage::Trying
            | Stage::Confirming { .. }
            | Stage::Cancelling
            | Stage::Failing { .. } => {
                let condemned = outdated && !self.rollout.is_forward();
                self.trial(index, job, stage, since, condemned || self.states[index].skip.is_some())
            }
            // The order may be on its way, so the slot is held until the machine is back.
            Stage::Rebooting { boot } if !left_out => self.reboot(index, job, boot, since),
            _ if left_out => {
                // It has not passed its gates, so it must not count as a canary when it is back.
                self.edit(index).visit.take_if(|visit| visit.settled.is_none());
                Next::Leave
            }
            _ if outdated || aborted => Next::Leave,
            Stage::Publishing => self.publish(index, job, since),
            Stage::Probing => self.probe(index, job, since),
            Stage::Returning | Stage::Rebooting { .. } => self.give_back(index, job, since),
        }
    }

    fn drain(&mut self, index: usize, job: &Job, since: Time) -> Next {
        match self.with_hooks(index, since, |pass, since| pass.evict(index, job, since)) {
            Ok(unfinished) => unfinished.unwrap_or(Next::Go(job.first_stage())),
            Err(Reason::HookFailed(why)) => self.give_up(index, job, &why),
            Err(_) if self.node(index).seen.report().is_none() => Next::Stay(Reason::Offline),
            Err(running) => Next::Stay(running),
        }
    }

    /// `None` once the node is empty.
    fn evict(&mut self, index: usize, job: &Job, since: Time) -> Option<Next> {
        let seen = self.node(index).seen;
        let timeout = self.policy(index).drain.timeout;
        let why = match &seen.drain {
            Drain::Empty if seen.cordon() != Cordon::None => return None,
            Drain::Blocked(why) => format!("it cannot be drained: {why}"),
            waiting => {
                let what = if let Drain::Waiting(what) = waiting { what } else { "the cordon" };
                if !self.reached(self.clock_start(since) + timeout) {
                    return Some(Next::Stay(Reason::Drain(what.to_owned())));
                }
                format!("the drain timed out after {}s, waiting for {what}", timeout.as_secs())
            }
        };
        Some(self.give_up(index, job, &why))
    }

    /// Ends a job that has not touched the host.
    pub(super) fn give_up(&mut self, index: usize, job: &Job, why: &str) -> Next {
        let in_rollout = self.is_in_rollout(index, job);
        self.set_back(index, job, why, !in_rollout);
        if in_rollout {
            self.pause(index, why);
        } else if job.purpose == Purpose::SameSettings {
            // Nobody expects a reboot hours after the command that asked for it has failed.
            self.edit(index).reboot_due = false;
        }
        self.stop_drain(index, job)
    }

    pub(super) fn stop_drain(&mut self, index: usize, job: &Job) -> Next {
        self.edit(index).cordon = job.was_cordoned;
        Next::Leave
    }

    fn trial(&mut self, index: usize, job: &Job, stage: &Stage, since: Time, cancel: bool) -> Next {
        let seen = self.node(index).seen;
        let report =
            seen.report().filter(|report| report.generation == self.states[index].generation);
        let is_ending = matches!(stage, Stage::Cancelling | Stage::Failing { .. });
        match report.map(|report| &report.progress) {
            Some(Progress::Kept) => {
                let state = self.edit(index);
                state.have = job.to;
                if let Some(visit) =
                    state.visit.as_mut().filter(|it| it.revision == job.to.revision)
                {
                    visit.shown = job.proof;
                }
                state.reboot_due |= job.class == Disruption::Reboot || seen.wants_reboot;
                Next::Go(Stage::Publishing)
            }
            Some(Progress::Reverted(cause)) => {
                self.reverted(index, job, cause, stage, since);
                self.edit(index).reboot_due |= seen.wants_reboot;
                Next::Leave
            }
            Some(Progress::Reverting(cause)) => {
                // No other node may start while this one is busy repairing itself.
                if matches!(cause, Cause::Failed(_))
                    && job.before.healthy
                    && !self.was_disturbed(index, &job.before)
                    && self.is_in_rollout(index, job)
                {
                    self.fail(index, &cause.to_string());
                }
                Next::Stay(Reason::Reverting)
            }
            _ if cancel && !is_ending => Next::Go(Stage::Cancelling),
            Some(Progress::Verified { invocation }) if *stage == Stage::Trying => {
                let same_process = matches!(
                    report.map(|report| &report.kubelet),
                    Some(Kubelet::Running { invocation: running, .. }) if running == invocation
                );
                let confirming = Next::Go(Stage::Confirming { invocation: invocation.clone() });
                match self.has_started(index, job) {
                    // A pod tells sooner than the deadline, and in the node's own words, why it is not Ready.
                    Err(lacking) if job.restart && heartbeat::says_not_ready(seen) => {
                        match self.prove(index, job, since) {
                            Err(Next::Go(failing)) => Next::Go(failing),
                            _ => Next::Stay(lacking),
                        }
                    }
                    Err(lacking) if job.restart => Next::Stay(lacking),
                    Ok(()) if job.restart && !same_process => Next::Stay(Reason::Applying),
                    _ => self.prove(index, job, since).err().unwrap_or(confirming),
                }
            }
            _ if seen.report().is_none() => Next::Stay(Reason::Offline),
            _ if is_ending => Next::Stay(Reason::Reverting),
            _ => Next::Stay(Reason::Applying),
        }
    }

    pub(super) fn has_started(&mut self, index: usize, job: &Job) -> Result<(), Reason> {
        match heartbeat::of_running_kubelet(self.node(index).seen, &job.before) {
            Heartbeat::GivenAt(moment) if !self.reached(moment) => {
                Err(Reason::Heartbeat("the new kubelet to stay up"))
            }
            Heartbeat::Given | Heartbeat::GivenAt(_) => Ok(()),
            Heartbeat::Lacks(what) => Err(Reason::Heartbeat(what)),
        }
    }

    fn reverted(&mut self, index: usize, job: &Job, cause: &Cause, stage: &Stage, since: Time) {
        let (why, the_change_did_it) = match (cause, stage) {
            (_, Stage::Failing { why }) | (Cause::Failed(why), _) => (why.clone(), true),
            (Cause::Cancelled, _) => {
                return self.note(Some(index), "took back a change that was called off".into());
            }
            (Cause::Unconfirmed, Stage::Trying) => self.unconfirmed(index, job, since),
            (Cause::Unconfirmed | Cause::Interrupted, _) => (cause.to_string(), false),
        };
        let condemned =
            the_change_did_it && job.before.healthy && !self.was_disturbed(index, &job.before);
        let attempts =
            self.set_back(index, job, &why, !condemned || job.purpose == Purpose::SameSettings);
        if !self.is_in_rollout(index, job) {
            return;
        }
        if condemned {
            self.fail(index, &why);
        } else if job.before.healthy && attempts >= MAX_INTERRUPTIONS {
            self.pause(
                index,
                &format!("{attempts} tries in a row were cut short; the last: {why}"),
            );
        }
    }

    fn publish(&mut self, index: usize, job: &Job, since: Time) -> Next {
        let seen = self.node(index).seen;
        let reason = match &seen.cluster {
            _ if seen.misses_the_api() => Some(Reason::Unhealthy(Health::ApiUnreachable)),
            KubeView::Node(node) if node.labels != Labels::InSync(job.to.config) => {
                Some(Reason::Labels(if let Labels::Behind(error) = &node.labels {
                    error.clone()
                } else {
                    None
                }))
            }
            _ => None,
        };
        if let Some(reason) = reason {
            if self.reached(self.clock_start(since) + job.timeout) && self.is_in_rollout(index, job)
            {
                self.pause(index, &reason.to_string());
            }
            return Next::Stay(reason);
        }
        if job.class == Disruption::Reboot {
            self.order_reboot(index, job)
        } else {
            Next::Go(Stage::Probing)
        }
    }

    fn probe(&mut self, index: usize, job: &Job, since: Time) -> Next {
        if let Some(next) = self.after_fallback(index, job) {
            return next;
        }
        let health = self.node(index).seen.health();
        if !health.is_available() && (job.before.healthy || job.class > Disruption::Live) {
            return self.hold(index, job, Reason::Unhealthy(health), since, job.timeout);
        }
        // A node that the change has repaired is watched like one that was healthy all along.
        if health == Health::Healthy
            && let Some(visit) = &mut self.edit(index).visit
            && visit.revision == job.to.revision
        {
            visit.before.healthy = true;
        }
        if job.class == Disruption::Reboot
            && let Some(next) = self.prove_boot(index, job, since)
        {
            return next;
        }
        let probes =
            self.policy(index).gates.iter().any(|gate| matches!(gate, Gate::ProbePod { .. }));
        if probes && job.purpose == Purpose::Canary && health == Health::Healthy {
            let run = GateRun { kind: GateKind::Probe, round: since };
            if let Some(reason) = self.gate(index, run) {
                return self.hold(index, job, reason, since, job.timeout);
            }
        }
        Next::Go(Stage::Returning)
    }

    fn give_back(&mut self, index: usize, job: &Job, since: Time) -> Next {
        if self.node(index).seen.cordon() == Cordon::Ours {
            return Next::Stay(Reason::Uncordon);
        }
        // Before the gates, which may fail for what the first hook has set.
        match self.run_hook(index, Hook::AfterReturn) {
            Err(unpassed) if !self.goes_on_without_hook(index) => {
                return Next::Stay(unpassed.reason(Hook::AfterReturn));
            }
            // The gates' time starts only now.
            Ok(Some(_)) => return Next::Go(Stage::Returning),
            Ok(None) | Err(_) => {}
        }
        // A rollback must not be held up by the very gate that the bad change broke.
        if job.purpose != Purpose::Rollback && self.has_cluster_gates(index) {
            let run = GateRun { kind: GateKind::KubeView, round: since };
            if let Some(reason) = self.gate(index, run) {
                return self.hold(index, job, reason, since, job.timeout);
            }
        }
        let now = self.world.now;
        let state = self.edit(index);
        state.setback = None;
        if let Some(visit) = state.visit.as_mut().filter(|visit| visit.revision == job.to.revision)
        {
            visit.settled.get_or_insert(now);
        }
        let text = match (job.purpose, job.to.revision) {
            (Purpose::SameSettings, _) if job.class == Disruption::Reboot => {
                "is back from its reboot".into()
            }
            (Purpose::SameSettings, _) => "is repaired".into(),
            (_, 0) => "has none of Drover's settings any more".into(),
            (_, revision) => format!("has revision {revision}"),
        };
        self.note(Some(index), text);
        Next::Leave
    }

    pub(super) fn has_cluster_gates(&self, index: usize) -> bool {
        self.node(index).seen.health() != Health::Dormant
            && self.policy(index).gates.iter().any(|gate| GateKind::of(gate) == GateKind::KubeView)
    }

    fn gate(&mut self, index: usize, run: GateRun) -> Option<Reason> {
        self.decision.gates.push((index, run));
        self.node(index).seen.gate_obstacle(run).map(Reason::Gate)
    }

    /// Keeps the slot for as long as `reason` holds. Past the timeout that is a failure if the node
    /// was seen to fail, and a pause if it could not be seen.
    pub(super) fn hold(
        &mut self,
        index: usize,
        job: &Job,
        reason: Reason,
        since: Time,
        timeout: Duration,
    ) -> Next {
        if !self.reached(self.clock_start(since) + timeout) {
            return Next::Stay(reason);
        }
        if !self.is_in_rollout(index, job) {
            // There is no rollout to stop, so the record is what tells whoever waits for this node.
            if self.states[index].setback.as_ref().is_none_or(|last| last.at < since) {
                let why = format!("timed out: {reason}");
                let at = self.world.now;
                self.warn(Some(index), why.clone());
                self.edit(index).setback = Some(Setback {
                    config: job.to.config,
                    at,
                    why,
                    attempts: 0,
                    retry_at: Some(at),
                });
            }
        } else if job.before.healthy {
            let seen = self.node(index).seen;
            let why = format!("timed out: {reason}");
            let is_others_doing =
                self.is_in_other_hands(index) || self.was_cordoned_since(index, &job.before);
            // Silence is evidence only after a reboot that Drover has ordered.
            let is_witnessed = seen.report().is_some() || reason == Reason::Reboot;
            let certain_at = match seen.health() {
                _ if is_others_doing => None,
                // It has not even gone down, as when something inhibits a shutdown.
                _ if reason == Reason::Reboot && seen.report().is_some() => None,
                health if health.is_broken() && is_witnessed => {
                    Some(self.surely_broken_at(index, &job.before))
                }
                health if health.is_available() => seen.in_view_since().map(|it| it + timeout),
                _ => None,
            };
            match certain_at {
                Some(moment) if self.reached(moment) => self.fail(index, &why),
                Some(_) => {}
                None => self.pause(index, &why),
            }
        }
        Next::Stay(reason)
    }

    /// Whether this job's fate is the open rollout's, also when an earlier rollout started it.
    pub(super) fn is_in_rollout(&self, index: usize, job: &Job) -> bool {
        self.rollout.is_open()
            && job.purpose != Purpose::SameSettings
            && self.node(index).want.is_some_and(|want| {
                want.config == job.to.config
                    && (want.revision == self.rollout.revision || !self.rollout.is_forward())
            })
    }

    pub(super) fn set_back(&mut self, index: usize, job: &Job, why: &str, retry: bool) -> u32 {
        let now = self.world.now;
        let resumed = self.rollout.resumed;
        let state = self.edit(index);
        let earlier = state
            .setback
            .as_ref()
            .filter(|last| last.config == job.to.config && last.at >= resumed);
        let attempts = earlier.map_or(1, |last| last.attempts.saturating_add(1));
        // A try may restart the kubelet, so each failure counts twice.
        let delay = RETRY.after((attempts - 1).saturating_mul(2));
        let retry_at = retry.then_some(now + delay);
        state.setback = Some(Setback {
            config: job.to.config,
            at: now,
            why: why.to_owned(),
            attempts,
            retry_at,
        });
        self.warn(Some(index), format!("keeps its previous settings: {why}"));
        attempts
    }
}
