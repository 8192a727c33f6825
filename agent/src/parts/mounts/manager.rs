//! Mounts and unmounts, and has systemd do the same at boot.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_spec::{MountPoint, NodeConfig};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::compare::{self, is_among, is_tmpfs, may_hold_files, must_unmount, rests_on};
use super::grow::Growth;
use super::{files, relocate, required, unit};
use crate::host::{Repair, Repairs, Transition};
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::reading::has_udev;
use crate::sys::systemd::syntax::mount_unit_name;
use crate::sys::systemd::{Action, Systemd};
use crate::sys::writable::unusable_folder;
use crate::sys::{bare_folder, disk_identity};

const RESTORE_PATIENCE: Duration = Duration::from_secs(10);
const UNMOUNT_TRIES: u32 = 5;
const UNMOUNT_PAUSE: Duration = Duration::from_secs(1);

pub struct MountManager {
    pub(super) systemd: Systemd,
    growth: Growth,
}

impl MountManager {
    pub fn new(systemd: Systemd) -> MountManager {
        MountManager { systemd, growth: Growth::default() }
    }

    pub async fn apply(&self, change: &Transition) -> Result<(), HostError> {
        let from = change.confirmed.mount_points();
        let to = change.candidate.mount_points();
        let at =
            |points: &[MountPoint], path: &str| points.iter().find(|it| it.path == path).cloned();
        let mut moved = change.confirmed.moved_folders(&change.candidate);
        // A commit that a power cut interrupted may have got that far.
        moved.retain(|it| !(change.rebooted && files::boots_with(it, at(&to, it).as_ref())));
        let mut copied = change.confirmed.copied_folders(&change.candidate);
        copied.retain(|folder| moved.contains(folder));
        if !moved.is_empty() {
            relocate::quiesce(&self.systemd, &moved).await?;
        }
        for folder in &copied {
            relocate::hold(folder).await?;
        }
        let is_done = |it: &MountPoint| it.is_runtime_folder() && !moved.contains(&&*it.path);
        let [from, to] = [from, to].map(|mut points| {
            points.retain(|point| !(change.rebooted && is_done(point)));
            points
        });
        self.switch(&from, &to).await?;
        for folder in &copied {
            let is_retired = |old: &MountPoint| {
                let uuid = old.disk.as_ref().map(|disk| &disk.uuid);
                change.candidate.disks.iter().any(|disk| disk.retired && Some(&disk.uuid) == uuid)
            };
            match relocate::copy(folder, may_hold_files(&change.candidate, folder)).await {
                // A dying disk must not be able to prevent its own replacement.
                Err(error) if change.confirmed.mounts_behind(folder).iter().any(is_retired) => {
                    log::error!(
                        "{folder} goes on with the files that it had before that disk: {error}"
                    );
                }
                copied => copied?,
            }
        }
        if !moved.is_empty() {
            relocate::release().await?;
            relocate::start_services(&self.systemd, !change.restart || change.rebooted).await?;
        }
        Ok(())
    }

    /// Candidate units are written only once the old mounts are gone, so their presence tells a
    /// revert which mounts are the candidate's.
    async fn switch(&self, from: &[MountPoint], to: &[MountPoint]) -> Result<(), HostError> {
        let (going, staying): (Vec<_>, Vec<_>) =
            from.iter().partition(|old| must_unmount(old, from, to));
        if required::loosen(&Vec::from_iter(from), &staying)? {
            self.systemd.reload().await?;
        }
        for old in going.iter().rev() {
            self.unmount(&old.path).await?;
        }
        let fresh: Vec<_> = to.iter().filter(|point| !is_among(point, from)).collect();
        let mut units = Vec::new();
        for point in &fresh {
            units.extend(files::write_candidate(point)?);
        }
        let is_needed = |old: &MountPoint| {
            to.iter().any(|new| rests_on(new, old)) && to.iter().all(|new| new.path != old.path)
        };
        let hidden: Vec<_> = going.iter().filter(|old| is_needed(old)).collect();
        hidden.iter().try_for_each(|old| files::hide(old))?;
        if !hidden.is_empty() {
            self.systemd.reload().await?;
        } else if !units.is_empty() {
            self.systemd.load(&units).await?;
        }
        self.remount(fresh).await?;
        // A disk that died long ago is no fault of this change.
        let touched = to.iter().filter(|it| !is_among(it, from) || must_unmount(it, from, to));
        // The check could not see into a filesystem that was not mounted yet.
        let vet = |point: &MountPoint| match from.iter().any(|old| old.path == point.path) {
            true => None,
            false => {
                unusable_folder(Path::new(&point.path)).or_else(|| compare::hidden_file(point))
            }
        };
        self.mount_all(touched.collect(), vet).await
    }

