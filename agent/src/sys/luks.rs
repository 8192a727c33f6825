//! LUKS2, through cryptsetup. Keys reach it as files, and are never arguments.

use std::path::{Path, PathBuf};

use drover_proto::durable::{self, PRIVATE};
use drover_spec::ChosenDisk;
use ring::rand::{SystemRandom, generate};
use tokio::process::Command;

use super::error::HostError;
use super::program;

/// Not in the agent's own folder, which people delete to enroll a machine again.
const KEYS: &str = "/etc/drover/keys";
/// The keys are 256 random bits, so a slow derivation would only slow the boot.
const QUICK_DERIVATION: [&str; 4] = ["--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000"];
/// The header's 16 MiB.
pub const OVERHEAD: u64 = 16 << 20;

pub const UNIT_PREFIX: &str = "drover-unlock-";

pub fn unit_name(uuid: &str) -> String {
    format!("{UNIT_PREFIX}{uuid}.service")
}

pub fn key_file(uuid: &str) -> PathBuf {
    Path::new(KEYS).join(format!("{uuid}.key"))
}

/// `uuid` may be any text from a disk.
pub fn has_key(uuid: &str) -> bool {
    !uuid.contains('/') && key_file(uuid).is_file()
}

/// The UUIDs that there are keys to.
pub fn keys() -> Vec<String> {
    let uuid = |file: PathBuf| Some(file.file_name()?.to_str()?.strip_suffix(".key")?.to_owned());
    let mut all: Vec<_> = durable::children(Path::new(KEYS)).filter_map(uuid).collect();
    all.sort();
    all
}

/// Text with no newline, so that a person can also type it as a passphrase.
pub fn make_key(uuid: &str) -> Result<(), HostError> {
    let bytes = generate::<[u8; 32]>(&SystemRandom::new()).map_err(|_| HostError::Random)?;
    durable::create_private_folder(Path::new(KEYS))?;
    Ok(durable::write(&key_file(uuid), hex::encode(bytes.expose()).as_bytes(), PRIVATE)
        .map(drop)?)
}

fn cryptsetup(action: &str, uuid: &str) -> Command {
    let mut command = Command::new("cryptsetup");
    command.args(["--batch-mode", action, "--key-file"]).arg(key_file(uuid));
    command
}

/// It makes no key, since the vault must have that first.
pub async fn create(device: &Path, uuid: &str, label: &str) -> Result<(), HostError> {
    if !has_key(uuid) {
        return Err(HostError::Refused(format!(
            "{} is gone; run `drover apply` again",
            key_file(uuid).display()
        )));
    }
    let mut format = cryptsetup("luksFormat", uuid);
    format.args(["--type", "luks2", "--uuid", uuid, "--label", label]).args(QUICK_DERIVATION);
    program::work(format.arg(device)).await
}

pub async fn opens(device: &Path, uuid: &str) -> Result<bool, HostError> {
    let tried =
        program::output(cryptsetup("open", uuid).arg("--test-passphrase").arg(device)).await;
    Ok(tried?.status.success())
}

/// Under another name than the one that is mounted, so that what a killed agent left open is known.
fn work_mapping(uuid: &str) -> String {
    format!("drover-new-{uuid}")
}

/// For the time of a format only. The disk's unit opens it for use.
pub async fn open(device: &Path, uuid: &str) -> Result<PathBuf, HostError> {
    program::work(cryptsetup("open", uuid).arg(device).arg(work_mapping(uuid))).await?;
    Ok(Path::new("/dev/mapper").join(work_mapping(uuid)))
}

pub async fn close(uuid: &str) -> Result<(), HostError> {
    program::work(Command::new("cryptsetup").args(["close", &work_mapping(uuid)])).await
}

/// After a format that was cut off, the disk would otherwise count as in use.
pub async fn close_unfinished(disks: &[ChosenDisk]) -> Result<(), HostError> {
    for disk in disks {
        if Path::new("/dev/mapper").join(work_mapping(&disk.uuid)).exists() {
            close(&disk.uuid).await?;
        }
    }
    Ok(())
}

pub async fn fill_disk(disk: &ChosenDisk) -> Result<(), HostError> {
    program::work(cryptsetup("resize", &disk.uuid).arg(disk.mapping())).await
}
