//! Asks agents for their disks, and whether one of them is free to be wiped.

use std::sync::Arc;

use drover_proto::v1;
use drover_proto::v1::errand::Task;
use drover_spec::{ChosenDisk, MAX_DISKS, NodeConfig, RaidLevel};
use futures::StreamExt;

use super::Coordinator;
use super::errand::CONCURRENT_LOOKS;
use crate::error::Error;
use crate::state::Fleet;
use crate::state::assess::storage;

impl Coordinator {
    pub async fn list_disks(&self, node: &str) -> Result<v1::DiskList, Error> {
        let look = |name: String| async move {
            let answer = self.errand(&name, Task::ListDisks(v1::Ping {})).await;
            (name, answer)
        };
        let names = self.fleet.read().await.one_or_all(node)?;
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

    /// Retiring cannot be undone, and only the node knows which disks of a mirror have its data.
    pub async fn check_replace(&self, request: &v1::DiskRequest) -> Result<(), Error> {
        let fleet = self.fleet.read().await;
        let (disk, config) = (chosen_disk(&fleet, request)?, coming_config(&fleet, &request.node)?);
        drop(fleet);
        let is_its_mirror =
            |it: &&ChosenDisk| it.role.level() == Some(RaidLevel::Mirror) && disk.is_member_of(it);
        let Some(mirror) = config.array_of(&disk).filter(is_its_mirror) else { return Ok(()) };
        let listed = self.list_disks(&request.node).await?.disks;
        let is_other_copy = |it: &v1::DiskStatus| {
            it.has_whole_copy && it.mount == disk.mount && it.identity != disk.name()
        };
        if !listed.iter().any(is_other_copy) {
            return Err(Error::Refused(format!(
                "{} may have the only whole copy of {}; wait until the array runs and another disk is rebuilt, or give the data up with `drover disk replace {} {}`",
                disk.name(),
                disk.mount,
                request.node,
                mirror.name()
            )));
        }
        Ok(())
    }

    /// It also tells the agent which disks are others', for its own check.
    pub async fn check_wipe(&self, request: &v1::DiskRequest) -> Result<(), Error> {
        let name = &request.node;
        let uuid = self
            .list_disks(name)
            .await?
            .disks
            .into_iter()
            .find(|it| it.identity == request.disk)
            .map(|it| it.uuid);
        let fleet = self.fleet.read().await;
        if !fleet.node(name)?.has_current_agent() {
            return Err(Error::Refused(format!("{name}: {}", storage::OLD_AGENT)));
        } else if let Some(other) = uuid.and_then(|it| fleet.other_user(name, &it)) {
            return Err(Error::Refused(format!(
                "{other} mounts a filesystem with the UUID of {}, so it is not wiped",
                request.disk
            )));
        }
        // The agent knows only the disks that it has been given so far.
        if let Some(disk) = chosen_disk(&fleet, request).ok().filter(|disk| !disk.retired) {
            return Err(Error::Refused(format!(
                "{} is in use for {}; take that out of the spec, or run `drover disk replace`",
                disk.name(),
                disk.mount
            )));
        }
        Ok(())
    }
}

/// What the node should have now.
pub fn coming_config(fleet: &Fleet, name: &str) -> Result<Arc<NodeConfig>, Error> {
    let node = fleet.node(name)?;
    Ok(fleet.config(node.goal().want.unwrap_or(node.record().state.have).config))
}

pub fn chosen_disk(fleet: &Fleet, request: &v1::DiskRequest) -> Result<ChosenDisk, Error> {
    let v1::DiskRequest { node: name, disk: wanted } = request;
    let config = coming_config(fleet, name)?;
    let disk = config.disks.iter().find(|disk| disk.name() == wanted || disk.uuid == *wanted);
    disk.cloned().ok_or_else(|| {
        Error::Refused(format!(
            "no mount of {name} has the disk {wanted:?}; see `drover disks {name}`"
        ))
    })
}
