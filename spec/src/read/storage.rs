//! A mount's `disk` and `publish`, and the entries of `volumes`.

use std::collections::HashMap;
use std::path::Path;

use crate::layer::{Item, Merged};
use crate::reader::{Reader, Record};
use crate::setting::{Entry, Key};
use crate::shape::Section;
use crate::text::quote;
use crate::tree::Node;
use crate::value::{ValueError, invalid, parse_bool, parse_int};
use crate::{
    DiskRequest, DiskSelector, Filesystem, MAX_VOLUMES, MountSource, RaidLevel, VolumeGroup,
    VolumeKind, VolumeSet, keys, mount, names, overlap, quantity,
};

impl Reader<'_> {
    pub(super) fn disk_request(&mut self, node: &Node, mount: &Record) -> Option<DiskRequest> {
        let (selector, record) = self.selector(node, &keys::DISK)?;
        let [inner, outer] = [&record, mount].map(|it| self.optional(it, "raid", parse_level));
        if inner.zip(outer).is_some_and(|(inner, outer)| inner != outer) {
            self.error(
                node.span,
                "`raid` has one level in `disk` and another beside it",
                "keep one",
            );
        }
        let request = DiskRequest {
            selector,
            each: self.switch(&record, "each") | self.switch(mount, "each"),
            format: self.optional(mount, "format", parse_format),
            encrypt: self.switch(mount, "encrypt"),
            raid: inner.or(outer),
            ephemeral: self.switch(mount, "ephemeral"),
        };
        let writers = [
            ("encrypt", request.encrypt),
            ("raid", request.raid.is_some()),
            ("ephemeral", request.ephemeral),
        ];
        for (key, _) in writers.into_iter().filter(|it| it.1) {
            if mount.get("format").is_none() && !mount.is_excused("format") {
                self.error(
                    node.span,
                    format!("`{key}` needs `format`"),
                    "add `format: ext4` or `xfs`",
                );
            }
        }
        Some(request)
    }

    pub(super) fn volume_group(&mut self, node: &Node) -> Option<Item> {
        let record = self.record(node, "a volume group", &keys::VOLUME_GROUP)?;
        let name = self.required(&record, "name", parse_group_name);
        let entry = if self.is_removal(&record) {
            None
        } else {
            let adopt = self.switch(&record, "adopt");
            let disk = self.require(&record, "disk")?;
            let (selector, _) = self.selector(disk, &keys::GROUP_DISKS)?;
            Some(Entry::VolumeGroup(VolumeGroup { name: name.clone()?, selector, adopt }))
        };
        Some(Item { key: Key::VolumeGroup(name?), entry, span: node.span })
    }

    fn selector<'n>(
        &mut self,
        node: &'n Node,
        section: &'static Section,
    ) -> Option<(DiskSelector, Record<'n>)> {
        if node.as_str().is_some() {
            return self.fail(
                node.span,
                "`disk` takes a selector, since a kernel name may be another disk after a reboot",
                "write one such as {serial: S64FNE0R}; `drover disks` shows what there is",
            );
        }
        let record = self.record(node, "`disk`", section)?;
        let [serial, wwid, model] = ["serial", "wwid", "model"]
            .map(|key| self.parse(record.get(key)?, &format!("`{key}`"), parse_label));
        let [min_size, max_size] = ["minSize", "maxSize"]
            .map(|key| self.parse(record.get(key)?, &format!("`{key}`"), parse_disk_size));
        let rotational = self.optional(&record, "rotational", parse_bool);
        // A value that was left out must not widen the selector to other disks.
        for pair in node.as_map().into_iter().flatten().filter(|pair| pair.value.is_null()) {
            let message = format!("{} in `disk` has no value", quote(&pair.key));
            self.error(pair.key_span, message, "give it one, or remove the key");
        }
        if node
            .as_map()
            .is_none_or(|pairs| pairs.iter().all(|pair| matches!(&*pair.key, "each" | "raid")))
        {
            let help = "add `serial`, `wwid`, `model`, `rotational`, `minSize` or `maxSize`";
            self.error(node.span, "`disk` does not say which disk", help);
        }
        if min_size.zip(max_size).is_some_and(|(least, most)| least > most) {
            self.error(node.span, "`minSize` is more than `maxSize`", "swap them");
        }
        Some((DiskSelector { serial, wwid, model, rotational, min_size, max_size }, record))
    }

    /// The storage class, and whether `publish` says `adopt`.
    pub(super) fn publish(&mut self, node: &Node) -> Option<(String, bool)> {
        let record = self.record(node, "`publish`", &keys::PUBLISH)?;
        let adopt = self.switch(&record, "adopt");
        Some((self.storage_class(&record)?, adopt))
    }

    fn storage_class(&mut self, record: &Record) -> Option<String> {
        let class = self.require(record, "storageClass")?;
        self.checked(class, "`storageClass`", names::check_object_name)
    }

    pub(super) fn volume_set(&mut self, node: &Node) -> Option<Item> {
        let record = self.record(node, "an entry of `volumes`", &keys::VOLUME_SET)?;
        let (path, shares) = match (record.get("share"), record.get("discover")) {
            (Some(path), None) => (self.parse(path, "`share`", mount::volume_folder), true),
            (None, Some(path)) => (self.parse(path, "`discover`", mount::volume_folder), false),
            _ if record.is_excused("share") || record.is_excused("discover") => return None,
            _ => {
                let message = "an entry of `volumes` needs either `share` or `discover`";
                return self.fail(node.span, message, "give one of them a path");
            }
        };
        if self.is_removal(&record) {
            return Some(Item { key: Key::Volumes(path?), entry: None, span: node.span });
        }
        let kind = match (shares, record.get("count")) {
            (true, _) => (self.require(&record, "count"))
                .and_then(|it| self.parse(it, "`count`", |it| parse_int(it, 1, MAX_VOLUMES as i64)))
                .and_then(|count| Some(VolumeKind::Share { count: count.try_into().ok()? })),
            (false, None) => Some(VolumeKind::Discover),
            (false, Some(count)) => {
                self.fail(count.span, "`count` only goes with `share`", "remove it")
            }
        };
        let (adopt, class) = (self.switch(&record, "adopt"), self.storage_class(&record));
        let set = VolumeSet { path: path?, kind: kind?, storage_class: class?, adopt };
        let key = Key::Volumes(set.path.clone());
        Some(Item { key, entry: Some(Entry::Volumes(set)), span: node.span })
    }

    /// What binds and NFS make of the published folders. `is_one_node` if no other node has these settings.
    pub(super) fn check_origins(&mut self, merged: &Merged, is_one_node: bool) {
        let leads_elsewhere = |entry: &Entry| matches!(entry, Entry::Mount(it) if matches!(it.source, MountSource::Bind { .. } | MountSource::Nfs { .. }));
        if !merged.entries().any(|(_, entry)| leads_elsewhere(entry)) {
            return;
        }
        let config = merged.config();
        let published = merged.entries().filter_map(|(item, entry)| match entry {
            Entry::Mount(mount) if mount.publish.is_some() => Some((item.span, &mount.path)),
            Entry::Volumes(set) => Some((item.span, &set.path)),
            _ => None,
        });
        // With more, every node refuses the change.
        let places: Vec<_> = published
            .take(MAX_VOLUMES)
            .map(|(span, path)| (span, path, config.origin_of(path)))
            .collect();
        for (index, (span, path, origin)) in places.iter().enumerate() {
            let rival =
                places[..index].iter().find(|it| overlap(&it.2, origin) && !overlap(it.1, path));
            let (flaw, help) = if mount::touches_the_system(origin) {
                (
                    "which holds files that the node needs".into(),
                    "bind a folder of its own, such as one under /srv",
                )
            } else if let Some((other, ..)) = rival {
                (
                    format!("and so does the entry at {}", self.location(*other)),
                    "give each a folder of its own",
                )
            } else if !origin.starts_with('/') && !is_one_node {
                (
                    "and so would every other node of the pool".into(),
                    "set it for one node, or use Kubernetes' own `nfs` volumes",
                )
            } else {
                continue;
            };
            self.forbid(
                *span,
                format!("{} publishes {}, {flaw}", quote(path), quote(origin)),
                help,
            );
        }
    }

    fn check_kubelet_folder(&mut self, merged: &Merged) {
        let ephemeral = merged.entries().filter_map(|(item, entry)| match entry {
            Entry::Mount(mount) if mount.disk_request()?.ephemeral => {
                Some((item.span, &mount.path))
            }
            _ => None,
        });
        let mut folder = None;
        for (span, path) in ephemeral {
            let folder =
                folder.get_or_insert_with(|| merged.config().origin_of("/var/lib/kubelet"));
            if mount::is_within(folder, path) {
                self.error(
                    span,
                    format!("{} is ephemeral, and would lose the kubelet's credentials", quote(path)),
                    "keep /var/lib/kubelet on a disk that lasts; /var/lib/containerd may be ephemeral",
                );
            }
        }
    }

    /// Two claims must never see each other's files, and the folders of `each` are Drover's to name.
    pub(super) fn check_storage(&mut self, merged: &Merged) {
        let places: Vec<_> = (merged.entries())
            .filter_map(|(item, entry)| match entry {
                Entry::Mount(mount) => Some((item, entry, &mount.path)),
                Entry::Volumes(set) => Some((item, entry, &set.path)),
                _ => None,
            })
            .collect();
        let is_exclusive = |entry: &Entry| match entry {
            Entry::Mount(mount) => {
                mount.publish.is_some()
                    || matches!(&mount.source, MountSource::Disk(request) if request.each)
            }
            _ => true,
        };
        let mut exclusive = HashMap::<_, Vec<_>>::new();
        for (item, entry, path) in places.iter().filter(|it| is_exclusive(it.1)) {
            exclusive.entry(Path::new(path)).or_default().push((item, entry));
        }
        self.check_kubelet_folder(merged);
        for (inner, inner_entry, path) in places.iter().filter(|_| !exclusive.is_empty()) {
            let around = Path::new(path).ancestors().filter_map(|it| exclusive.get(it)).flatten();
            for (outer, outer_entry) in around.filter(|(outer, _)| outer.key != inner.key) {
                let allowed = match (outer_entry, inner_entry) {
                    // The mount holds the shared folders, or is there to be discovered.
                    (Entry::Volumes(set), Entry::Mount(mount)) => {
                        mount.publish.is_none()
                            && (set.kind == VolumeKind::Discover || mount.path == set.path)
                    }
                    (Entry::Mount(mount), Entry::Volumes(set)) => {
                        mount.publish.is_none() && set.kind == VolumeKind::Discover
                    }
                    _ => false,
                };
                if !allowed {
                    let message = format!(
                        "{} lies in {} ({}), which is published or holds one folder per disk",
                        quote(&inner.key.to_string()),
                        quote(&outer.key.to_string()),
                        self.location(outer.span)
                    );
                    self.error(inner.span, message, "give each a folder of its own");
                }
            }
        }
    }
}

