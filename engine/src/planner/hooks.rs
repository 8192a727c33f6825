//! Runs a node's hooks around its drain. Once one has begun, `afterReturn` is owed whatever becomes of the node.

use std::time::Duration;

use drover_spec::Hook;

use super::observed::{Cordon, HookRun};
use super::pass::Pass;
use super::state::{Hooks, Mode};
use super::wait::Reason;
use super::world::HookUse;
use crate::time::Time;

/// Between tries of one that nobody could resume.
const RETRY: Duration = Duration::from_secs(60);

pub(super) enum Unpassed {
    Running,
    Failed(String),
}

impl Unpassed {
    pub fn reason(self, hook: Hook) -> Reason {
        match self {
            Unpassed::Running => Reason::Hook(hook),
            Unpassed::Failed(why) => Reason::HookFailed(why),
        }
    }
}

impl Pass<'_> {
    /// `Ok` has the time since which it has passed, if the node has hooks.
    pub(super) fn run_hook(&mut self, index: usize, hook: Hook) -> Result<Option<Time>, Unpassed> {
        let (now, scripts) = (self.world.now, &self.policy(index).hooks);
        let run = match self.states[index].hooks.clone() {
            None if scripts.is_empty() || hook == Hook::AfterReturn => return Ok(None),
            Some(Hooks::Passed { hook: passed, at }) if passed >= hook => return Ok(Some(at)),
            _ if !scripts.contains_key(&hook) => return Ok(self.pass_hook(index, hook)),
            Some(Hooks::Running(run)) if run.hook == hook => run,
            Some(Hooks::Failed { hook: failed, at, why })
                if failed == hook && at >= self.rollout.resumed && !self.reached(at + RETRY) =>
            {
                return Err(Unpassed::Failed(why));
            }
            _ => {
                let run = HookRun { hook, round: now };
                self.edit(index).hooks = Some(Hooks::Running(run));
                run
            }
        };
        match self.node(index).seen.hook.as_ref().filter(|it| it.0 == run).map(|it| &it.1) {
            None => Err(Unpassed::Running),
            Some(Ok(())) => Ok(self.pass_hook(index, hook)),
            Some(Err(why)) => {
                self.edit(index).hooks = Some(Hooks::Failed { hook, at: now, why: why.clone() });
                // A job says so itself, as it gives up.
                if hook == Hook::AfterReturn || self.states[index].job().is_none() {
                    self.warn(Some(index), why.clone());
                }
                if hook == Hook::AfterReturn
                    && !self.is_left_out(index)
                    && !self.goes_on_without_hook(index)
                {
                    self.pause(index, why);
                }
                Err(Unpassed::Failed(why.clone()))
            }
        }
    }

    /// It may fail for the very change that is being taken back. It is still tried again.
    pub(super) fn goes_on_without_hook(&self, index: usize) -> bool {
        !self.rollout.is_forward()
            && matches!(
                self.states[index].hooks,
                Some(Hooks::Failed { hook: Hook::AfterReturn, .. })
            )
    }

    pub(super) fn hook_use(&self, index: usize) -> HookUse {
        self.claim_on(index).map_or(HookUse::AsInMaintenance, |it| it.hooks)
    }

    fn pass_hook(&mut self, index: usize, hook: Hook) -> Option<Time> {
        let at = self.world.now;
        self.edit(index).hooks = (hook != Hook::AfterReturn).then_some(Hooks::Passed { hook, at });
        Some(at)
    }

    /// Those before a drain and after it, around `drain`, which is told when it could begin.
    pub(super) fn with_hooks<T>(
        &mut self,
        index: usize,
        since: Time,
        drain: impl FnOnce(&mut Self, Time) -> Option<T>,
    ) -> Result<Option<T>, Reason> {
        let known = self.states[index].hooks.clone().filter(|it| it.hook() == Hook::AfterDrain);
        let began = match &known {
            Some(after_drain) => Some(after_drain.since()),
            None => self
                .run_hook(index, Hook::BeforeDrain)
                .map_err(|it| it.reason(Hook::BeforeDrain))?,
        };
        let is_running = matches!(known, Some(Hooks::Running(_)));
        if !is_running
            && let Some(unfinished) = drain(self, began.map_or(since, |it| it.max(since)))
        {
            return Ok(Some(unfinished));
        }
        self.run_hook(index, Hook::AfterDrain).map_err(|it| it.reason(Hook::AfterDrain))?;
        Ok(None)
    }

    /// For a node whose job or maintenance has ended without `afterReturn`, or that an operation is removing.
    pub(super) fn settle_hooks(&mut self, index: usize) {
        let (state, seen) = (&self.states[index], self.node(index).seen);
        let Some(since) = state.hooks.as_ref().map(Hooks::since) else { return };
        let is_due = match state.mode {
            // No job starts until it has ended.
            Mode::Idle if state.hook_run().is_some_and(|it| it.hook == Hook::AfterReturn) => true,
            // A healthy node is about to lose its cordon, or to start its next job under it.
            Mode::Idle => seen.cordon() != Cordon::Ours || !seen.health().is_available(),
            Mode::Parking { .. } => self.hook_use(index) == HookUse::Ended,
            Mode::Parked { .. } => self.hook_use(index) != HookUse::AsInMaintenance,
            Mode::Working { .. } => false,
        };
        if !is_due && state.mode == Mode::Idle && !state.cordon {
            self.wait(index, Reason::Uncordon, since, None);
        } else if is_due && let Err(unpassed) = self.run_hook(index, Hook::AfterReturn) {
            let reason = if seen.report().is_some() {
                unpassed.reason(Hook::AfterReturn)
            } else {
                Reason::Offline
            };
            self.wait(index, reason, since, None);
        }
    }
}
