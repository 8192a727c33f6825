//! `drover node remove --reset`: drain, leave etcd, reset. Running it again finishes one that was cut short.

use drover_engine::planner::{Drain, Step};
use drover_proto::v1::{self, Ping, cluster_errand::Task};
use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, DeleteParams};

use crate::executor::policy_of;
use crate::fleet::records::NodeRecord;
use crate::fleet::{Batch, Fleet};
use crate::kubernetes::{code, describe};
use crate::{Coordinator, Error};

/// Why etcd cannot do without `name`, if it cannot.
fn quorum_obstacle(members: &[v1::Member], name: &str) -> Option<String> {
    let others: Vec<_> = members.iter().filter(|it| it.name != name).collect();
    let healthy = others.iter().filter(|it| it.healthy).count();
    (others.len() < members.len() && healthy <= others.len() / 2).then(|| {
        format!("without {name}, only {healthy} of etcd's {} members would work, and it would lose its quorum", others.len())
    })
}

impl Coordinator {
    pub async fn reset_node(&self, actor: &str, name: &str) -> Result<String, Error> {
        let fleet = self.fleet.lock().await;
        let (node, (spec, section)) = (fleet.node(name)?, fleet.require_section()?);
        let config = fleet.config(node.record.state.have.config);
        let refusal = if section.prevents_deletion {
            Some("`deletionPolicy` is `prevent`".into())
        } else if config.kubernetes.is_none() {
            Some(format!(
                "{name} has no `kubernetes` settings, so Drover does not know that it may go"
            ))
        } else {
            fleet
                .cluster
                .as_ref()
                .map_or(Some("the cluster is not in view".into()), |it| it.outage())
        };
        let labels = fleet.cluster.as_ref().and_then(|it| it.node(name)).map(|it| &it.labels);
        let is_control = config.control_plane().is_some()
            || labels.is_some_and(|it| it.contains_key(crate::kubernetes::CONTROL_PLANE_LABEL));
        let patience = policy_of(Some(spec), node.goal.pool).drain.timeout;
        drop(fleet);
        refusal.map_or(Ok(()), |why| Err(Error::Refused(format!("{name} is not reset: {why}"))))?;

        let _alone = self.etcd_turn.lock().await;
        self.check_quorum(name, is_control).await?;
        self.mark_leaving(actor, name, true).await?;
        let drained = match self.until(patience, |fleet| drain_outcome(fleet, name).is_some()).await
        {
            true => drain_outcome(&*self.fleet.lock().await, name).unwrap_or(Ok(())),
            false => {
                Err(Error::Refused(format!("the drain of {name} timed out; see `drover events`")))
            }
        };
        // Another member may have failed during the drain.
        if let Err(error) = drained.and(self.check_quorum(name, is_control).await) {
            return self.mark_leaving(actor, name, false).await.and(Err(error));
        }
        if is_control {
            self.ask_any(name, Task::RemoveMember(name.into())).await?;
        }
        let is_connected = self.fleet.lock().await.node(name)?.session.is_some();
        if is_connected {
            self.ask(name, Task::Reset(Ping {})).await?;
        }
        self.delete_node_object(name).await?;
        self.remove_node(actor, name).await?;
        Ok(match is_connected {
            true => format!("drained, reset and removed {name}"),
            false => format!(
                "removed {name} from the cluster; it is offline, so run `kubeadm reset` on it before it is used again"
            ),
        })
    }

    async fn check_quorum(&self, name: &str, is_control: bool) -> Result<(), Error> {
        if !is_control {
            return Ok(());
        }
        if self.fleet.lock().await.working_control_planes().iter().all(|it| it == name) {
            return Err(Error::Refused(format!("{name} is the last working control plane")));
        }
        let members = self.ask_any(name, Task::ListMembers(Ping {})).await?.1.members;
        quorum_obstacle(&members, name).map_or(Ok(()), |why| Err(Error::Refused(why)))
    }

    async fn mark_leaving(&self, actor: &str, name: &str, leaving: bool) -> Result<(), Error> {
        let (mut fleet, mut batch) = (self.fleet.lock().await, Batch::default());
        batch
            .nodes
            .push((name.into(), Some(NodeRecord { leaving, ..fleet.node(name)?.record.clone() })));
        batch.note(
            actor,
            name,
            if leaving { "is to be drained and reset" } else { "stays in the cluster" },
        );
        fleet.commit(batch).await?;
        self.wake.notify_one();
        Ok(())
    }

    /// The virtual address may be on its way to another node.
    async fn delete_node_object(&self, name: &str) -> Result<(), Error> {
        let mut attempts = 0;
        loop {
            let nodes = Api::<core::Node>::all(self.as_admin().await?.0.client);
            match nodes.delete(name, &DeleteParams::default()).await {
                Err(error) if code(&error) != Some(404) && attempts >= 10 => {
                    return Err(Error::Refused(describe(&error)));
                }
                Err(error) if code(&error) != Some(404) => attempts += 1,
                _ => return Ok(()),
            }
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        }
    }
}

/// `None` while it goes on.
fn drain_outcome(fleet: &Fleet, name: &str) -> Option<Result<(), Error>> {
    match fleet.node(name).map(|node| (&node.record.state.step, &node.seen.drain)) {
        Err(error) => Some(Err(error)),
        Ok((Step::Parked { .. }, _)) => Some(Ok(())),
        Ok((Step::Parking { .. }, Drain::Blocked(why))) => {
            Some(Err(Error::Refused(format!("{name} cannot be drained: {why}"))))
        }
        Ok(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_goes_only_if_a_majority_of_the_rest_works() {
        let may_go = |health: &[bool], name: &str| {
            let member = |(at, healthy): (usize, &bool)| v1::Member {
                name: at.to_string(),
                healthy: *healthy,
                ..Default::default()
            };
            quorum_obstacle(&health.iter().enumerate().map(member).collect::<Vec<_>>(), name)
                .is_none()
        };
        assert!(may_go(&[true, true, true], "0") && may_go(&[true, true], "0"));
        assert!(may_go(&[false, true, true], "0") && may_go(&[true, false], "gone"));
        assert!(!may_go(&[true, false, true], "0") && !may_go(&[true], "0"));
    }
}
