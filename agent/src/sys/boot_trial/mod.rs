//! A new kernel or new arguments are booted once, and become the default only when the coordinator says so.
//!
//! Before they are installed, the running kernel, its initramfs and its arguments are copied, and every boot takes
//! those. So the machine returns to them by itself, whatever ends the one boot on trial.

mod grub;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_proto::durable::{self, FileError, PRIVATE, PUBLIC};
use drover_proto::text::error_chain;
use drover_proto::v1::CheckResult;
use drover_proto::v1::upkeep::BootTrial;
use drover_spec::host::BootWithoutFallback;
use drover_spec::quantity::format_bytes;
use drover_spec::{HostSetting, NodeConfig};
use serde::{Deserialize, Serialize};
use sysinfo::System;
use tokio::process::Command;

use self::grub::{Grub, ON_TRIAL};
use super::boot_undo::UNITS;
use super::error::HostError;
use super::names::MARK;
use super::reading::{free_bytes, value};
use super::{json_file, kept_files, program};

const COPIES: &str = "/boot/drover";
const RECORD: &str = "/etc/drover/boot-trial.json";
/// From the order to reboot until the boot.
const ORDERED: &str = "/run/drover/boot-ordered";
const GUARD: &str = "drover-boot-trial";

#[derive(Serialize, Deserialize)]
struct Record {
    stage: Stage,
    /// The lines of its entry.
    known_good: String,
    /// Releases that were rolled back, and could not be removed.
    rejected: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    /// The change is not confirmed yet.
    Pinned,
    Due,
    Tried,
    /// The distribution's own entry has failed or is unproven, and no change is to try it.
    Staying,
}

/// An operator ends a trial by deleting its menu.
fn open() -> Option<(Grub, Record)> {
    let grub = Grub::find().filter(|it| it.own_menu().exists())?;
    Some((grub, json_file::read(RECORD).ok()??))
}

pub fn is_open() -> bool {
    open().is_some()
}

fn was_booted_with(word: &str) -> bool {
    value("/proc/cmdline").split(' ').any(|it| it == word)
}

pub fn state() -> BootTrial {
    match open().map(|it| it.1.stage) {
        None | Some(Stage::Pinned | Stage::Staying) => BootTrial::Unspecified,
        Some(Stage::Due) => BootTrial::Due,
        Some(Stage::Tried) if Path::new(ORDERED).exists() => BootTrial::Due,
        Some(Stage::Tried) if was_booted_with(ON_TRIAL) => BootTrial::Running,
        Some(Stage::Tried) => BootTrial::FellBack,
    }
}

/// What keeps the machine from its newest kernel and arguments, if anything does.
pub fn fallback_in_force() -> Option<String> {
    let (grub, _) =
        open().filter(|it| it.1.stage == Stage::Staying || state() == BootTrial::FellBack)?;
    let menu = grub.own_menu();
    Some(format!(
        "the machine boots its last good kernel and arguments, since newer ones failed or were taken back; patch it with a newer kernel, or remove what failed and delete {}",
        menu.display()
    ))
}

/// The one that the distribution's menu boots, unless that is the running one.
async fn other_kernel(grub: &Grub) -> Option<String> {
    grub::release_in(&grub.default_entry().await.ok()?).filter(|it| *it != running())
}

/// One that someone has installed, and that the next reboot would boot.
pub async fn waiting_kernel() -> Option<String> {
    let rejected = open().map(|it| it.1.rejected).unwrap_or_default();
    other_kernel(&Grub::find()?).await.filter(|it| !rejected.contains(it))
}

/// The one that the distribution's menu boots, if it was rolled back.
pub async fn rejected_kernel() -> Option<String> {
    let (grub, record) = open()?;
    other_kernel(&grub).await.filter(|it| record.rejected.contains(it))
}

/// The kernel of a release, and its initramfs if it has one.
fn files_of(release: &str) -> (PathBuf, Option<PathBuf>) {
    let images = [format!("/boot/initrd.img-{release}"), format!("/boot/initramfs-{release}.img")];
    (
        format!("/boot/vmlinuz-{release}").into(),
        images.map(PathBuf::from).into_iter().find(|it| it.exists()),
    )
}

pub fn running() -> String {
    System::kernel_version().unwrap_or_default()
}

async fn capable() -> Result<Grub, String> {
    if let Some((grub, _)) = open() {
        return Ok(grub);
    }
    let is_from_grub = value("/proc/cmdline").contains("BOOT_IMAGE=");
    let grub = Grub::find().filter(|_| is_from_grub).ok_or("it does not boot by GRUB")?;
    let (kernel, _) = files_of(&running());
    match grub.obstacle().await.map_err(|it| error_chain(&it))? {
        Some(why) => Err(why),
        None if !kernel.exists() => {
            Err(format!("the running kernel is not at {}", kernel.display()))
        }
        None => Ok(grub),
    }
}

