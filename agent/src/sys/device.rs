//! The machine's whole disks, as sysfs describes them.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_proto::durable::{FileError, children};
use drover_spec::{ChosenDisk, Digest, DiskId, Hardware};
use nix::libc::O_EXCL;
use nix::sys::stat::{major, minor};
use tokio::process::Command;
use tokio::sync::Mutex;

use super::error::HostError;
use super::mount_table::Entry;
use super::program;
use super::reading::{has_udev, value};

/// sysfs counts a disk's size in these, whatever its real sector size.
const SECTOR: u64 = 512;
/// These have a `device` like a disk, but are a drive for media, or a volume of a storage system.
const NOT_DISKS: [&str; 3] = ["sr", "fd", "rbd"];
/// A dying disk may never answer.
const PATIENCE: Duration = Duration::from_secs(15);
const RELEASE_POLL: Duration = Duration::from_millis(5);
const RELEASE_TRIES: u32 = 1000;
/// Held by whatever opens disks exclusively, since two of those would take each other for a user.
pub static EXCLUSIVE: Mutex<()> = Mutex::const_new(());

#[derive(Clone, Debug)]
pub struct Device {
    pub name: String,
    pub id: DiskId,
    pub hardware: Hardware,
    /// All that it answers to. Which of them is its `id` depends on the disks beside it.
    pub ids: Vec<DiskId>,
    /// See [`unique_of`].
    pub unique: String,
}

impl Device {
    pub fn all() -> Vec<Device> {
        let entries = fs::read_dir("/sys/block").into_iter().flatten().flatten();
        let mut found: Vec<_> = (entries.filter_map(|entry| entry.file_name().into_string().ok()))
            .filter(|name| is_disk(name))
            .map(|name| (hardware(&sysfs(&name)), name))
            .filter(|(hardware, _)| hardware.size > 0)
            .collect();
        found.sort_by(|a, b| a.1.cmp(&b.1));
        // The namespaces of one NVMe drive share its serial, and cheap bridges all have the same.
        let unique = |own: &Hardware, text: fn(&Hardware) -> &str| {
            let id = DiskId::hardware(text(own))?;
            let same =
                found.iter().filter(|it| DiskId::hardware(text(&it.0)).as_ref() == Some(&id));
            (same.count() == 1).then_some(id)
        };
        let device = |(hardware, name): &(Hardware, String)| Device {
            id: unique(hardware, |it| &it.serial)
                .or_else(|| unique(hardware, |it| &it.wwid))
                .or_else(|| loop_id(name))
                .unwrap_or_else(|| DiskId::KernelName(name.clone())),
            ids: [&hardware.serial, &hardware.wwid]
                .into_iter()
                .filter_map(|it| DiskId::hardware(it))
                .chain(loop_id(name))
                .collect(),
            unique: unique_of(name, hardware),
            name: name.clone(),
            hardware: hardware.clone(),
        };
        found.iter().map(device).collect()
    }

    /// A running array, which goes by the UUID on it.
    pub fn of_array(name: &str) -> Device {
        Device {
            name: name.into(),
            id: array_id(),
            hardware: hardware(&sysfs(name)),
            ids: Vec::new(),
            unique: String::new(),
        }
    }

    pub fn path(&self) -> PathBuf {
        Path::new("/dev").join(&self.name)
    }

    pub fn sysfs(&self) -> PathBuf {
        sysfs(&self.name)
    }

    /// How it is attached, if that is in a way by which disks come and go, or reach several machines.
    pub fn attachment(&self) -> Option<&'static str> {
        let real = fs::canonicalize(self.sysfs()).unwrap_or_default();
        let goes_through =
            |start: &str| real.iter().any(|it| it.to_string_lossy().starts_with(start));
        // An NVMe namespace's `device` is its controller, or the subsystem that has those.
        let below = self.sysfs().join("device");
        let mut transports =
            children(&below).chain([below.clone()]).map(|it| value(it.join("transport")));
        if goes_through("usb") || value(self.sysfs().join("removable")) == "1" {
            Some("removable")
        } else {
            let is_remote = goes_through("session")
                || goes_through("rport-")
                || transports.any(|it| ["tcp", "rdma", "fc", "loop"].contains(&&*it));
            is_remote.then_some("remote")
        }
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> Result<T, FileError> {
        let path = self.path();
        let task = tokio::task::spawn_blocking(move || work(&File::open(path)?));
        let outcome = async { tokio::time::timeout(PATIENCE, task).await?? };
        outcome.await.map_err(FileError::on("read", &self.path()))
    }

