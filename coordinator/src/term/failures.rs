//! Counts failed enrollments, by where they came from.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::now;

pub const FAILURE_WINDOW: Duration = Duration::from_secs(60);
pub const MAX_FAILURES: u32 = 20;
/// Anyone can cause a refusal, so their events make room for each other and push no other event out.
const KEPT_EVENTS: usize = 200;

/// Failed enrollments by address, in the current window.
#[derive(Default)]
pub struct Failures {
    pub since: Time,
    pub counts: HashMap<IpAddr, u32>,
    /// The numbers of the events that tell of them, from every window of this term.
    events: VecDeque<u64>,
}

impl Failures {
    pub fn is_worth_recording(&mut self, address: IpAddr) -> bool {
        if now().since(self.since) > FAILURE_WINDOW {
            self.since = now();
            self.counts.clear();
        }
        let count = self.counts.entry(address).or_default();
        *count = count.saturating_add(1);
        *count <= MAX_FAILURES
    }

    /// Returns the earlier event that has to go.
    pub fn make_room_for(&mut self, event: u64) -> Option<u64> {
        self.events.push_back(event);
        if self.events.len() > KEPT_EVENTS { self.events.pop_front() } else { None }
    }

    /// It was not stored, so another event will get its number.
    pub fn forget_newest(&mut self) {
        self.events.pop_back();
    }
}