    pub async fn commit(&self, change: &Transition) -> Result<(), HostError> {
        let points = change.candidate.mount_points();
        self.settle(&points).await?;
        release_folders(&change.confirmed, &change.candidate)?;
        relocate::end()?;
        let table = Table::read()?;
        for folder in change
            .confirmed
            .copied_folders(&change.candidate)
            .into_iter()
            .filter(|it| table.has(it))
        {
            if change
                .candidate
                .mounts_behind(folder)
                .iter()
                .any(|it| it.disk.as_ref().is_some_and(|it| it.encrypted))
            {
                relocate::delete_original(folder).await?;
            }
        }
        Ok(())
    }

    pub async fn revert(&self, change: &Transition) -> Result<(), HostError> {
        let candidate = change.candidate.mount_points();
        let confirmed = change.confirmed.mount_points();
        if candidate == confirmed {
            return Ok(());
        }
        let moving = relocate::has_begun();
        if moving {
            let moved = change.confirmed.moved_folders(&change.candidate);
            let table = Table::read()?;
            // What kept the move from stopping everything would do the same to its revert.
            let has_switched = |folder: &&str| {
                change.candidate.mounts_behind(folder).iter().any(files::is_candidate)
                    || change.confirmed.mounts_behind(folder).iter().any(|it| !table.has(&it.path))
            };
            if moved.iter().any(has_switched) {
                relocate::quiesce(&self.systemd, &moved).await?;
            }
            relocate::release().await?;
        }
        let begun = candidate.iter().chain(&confirmed).any(files::is_candidate);
        for point in
            candidate.iter().rev().filter(|it| begun && must_unmount(it, &candidate, &confirmed))
        {
            self.unmount(&point.path).await?;
        }
        let settled = files::settle(&confirmed)?;
        if settled.removed || !settled.rewritten.is_empty() {
            self.systemd.reload().await?;
        }
        release_folders(&change.candidate, &change.confirmed)?;
        let taken_down = confirmed.iter().filter(|it| must_unmount(it, &confirmed, &candidate));
        let restore = async {
            let changed = confirmed.iter().filter(|it| begun && !is_among(it, &candidate));
            self.remount(changed.collect()).await?;
            self.mount_all(taken_down.collect(), |_| None).await
        };
        // The drift repair keeps trying and says why. A revert that never ends would bar even the fix.
        if !matches!(timeout(RESTORE_PATIENCE, restore).await, Ok(Ok(()))) {
            log::error!("not every mount is back after the revert");
        }
        // Only now, since binding the kubelet to a mount that is down would stop it.
        self.settle(&confirmed).await?;
        if moving && let Err(error) = relocate::start_services(&self.systemd, true).await {
            log::error!("{error}");
        }
        Ok(relocate::end()?)
    }

    pub async fn repair(
        &self,
        config: &NodeConfig,
        repairs: &mut Repairs,
    ) -> Result<(), HostError> {
        let points = config.mount_points();
        if points.is_empty() && !required::is_holding_down() {
            return Ok(());
        }
        repairs.note_rewritten(self.settle(&points).await?);
        required::note_missing(&points, &Table::read()?)?;
        for mounted in self.mount_missing(points.iter().collect(), absent_disk).await? {
            let noted = mounted.map(|deed| repairs.done.push(Repair::Other(deed)));
            repairs.note_error(noted);
        }
        let table = Table::read()?;
        if required::has_let_go(&self.systemd, &points, &table).await? {
            relocate::start_services(&self.systemd, true).await?;
            repairs.done.push(Repair::Other(
                "started the kubelet, which no missing mount holds down any more".into(),
            ));
        }
        for grown in join_all(points.iter().map(|point| self.growth.follow(point, &table))).await {
            let noted = grown.map(|deed| repairs.done.extend(deed.map(Repair::Other)));
            repairs.note_error(noted);
        }
        Ok(())
    }

    /// Makes `points` what the machine boots with, and says what had to be written for that.
    async fn settle(&self, points: &[MountPoint]) -> Result<Vec<PathBuf>, HostError> {
        let settled = files::settle(points)?;
        if required::settle(points)? || settled.removed || !settled.rewritten.is_empty() {
            self.systemd.reload().await?;
        }
        // A new mirror was mounted before it had this unit.
        for point in points {
            if let Some((follower, _)) = unit::follow_mirror(point)
                && Table::read()?.has(&point.path)
                && self.systemd.unit(&follower).await?.is_none_or(|it| it.active_state != "active")
            {
                self.systemd.run(Action::Start, &follower).await?;
            }
        }
        Ok(settled.rewritten)
    }

    /// Gives new options to those that are still mounted, which keeps a tmpfs's files.
    async fn remount(&self, points: Vec<&MountPoint>) -> Result<(), HostError> {
        let table = Table::read()?;
        for point in points.iter().filter(|point| table.has(&point.path) && is_tmpfs(point)) {
            self.systemd.run(Action::Reload, &mount_unit_name(&point.path)).await?;
        }
        Ok(())
    }

