//! Whether what a mount names is surely its own disk. A script decides, since a boot needs no agent.

use std::path::Path;

use drover_proto::durable::{self, FileError, PUBLIC};
use drover_proto::text::error_chain;
use drover_spec::{MountPoint, MountSource};
use tokio::process::Command;

use super::program;
use super::reading::value;

const SCRIPT: &str = "/etc/drover/check-disk";
const NAMES: &str = "/etc/drover/disk-names";
/// By a mirror's filesystem, the members that had all of its data when it last ran. `follow-mirror` writes it.
const UP_TO_DATE: &str = "/etc/drover/up-to-date";

/// `None` for a mount whose source no copy can stand in for.
pub fn command(point: &MountPoint) -> Option<Vec<String>> {
    let tag = match (&point.disk, &point.source) {
        (Some(disk), _) => format!("UUID={}", disk.uuid),
        (None, MountSource::Device { device, .. }) => {
            let by_link = |(folder, tag)| {
                Some(format!(
                    "{tag}={}",
                    device.strip_prefix(folder).filter(|it: &&str| !it.contains('\\'))?
                ))
            };
            let linked = [("/dev/disk/by-uuid/", "UUID"), ("/dev/disk/by-label/", "LABEL")]
                .into_iter()
                .find_map(by_link);
            linked.or((!device.starts_with('/')).then(|| device.clone()))?
        }
        _ => return None,
    };
    Some(
        ["/bin/sh".into(), SCRIPT.into(), tag]
            .into_iter()
            .chain(point.identities.clone())
            .collect(),
    )
}

pub fn is_outdated(uuid: &str, identity: &str) -> bool {
    let noted = value(Path::new(UP_TO_DATE).join(uuid));
    !noted.is_empty() && noted.lines().all(|it| it != identity)
}

pub fn install() -> Result<(), FileError> {
    durable::write(Path::new(NAMES), include_bytes!("disk-names.sh"), PUBLIC)?;
    durable::write(Path::new(SCRIPT), include_bytes!("check-disk.sh"), PUBLIC).map(drop)
}

pub fn uninstall() -> Result<(), FileError> {
    [SCRIPT, NAMES].iter().try_for_each(|it| durable::remove(Path::new(it)).map(drop))
}

/// In the script's words.
pub async fn doubt(point: &MountPoint) -> Option<String> {
    // A trial has no script yet, and its check has looked at the disks.
    let words = command(point).filter(|_| Path::new(SCRIPT).exists())?;
    match program::output(Command::new(words.first()?).args(&words[1..])).await {
        Ok(ran) => {
            (!ran.status.success()).then(|| String::from_utf8_lossy(&ran.stderr).trim().to_owned())
        }
        Err(error) => Some(error_chain(&error)),
    }
}
