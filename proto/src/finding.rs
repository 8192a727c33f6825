//! The lines of `drover doctor`, which the command and the coordinator both write.

use std::time::Duration;

use drover_engine::Time;

use crate::v1::Finding;

/// Less than this is normal between machines that sync their clocks.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);
pub const SYNC_THE_CLOCK: &str = "run `timedatectl set-ntp true` there, or mend its time server";

impl Finding {
    pub fn ok(check: &str, detail: impl Into<String>) -> Finding {
        Finding {
            check: check.into(),
            verdict: "ok".into(),
            detail: detail.into(),
            fix: String::new(),
        }
    }

    pub fn warning(check: &str, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { verdict: "warning".into(), fix: fix.into(), ..Finding::ok(check, detail) }
    }

    pub fn problem(check: &str, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { verdict: "problem".into(), ..Finding::warning(check, detail, fix) }
    }

    pub fn is_problem(&self) -> bool {
        self.verdict == "problem"
    }
}

/// How far another clock is off, if that matters. It was read between `asked` and `answered`.
pub fn clock_offset(asked: Time, theirs: Time, answered: Time) -> Option<String> {
    let ahead = theirs.since(answered);
    let behind = asked.since(theirs);
    let (offset, way) = if ahead > behind { (ahead, "ahead") } else { (behind, "behind") };
    let whole = humantime::format_duration(Duration::from_secs(offset.as_secs()));
    (offset > CLOCK_TOLERANCE).then(|| format!("{whole} {way}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_no_offset() {
        let offset = |theirs| clock_offset(Time(100_000), Time(theirs), Time(130_000));
        assert_eq!([offset(96_000), offset(115_000), offset(134_000)], [None, None, None]);
        assert_eq!(offset(190_000).unwrap(), "1m ahead");
        assert_eq!(offset(90_000).unwrap(), "10s behind");
        assert!(offset(i64::MIN).is_some() && offset(i64::MAX).is_some());
    }
}
