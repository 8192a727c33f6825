//! Moves the kubelet's or containerd's folder to another filesystem.
//!
//! The old files are only read, so a revert or a boot finds them as they were.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_proto::durable::{self, FileError, PUBLIC};
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use super::required::{CONTAINERD_FOLDER, SERVICES};
use crate::sys::bare_folder::Beneath;
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::names::{CONTAINERD, KUBELET};
use crate::sys::program;
use crate::sys::systemd::{Action, Systemd};

/// Old filesystems stay in reach here. It exists from the start of a move until its trial has ended.
const STAGE: &str = "/run/drover/move";
const INCOMING: &str = ".drover-incoming";
/// Says that the files beside it are a copy that Drover made.
const COPY: &str = ".drover-copy";
const PREVIOUS: &str = ".drover-previous-";
const POD_GRACE: Duration = Duration::from_secs(10);
const POD_PATIENCE: Duration = Duration::from_secs(40);
const POD_POLL: Duration = Duration::from_millis(200);

pub fn has_begun() -> bool {
    Path::new(STAGE).exists()
}

pub async fn is_active(systemd: &Systemd, service: &str) -> Result<bool, HostError> {
    Ok(systemd.unit(service).await?.is_some_and(|unit| unit.active_state == "active"))
}

/// Leaves nothing running on `folders`, and nothing mounted inside them.
pub async fn quiesce(systemd: &Systemd, folders: &[&str]) -> Result<(), HostError> {
    fs::create_dir_all(STAGE).map_err(FileError::on("make the folder", Path::new(STAGE)))?;
    stop(systemd, KUBELET).await?;
    if is_active(systemd, CONTAINERD).await? {
        stop_pods().await?;
    }
    if folders.contains(&CONTAINERD_FOLDER) {
        stop(systemd, CONTAINERD).await?;
    }
    for folder in folders {
        unmount_inside(Path::new(folder)).await?;
    }
    Ok(())
}

async fn stop(systemd: &Systemd, service: &str) -> Result<(), HostError> {
    match systemd.unit(service).await? {
        Some(_) => systemd.run(Action::Stop, service).await,
        None => Ok(()),
    }
}

/// A trial that restarts the kubelet itself passes `false`, so that it can watch the first start.
pub async fn start_services(systemd: &Systemd, kubelet_too: bool) -> Result<(), HostError> {
    for service in SERVICES.into_iter().filter(|it| kubelet_too || *it != KUBELET) {
        if systemd.unit(service).await?.is_some() {
            systemd.run(Action::Start, service).await?;
        }
    }
    Ok(())
}

/// DaemonSet and static pods outlast a drain, and would go on using the old filesystem.
async fn stop_pods() -> Result<(), HostError> {
    let tasks = || {
        let mut ctr = Command::new("ctr");
        ctr.args(["--namespace", "k8s.io", "tasks"]);
        ctr
    };
    let began = Instant::now();
    let mut asked = false;
    loop {
        let listed = program::output(tasks().args(["list", "--quiet"])).await?;
        let running = String::from_utf8_lossy(&listed.stdout);
        if listed.status.success() && running.trim().is_empty() {
            return Ok(());
        } else if began.elapsed() > POD_PATIENCE {
            let help = "see `ctr --namespace k8s.io tasks list`";
            return Err(HostError::Refused(format!("the node's last pods do not stop; {help}")));
        } else if !asked || began.elapsed() > POD_GRACE {
            let signal = if asked { "SIGKILL" } else { "SIGTERM" };
            for task in running.lines() {
                // It fails for a task that has just ended. The next list tells.
                program::output(tasks().args(["kill", "--signal", signal, task])).await?;
            }
            asked = true;
        }
        sleep(POD_POLL).await;
    }
}

async fn unmount_inside(folder: &Path) -> Result<(), HostError> {
    let mut inside: Vec<_> = Table::read()?.0.into_iter().map(|entry| entry.point).collect();
    inside.retain(|point| point.starts_with(folder) && point != folder);
    inside.sort_by_key(|point| Reverse(point.components().count()));
    for point in inside {
        // A mount may go with its peer.
        if Table::read()?.0.iter().any(|entry| entry.point == point) {
            program::work(Command::new("umount").arg(point)).await?;
        }
    }
    Ok(())
}

fn stage_of(folder: &str) -> PathBuf {
    Path::new(STAGE).join(Path::new(folder).file_name().unwrap_or_default())
}

/// Keeps what `folder` shows now in reach, whatever is mounted or unmounted there next.
pub async fn hold(folder: &str) -> Result<(), HostError> {
    let stage = stage_of(folder);
    for path in [Path::new(folder), &stage] {
        fs::create_dir_all(path).map_err(FileError::on("make the folder", path))?;
    }
    program::work(Command::new("mount").args(["--bind", "--make-private", folder]).arg(stage)).await
}

