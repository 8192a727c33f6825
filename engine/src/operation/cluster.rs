//! Keys, add-ons, renewals and etcd's addresses. Each is one step that the coordinator finds to be due, and that is safe to repeat.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::effect::{Answer, ClusterStep, Effect};
use super::procedure::{Outcome, Procedure, Retries, Step};
use super::world::Context;
use crate::Backoff;
use crate::planner::Scope;

/// The API comes and goes while control planes change, so half a minute of failures is usual.
const RETRIES: Retries = Retries {
    delays: Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) },
    unreported: 5,
};
const NOT_DUE: &str = "it is no longer due";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterWork {
    pub step: ClusterStep,
    /// The newest revision when it became due.
    pub revision: u64,
}

impl Procedure for ClusterWork {
    fn kind(&self) -> &'static str {
        match self.step {
            ClusterStep::ChangeKeys { .. } | ClusterStep::RewriteSecrets(_) => "key-rotation",
            ClusterStep::ApplyObjects(_) => "add-ons",
            ClusterStep::RenewCertificates => "renewal",
            ClusterStep::PublishAuthority(_) | ClusterStep::AdvanceAuthority(_) => "ca-rotation",
            ClusterStep::FindEtcd | ClusterStep::PointAtEtcd(_) | ClusterStep::MoveEtcd => "etcd",
        }
    }

    fn subject(&self) -> String {
        format!("revision {}", self.revision)
    }

    fn step(&self, context: &Context<'_>) -> Step<ClusterWork> {
        let failure = |why: &str| format!("{} failed: {why}", self.step.describe());
        match context.answer {
            None => Step::Do(Effect::Cluster(self.step.clone())),
            Some(Ok(Answer::NotDue)) => Step::End(Outcome::CalledOff(NOT_DUE.into())),
            Some(Ok(Answer::Refused(why))) => Step::Refused(self.clone(), failure(why)),
            Some(Ok(_)) => Step::End(Outcome::Done(format!("finished {}", self.step.describe()))),
            Some(Err(why)) => Step::Retry(self.clone(), failure(why)),
        }
    }

    fn can_stop(&self) -> bool {
        true
    }

    fn scope(&self) -> Option<Scope> {
        let ClusterStep::PointAtEtcd(node) = &self.step else { return None };
        Some(Scope::ControlPlane(node.clone()))
    }

    fn retries(&self) -> Retries {
        RETRIES
    }

    /// While its effect runs, that may be just what has made it no longer due.
    fn moot(&self, context: &Context<'_>) -> Option<&'static str> {
        let world = context.world;
        let is_outdated = world.fleet.rollout.revision != self.revision;
        let is_moot = if context.operation.paused {
            // It may be due again in a moment, and the pause must hold then too.
            is_outdated
        } else {
            context.operation.is_resting && (is_outdated || world.cluster_step != Some(&self.step))
        };
        is_moot.then_some(NOT_DUE)
    }
}
