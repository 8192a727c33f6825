//! Carries out one effect of an operation. Those that change a node carry a key, under which its
//! agent keeps the result.

use std::net::IpAddr;
use std::time::Duration;

use drover_engine::operation::{Answer, Effect};
use drover_proto::v1::cluster_errand::Task;
use drover_proto::v1::{self, Ping};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, DeleteParams};

use super::members::{host_of, member, members, on_wire, placed};
use super::{cluster, etcd_nodes, joining, recovery, recycling};
use crate::error::Error;
use crate::kubernetes::{code, describe};
use crate::term::Coordinator;

/// The virtual address may be on its way to another node.
const DELETE_TRIES: u32 = 10;
const DELETE_PAUSE: Duration = Duration::from_secs(2);

pub async fn perform(
    coordinator: &Coordinator,
    key: &str,
    effect: Effect,
) -> Result<Answer, Error> {
    match effect {
        Effect::Install { node, new_cluster } => {
            joining::install(coordinator, key, &node, new_cluster).await?;
        }
        Effect::ReplaceAgents { nodes } => {
            let all = nodes.iter().map(|it| super::agent_upgrade::replace(coordinator, key, it));
            join_all(all).await.into_iter().collect::<Result<(), _>>()?;
        }
        Effect::Found { node } => joining::found(coordinator, key, &node).await?,
        Effect::Join { node, is_control_plane } => {
            joining::join(coordinator, key, &node, is_control_plane).await?;
        }
        Effect::ListMembers { except } => {
            return members(coordinator, &except.unwrap_or_default()).await.map(Answer::Members);
        }
        Effect::CheckApi { without, peer_urls } => {
            check_api(coordinator, &without, &peer_urls).await?;
        }
        Effect::RemoveMembers { of, peer_urls } => {
            for url in peer_urls {
                coordinator.ask_any(&of, Task::RemoveMember(url)).await?;
            }
        }
        Effect::Erase { node } => {
            coordinator.ask_once(&node, key, Task::Reset(Ping {})).await?;
        }
        Effect::DeleteNode { node } => delete_node(coordinator, &node).await?,
        Effect::CheckName { name } => {
            if coordinator.list_snapshots().await?.snapshots.iter().any(|it| it.name == name) {
                return Err(Error::Refused(format!("the name {name} is taken; choose another")));
            }
        }
        Effect::TakeSnapshot { node, name, keep, upload } => {
            etcd_nodes::refresh_site(coordinator, &node).await?;
            // Without the keys, the node's own copy is still worth having.
            let keys = coordinator.snapshot_keys().await;
            let order = v1::TakeSnapshot { name, keep, upload: upload && keys.is_ok() };
            coordinator.ask_once(&node, key, Task::TakeSnapshot(order)).await?;
            keys?;
        }
        Effect::FetchSnapshot { name } => {
            check_restore(coordinator).await?;
            return Ok(Answer::Node(coordinator.ask_any("", Task::FetchSnapshot(name)).await?.0));
        }
        Effect::Stop { nodes } => {
            let answers = ask_all(coordinator, &nodes, key, Task::Stop(Ping {})).await?;
            let members = nodes
                .into_iter()
                .zip(answers)
                .filter_map(|(node, mut answer)| Some(member(answer.members.pop()?, Some(node))));
            return Ok(Answer::Members(members.collect()));
        }
        Effect::Seed { node, name } => {
            coordinator.ask_once(&node, key, Task::Seed(name)).await?;
        }
        Effect::Admit { seed, member } => {
            let answer = coordinator.ask_once(&seed, key, Task::Admit(on_wire(member))).await?;
            return Ok(Answer::Members(placed(
                &*coordinator.fleet.lock().await,
                answer.members,
                "",
            )));
        }
        Effect::Rejoin { node, members } => {
            let members = v1::Members { members: members.into_iter().map(on_wire).collect() };
            coordinator.ask_once(&node, key, Task::Rejoin(members)).await?;
        }
        Effect::VerifySnapshot { name } => {
            return recovery::verify(coordinator, name).await.map(Answer::Words);
        }
        Effect::OpenSnapshot { node, name } => {
            return recovery::open(coordinator, &node, name).await.map(Answer::Words);
        }
        Effect::Revive { node, name, version } => {
            recovery::revive(coordinator, key, &node, name, version).await?;
        }
        Effect::ForgetControlPlanes { but } => {
            recovery::forget_control_planes(coordinator, &but).await?;
        }
        Effect::Machine(name, effect) => {
            return super::machine_effects::perform(coordinator, key, &name, effect).await;
        }
        Effect::Cluster(step) => return cluster::perform(coordinator, step).await,
        Effect::WipeDisk { node, disk } => {
            // The request may have waited for long, and someone may have taken the disk since.
            let request = v1::DiskRequest { node, disk };
            coordinator.check_wipe(&request).await?;
            let task = v1::errand::Task::WipeDisk(request.disk);
            coordinator.errand_once(&request.node, key, task).await?;
        }
        Effect::DeleteVolume { name, key } => {
            recycling::delete_volume(coordinator, &name, &key).await?
        }
        Effect::EmptyVolume { node, path, key: volume_key } => {
            let volume = v1::OfferedVolume { path, key: volume_key, ..Default::default() };
            recycling::empty_volume(coordinator, key, &node, volume).await?;
        }
        Effect::Resume { nodes } => {
            ask_all(coordinator, &nodes, key, Task::Resume(Ping {})).await?;
        }
    }
    Ok(Answer::Done)
}

