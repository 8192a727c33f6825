//! PodDisruptionBudgets, to name the one that holds a drain. The API server is what enforces them.

use std::sync::Arc;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{Api, ListParams};
use kube::core::{Selector, SelectorExt};

use super::pods::Pod;

pub struct Budgets(Vec<Budget>);

struct Budget {
    namespace: String,
    name: String,
    selector: Selector,
    allowed: usize,
}

impl Budget {
    fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.selector.matches(&pod.labels)
    }

    fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl Budgets {
    pub async fn list(api: Api<PodDisruptionBudget>) -> kube::Result<Budgets> {
        let budget = |source: PodDisruptionBudget| {
            Some(Budget {
                namespace: source.metadata.namespace?,
                name: source.metadata.name?,
                // A budget with no selector covers no pod.
                selector: source.spec?.selector?.try_into().ok()?,
                allowed: source
                    .status
                    .map_or(0, |status| usize::try_from(status.disruptions_allowed).unwrap_or(0)),
            })
        };
        Ok(Budgets(
            api.list(&ListParams::default()).await?.into_iter().filter_map(budget).collect(),
        ))
    }

    pub fn covering(&self, pod: &Pod) -> Vec<String> {
        self.0.iter().filter(|budget| budget.covers(pod)).map(Budget::id).collect()
    }

    /// The budgets that would not let all of one node's `pods` go at once.
    pub fn holding(&self, pods: &[Arc<Pod>]) -> Vec<String> {
        let mut holding = Vec::new();
        for budget in &self.0 {
            let id = budget.id();
            let allowed = budget.allowed;
            match pods
                .iter()
                .filter(|pod| pod.is_active() && pod.ready && budget.covers(pod))
                .count()
            {
                needed if needed <= allowed => {}
                _ if allowed == 0 => holding.push(format!(
                    "{id} allows no disruption now, and blocks the drain until it does"
                )),
                needed => {
                    holding.push(format!("{id} lets {allowed} of {needed} pods go at a time"))
                }
            }
        }
        for pod in pods {
            if let covering @ [_, _, ..] = &self.covering(pod)[..] {
                holding.push(format!(
                    "{} all cover {}, which can then never be evicted",
                    covering.join(" and "),
                    pod.id()
                ));
            }
        }
        holding
    }
}
