//! A mount as systemd units.

use std::fmt::Write;

use drover_spec::{ChosenDisk, Digest, MountPoint, MountSource, RaidLevel};

use crate::sys::names::MARK;
use crate::sys::systemd::syntax::{join_words, literal, mount_unit_name, path_unit_name};
use crate::sys::{disk_identity, luks, raid};

pub const CHECK_PREFIX: &str = "drover-check-";
/// What pulls mounts in at boot: local ones, and those that need the network.
pub const TARGETS: [&str; 2] = ["local-fs.target", "remote-fs.target"];

const TAG_FOLDERS: [(&str, &str); 4] = [
    ("UUID=", "by-uuid"),
    ("LABEL=", "by-label"),
    ("PARTUUID=", "by-partuuid"),
    ("PARTLABEL=", "by-partlabel"),
];
pub const CONFIRMED: &str = "/etc/systemd/system";
/// The folder in `/run` that outranks `/etc/systemd/system`; `/run/systemd/system` does not.
pub const CANDIDATE: &str = "/run/systemd/system.control";

pub fn target(point: &MountPoint) -> &'static str {
    TARGETS[usize::from(matches!(point.source, MountSource::Nfs { .. }))]
}

/// By name. With `udev`, a device is named by its link, which makes systemd wait for it at boot.
/// A trial has just looked at every disk, so only units that are `for_boot` check theirs.
pub fn files(point: &MountPoint, udev: bool, for_boot: bool) -> Vec<(String, String)> {
    let words = disk_identity::command(point).filter(|_| for_boot);
    let command = words.map(|all| {
        join_words(&Vec::from_iter(all.iter().map(|it| literal(it).replace('$', "$$"))))
    });
    let first = match point.disk.as_ref().filter(|disk| disk.encrypted) {
        Some(disk) => Some(unlock(disk, command.as_deref(), udev)),
        None => command.map(|it| check(point, &it, udev)),
    };
    let mut needs: String =
        first.iter().map(|(name, _)| format!("Requires={name}\nAfter={name}\n")).collect();
    let array = array_of(point).filter(|_| for_boot).map(|uuid| start_array(point, uuid));
    let first = first.map(|(name, text)| match &array {
        Some((array, _)) => {
            (name, text.replacen("[Unit]\n", &format!("[Unit]\nAfter={array}\n"), 1))
        }
        None => (name, text),
    });
    // A trial wants it too, or the one that is running would stop.
    let mut beside: Vec<_> = array.into_iter().chain(follow_mirror(point)).collect();
    needs.extend(beside.iter().map(|(name, _)| format!("Wants={name}\n")));
    beside.retain(|_| for_boot);
    let mount = (mount_unit_name(&point.path), text(point, &needs, udev));
    beside.into_iter().chain(first).chain([mount]).collect()
}

/// Its UUID.
pub fn array_of(point: &MountPoint) -> Option<&str> {
    point.disk.as_ref()?.role.array()
}

fn start_array(point: &MountPoint, uuid: &str) -> (String, String) {
    let text = format!(
        "{MARK}\n[Unit]\nDescription=Drover's array for {0}\nDefaultDependencies=no\nStartLimitIntervalSec=0\n\
         After=systemd-udev-trigger.service\nConditionPathIsMountPoint=!{0}\n\n[Service]\nType=oneshot\nExecStart={1}\n",
        literal(&point.path),
        raid::boot_command(uuid)
    );
    (raid::unit_name(uuid), text)
}

/// No agent need be running when a disk drops out. It stops after the mount, whose last write may be what fails.
pub fn follow_mirror(point: &MountPoint) -> Option<(String, String)> {
    let disk = point.disk.as_ref().filter(|it| it.role.level() == Some(RaidLevel::Mirror))?;
    let array = disk.role.array()?;
    let text = format!(
        "{MARK}\n[Unit]\nDescription=Drover's watch on the mirror for {}\nDefaultDependencies=no\n\
         StopWhenUnneeded=yes\nConflicts=umount.target\nBefore=umount.target {}\n\n\
         [Service]\nExecStart={}\nKillMode=mixed\nRestart=on-failure\n",
        literal(&point.path),
        mount_unit_name(&point.path),
        raid::follower_command(array, &disk.uuid)
    );
    Some((raid::follower_unit_name(array), text))
}

/// Hides a mount's unit for the time of a trial. A mount below it would otherwise bring it back.
pub fn stand_in(path: &str) -> String {
    format!(
        "{MARK}\n[Unit]\nConditionPathExists=!/\n\n[Mount]\nWhat=tmpfs\nWhere={}\nType=tmpfs\nOptions=nofail\n",
        literal(path)
    )
}

