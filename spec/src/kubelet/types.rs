//! The types of the kubelet's settings, and how text becomes a value of each.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::quantity;
use crate::value::{ValueError, invalid, parse_bool, parse_choice, parse_int, parse_ip};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Type {
    Bool,
    /// Both bounds are included.
    Int(i64, i64),
    /// Above 0, and at most 1.
    Fraction,
    Text,
    Choice(&'static [&'static str]),
    Duration,
    DurationOrNanos,
    Quantity,
    Percent,
    /// A quantity or a percentage.
    Threshold,
    Ip,
    /// One value with commas.
    Ips,
    Cpus,
    List(&'static Type),
    /// With the keys that are known, or none if any key will do.
    Map(&'static [&'static str], &'static Type),
    Record(&'static [Field]),
}

impl Type {
    /// Booleans, numbers and choices become canonical. Other text is checked and kept as written.
    pub fn scalar(self, text: &str) -> Result<Value, ValueError> {
        match self {
            Type::Bool => return parse_bool(text).map(Value::from),
            Type::Int(min, max) => return parse_int(text, min, max).map(Value::from),
            Type::Choice(choices) => return parse_choice(text, choices).map(Value::from),
            Type::Fraction => {
                let number =
                    text.parse::<f64>().ok().filter(|number| *number > 0.0 && *number <= 1.0);
                // More digits might not survive a trip through JSON, which would change the digest.
                let number = number.filter(|number| number.to_string().len() <= 14);
                return number.map(Value::from).ok_or_else(|| {
                    invalid(text, "a fraction", "write a number above 0 and up to 1, such as 0.9")
                });
            }
            Type::DurationOrNanos => match parse_int(text, 0, i64::MAX) {
                Ok(nanos) => return Ok(nanos.into()),
                Err(_) => drop(parse_nanos(text)?),
            },
            Type::Duration => drop(parse_nanos(text)?),
            Type::Percent => drop(parse_percent(text)?),
            Type::Threshold if text.ends_with('%') => drop(parse_percent(text)?),
            Type::Quantity | Type::Threshold => drop(quantity::parse_bytes(text)?),
            Type::Ip => drop(parse_ip(text)?),
            Type::Ips => {
                text.split_terminator(',').try_for_each(|ip| parse_ip(ip.trim()).map(drop))?
            }
            Type::Cpus => drop(parse_cpu_list(text)?),
            Type::Text => {}
            Type::List(_) | Type::Map(..) | Type::Record(_) => {
                return Err(invalid(text, "a list or map", "write one"));
            }
        }
        Ok(text.into())
    }

    /// Whether two values mean the same to the kubelet, as `1Gi` and `1024Mi` do.
    pub fn same(self, a: &Value, b: &Value) -> bool {
        fn by<T: PartialEq, E>(parse: fn(&str) -> Result<T, E>, a: &str, b: &str) -> bool {
            a == b || matches!((parse(a), parse(b)), (Ok(a), Ok(b)) if a == b)
        }
        match (self, a, b) {
            (Type::Map(_, ty), Value::Object(a), Value::Object(b)) => {
                a.len() == b.len()
                    && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| ty.same(a, b)))
            }
            (Type::Duration | Type::DurationOrNanos, Value::String(a), Value::String(b)) => {
                by(parse_nanos, a, b)
            }
            (Type::Quantity | Type::Threshold, Value::String(a), Value::String(b)) => {
                by(quantity::parse_milli, a, b)
            }
            (Type::Cpus, Value::String(a), Value::String(b)) => by(parse_cpu_list, a, b),
            _ => a == b,
        }
    }
}

fn decimal(text: &str) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

fn parse_percent(text: &str) -> Result<f64, ValueError> {
    let percent = text.strip_suffix('%').and_then(decimal).filter(|percent| *percent <= 100.0);
    percent.ok_or_else(|| invalid(text, "a percentage", "write 0% to 100%"))
}

/// A duration in Go's syntax, which has fractions and signs but no days or spaces.
fn parse_nanos(text: &str) -> Result<i64, ValueError> {
    let error = || {
        invalid(
            text,
            "a duration",
            "write numbers with the units ms, s, m or h, such as 90s or 1h30m",
        )
    };
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Ok(0);
    }
    let mut total = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c)).ok_or_else(error)?);
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let nanos = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return Err(error()),
        };
        total += decimal(number).ok_or_else(error)? * nanos;
        if total >= i64::MAX as f64 {
            return Err(error());
        }
        if tail.is_empty() {
            return Ok(if text.starts_with('-') { -total } else { total }.round() as i64);
        }
        rest = tail;
    }
}

/// The CPUs of a list such as `0-3,7`, in order. The empty list is valid.
pub fn parse_cpu_list(text: &str) -> Result<Vec<u32>, ValueError> {
    /// The most that Linux can be built for.
    const MAX_CPUS: u32 = 8192;
    let error = || {
        invalid(
            text,
            "a CPU list",
            format!("write numbers and ranges below {MAX_CPUS}, such as 0-3,7"),
        )
    };
    if text.is_empty() {
        return Ok(Vec::new());
    }
    let mut ranges = BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.parse::<u32>(), last.parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last && last < MAX_CPUS => {
                ranges.insert((first, last))
            }
            _ => return Err(error()),
        };
    }
    let mut cpus = Vec::new();
    for (first, last) in ranges {
        let next = cpus.last().map_or(0, |cpu| cpu + 1);
        cpus.extend(first.max(next)..=last);
    }
    Ok(cpus)
}

/// A field's name, the flag that sets it (or ""), and its type.
pub(crate) type Field = (&'static str, &'static str, Type);
