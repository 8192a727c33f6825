//! The effects of making, destroying, switching and repairing a machine.

use std::time::Duration;

use drover_drivers::protocol::{Action, Power};
use drover_engine::estate::{Data, Made};
use drover_engine::operation::{Answer, MachineEffect};
use drover_proto::now;
use drover_proto::text::one_line;
use drover_proto::token::{SECRET_BYTES, Token};
use drover_proto::v1::Ping;
use drover_proto::v1::errand::Task;
use drover_spec::Digest;
use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{gates, proof};
use crate::boot::decide::Machine;
use crate::boot::image::Image;
use crate::boot::user_data;
use crate::drivers::Ending;
use crate::error::Error;
use crate::kubernetes::{Kubernetes, code, describe, volumes};
use crate::state::DROVER;
use crate::state::batch::Batch;
use crate::state::estate::token_of;
use crate::state::records::TokenRecord;
use crate::term::Coordinator;
use crate::trust::pki;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The time to join stops in an outage. The token ends with its use, or with the machine.
const TOKEN_LIFE: Duration = Duration::from_hours(7 * 24);
const DETACHMENT: Duration = Duration::from_mins(2);
const POLL: Duration = Duration::from_secs(5);
const INSTALL_WINDOW: Duration = Duration::from_hours(1);

pub async fn perform(
    coordinator: &Coordinator,
    key: &str,
    name: &str,
    effect: MachineEffect,
) -> Result<Answer, Error> {
    match effect {
        MachineEffect::Create => return create(coordinator, name).await,
        MachineEffect::Prove => return proof::of_new_node(coordinator, name).await,
        MachineEffect::AskGates { failing } => {
            let news = gates::before_deletion(coordinator, name, failing).await;
            return Ok(news.map_or(Answer::Done, Answer::Refused));
        }
        MachineEffect::Power { on } => {
            return switch(coordinator, name, if on { Power::On } else { Power::Off }).await;
        }
        MachineEffect::SetOutOfService(is_out) => {
            set_out_of_service(coordinator, name, is_out).await?
        }
        MachineEffect::AskOfVolumes => {
            return match coordinator.ask_driver_of(name, Action::Check, Default::default()).await? {
                Ending::Done(reply) if reply.spares_volumes => Ok(Answer::Done),
                Ending::Done(_) | Ending::Unsupported => Ok(Answer::NotDue),
                Ending::Failed { why, .. } => Err(Error::Refused(why)),
            };
        }
        MachineEffect::Delete { spares_volumes } => {
            if !spares_volumes {
                await_detachment(coordinator, name).await?;
            }
            delete(coordinator, name).await?
        }
        MachineEffect::DeleteNode => delete_node(coordinator, name).await?,
        MachineEffect::Restart => {
            mend(coordinator, key, name, Task::RestartServices(Ping {})).await?
        }
        MachineEffect::Reboot { boot } => mend(coordinator, "", name, Task::Reboot(boot)).await?,
    }
    Ok(Answer::Done)
}

fn unsupported(action: Action) -> Error {
    Error::Refused(format!("its driver has no `{}`", action.name()))
}

fn access(coordinator: &Coordinator) -> Result<&Kubernetes, Error> {
    let kubernetes = coordinator.kubernetes.get().map(|it| &**it);
    kubernetes.ok_or_else(|| Error::Refused("the coordinator has no Kubernetes access".into()))
}

async fn create(coordinator: &Coordinator, name: &str) -> Result<Answer, Error> {
    let user_data = prepare(coordinator, name).await?;
    let reply = match coordinator.ask_driver_of(name, Action::Create, (user_data, None)).await? {
        Ending::Done(reply) => reply,
        Ending::Failed { why, sold_out: true } => return Ok(Answer::Refused(why)),
        Ending::Failed { why, .. } => return Err(Error::Refused(why)),
        Ending::Unsupported => return Err(unsupported(Action::Create)),
    };
    let provider_id = reply.provider_id.filter(|it| !it.is_empty()).map(|it| one_line(&it));
    let mut fleet = coordinator.fleet.lock().await;
    let mut batch = Batch::default();
    let made = fleet.made().get(name).map(|it| Made { provider_id, ..it.clone() });
    batch.made.extend(made.map(|it| (name.to_owned(), Some(it))));
    fleet.commit(batch).await?;
    Ok(Answer::Done)
}