fn parse_label(text: &str) -> Result<String, ValueError> {
    match text.trim() {
        "" => Err(invalid(text, "a disk's serial, WWID or model", "see `drover disks`")),
        label => Ok(label.to_owned()),
    }
}

fn parse_disk_size(text: &str) -> Result<u64, ValueError> {
    match quantity::parse_bytes(text)? {
        // `500` and `500m` are far more likely a forgotten unit than a wish for any disk at all.
        0..1_000_000 => Err(invalid(text, "the size of a disk", "write one such as 500Gi or 2T")),
        bytes => Ok(bytes),
    }
}

fn parse_format(text: &str) -> Result<Filesystem, ValueError> {
    let mut kinds = [Filesystem::Ext4, Filesystem::Xfs].into_iter();
    (kinds.find(|kind| kind.as_str().eq_ignore_ascii_case(text)))
        .ok_or_else(|| invalid(text, "a filesystem that Drover makes", "use ext4 or xfs"))
}

fn parse_level(text: &str) -> Result<RaidLevel, ValueError> {
    match text.to_ascii_lowercase().trim_start_matches("raid") {
        "0" => Ok(RaidLevel::Stripe),
        "1" => Ok(RaidLevel::Mirror),
        _ => {
            Err(invalid(text, "a RAID level that Drover makes", "use 0 to stripe, or 1 to mirror"))
        }
    }
}

/// By LVM's rules, less the names that it could take for an option or a path.
fn parse_group_name(text: &str) -> Result<String, ValueError> {
    let fits = text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+_.-".contains(c));
    let help = "use up to 64 letters, digits and `+_.-`, and start with a letter or a digit";
    fits.then(|| text.to_owned()).ok_or_else(|| invalid(text, "the name of a volume group", help))
}
