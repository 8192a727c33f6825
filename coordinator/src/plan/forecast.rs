//! The parts of a plan about disruption budgets and DaemonSets. They inform the reader and decide nothing.

use drover_proto::v1;
use drover_spec::TaintEffect;
use kube::api::Api;

use super::survey::Survey;
use crate::assess::{Case, Impact};
use crate::kubernetes::budgets::Budgets;
use crate::kubernetes::pods::Owner;
use crate::kubernetes::{Kubernetes, describe};

pub async fn complete(
    kubernetes: Option<&Kubernetes>,
    Survey { mut plan, impacts, .. }: Survey,
) -> v1::Plan {
    let Some(kubernetes) = kubernetes else { return plan };
    if impacts.iter().any(|impact| !impact.evictions.is_empty()) {
        match Budgets::list(Api::all(kubernetes.client.clone())).await {
            Ok(budgets) => plan
                .nodes
                .iter_mut()
                .zip(&impacts)
                .for_each(|(node, it)| node.budgets = budgets.holding(&it.evictions)),
            Err(error) => plan
                .warnings
                .push(format!("disruption budgets are not shown: {}", describe(&error))),
        }
    }
    plan
}

pub fn removed_daemon_pods(case: &Case<'_>, impact: &Impact) -> Vec<String> {
    let (Some(node), Some(surroundings)) = (case.node, case.surroundings) else {
        return Vec::new();
    };
    let removed = case.pods.iter().filter(|pod| {
        let Owner::DaemonSet(set) = &pod.owner else { return false };
        let selects = surroundings
            .daemon_sets
            .get(&(pod.namespace.clone(), set.clone()))
            .unwrap_or(&pod.selects);
        let mut evicting =
            case.want.taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
        (selects.matches(case.name, &node.labels)
            && !selects.matches(case.name, &impact.labels_after))
            || evicting.any(|taint| !pod.tolerates(taint))
    });
    removed.map(|pod| pod.id()).collect()
}
