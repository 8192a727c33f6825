//! Counts failed enrollments, by where they came from.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::now;

pub const FAILURE_WINDOW: Duration = Duration::from_secs(60);
pub const MAX_FAILURES: u32 = 20;

/// Failed enrollments by address, in the current window.
#[derive(Default)]
pub struct Failures {
    pub since: Time,
    pub counts: HashMap<IpAddr, u32>,
}

impl Failures {
    pub fn is_worth_recording(&mut self, address: IpAddr) -> bool {
        if now().since(self.since) > FAILURE_WINDOW {
            *self = Failures { since: now(), counts: HashMap::new() };
        }
        let count = self.counts.entry(address).or_default();
        *count = count.saturating_add(1);
        *count <= MAX_FAILURES
    }
}
