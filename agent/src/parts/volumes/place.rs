//! What a path really is: a filesystem, and a folder in it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use drover_spec::{Digest, MountPoint};
use tokio::process::Command;

use crate::sys::mount_table::{Entry, Table};
use crate::sys::program;
use crate::sys::reading::value;

const MAX_ALIASES: usize = 16;
const REMOTE: [&str; 13] = [
    "nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "gpfs", "beegfs", "9p", "virtiofs", "gfs2",
    "ocfs2", "fuse",
];
/// What is mounted here is a container's view, or a program's passing one.
const VIEWS: [&str; 4] = ["/run", "/proc", "/snap", "/tmp"];

pub struct Place<'a> {
    pub holder: &'a Entry,
    pub folder: PathBuf,
}

impl<'a> Place<'a> {
    pub fn of(path: &Path, table: &'a Table) -> Option<Place<'a>> {
        table.holder(path).map(|(holder, folder)| Place { holder, folder })
    }

    pub fn is_remote(&self) -> bool {
        REMOTE.contains(&self.holder.kind.split('.').next().unwrap_or_default())
    }

    /// The other paths that show this folder, or a folder in it.
    pub fn aliases(&self, path: &Path, table: &Table) -> Vec<String> {
        let is_view =
            |it: &Entry| it.is_a_pods() || VIEWS.iter().any(|view| it.point.starts_with(view));
        let shown = |it: &Entry| match self.folder.strip_prefix(&it.root) {
            // Unless something else is mounted over it.
            Ok(rest) => Some(it.point.iter().chain(rest).collect::<PathBuf>())
                .filter(|at| table.holder(at).is_some_and(|top| top.0 == it)),
            Err(_) => it.root.starts_with(&self.folder).then(|| it.point.clone()),
        };
        let same = table.0.iter().filter(|it| it.device == self.holder.device && !is_view(it));
        let others = same.filter_map(shown).filter(|it| it != path).take(MAX_ALIASES);
        others.map(|it| it.to_string_lossy().into_owned()).collect()
    }
}

/// The UUIDs of filesystems, by their device and the time when their root was made.
#[derive(Default)]
pub struct Uuids(Mutex<HashMap<(String, Option<SystemTime>), String>>);

impl Uuids {
    /// It stays the same across boots and paths. `None` if the disk does not answer.
    pub async fn key(
        &self,
        place: &Place<'_>,
        made: Option<SystemTime>,
        points: &[MountPoint],
        table: &Table,
    ) -> Option<String> {
        let Entry { device, source, kind, .. } = place.holder;
        let chosen = points.iter().find(|it| {
            it.disk.is_some() && table.at(&it.path).is_some_and(|it| it.device == *device)
        });
        let filesystem = match (chosen.and_then(|it| it.disk.as_ref()), device_file(place.holder)) {
            (Some(disk), _) => disk.uuid.clone(),
            (None, Some(file)) => self.probe(&file, (device.clone(), made)).await?,
            (None, None) => {
                let first = table.0.iter().find(|it| it.device == *device)?;
                // Only these have no name of their own.
                let at =
                    if ["tmpfs", "overlay"].contains(&&**kind) { &first.point } else { source };
                format!("{kind}@{}", Digest::of(at.as_os_str().as_encoded_bytes()).short())
            }
        };
        Some(format!("{filesystem}{}", place.folder.to_string_lossy().trim_end_matches('/')))
    }

    async fn probe(&self, file: &Path, id: (String, Option<SystemTime>)) -> Option<String> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(uuid) = known().get(&id) {
            return Some(uuid.clone());
        }
        let mut blkid = Command::new("blkid");
        let said = program::stdout(
            blkid.args(["--probe", "--output", "value", "--match-tag", "UUID"]).arg(file),
        )
        .await
        .ok()?;
        let uuid = Some(said.trim().to_owned()).filter(|it| !it.is_empty() && !it.contains('/'))?;
        known().retain(|other, _| other.0 != id.0);
        Some(known().entry(id).or_insert(uuid).clone())
    }
}

/// The root may be listed as `/dev/root`, and btrfs with a number that is made up.
fn device_file(entry: &Entry) -> Option<PathBuf> {
    let events = value(format!("/sys/dev/block/{}/uevent", entry.device));
    let by_number = events
        .lines()
        .find_map(|it| it.strip_prefix("DEVNAME="))
        .map(|it| Path::new("/dev").join(it));
    by_number
        .into_iter()
        .chain([entry.source.clone()])
        .find(|it| it.starts_with("/dev") && it.exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bind_and_a_folder_in_its_source_know_of_each_other() {
        let table = Table::parse(
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:1 /srv/x /mnt/a rw - ext4 /dev/sda1 rw\n\
             3 1 8:1 /srv/x /var/lib/kubelet/pods/u/volumes/kubernetes.io~local-volume/v rw - ext4 /dev/sda1 rw\n\
             4 1 0:9 / /mnt/n rw shared:1 - nfs4 nas:/x rw\n",
        );
        let aliases =
            |path: &str| Place::of(path.as_ref(), &table).unwrap().aliases(path.as_ref(), &table);
        assert_eq!(aliases("/mnt/a"), ["/srv/x"]);
        assert_eq!(aliases("/srv/x/s/vol1"), ["/mnt/a/s/vol1"]);
        assert_eq!(aliases("/srv"), ["/mnt/a"]);
        assert!(
            aliases("/srv/y").is_empty()
                && Place::of("/mnt/n/vol1".as_ref(), &table).unwrap().is_remote()
        );
    }
}
