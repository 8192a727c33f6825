//! Notices when the wall clock is set, by comparing it with the monotonic one.

use std::time::{Duration, Instant};

use drover_engine::Time;
use drover_proto::now;

const SMALLEST_STEP: Duration = Duration::from_secs(5);

pub struct Clock {
    wall: Time,
    monotonic: Instant,
}

impl Clock {
    pub fn start() -> Clock {
        Clock { wall: now(), monotonic: Instant::now() }
    }

    /// Fails if it has jumped since the last call, either way.
    pub fn check(&mut self) -> Result<(), Jump> {
        let last = std::mem::replace(self, Clock::start());
        let expected = last.wall + self.monotonic.duration_since(last.monotonic);
        let step = self.wall.since(expected).max(expected.since(self.wall));
        if step >= SMALLEST_STEP { Err(Jump(step)) } else { Ok(()) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the clock has jumped by {}s, so every timer starts again", .0.as_secs())]
pub struct Jump(Duration);
