//! A config as a flat set of settings: the unit of merging, comparing and explaining.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Map, Value, json};

use crate::patch::Patch;
use crate::{ChosenDisk, HostSetting, Mount, NodeConfig, Taint, VolumeGroup, VolumeSet};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Label(String),
    /// `key:Effect`.
    Taint(String),
    Flag(String),
    /// The keys that lead to a value in the kubelet's config. They may hold dots, as `memory.available` does.
    Field(Vec<String>),
    Mount(String),
    VolumeGroup(String),
    Disk(String),
    Volumes(String),
    Host(String),
    /// Empty for the section itself.
    Kubernetes(Vec<String>),
    Secret(String),
    Patch,
    Patching,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Label(String),
    Taint(Taint),
    Flag(Vec<String>),
    Field(Value),
    Mount(Mount),
    VolumeGroup(VolumeGroup),
    Disk(ChosenDisk),
    Volumes(VolumeSet),
    Host(HostSetting),
    Secret(u64),
    Patch(Box<Patch>),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Key::Label(key) => write!(f, "labels.{key}"),
            Key::Taint(id) => write!(f, "taints.{id}"),
            Key::Flag(flag) => write!(f, "kubelet.args.{flag}"),
            Key::Field(path) => write!(f, "kubelet.config.{}", path.join(".")),
            Key::Mount(path) => write!(f, "mounts.{path}"),
            Key::VolumeGroup(name) => write!(f, "volumeGroups.{name}"),
            Key::Disk(name) => write!(f, "disks.{name}"),
            Key::Volumes(path) => write!(f, "volumes.{path}"),
            Key::Host(name) => write!(f, "host.{name}"),
            Key::Kubernetes(path) if path.is_empty() => f.write_str("kubernetes"),
            Key::Kubernetes(path) => write!(f, "kubernetes.{}", path.join(".")),
            Key::Secret(name) => write!(f, "secrets.{name}"),
            Key::Patch => f.write_str("patch"),
            Key::Patching => f.write_str("patching"),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Entry::Label(text) | Entry::Field(Value::String(text)) => f.write_str(text),
            Entry::Taint(taint) => taint.fmt(f),
            Entry::Flag(values) => f.write_str(&values.join(", ")),
            Entry::Field(value) => value.fmt(f),
            Entry::Mount(mount) => mount.fmt(f),
            Entry::VolumeGroup(group) => group.fmt(f),
            Entry::Disk(disk) => disk.fmt(f),
            Entry::Volumes(set) => set.fmt(f),
            Entry::Host(setting) => setting.fmt(f),
            Entry::Secret(version) => write!(f, "version {version}"),
            Entry::Patch(patch) => write!(f, "that of revision {}", patch.revision),
        }
    }
}

impl NodeConfig {
    pub(crate) fn entries(&self) -> BTreeMap<Key, Entry> {
        let mut all = BTreeMap::new();
        all.extend(
            self.labels
                .iter()
                .map(|(key, value)| (Key::Label(key.clone()), Entry::Label(value.clone()))),
        );
        all.extend(
            self.taints.iter().map(|taint| (Key::Taint(taint.id()), Entry::Taint(taint.clone()))),
        );
        all.extend(
            self.kubelet
                .args
                .iter()
                .map(|(flag, values)| (Key::Flag(flag.clone()), Entry::Flag(values.clone()))),
        );
        all.extend(
            self.mounts
                .iter()
                .map(|mount| (Key::Mount(mount.path.clone()), Entry::Mount(mount.clone()))),
        );
        all.extend(
            self.disks
                .iter()
                .map(|disk| (Key::Disk(disk.name().into()), Entry::Disk(disk.clone()))),
        );
        all.extend(
            self.volumes
                .iter()
                .map(|set| (Key::Volumes(set.path.clone()), Entry::Volumes(set.clone()))),
        );
        all.extend(
            self.volume_groups
                .iter()
                .map(|it| (Key::VolumeGroup(it.name.clone()), Entry::VolumeGroup(it.clone()))),
        );
        all.extend(self.host.iter().map(|it| (Key::Host(it.key()), Entry::Host(it.clone()))));
        all.extend(
            self.secrets.iter().map(|(name, it)| (Key::Secret(name.clone()), Entry::Secret(*it))),
        );
        all.extend(self.patch.clone().map(|it| (Key::Patch, Entry::Patch(it))));
        if self.is_patched_on_schedule {
            let effect = "the distribution's automatic updates and reboots are switched off";
            all.insert(Key::Patching, Entry::Field(effect.into()));
        }
        flatten(&self.kubelet.config, &[], Key::Field, &mut all);
        if let Some(membership) = &self.kubernetes {
            let role = match self.runs() {
                Some(crate::kubernetes::Runs::OnlyEtcd) => "etcd",
                Some(_) => "control plane",
                None => "worker",
            };
            all.insert(Key::Kubernetes(Vec::new()), Entry::Field(role.into()));
            let mut written = json!(self.control_plane());
            membership.version.inspect(|version| written["version"] = json!(version));
            if !membership.ignore_preflight_errors.is_empty() {
                written["ignorePreflightErrors"] = json!(membership.ignore_preflight_errors);
            }
            self.authority().inspect(|it| written["authority"] = json!(it.describe()));
            written.as_object().inspect(|it| flatten(it, &[], Key::Kubernetes, &mut all));
        }
        all
    }

    /// The inverse of `entries`, for entries in key order.
    pub(crate) fn from_entries<'a>(
        entries: impl IntoIterator<Item = (&'a Key, &'a Entry)>,
    ) -> NodeConfig {
        let mut config = NodeConfig::default();
        for pair in entries {
            match pair {
                (Key::Label(key), Entry::Label(value)) => {
                    drop(config.labels.insert(key.clone(), value.clone()))
                }
                (Key::Flag(flag), Entry::Flag(values)) => {
                    drop(config.kubelet.args.insert(flag.clone(), values.clone()))
                }
                (Key::Field(path), Entry::Field(value)) => {
                    put(&mut config.kubelet.config, path, value.clone())
                }
                (_, Entry::Taint(taint)) => config.taints.push(taint.clone()),
                (_, Entry::Mount(mount)) => config.mounts.push(mount.clone()),
                (_, Entry::Volumes(set)) => config.volumes.push(set.clone()),
                (_, Entry::Host(setting)) => config.host.push(setting.clone()),
                (_, Entry::VolumeGroup(group)) => config.volume_groups.push(group.clone()),
                (_, Entry::Disk(disk)) => config.disks.push(disk.clone()),
                _ => {}
            }
        }
        config.taints.sort();
        config
    }
}

fn flatten(
    map: &Map<String, Value>,
    parent: &[String],
    key_of: fn(Vec<String>) -> Key,
    into: &mut BTreeMap<Key, Entry>,
) {
    for (key, value) in map {
        let path = [parent, std::slice::from_ref(key)].concat();
        match value {
            Value::Object(inner) if !inner.is_empty() => flatten(inner, &path, key_of, into),
            _ => drop(into.insert(key_of(path), Entry::Field(value.clone()))),
        }
    }
}

/// Sets the value at `path`, making the maps on the way.
pub(crate) fn put(map: &mut Map<String, Value>, path: &[impl AsRef<str>], value: Value) {
    match path {
        [] => {}
        [key] => drop(map.insert(key.as_ref().to_owned(), value)),
        [key, rest @ ..] => {
            let slot = map.entry(key.as_ref()).or_insert(Value::Null);
            if !slot.is_object() {
                *slot = Value::Object(Map::new());
            }
            if let Value::Object(inner) = slot {
                put(inner, rest, value);
            }
        }
    }
}