fn refusal(config: &NodeConfig, why: &str) -> Option<String> {
    let is_accepted =
        config.host.contains(&HostSetting::BootWithoutFallback(BootWithoutFallback(true)));
    (!is_accepted).then(|| {
        format!("the machine could not return from a bad boot, since {why}; accept that with `host.bootWithoutFallback: true`")
    })
}

/// For a change that leaves `kernels` more than there are, or brings only new arguments.
pub async fn check(config: &NodeConfig, kernels: usize, result: &mut CheckResult) {
    let is_capable = match capable().await {
        Ok(_) => true,
        Err(why) => {
            match refusal(config, &why) {
                Some(refusal) => result.problems.push(refusal),
                None => result.notes.push(format!("NO FALLBACK from a bad boot, since {why}")),
            }
            false
        }
    };
    if is_capable {
        let has_watchdog = durable::children(Path::new("/sys/class/watchdog"))
            .any(|it| value(it.join("identity")) != "Software Watchdog");
        let hang = if has_watchdog {
            ""
        } else {
            "; with no hardware watchdog, an early hang needs a power cycle"
        };
        result.notes.push(format!(
            "boots on trial, and returns to the kernel {} if that fails{hang}",
            running()
        ));
    }
    let (kernel, image) = files_of(&running());
    let size: u64 =
        image.iter().chain([&kernel]).filter_map(|it| Some(it.metadata().ok()?.len())).sum();
    // An initramfs is made beside the one that it replaces, and a newer one is often larger.
    let needed = size * u64::from(is_capable && open().is_none()) + size * 3 / 2 * kernels as u64;
    let free = free_bytes("/boot").unwrap_or(u64::MAX);
    if free < needed {
        let [needed, free] = [needed, free].map(format_bytes);
        result
            .problems
            .push(format!("/boot needs {needed}, and {free} is free; remove old kernels"));
    }
}

/// Before the change. It does nothing on a machine that may go without. `earlier` is a release that has run
/// before, for a change that removes the running one.
pub async fn pin(config: &NodeConfig, earlier: Option<&str>) -> Result<(), HostError> {
    if open().is_some() {
        return Ok(());
    }
    let grub = match capable().await {
        Ok(grub) => grub,
        Err(why) => return refusal(config, &why).map_or(Ok(()), |it| Err(HostError::Refused(it))),
    };
    let earlier = earlier.map(files_of).filter(|it| it.0.exists());
    let (kernel, image) = earlier.unwrap_or_else(|| files_of(&running()));
    let [kept_kernel, kept_image] = ["vmlinuz", "initrd"].map(|it| format!("{COPIES}/{it}"));
    std::fs::create_dir_all(COPIES).map_err(FileError::on("write", COPIES.as_ref()))?;
    kept_files::copy(&kernel, kept_kernel.as_ref())?;
    image.iter().try_for_each(|it| kept_files::copy(it, kept_image.as_ref()))?;
    let images = Vec::from_iter(image.map(|_| &*kept_image));
    let known_good =
        grub.entry(&kept_kernel, &images, &grub::arguments_in(&value("/proc/cmdline"))).await?;
    let record = Record { stage: Stage::Pinned, known_good, rejected: BTreeSet::new() };
    json_file::write(RECORD, &record)?;
    grub.take_over(&record.known_good, None).await
}

fn set_stage(stage: Stage) -> Result<(), FileError> {
    open().map_or(Ok(()), |(_, record)| json_file::write(RECORD, &Record { stage, ..record }))
}

/// The change is confirmed.
pub fn make_due() -> Result<(), FileError> {
    set_stage(Stage::Due)
}

/// The change was taken back, and its kernel could not be.
pub fn stay_with_the_old() -> Result<(), FileError> {
    set_stage(Stage::Staying)?;
    remove_guard()
}

/// As another change begins, which is not to be blamed for an earlier one's boot.
pub fn accept_fallback() -> Result<(), FileError> {
    if state() == BootTrial::FellBack { stay_with_the_old() } else { Ok(()) }
}

pub fn edit_rejected(edit: impl FnOnce(&mut BTreeSet<String>)) -> Result<(), FileError> {
    let Some((_, mut record)) = open() else { return Ok(()) };
    edit(&mut record.rejected);
    json_file::write(RECORD, &record)
}

/// After a revert.
pub fn unpin() -> Result<(), FileError> {
    open().filter(|it| it.1.stage == Stage::Pinned).map_or(Ok(()), |it| end(&it.0))
}

