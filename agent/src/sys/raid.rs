//! Linux's software RAID. An array is known by its UUID: its name, such as `md127`, changes between boots.

use std::path::{Path, PathBuf};

use drover_proto::durable::{self, FileError, PUBLIC, children};
use drover_spec::RaidLevel;
use tokio::process::Command;

use super::error::HostError;
use super::program;
use super::reading::value;

/// Where the data begins on each member of an array that Drover makes.
pub const DATA_OFFSET: u64 = 16 << 20;
const SCRIPT: &str = "/etc/drover/start-array";
const SCRIPT_TEXT: &str = include_str!("start-array.sh");
const FOLLOWER: &str = "/etc/drover/follow-mirror";
pub const UNIT_PREFIX: &str = "drover-array-";
/// In seconds. The distributions' own rules wait as long for a late disk.
const BOOT_PATIENCE: &str = "30";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    pub name: String,
    /// In lower case and with dashes, as `blkid` shows it on a member.
    pub uuid: String,
    /// `None` for a level that Drover does not make.
    pub level: Option<RaidLevel>,
    pub state: State,
    pub slots: usize,
    pub is_rebuilding: bool,
    pub members: Vec<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It holds the members that have turned up, and waits for the others.
    Inactive,
    Running,
    /// It has lost a member that it cannot do without.
    Broken,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The kernel's.
    pub name: String,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    InSync,
    Rebuilding,
    Faulty,
}

impl Array {
    pub async fn all() -> Result<Vec<Array>, HostError> {
        let mut arrays = Vec::new();
        let folders = children(Path::new("/sys/block")).filter(|it| it.join("md").exists());
        for folder in Vec::from_iter(folders).iter().filter(|_| program::is_installed("mdadm")) {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            let mut mdadm = Command::new("mdadm");
            let detail = program::stdout(
                mdadm.args(["--detail", "--export"]).arg(Path::new("/dev").join(&*name)),
            )
            .await?;
            let uuid = detail.lines().find_map(|it| it.strip_prefix("MD_UUID="));
            arrays.extend(
                uuid.and_then(dashed).map(|uuid| Array::read(&name, uuid, &folder.join("md"))),
            );
        }
        Ok(arrays)
    }

    pub async fn find(uuid: &str) -> Result<Option<Array>, HostError> {
        Ok(Array::all().await?.into_iter().find(|it| it.uuid == uuid))
    }

    fn read(name: &str, uuid: String, folder: &Path) -> Array {
        let member = |entry: PathBuf| {
            let name = entry.file_name()?.to_str()?.strip_prefix("dev-")?.to_owned();
            let state = value(entry.join("state"));
            let has = |word| state.split(',').any(|it| it == word);
            // The kernel notices that a disk was pulled only when it next writes to it.
            let health = if has("faulty") || !entry.join("block/dev").exists() {
                Health::Faulty
            } else if has("in_sync") {
                Health::InSync
            } else {
                Health::Rebuilding
            };
            Some(Member { name, health })
        };
        let members: Vec<_> = children(folder).filter_map(member).collect();
        let level = match &*value(folder.join("level")) {
            "raid0" => Some(RaidLevel::Stripe),
            "raid1" => Some(RaidLevel::Mirror),
            _ => None,
        };
        let is_cut = level == Some(RaidLevel::Stripe)
            && members.iter().any(|it| it.health == Health::Faulty);
        let state = match &*value(folder.join("array_state")) {
            "inactive" | "clear" => State::Inactive,
            "broken" => State::Broken,
            _ if is_cut => State::Broken,
            _ => State::Running,
        };
        let slots = value(folder.join("raid_disks")).parse().unwrap_or(members.len());
        let is_rebuilding = value(folder.join("sync_action")) == "recover";
        Array { name: name.into(), uuid, level, state, slots, is_rebuilding, members }
    }

    pub fn path(&self) -> PathBuf {
        Path::new("/dev").join(&self.name)
    }

