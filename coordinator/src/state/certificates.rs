//! When the control planes' certificates end, whether a renewal would help, and how far a new CA has come.

use std::time::Duration;

use drover_engine::Time;
use drover_engine::operation::ClusterStep;
use drover_proto::now;
use drover_spec::kubernetes::authority::Stage;

use super::Fleet;
use super::node::Node;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Long enough to wait for a rollout window, and for a person if it fails.
const RENEW_AHEAD: Duration = Duration::from_secs(60 * 24 * 3600);

pub fn first_expiry(fleet: &Fleet) -> Option<Time> {
    fleet.nodes.values().filter_map(|node| node.certificates_expire).min()
}

pub fn is_near(expiry: Time) -> bool {
    expiry.since(now()) < RENEW_AHEAD
}

pub fn renewal_advice(fleet: &Fleet, expiry: Time) -> &'static str {
    match fleet.section() {
        Some(_) if fleet.nodes.values().any(|it| is_beyond_kubeadm(fleet, it, expiry)) => {
            "kubeadm could not renew it, so its CA is elsewhere; have that CA issue a new one"
        }
        Some(_) if expiry > now() => "run `drover certs renew`",
        _ => "run `kubeadm certs renew all` on each control plane, and reboot it",
    }
}

/// The node has had the last renewal, and its certificate ends when it did before.
fn is_beyond_kubeadm(fleet: &Fleet, node: &Node, expiry: Time) -> bool {
    let record = fleet.cluster_record();
    let config = fleet.config(node.record.state.have.config);
    node.certificates_expire == Some(expiry)
        && record.renewed_before == Some(expiry)
        && config.control_plane().is_some_and(|it| it.renewal == record.renewal)
}

/// A renewal restarts every control plane, so it needs one that it would reach and could help.
fn would_gain_by_renewal(fleet: &Fleet, node: &Node) -> bool {
    let is_left_out = node.goal.maintenance || node.record.state.skip.is_some();
    let expiry = node.certificates_expire.filter(|it| is_near(*it));
    !is_left_out && expiry.is_some_and(|it| !is_beyond_kubeadm(fleet, node, it))
}

pub fn is_renewal_due(fleet: &Fleet) -> bool {
    fleet.section().is_some()
        && now().since(fleet.cluster_record().renewed) > DAY
        && fleet.nodes.values().any(|node| would_gain_by_renewal(fleet, node))
}

/// A machine that joined now might get one CA from one control plane, and meet the other at the next.
pub fn is_switching(fleet: &Fleet) -> bool {
    let Some(rotation) = &fleet.cluster_record().rotation else { return false };
    let is_moving = fleet.rollout().is_open() && fleet.authority() == Some(&rotation.authority);
    (is_moving && rotation.published != Some(rotation.authority.stage))
        || rotation_step(fleet).is_some()
}

/// A worker that lags behind is served by the bridge, and catches up in one step.
pub fn rotation_step(fleet: &Fleet) -> Option<ClusterStep> {
    let rotation = fleet.cluster_record().rotation.as_ref()?;
    let stage = rotation.authority.stage;
    let step = match stage {
        _ if rotation.published != Some(stage) => ClusterStep::PublishAuthority(stage),
        Stage::Trust => ClusterStep::AdvanceAuthority(Stage::Sign),
        Stage::Sign => ClusterStep::AdvanceAuthority(Stage::Reissue),
        Stage::Reissue | Stage::Retired => return None,
    };
    let has_it = |(_, node): (_, &Node)| {
        node.seen.is_dormant()
            || fleet.config(node.record.state.have.config).authority() == Some(&rotation.authority)
    };
    let is_due = fleet.authority() == Some(&rotation.authority)
        && fleet.control_planes().all(has_it)
        && !fleet.working_control_planes().is_empty();
    is_due.then_some(step)
}

#[cfg(test)]
mod tests {
    use drover_engine::message::{Generation, Version};
    use drover_engine::planner::{Management, NodeState, Skip};
    use drover_spec::NodeConfig;
    use serde_json::json;

    use super::*;
    use crate::store::{self, Campaign};
    use crate::trust::pki::Trust;

    #[tokio::test]
    async fn a_control_plane_that_a_renewal_would_not_reach_starts_none() {
        let folder = tempfile::tempdir().unwrap();
        let backend = store::open(folder.path(), None).await.unwrap();
        let Campaign::Won(store) = backend.campaign("").await.unwrap() else { unreachable!() };
        let (fleet, _) = Fleet::open(store, false, Trust::generate).await.unwrap();
        let digest = NodeConfig::default().digest();
        let record = json!({
            "key": digest, "token": digest, "namedByToken": true, "addresses": [], "certificateExpires": 0,
            "issuer": "", "facts": drover_proto::v1::Facts::default(), "management": Management::Waiting,
            "state": NodeState::new(Generation(0), Version { revision: 0, config: digest }),
        });
        let mut node = Node::new(serde_json::from_value(record).unwrap());
        node.certificates_expire = Some(now() + DAY);
        assert!(would_gain_by_renewal(&fleet, &node));
        node.goal.maintenance = true;
        assert!(!would_gain_by_renewal(&fleet, &node));
        node.goal.maintenance = false;
        node.record.state.skip = Some(Skip::UntilBack);
        assert!(!would_gain_by_renewal(&fleet, &node));
    }
}