/// Right before a reboot that the coordinator has ordered. It has `limit` to keep the boot.
pub async fn arm(limit: Duration) -> Result<(), HostError> {
    let Some((grub, record)) = open().filter(|_| state() == BootTrial::Due) else { return Ok(()) };
    if rejected_kernel().await.is_some() {
        return Ok(stay_with_the_old()?);
    }
    let [link, timer, service] = guard_files();
    // systemd keeps a timer whose file is gone, and a later change may bring the menu back.
    let unit = |rest: String| {
        format!(
            "{MARK}\n[Unit]\nDescription=Leave a boot that Drover has not kept\nDefaultDependencies=no\n\
             ConditionKernelCommandLine={ON_TRIAL}\nConditionPathExists={}\nConditionPathExists={}\n{rest}",
            grub.own_menu().display(),
            timer.display()
        )
    };
    let of_timer = unit(format!("\n[Timer]\nOnBootSec={}\nAccuracySec=1\n", limit.as_secs()));
    // A rollback may be inside dpkg by then.
    let of_service = unit(format!(
        "SuccessAction=reboot\n\n[Service]\nType=oneshot\nExecStart=-flock --wait 1800 {} true\n",
        program::LASTING
    ));
    durable::write(&timer, of_timer.as_bytes(), PUBLIC)?;
    durable::write(&service, of_service.as_bytes(), PUBLIC)?;
    durable::link(&link, &timer)?;
    durable::write(Path::new(ORDERED), b"", PRIVATE)?;
    set_stage(Stage::Tried)?;
    grub.take_over(&record.known_good, Some(&grub.default_entry().await?)).await
}

fn guard_files() -> [PathBuf; 3] {
    let [timer, service] = ["timer", "service"].map(|it| format!("{GUARD}.{it}"));
    [format!("sysinit.target.wants/{timer}"), timer, service].map(|it| Path::new(UNITS).join(it))
}

fn remove_guard() -> Result<(), FileError> {
    guard_files().iter().try_for_each(|it| durable::remove(it).map(drop))
}

/// The boot on trial has passed.
pub fn keep() -> Result<(), FileError> {
    open().filter(|_| state() == BootTrial::Running).map_or(Ok(()), |it| end(&it.0))
}

/// The guard does nothing once the menu is gone.
fn end(grub: &Grub) -> Result<(), FileError> {
    grub.give_back()?;
    remove_guard()?;
    durable::remove(Path::new(RECORD))?;
    std::fs::remove_dir_all(COPIES).map_err(FileError::on("remove", COPIES.as_ref()))
}

/// A package manager may end well although `/boot` was full, or a module did not build.
pub async fn verify_kernel(release: &str) -> Result<(), HostError> {
    let unfit = |why: String| Err(HostError::Refused(format!("the kernel {release} {why}")));
    let (kernel, image) = files_of(release);
    let lister = ["lsinitramfs", "lsinitrd"].into_iter().find(|it| program::is_installed(it));
    match (image, lister) {
        _ if !kernel.exists() => return unfit(format!("is not at {}", kernel.display())),
        (None, _) if files_of(&running()).1.is_some() => {
            return unfit("has got no initramfs".into());
        }
        (Some(image), Some(lister))
            if !program::long_output(Command::new(lister).arg(&image)).await?.status.success() =>
        {
            return unfit(format!(
                "has a damaged initramfs; is there room for {}?",
                image.display()
            ));
        }
        _ => {}
    }
    if !program::is_installed("dkms") {
        return Ok(());
    }
    let status = program::stdout(Command::new("dkms").arg("status")).await?;
    match modules_for(&status, &running())
        .find(|it| modules_for(&status, release).all(|new| new != *it))
    {
        Some(module) => unfit(format!(
            "lacks the module {module}, which DKMS has for the running one; are its headers installed?"
        )),
        None => Ok(()),
    }
}

/// From lines such as `nvidia/550.1, 6.1.0-9-amd64, x86_64: installed`.
fn modules_for<'a>(status: &'a str, release: &str) -> impl Iterator<Item = &'a str> {
    let has_it =
        move |line: &&str| line.contains(": installed") && line.split(", ").any(|it| it == release);
    status.lines().filter(has_it).filter_map(|it| it.split(['/', ',']).next())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_installed_module_counts_for_a_kernel() {
        let status = "nvidia/550.1, 6.1, x86_64: installed\nnvidia/550.1, 6.12, x86_64: built\nzfs, 2.1, 6.12, x86_64: installed\n";
        assert_eq!(Vec::from_iter(super::modules_for(status, "6.1")), ["nvidia"]);
        assert_eq!(Vec::from_iter(super::modules_for(status, "6.12")), ["zfs"]);
    }
}
