//! An operator's commands on disks and volumes. The node's agent has the last word on each.

pub mod history;
pub mod impact;
pub mod keys;
mod reservations;

use std::path::Path;
use std::time::Duration;

use drover_proto::v1::{self, errand::Task};
use drover_spec::{ChosenDisk, MAX_DISKS};
use futures::StreamExt;

use crate::errand::CONCURRENT_LOOKS;
use crate::fleet::{Batch, Fleet};
use crate::kubernetes::volumes::decide::Row;
use crate::kubernetes::volumes::{self, Phase};
use crate::{Coordinator, Error};

/// For a command's effect to show, so that the next command meets it.
const SETTLE_PATIENCE: Duration = Duration::from_secs(15);

impl Coordinator {
    pub async fn list_disks(&self, node: &str) -> Result<v1::DiskList, Error> {
        let look = |name: String| async move {
            let answer = self.errand(&name, Task::ListDisks(v1::Ping {})).await;
            (name, answer)
        };
        let names = self.fleet.lock().await.one_or_all(node)?;
        self.look_at_all_disks().await;
        self.fleet.lock().await.tell_reservations(|_, name, _| node.is_empty() || name == node);
        let mut answers = futures::stream::iter(names).map(look).buffered(CONCURRENT_LOOKS);
        let mut list = v1::DiskList::default();
        while let Some((name, answer)) = answers.next().await {
            match answer {
                Ok(answer) => list.disks.extend(
                    (answer.disks.into_iter().take(4 * MAX_DISKS))
                        .map(|disk| v1::DiskStatus { node: name.clone(), ..disk }),
                ),
                Err(error) if node.is_empty() => list.warnings.push(error.to_string()),
                Err(error) => return Err(error),
            }
        }
        Ok(list)
    }

    pub async fn replace_disk(
        &self,
        actor: &str,
        request: v1::DiskRequest,
    ) -> Result<String, Error> {
        let (name, mut fleet) = (&request.node, self.fleet.lock().await);
        let disk = chosen_disk(&fleet, &request)?;
        let mut record = fleet.node(name)?.record.clone();
        record.disks.retire(&disk.uuid);
        let claim = claims_on(&fleet, name, &disk)?;
        let message =
            format!("retired the disk {} of {} on {name}: {claim}", disk.name(), disk.mount);
        let mut batch = Batch::default();
        batch.note(actor, "", &message);
        batch.nodes.push((name.clone(), Some(record)));
        fleet.commit(batch).await?;
        drop(fleet);
        self.await_goal(name).await;
        let fleet = self.fleet.lock().await;
        let has = fleet.config(fleet.node(name)?.record.state.have.config);
        let waits = has.disks.iter().any(|it| it.uuid == disk.uuid && !it.retired);
        let waits =
            if waits { " The node has not let go of it yet; see `drover nodes`." } else { "" };
        Ok(format!("{message}.{waits} The next `drover apply` picks a new disk."))
    }

    pub async fn wipe_disk(&self, actor: &str, request: v1::DiskRequest) -> Result<String, Error> {
        let name = &request.node;
        let uuid = self
            .list_disks(name)
            .await?
            .disks
            .into_iter()
            .find(|it| it.identity == request.disk)
            .map(|it| it.uuid);
        let fleet = self.fleet.lock().await;
        if !fleet.node(name)?.has_current_agent() {
            return Err(Error::Refused(format!("{name}: {}", impact::OLD_AGENT)));
        } else if let Some(other) = uuid.and_then(|it| fleet.other_user(name, &it)) {
            return Err(Error::Refused(format!(
                "{other} mounts a filesystem with the UUID of {}, so it is not wiped",
                request.disk
            )));
        }
        // The agent knows only the disks that it has been given so far.
        if let Some(disk) = chosen_disk(&fleet, &request).ok().filter(|disk| !disk.retired) {
            return Err(Error::Refused(format!(
                "{} is in use for {}; take that out of the spec, or run `drover disk replace`",
                disk.name(),
                disk.mount
            )));
        }
        drop(fleet);
        self.note(actor, name, &format!("is asked to wipe the disk {}", request.disk)).await?;
        self.errand(name, Task::WipeDisk(request.disk.clone())).await?;
        let mut fleet = self.fleet.lock().await;
        let (mut record, mut batch) = (fleet.node(name)?.record.clone(), Batch::default());
        record.disks.forget(&request.disk);
        let message = format!("wiped the disk {} on {name}", request.disk);
        batch.note(actor, "", &message);
        batch.nodes.push((name.clone(), Some(record)));
        fleet.commit(batch).await?;
        drop(fleet);
        self.await_goal(name).await;
        Ok(message)
    }

    pub async fn list_volumes(&self, node: &str) -> Result<v1::VolumeList, Error> {
        let fleet = self.fleet.lock().await;
        let mut list = v1::VolumeList::default();
        for name in fleet.one_or_all(node)? {
            let rows = fleet.volume_rows(&name).map_err(Error::Refused)?;
            list.volumes.extend(rows.into_iter().map(|row| row.view));
        }
        Ok(list)
    }

