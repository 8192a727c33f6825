//! What a pool's machines boot: a folder named after the pool, or else `default`. With `.arm64` added, it is for such machines.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use drover_proto::durable;
use drover_spec::names::check_pool_name;
use serde_json::{Map, Value};

use super::autoinstall::erased_disks;
use super::decide::Cpu;
use crate::error::Error;

const DEFAULT: &str = "default";
const ARM64: &str = ".arm64";
const DISK: &str = "{disk}";
const AUTOINSTALL: &str = "autoinstall.yaml";

pub struct Image {
    pub name: String,
    /// Kernel arguments, on one line.
    pub arguments: String,
    /// It runs from memory, so booting it again destroys nothing.
    pub diskless: bool,
    pub autoinstall: Option<Map<String, Value>>,
}

impl Image {
    /// For a check before the machine has said what it is.
    pub fn for_any_cpu(images: &Path, pool: &str) -> Result<Image, Error> {
        Image::of(images, pool, Cpu::X86)
            .or_else(|error| Image::of(images, pool, Cpu::Arm64).or(Err(error)))
    }

    pub fn of(images: &Path, pool: &str, cpu: Cpu) -> Result<Image, Error> {
        let exists = |name: &str| images.join(name).is_dir();
        let plain = if exists(pool) || exists(&format!("{pool}{ARM64}")) { pool } else { DEFAULT };
        let of_arm = format!("{plain}{ARM64}");
        let name = if cpu == Cpu::Arm64 && exists(&of_arm) { &of_arm } else { plain };
        let folder = images.join(name);
        if !["kernel", "initrd"].iter().all(|file| folder.join(file).is_file()) {
            return Err(Error::Refused(format!(
                "pool {pool} has nothing to boot; put `kernel` and `initrd` into {}",
                folder.display()
            )));
        }
        if cpu_of(&folder.join("kernel")).is_some_and(|it| it != cpu) {
            return Err(Error::Refused(format!(
                "the kernel of the image {name} is not for {}; keep the one for x86_64 in {plain}, and the one for arm64 in {of_arm}",
                cpu.machine()
            )));
        }
        let arguments = durable::read(&folder.join("cmdline"))?.unwrap_or_default();
        let path = folder.join(AUTOINSTALL);
        let autoinstall = durable::read(&path)?.map(|text| {
            // The parser's own message would quote the file, which may hold a password.
            let unreadable = || Error::Refused(format!("{} is not a YAML map", path.display()));
            parse_autoinstall(&text).ok_or_else(unreadable)
        });
        Ok(Image {
            name: name.to_owned(),
            arguments: arguments.split_whitespace().collect::<Vec<_>>().join(" "),
            diskless: folder.join("diskless").exists(),
            autoinstall: autoinstall.transpose()?,
        })
    }

    /// Puts `disk` into its config. Returns the disks that it erases, as far as Drover can read that.
    pub fn aim_at(&mut self, node: &str, disk: Option<&str>) -> Result<Vec<String>, Error> {
        let name = &self.name;
        let config = self.autoinstall.take().map(|it| Value::from(it).to_string());
        if disk.is_none() && config.iter().chain([&self.arguments]).any(|it| it.contains(DISK)) {
            return Err(Error::Refused(format!(
                "the image {name} needs the disk to erase; give {node} an `installDisk` in the spec, or pass --disk"
            )));
        }
        let disk = disk.unwrap_or_default();
        let of_arguments = Vec::from_iter(self.arguments.contains(DISK).then(|| disk.to_owned()));
        self.arguments = self.arguments.replace(DISK, disk);
        if config.is_none() && !self.arguments.split(' ').any(|it| it == "autoinstall") {
            if !self.diskless && of_arguments.is_empty() {
                return Err(Error::Refused(format!(
                    "the image {name} does not name the disk that it erases; pass {DISK} to its installer in `cmdline`"
                )));
            }
            return Ok(of_arguments);
        }
        let config: Value = config
            .and_then(|it| serde_json::from_str(&it.replace(DISK, disk)).ok())
            .unwrap_or_default();
        self.autoinstall = config.as_object().cloned();
        erased_disks(&config).ok_or_else(|| Error::Refused(format!(
            "{AUTOINSTALL} of the image {name} does not name the disk that it erases; give `storage.layout` a `match: {{serial: \"*{DISK}\"}}`"
        )))
    }
}

/// A kernel that UEFI can start has a PE header, which names its CPU.
fn cpu_of(kernel: &Path) -> Option<Cpu> {
    let (file, mut offset, mut header) = (File::open(kernel).ok()?, [0; 4], [0; 6]);
    file.read_exact_at(&mut offset, 0x3c).ok()?;
    file.read_exact_at(&mut header, u32::from_le_bytes(offset).into()).ok()?;
    match &header {
        b"PE\0\0\x64\x86" => Some(Cpu::X86),
        b"PE\0\0\x64\xaa" => Some(Cpu::Arm64),
        _ => None,
    }
}

/// Ubuntu takes the file with or without an `autoinstall` key around it.
fn parse_autoinstall(text: &str) -> Option<Map<String, Value>> {
    let whole: Value = serde_saphyr::from_str(text).ok()?;
    whole.get("autoinstall").unwrap_or(&whole).as_object().cloned()
}

/// The file, if anyone may fetch it. The rule for names leaves no room for a slash or a leading dot.
pub fn public_file(images: &Path, image: &str, file: &str) -> Option<PathBuf> {
    let is_plain = [image.strip_suffix(ARM64).unwrap_or(image), file]
        .iter()
        .all(|name| check_pool_name(name).is_ok());
    (is_plain && !file.starts_with(AUTOINSTALL)).then(|| images.join(image).join(file))
}
