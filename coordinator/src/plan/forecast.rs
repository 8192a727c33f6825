//! The parts of a plan that need more from the cluster than the coordinator watches: disruption
//! budgets and DaemonSets. They inform the reader and decide nothing.

use std::collections::HashMap;

use drover_proto::v1;
use drover_spec::{Rule, TaintEffect};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::{Api, ListParams};

use super::survey::{Detail, Survey};
use crate::kubernetes::budgets::Budgets;
use crate::kubernetes::pods::Owner;
use crate::kubernetes::selects::Selects;
use crate::kubernetes::{Kubernetes, describe};

/// By namespace and name.
type Templates = HashMap<(String, String), Selects>;

pub async fn complete(
    kubernetes: Option<&Kubernetes>,
    Survey { mut plan, details, .. }: Survey,
) -> v1::Plan {
    let Some(kubernetes) = kubernetes else { return plan };
    if details.iter().any(|detail| !detail.impact.evictions.is_empty()) {
        match Budgets::list(Api::all(kubernetes.client.clone())).await {
            Ok(budgets) => plan
                .nodes
                .iter_mut()
                .zip(&details)
                .for_each(|(node, it)| node.budgets = budgets.holding(&it.impact.evictions)),
            Err(error) => plan
                .warnings
                .push(format!("disruption budgets are not shown: {}", describe(&error))),
        }
    }
    let moves_daemons = |detail: &Detail| {
        let may = |rule| {
            matches!(rule, Rule::LabelAdded | Rule::LabelChanged | Rule::NoExecuteTaintAdded)
        };
        !detail.daemon_pods.is_empty()
            && detail.impact.changes.iter().any(|change| may(change.rule))
    };
    if details.iter().any(moves_daemons) {
        let templates = templates(kubernetes).await.unwrap_or_else(|error| {
            plan.warnings.push(format!(
                "the node affinity of DaemonSets is not considered: {}",
                describe(&error)
            ));
            Templates::new()
        });
        for (node, detail) in plan.nodes.iter_mut().zip(&details) {
            node.removed_daemon_pods = removed_daemon_pods(&node.name, detail, &templates);
        }
    }
    plan
}

/// A DaemonSet's pod has its node affinity replaced by its node's name, so only the template tells.
async fn templates(kubernetes: &Kubernetes) -> kube::Result<Templates> {
    let sets =
        Api::<DaemonSet>::all(kubernetes.client.clone()).list(&ListParams::default()).await?;
    let template = |set: DaemonSet| {
        Some((
            (set.metadata.namespace?, set.metadata.name?),
            Selects::of(&set.spec?.template.spec?),
        ))
    };
    Ok(sets.into_iter().filter_map(template).collect())
}

fn removed_daemon_pods(node: &str, detail: &Detail, templates: &Templates) -> Vec<String> {
    let removed = detail.daemon_pods.iter().filter(|pod| {
        let Owner::DaemonSet(set) = &pod.owner else { return false };
        let selects = templates.get(&(pod.namespace.clone(), set.clone())).unwrap_or(&pod.selects);
        let mut evicting =
            detail.want.taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
        (selects.matches(node, &detail.labels_before)
            && !selects.matches(node, &detail.impact.labels_after))
            || evicting.any(|taint| !pod.tolerates(taint))
    });
    removed.map(|pod| pod.id()).collect()
}
