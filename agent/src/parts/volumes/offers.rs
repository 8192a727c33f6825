//! Finds the folders that this node can offer, and what each holds.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use drover_proto::durable;
use drover_proto::text::error_chain;
use drover_proto::v1::{OfferedVolume, StorageReport};
use drover_spec::{MAX_VOLUMES, MountPoint, NodeConfig, VolumeKind};
use futures::future::join_all;

use super::claims;
use super::place::{Place, Uuids};
use crate::sys::bare_folder::{self, Beneath};
use crate::sys::mount_table::Table;
use crate::sys::{device, luks};

const LOST_AND_FOUND: &str = "lost+found";
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Offers {
    /// The paths that are being looked at. One whose server or disk hangs stays here, and holds one thread.
    pending: Arc<Mutex<HashSet<String>>>,
    uuids: Uuids,
    /// The mounts whose bare folders this process has sealed.
    guarded: Mutex<HashSet<String>>,
}

impl Offers {
    pub async fn report(&self, config: &NodeConfig) -> Option<StorageReport> {
        let keys = luks::keys();
        if !config.publishes() && keys.is_empty() {
            return None;
        }
        let table = Table::read().ok()?;
        let points = config.mount_points();
        let folders = places(config, &table).into_iter().take(MAX_VOLUMES);
        let looks =
            folders.map(|it| tokio::time::timeout(PATIENCE, self.look(it, &points, &table)));
        let volumes = join_all(looks).await.into_iter().flatten().flatten().collect();
        Some(StorageReport {
            config: config.digest().to_string(),
            volumes,
            keys,
            ..Default::default()
        })
    }

    async fn look(
        &self,
        (path, sharers): Folder,
        points: &[MountPoint],
        table: &Table,
    ) -> Option<OfferedVolume> {
        let pending = self.pending.clone();
        let place = Place::of(path.as_ref(), table)?;
        pending.lock().unwrap_or_else(PoisonError::into_inner).insert(path.clone()).then_some(())?;
        let root = place.holder.point.clone();
        let task = tokio::task::spawn_blocking(move || {
            let offer = measure(&path, sharers);
            let made = made_at(&root);
            pending.lock().unwrap_or_else(PoisonError::into_inner).remove(&path);
            offer.ok().map(|it| (it, made))
        });
        let (offer, made) = task.await.ok()??;
        let key = self.uuids.key(&place, made, points, table).await?;
        let aliases = place.aliases(offer.path.as_ref(), table);
        if table.has(&offer.path)
            && self
                .guarded
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(offer.path.clone())
        {
            // While such a mount is missing, its pod would write to the root disk.
            let sealed = Beneath::of(offer.path.as_ref())
                .and_then(|it| it.seal_if_bare(offer.path.as_ref()));
            sealed.unwrap_or_else(|error| log::warn!("{}", error_chain(&error)));
        }
        Some(OfferedVolume {
            claim: claims::of(&key),
            key,
            aliases,
            is_remote: place.is_remote(),
            ..offer
        })
    }

    /// Gives back the bare folders of mounts that are no longer discovered.
    pub fn release(&self, from: &NodeConfig, to: &NodeConfig) {
        self.guarded.lock().unwrap_or_else(PoisonError::into_inner).clear();
        let gone = from.volumes.iter().filter(|old| {
            old.kind == VolumeKind::Discover && to.volumes.iter().all(|it| it.path != old.path)
        });
        let is_guarded = |path: &Path| {
            to.mount_points()
                .iter()
                .any(|it| bare_folder::is_guarded(it) && path == Path::new(&it.path))
        };
        for folder in
            gone.flat_map(|it| durable::children(it.path.as_ref())).filter(|it| !is_guarded(it))
        {
            Beneath::of(&folder).iter().for_each(|it| bare_folder::unseal(&it.path));
        }
    }
}

/// A volume's path, and how many volumes share its filesystem.
pub type Folder = (String, u32);

pub fn made_at(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.created().ok()
}

pub fn places(config: &NodeConfig, table: &Table) -> Vec<Folder> {
    let points = config.mount_points();
    let is_sound = |path: &str| {
        let mut under = points.iter().filter(|point| Path::new(path).starts_with(&point.path));
        under.all(|point| match (table.at(&point.path), &point.disk) {
            (Some(entry), Some(disk)) => device::size_under(entry, disk) > 0,
            (entry, _) => entry.is_some(),
        })
    };
    let mut places: Vec<Folder> =
        points.iter().filter(|point| point.published).map(|it| (it.path.clone(), 1)).collect();
    for set in &config.volumes {
        match set.kind {
            VolumeKind::Share { count } => {
                places.extend(set.shared_folders().map(|it| (it, count)))
            }
            VolumeKind::Discover => places.extend(
                (table.0.iter().filter(|entry| entry.point.parent() == Some(Path::new(&set.path))))
                    .filter_map(|entry| Some((entry.point.to_str()?.to_owned(), 1))),
            ),
        }
    }
    places.retain(|(path, _)| is_sound(path));
    places.sort();
    places.dedup();
    places
}

pub fn measure(path: &str, sharers: u32) -> io::Result<OfferedVolume> {
    if fs::canonicalize(path)? != Path::new(path) {
        return Err(io::Error::other("a link leads elsewhere"));
    }
    let filesystem = nix::sys::statvfs::statvfs(path)?;
    let bytes = filesystem.blocks().saturating_mul(filesystem.fragment_size()) / u64::from(sharers);
    // In whole MiB, since the size of a ZFS or btrfs filesystem never rests.
    let capacity_bytes = bytes >> 20 << 20;
    let holds_files = entries(Path::new(path))?.next().transpose()?.is_some();
    Ok(OfferedVolume { path: path.to_owned(), capacity_bytes, holds_files, ..Default::default() })
}

/// With what is in `lost+found`, but not that folder itself.
pub fn entries(folder: &Path) -> io::Result<impl Iterator<Item = io::Result<PathBuf>>> {
    let found = folder.join(LOST_AND_FOUND);
    // A pod may have put a link there.
    let is_folder = found.symlink_metadata().is_ok_and(|it| it.is_dir());
    let inside = is_folder.then(|| fs::read_dir(&found)).transpose()?;
    let all = fs::read_dir(folder)?.chain(inside.into_iter().flatten());
    let paths = all.map(|entry| entry.map(|entry| entry.path()));
    Ok(paths.filter(move |path| !(is_folder && path.as_ref().is_ok_and(|path| *path == found))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_named_lost_and_found_is_a_file_and_is_not_followed() {
        let [volume, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (listed, found) = (
            || entries(volume.path()).unwrap().map(Result::unwrap).collect::<Vec<_>>(),
            volume.path().join(LOST_AND_FOUND),
        );
        fs::create_dir(&found).unwrap();
        assert!(listed().is_empty());
        fs::remove_dir(&found).unwrap();
        fs::write(elsewhere.path().join("precious"), "").unwrap();
        std::os::unix::fs::symlink(elsewhere.path(), &found).unwrap();
        assert_eq!(listed(), [found]);
    }
}
