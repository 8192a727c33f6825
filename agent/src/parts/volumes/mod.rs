//! The folders that this node offers as PersistentVolumes. The coordinator publishes them.

pub mod claims;
pub mod offers;
mod place;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use drover_proto::durable::FileError;
use drover_proto::v1::{CheckResult, OfferedVolume};
use drover_spec::{MAX_VOLUMES, MountPoint, MountSource, NodeConfig, VolumeSet};
use tokio::sync::Mutex;

pub use self::offers::Offers;
use self::offers::{entries, made_at, measure, places};
use self::place::{Place, Uuids};
use super::part::{Applied, Check, Layer, Part};
use crate::host::{Repairs, Transition};
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::selinux;
use crate::sys::writable::unusable_folder;

pub struct Volumes {
    offers: Arc<Offers>,
    /// The ephemeral mounts whose folders are in place, each with the time when its filesystem was made.
    furnished: Mutex<HashMap<String, Option<SystemTime>>>,
}

impl Volumes {
    pub fn new(offers: Arc<Offers>) -> Volumes {
        Volumes { offers, furnished: Mutex::default() }
    }
}

#[async_trait]
impl Part for Volumes {
    fn layer(&self) -> Layer {
        Layer::Machine
    }

    fn rests_on_previous(&self) -> bool {
        true
    }

    async fn check(&self, check: &mut Check<'_>) -> Result<(), HostError> {
        check_folders(check.confirmed, &check.with_disks, &mut check.result);
        Ok(())
    }

    async fn apply(&self, change: &Transition, _: &mut Applied) -> Result<(), HostError> {
        let Transition { confirmed, candidate, .. } = change;
        let before = confirmed.mount_points();
        let mut fresh = candidate.mount_points();
        fresh.retain(|point| !before.contains(point));
        prepare(candidate, &fresh, &confirmed.volumes).await
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        self.offers.release(&change.confirmed, &change.candidate);
        Ok(())
    }

    /// Only for ephemeral mounts: elsewhere a shared folder that is gone means that its filesystem is.
    async fn repair(&self, confirmed: &NodeConfig, _: &mut Repairs) -> Result<(), HostError> {
        let mut furnished = self.furnished.lock().await;
        for point in confirmed.mount_points() {
            if point.disk.as_ref().is_some_and(|it| it.ephemeral) && Table::read()?.has(&point.path)
            {
                let (path, made) = (point.path.clone(), made_at(point.path.as_ref()));
                if furnished.get(&path) != Some(&made) {
                    prepare(confirmed, &[point], &confirmed.volumes).await?;
                    furnished.insert(path, made);
                }
            }
        }
        Ok(())
    }
}

fn check_folders(confirmed: &NodeConfig, candidate: &NodeConfig, result: &mut CheckResult) {
    for set in candidate.volumes.iter().filter(|set| !confirmed.volumes.contains(set)) {
        let mut folders = [set.path.clone()].into_iter().chain(set.shared_folders());
        let problem = folders.find_map(|folder| unusable_folder(Path::new(&folder)));
        result.problems.extend(problem.map(|it| format!("volumes in {}: {it}", set.path)));
    }
    let shared: usize = candidate.volumes.iter().map(|set| set.shared_folders().count()).sum();
    if shared + candidate.mount_points().iter().filter(|it| it.published).count() > MAX_VOLUMES {
        result.problems.push(format!("a node may have at most {MAX_VOLUMES} volumes"));
    }
}

/// Labels and makes the folders on `fresh` mounts, and those of the volumes that are not among `had`.
async fn prepare(
    candidate: &NodeConfig,
    fresh: &[MountPoint],
    had: &[VolumeSet],
) -> Result<(), HostError> {
    let table = Table::read()?;
    for point in fresh.iter().filter(|point| point.published) {
        let takes_labels = !matches!(point.source, MountSource::Nfs { .. })
            && table.at(&point.path).is_some_and(|entry| !entry.read_only);
        if takes_labels && !point.options.iter().any(|it| it.starts_with("context=")) {
            selinux::label_for_containers(&point.path).await?;
        }
    }
    let is_new = |set: &&VolumeSet| {
        !had.contains(set)
            || fresh.iter().any(|point| Path::new(&set.path).starts_with(&point.path))
    };
    for folder in candidate.volumes.iter().filter(is_new).flat_map(|set| set.shared_folders()) {
        let path = Path::new(&folder);
        unusable_folder(path).map_or(Ok(()), |problem| Err(HostError::Refused(problem)))?;
        (fs::create_dir_all(path).and_then(|()| fs::File::open(path)?.sync_all()))
            .map_err(FileError::on("make the folder", path))?;
        selinux::label_for_containers(&folder).await?;
    }
    Ok(())
}

/// Deletes a volume's files. Only `drover volume recycle` leads here.
pub async fn empty(
    config: &NodeConfig,
    OfferedVolume { path, key, .. }: &OfferedVolume,
) -> Result<(), HostError> {
    let table = Table::read()?;
    let folder = PathBuf::from(path);
    let refuse =
        |why: &str| Err(HostError::Refused(format!("{path} {why}, so nothing is deleted")));
    if !places(config, &table).iter().any(|(place, _)| place == path) || measure(path, 1).is_err() {
        return refuse("is not a volume that this node offers now");
    }
    let found = async {
        Uuids::default()
            .key(&Place::of(&folder, &table)?, None, &config.mount_points(), &table)
            .await
    };
    if found.await.as_ref() != Some(key) {
        return refuse("has another filesystem than the claim had");
    } else if table.backs_a_pod_volume(&folder) {
        return refuse("is still in use by a pod");
    } else if table.0.iter().any(|it| it.point.starts_with(&folder) && it.point != folder) {
        return refuse("has another filesystem mounted in it");
    }
    log::warn!("deleting the files in {path}, as an operator asked");
    let delete = move || {
        for entry in entries(&folder)? {
            let entry = entry?;
            if entry.symlink_metadata()?.is_dir() {
                fs::remove_dir_all(entry)?;
            } else {
                fs::remove_file(entry)?;
            }
        }
        // The next claim must not find them again after a power cut.
        Ok(nix::unistd::syncfs(fs::File::open(&folder)?)?)
    };
    let deleted = tokio::task::spawn_blocking(delete).await.map_err(HostError::Task)?;
    deleted.map_err(FileError::on("empty", Path::new(path)))?;
    Ok(claims::forget(key)?)
}
