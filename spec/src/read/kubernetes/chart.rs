//! The keys of an add-on that is a Helm chart.

use crate::kubernetes::Chart;
use crate::reader::{Reader, Record};
use crate::tree::{Kind, Node};
use crate::value::{ValueError, invalid};

impl Reader<'_> {
    pub(super) fn chart(&mut self, record: &Record, for_upgrade: Option<&Node>) -> Option<Chart> {
        let Some(node) = record.get("chart") else {
            for key in ["repo", "version", "values", "apiVersions"] {
                if let Some(pair) = record.pair(key) {
                    self.error(pair.key_span, format!("`{key}` needs a `chart`"), "remove it");
                }
            }
            return None;
        };
        let source = match node.as_str().is_some_and(|it| it.starts_with("http")) {
            true if node.as_str()?.contains("://") => self.url(node, "`chart`")?,
            _ => self.text(node, "`chart`")?.to_owned(),
        };
        let is_one_version = source.starts_with(['.', '/']) || source.ends_with(".tgz");
        match record.get("version") {
            None if !is_one_version => self.error(
                node.span,
                "this chart has no `version`",
                "name the exact one; the path of a chart on disk starts with `./`",
            ),
            Some(version) if is_one_version => self.error(
                version.span,
                "a chart's folder or file has only one version",
                "remove `version`",
            ),
            _ => {}
        }
        let values = match record.get("values") {
            Some(values) if values.as_map().is_some() => flow_yaml(values),
            Some(other) => {
                let help = "write the keys of a values file below it, without `|`";
                return self.fail_unquoted(other.span, "`values` must be a map", help);
            }
            None => "{}".into(),
        };
        Some(Chart {
            source,
            repo: record.get("repo").and_then(|it| self.url(it, "`repo`")),
            version: self.optional(record, "version", parse_exact_version),
            values,
            api_versions: self.each(record, "apiVersions", parse_api_version),
            for_upgrade: for_upgrade.and_then(|it| self.lines(it, "an attachment")),
        })
    }
}

fn parse_api_version(text: &str) -> Result<String, ValueError> {
    if text.contains('/') && text.chars().all(|it| it.is_ascii_alphanumeric() || "./-".contains(it))
    {
        return Ok(text.to_owned());
    }
    Err(invalid(text, "an API version", "write GROUP/VERSION or GROUP/VERSION/KIND"))
}

/// With a range, the same spec would mean other objects on another day.
fn parse_exact_version(text: &str) -> Result<String, ValueError> {
    let numbers = text.strip_prefix('v').unwrap_or(text).split(['-', '+']).next().unwrap_or("");
    let parts: Vec<_> = numbers.split('.').collect();
    if parts.len() == 3 && parts.iter().all(|it| it.parse::<u64>().is_ok()) && !text.contains(' ') {
        return Ok(text.to_owned());
    }
    Err(invalid(text, "an exact version", "give all three numbers, such as 4.12.1"))
}

/// What was written without quotes stays so, and Helm gives it the type that it would in a file.
fn flow_yaml(node: &Node) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let is_word = |text: &str| {
        text.contains(|it: char| it.is_ascii_alphanumeric())
            && text.chars().all(|it| it.is_ascii_alphanumeric() || "._+-".contains(it))
    };
    match &node.kind {
        Kind::Null => "null".into(),
        Kind::Scalar { text, plain: true } if is_word(text) => text.to_string(),
        Kind::Scalar { text, .. } => quoted(text),
        Kind::List(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(flow_yaml)).join(", "))
        }
        Kind::Map(pairs) => {
            let pairs =
                pairs.iter().map(|it| format!("{}: {}", quoted(&it.key), flow_yaml(&it.value)));
            format!("{{{}}}", Vec::from_iter(pairs).join(", "))
        }
    }
}
