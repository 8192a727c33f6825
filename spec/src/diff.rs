//! The changes between two configs, each with its row in the table of disruption classes.

use std::collections::BTreeSet;

use crate::kubelet::{self, effective::CPU_STATE_FILE};
use crate::mount::is_within;
use crate::setting::{Entry, Key};
use crate::{MountSource, NodeConfig, Rule, TaintEffect};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Change {
    /// The flat name, as in [`NodeConfig::settings`].
    pub setting: String,
    pub old: Option<String>,
    pub new: Option<String>,
    pub rule: Rule,
}

/// Labels first, then taints, flags, fields and mounts. Empty exactly when two canonical configs are equal.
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
        (Key::Label(_), None, _) => Rule::LabelAdded,
        (Key::Label(_), ..) => Rule::LabelChanged,
        (_, _, Some(Entry::Taint(taint))) if taint.effect == TaintEffect::NoExecute => {
            Rule::NoExecuteTaintAdded
        }
        (Key::Taint(_), ..) => Rule::TaintChanged,
        (Key::Mount(_), _, None) => Rule::MountRemoved,
        (Key::Mount(path), None, _) if !covers_a_mount(path, have) => Rule::MountAdded,
        (Key::Mount(_), ..) => Rule::MountChanged,
        (Key::Flag(flag), ..) => {
            kubelet_rule(kubelet::field_of_flag(flag).unwrap_or_default(), have, want)
        }
        (Key::Field(path), ..) => kubelet_rule(path.first().map_or("", String::as_str), have, want),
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
