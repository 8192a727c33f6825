//! The changes between two configs, each with its row in the table of disruption classes.

use std::collections::BTreeSet;

use crate::kubelet::effective::CPU_STATE_FILE;
use crate::mount::is_within;
use crate::names::KEYRING;
use crate::setting::{Entry, Key};
use crate::{
    ChosenDisk, DiskRole, HostSetting, Mount, MountSource, NodeConfig, Rule, TaintEffect, kubelet,
};

/// Each takes a node out of every load balancer, or out of the reckoning of whether a zone is down.
const BALANCER_LABELS: [&str; 3] = [
    "alpha.service-controller.kubernetes.io/exclude-balancer",
    "node.kubernetes.io/exclude-disruption",
    "node.kubernetes.io/exclude-from-external-load-balancers",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Change {
    /// The flat name, as in [`NodeConfig::settings`].
    pub setting: String,
    pub old: Option<String>,
    pub new: Option<String>,
    pub rule: Rule,
}

/// Labels first, then taints, flags, fields, storage and the host. Empty exactly when two canonical configs are equal.
pub fn diff(have: &NodeConfig, want: &NodeConfig) -> Vec<Change> {
    let (before, after) = (have.entries(), want.entries());
    let keys: BTreeSet<&Key> = before.keys().chain(after.keys()).collect();
    let change = |key: &Key| {
        let (old, new) = (before.get(key), after.get(key));
        (old != new).then(|| Change {
            setting: key.to_string(),
            old: old.map(Entry::to_string),
            new: new.map(Entry::to_string),
            rule: rule(key, old, new, have, want),
        })
    };
    keys.into_iter().filter_map(change).collect()
}

fn rule(
    key: &Key,
    old: Option<&Entry>,
    new: Option<&Entry>,
    have: &NodeConfig,
    want: &NodeConfig,
) -> Rule {
    match (key, old, new) {
        (Key::Label(key), ..) if BALANCER_LABELS.contains(&&**key) => Rule::LabelSteers,
        (Key::Label(_), None, _) => Rule::LabelAdded,
        (Key::Label(_), ..) => Rule::LabelChanged,
        (_, _, Some(Entry::Taint(taint))) if taint.effect == TaintEffect::NoExecute => {
            Rule::NoExecuteTaintAdded
        }
        (Key::Taint(_), ..) => Rule::TaintChanged,
        (Key::Host(_), ..) => match new.or(old) {
            Some(Entry::Host(setting)) => setting.rule(),
            _ => Rule::HostSetting,
        },
        // A node that is only being adopted restarts what its own check finds to differ.
        (Key::Kubernetes(_), ..) if have.kubernetes.is_none() || want.kubernetes.is_none() => {
            Rule::ClusterSetting
        }
        (Key::Kubernetes(path), ..) => match path.first().map_or("", String::as_str) {
            "version" if old.is_some() && new.is_some() => Rule::Upgrade,
            "authority" => Rule::Certificates,
            "apiServer"
            | "controllerManager"
            | "scheduler"
            | "etcd"
            | "audit"
            | "eventRateLimit"
            | "podSecurity"
            | "authenticationWebhook"
            | "renewal"
            | "vip" => Rule::ControlPlaneSetting,
            _ => Rule::ClusterSetting,
        },
        (Key::Secret(name), _, Some(_)) if name == KEYRING => Rule::ControlPlaneSetting,
        (Key::Secret(name), ..) => {
            let users = want.host.iter().filter(|setting| setting.secret() == Some(name));
            users.map(HostSetting::rule).max().unwrap_or(Rule::HostSetting)
        }
        (Key::Patch | Key::Patching, ..) => Rule::PatchLevel,
        (Key::Volumes(_) | Key::VolumeGroup(_), ..) => Rule::VolumesChanged,
        (Key::Disk(_), ..) => {
            let [old, new] = [old, new].map(|entry| match entry {
                Some(Entry::Disk(disk)) => Some(disk),
                _ => None,
            });
            disk_rule(old, new, have, want)
        }
        (Key::Mount(path), ..) if moves_a_folder(path, have, want) => Rule::FolderMoved,
        (_, Some(Entry::Mount(old)), Some(Entry::Mount(new))) if stays_mounted(old, new) => {
            Rule::MountMarked
        }
        (Key::Mount(_), _, None) => Rule::MountRemoved,
        (Key::Mount(path), None, _) if !covers_a_mount(path, have) => Rule::MountAdded,
        (Key::Mount(_), ..) => Rule::MountChanged,
        (Key::Flag(flag), ..) => {
            kubelet_rule(kubelet::field_of_flag(flag).unwrap_or_default(), have, want)
        }
        (Key::Field(path), ..) => kubelet_rule(path.first().map_or("", String::as_str), have, want),
    }
}

/// Whether the mount at `path` holds the kubelet's or containerd's folder, and that moves.
fn moves_a_folder(path: &str, have: &NodeConfig, want: &NodeConfig) -> bool {
    have.moved_folders(want).into_iter().any(|folder| {
        let mut behind = [have, want].into_iter().flat_map(|config| config.mounts_behind(folder));
        folder == path
            || behind.any(|point| point.disk.map_or(point.path, |disk| disk.mount) == path)
    })
}

/// A new selector that lets a disk go shows as a change of that disk.
fn stays_mounted(old: &Mount, new: &Mount) -> bool {
    let same_source = match (old.disk_request(), new.disk_request()) {
        (Some(old), Some(new)) => (old.each, old.raid) == (new.each, new.raid),
        _ => old.source == new.source,
    };
    same_source && old.options == new.options
}

fn disk_rule(
    old: Option<&ChosenDisk>,
    new: Option<&ChosenDisk>,
    have: &NodeConfig,
    want: &NodeConfig,
) -> Rule {
    if [old, new].iter().flatten().any(|disk| moves_a_folder(&disk.mount, have, want)) {
        return Rule::FolderMoved;
    }
    match (old.filter(|disk| !disk.retired), new) {
        (_, Some(ChosenDisk { retired: true, .. })) | (None, None) => Rule::DiskRetired,
        (Some(old), None) if old.role == DiskRole::PhysicalVolume => Rule::VolumesChanged,
        // A rollback forgets a new member, and leaves it in its array.
        (Some(old), None) if !old.role.has_filesystem() => Rule::MountMarked,
        (Some(_), None) => Rule::MountRemoved,
        (Some(old), Some(new))
            if *old == ChosenDisk { ephemeral: old.ephemeral, ..new.clone() } =>
        {
            Rule::MountMarked
        }
        (Some(_), Some(_)) => Rule::MountChanged,
        (None, Some(new)) if want.disks_to_format(have).any(|it| it == new) => Rule::DiskFormatted,
        (None, Some(_)) => Rule::MountAdded,
    }
}

/// A new mount above an existing one, or above a bind's source, changes what that one shows.
fn covers_a_mount(path: &str, have: &NodeConfig) -> bool {
    have.mounts.iter().any(|mount| {
        is_within(&mount.path, path)
            || matches!(&mount.source, MountSource::Bind { from } if is_within(from, path))
    })
}

fn kubelet_rule(field: &str, have: &NodeConfig, want: &NodeConfig) -> Rule {
    let effective = |config: &NodeConfig| {
        kubelet::effective(Some(&config.kubelet.config), &[], &config.kubelet.args)
    };
    let moves_pinned_cpus = matches!(field, "kubeReserved" | "systemReserved")
        && kubelet::stale_state_files(&effective(have), &effective(want)).contains(&CPU_STATE_FILE);
    if moves_pinned_cpus { Rule::CpuManager } else { Rule::of_kubelet_field(field) }
}
