//! `drover node remove --reset`: drain, leave etcd, reset. Running it again finishes one that was cut short.

use std::net::IpAddr;

use drover_engine::planner::{Drain, Step};
use drover_proto::v1::{self, Ping, cluster_errand::Task};
use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, DeleteParams};

use crate::fleet::policy_of;
use crate::fleet::records::NodeRecord;
use crate::fleet::{Batch, Fleet};
use crate::kubernetes::watch::VIEW_PATIENCE;
use crate::kubernetes::{code, describe};
use crate::{Coordinator, Error};

fn host_of(url: &str) -> Option<String> {
    Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).into())
}

/// Whether `server` leads to these members' machine and no other. A floating address is never a member's.
async fn is_only_way_in(server: &str, leaving: &[v1::Member]) -> bool {
    let own: Vec<IpAddr> =
        leaving.iter().filter_map(|it| host_of(&it.peer_url)?.parse().ok()).collect();
    let found = tokio::net::lookup_host((host_of(server).unwrap_or_default(), 0)).await;
    found.is_ok_and(|mut all| all.all(|it| own.contains(&it.ip())))
}

/// An adopted member may have another name than its node, and one that never started has none.
pub(super) fn runs_on(member: &v1::Member, name: &str, addresses: &[String]) -> bool {
    member.name == name || host_of(&member.peer_url).is_some_and(|it| addresses.contains(&it))
}

/// Why etcd cannot do with only the members that stay, if it cannot.
fn quorum_obstacle(leaving: &[v1::Member], staying: &[v1::Member], name: &str) -> Option<String> {
    let voters: Vec<_> = staying.iter().filter(|it| !it.learner).collect();
    let healthy = voters.iter().filter(|it| it.healthy).count();
    (leaving.iter().any(|it| !it.learner) && healthy <= voters.len() / 2).then(|| {
        format!("without {name}, only {healthy} of etcd's {} members would work, and it would lose its quorum", voters.len())
    })
}

impl Coordinator {
    pub async fn reset_node(&self, actor: &str, name: &str) -> Result<String, Error> {
        self.await_view(VIEW_PATIENCE).await;
        let fleet = self.fleet.lock().await;
        let (node, (spec, section)) = (fleet.node(name)?, fleet.require_section()?);
        let config = fleet.config(node.record.state.have.config);
        let refusal = if section.prevents_deletion {
            Some("`deletionPolicy` is `prevent`".into())
        } else if node.session.is_some() && !node.guards_data() {
            Some(format!(
                "the agent on {name} is too old to delete the cluster's Secrets; upgrade it"
            ))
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
        self.check_survivors(name, is_control).await?;
        self.mark_leaving(actor, name, true).await?;
        let drained = match self.until(patience, |fleet| drain_outcome(fleet, name).is_some()).await
        {
            true => drain_outcome(&*self.fleet.lock().await, name).unwrap_or(Ok(())),
            false => {
                Err(Error::Refused(format!("the drain of {name} timed out; see `drover events`")))
            }
        };
        // Another member may have failed during the drain.
        let members = match drained.and(self.check_survivors(name, is_control).await) {
            Ok(members) => members,
            Err(error) => return self.mark_leaving(actor, name, false).await.and(Err(error)),
        };
        for member in members {
            self.ask_any(name, Task::RemoveMember(member.peer_url)).await?;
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

    /// Checks that etcd and the API outlive the node. Returns its members of etcd.
    async fn check_survivors(
        &self,
        name: &str,
        is_control: bool,
    ) -> Result<Vec<v1::Member>, Error> {
        if !is_control {
            return Ok(Vec::new());
        }
        let fleet = self.fleet.lock().await;
        if fleet.working_control_planes().iter().all(|it| it == name) {
            return Err(Error::Refused(format!("{name} is the last working control plane")));
        }
        let addresses = fleet.node(name)?.record.facts.addresses.clone();
        drop(fleet);
        let members = self.ask_any(name, Task::ListMembers(Ping {})).await?.1.members;
        let (leaving, staying): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|it| runs_on(it, name, &addresses));
        if let Some(why) = quorum_obstacle(&leaving, &staying, name) {
            return Err(Error::Refused(why));
        }
        self.ask_any(name, Task::CheckApiServer(Ping {})).await.map_err(|error| {
            Error::Refused(format!("without {name}, no API server would work: {error}"))
        })?;
        let server = self.as_admin().await?.1.server;
        if is_only_way_in(&server, &leaving).await {
            return Err(Error::Refused(format!(
                "every node reaches the API at {server}, which is {name} itself; move that to another control plane first"
            )));
        }
        Ok(leaving)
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
            let (leaving, staying): (Vec<_>, Vec<_>) =
                health.iter().enumerate().map(member).partition(|it| runs_on(it, name, &[]));
            quorum_obstacle(&leaving, &staying, name).is_none()
        };
        assert!(may_go(&[true, true, true], "0") && may_go(&[true, true], "0"));
        assert!(may_go(&[false, true, true], "0") && may_go(&[true, false], "gone"));
        assert!(!may_go(&[true, false, true], "0") && !may_go(&[true], "0"));
    }

    #[tokio::test]
    async fn the_machine_behind_the_endpoint_stays() {
        let at = |url: &str| v1::Member { peer_url: url.into(), ..Default::default() };
        let own = [at("https://127.0.0.1:2380"), at("https://[::1]:2380")];
        for server in ["https://127.0.0.1:6443", "https://[::1]:6443", "https://localhost:6443"] {
            assert!(is_only_way_in(server, &own).await, "{server}");
            assert!(!is_only_way_in(server, &[at("https://127.0.0.2:2380")]).await, "{server}");
        }
    }

    #[test]
    fn a_member_without_a_name_is_known_by_its_address() {
        let at = |url: &str| v1::Member { peer_url: url.into(), ..Default::default() };
        let addresses = ["10.0.0.1".into(), "fd00::1".into()];
        assert!(runs_on(&at("https://10.0.0.1:2380"), "a", &addresses));
        assert!(runs_on(&at("https://[fd00::1]:2380"), "a", &addresses));
        assert!(!runs_on(&at("https://10.0.0.11:2380"), "a", &addresses));
    }
}
