//! Who else may have a disk, by what the coordinator has said of the cluster and the fleet.

use std::collections::HashMap;
use std::path::Path;

use drover_proto::durable::children;
use drover_proto::v1::Reservations;
use drover_spec::{Digest, Hardware};

use crate::sys::device::{Device, number_of};
use crate::sys::mount_table::Table;
use crate::sys::reading::value;

/// A shorter text turns up in a handle by chance.
const SHORTEST_MATCH: usize = 8;

pub struct Others<'a> {
    told: &'a Reservations,
    /// By `major:minor`, a PersistentVolume that leads to that device.
    volumes: HashMap<String, &'a String>,
    /// A CSI volume that is attached, and may be any of the disks.
    unplaced: Option<&'a String>,
}

/// Clouds give a disk its volume's id for a serial, or the start or the end of that.
fn is_volume(disk: &Hardware, handle: &str) -> bool {
    let plain = |text: &str| {
        text.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
    };
    let holds = |whole: &str, part: &str| part.len() >= SHORTEST_MATCH && whole.contains(part);
    let handle = plain(handle);
    let serial = plain(&disk.serial);
    let wwid = plain(&disk.wwid);
    holds(&handle, &serial) || holds(&serial, &handle) || holds(&wwid, &handle)
}

impl<'a> Others<'a> {
    pub fn new(told: &'a Reservations, devices: &[Device], table: &Table) -> Others<'a> {
        // A path that is mounted is no device, and looking at it could hang.
        let paths = told.paths.iter().filter(|(path, _)| !table.has(path));
        let volumes =
            paths.filter_map(|(path, name)| Some((number_of(Path::new(path))?, name))).collect();
        // The kubelet stages a volume in a folder that is named after its handle's digest.
        let is_placed = |handle: &&String| {
            let folder = Digest::of(handle.as_bytes()).to_string();
            devices.iter().any(|it| is_volume(&it.hardware, handle))
                || table.0.iter().any(|it| it.point.iter().any(|part| *part == *folder))
        };
        Others { told, volumes, unplaced: told.attached.iter().find(|it| !is_placed(it)) }
    }

    /// As the rest of a sentence about the disk.
    pub fn claim_on(&self, device: &Device) -> Option<String> {
        let parts = children(&device.sysfs()).filter(|it| it.join("partition").exists());
        let mut numbers = parts.chain([device.sysfs()]).map(|it| value(it.join("dev")));
        if let Some(volume) = numbers.find_map(|it| self.volumes.get(&it)) {
            Some(format!("belongs to the PersistentVolume {volume}"))
        } else if let Some(handle) =
            self.told.attached.iter().find(|it| is_volume(&device.hardware, it))
        {
            Some(format!("is the volume {handle}, which a CSI driver has attached"))
        } else if let Some(node) = self.told.shared.get(&device.unique) {
            Some(format!("is also attached to the node {node}"))
        } else {
            (!self.told.unknown.is_empty())
                .then(|| format!("may be someone else's ({})", self.told.unknown))
        }
    }

    /// Why only a selector with its `serial` or `wwid` may have it.
    pub fn doubt_about(&self, device: &Device) -> Option<String> {
        let unplaced = || {
            self.unplaced
                .map(|it| format!("may be the volume {it}, which a CSI driver has attached"))
        };
        let unseen = || {
            self.told.lacks_access.then(|| "may be a PersistentVolume's, which the coordinator has no Kubernetes access to see".into())
        };
        device.attachment().map(|it| format!("is {it}")).or_else(unplaced).or_else(unseen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clouds_disk_is_known_by_its_volumes_handle() {
        let is_it = |(serial, handle): (&str, &str)| {
            is_volume(&Hardware { serial: serial.into(), ..Hardware::default() }, handle)
        };
        let same = [
            ("vol0a1b2c3d4e5f67890", "vol-0a1b2c3d4e5f67890"),
            ("6f1c2a9e-0b7d-4c11-a", "6f1c2a9e-0b7d-4c11-a3f2-5d9e8c7b6a50"),
            ("pvc-6f1c2a9e", "projects/p/zones/z/disks/pvc-6f1c2a9e"),
        ];
        assert!(same.into_iter().all(is_it));
        assert!(
            ![("", "vol-0a1b2c3d"), ("a1", "vol-0a1b2c3d"), ("vol0a1b2c3e", "vol-0a1b2c3d")]
                .into_iter()
                .any(is_it)
        );
    }
}