    async fn mount_all(
        &self,
        points: Vec<&MountPoint>,
        vet: impl Fn(&MountPoint) -> Option<String>,
    ) -> Result<(), HostError> {
        self.mount_missing(points, vet).await?.into_iter().try_for_each(|mounted| mounted.map(drop))
    }

    /// Tries them all, so that one missing disk does not keep the others unmounted. `vet` may give
    /// a reason not to try one.
    async fn mount_missing(
        &self,
        mut waiting: Vec<&MountPoint>,
        vet: impl Fn(&MountPoint) -> Option<String>,
    ) -> Result<Vec<Result<String, HostError>>, HostError> {
        let mut outcomes = Vec::new();
        while !waiting.is_empty() {
            let table = Table::read()?;
            waiting.retain(|point| !table.has(&point.path));
            let is_below = |point: &&MountPoint| {
                waiting
                    .iter()
                    .any(|it| it.path != point.path && Path::new(&point.path).starts_with(&it.path))
            };
            let (later, now): (Vec<_>, Vec<_>) = waiting.iter().copied().partition(is_below);
            outcomes.extend(join_all(now.iter().map(|point| self.mount(point, vet(point)))).await);
            waiting = later;
        }
        Ok(outcomes)
    }

    async fn mount(
        &self,
        point: &MountPoint,
        objection: Option<String>,
    ) -> Result<String, HostError> {
        let path = &point.path;
        let mounted = async {
            if let Some(objection) = objection {
                return Err(HostError::Refused(objection));
            } else if !files::is_candidate(point)
                && let Some(doubt) = disk_identity::doubt(point).await
            {
                return Err(HostError::InDoubt { path: path.clone(), doubt });
            }
            bare_folder::make_room(Path::new(path))?;
            if bare_folder::is_guarded(point) {
                bare_folder::seal(Path::new(path))?;
            }
            self.systemd.run(Action::Start, &mount_unit_name(path)).await
        };
        match (mounted.await, &point.disk) {
            (Ok(()), _) => Ok(format!("mounted {path} again")),
            (Err(error @ HostError::InDoubt { .. }), _) => Err(error),
            // A mirror may only be waiting for a late disk, and `disk replace` of the array would give its data up.
            (Err(cause), Some(disk))
                if disk.role.level().is_some() && !files::is_candidate(point) =>
            {
                Err(HostError::ArrayDown { path: path.clone(), cause: cause.into() })
            }
            (Err(cause), Some(disk)) if !files::is_candidate(point) => Err(HostError::DiskLost {
                disk: disk.name().into(),
                path: path.clone(),
                cause: cause.into(),
            }),
            (Err(error), _) => Err(error),
        }
    }

    /// Neither forced nor lazy: either would let a writer lose data.
    async fn unmount(&self, path: &str) -> Result<(), HostError> {
        for _ in 0..UNMOUNT_TRIES {
            if !Table::read()?.has(path) {
                return Ok(());
            }
            match self.systemd.run(Action::Stop, &mount_unit_name(path)).await {
                Err(HostError::Job { .. }) => sleep(UNMOUNT_PAUSE).await,
                stopped => stopped?,
            }
        }
        if Table::read()?.has(path) {
            Err(HostError::Busy { path: path.to_owned() })
        } else {
            Ok(())
        }
    }
}

/// systemd would wait a minute and a half for it.
fn absent_disk(point: &MountPoint) -> Option<String> {
    let disk = point.disk.as_ref().filter(|_| has_udev())?;
    let link = unit::device_path(&format!("UUID={}", disk.uuid), true);
    (!Path::new(&link).exists()).then(|| format!("there is no {link}"))
}

/// Gives back the bare folders that `to` has no use for. One whose disk awaits a replacement stays sealed.
fn release_folders(from: &NodeConfig, to: &NodeConfig) -> Result<(), HostError> {
    let table = Table::read()?;
    let points = to.mount_points();
    let guarded = |config: &NodeConfig| -> Vec<String> {
        let points =
            config.mount_points().into_iter().filter(bare_folder::is_guarded).map(|it| it.path);
        let single = config.mounts.iter().filter(|it| it.disk_request().is_some_and(|it| !it.each));
        points.chain(single.map(|mount| mount.path.clone())).collect()
    };
    let kept = guarded(to);
    for path in guarded(from).iter().filter(|path| !kept.contains(path) && !table.has(path)) {
        bare_folder::unseal(Path::new(path));
        let was_named_by_drover = !from.mounts.iter().any(|mount| mount.path == *path);
        if was_named_by_drover && !points.iter().any(|point| point.path == *path) {
            // Without its folder, a volume that is still bound cannot reach the root disk. It fails
            // for a folder with files, which must stay.
            drop(fs::remove_dir(path));
        }
    }
    Ok(())
}
