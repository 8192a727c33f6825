//! Mounts, as systemd units. Nothing here ever writes to a device or deletes what a mount holds.

mod check;
mod table;
mod unit;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_proto::durable::{self, PUBLIC};
use drover_spec::{Mount, MountSource};
use tokio::time::{sleep, timeout};

use self::table::Table;
use super::systemd::syntax::mount_unit_name;
use super::systemd::{Job, Systemd};
use super::{HostError, MARK};

const CONFIRMED: &str = "/etc/systemd/system";
const AT_BOOT: &str = "/etc/systemd/system/local-fs.target.wants";
/// The folder in `/run` that outranks `/etc/systemd/system`; `/run/systemd/system` does not.
const CANDIDATE: &str = "/run/systemd/system.control";
const RESTORE_PATIENCE: Duration = Duration::from_secs(10);
const UNMOUNT_TRIES: u32 = 5;
const UNMOUNT_PAUSE: Duration = Duration::from_secs(1);

pub struct Mounts {
    systemd: Systemd,
}

impl Mounts {
    pub fn new(systemd: Systemd) -> Mounts {
        Mounts { systemd }
    }

    /// Candidate units are written only once the old mounts are gone, so their presence tells a
    /// revert which mounts are the candidate's.
    pub async fn apply(&self, from: &[Mount], to: &[Mount]) -> Result<(), HostError> {
        if from == to {
            return Ok(());
        }
        for old in from.iter().rev().filter(|old| must_unmount(old, from, to)) {
            self.unmount(&old.path).await?;
        }
        let fresh: Vec<_> = to.iter().filter(|mount| !from.contains(mount)).collect();
        for mount in &fresh {
            write_unit(&unit_file(CANDIDATE, mount), mount)?;
        }
        if !fresh.is_empty() {
            self.systemd.reload().await?;
        }
        self.remount(fresh).await?;
        // A disk that died long ago is no fault of this change.
        let touched =
            to.iter().filter(|mount| !from.contains(mount) || must_unmount(mount, from, to));
        self.mount_missing(touched.collect()).await.map(drop)
    }

    pub async fn commit(&self, mounts: &[Mount]) -> Result<(), HostError> {
        self.settle(mounts).await.map(drop)
    }

    pub async fn revert(&self, candidate: &[Mount], confirmed: &[Mount]) -> Result<(), HostError> {
        if candidate == confirmed {
            return Ok(());
        }
        let begun = candidate.iter().any(|mount| unit_file(CANDIDATE, mount).exists());
        for mount in candidate
            .iter()
            .rev()
            .filter(|mount| begun && must_unmount(mount, candidate, confirmed))
        {
            self.unmount(&mount.path).await?;
        }
        self.settle(confirmed).await?;
        let taken_down = confirmed.iter().filter(|mount| must_unmount(mount, confirmed, candidate));
        let restore = async {
            self.remount(
                confirmed.iter().filter(|mount| begun && !candidate.contains(mount)).collect(),
            )
            .await?;
            self.mount_missing(taken_down.collect()).await
        };
        // The drift repair keeps trying and says why. A revert that never ends would bar even the fix.
        if !matches!(timeout(RESTORE_PATIENCE, restore).await, Ok(Ok(_))) {
            log::error!("not every mount is back after the revert");
        }
        Ok(())
    }

    pub async fn repair(&self, mounts: &[Mount]) -> Result<Vec<String>, HostError> {
        if mounts.is_empty() {
            return Ok(Vec::new());
        }
        let mut repairs = self.settle(mounts).await?;
        repairs.extend(self.mount_missing(mounts.iter().collect()).await?);
        Ok(repairs)
    }

    /// Leaves exactly `mounts` as the units that the machine boots with, and no candidates.
    async fn settle(&self, mounts: &[Mount]) -> Result<Vec<String>, HostError> {
        let mut rewritten = Vec::new();
        for mount in mounts {
            let file = unit_file(CONFIRMED, mount);
            if write_unit(&file, mount)? | durable::link(&unit_file(AT_BOOT, mount), &file)? {
                rewritten.push(format!("wrote {} again", file.display()));
            }
        }
        let wanted: Vec<_> = mounts.iter().map(|mount| unit_file(CONFIRMED, mount)).collect();
        let mut removed = false;
        for file in our_units(CONFIRMED).filter(|file| !wanted.contains(file)) {
            durable::remove(&Path::new(AT_BOOT).join(file.file_name().unwrap_or_default()))?;
            removed |= durable::remove(&file)?;
        }
        for file in our_units(CANDIDATE) {
            removed |= durable::remove(&file)?;
        }
        if removed || !rewritten.is_empty() {
            self.systemd.reload().await?;
        }
        Ok(rewritten)
    }

