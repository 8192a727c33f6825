//! Which nodes a pod may run on, by its node selector and its required node affinity.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec};

use super::wire;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selects {
    labels: Box<[(String, String)]>,
    /// One of them must hold.
    terms: Option<Vec<NodeSelectorTerm>>,
}

impl Selects {
    pub fn of(spec: &PodSpec) -> Selects {
        let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        let required =
            affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        Selects {
            labels: spec.node_selector.clone().into_iter().flatten().collect(),
            terms: required.map(|it| it.node_selector_terms.clone()),
        }
    }

    pub fn of_pod(spec: &wire::Spec) -> Selects {
        let rules = |rules: &[wire::Requirement]| {
            let rule = |it: &wire::Requirement| NodeSelectorRequirement {
                key: it.key.clone(),
                operator: it.operator.clone(),
                values: Some(it.values.clone()),
            };
            Some(rules.iter().map(rule).collect())
        };
        let term = |it: &wire::Term| NodeSelectorTerm {
            match_expressions: rules(&it.match_expressions),
            match_fields: rules(&it.match_fields),
        };
        let required =
            &spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
        Selects {
            labels: spec.node_selector.clone().into_iter().collect(),
            terms: required.as_ref().map(|it| it.node_selector_terms.iter().map(term).collect()),
        }
    }

    pub fn by_terms(terms: Option<Vec<NodeSelectorTerm>>) -> Selects {
        Selects { labels: Box::default(), terms }
    }

    pub fn matches(&self, node: &str, labels: &BTreeMap<String, String>) -> bool {
        let term_holds = |term: &NodeSelectorTerm| {
            let on_labels = term
                .match_expressions
                .iter()
                .flatten()
                .map(|it| holds(it, labels.get(&it.key).map(String::as_str)));
            // The name is the only field that a term may ask about.
            let results: Vec<_> = on_labels
                .chain(term.match_fields.iter().flatten().map(|it| holds(it, Some(node))))
                .collect();
            !results.is_empty() && !results.contains(&false)
        };
        self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.terms.as_ref().is_none_or(|terms| terms.iter().any(term_holds))
    }
}

pub(super) fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let listed = values.iter().any(|listed| Some(listed.as_str()) == value);
    let numbers = || value?.parse::<i64>().ok().zip(values.first()?.parse::<i64>().ok());
    match requirement.operator.as_str() {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn terms_are_alternatives_and_their_parts_must_all_hold() {
        let terms = json!([
            {"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["8"]}, {"key": "spot", "operator": "DoesNotExist"}]},
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["w9"]}]},
            {},
        ]);
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
        let selects = Selects::of(
            &serde_json::from_value(json!({"containers": [], "affinity": affinity})).unwrap(),
        );
        let matches = |node, labels: &[(&str, &str)]| {
            selects.matches(node, &labels.iter().map(|&(k, v)| (k.into(), v.into())).collect())
        };
        assert!(matches("w1", &[("cores", "16")]));
        assert!(!matches("w1", &[("cores", "16"), ("spot", "")]));
        assert!(!matches("w1", &[("cores", "8")]));
        assert!(matches("w9", &[]));
    }
}
