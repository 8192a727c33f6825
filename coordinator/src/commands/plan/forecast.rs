//! The part of a plan about disruption budgets. It informs the reader and decides nothing.

use drover_proto::v1;
use kube::api::Api;

use super::rows::Pods;
use crate::kubernetes::budgets::Budgets;
use crate::kubernetes::{Kubernetes, describe};

pub async fn complete(
    kubernetes: Option<&Kubernetes>,
    mut plan: v1::Plan,
    evictions: &[Pods],
) -> v1::Plan {
    let Some(kubernetes) = kubernetes else { return plan };
    if evictions.iter().any(|pods| !pods.is_empty()) {
        match Budgets::list(Api::all(kubernetes.client.clone())).await {
            Ok(budgets) => plan
                .nodes
                .iter_mut()
                .zip(evictions)
                .for_each(|(node, it)| node.budgets = budgets.holding(it)),
            Err(error) => plan
                .warnings
                .push(format!("disruption budgets are not shown: {}", describe(&error))),
        }
    }
    plan
}
