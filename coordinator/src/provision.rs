//! Has the machines of `provision` pools join the cluster, once they have their settings.
//!
//! Nothing of it is stored: a machine with no kubelet credentials is due, and one that has them is done.

use std::sync::Arc;
use std::time::Duration;

use drover_engine::message::Kubelet;
use drover_engine::planner::Step;
use drover_proto::v1::{self, errand::Task};
use drover_spec::host::Requirements;
use drover_spec::{Cluster, Pool};

use crate::fleet::records::Management;
use crate::fleet::{Batch, DROVER, Fleet, Node};
use crate::{Coordinator, Error};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Joining {
    #[default]
    No,
    Doing(&'static str),
    /// It is tried again, and at once after an apply.
    Failed(String),
}

/// What a machine lacks of its pool's `requires`. An older agent does not tell its disk's size.
pub fn shortfalls(pool: &Pool, facts: &v1::Facts) -> Vec<String> {
    let disk = if facts.system_disk_bytes == 0 { u64::MAX } else { facts.system_disk_bytes };
    pool.requires.unmet(Requirements { cores: facts.cpus, memory: facts.memory_bytes, disk })
}

/// The node's pool, if the node should join now.
pub fn due<'a>(spec: Option<&'a Cluster>, node: &Node) -> Option<&'a Pool> {
    let (pool, state) = (spec?.pools.get(node.goal.pool?)?, &node.record.state);
    let is_due = pool.provision.is_some()
        && node.seen.report().is_some_and(|report| report.kubelet == Kubelet::Dormant)
        && matches!(node.record.management, Management::Managed { .. })
        && node.goal.want.is_some_and(|want| want.config == state.have.config)
        && state.step == Step::Idle
        && !state.reboot_due
        && !node.goal.maintenance;
    is_due.then_some(pool)
}

fn due_in<'a>(fleet: &'a Fleet, name: &str) -> Option<&'a Pool> {
    due(fleet.governing_spec().map(|spec| &**spec), fleet.nodes.get(name)?)
}

pub async fn run(coordinator: Arc<Coordinator>, name: String) {
    let (mut delay, mut said) = (FIRST_RETRY, String::new());
    while coordinator.is_leading() {
        let fleet = coordinator.fleet.lock().await;
        let Some((pool, node)) = due_in(&fleet, &name).zip(fleet.nodes.get(&name)) else { break };
        let (lacks, revision) = (shortfalls(pool, &node.record.facts), fleet.rollout.revision);
        let ignored = pool.provision.clone().unwrap_or_default().ignore_preflight_errors;
        drop(fleet);
        let outcome = match lacks.is_empty() {
            true => join(&coordinator, &name, ignored).await,
            false => Err(Error::Refused(lacks.join("; "))),
        };
        let mut batch = Batch::default();
        match outcome.map_err(|error| error.to_string().replacen(&format!("{name}: "), "", 1)) {
            Ok(()) => batch.note(DROVER, &name, "has joined the cluster"),
            Err(why) => {
                let why = format!("cannot join the cluster: {why}");
                show(&coordinator, &name, Joining::Failed(why.clone())).await;
                if std::mem::replace(&mut said, why) != said {
                    batch.warn(DROVER, &name, &said);
                }
            }
        }
        if let Err(error) = coordinator.fleet.lock().await.commit(batch).await {
            log::error!("cannot record how {name} fared: {error}");
        }
        let is_news =
            |fleet: &Fleet| fleet.rollout.revision != revision || due_in(fleet, &name).is_none();
        let had_news = coordinator.until(delay, is_news).await;
        delay = if had_news { FIRST_RETRY } else { (delay * 2).min(LONGEST_RETRY) };
    }
    show(&coordinator, &name, Joining::No).await;
}

async fn show(coordinator: &Coordinator, name: &str, joining: Joining) {
    coordinator
        .fleet
        .lock()
        .await
        .nodes
        .entry(name.to_owned())
        .and_modify(|node| node.joining = joining);
    coordinator.wake.notify_one();
}

async fn join(
    coordinator: &Coordinator,
    name: &str,
    ignore_preflight_errors: Vec<String>,
) -> Result<(), Error> {
    let no_access = || Error::Refused("the coordinator has no Kubernetes access".into());
    let kubernetes = coordinator.kubernetes.as_ref().ok_or_else(no_access)?;
    let cluster = kubernetes.cluster_info().await.map_err(Error::Refused)?;
    show(
        coordinator,
        name,
        Joining::Doing("runs its pre-install script, and installs what it lacks"),
    )
    .await;
    coordinator.errand(name, Task::Install(cluster.version)).await?;
    // Installing takes minutes, in which it may have been taken out of its pool.
    if due_in(&*coordinator.fleet.lock().await, name).is_none() {
        return Err(Error::Refused("its settings changed meanwhile".into()));
    }
    show(coordinator, name, Joining::Doing("runs kubeadm join")).await;
    let token = kubernetes.create_token(name).await.map_err(Error::Refused)?;
    let (server, ca, node) = (cluster.server, cluster.ca, name.to_owned());
    let join = v1::Join { server, ca, token: token.reveal(), node, ignore_preflight_errors };
    let outcome = coordinator.errand(name, Task::Join(join)).await;
    kubernetes.delete_token(&token).await;
    outcome.map(drop)
}
