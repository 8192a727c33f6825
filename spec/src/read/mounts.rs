//! The entries of `mounts`.

use super::{Reader, Record};
use crate::kubelet::types::{ValueError, invalid};
use crate::layer::Item;
use crate::setting::{Entry, Key};
use crate::text::quote;
use crate::tree::Node;
use crate::{Mount, MountSource, mount, quantity};

const KEYS: &[&str] = &[
    "path", "tmpfs", "bind", "device", "fsType", "options", "remove", "disk", "format", "publish",
];
const SOURCES: [&str; 3] = ["tmpfs", "bind", "device"];

impl Reader<'_> {
    pub(super) fn mount(&mut self, node: &Node) -> Option<Item> {
        let record = self.record(node, "a mount", KEYS)?;
        for pair in ["disk", "format", "publish"].into_iter().filter_map(|key| record.pair(key)) {
            let help = "prepare the filesystem yourself, and mount it with `device: UUID=...`";
            self.error(pair.key_span, format!("`{}` is not supported yet", pair.key), help);
        }
        let path = self
            .require(&record, "path")
            .and_then(|path| self.parse(path, "`path`", mount::mount_point));
        if self.is_removal(&record) {
            return Some(Item { key: Key::Mount(path?), entry: None, span: node.span });
        }
        let source = self.mount_source(node, &record);
        let options = self.mount_options(&record, source.as_ref());
        let mount = Mount { path: path?, source: source?, options };
        if matches!(&mount.source, MountSource::Bind { from } if mount::is_within(from, &mount.path))
        {
            let message = format!("the mount at {} would hide its own source", quote(&mount.path));
            return self.fail(node.span, message, "bind a folder from outside that path");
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
            [] if record.pair("disk").is_some()
                || SOURCES.iter().any(|key| record.is_excused(key)) =>
            {
                return None;
            }
            [] => {
                return self.fail(
                    node.span,
                    "a mount has no source",
                    "add `tmpfs`, `bind` or `device`",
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
        let fs_type = record.get("fsType");
        match (&*pair.key, fs_type) {
            ("device", _) => {
                let fs_type = fs_type.and_then(|node| self.parse(node, "`fsType`", parse_fs_type));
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
            (_, Some(fs_type)) => {
                self.fail(fs_type.span, "`fsType` only goes with `device`", "remove it")
            }
            ("bind", _) => Some(MountSource::Bind {
                from: self.parse(&pair.value, "`bind`", mount::clean_path)?,
            }),
            _ => {
                let size = self.record(&pair.value, "`tmpfs`", &["size"])?.get("size");
                Some(MountSource::Tmpfs {
                    size: size.and_then(|size| self.parse(size, "`size`", parse_size)),
                })
            }
        }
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
            }
        }
        options
    }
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
