//! Label selectors as kubectl writes them.

use std::collections::BTreeMap;
use std::str::FromStr;

use drover_spec::names::{check_label_key, check_label_value};
use drover_spec::text::quote;
use k8s_openapi::api::core::v1::NodeSelectorRequirement;

use super::selects::holds;
use crate::error::Error;

const MAX_BYTES: usize = 4096;
const SIGNS: [(&str, &str); 5] =
    [("!=", "NotIn"), ("==", "In"), ("=", "In"), (">", "Gt"), ("<", "Lt")];

#[derive(Debug, Default)]
pub struct Selector(Vec<NodeSelectorRequirement>);

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|it| holds(it, labels.get(&it.key).map(String::as_str)))
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Selector, Error> {
        if text.len() > MAX_BYTES {
            return Err(Error::Invalid(format!("a selector has at most {MAX_BYTES} bytes")));
        } else if text.trim().is_empty() {
            return Ok(Selector::default());
        }
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let read = |part: &str| {
            requirement(part.trim()).ok_or_else(|| {
                Error::Invalid(format!(
                    "{} is not a label selector; write one such as tier=gpu, tier!=gpu, tier, !tier or 'tier in (a,b)'",
                    quote(part)
                ))
            })
        };
        parts.map(read).collect::<Result<_, _>>().map(Selector)
    }
}

fn requirement(text: &str) -> Option<NodeSelectorRequirement> {
    let by_sign =
        SIGNS.iter().find_map(|(sign, operator)| Some((text.split_once(sign)?, *operator)));
    let (key, operator, values) = if let Some((head, set)) = text.split_once('(') {
        let operator = match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, "In"),
            [key, "notin"] => (key, "NotIn"),
            _ => return None,
        };
        (operator.0, operator.1, set.strip_suffix(')')?.split(',').collect())
    } else if let Some(((key, value), operator)) = by_sign {
        (key, operator, vec![value])
    } else if let Some(key) = text.strip_prefix('!') {
        (key, "DoesNotExist", Vec::new())
    } else {
        (text, "Exists", Vec::new())
    };
    let key = key.trim();
    let values = Vec::from_iter(values.iter().map(|it| it.trim().to_owned()));
    let fits = |value: &String| match operator {
        "Gt" | "Lt" => value.parse::<i64>().is_ok(),
        _ => check_label_value(value).is_ok(),
    };
    (check_label_key(key).is_ok() && values.iter().all(fits)).then(|| NodeSelectorRequirement {
        key: key.into(),
        operator: operator.into(),
        values: Some(values),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_kubectls_is_read() {
        let labels = [("tier", "gpu"), ("example.com/cores", "16"), ("blank", "")];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        let yes = ["", "tier", "tier == gpu", "blank=", "spot!=a", "!spot", "spot notin (a)"];
        assert!(yes.into_iter().all(matches) && matches("tier in (a, gpu),example.com/cores>8"));
        let no =
            ["spot", "tier=a", "!tier", "tier!=gpu", "tier notin(gpu)", "tier,example.com/cores<8"];
        assert!(!no.into_iter().any(matches));
        for text in ["a,", "=b", "a=b=c", "a in b", "a in (b", "a is (b)", "a>b", "!a=b", "a b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