    pub async fn recycle_volume(&self, actor: &str, volume: &str) -> Result<String, Error> {
        let fleet = self.fleet.lock().await;
        let row = volume_row(&fleet, volume)?;
        let v1::Volume { node, path, phase, claim, .. } = &row.view;
        if phase != volumes::RELEASED {
            let holder =
                if claim.is_empty() { String::new() } else { format!(" to the claim {claim}") };
            return Err(Error::Refused(format!(
                "{volume} is {phase}{holder}, and only a released volume is recycled"
            )));
        }
        // Its PersistentVolume is about to go, and the record is then all that keeps the files back.
        if let Some(why) = &row.obstacle {
            return Err(Error::Refused(format!("{volume} is not recycled: {why}")));
        } else if !fleet.node(node)?.has_current_agent() {
            return Err(Error::Refused(format!(
                "{node}: its agent is offline, or too old to tell what is at {path}"
            )));
        } else if !row.offered || !fleet.node(node)?.record.claims.contains_key(&row.key) {
            return Err(Error::Refused(format!(
                "{node} does not offer {path} now; see `drover nodes`"
            )));
        }
        drop(fleet);
        self.note(actor, node, &format!("is asked to delete the files of {claim} in {path}"))
            .await?;
        // First, so that nobody can bind it again while its files are going.
        if let Some((kubernetes, object)) = self.kubernetes.get().zip(row.object.as_ref()) {
            volumes::delete(kubernetes, object).await.map_err(|error| {
                Error::Refused(format!(
                    "cannot delete {volume}: {}",
                    crate::kubernetes::describe(&error)
                ))
            })?;
        }
        let exists = |fleet: &Fleet| {
            fleet.volumes_of(node).ok().map(|all| all.iter().any(|it| it.name == volume))
        };
        if !self.settle(|fleet| exists(fleet) == Some(false)).await {
            return Err(Error::Refused(format!(
                "{volume} does not go away, so its files are kept"
            )));
        }
        let target =
            v1::OfferedVolume { path: path.clone(), key: row.key.clone(), ..Default::default() };
        self.errand(node, Task::Recycle(target)).await?;
        // Or the node's last report would bring the claim back.
        self.settle(|fleet| {
            let report = fleet.nodes.get(node).and_then(|it| it.storage.report.as_ref());
            report.is_none_or(|it| {
                it.volumes.iter().all(|it| it.path != *path || it.claim.is_empty())
            })
        })
        .await;
        let mut fleet = self.fleet.lock().await;
        let (mut record, mut batch) = (fleet.node(node)?.record.clone(), Batch::default());
        record.claims.retain(|key, _| !Path::new(key).starts_with(&row.key) && key != path);
        let message = format!("recycled {volume}: {path} on {node} is empty");
        batch.note(actor, "", &message);
        batch.nodes.push((node.clone(), Some(record)));
        fleet.commit(batch).await?;
        drop(fleet);
        self.settle(|fleet| exists(fleet) == Some(true)).await;
        Ok(message)
    }

    async fn await_goal(&self, name: &str) {
        self.settle(|fleet| {
            fleet.nodes.get(name).is_none_or(|node| {
                let state = &node.record.state;
                let behind = node.goal.want.is_some_and(|want| want.config != state.have.config);
                node.session.is_none() || !(behind || state.job().is_some())
            })
        })
        .await;
    }

    /// Returns whether it came to hold in time.
    async fn settle(&self, holds: impl Fn(&Fleet) -> bool) -> bool {
        self.wake.notify_one();
        self.until(SETTLE_PATIENCE, holds).await
    }
}

/// Among the disks that the node should have now.
fn chosen_disk(fleet: &Fleet, request: &v1::DiskRequest) -> Result<ChosenDisk, Error> {
    let v1::DiskRequest { node: name, disk: wanted } = request;
    let node = fleet.node(name)?;
    let config = fleet.config(node.goal.want.unwrap_or(node.record.state.have).config);
    let disk = config.disks.iter().find(|disk| disk.name() == wanted || disk.uuid == *wanted);
    disk.cloned().ok_or_else(|| {
        Error::Refused(format!(
            "no mount of {name} has the disk {wanted:?}; see `drover disks {name}`"
        ))
    })
}

/// What an operator must know about the claims whose data is on `disk`.
fn claims_on(fleet: &Fleet, name: &str, disk: &ChosenDisk) -> Result<String, Error> {
    let node = fleet.node(name)?;
    let config = fleet.config(node.goal.want.unwrap_or(node.record.state.have).config);
    let mount = config.mounts.iter().find(|it| it.path == disk.mount);
    let folder = mount.map(|it| it.path_of(disk));
    // An older agent's shared folder has its path for a key.
    let is_on_it = |key: &str| {
        Path::new(key).starts_with(&disk.uuid)
            || folder.as_ref().is_some_and(|it| Path::new(key).starts_with(it))
    };
    let past = node.record.claims.iter().filter(|(key, _)| is_on_it(key));
    let past = past.map(|(_, claim)| &**claim).collect::<Vec<_>>().join(", ");
    let bound = fleet.volumes_of(name).map(|all| {
        let claims = all.iter().filter_map(|volume| match &volume.phase {
            Phase::Bound(claim) if is_on_it(&volume.key) => Some(&**claim),
            _ => None,
        });
        claims.collect::<Vec<_>>().join(", ")
    });
    Ok(match (bound.as_deref(), &*past) {
        (Ok(""), "") => "it held no claim".into(),
        (Ok(""), past) => format!("its last claim, {past}, is gone"),
        (Ok(bound), _) => format!(
            "it held the claim {bound}, whose data stays on the old disk; delete that claim and its pod"
        ),
        (Err(_), "") => "no claim on it is known".into(),
        (Err(_), past) => format!("its last known claim is {past}"),
    })
}

fn volume_row(fleet: &Fleet, volume: &str) -> Result<Row, Error> {
    let mut rows = fleet.nodes.keys().filter_map(|name| fleet.volume_rows(name).ok()).flatten();
    rows.find(|row| row.view.name == volume).ok_or_else(|| {
        Error::Refused(format!("there is no volume named {volume:?}; see `drover volumes`"))
    })
}
