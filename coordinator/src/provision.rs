//! Has the machines of `provision` pools, and all of a spec with `kubernetes`, join the cluster, once they have their settings.
//!
//! Only the founder is stored: a machine with no kubelet credentials is due, and one that has them is done.

use std::sync::Arc;
use std::time::Duration;

use drover_engine::planner::Step;
use drover_proto::v1::{self, cluster_errand, errand::Task};
use drover_spec::host::Requirements;
use drover_spec::{Cluster, Pool, Role};

use crate::fleet::records::Management;
use crate::fleet::{Batch, DROVER, Fleet, Node};
use crate::kubernetes::Kubernetes;
use crate::kubernetes::bootstrap::ClusterInfo;
use crate::lifecycle::decide::Turn;
use crate::retry::Circumstances;
use crate::{Coordinator, Error, pki};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const SETTLE: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
const TIME_TO_REPORT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Joining {
    #[default]
    No,
    Doing(&'static str),
    /// It is tried again, and at once after an apply or an outage of the API.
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
    let is_member = spec?.kubernetes.is_some() && pool.roles != [Role::Etcd];
    let is_due = (pool.provision.is_some() || is_member)
        && node.is_dormant()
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
        let (lacks, before) = (shortfalls(pool, &node.record.facts), Circumstances::of(&fleet));
        let ignored = pool.provision.clone().unwrap_or_default().ignore_preflight_errors;
        let roles = pool.roles.clone();
        drop(fleet);
        let outcome = match lacks.is_empty() {
            true => join(&coordinator, &name, &roles, ignored).await,
            false => Err(Error::Refused(lacks.join("; "))),
        };
        if matches!(outcome, Err(Error::Invalid(_))) {
            tokio::time::sleep(SETTLE).await;
            continue;
        }
        let (mut batch, has_joined) = (Batch::default(), outcome.is_ok());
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
        if has_joined {
            // The agent's answer comes before the report that shows its kubelet.
            coordinator.until(TIME_TO_REPORT, |fleet| due_in(fleet, &name).is_none()).await;
            continue;
        }
        let is_news = |fleet: &Fleet| {
            Circumstances::of(fleet).improve_on(before) || due_in(fleet, &name).is_none()
        };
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
    roles: &[Role],
    ignore_preflight_errors: Vec<String>,
) -> Result<(), Error> {
    let (is_control, runs_workloads) =
        (roles.contains(&Role::ControlPlane), roles.contains(&Role::Worker));
    let fleet = coordinator.fleet.lock().await;
    let cluster = fleet.governing_spec().map(|spec| spec.name.clone()).unwrap_or_default();
    // All machines of a new cluster install at once, while the first one creates it.
    let planned = fleet
        .section()
        .and_then(|it| it.version)
        .filter(|_| matches!(fleet.lifecycle.turn, Turn::Founder(_)));
    drop(fleet);
    let version = match planned {
        Some(version) => version.to_string(),
        None => match await_turn(coordinator, name, is_control).await? {
            Turn::Founder(_) => return Err(changed()),
            _ => access(coordinator)?.cluster_info().await.map_err(Error::Refused)?.version,
        },
    };
    show(
        coordinator,
        name,
        Joining::Doing("runs its pre-install script, and installs what it lacks"),
    )
    .await;
    coordinator.errand(name, Task::Install(version)).await?;

    let (turn, node) = (await_turn(coordinator, name, is_control).await?, name.to_owned());
    if matches!(turn, Turn::Founder(_)) {
        coordinator.record(Batch::default(), |record| record.founder = Some(node.clone())).await?;
        show(coordinator, name, Joining::Doing("runs kubeadm init")).await;
        let order = v1::Founding { cluster, node, runs_workloads, ignore_preflight_errors };
        return coordinator.ask(name, cluster_errand::Task::Found(order)).await.map(drop);
    }
    show(coordinator, name, Joining::Doing("runs kubeadm join")).await;
    let (_alone, certificate_key) = match turn {
        Turn::ControlPlane(_) => {
            (Some(coordinator.etcd_turn.lock().await), hex::encode(pki::random::<32>()?))
        }
        _ => (None, String::new()),
    };
    if !certificate_key.is_empty() {
        coordinator
            .ask_any(name, cluster_errand::Task::ShareCertificates(certificate_key.clone()))
            .await?;
    }
    let kubernetes = access(coordinator)?;
    let ClusterInfo { server, ca, .. } = kubernetes.cluster_info().await.map_err(Error::Refused)?;
    let token = kubernetes.create_token(name).await.map_err(Error::Refused)?;
    let join = v1::Join {
        server,
        ca,
        token: token.reveal(),
        node,
        ignore_preflight_errors,
        certificate_key,
        runs_workloads,
        cgroup_driver: kubernetes.cgroup_driver().await,
    };
    let outcome = coordinator.errand(name, Task::Join(join)).await;
    kubernetes.delete_token(&token).await;
    outcome.map(drop)
}

/// No failure: it only has to start again from the top.
fn changed() -> Error {
    Error::Invalid("its settings changed meanwhile".into())
}

fn access(coordinator: &Coordinator) -> Result<&Kubernetes, Error> {
    let no_access = || Error::Refused("the coordinator has no Kubernetes access".into());
    coordinator.kubernetes.get().map(|it| &**it).ok_or_else(no_access)
}

/// Waiting and installing take minutes, in which the node may have been taken out of its pool.
async fn await_turn(
    coordinator: &Coordinator,
    name: &str,
    is_control: bool,
) -> Result<Turn, Error> {
    loop {
        let fleet = coordinator.fleet.lock().await;
        let (turn, is_due) = (fleet.lifecycle.turn.clone(), due_in(&fleet, name).is_some());
        drop(fleet);
        let reason = match &turn {
            _ if !is_due || !coordinator.is_leading() => return Err(changed()),
            Turn::Refused(why) => return Err(Error::Refused(why.clone())),
            Turn::Founder(next) | Turn::ControlPlane(next) if next == name => return Ok(turn),
            Turn::Workers if !is_control => return Ok(turn),
            Turn::Founder(_) => "waits for the first control plane",
            Turn::Workers | Turn::ControlPlane(_) => {
                "waits for the control planes that join before it"
            }
            Turn::Nobody(reason) => reason,
        };
        show(coordinator, name, Joining::Doing(reason)).await;
        coordinator
            .until(LONGEST_RETRY, |fleet| {
                fleet.lifecycle.turn != turn || due_in(fleet, name).is_none()
            })
            .await;
    }
}