    pub fn health_of(&self, name: &str) -> Option<Health> {
        self.members.iter().find(|it| it.name == name).map(|it| it.health)
    }

    pub fn count(&self, health: Health) -> usize {
        self.members.iter().filter(|it| it.health == health).count()
    }

    /// The kernel refuses while it is mounted or open.
    pub async fn stop(&self) -> Result<(), HostError> {
        program::work(Command::new("mdadm").arg("--stop").arg(self.path())).await
    }

    pub async fn add(&self, disk: &Path) -> Result<(), HostError> {
        program::work(Command::new("mdadm").arg(self.path()).arg("--add").arg(disk)).await
    }

    /// By the kernel's name, which also reaches a disk whose device file is gone.
    pub async fn remove(&self, name: &str) -> Result<(), HostError> {
        program::work(
            Command::new("mdadm").arg(self.path()).args(["--fail", name, "--remove", name]),
        )
        .await
    }
}

/// mdadm and LVM each group the 32 characters of a UUID in their own way.
pub fn dashed(uuid: &str) -> Option<String> {
    let plain = uuid.replace([':', '-'], "");
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| plain.get(range));
    Some(groups.into_iter().collect::<Option<Vec<_>>>()?.join("-"))
}

/// It overwrites whatever is on `disks`, without asking.
pub async fn create(uuid: &str, level: RaidLevel, disks: &[PathBuf]) -> Result<(), HostError> {
    let name = format!("/dev/md/drover-{}", uuid.get(..8).unwrap_or(uuid));
    let mut mdadm = Command::new("mdadm");
    // With no home host, it also starts on a machine that has been given another name.
    mdadm.args(["--create", &name, "--run", "--metadata=1.2", "--homehost=any"]);
    mdadm.arg(format!("--uuid={uuid}")).arg(format!("--level={}", level.number()));
    mdadm.arg(format!("--data-offset={}K", DATA_OFFSET >> 10));
    mdadm.arg(match level {
        // Which allows an array of one disk.
        RaidLevel::Stripe => "--force",
        // So that a power cut does not mean comparing the whole disks.
        RaidLevel::Mirror => "--bitmap=internal",
    });
    program::work(mdadm.arg(format!("--raid-devices={}", disks.len())).args(disks)).await
}

/// Only if no member is missing that was there when it last ran.
pub async fn start(uuid: &str) -> Result<(), HostError> {
    program::output(Command::new("sh").args(["-c", SCRIPT_TEXT, SCRIPT, uuid])).await.map(drop)
}

pub fn unit_name(uuid: &str) -> String {
    format!("{UNIT_PREFIX}{uuid}.service")
}

/// For that unit. It starts a mirror that still lacks a disk after a while.
pub fn boot_command(uuid: &str) -> String {
    format!("/bin/sh {SCRIPT} {uuid} {BOOT_PATIENCE}")
}

pub fn follower_unit_name(uuid: &str) -> String {
    format!("{UNIT_PREFIX}{uuid}-members.service")
}

pub fn follower_command(array: &str, filesystem: &str) -> String {
    format!("/bin/sh {FOLLOWER} {array} {filesystem}")
}

pub fn install_scripts() -> Result<(), FileError> {
    durable::write(Path::new(FOLLOWER), include_bytes!("follow-mirror.sh"), PUBLIC)?;
    durable::write(Path::new(SCRIPT), SCRIPT_TEXT.as_bytes(), PUBLIC).map(drop)
}

pub fn uninstall_scripts() -> Result<(), FileError> {
    [SCRIPT, FOLLOWER].iter().try_for_each(|it| durable::remove(Path::new(it)).map(drop))
}

pub async fn is_in_kernel(level: RaidLevel) -> bool {
    let module = format!("raid{}", level.number());
    value("/proc/mdstat").contains(&format!("[{module}]"))
        || (program::output(Command::new("modprobe").args(["--dry-run", &module])).await)
            .is_ok_and(|it| it.status.success())
}