/// A control plane that fails at its step would leave the others stopped. An older agent cannot be asked.
async fn check_restore(coordinator: &Coordinator) -> Result<(), Error> {
    let fleet = coordinator.fleet.read().await;
    let mut nodes = fleet.working_members();
    nodes.retain(|name| fleet.node(name).is_ok_and(|it| it.has_current_agent()));
    drop(fleet);
    ask_all(coordinator, &nodes, "", Task::CheckRestore(Ping {})).await.map(drop)
}

/// Waits for all, also when one fails, so that a next try meets none at work.
async fn ask_all(
    coordinator: &Coordinator,
    nodes: &[String],
    key: &str,
    task: Task,
) -> Result<Vec<v1::ErrandResult>, Error> {
    let asked = nodes.iter().map(|node| coordinator.ask_once(node, key, task.clone()));
    join_all(asked).await.into_iter().collect()
}

async fn check_api(
    coordinator: &Coordinator,
    name: &str,
    peer_urls: &[String],
) -> Result<(), Error> {
    match coordinator.ask_any(name, Task::CheckApiServer(Ping {})).await {
        Ok(_) => {}
        Err(lost @ Error::Unanswered { .. }) => return Err(lost),
        Err(error) => {
            return Err(Error::Refused(format!("without it, no API server would work: {error}")));
        }
    }
    let server = coordinator.as_admin().await?.1.server;
    let fleet = coordinator.fleet.read().await;
    if let Some(why) = fleet.obstacle_to_leaving_etcd(name) {
        return Err(Error::Refused(why));
    }
    let mut own: Vec<_> = peer_urls.iter().filter_map(|it| host_of(it)).collect();
    // Without a member, a floating address cannot be told from the machine's own.
    if own.is_empty() && fleet.section().is_some_and(|it| it.control_plane.vip.is_none()) {
        own.clone_from(&fleet.node(name)?.record().facts.addresses);
    }
    drop(fleet);
    if is_only_way_in(&server, &own).await {
        return Err(Error::Refused(format!(
            "every node reaches the API at {server}, which is {name} itself; move that to another control plane first"
        )));
    }
    Ok(())
}

/// Whether `server` leads to these addresses and no other.
async fn is_only_way_in(server: &str, addresses: &[String]) -> bool {
    let own: Vec<IpAddr> = addresses.iter().filter_map(|it| it.parse().ok()).collect();
    let found = tokio::net::lookup_host((host_of(server).unwrap_or_default(), 0)).await;
    found.is_ok_and(|mut all| all.all(|it| own.contains(&it.ip())))
}

async fn delete_node(coordinator: &Coordinator, name: &str) -> Result<(), Error> {
    let mut tries = 1;
    loop {
        let nodes = Api::<Node>::all(coordinator.as_admin().await?.0.client);
        match nodes.delete(name, &DeleteParams::default()).await {
            Ok(_) => return Ok(()),
            Err(error) if code(&error) == Some(404) => return Ok(()),
            Err(error) if tries >= DELETE_TRIES => return Err(Error::Refused(describe(&error))),
            Err(_) => tries += 1,
        }
        tokio::time::sleep(DELETE_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_machine_behind_the_endpoint_stays() {
        let own = ["127.0.0.1".into(), "::1".into()];
        for server in ["https://127.0.0.1:6443", "https://[::1]:6443", "https://localhost:6443"] {
            assert!(is_only_way_in(server, &own).await, "{server}");
            assert!(!is_only_way_in(server, &["127.0.0.2".into()]).await, "{server}");
        }
    }
}
