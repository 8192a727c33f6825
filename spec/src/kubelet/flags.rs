//! The kubelet's command line: splitting it, and turning flags into the values of their fields.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::catalog::FLAGS;
use super::types::Type;
use crate::value::{ValueError, invalid};

/// A flag as the catalog spells it. The kubelet reads `_` in a name as `-`.
pub(crate) fn flag_name(written: &str) -> String {
    written.trim_start_matches('-').replace('_', "-")
}

/// The flags of a command line, each with its values in order. Other words, such as the program, are skipped.
pub fn parse_argv(argv: &[String]) -> BTreeMap<String, Vec<String>> {
    let mut flags = BTreeMap::<String, Vec<String>>::new();
    let mut words = argv.iter().take_while(|word| *word != "--").peekable();
    while let Some(word) = words.next() {
        if !word.starts_with('-') || word == "-" {
            continue;
        }
        let (name, value) = split_flag(word);
        let value = value.unwrap_or_else(|| {
            let next = match FLAGS.get(name.as_str()).map(|flag| flag.ty) {
                Some(Type::Bool) => None,
                Some(_) => words.next(),
                None => words.next_if(|next| !next.starts_with('-')),
            };
            next.map_or("true", String::as_str)
        });
        flags.entry(name).or_default().push(value.to_owned());
    }
    flags
}

/// Splits `--flag=value`, `--flag` or `-v2`.
pub(crate) fn split_flag(word: &str) -> (String, Option<&str>) {
    if let Some(level) = word.strip_prefix("-v").filter(|level| level.parse::<u32>().is_ok()) {
        return ("v".to_owned(), Some(level));
    }
    word.split_once('=')
        .map_or_else(|| (flag_name(word), None), |(name, value)| (flag_name(name), Some(value)))
}

/// What a flag that was given `values` sets its field to.
pub(crate) fn flag_value(flag: &str, ty: Type, values: &[String]) -> Result<Value, ValueError> {
    let items = |separator| values.iter().flat_map(move |value| split(value, separator));
    match (flag, ty) {
        ("reserved-memory", _) => items(';').map(numa_reservation).collect(),
        ("vmodule", _) => items(',').map(module_verbosity).collect(),
        ("register-with-taints", _) => items(',').map(taint).collect(),
        ("manifest-url-header", _) => {
            let mut headers = BTreeMap::<&str, Vec<&str>>::new();
            for item in items(',') {
                let (name, value) = pair(item, ':')?;
                headers.entry(name).or_default().push(value);
            }
            Ok(json!(headers))
        }
        // Unlike the field, the flag takes no bare nanoseconds.
        (_, Type::DurationOrNanos) => flag_value(flag, Type::Duration, values),
        (_, Type::List(ty)) => items(',').map(|item| ty.scalar(item)).collect(),
        (_, Type::Map(_, ty)) => flag_pairs(flag, values)?
            .into_iter()
            .map(|(key, value)| Ok((key, ty.scalar(value)?)))
            .collect(),
        _ => ty.scalar(values.last().map_or("", String::as_str)),
    }
}

/// The entries of a flag that sets a map, in order.
pub(crate) fn flag_pairs<'a>(
    flag: &str,
    values: &'a [String],
) -> Result<Vec<(&'a str, &'a str)>, ValueError> {
    let separator = if matches!(flag, "eviction-hard" | "eviction-soft") { '<' } else { '=' };
    // This one flag takes one pair at a time, commas and all.
    let between = if flag == "cpu-manager-policy-options" { '\n' } else { ',' };
    values
        .iter()
        .flat_map(|value| split(value, between))
        .map(|item| pair(item, separator))
        .collect()
}

fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

fn pair(text: &str, separator: char) -> Result<(&str, &str), ValueError> {
    let (key, value) = text
        .split_once(separator)
        .ok_or_else(|| invalid(text, "a pair", format!("write name{separator}value")))?;
    Ok((key.trim(), value.trim()))
}

const NUMBER: Type = Type::Int(0, i32::MAX as i64);

/// `0:memory=1Gi,hugepages-2Mi=2Gi`
fn numa_reservation(text: &str) -> Result<Value, ValueError> {
    let (node, limits) = pair(text, ':')?;
    let limit = |item| {
        pair(item, '=').and_then(|(name, size)| Ok((name.to_owned(), Type::Quantity.scalar(size)?)))
    };
    let limits = split(limits, ',').map(limit).collect::<Result<Map<_, _>, _>>()?;
    Ok(json!({"numaNode": NUMBER.scalar(node)?, "limits": limits}))
}

fn module_verbosity(text: &str) -> Result<Value, ValueError> {
    let (pattern, level) = pair(text, '=')?;
    Ok(json!({"filePattern": pattern, "verbosity": NUMBER.scalar(level)?}))
}

fn taint(text: &str) -> Result<Value, ValueError> {
    let taint = text
        .parse::<crate::Taint>()
        .map_err(|_| invalid(text, "a taint", "write key=value:Effect"))?;
    Ok(json!(taint))
}
