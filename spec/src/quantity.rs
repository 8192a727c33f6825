//! Kubernetes quantities such as `100m`, `1.5Gi` and `1e3`, in exact integer arithmetic.

use crate::text::quote;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{} is not a quantity; write a number and a unit, such as 100m, 500Mi or 2G", quote(.0))]
    Syntax(String),
    #[error("{} is not a Kubernetes quantity; write {suggestion}", quote(.text))]
    Unit { text: String, suggestion: String },
    #[error("{} is out of range; use fewer digits or a smaller unit", quote(.0))]
    Range(String),
    #[error("{} is negative; use zero or more", quote(.0))]
    Negative(String),
}

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

/// The quantity in thousandths, rounded away from zero as Kubernetes does.
pub fn parse_milli(text: &str) -> Result<i128, QuantityError> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let unit = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &unsigned[..unsigned.len() - unit.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return Err(QuantityError::Syntax(text.to_owned()));
    }
    let (factor, exponent) = scale(unit).ok_or_else(|| unit_error(text, number, unit))?;
    let magnitude = || {
        let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(factor)?;
        let shift = i64::from(exponent) + 3 - i64::try_from(fraction.len()).ok()?;
        let power = 10u128.checked_pow(u32::try_from(shift.unsigned_abs()).ok()?)?;
        let milli = if shift < 0 { digits.div_ceil(power) } else { digits.checked_mul(power)? };
        // Callers add quantities up, so leave them room.
        i128::try_from(milli).ok().filter(|milli| *milli <= i128::from(u64::MAX) * 1000)
    };
    let milli = magnitude().ok_or_else(|| QuantityError::Range(text.to_owned()))?;
    Ok(if text.starts_with('-') { -milli } else { milli })
}

/// The quantity in whole units, rounded up.
pub fn parse_bytes(text: &str) -> Result<u64, QuantityError> {
    let milli =
        u128::try_from(parse_milli(text)?).map_err(|_| QuantityError::Negative(text.to_owned()))?;
    u64::try_from(milli.div_ceil(1000)).map_err(|_| QuantityError::Range(text.to_owned()))
}

/// The shortest quantity that is exactly `bytes`.
pub fn format_bytes(bytes: u64) -> String {
    let binary = (1..).zip(BINARY).map(|(power, unit)| (1024u64.pow(power), unit));
    let decimal = (1..).zip(DECIMAL).map(|(power, unit)| (1000u64.pow(power), unit));
    binary
        .chain(decimal)
        .filter(|(size, _)| bytes > 0 && bytes.is_multiple_of(*size))
        .max_by_key(|(size, _)| *size)
        .map_or_else(|| bytes.to_string(), |(size, unit)| format!("{}{unit}", bytes / size))
}

/// For people: to a tenth of a binary unit, rounded down.
pub fn format_size(bytes: u64) -> String {
    let units = (1..).zip(BINARY).map(|(power, unit)| (1024u128.pow(power), unit));
    let (size, unit) = units.take_while(|it| it.0 <= bytes.into()).last().unwrap_or((1, ""));
    let tenths = u128::from(bytes) * 10 / size;
    match tenths % 10 {
        0 => format!("{}{unit}", tenths / 10),
        rest => format!("{}.{rest}{unit}", tenths / 10),
    }
}

/// A unit as a binary factor and a power of ten.
fn scale(unit: &str) -> Option<(u128, i32)> {
    if let Some((power, _)) = (1..).zip(BINARY).find(|(_, name)| *name == unit) {
        return Some((1024u128.pow(power), 0));
    }
    if let Some((power, _)) = (1..).zip(DECIMAL).find(|(_, name)| *name == unit) {
        return Some((1, 3 * power));
    }
    let exponent = match unit {
        "" => 0,
        "m" => -3,
        "u" => -6,
        "n" => -9,
        _ => unit.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    Some((1, exponent))
}

fn unit_error(text: &str, number: &str, unit: &str) -> QuantityError {
    let unit = unit.trim();
    let bare = unit.trim_end_matches(['b', 'B']);
    let suggestion = DECIMAL.into_iter().zip(BINARY).find_map(|(decimal, binary)| {
        if bare.eq_ignore_ascii_case(binary) {
            Some(format!("{number}{binary}"))
        } else {
            (unit != "m" && bare.eq_ignore_ascii_case(decimal))
                .then(|| format!("{number}{decimal} or {number}{binary}"))
        }
    });
    match suggestion {
        Some(suggestion) if number.len() < 40 => {
            QuantityError::Unit { text: text.to_owned(), suggestion }
        }
        _ => QuantityError::Syntax(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_notation() {
        for (text, milli) in [
            ("100m", 100),
            ("1.5", 1500),
            (".5k", 500_000),
            ("1Ki", 1_024_000),
            ("1e3", 1_000_000),
            ("1n", 1),
            ("-2", -2000),
        ] {
            assert_eq!(parse_milli(text), Ok(milli), "{text}");
        }
        assert_eq!(parse_bytes("1E"), Ok(10u64.pow(18)));
        assert_eq!(parse_bytes("1500m"), Ok(2));
        for bad in
            ["", ".", "Mi", "1.2.3", "1 Gi", "1K", "1e", "1e999999999", "99Ei", "-1", "1,5Gi"]
        {
            assert!(parse_bytes(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn suggests_the_unit() {
        assert!(parse_milli("500MB").unwrap_err().to_string().ends_with("write 500M or 500Mi"));
        assert!(parse_milli("2 GiB").unwrap_err().to_string().ends_with("write 2Gi"));
    }

    #[test]
    fn formats_exactly() {
        assert_eq!([0, 1023, 2 << 30, 500_000_000].map(format_bytes), ["0", "1023", "2Gi", "500M"]);
        assert_eq!([0, 2 << 30, 1_000_204_886_016].map(format_size), ["0", "2Gi", "931.5Gi"]);
    }
}