    /// Gives new options to those that are still mounted, which keeps a tmpfs's files.
    async fn remount(&self, mounts: Vec<&Mount>) -> Result<(), HostError> {
        let table = Table::read()?;
        for mount in mounts.iter().filter(|mount| table.has(&mount.path) && is_tmpfs(mount)) {
            self.systemd.run(Job::Reload, &mount_unit_name(&mount.path)).await?;
        }
        Ok(())
    }

    /// Tries them all, so that one missing disk does not keep the others unmounted.
    async fn mount_missing(&self, mounts: Vec<&Mount>) -> Result<Vec<String>, HostError> {
        let table = Table::read()?;
        let mut outcomes = Vec::new();
        for mount in mounts.iter().filter(|mount| !table.has(&mount.path)) {
            let started = self.systemd.run(Job::Start, &mount_unit_name(&mount.path)).await;
            outcomes.push(started.map(|()| format!("mounted {} again", mount.path)));
        }
        outcomes.into_iter().collect()
    }

    /// Neither forced nor lazy: either would let a writer lose data.
    async fn unmount(&self, path: &str) -> Result<(), HostError> {
        for _ in 0..UNMOUNT_TRIES {
            if !Table::read()?.has(path) {
                return Ok(());
            }
            match self.systemd.run(Job::Stop, &mount_unit_name(path)).await {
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

fn is_tmpfs(mount: &Mount) -> bool {
    matches!(mount.source, MountSource::Tmpfs { .. })
}

/// Whether `mount`, one of `from`, has to come off on the way to `to`: it goes or changes, or what
/// it sits on does. A tmpfs that stays one is remounted instead.
fn must_unmount(mount: &Mount, from: &[Mount], to: &[Mount]) -> bool {
    let stays = |one: &Mount, among: &[Mount]| {
        among.iter().any(|other| {
            other == one || (other.path == one.path && is_tmpfs(one) && is_tmpfs(other))
        })
    };
    let rests_on = |other: &Mount| {
        Path::new(&mount.path).starts_with(&other.path)
            || matches!(&mount.source, MountSource::Bind { from } if Path::new(from).starts_with(&other.path))
    };
    from.iter().any(|old| rests_on(old) && !stays(old, to))
        || to.iter().any(|new| rests_on(new) && !stays(new, from))
}

fn unit_file(folder: &str, mount: &Mount) -> PathBuf {
    Path::new(folder).join(mount_unit_name(&mount.path))
}

fn is_ours(file: &Path) -> bool {
    fs::read(file).is_ok_and(|text| text.starts_with(MARK.as_bytes()))
}

fn our_units(folder: &str) -> impl Iterator<Item = PathBuf> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|end| end == "mount") && is_ours(file))
}

fn write_unit(file: &Path, mount: &Mount) -> Result<bool, HostError> {
    if file.exists() && !is_ours(file) {
        return Err(HostError::NotOurs(file.to_owned()));
    }
    let udev = Path::new("/run/udev/control").exists();
    Ok(durable::write(file, unit::text(mount, udev).as_bytes(), PUBLIC)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tmpfs(path: &str, size: u64) -> Mount {
        Mount {
            path: path.into(),
            source: MountSource::Tmpfs { size: Some(size) },
            options: Vec::new(),
        }
    }

    #[test]
    fn only_what_changes_or_rests_on_a_change_is_unmounted() {
        let from = [tmpfs("/mnt/a/inner", 1), tmpfs("/mnt/ab", 1), tmpfs("/mnt/gone", 1)];
        let to = [tmpfs("/mnt/a", 1), tmpfs("/mnt/a/inner", 1), tmpfs("/mnt/ab", 2)];
        assert_eq!(
            from.each_ref().map(|mount| must_unmount(mount, &from, &to)),
            [true, false, true]
        );
    }
}
