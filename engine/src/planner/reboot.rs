//! The stages of a job that needs a reboot.

use drover_spec::text::count;
use drover_spec::{Disruption, ProofStep};

use super::job::Next;
use super::observed::{Agent, BootTrial, Health, Observed};
use super::pass::Pass;
use super::state::{Job, Purpose, Stage};
use super::wait::Reason;
use crate::time::Time;

/// A reboot that someone asked for tries nothing, on a machine that had fallen back before.
fn has_fallen_back(seen: &Observed, job: &Job) -> bool {
    seen.boot_trial == Some(BootTrial::FellBack)
        && job.class == Disruption::Reboot
        && job.purpose != Purpose::SameSettings
}

impl Pass<'_> {
    pub(super) fn order_reboot(&mut self, index: usize, job: &Job) -> Next {
        match (self.obstacle_to_reboot(index), self.node(index).seen.report()) {
            // With nothing changed yet it starts over, so that pauses, windows and a cancellation count again.
            (Some(_), _) if job.purpose == Purpose::SameSettings => self.stop_drain(index, job),
            (Some(obstacle), _) => Next::Stay(obstacle),
            (None, Some(report)) => Next::Go(Stage::Rebooting { boot: report.boot.clone() }),
            (None, None) => Next::Stay(Reason::Offline),
        }
    }

    pub(super) fn reboot(&mut self, index: usize, job: &Job, boot: &str, since: Time) -> Next {
        let seen = self.node(index).seen;
        let reason = match &seen.agent {
            // It went down before the order came, and so has booted what it had.
            Agent::Connected { report, .. }
                if report.boot != boot && seen.boot_trial == Some(BootTrial::Due) =>
            {
                self.edit(index).reboot_due = true;
                return Next::Go(Stage::Publishing);
            }
            Agent::Connected { report, .. } if report.boot != boot => {
                if self.states[index].reboot_due {
                    self.edit(index).reboot_due = false;
                    let boot = seen.baseline(since).boot;
                    self.edit_visit(index, |visit| visit.before.boot = boot);
                }
                match self.has_started(index, job) {
                    Err(lacking)
                        if seen.health() != Health::Dormant && !has_fallen_back(seen, job) =>
                    {
                        lacking
                    }
                    _ => return Next::Go(Stage::Probing),
                }
            }
            // Its agent does not obey meanwhile.
            Agent::Connected { .. } if seen.own_hold.is_some() => {
                return Next::Go(Stage::Publishing);
            }
            // The order reaches the machine only now, so its time starts now.
            Agent::Connected { since: connected, .. }
                if since < *connected && *connected <= self.world.now =>
            {
                return Next::Go(
                    if self.holder_of_power(index).is_some() || self.states[index].hold.is_some() {
                        Stage::Publishing
                    } else {
                        Stage::Rebooting { boot: boot.to_owned() }
                    },
                );
            }
            _ => Reason::Reboot,
        };
        let back = !self.states[index].reboot_due;
        if back && self.lacks(index).is_some() {
            return Next::Leave;
        }
        self.hold(index, job, reason, since, self.policy(index).reboot_timeout)
    }

    /// `None` unless the machine has returned to its old kernel and arguments.
    pub(super) fn after_fallback(&mut self, index: usize, job: &Job) -> Option<Next> {
        if !has_fallen_back(self.node(index).seen, job) {
            return None;
        }
        let why = "the boot with the new kernel or arguments failed, and the machine has returned to the old ones";
        if !self.is_in_rollout(index, job) {
            self.set_back(index, job, why, false);
            return Some(Next::Leave);
        }
        self.fail(index, why);
        Some(Next::Stay(Reason::Setback(why.into())))
    }

    /// What the trial showed may not have lasted through the boot. `None` once it has.
    pub(super) fn prove_boot(&mut self, index: usize, job: &Job, since: Time) -> Option<Next> {
        // The network may take long to come back.
        let reason = match self.prove(index, job, since) {
            Err(Next::Go(Stage::Failing { why })) => Some(Reason::Unproven(why)),
            Err(Next::Stay(reason)) => Some(reason),
            _ => None,
        };
        if let Some(reason) = reason {
            return Some(self.hold(index, job, reason, since, job.timeout));
        }
        let (had, has) = (job.before.devices, self.node(index).seen.node()?.devices);
        let policy = self.policy(index);
        let is_asked = !matches!(job.purpose, Purpose::SameSettings | Purpose::Rollback)
            && !policy.skipped_proof.has(ProofStep::Devices);
        // A driver may be built for the new kernel first.
        let patience = policy.reboot_timeout;
        (is_asked && has < had).then(|| {
            let why = format!(
                "`devices`: the Node offered {} of devices before the reboot, and now {has}; see its allocatable resources", count(had, "kind")
            );
            self.hold(index, job, Reason::Unproven(why), since, patience)
        })
    }
}
