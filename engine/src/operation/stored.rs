//! An operation as it is stored, with the work of its kind.

use serde::{Deserialize, Serialize};

use super::cluster::ClusterWork;
use super::destroy::Destroy;
use super::effect::ClusterStep;
use super::join::Join;
use super::make::Make;
use super::power::Power;
use super::repair::Repair;

use super::procedure::{Outcome, Procedure, Step};
use super::reboot::Reboot;
use super::rebuild::Rebuild;
use super::recycle::Recycle;
use super::release::Release;
use super::reset::Reset;
use super::restore::Restore;
use super::snapshot::Snapshot;
use super::upgrade_agents::UpgradeAgents;
use super::verify::Verify;
use super::wipe::Wipe;
use super::world::Context;
use crate::planner::Claim;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub id: u64,
    pub author: String,
    pub began: Time,
    pub work: Work,
    pub state: State,
    /// Counts its steps, and so names the effect of this one.
    pub step: u32,
    /// When this step began.
    pub since: Time,
    /// It holds the claim that its work needs.
    pub granted: bool,
    pub paused: bool,
    /// The newest revision when this try began.
    pub revision: u64,
    /// How many tries in a row have failed, and why the last one did.
    pub failures: u32,
    pub last_failure: Option<String>,
}

impl Operation {
    pub fn start(id: u64, author: &str, work: Work, revision: u64, now: Time) -> Operation {
        Operation {
            id,
            author: author.to_owned(),
            began: now,
            work,
            state: State::Running,
            step: 0,
            since: now,
            granted: false,
            paused: false,
            revision,
            failures: 0,
            last_failure: None,
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.state, State::Ended(_))
    }

    pub fn is_resting(&self) -> bool {
        matches!(self.state, State::Resting { .. })
    }

    /// Why its last try failed, once that is worth a word.
    pub fn reported_failure(&self) -> Option<&str> {
        let unreported = self.work.procedure().retries().unreported;
        self.last_failure.as_deref().filter(|_| unreported == 0 || self.failures > unreported)
    }

    /// No step that cannot be undone is running.
    pub fn can_be_called_off(&self) -> bool {
        // Back at work, that node would be counted as a member of etcd, which it may have left.
        let resets_a_member = matches!(&self.work, Work::Reset(it) if it.is_control_plane);
        let is_gone = matches!(&self.work, Work::Destroy(it) if it.has_deleted());
        self.work.procedure().can_stop() || (self.is_resting() && !resets_a_member && !is_gone)
    }

    /// It has left nothing half done, and may be failing for want of a reset.
    pub(super) fn rests_without_claim(&self) -> bool {
        self.is_resting() && matches!(self.work, Work::Cluster(_))
    }

    /// The claim that it holds or waits for. Jobs give way to both, so that its turn comes.
    pub fn claim(&self) -> Option<Claim> {
        if !self.is_open() || (self.paused && !self.granted) || self.rests_without_claim() {
            return None;
        }
        let procedure = self.work.procedure();
        Some(Claim {
            scope: procedure.scope()?,
            holder: self.title().into(),
            hooks: procedure.hook_use(),
        })
    }

    pub fn title(&self) -> String {
        format!("operation {} ({} {})", self.id, self.work.kind(), self.work.subject())
    }

    /// Tells the agent's results apart, also after a restored backup has used a number again.
    pub fn effect_key(&self) -> String {
        format!("{}-{}-{}", self.id, self.began.0, self.step)
    }

    #[must_use]
    pub fn ended(&self, outcome: Outcome, now: Time) -> Operation {
        Operation { state: State::Ended(outcome), granted: false, since: now, ..self.clone() }
    }

