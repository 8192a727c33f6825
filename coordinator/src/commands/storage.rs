//! An operator's commands on disks and volumes. The node's agent has the last word on each.

use std::path::Path;

use drover_engine::operation::{Recycle, Wipe, Work};
use drover_proto::v1;
use drover_spec::{ChosenDisk, DiskRole, RaidLevel};

use crate::error::Error;
use crate::kubernetes::volumes::Phase;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::term::Coordinator;
use crate::term::disks::{chosen_disk, coming_config};

impl Coordinator {
    pub async fn replace_disk(
        &self,
        actor: &str,
        request: v1::DiskRequest,
    ) -> Result<String, Error> {
        let name = &request.node;
        self.check_replace(&request).await?;
        let mut fleet = self.fleet.lock().await;
        let disk = chosen_disk(&fleet, &request)?;
        let config = coming_config(&fleet, name)?;
        let mut record = fleet.node(name)?.record().clone();
        record.disks.retire(&disk.uuid);
        let effect = match (&disk.role, config.array_of(&disk)) {
            (DiskRole::PhysicalVolume, _) => {
                "it leaves the group once no logical volume is on it".into()
            }
            (DiskRole::Member { .. }, Some(array))
                if array.role.level() == Some(RaidLevel::Mirror) =>
            {
                "its array goes on without it".into()
            }
            (_, Some(array)) => {
                config
                    .members_of(array)
                    .chain([array])
                    .for_each(|it| record.disks.retire(&it.uuid));
                let claim = claims_on(&fleet, name, array)?;
                format!(
                    "the whole array is retired, and `drover disk wipe` frees its good disks; {claim}"
                )
            }
            (_, None) => claims_on(&fleet, name, &disk)?,
        };
        let message =
            format!("retired the disk {} of {} on {name}: {effect}", disk.name(), disk.mount);
        let mut batch = Batch::default();
        batch.note(actor, "", &message);
        batch.nodes.push((name.clone(), Some(record)));
        fleet.commit(batch).await?;
        drop(fleet);
        self.await_goal(name).await;
        let fleet = self.fleet.lock().await;
        let has = fleet.config(fleet.node(name)?.record().state.have.config);
        let waits = has.disks.iter().any(|it| it.uuid == disk.uuid && !it.retired);
        let waits =
            if waits { " The node has not let go of it yet; see `drover nodes`." } else { "" };
        Ok(format!("{message}.{waits} The next `drover apply` picks a new disk."))
    }

    pub async fn wipe_disk(&self, actor: &str, request: v1::DiskRequest) -> Result<String, Error> {
        let name = &request.node;
        self.check_wipe(&request).await?;
        let fleet = self.fleet.lock().await;
        let mut batch = Batch::default();
        batch.note(actor, name, &format!("is asked to wipe the disk {}", request.disk));
        let wipe = Wipe { node: name.clone(), disk: request.disk.clone(), has_begun: false };
        let message = self.run_operation(fleet, batch, actor, Work::Wipe(wipe)).await?;
        self.await_goal(name).await;
        Ok(message)
    }

    pub async fn list_volumes(&self, node: &str) -> Result<v1::VolumeList, Error> {
        let fleet = self.fleet.read().await;
        let mut list = v1::VolumeList::default();
        for name in fleet.one_or_all(node)? {
            let rows = fleet.volume_rows(&name).map_err(Error::Refused)?;
            list.volumes.extend(rows.into_iter().map(|row| row.view));
        }
        Ok(list)
    }

    pub async fn recycle_volume(&self, actor: &str, volume: &str) -> Result<String, Error> {
        let fleet = self.fleet.lock().await;
        let row = fleet.recyclable(volume)?;
        let v1::Volume { node, path, claim, .. } = &row.view;
        let mut batch = Batch::default();
        batch.note(actor, node, &format!("is asked to delete the files of {claim} in {path}"));
        let work = Work::Recycle(Recycle::new(node, volume, path, &row.key));
        let message = self.run_operation(fleet, batch, actor, work).await?;
        self.settle(|fleet| fleet.has_volume(node, volume) == Some(true)).await;
        Ok(message)
    }

    async fn await_goal(&self, name: &str) {
        self.settle(|fleet| {
            fleet.nodes().get(name).is_none_or(|node| {
                let state = &node.record().state;
                let behind = node.goal().want.is_some_and(|want| want.config != state.have.config);
                !node.is_connected() || !(behind || state.job().is_some())
            })
        })
        .await;
    }
}

/// What an operator must know about the claims whose data is on `disk`.
fn claims_on(fleet: &Fleet, name: &str, disk: &ChosenDisk) -> Result<String, Error> {
    let node = fleet.node(name)?;
    let config = coming_config(fleet, name)?;
    let mount = config.mounts.iter().find(|it| it.path == disk.mount);
    let folder = mount.map(|it| it.path_of(disk));
    // An older agent's shared folder has its path for a key.
    let is_on_it = |key: &str| {
        Path::new(key).starts_with(&disk.uuid)
            || folder.as_ref().is_some_and(|it| Path::new(key).starts_with(it))
    };
    let past = node.record().claims.iter().filter(|(key, _)| is_on_it(key));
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
