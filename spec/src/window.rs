//! Weekly windows, by the wall clock of a time zone.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Window {
    /// The days on which it opens, from Monday.
    pub days: [bool; 7],
    pub start: Time,
    /// On the next day, unless it is later than `start`.
    pub end: Time,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub time_zone: TimeZone,
}

impl Window {
    /// The next opening, or `None` while the window is open.
    pub fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        let today = self.time_zone.to_datetime(now).date();
        // Yesterday's may still be open, and a change of the clocks can swallow one week's whole.
        let next = (-1..=15)
            .filter_map(|days| self.on(today.checked_add(jiff::Span::new().days(days)).ok()?))
            .find(|(opens, closes)| opens < closes && now < *closes)
            .map_or(Timestamp::MAX, |(opens, _)| opens);
        (now < next).then_some(next)
    }

    fn on(&self, day: Date) -> Option<(Timestamp, Timestamp)> {
        let index = usize::try_from(day.weekday().to_monday_zero_offset()).ok()?;
        self.days.get(index).filter(|open| **open)?;
        let last_day = if self.end > self.start { day } else { day.tomorrow().ok()? };
        Some((
            self.reaches(day.to_datetime(self.start))?,
            self.reaches(last_day.to_datetime(self.end))?,
        ))
    }

    /// The first instant at which the wall clock shows `time` or has jumped past it.
    fn reaches(&self, time: DateTime) -> Option<Timestamp> {
        let candidates = self.time_zone.to_ambiguous_timestamp(time);
        let earlier = candidates.earlier().ok()?;
        match candidates.offset() {
            AmbiguousOffset::Gap { .. } => {
                Some(self.time_zone.following(earlier).next()?.timestamp())
            }
            _ => Some(earlier),
        }
    }
}
