//! The entries of `rollout.windows`.

use jiff::civil::Time;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::reader::Reader;
use crate::tree::Node;
use crate::value::{ValueError, invalid};
use crate::{Window, keys};

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Editors turn a hyphen in a range into a dash.
const DASHES: [char; 2] = ['-', '–'];

impl Reader<'_> {
    pub(super) fn window(&mut self, node: &Node) -> Option<Window> {
        let record = self.record(node, "a window", &keys::WINDOW)?;
        if record.get("days").or(record.get("hours")).is_none()
            && !record.is_excused("days")
            && !record.is_excused("hours")
        {
            self.error(
                node.span,
                "a window has neither `days` nor `hours`, so it would never close",
                "add one, or remove the window",
            );
        }
        let mut days = [record.get("days").is_none(); 7];
        if let Some(written) = record.get("days") {
            if written.as_list().is_some_and(<[Node]>::is_empty) {
                self.error(
                    written.span,
                    "`days` is empty, so the window would never open",
                    "leave it out for every day",
                );
            }
            for entry in self.list(Some(written), "`days`") {
                self.parse(entry, "`days`", |text| mark_days(text, &mut days));
            }
        }
        let hours = self.optional(&record, "hours", parse_hours);
        let (start, end) = hours.unwrap_or((Time::MIN, Time::MIN));
        let time_zone = self.optional(&record, "timeZone", parse_zone);
        Some(Window { days, start, end, time_zone: time_zone.unwrap_or(TimeZone::UTC) })
    }
}

/// `Sat`, `saturday`, `Mon-Fri`, `Fri-Mon`, or several with commas.
fn mark_days(text: &str, days: &mut [bool; 7]) -> Result<(), ValueError> {
    let day = |name: &str| {
        let lower = name.trim().to_ascii_lowercase();
        let found = DAYS.iter().position(|day| lower.len() >= 3 && day.starts_with(&lower));
        found.ok_or_else(|| {
            invalid(name.trim(), "a day", "write Mon to Sun, or a range such as Mon-Fri")
        })
    };
    for range in text.split(',') {
        let (first, last) = range.split_once(DASHES).unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        for step in 0..=(last + 7 - first) % 7 {
            days[(first + step) % 7] = true;
        }
    }
    Ok(())
}

fn parse_hours(text: &str) -> Result<(Time, Time), ValueError> {
    let time = |clock: &str| Time::strptime("%H:%M", clock.trim()).ok();
    let error = || {
        invalid(
            text,
            "a range of hours",
            "write two different times on a 24-hour clock, such as 22:00-04:00",
        )
    };
    let (start, end) = text.split_once(DASHES).ok_or_else(error)?;
    let start = time(start).ok_or_else(error)?;
    let end =
        if end.trim() == "24:00" { Some(Time::MIN) } else { time(end).filter(|end| *end != start) };
    Ok((start, end.ok_or_else(error)?))
}

/// From the database that is built in, so that every machine reads a spec alike.
fn parse_zone(text: &str) -> Result<TimeZone, ValueError> {
    let zone = TimeZoneDatabase::bundled().get(text).ok().filter(|zone| zone.iana_name().is_some());
    zone.ok_or_else(|| {
        invalid(text, "a time zone", "write an IANA name such as Europe/Berlin or UTC")
    })
}