    /// The kernel refuses while anything has the disk mounted or claimed, and lets nothing start to.
    pub async fn write_exclusively(
        &self,
        work: impl FnOnce(&File) -> io::Result<()> + Send + 'static,
    ) -> Result<(), FileError> {
        let path = self.path();
        let task = tokio::task::spawn_blocking(move || {
            let file = OpenOptions::new().read(true).write(true).custom_flags(O_EXCL).open(path)?;
            work(&file)?;
            file.sync_all()
        });
        async { task.await? }.await.map_err(FileError::on("write to", &self.path()))?;
        // A program that was started meanwhile shares the claim until its `exec` is over. A claim
        // that lasts is someone else's, and the next tool refuses the disk.
        for _ in 0..RELEASE_TRIES {
            if self.try_claim().is_ok() {
                break;
            }
            tokio::time::sleep(RELEASE_POLL).await;
        }
        Ok(())
    }

    /// Has udev look at the disk again. It does not watch a disk while it handles an event for it, so
    /// it can miss the last write, and then never makes the link that the mount waits for.
    pub fn announce(&self) {
        if has_udev()
            && let Err(error) = fs::write(self.sysfs().join("uevent"), "change")
        {
            log::warn!("cannot tell udev that {} has changed: {error}", self.name);
        }
    }

    /// Lets go at once. It runs on the one thread that starts programs, so none inherits the claim.
    pub fn try_claim(&self) -> io::Result<()> {
        OpenOptions::new().read(true).custom_flags(O_EXCL).open(self.path()).map(drop)
    }
}

pub fn array_id() -> DiskId {
    DiskId::KernelName("array".into())
}

fn sysfs(name: &str) -> PathBuf {
    Path::new("/sys/block").join(name)
}

/// A disk that has no device file here is not this machine's to touch.
fn is_disk(name: &str) -> bool {
    let physical =
        sysfs(name).join("device").exists() && !NOT_DISKS.iter().any(|it| name.starts_with(it));
    (physical || loop_id(name).is_some())
        && number_of(&Path::new("/dev").join(name)) == Some(value(sysfs(name).join("dev")))
}

fn loop_id(name: &str) -> Option<DiskId> {
    let file = Some(value(sysfs(name).join("loop/backing_file"))).filter(|it| !it.is_empty())?;
    DiskId::hardware(&format!("loop-{}", Digest::of(file.as_bytes()).short()))
}

/// What the same disk is known by on another node. Empty if there is nothing to go by.
pub fn unique_of(name: &str, hardware: &Hardware) -> String {
    let of_loop = || Some(format!("{} {}", loop_id(name)?.name(""), hardware.size));
    hardware.unique().or_else(of_loop).unwrap_or_default()
}

/// `major:minor`, if `path` is a block device.
pub fn number_of(path: &Path) -> Option<String> {
    let device = fs::metadata(path).ok().filter(|it| it.file_type().is_block_device())?.rdev();
    Some(format!("{}:{}", major(device), minor(device)))
}

pub fn size(sysfs: &Path) -> u64 {
    value(sysfs.join("size")).parse::<u64>().unwrap_or(0).saturating_mul(SECTOR)
}

pub fn hardware(sysfs: &Path) -> Hardware {
    let first = |names: &[&str]| {
        names.iter().map(|name| value(sysfs.join(name))).find(|text| !text.is_empty())
    };
    // SCSI and SATA disks give theirs only as a raw page, after a header of four bytes.
    let scsi_serial = || {
        let page = fs::read(sysfs.join("device/vpd_pg80")).ok()?;
        Some(String::from_utf8_lossy(page.get(4..)?).trim_matches([' ', '\0']).to_owned())
    };
    Hardware {
        serial: first(&["serial", "device/serial"]).or_else(scsi_serial).unwrap_or_default(),
        wwid: first(&["wwid", "device/wwid"]).unwrap_or_default(),
        model: first(&["device/model"]).unwrap_or_default(),
        rotational: value(sysfs.join("queue/rotational")) == "1",
        size: size(sysfs),
    }
}

/// The size of the disk under a mount of `disk`; 0 once the kernel has lost it.
pub fn size_under(entry: &Entry, disk: &ChosenDisk) -> u64 {
    let number = number_of(&entry.source).unwrap_or_else(|| entry.device.clone());
    let mounted = Path::new("/sys/dev/block").join(number);
    let below =
        if disk.encrypted { children(&mounted.join("slaves")).next() } else { Some(mounted) };
    below.filter(|it| value(it.join("md/array_state")) != "broken").map_or(0, |it| size(&it))
}

pub async fn blkid(arguments: &[&str]) -> Result<String, HostError> {
    program::stdout(Command::new("blkid").args(arguments)).await
}

/// The paths that a mount's `device` stands for, one to a line.
pub async fn find_device(device: &str) -> Result<String, HostError> {
    if device.starts_with('/') {
        return Ok(if Path::new(device).exists() { device.to_owned() } else { String::new() });
    }
    // No cache: it would both be written to and remember disks that are gone.
    blkid(&["--cache-file", "/dev/null", "--output", "device", "--match-token", device]).await
}