fn check(point: &MountPoint, command: &str, udev: bool) -> (String, String) {
    let waits = match &point.source {
        MountSource::Device { device, .. } if udev => format!(
            "Requires={0}\nAfter={0}\n",
            path_unit_name(&device_path(device, udev), "device")
        ),
        _ => String::new(),
    };
    let text = format!(
        "{MARK}\n[Unit]\nDescription=Drover's check of the disk for {0}\nDefaultDependencies=no\nStartLimitIntervalSec=0\n\
         ConditionPathIsMountPoint=!{0}\n{waits}\n[Service]\nType=oneshot\nExecStart={command}\n",
        literal(&point.path)
    );
    (format!("{CHECK_PREFIX}{}.service", Digest::of(point.path.as_bytes()).short()), text)
}

fn text(point: &MountPoint, needs: &str, udev: bool) -> String {
    let (what, kind, own_option) = match &point.source {
        MountSource::Tmpfs { size } => {
            ("tmpfs".to_owned(), "tmpfs", size.map(|bytes| format!("size={bytes}")))
        }
        MountSource::Bind { from } => (from.clone(), "none", Some("bind".to_owned())),
        MountSource::Device { device, fs_type } => {
            (device_path(device, udev), fs_type.as_deref().unwrap_or("auto"), None)
        }
        MountSource::Nfs { export } => (export.clone(), "nfs", None),
        // A mount point has a device in its place. systemd refuses a unit with no source.
        MountSource::Disk(_) => (String::new(), "auto", None),
    };
    // With nofail, a missing disk does not stop the machine from booting.
    let options: Vec<_> = own_option
        .into_iter()
        .chain(point.options.iter().cloned())
        .chain(["nofail".into()])
        .collect();
    let [what, path, kind, options] = [&what, &point.path, kind, &options.join(",")].map(literal);
    format!(
        "{MARK}\n[Unit]\nDescription=Drover mount {path}\nBefore=kubelet.service\n{needs}\n\
         [Mount]\nWhat={what}\nWhere={path}\nType={kind}\nOptions={options}\n\n[Install]\nWantedBy={}\n",
        target(point)
    )
}

/// A unit of Drover's own, since `/etc/crypttab` is someone else's file. It lasts as long as the mount.
fn unlock(disk: &ChosenDisk, check: Option<&str>, udev: bool) -> (String, String) {
    let check = check.map(|it| format!("ExecStartPre={it}\n")).unwrap_or_default();
    let device = device_path(&format!("UUID={}", disk.uuid), udev);
    let mapping = disk.mapping();
    let device_unit = path_unit_name(&device, "device");
    let waits =
        if udev { format!("BindsTo={device_unit}\nAfter={device_unit}\n") } else { String::new() };
    let text = format!(
        "{MARK}\n[Unit]\nDescription=Drover encrypted disk {}\nDefaultDependencies=no\nStopWhenUnneeded=yes\n\
         Conflicts=umount.target\nBefore=umount.target\n{waits}\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
         {check}ExecStart=cryptsetup open --key-file {} {device} {mapping}\nExecStop=cryptsetup close --deferred {mapping}\n",
        disk.name(),
        luks::key_file(&disk.uuid).display()
    );
    (luks::unit_name(&disk.uuid), text)
}

pub fn device_path(device: &str, udev: bool) -> String {
    udev_link(device).filter(|_| udev).unwrap_or_else(|| device.to_owned())
}

fn udev_link(device: &str) -> Option<String> {
    let (value, folder) =
        TAG_FOLDERS.iter().find_map(|(tag, folder)| Some((device.strip_prefix(tag)?, folder)))?;
    let mut link = format!("/dev/disk/{folder}/");
    for c in value.chars() {
        if !c.is_ascii() || c.is_ascii_alphanumeric() || "#+-.:=@_".contains(c) {
            link.push(c);
        } else {
            write!(link, "\\x{:02x}", u32::from(c)).ok()?;
        }
    }
    Some(link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specifiers_stay_text_and_labels_become_udev_links() {
        let point = MountPoint {
            path: "/mnt/100%h".into(),
            source: MountSource::Device { device: "LABEL=my disk".into(), fs_type: None },
            options: vec!["noatime".into()],
            required: false,
            published: false,
            disk: None,
            identities: Vec::new(),
        };
        assert!(text(&point, "", true).contains(
            "What=/dev/disk/by-label/my\\x20disk\nWhere=/mnt/100%%h\nType=auto\nOptions=noatime,nofail\n"
        ));
        assert!(text(&point, "", false).contains("What=LABEL=my disk\n"));
    }
}
