//! Checks that need the defaults, the pool and the node merged.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::host::{Content, File};
use crate::kubelet::effective::overridden;
use crate::layer::{Item, Layer, Merged};
use crate::reader::Reader;
use crate::setting::{Entry, Key};
use crate::text::quote;
use crate::{HostSetting, Pool};

/// A node's settings travel in one message.
const MAX_BYTES_OF_FILES: usize = 1 << 20;

impl Reader<'_> {
    pub(super) fn check_resolved(&mut self, defaults: &Layer, pools: &[Pool]) {
        self.check_removals(&Merged::default(), defaults);
        let base = Merged::of([defaults]);
        for pool in pools {
            self.check_removals(&base, &pool.layer);
            let inherited = Merged::of([defaults, &pool.layer]);
            self.check_kubelet(&inherited, pool);
            self.check_storage(&inherited);
            let is_one_node = pool.nodes.len() == 1 && pool.matcher.is_none() && !pool.ephemeral;
            self.check_origins(&inherited, is_one_node);
            self.check_files(&inherited);
            for node in &pool.nodes {
                self.check_removals(&inherited, &node.layer);
                if node.layer.items().any(|item| matches!(item.key, Key::Flag(_) | Key::Field(_))) {
                    self.check_kubelet(&Merged::of([defaults, &pool.layer, &node.layer]), pool);
                }
                if node.layer.items().any(|it| matches!(it.key, Key::Host(_))) {
                    self.check_files(&Merged::of([defaults, &pool.layer, &node.layer]));
                }
                if node.layer.items().any(|it| matches!(it.key, Key::Mount(_) | Key::Volumes(_))) {
                    let merged = Merged::of([defaults, &pool.layer, &node.layer]);
                    self.check_storage(&merged);
                    self.check_origins(&merged, true);
                }
            }
        }
    }

    /// A removal that finds nothing is a slip in the name, or a value that was left out.
    fn check_removals(&mut self, inherited: &Merged, layer: &Layer) {
        for item in layer
            .items()
            .filter(|item| item.entry.is_none() && inherited.under(&item.key).next().is_none())
        {
            let help = match item.key {
                Key::Label(_) => "for a label with an empty value, write \"\"",
                Key::Flag(_)
                | Key::Field(_)
                | Key::Host(_)
                | Key::Kubernetes(_)
                | Key::Patch
                | Key::Patching
                | Key::Secret(_) => {
                    "give it a value; null only removes what `defaults` or the pool set"
                }
                Key::Taint(_)
                | Key::Mount(_)
                | Key::Volumes(_)
                | Key::VolumeGroup(_)
                | Key::Disk(_) => "`remove` only removes what `defaults` or the pool set",
            };
            self.warn(
                item.span,
                format!(
                    "{} is not inherited, so there is nothing to remove",
                    quote(&item.key.to_string())
                ),
                || help,
            );
        }
    }

    /// No file may lie below another, or where `registries` writes one.
    fn check_files(&mut self, merged: &Merged) {
        let (mut files, mut registries) = (BTreeMap::new(), BTreeSet::new());
        let mut bytes = 0;
        for (item, entry) in merged.entries() {
            match entry {
                Entry::Host(HostSetting::File(File { content: Content::Theirs, .. })) => {}
                Entry::Host(HostSetting::File(File { path, .. })) => {
                    bytes += item.length_of_text();
                    if bytes > MAX_BYTES_OF_FILES {
                        let message = format!(
                            "a node's files may have {} MiB in all",
                            MAX_BYTES_OF_FILES >> 20
                        );
                        return self.error(item.span, message, "ship large files in a package");
                    }
                    files.insert(Path::new(path), item.span);
                }
                Entry::Host(HostSetting::Registry(registry)) => registries.extend(registry.files()),
                _ => {}
            }
        }
        for (path, span) in &files {
            let shown = quote(&path.to_string_lossy());
            if let Some(above) = path.ancestors().skip(1).find_map(|it| files.get(it)) {
                let message = format!("{shown} lies below the file at {}", self.location(*above));
                self.forbid(*span, message, "a path is a file or a folder; keep one");
            }
            if registries.iter().any(|it| it.starts_with(path) || path.starts_with(it)) {
                self.forbid(*span, format!("`registries` writes {shown} too"), "keep one");
            }
        }
    }

    fn check_kubelet(&mut self, merged: &Merged, pool: &Pool) {
        self.check_conflicts(merged);
        if !pool.is_control_plane() {
            return;
        }
        for key in [
            Key::Flag("pod-manifest-path".to_owned()),
            Key::Field(vec!["staticPodPath".to_owned()]),
        ] {
            if let Some(item) = merged.under(&key).next() {
                let message = format!(
                    "`{key}` is refused in the control-plane pool `{}`: moving it stops the API server and etcd",
                    pool.name
                );
                self.error(item.span, message, "set it in worker pools only");
            }
        }
    }

    fn check_conflicts(&mut self, merged: &Merged) {
        let config = merged.config().kubelet.config;
        for (item, entry) in merged.entries() {
            let (Item { key: Key::Flag(flag), span, .. }, Entry::Flag(values)) = (item, entry)
            else {
                continue;
            };
            for field in overridden(&config, flag, values) {
                let path = field.split('.').map(str::to_owned).collect();
                let other = merged.under(&Key::Field(path)).next().map_or(*span, |item| item.span);
                let message = format!(
                    "`--{flag}` and the field {} at {} set the same thing differently",
                    quote(&field),
                    self.location(other)
                );
                self.error(
                    *span,
                    message,
                    "the flag would win silently; keep one, or remove the inherited one with null",
                );
            }
        }
    }
}
