//! PodDisruptionBudgets, to name the one that holds a drain. The API server is what enforces them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{Api, ListParams};
use kube::core::{Selector, SelectorExt};

use super::pods::Pod;

/// By namespace.
#[derive(Default)]
pub struct Budgets(HashMap<String, Neighbours>);

/// A plan looks up every pod of the cluster, so a pod is held only against the budgets that may cover it.
#[derive(Default)]
struct Neighbours {
    /// By the key and the value of one label that they ask for.
    by_label: HashMap<String, HashMap<String, Vec<Budget>>>,
    others: Vec<Budget>,
}

struct Budget {
    id: String,
    selector: Selector,
    allowed: usize,
}

impl Budgets {
    pub async fn list(api: Api<PodDisruptionBudget>) -> kube::Result<Budgets> {
        Ok(Budgets::of(api.list(&ListParams::default()).await?.items))
    }

    fn of(sources: Vec<PodDisruptionBudget>) -> Budgets {
        let mut budgets = Budgets::default();
        for PodDisruptionBudget { metadata, spec, status } in sources {
            // A budget with no selector covers no pod.
            let Some(source) = spec.and_then(|it| it.selector) else { continue };
            let labels = source.match_labels.clone().unwrap_or_default();
            let Ok(selector) = source.try_into() else { continue };
            let namespace = metadata.namespace.unwrap_or_default();
            let id = format!("{namespace}/{}", metadata.name.unwrap_or_default());
            let allowed =
                status.map_or(0, |it| usize::try_from(it.disruptions_allowed).unwrap_or(0));
            let Neighbours { by_label, others } = budgets.0.entry(namespace).or_default();
            // Many may share a label such as `component: server`, so it goes under its rarest.
            let sharing = |(key, value): &(String, String)| {
                by_label.get(key).and_then(|it| it.get(value)).map_or(0, Vec::len)
            };
            let place = match labels.into_iter().min_by_key(sharing) {
                Some((key, value)) => by_label.entry(key).or_default().entry(value).or_default(),
                None => others,
            };
            place.push(Budget { id, selector, allowed });
        }
        budgets
    }

    fn over(&self, pod: &Pod) -> Vec<&Budget> {
        let Some(near) = self.0.get(&*pod.namespace) else { return Vec::new() };
        let labelled =
            pod.labels.iter().filter_map(|(key, value)| near.by_label.get(key)?.get(value));
        let mut found: Vec<_> = labelled.flatten().chain(&near.others).collect();
        if !found.is_empty() {
            let labels = pod.labels.iter().map(|(key, value)| (key.into(), value.into())).collect();
            found.retain(|it| it.selector.matches(&labels));
            found.sort_by_key(|it| &it.id);
        }
        found
    }

    pub fn covering(&self, pod: &Pod) -> Vec<String> {
        self.over(pod).iter().map(|it| it.id.clone()).collect()
    }

    /// The budgets that would not let all of one node's `pods` go at once.
    pub fn holding(&self, pods: &[Arc<Pod>]) -> Vec<String> {
        let mut needs = BTreeMap::<(&str, usize), usize>::new();
        let mut overlaps = Vec::new();
        for pod in pods {
            let budgets = self.over(pod);
            if budgets.len() > 1 {
                let names = self.covering(pod).join(" and ");
                let id = pod.id();
                overlaps.push(format!("{names} all cover {id}, which can then never be evicted"));
            }
            for budget in budgets.iter().filter(|_| pod.is_active() && pod.ready) {
                *needs.entry((&budget.id, budget.allowed)).or_default() += 1;
            }
        }
        let tight = needs.into_iter().filter(|((_, allowed), needed)| needed > allowed);
        let words = tight.map(|((id, allowed), needed)| match allowed {
            0 => format!("{id} allows no disruption now, and blocks the drain until it does"),
            _ => format!("{id} lets {allowed} of {needed} pods go at a time"),
        });
        words.chain(overlaps).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_pod_is_covered_by_each_budget_of_its_namespace_whose_whole_selector_holds() {
        let budget = |namespace: &str, name: &str, selector: Value| {
            let metadata = json!({"namespace": namespace, "name": name});
            serde_json::from_value(json!({"metadata": metadata, "spec": {"selector": selector}}))
                .unwrap()
        };
        let budgets = Budgets::of(vec![
            budget("a", "both", json!({"matchLabels": {"app": "web", "empty": ""}})),
            budget("a", "half", json!({"matchLabels": {"app": "web", "tier": "back"}})),
            budget(
                "a",
                "exists",
                json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]}),
            ),
            budget("a", "all", json!({})),
            budget("a", "none", Value::Null),
            budget("b", "elsewhere", json!({})),
        ]);
        let metadata = json!({"namespace": "a", "labels": {"app": "web", "empty": ""}});
        let pod = Pod::of(&serde_json::from_value(json!({"metadata": metadata})).unwrap());
        assert_eq!(budgets.covering(&pod), ["a/all", "a/both", "a/exists"]);
    }
}
