//! When a certificate needs someone's care.

use drover_engine::Time;

use crate::v1::Lifetime;

/// A kubelet asks for a new certificate before the last tenth of the old one's life.
const LAST_PART: i64 = 12;

impl Lifetime {
    pub fn is_near_its_end(&self, now: Time) -> bool {
        self.ends.saturating_sub(now.0) < self.ends.saturating_sub(self.begins) / LAST_PART
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_that_the_kubelet_is_about_to_rotate_is_no_news() {
        let lifetime = Lifetime { kind: 0, begins: 1000, ends: 2000 };
        let verdicts = [1000, 1900, 1950, 2500].map(|now| lifetime.is_near_its_end(Time(now)));
        assert_eq!(verdicts, [false, false, true, true]);
    }
}