/// Returns its user data. A second try has the first one's token, since that try may have made the machine, and
/// asks for no second install.
async fn prepare(coordinator: &Coordinator, name: &str) -> Result<String, Error> {
    let agents = coordinator.site.agents.current().await?;
    let server = &coordinator.site.server;
    user_data::check_server(server)?;
    let mut fleet = coordinator.fleet.lock().await;
    let made = fleet.made().get(name).cloned().ok_or_else(|| Error::UnknownNode(name.into()))?;
    let key = token_of(name);
    if !fleet.secrets().contains_key(&key) {
        let secret = hex::encode(pki::random::<SECRET_BYTES>()?);
        let mut batch = Batch::default();
        if made.recipe.takes_servers() {
            // The seed that its installer fetches has a token of its own.
            let machine =
                Machine { reinstall_until: Some(now() + INSTALL_WINDOW), ..fleet.machine(name) };
            fleet.image_for(
                Image::for_any_cpu(&coordinator.site.images, &made.pool)?,
                name,
                &machine,
            )?;
            batch.machines.push((name.into(), Some(machine)));
        } else {
            let (pool, node) = (Some(made.pool.clone()), Some(name.into()));
            let token = TokenRecord {
                pool,
                node,
                expires: now() + TOKEN_LIFE,
                uses_left: 1,
                ..Default::default()
            };
            batch.tokens.push((Digest::of(secret.as_bytes()), Some(token)));
        }
        batch.secrets.push((
            key.clone(),
            Some(coordinator.vault.next_version(&fleet, &key, secret.into())?),
        ));
        batch.note(DROVER, name, &format!("is being made for pool {}", made.pool));
        fleet.commit(batch).await?;
    }
    if made.recipe.takes_servers() {
        return Ok(String::new());
    }
    let secret = String::from_utf8_lossy(&coordinator.vault.open_newest(fleet.secrets(), &key)?)
        .into_owned();
    let token = Token { ca: coordinator.authority().presented, secret }.reveal();
    Ok(format!(
        "{}{}\n",
        user_data::HEADER,
        json!(user_data::cloud_config(
            server,
            &token,
            Some(name),
            agents,
            fleet.open_proxy(&made.pool)
        ))
    ))
}

/// A Node's status drops a volume as soon as its detachment begins. Only the VolumeAttachment lasts until its end.
async fn await_detachment(coordinator: &Coordinator, name: &str) -> Result<(), Error> {
    let attachments = Api::<VolumeAttachment>::all(access(coordinator)?.client.clone());
    let began = Instant::now();
    loop {
        let all = attachments
            .list(&ListParams::default())
            .await
            .map_err(|it| Error::Refused(describe(&it)))?;
        let Some(left) = all.into_iter().find(|it| it.spec.node_name == name) else {
            return Ok(());
        };
        if began.elapsed() > DETACHMENT {
            return Err(Error::Refused(format!(
                "the VolumeAttachment {} still has it; see its CSI driver",
                left.name_any()
            )));
        }
        sleep(POLL).await;
    }
}

async fn delete(coordinator: &Coordinator, name: &str) -> Result<(), Error> {
    // An earlier coordinator may have decided it, long ago.
    let fleet = coordinator.fleet.read().await;
    let data = fleet.made().get(name).map(|it| fleet.machine_view(name, it).data);
    drop(fleet);
    if data != Some(Data::None) {
        return Err(Error::Refused("it is not certain that it has no local volume".into()));
    }
    match coordinator.ask_driver_of(name, Action::Delete, Default::default()).await? {
        Ending::Done(_) => Ok(()),
        Ending::Failed { why, .. } => Err(Error::Refused(why)),
        Ending::Unsupported => Err(unsupported(Action::Delete)),
    }
}

