//! Looks at every disk and running array, and remembers which of them this node has made.

use std::path::{Path, PathBuf};

use drover_proto::durable::{self, PRIVATE};
use drover_proto::v1::Reservations;
use drover_spec::{Digest, DiskOrigin, NodeConfig};
use futures::future::join_all;

use super::contents::Contents;
use super::disk::Disk;
use super::others::Others;
use super::usage::{self, Use, Users};
use crate::sys::device::Device;
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::raid::{Array, State};

/// One empty file for each UUID that this node has made. A label would also be on another node's.
const MADE: &str = "/etc/drover/made";

/// It opens each disk exclusively for a moment, so nothing of Drover's may format or mount meanwhile.
pub async fn survey(told: &Reservations) -> Result<Vec<Disk>, HostError> {
    let users = Users::find().await?;
    let devices = Device::all();
    let others = Others::new(told, &devices, &Table::read()?);
    let look = async |device: Device, array: Option<Array>| {
        let contents = Contents::of(&device).await;
        let readable = !matches!(contents, Contents::Unreadable(_));
        let reserved = others.claim_on(&device).map(Use::Reserved);
        let in_use = match users.of(&device) {
            // Its array must not hide that it is someone else's.
            held @ Some(Use::HeldBy(_)) if contents.array().is_some() => reserved.or(held),
            in_use => in_use.or(reserved),
        };
        let in_use = in_use
            .or_else(|| usage::other_path(&device, &devices))
            .or_else(|| readable.then(|| usage::claimed(&device))?);
        // An array's members answer for it.
        let doubt = others.doubt_about(&device).filter(|_| array.is_none());
        let was_made_here = was_made_here(contents.array().unwrap_or(contents.uuid()));
        Disk { device, contents, in_use, doubt, was_made_here, array, group: None }
    };
    let is_of_disks = |array: &Array| {
        array.state != State::Inactive
            && devices.iter().any(|it| array.health_of(&it.name).is_some())
    };
    let arrays = Array::all()
        .await?
        .into_iter()
        .filter(is_of_disks)
        .map(|it| (Device::of_array(&it.name), Some(it)));
    let all = devices.iter().map(|it| (it.clone(), None)).chain(arrays);
    Ok(join_all(all.map(|(device, array)| look(device, array))).await)
}

fn made(uuid: &str) -> PathBuf {
    Path::new(MADE).join(Digest::of(uuid.as_bytes()).to_string())
}

pub fn was_made_here(uuid: &str) -> bool {
    made(uuid).exists()
}

/// The repair does this too, for the disks of an earlier release.
pub fn note_as_made(config: &NodeConfig) -> Result<(), HostError> {
    for disk in config.disks.iter().filter(|it| it.origin != DiskOrigin::Foreign) {
        let array = disk.role.array().filter(|_| disk.role.has_filesystem());
        for uuid in array.into_iter().chain([&*disk.uuid]) {
            durable::write(&made(uuid), b"", PRIVATE)?;
        }
    }
    Ok(())
}
