//! Counts each caller's refused calls, so that no one can push other events out of the record with them.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::time::Duration;

use drover_engine::Time;

const PERIOD: Duration = Duration::from_secs(3600);
const MOST_RECORDED: u32 = 30;

/// By caller: when their period began, and how many they have had in it.
#[derive(Default)]
pub struct Refusals(HashMap<String, (Time, u32)>);

impl Refusals {
    /// The event for this one, unless the caller has had their share.
    pub fn count(&mut self, caller: &str, why: &str, now: Time) -> Option<String> {
        self.0.retain(|_, (began, _)| now < *began + PERIOD);
        let (_, count) = self.0.entry(caller.into()).or_insert((now, 0));
        *count = count.saturating_add(1);
        match (*count).cmp(&MOST_RECORDED) {
            Ordering::Less => Some(format!("was refused: {why}")),
            Ordering::Equal => {
                Some(format!("was refused: {why}; this hour's later refusals are only in the log"))
            }
            Ordering::Greater => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_has_a_share_of_each_hour() {
        let mut refusals = Refusals::default();
        assert_eq!((0..100).filter_map(|_| refusals.count("a", "", Time(0))).count(), 30);
        assert!(refusals.count("b", "", Time(0)).is_some());
        assert!(refusals.count("a", "", Time(0) + PERIOD).is_some());
    }
}