async fn switch(coordinator: &Coordinator, name: &str, to: Power) -> Result<Answer, Error> {
    match coordinator.ask_driver_of(name, Action::Power, (String::new(), Some(to))).await? {
        Ending::Done(reply) if reply.power == Some(to) => Ok(Answer::Done),
        Ending::Done(_) => {
            Err(Error::Refused("its driver has not confirmed the power's state".into()))
        }
        Ending::Failed { why, .. } => Err(Error::Refused(why)),
        Ending::Unsupported => Ok(Answer::NotDue),
    }
}

async fn set_out_of_service(
    coordinator: &Coordinator,
    name: &str,
    is_out: bool,
) -> Result<(), Error> {
    let Some(kubernetes) = coordinator.kubernetes.get() else { return Ok(()) };
    let fleet = coordinator.fleet.read().await;
    let is_ours = |it: &Taint| it.key == OUT_OF_SERVICE && it.value.as_deref() == Some(DROVER);
    // A machine must be switched on also while the API is down.
    if !is_out
        && fleet
            .cluster()
            .and_then(|it| it.nodes.get(name))
            .is_none_or(|it| !it.taints.iter().any(is_ours))
    {
        return Ok(());
    }
    drop(fleet);
    let nodes = Api::<Node>::all(kubernetes.client.clone());
    let params = PatchParams { field_manager: Some(DROVER.into()), ..PatchParams::default() };
    loop {
        let Some(node) = nodes.get_opt(name).await.map_err(|it| Error::Refused(describe(&it)))?
        else {
            return Ok(());
        };
        let mut taints = node.spec.and_then(|it| it.taints).unwrap_or_default();
        taints.retain(|it| !is_ours(it));
        if is_out && taints.iter().all(|it| it.key != OUT_OF_SERVICE) {
            let (key, value, effect) =
                (OUT_OF_SERVICE.into(), Some(DROVER.into()), "NoExecute".into());
            taints.push(Taint { key, value, effect, ..Taint::default() });
        }
        let body = json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}});
        match nodes.patch(name, &params, &Patch::Merge(body)).await {
            Err(error) if code(&error) == Some(409) => {}
            written => return written.map(drop).map_err(|it| Error::Refused(describe(&it))),
        }
    }
}

async fn delete_node(coordinator: &Coordinator, name: &str) -> Result<(), Error> {
    let kubernetes = access(coordinator)?;
    let fleet = coordinator.fleet.read().await;
    let mut offered = fleet.volumes_of(name).unwrap_or_default();
    drop(fleet);
    offered.retain(|it| it.owner == name && it.phase.claim().is_none());
    let passed = |outcome: kube::Result<()>| match outcome {
        Err(error) if code(&error) != Some(404) => Err(Error::Refused(describe(&error))),
        _ => Ok(()),
    };
    passed(
        Api::<Node>::all(kubernetes.client.clone())
            .delete(name, &DeleteParams::default())
            .await
            .map(drop),
    )?;
    // A claim would be bound to a disk that is gone.
    for volume in offered {
        passed(volumes::delete(kubernetes, &volume).await)?;
    }
    Ok(())
}

/// The kernel of a frozen machine keeps its agent's connection open, so the agent must first show that it lives.
async fn mend(coordinator: &Coordinator, key: &str, name: &str, task: Task) -> Result<(), Error> {
    if coordinator.errand(name, Task::TellTime(Ping {})).await.is_err() {
        return Err(Error::Refused("its agent does not answer".into()));
    }
    match tokio::time::timeout(Duration::from_mins(2), coordinator.errand_once(name, key, task))
        .await
    {
        // It may have gone down before it could answer.
        Ok(Ok(_) | Err(Error::Unanswered { .. })) | Err(_) => Ok(()),
        Ok(Err(error)) => Err(error),
    }
}
