//! Stored moments, after the coordinator's clock was set back. Left in the future, they would stall every timer.

use std::time::Duration;

use super::state::{Hooks, Mode, NodeState, Rollout, RolloutState};
use crate::Time;

/// The moments at which something has happened. A heartbeat is on the node's clock, and is not among them.
fn past_moments<'a>(rollout: &'a mut Rollout, states: &'a mut [NodeState]) -> Vec<&'a mut Time> {
    let mut moments = vec![&mut rollout.resumed];
    if let RolloutState::Paused { since, .. } = &mut rollout.state {
        moments.push(since);
    }
    for state in states {
        match &mut state.mode {
            Mode::Idle => {}
            Mode::Working { job, since, .. } => moments.extend([since, &mut job.before.at]),
            Mode::Parking { since } | Mode::Parked { since, .. } => moments.push(since),
        }
        if let Some(visit) = &mut state.visit {
            moments.push(&mut visit.before.at);
            moments.extend(&mut visit.settled);
            moments.extend(&mut visit.lost);
        }
        // The time of one that runs only tells it from other runs.
        if let Some(Hooks::Passed { at, .. } | Hooks::Failed { at, .. }) = &mut state.hooks {
            moments.push(at);
        }
        moments.extend(state.setback.as_mut().map(|it| &mut it.at));
    }
    moments
}

pub fn latest_moment(rollout: &mut Rollout, states: &mut [NodeState]) -> Time {
    past_moments(rollout, states).into_iter().map(|it| *it).max().unwrap_or_default()
}

/// Moves them all by the same span, so that their order stays.
pub fn set_back(rollout: &mut Rollout, states: &mut [NodeState], span: Duration) {
    for moment in past_moments(rollout, states) {
        *moment = *moment - span;
    }
    for retry in states.iter_mut().filter_map(|it| it.setback.as_mut()?.retry_at.as_mut()) {
        *retry = *retry - span;
    }
    for hold in states.iter_mut().filter_map(|it| it.hold.as_mut()) {
        hold.until = hold.until - span;
    }
}