    /// The same work, free to go on at once.
    #[must_use]
    pub fn resumed(&self, revision: u64, now: Time) -> Operation {
        let mut next = Operation { paused: false, ..self.clone() };
        if self.is_resting() {
            next.state = State::Running;
            next.failures = 0;
            next.revision = revision;
        }
        next.since = now;
        next
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Running,
    /// A try has failed. A new revision or the API's return starts the next one early.
    #[serde(rename_all = "camelCase")]
    Resting {
        until: Time,
        api_was_out: bool,
    },
    Ended(Outcome),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    Join(Join),
    Reset(Reset),
    Restore(Restore),
    Snapshot(Snapshot),
    Reboot(Reboot),
    Release(Release),
    Cluster(ClusterWork),
    Wipe(Wipe),
    Recycle(Recycle),
    Rebuild(Rebuild),
    Verify(Verify),
    UpgradeAgents(UpgradeAgents),
    Make(Make),
    Destroy(Destroy),
    Repair(Repair),
    Power(Power),
}

impl Work {
    pub(super) fn procedure(&self) -> &dyn Procedure {
        match self {
            Work::Join(it) => it,
            Work::Reset(it) => it,
            Work::Restore(it) => it,
            Work::Snapshot(it) => it,
            Work::Reboot(it) => it,
            Work::Release(it) => it,
            Work::Cluster(it) => it,
            Work::Wipe(it) => it,
            Work::Recycle(it) => it,
            Work::Rebuild(it) => it,
            Work::Verify(it) => it,
            Work::UpgradeAgents(it) => it,
            Work::Make(it) => it,
            Work::Destroy(it) => it,
            Work::Repair(it) => it,
            Work::Power(it) => it,
        }
    }

    pub(super) fn step(&self, context: &Context<'_>) -> Step<Work> {
        match self {
            Work::Join(it) => it.step(context).map(Work::Join),
            Work::Reset(it) => it.step(context).map(Work::Reset),
            Work::Restore(it) => it.step(context).map(Work::Restore),
            Work::Snapshot(it) => it.step(context).map(Work::Snapshot),
            Work::Reboot(it) => it.step(context).map(Work::Reboot),
            Work::Release(it) => it.step(context).map(Work::Release),
            Work::Cluster(it) => it.step(context).map(Work::Cluster),
            Work::Wipe(it) => it.step(context).map(Work::Wipe),
            Work::Recycle(it) => it.step(context).map(Work::Recycle),
            Work::Rebuild(it) => it.step(context).map(Work::Rebuild),
            Work::Verify(it) => it.step(context).map(Work::Verify),
            Work::UpgradeAgents(it) => it.step(context).map(Work::UpgradeAgents),
            Work::Make(it) => it.step(context).map(Work::Make),
            Work::Destroy(it) => it.step(context).map(Work::Destroy),
            Work::Repair(it) => it.step(context).map(Work::Repair),
            Work::Power(it) => it.step(context).map(Work::Power),
        }
    }

    pub fn kind(&self) -> &'static str {
        self.procedure().kind()
    }

    pub fn subject(&self) -> String {
        self.procedure().subject()
    }

    /// The one node that it is about. It must end when that node is removed or replaced.
    pub fn node(&self) -> Option<&str> {
        match self {
            Work::Join(it) => Some(&it.node),
            Work::Reset(it) => Some(&it.node),
            Work::Release(it) => Some(&it.node),
            Work::Wipe(it) => Some(&it.node),
            Work::Recycle(it) => Some(&it.node),
            Work::Rebuild(it) => Some(&it.node),
            Work::Repair(it) => Some(&it.node),
            Work::Power(it) => Some(&it.node),
            Work::Make(_)
            | Work::Destroy(_)
            | Work::Restore(_)
            | Work::Verify(_)
            | Work::UpgradeAgents(_)
            | Work::Snapshot(_)
            | Work::Reboot(_)
            | Work::Cluster(_) => None,
        }
    }

    /// The one that it makes or destroys. It outlasts that machine's node.
    pub fn machine(&self) -> Option<&str> {
        match self {
            Work::Make(it) => Some(&it.name),
            Work::Destroy(it) => Some(&it.name),
            _ => None,
        }
    }

    /// The node that the planner keeps drained for it, as in maintenance.
    pub fn keeps_drained(&self) -> Option<&str> {
        let is_kept = match self {
            Work::Reset(it) => it.keeps_drained(),
            Work::Destroy(it) => it.keeps_drained(),
            Work::Repair(it) => it.keeps_drained(),
            Work::Power(it) => it.keeps_drained(),
            _ => false,
        };
        self.node().or(self.machine()).filter(|_| is_kept)
    }

    /// It recurs by itself, so no one waits for it or pauses it.
    pub fn is_routine(&self) -> bool {
        match self {
            Work::Snapshot(it) => it.schedule.is_some(),
            Work::Cluster(it) => it.step == ClusterStep::RenewCertificates,
            _ => false,
        }
    }
}
