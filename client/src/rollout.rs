//! When a rollout that someone follows has ended, and how.

use std::time::{Duration, Instant};

use drover_proto::phase::RolloutPhase;
use drover_proto::v1;

/// After a pause or an abort, how long to let nodes come to rest before returning.
const SETTLE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Start {
    pub after: Option<u64>,
    /// `None`: whichever is current.
    pub revision: Option<u64>,
    /// The operator asked for the rollback, so its end is a success.
    pub rolling_back: bool,
    /// Their machines are waited for too.
    pub pools: Vec<String>,
}

/// The nodes have their settings, and the cluster as a whole is still being worked on.
pub fn is_finishing(status: &v1::Status) -> bool {
    let is_busy = |it: &v1::ClusterStatus| !it.pending.is_empty() && it.failure.is_empty();
    status.typed_phase() == RolloutPhase::Completed
        && status.kubernetes.as_ref().is_some_and(is_busy)
}

pub struct Follower {
    start: Start,
    stopped_at: Option<Instant>,
}

impl Follower {
    pub fn new(start: Start) -> Follower {
        Follower { start, stopped_at: None }
    }

    pub fn has_ended(&mut self, status: &v1::Status) -> bool {
        let Follower { start, stopped_at } = self;
        let phase = status.typed_phase();
        let followed = start.revision.get_or_insert(status.revision);
        if status.continues != 0 && status.continues <= *followed {
            *followed = status.revision;
        }
        let superseded = status.revision != *followed;
        // `rollout wait` follows no change of its own, so it waits for nodes that had missed one.
        let awaits_nodes = start.after.is_none() && status.catching_up > 0;
        // A person's pause is waited out. A fault's needs a person, who is told by the exit.
        let moving = (phase.is_open() && !(phase == RolloutPhase::Paused && status.fault))
            || is_finishing(status)
            || (phase == RolloutPhase::Completed
                && (awaits_nodes || pools_among(status, &start.pools).any(|it| it.busy)));
        *stopped_at = (!moving).then(|| stopped_at.unwrap_or_else(Instant::now));
        let at_rest = status.quiet || phase == RolloutPhase::Completed;
        superseded || stopped_at.is_some_and(|since| at_rest || since.elapsed() > SETTLE_PATIENCE)
    }

    /// A sentence either way.
    pub fn verdict(&self, status: &v1::Status) -> Result<String, String> {
        let start = &self.start;
        let v1::Status { revision, message, .. } = status;
        let followed = start.revision.unwrap_or(*revision);
        let failure = status.kubernetes.as_ref().map_or("", |it| &it.failure);
        match status.typed_phase() {
            _ if followed != *revision => {
                Err(format!("revision {followed} was superseded by revision {revision}"))
            }
            RolloutPhase::None => Ok("Nothing has been applied yet.".to_owned()),
            RolloutPhase::Completed if !failure.is_empty() => Err(format!(
                "the nodes have revision {revision}, but {failure}. Drover keeps trying; see `drover status`"
            )),
            RolloutPhase::Completed
                if let Some(why) = pools_among(status, &start.pools).find_map(failure_of) =>
            {
                Err(format!("the nodes have revision {revision}, but {why}"))
            }
            RolloutPhase::Completed => Ok(format!("Revision {revision} is complete.")),
            RolloutPhase::RolledBack
                if start.rolling_back || (start.after.is_none() && !status.fault) =>
            {
                Ok(format!("Revision {revision} is rolled back."))
            }
            RolloutPhase::RolledBack => {
                Err(format!("revision {revision} was rolled back: {message}"))
            }
            RolloutPhase::Paused => Err(format!(
                "revision {revision} is paused: {message}. Go on with `drover rollout resume` or `drover rollout skip NODE`, \
             or back with `drover rollback`"
            )),
            _ => Err(format!("revision {revision} was {}", status.phase)),
        }
    }
}

fn pools_among<'a>(
    status: &'a v1::Status,
    names: &'a [String],
) -> impl Iterator<Item = &'a v1::PoolStatus> {
    status.pools.iter().filter(|it| names.contains(&it.name))
}

pub fn failure_of(pool: &v1::PoolStatus) -> Option<String> {
    (!pool.failure.is_empty())
        .then(|| format!("pool {} is not as it should be: {}", pool.name, pool.failure))
}
