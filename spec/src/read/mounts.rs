//! The entries of `mounts`.

use crate::layer::Item;
use crate::reader::{Reader, Record};
use crate::setting::{Entry, Key};
use crate::text::quote;
use crate::tree::Node;
use crate::value::{ValueError, invalid};
use crate::{DiskRequest, Mount, MountSource, RaidLevel, keys, mount, quantity};

const SOURCES: [&str; 5] = ["tmpfs", "bind", "device", "nfs", "disk"];
/// Keys that mean something beside only one source.
const COMPANIONS: [(&str, &str); 6] = [
    ("fsType", "device"),
    ("format", "disk"),
    ("encrypt", "disk"),
    ("each", "disk"),
    ("raid", "disk"),
    ("ephemeral", "disk"),
];

impl Reader<'_> {
    pub(super) fn mount(&mut self, node: &Node) -> Option<Item> {
        let record = self.record(node, "a mount", &keys::MOUNT)?;
        let path = self.required(&record, "path", mount::mount_point);
        if self.is_removal(&record) {
            return Some(Item { key: Key::Mount(path?), entry: None, span: node.span });
        }
        let source = self.mount_source(node, &record);
        let options = self.mount_options(&record, source.as_ref());
        let (publish, adopts) = record.get("publish").and_then(|it| self.publish(it)).unzip();
        let adopt = self.switch(&record, "adopt") || adopts == Some(true);
        let required = self.switch(&record, "required");
        let mount = Mount { path: path?, source: source?, options, required, publish, adopt };
        if let Some((flaw, help)) = flaw(&mount) {
            return self.fail(
                node.span,
                format!("the mount at {} {flaw}", quote(&mount.path)),
                help,
            );
        }
        Some(Item {
            key: Key::Mount(mount.path.clone()),
            entry: Some(Entry::Mount(mount)),
            span: node.span,
        })
    }

    fn mount_source(&mut self, node: &Node, record: &Record) -> Option<MountSource> {
        let given: Vec<_> = SOURCES.into_iter().filter_map(|key| record.pair(key)).collect();
        let pair = match given.as_slice() {
            [only] => only,
            [] if SOURCES.iter().any(|key| record.is_excused(key)) => return None,
            [] => {
                return self.fail(
                    node.span,
                    "a mount has no source",
                    "add `disk`, `device`, `nfs`, `tmpfs` or `bind`",
                );
            }
            [first, second, ..] => {
                return self.fail(
                    second.key_span,
                    format!("a mount has both `{}` and `{}`", first.key, second.key),
                    "keep one",
                );
            }
        };
        for (key, source) in COMPANIONS.into_iter().filter(|(_, source)| *source != &*pair.key) {
            let Some(stray) = record.get(key) else { continue };
            let help = match source {
                "disk" => "remove it, or select the disk with `disk`, such as {serial: S64FNE0R}",
                _ => "remove it",
            };
            self.error(stray.span, format!("`{key}` only goes with `{source}`"), help);
        }
        match &*pair.key {
            "disk" => self.disk_request(&pair.value, record).map(MountSource::Disk),
            "nfs" => self.export(&pair.value).map(|export| MountSource::Nfs { export }),
            "device" => {
                let fs_type = self.optional(record, "fsType", parse_fs_type);
                let device = self.parse(&pair.value, "`device`", mount::clean_device)?;
                if mount::is_unstable_device(&device) {
                    let message = format!("{} may be another disk after a reboot", quote(&device));
                    self.warn(
                        pair.value.span,
                        message,
                        || "use UUID=, LABEL= or a path under /dev/disk/by-id",
                    );
                }
                Some(MountSource::Device { device, fs_type })
            }
            "bind" => Some(MountSource::Bind {
                from: self.parse(&pair.value, "`bind`", mount::clean_path)?,
            }),
            _ => {
                let size = self.record(&pair.value, "`tmpfs`", &keys::TMPFS)?.get("size");
                Some(MountSource::Tmpfs {
                    size: size.and_then(|size| self.parse(size, "`size`", parse_size)),
                })
            }
        }
    }

    /// `server:/path`, or the map that Kubernetes uses.
    fn export(&mut self, node: &Node) -> Option<String> {
        if node.as_map().is_none() {
            return self.parse(node, "`nfs`", mount::clean_export);
        }
        let record = self.record(node, "`nfs`", &keys::NFS)?;
        let [server, path] = ["server", "path"]
            .map(|key| self.require(&record, key).and_then(|it| self.text(it, "`nfs`")));
        self.check(node.span, "`nfs`", mount::clean_export(&format!("{}:{}", server?, path?)))
    }

    fn mount_options(&mut self, record: &Record, source: Option<&MountSource>) -> Vec<String> {
        let mut options = Vec::new();
        for node in self.list(record.get("options"), "`options`") {
            let written = self.text(node, "`options`").unwrap_or_default();
            for option in written.split(',').map(str::trim).filter(|option| !option.is_empty()) {
                if option.starts_with("size=")
                    && matches!(source, Some(MountSource::Tmpfs { size: Some(_) }))
                {
                    self.error(
                        node.span,
                        "the size is given both in `tmpfs` and as an option",
                        "keep one",
                    );
                }
                if self.check(node.span, "`options`", mount::check_option(option)).is_some() {
                    options.push(option.to_owned());
                }
                if option.starts_with("x-systemd.") && mount::check_option(option).is_ok() {
                    let message = format!(
                        "the mount option {} would have no effect: systemd reads it only in /etc/fstab",
                        quote(option)
                    );
                    self.forbid(node.span, message, "remove it");
                }
            }
        }
        options
    }
}

