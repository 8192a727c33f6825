//! Mounts, and the rules that keep one from hiding the system or destroying data.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::DiskRequest;
use crate::quantity::format_bytes;
use crate::text::{is_control, quote};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub path: String,
    pub source: MountSource,
    /// In the order written, because a later option overrides an earlier one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    /// The kubelet stays down while it is missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// The storage class of its PersistentVolumes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub publish: Option<String>,
    /// A filesystem that Drover did not make may be published.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum MountSource {
    Tmpfs {
        /// In bytes. Without it the kernel allows half of the memory.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        size: Option<u64>,
    },
    Bind {
        from: String,
    },
    /// A filesystem that already exists.
    Device {
        device: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fs_type: Option<String>,
    },
    Nfs {
        /// `server:/path`
        export: String,
    },
    Disk(DiskRequest),
}

impl Mount {
    pub fn disk_request(&self) -> Option<&DiskRequest> {
        if let MountSource::Disk(request) = &self.source { Some(request) } else { None }
    }

    pub fn is_runtime_folder(&self) -> bool {
        RUNTIME_FOLDERS.contains(&&*self.path)
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            MountSource::Tmpfs { size: None } => write!(f, "tmpfs"),
            MountSource::Tmpfs { size: Some(size) } => write!(f, "tmpfs {}", format_bytes(*size)),
            MountSource::Bind { from } => write!(f, "bind {from}"),
            MountSource::Device { device, fs_type: None } => write!(f, "{device}"),
            MountSource::Device { device, fs_type: Some(fs_type) } => {
                write!(f, "{fs_type} on {device}")
            }
            MountSource::Nfs { export } => write!(f, "nfs {export}"),
            MountSource::Disk(request) => request.fmt(f),
        }?;
        if !self.options.is_empty() {
            write!(f, " ({})", self.options.join(","))?;
        }
        for (_, word) in
            [(self.required, "required"), (self.adopt, "adopted")].iter().filter(|it| it.0)
        {
            write!(f, ", {word}")?;
        }
        self.publish.as_ref().map_or(Ok(()), |class| write!(f, ", published as {class}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MountError {
    #[error("the path {} {rule}", quote(.path))]
    Path { path: String, rule: &'static str },
    #[error("a mount at {} would hide files that the node needs; choose a folder of its own, such as one under /mnt", quote(.0))]
    HidesSystem(String),
    #[error("the mount option {} {reason}; remove it", quote(.option))]
    Option { option: String, reason: &'static str },
    #[error("{} does not name a device; use UUID=, LABEL=, PARTUUID=, PARTLABEL= or a path under /dev", quote(.0))]
    Device(String),
    #[error("{} is not an NFS export; write server:/path, with an IPv6 address in brackets", quote(.0))]
    Export(String),
    #[error("volumes in {} would give pods files that the node needs; choose a folder of its own, such as one under /mnt", quote(.0))]
    ExposesSystem(String),
}

/// The system's folders that may be mounts after all, because the agent moves their files.
pub(crate) const RUNTIME_FOLDERS: [&str; 2] = ["/var/lib/containerd", "/var/lib/kubelet"];

/// Nothing is mounted at, above or inside these.
const SEALED: &[&str] = &[
    "/bin",
    "/boot",
    "/dev",
    "/efi",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
    "/opt/cni",
    "/var/lock",
    "/var/run",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/crio",
    "/var/lib/docker",
    "/var/lib/dpkg",
    "/var/lib/drover",
    "/var/lib/drover-agent",
    "/var/lib/drover-coordinator",
    "/var/lib/etcd",
    "/var/lib/kubelet",
    "/var/lib/rpm",
    "/var/lib/systemd",
    "/var/log/containers",
    "/var/log/journal",
    "/var/log/pods",
];
/// These hold the operator's way into the machine; folders inside them are free.
const HOMES: &[&str] = &["/home", "/root"];

pub(crate) fn is_within(path: &str, folder: &str) -> bool {
    folder == "/"
        || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// An absolute path without doubled or trailing slashes.
pub(crate) fn clean_path(path: &str) -> Result<String, MountError> {
    let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let rule = if !path.starts_with('/') {
        "is relative; start it with /"
    } else if parts.contains(&"..") {
        "holds `..`; write the folder's real path"
    } else if path.contains(|c| is_control(c) || c == '\\')
        || parts.iter().any(|part| part.trim() != *part)
    {
        "holds a control character, a backslash or a space at the edge of a name; remove it"
    } else if path.len() > 4095 {
        "is longer than Linux allows; shorten it"
    } else {
        return Ok(format!("/{}", parts.join("/")));
    };
    Err(MountError::Path { path: path.to_owned(), rule })
}

pub fn touches_the_system(path: &str) -> bool {
    HOMES.contains(&path) || SEALED.iter().any(|dir| is_within(path, dir) || is_within(dir, path))
}

pub(crate) fn volume_folder(path: &str) -> Result<String, MountError> {
    let path = clean_path(path)?;
    if touches_the_system(&path) { Err(MountError::ExposesSystem(path)) } else { Ok(path) }
}

pub(crate) fn clean_export(export: &str) -> Result<String, MountError> {
    let clean = || {
        let (server, path) = export.split_at(export.find(":/")?);
        let is_server = match server.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
            None => {
                server.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && server.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
            }
        };
        is_server.then_some(format!("{server}:{}", clean_path(&path[1..]).ok()?))
    };
    clean().ok_or_else(|| MountError::Export(export.to_owned()))
}

pub(crate) fn mount_point(path: &str) -> Result<String, MountError> {
    let path = clean_path(path)?;
    if touches_the_system(&path) && !RUNTIME_FOLDERS.contains(&&*path) {
        return Err(MountError::HidesSystem(path));
    }
    // The unit is named after the path, where an escaped byte takes four of 255 characters.
    let escaped: usize = path
        .bytes()
        .map(|b| if b.is_ascii_alphanumeric() || b"/:_.".contains(&b) { 1 } else { 4 })
        .sum();
    if escaped + ".mount".len() > 255 {
        return Err(MountError::Path {
            path,
            rule: "is too long for a systemd mount unit; shorten it",
        });
    }
    Ok(path)
}

pub(crate) fn check_option(option: &str) -> Result<(), MountError> {
    let name = option.split('=').next().unwrap_or(option).to_ascii_lowercase();
    let reason = match name.as_str() {
        _ if !option.chars().all(|c| c.is_ascii_alphanumeric() || "=-_.:/+@".contains(c)) => {
            "holds a space or another character that a mount unit would read as syntax"
        }
        "x-systemd.makefs" | "x-systemd.growfs" => "would write to the disk",
        "x-mount.owner" | "x-mount.group" | "x-mount.mode" => {
            "would change the data that is mounted"
        }
        "noauto" | "x-systemd.automount" => "would leave the path unmounted at boot",
        "remount" | "move" => "would alter a mount that is not Drover's",
        "helper" | "uhelper" => "would run another program",
        _ if name.starts_with("x-systemd.") && !name.ends_with("-timeout") => {
            "would tie the mount to other units"
        }
        _ => return Ok(()),
    };
    Err(MountError::Option { option: option.to_owned(), reason })
}

/// A device in the form that mount units take. `blkid` prints values in quotes, so those may stay on.
pub(crate) fn clean_device(device: &str) -> Result<String, MountError> {
    let invalid = || MountError::Device(device.to_owned());
    if device.starts_with('/') {
        return clean_path(device)
            .ok()
            .filter(|path| path.starts_with("/dev/"))
            .ok_or_else(invalid);
    }
    let (tag, value) = device.split_once('=').ok_or_else(invalid)?;
    let tag = tag.to_ascii_uppercase();
    let value = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value);
    let fits = match tag.as_str() {
        "UUID" | "PARTUUID" => value.chars().all(|c| c.is_ascii_hexdigit() || c == '-'),
        "LABEL" | "PARTLABEL" => value.trim() == value && !value.contains(['"', '\'', '\\']),
        _ => false,
    };
    if fits && (1..=128).contains(&value.len()) {
        Ok(format!("{tag}={value}"))
    } else {
        Err(invalid())
    }
}

/// Whether the kernel may give this name to another disk at the next boot.
pub(crate) fn is_unstable_device(device: &str) -> bool {
    device.strip_prefix("/dev/").is_some_and(|name| !name.contains('/'))
}