/// Copies what [`hold`] kept into what `folder` shows now, and sets aside what was there.
pub async fn copy(folder: &str, may_hold_files: bool) -> Result<(), HostError> {
    let from = stage_of(folder);
    let to = Path::new(folder);
    if !same_folder(&from, to) {
        if let Some(problem) = someones_files(to).filter(|_| !may_hold_files) {
            return Err(HostError::Refused(format!("mount {folder}: {problem}")));
        }
        durable::write(&to.join(COPY), b"", PUBLIC)?;
        let incoming = to.join(INCOMING);
        // Only ever a part of a copy, whose original is whole.
        let clear = async || program::work(Command::new("rm").arg("-rf").arg(&incoming)).await;
        clear().await?;
        fs::create_dir(&incoming).map_err(FileError::on("make the folder", &incoming))?;
        let sources = own_entries(&from)?;
        let mut cp = Command::new("cp");
        cp.args(["--archive", "--one-file-system", "--target-directory"]).arg(&incoming);
        if !sources.is_empty()
            && let Err(error) = program::work(cp.args(sources)).await
        {
            clear().await?;
            return Err(error);
        }
        swap_in(&from, to)?;
        crate::sys::selinux::label_like(&from, to).await?;
        program::work(Command::new("sync").args(["--file-system", folder])).await?;
    }
    program::work(Command::new("umount").arg(from)).await
}

/// Why the files of a service may not take the place of what `folder` holds.
pub fn someones_files(folder: &Path) -> Option<String> {
    let found =
        own_entries(folder).ok()?.into_iter().next().filter(|_| !folder.join(COPY).exists())?;
    Some(format!(
        "its filesystem holds files, such as {}; add `adopt: true` to have them set aside",
        found.file_name()?.display()
    ))
}

/// Deletes what an encrypted mount has taken the place of. The kubelet's own config and key stay, so that it
/// can start when that disk is dead.
pub async fn delete_original(folder: &'static str) -> Result<(), HostError> {
    let delete = move || {
        let beneath = Beneath::of(Path::new(folder))?;
        let is_data = |it: &PathBuf| {
            folder == CONTAINERD_FOLDER
                || it
                    .file_name()
                    .is_some_and(|it| it == "pods" || it.to_string_lossy().starts_with(PREVIOUS))
        };
        let mut entries = durable::children(&beneath.path).filter(|it| it.is_dir()).filter(is_data);
        entries
            .try_for_each(fs::remove_dir_all)
            .map_err(FileError::on("delete what is beneath", Path::new(folder)))
    };
    Ok(tokio::task::spawn_blocking(delete).await.map_err(HostError::Task)??)
}

/// As when the old mount was missing, and no new one takes its place.
fn same_folder(a: &Path, b: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
    identity(a) == identity(b)
}

fn swap_in(from: &Path, to: &Path) -> Result<(), FileError> {
    let move_all = |entries: Vec<PathBuf>, into: &Path| {
        entries.iter().try_for_each(|entry| {
            let moved = into.join(entry.file_name().unwrap_or_default());
            (fs::create_dir_all(into).and_then(|()| fs::rename(entry, moved)))
                .map_err(FileError::on("move", entry))
        })
    };
    let incoming = to.join(INCOMING);
    let now = jiff::Timestamp::now().as_millisecond();
    move_all(own_entries(to)?, &to.join(format!("{PREVIOUS}{now}")))?;
    move_all(own_entries(&incoming)?, to)?;
    (fs::remove_dir(&incoming))
        .and_then(|()| fs::set_permissions(to, fs::metadata(from)?.permissions()))
        .map_err(FileError::on("finish the copy in", to))
}

/// What belongs to the folder's service, and not to the filesystem or to an earlier move.
fn own_entries(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let entries: Result<Vec<_>, _> = fs::read_dir(folder).and_then(Iterator::collect);
    let is_own = |name: &str| {
        name != "lost+found" && name != INCOMING && name != COPY && !name.starts_with(PREVIOUS)
    };
    let entries = entries.map_err(FileError::on("read", folder))?.into_iter();
    Ok(entries.filter(|it| is_own(&it.file_name().to_string_lossy())).map(|it| it.path()).collect())
}

/// Lets go of any old filesystem that a move which was cut off still holds.
pub async fn release() -> Result<(), HostError> {
    unmount_inside(Path::new(STAGE)).await
}

/// Never recursive: a filesystem might still be mounted there.
pub fn end() -> Result<(), FileError> {
    if !has_begun() {
        return Ok(());
    }
    let mut folders = own_entries(Path::new(STAGE))?.into_iter().chain([STAGE.into()]);
    folders.try_for_each(|folder| fs::remove_dir(&folder).map_err(FileError::on("remove", &folder)))
}
