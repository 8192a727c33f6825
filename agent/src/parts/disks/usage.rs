//! Who is using a disk: through itself, a partition, or anything stacked on those.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use drover_proto::durable::children;

use crate::sys::device::{Device, number_of};
use crate::sys::error::HostError;
use crate::sys::mount_table::Table;
use crate::sys::reading::value;

const SYSTEM_PATHS: [&str; 5] = ["/", "/usr", "/boot", "/boot/efi", "/efi"];
/// On the link in `/proc/PID/fd`, this bit says that the file is open for writing.
const OWNER_WRITES: u32 = 0o200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Use {
    System(PathBuf),
    Mounted(PathBuf),
    Swap,
    HeldBy(String),
    Writer(String),
    ReadOnly,
    /// The same disk, reached another way.
    AlsoAt(String),
    /// Another mount namespace, or a program such as a virtual machine.
    Claimed(String),
    /// By the cluster or another node, as the rest of a sentence.
    Reserved(String),
}

/// By `major:minor`.
pub struct Users(HashMap<String, Use>);

impl Users {
    pub async fn find() -> Result<Users, HostError> {
        let mut users = tokio::task::spawn_blocking(writers).await.map_err(HostError::Task)?;
        // The kubelet pins a pod's raw block volume with a loop device.
        for folder in children(Path::new("/sys/block")) {
            let Some(below) = number_of(value(folder.join("loop/backing_file")).as_ref()) else {
                continue;
            };
            users.insert(below, Use::HeldBy(last_part(&folder)));
            users.insert(value(folder.join("dev")), Use::HeldBy("the device behind it".into()));
        }
        let swaps = value("/proc/swaps");
        let swaps = swaps.lines().filter_map(|line| number_of(line.split(' ').next()?.as_ref()));
        users.extend(swaps.map(|number| (number, Use::Swap)));
        // Reversed, so that a filesystem's first mount names it and not a pod's.
        for entry in Table::read()?.0.into_iter().rev() {
            // btrfs shows a made-up number, and only its source tells.
            let number = Some(&entry.source).filter(|it| it.starts_with("/dev"));
            let number = number.and_then(|source| number_of(source)).unwrap_or(entry.device);
            if SYSTEM_PATHS.iter().any(|path| entry.point == Path::new(path)) {
                users.insert(number, Use::System(entry.point));
            } else if !matches!(users.get(&number), Some(Use::System(_))) {
                users.insert(number, Use::Mounted(entry.point));
            }
        }
        Ok(Users(users))
    }

    pub fn of(&self, device: &Device) -> Option<Use> {
        let mut stack = vec![device.sysfs()];
        let mut uses = Vec::new();
        let mut holder = None;
        while let Some(layer) = stack.pop() {
            uses.extend(self.0.get(&value(layer.join("dev"))));
            stack.extend(children(&layer).filter(|child| child.join("partition").exists()));
            for above in children(&layer.join("holders")) {
                holder.get_or_insert_with(|| Use::HeldBy(last_part(&above)));
                stack.push(above);
            }
        }
        let system = uses.iter().find(|it| matches!(it, Use::System(_)));
        (system.or(uses.first()).copied().cloned())
            .or(holder)
            .or_else(|| (value(device.sysfs().join("ro")) == "1").then_some(Use::ReadOnly))
    }
}

/// Without multipathd, each path to a disk looks like a free disk of its own.
pub fn other_path(device: &Device, all: &[Device]) -> Option<Use> {
    let is_twin = |other: &&Device| other.name != device.name && other.hardware == device.hardware;
    let twin = all.iter().find(is_twin).filter(|_| !device.hardware.wwid.is_empty());
    twin.map(|twin| Use::AlsoAt(twin.name.clone()))
}

/// The kernel's own word, which also covers what this mount namespace cannot see.
pub fn claimed(device: &Device) -> Option<Use> {
    device.try_claim().err().map(|error| Use::Claimed(error.to_string()))
}

/// An exclusive open does not notice a program that writes to a disk without claiming it.
fn writers() -> HashMap<String, Use> {
    let mut writers = HashMap::new();
    for process in children(Path::new("/proc")) {
        for file in children(&process.join("fd")) {
            // Only a link into /dev is followed, since one into a dead NFS mount would hang.
            if fs::read_link(&file).is_ok_and(|target| target.starts_with("/dev"))
                && file
                    .symlink_metadata()
                    .is_ok_and(|it| it.permissions().mode() & OWNER_WRITES > 0)
                && let Some(number) = number_of(&file)
            {
                let who = format!("{} (pid {})", value(process.join("comm")), last_part(&process));
                writers.insert(number, Use::Writer(who));
            }
        }
    }
    writers
}

fn last_part(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Use::System(path) => write!(f, "is the system's disk, under {}", path.display()),
            Use::Mounted(path) => write!(f, "is mounted at {}", path.display()),
            Use::Swap => f.write_str("is in use as swap"),
            Use::HeldBy(holder) => write!(f, "is in use by {holder}"),
            Use::Writer(process) => write!(f, "is open for writing in {process}"),
            Use::AlsoAt(name) => write!(f, "has the WWID of {name}, and may be another path to it"),
            Use::Reserved(how) => f.write_str(how),
            Use::ReadOnly => f.write_str("is read-only"),
            Use::Claimed(error) => write!(f, "is in use: it does not open exclusively ({error})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use drover_spec::{DiskId, Hardware};

    use super::*;

    #[test]
    fn two_paths_to_one_disk_are_not_two_free_disks() {
        let twins = |wwid: &str| {
            let hardware = Hardware { wwid: wwid.into(), ..Hardware::default() };
            let device = |name: &str| Device {
                name: name.into(),
                id: DiskId::KernelName(name.into()),
                hardware: hardware.clone(),
                ids: Vec::new(),
                unique: String::new(),
            };
            other_path(&device("sda"), &[device("sda"), device("sdb")])
        };
        assert_eq!([twins("naa.1"), twins("")], [Some(Use::AlsoAt("sdb".into())), None]);
    }
}
