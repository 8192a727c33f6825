//! What a pool's machines boot: a folder named after the pool, or else `default`.

use std::path::{Path, PathBuf};

use drover_proto::durable;
use drover_spec::names::check_pool_name;
use serde_json::{Map, Value};

use super::autoinstall::erased_disks;
use crate::error::Error;

const DEFAULT: &str = "default";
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
    pub fn of(images: &Path, pool: &str) -> Result<Image, Error> {
        let name = if images.join(pool).is_dir() { pool } else { DEFAULT };
        let folder = images.join(name);
        if !["kernel", "initrd"].iter().all(|file| folder.join(file).is_file()) {
            return Err(Error::Refused(format!(
                "pool {pool} has nothing to boot; put `kernel` and `initrd` into {}",
                folder.display()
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

/// Ubuntu takes the file with or without an `autoinstall` key around it.
fn parse_autoinstall(text: &str) -> Option<Map<String, Value>> {
    let whole: Value = serde_saphyr::from_str(text).ok()?;
    whole.get("autoinstall").unwrap_or(&whole).as_object().cloned()
}

/// The file, if anyone may fetch it. The rule for names leaves no room for a slash or a leading dot.
pub fn public_file(images: &Path, image: &str, file: &str) -> Option<PathBuf> {
    let is_plain = [image, file].iter().all(|name| check_pool_name(name).is_ok());
    (is_plain && !file.starts_with(AUTOINSTALL)).then(|| images.join(image).join(file))
}
