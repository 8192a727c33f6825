//! The folders that this node offers as PersistentVolumes. The coordinator publishes them.

pub mod claims;
pub mod offers;
mod place;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_proto::durable::FileError;
use drover_proto::v1::{CheckResult, OfferedVolume};
use drover_spec::{MAX_VOLUMES, MountSource, NodeConfig};

pub use self::offers::Offers;
use self::offers::{entries, measure, places};
use self::place::{Place, Uuids};
use super::part::{Applied, Check, Layer, Part};
use crate::host::Transition;
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::selinux;
use crate::sys::writable::unusable_folder;

pub struct Volumes(pub Arc<Offers>);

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
        prepare(&change.confirmed, &change.candidate).await
    }

    async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        self.0.release(&change.confirmed, &change.candidate);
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

/// Never done as a repair: a shared folder that is gone means that its filesystem is.
async fn prepare(confirmed: &NodeConfig, candidate: &NodeConfig) -> Result<(), HostError> {
    let before = confirmed.mount_points();
    let table = Table::read()?;
    let fresh: Vec<_> =
        candidate.mount_points().into_iter().filter(|point| !before.contains(point)).collect();
    for point in fresh.iter().filter(|point| point.published) {
        let takes_labels = !matches!(point.source, MountSource::Nfs { .. })
            && table.at(&point.path).is_some_and(|entry| !entry.read_only);
        if takes_labels && !point.options.iter().any(|it| it.starts_with("context=")) {
            selinux::label_for_containers(&point.path).await?;
        }
    }
    let is_new = |set: &&drover_spec::VolumeSet| {
        !confirmed.volumes.contains(set)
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
