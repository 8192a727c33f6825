//! The steps for the cluster as a whole: which one is due, and its effect.

use drover_engine::operation::{Answer, ClusterStep};

use super::etcd_nodes;
use crate::error::Error;
use crate::state::{DROVER, Fleet, due};
use crate::term::Coordinator;

pub fn due_step(coordinator: &Coordinator, fleet: &mut Fleet) -> Option<ClusterStep> {
    fleet.digest_objects();
    // Without the vault's key nothing can be said of the keyring, and the status warns of that.
    let keyring = coordinator.keyring(fleet, fleet.governing_spec()?).ok();
    due::cluster_step(fleet, keyring.as_ref().map(Option::as_ref))
}

pub async fn perform(coordinator: &Coordinator, step: ClusterStep) -> Result<Answer, Error> {
    let mut fleet = coordinator.fleet.lock().await;
    if due_step(coordinator, &mut fleet).as_ref() != Some(&step) {
        return Ok(Answer::NotDue);
    }
    let revision = fleet.rollout().revision;
    drop(fleet);
    let outcome = match step {
        ClusterStep::ChangeKeys { key, writing } => {
            coordinator.change_keys(revision, key, writing).await
        }
        ClusterStep::RewriteSecrets(version) => coordinator.rewrite_secrets(version).await,
        ClusterStep::ApplyObjects(digest) => coordinator.apply_objects(revision, digest).await,
        ClusterStep::RenewCertificates => coordinator.renew_certificates(DROVER).await.map(drop),
        ClusterStep::PublishAuthority(stage) => coordinator.publish_authority(stage).await,
        ClusterStep::AdvanceAuthority(stage) => coordinator.advance_authority(stage).await,
        ClusterStep::FindEtcd => etcd_nodes::find(coordinator).await,
        ClusterStep::PointAtEtcd(node) => etcd_nodes::point(coordinator, &node).await,
        ClusterStep::MoveEtcd => etcd_nodes::move_out(coordinator).await,
    };
    match outcome {
        Ok(()) => Ok(Answer::Done),
        Err(Error::Invalid(why)) => Ok(Answer::Refused(why)),
        // It names no errand to ask for again, so it counts as a failed try.
        Err(error) => Err(Error::Refused(error.to_string())),
    }
}
