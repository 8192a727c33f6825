//! What a pool's machines boot: a folder named after the pool, or else `default`.

use std::path::{Path, PathBuf};

use drover_proto::durable;
use drover_spec::names::check_pool_name;
use serde_json::{Map, Value};

use crate::Error;

const DEFAULT: &str = "default";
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