/// What is wrong with a mount as a whole, and what to do.
fn flaw(mount: &Mount) -> Option<(&'static str, &'static str)> {
    let (published, runtime) = (mount.publish.is_some(), mount.is_runtime_folder());
    let each = mount.disk_request().is_some_and(|request| request.each);
    Some(match &mount.source {
        MountSource::Bind { from } if mount::is_within(from, &mount.path) => {
            ("would hide its own source", "bind a folder from outside that path")
        }
        MountSource::Tmpfs { .. } | MountSource::Nfs { .. } if runtime => (
            "would hide files that the node needs at every boot",
            "use a `disk`, a `device` or a `bind`",
        ),
        MountSource::Disk(DiskRequest { each: true, raid: Some(_), .. }) => {
            ("has both `each` and `raid`", "remove `each`: an array takes every disk that matches")
        }
        MountSource::Disk(DiskRequest {
            ephemeral: true, raid: Some(RaidLevel::Mirror), ..
        }) => ("is an ephemeral mirror", "use `raid: 0`, or remove `ephemeral` to keep the data"),
        _ if runtime && (published || each) => {
            ("is the node's own folder", "remove `publish` and `each`")
        }
        MountSource::Bind { .. } | MountSource::Device { .. } | MountSource::Nfs { .. }
            if published && !mount.adopt =>
        {
            (
                "publishes a filesystem that Drover did not make",
                "add `adopt: true` if any claim may read and change its files",
            )
        }
        _ => return None,
    })
}

fn parse_size(text: &str) -> Result<u64, ValueError> {
    match quantity::parse_bytes(text)? {
        // The kernel reads 0 as no limit, and `512m` is half a byte here but 512 MiB in fstab.
        0..4096 => {
            Err(invalid(text, "as much as one page of memory", "write a size such as 512Mi or 2Gi"))
        }
        bytes => Ok(bytes),
    }
}

fn parse_fs_type(text: &str) -> Result<String, ValueError> {
    let fits = (1..=32).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if fits {
        Ok(text.to_ascii_lowercase())
    } else {
        Err(invalid(text, "a filesystem type", "write one such as ext4 or xfs"))
    }
}
