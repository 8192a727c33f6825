//! Groups nodes into pools, and says each shared setting once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use drover_spec::Role;
use drover_spec::names::check_pool_name;

use crate::draft::{Draft, Node, Pool};
use crate::settings::{Section, Settings};

/// For one set of roles. Nodes of any further kind share a pool and keep their settings to themselves.
const MAX_KINDS: usize = 20;
const ROLE_LABEL: &str = "node-role.kubernetes.io/";

/// For sources that have no pools. Workers that are alike in taints and kubelet settings get their own.
pub fn group(draft: &mut Draft, nodes: Vec<(BTreeSet<Role>, Node)>) {
    let mut by_roles = BTreeMap::<_, BTreeMap<String, Vec<Node>>>::new();
    for (roles, node) in nodes {
        let sections = [Section::Taints, Section::Args, Section::Config, Section::Mounts];
        let traits = sections.into_iter().flat_map(|it| node.settings.section(it));
        let kind: String = traits.map(|(id, value)| format!("{id}={value}\n")).collect();
        by_roles.entry(roles).or_default().entry(kind).or_default().push(node);
    }
    for (roles, kinds) in by_roles {
        let mut common = Pool::new(name_of(&roles), roles.iter().copied());
        let mut kinds: Vec<_> = kinds.into_iter().collect();
        let is_tainted = |node: &Node| node.settings.section(Section::Taints).next().is_some();
        kinds.sort_by_key(|(_, nodes)| (nodes.first().map(is_tainted), Reverse(nodes.len())));
        let mut own = Vec::new();
        for (_, nodes) in kinds {
            let stands_out = !common.nodes.is_empty() && nodes.len() > 1 && own.len() < MAX_KINDS;
            if stands_out && !common.is_control_plane() {
                let name = nodes.first().and_then(name_by_purpose).unwrap_or(common.name.clone());
                own.push(Pool { nodes, ..Pool::new(&name, [Role::Worker]) });
            } else {
                common.nodes.extend(nodes);
            }
        }
        [common].into_iter().chain(own).for_each(|pool| drop(draft.add(pool)));
    }
}

fn name_of(roles: &BTreeSet<Role>) -> &'static str {
    match [Role::ControlPlane, Role::Etcd, Role::Worker].map(|role| roles.contains(&role)) {
        [true, true, false] => "control",
        [true, true, true] => "all-roles",
        [true, false, false] => "control-plane",
        [true, false, true] => "control-plane-workers",
        [false, true, false] => "etcd",
        [false, true, true] => "etcd-workers",
        [false, false, _] => "workers",
    }
}

/// `dedicated=db:NoSchedule` gives `db`, and `example.com/gpu=true:NoSchedule` gives `gpu`.
fn name_by_purpose(node: &Node) -> Option<String> {
    let role = node.settings.section(Section::Labels).find_map(|it| it.0.strip_prefix(ROLE_LABEL));
    let name = role.or_else(|| {
        let (pair, _) =
            node.settings.section(Section::Taints).next()?.1.as_str()?.rsplit_once(':')?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let says_little = value.len() < 2 || ["true", "yes", "present", "only"].contains(&value);
        if says_little { key.rsplit('/').next() } else { Some(value) }
    })?;
    check_pool_name(name).ok().map(|()| name.to_owned())
}

pub fn tidy(draft: &mut Draft) {
    draft.pools.sort_by_cached_key(|it| (!it.is_control_plane(), in_counting_order(&it.name)));
    for pool in &mut draft.pools {
        pool.nodes.sort_by_cached_key(|it| in_counting_order(it.id()));
        let mut own: Vec<_> = pool.nodes.iter_mut().map(|it| &mut it.settings).collect();
        lift(&mut own, &mut pool.settings);
    }
    // What a pool's only node has in common with all other pools is a default too.
    let mut own: Vec<_> = (draft.pools.iter_mut())
        .map(|pool| match pool.nodes.as_mut_slice() {
            [only] if pool.settings.0.is_empty() => &mut only.settings,
            _ => &mut pool.settings,
        })
        .collect();
    lift(&mut own, &mut draft.defaults);
}

/// The labels of a lone node may be about that machine, and not about any that join it later.
fn lift(children: &mut [&mut Settings], parent: &mut Settings) {
    let [first, others @ ..] = children else { return };
    let is_shared = |(key, value): &(&(Section, String), &serde_json::Value)| {
        !others.is_empty() && others.iter().all(|it| it.0.get(*key) == Some(*value))
    };
    let shared: BTreeMap<_, _> =
        first.0.iter().filter(is_shared).map(|(key, value)| (key.clone(), value.clone())).collect();
    parent.0.extend(shared);
    for child in children {
        child.0.retain(|key, value| parent.0.get(key) != Some(value));
    }
}

/// `w2` comes before `w10`.
fn in_counting_order(name: &str) -> (Vec<u8>, String) {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let padded = runs.flat_map(|run| {
        let width = if run.iter().all(u8::is_ascii_digit) { 12usize } else { 0 };
        std::iter::repeat_n(b'0', width.saturating_sub(run.len())).chain(run.iter().copied())
    });
    (padded.collect(), name.to_owned())
}
