//! How much of the coordinator one node may use. It outlives the node's connections, so that
//! reconnecting gains nothing.

use std::time::Duration;

use drover_engine::Time;

/// Costs are in time: a node earns a second of allowance per second, and can save up [`BURST`].
pub const MESSAGE: Duration = Duration::from_millis(20);
/// Anything that may reach the store.
pub const WRITE: Duration = Duration::from_secs(1);
const BURST: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Allowance {
    paid_until: Time,
}

impl Allowance {
    /// Returns how long the node must wait before its next message is read.
    pub fn spend(&mut self, cost: Duration, now: Time) -> Duration {
        // The upper bound is for a clock that was set back.
        self.paid_until = self.paid_until.clamp(now, now + BURST + WRITE) + cost;
        self.paid_until.since(now).saturating_sub(BURST)
    }

    pub fn try_spend(&mut self, cost: Duration, now: Time) -> bool {
        let owed = self.paid_until.since(now);
        // A refusal costs nothing, or a node that retries could lock itself out for good.
        let refused = owed > BURST && owed <= BURST + 2 * WRITE;
        if !refused {
            self.spend(cost, now);
        }
        !refused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_a_flood_is_paced() {
        let mut allowance = Allowance::default();
        let pauses: Vec<_> = (0..21).map(|_| allowance.spend(WRITE, Time(1000))).collect();
        assert_eq!(pauses[19..], [Duration::ZERO, WRITE]);
        assert!((0..100).all(|_| !allowance.try_spend(WRITE, Time(1000))));
        assert!(allowance.try_spend(WRITE, Time(2000)));
    }
}
