//! The plain values that any part of a spec may hold.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;

use crate::quantity::QuantityError;
use crate::text::{fold, quote, suggest};

pub const MAX_DURATION: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("{} is not {expected}; {help}", quote(.text))]
    Invalid { text: String, expected: &'static str, help: String },
    #[error(transparent)]
    Quantity(#[from] QuantityError),
}

pub(crate) fn invalid(text: &str, expected: &'static str, help: impl Into<String>) -> ValueError {
    ValueError::Invalid { text: text.to_owned(), expected, help: help.into() }
}

pub(crate) fn parse_bool(text: &str) -> Result<bool, ValueError> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "off" | "0" => Ok(false),
        _ => Err(invalid(text, "a boolean", "write true or false")),
    }
}

pub(crate) fn parse_int(text: &str, min: i64, max: i64) -> Result<i64, ValueError> {
    // Programs that know only floats write 2 as `2.0`.
    let text = text.strip_suffix(".0").unwrap_or(text);
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(invalid(text, "a whole number", "write digits only"));
    }
    if digits.len() > 1 && digits.starts_with('0') {
        return Err(invalid(
            text,
            "a plain number",
            "drop the leading zero, which some programs read as octal",
        ));
    }
    let number = text.parse().ok().filter(|number| (min..=max).contains(number));
    number.ok_or_else(|| invalid(text, "in range", format!("use {min} to {max}")))
}

pub(crate) fn parse_choice(
    text: &str,
    choices: &[&'static str],
) -> Result<&'static str, ValueError> {
    let folded = fold(text);
    choices.iter().copied().find(|choice| fold(choice) == folded).ok_or_else(|| {
        let named: Vec<_> = choices.iter().copied().filter(|choice| !choice.is_empty()).collect();
        invalid(text, "a known value", suggest(text, &named))
    })
}

pub(crate) fn parse_ip(text: &str) -> Result<IpAddr, ValueError> {
    let ip = text.parse::<IpAddr>().map(|ip| ip.to_canonical());
    ip.map_err(|_| invalid(text, "an IP address", "write one such as 192.0.2.10 or 2001:db8::10"))
}

/// `http` takes any text for a port.
pub(crate) fn has_host_and_port(authority: &http::uri::Authority) -> bool {
    !authority.host().is_empty()
        && (authority.as_str() == authority.host() || authority.port_u16().is_some())
}

/// Letters, digits and `others`, starting with a letter or a digit.
pub fn word(
    text: &str,
    others: &str,
    what: &'static str,
    help: &str,
) -> Result<String, ValueError> {
    let fits = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
    if fits { Ok(text.to_owned()) } else { Err(invalid(text, what, help)) }
}

pub fn without_defaults(mut map: Value) -> Value {
    map.as_object_mut().into_iter().for_each(|map| map.retain(|_, value| !value.is_null()));
    map
}

pub fn parse_duration(text: &str) -> Result<Duration, ValueError> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(invalid(text, "in range", "use at most 30 days, and a small `m` for minutes")),
        Err(_) => {
            Err(invalid(text, "a duration", "write a number with a unit, such as 30s, 5m or 1h30m"))
        }
    }
}

pub fn parse_timeout(text: &str) -> Result<Duration, ValueError> {
    match parse_duration(text)? {
        timeout if timeout < Duration::from_secs(1) => {
            Err(invalid(text, "long enough", "use 1s or more"))
        }
        timeout => Ok(timeout),
    }
}
