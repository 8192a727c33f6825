//! What a plan says about the cluster as a whole.

use drover_engine::planner::EtcdPod;
use drover_proto::text::some_of;
use drover_proto::v1;
use drover_spec::kubernetes::{Addon, Kubernetes, Release, Runs};
use drover_spec::{Cluster, Role};

use super::addon_objects::has_same_objects;
use crate::state::Fleet;
use crate::state::due::{founder, is_control, members};
use crate::state::node::Node;

/// How many minor versions a kubelet may be behind the API server.
pub const MAX_SKEW: u32 = 3;

/// `upgrades` says whether any node has another version than the spec asks for.
pub fn review(fleet: &Fleet, spec: &Cluster, upgrades: bool, plan: &mut v1::Plan) {
    let before = fleet.specs().get(&fleet.rollout().last_completed());
    let old = before.and_then(|it| it.kubernetes.as_ref());
    if let Some(section) = &spec.kubernetes {
        let unread = section.unread();
        plan.refusals.extend(
            unread.map(|(_, key)| format!("the add-on file {key} was not sent with the spec")),
        );
        joining(fleet, spec, section, plan);
        plan.refusals.extend(changed_roles(fleet, spec));
        let is_managed =
            |name: &str| members(fleet, spec).any(|(it, _, pool)| it == name && is_control(pool));
        if let Some(version) =
            section.version.filter(|it| old.is_some_and(|old| old.version != Some(*it)))
        {
            plan.refusals.extend(skew(fleet, spec, version));
            plan.refusals.extend(fleet.unmanaged_obstacle("the upgrade", is_managed));
            let place = match section.etcd_is_apart {
                true => "node of etcd",
                false => "control plane that runs etcd",
            };
            let step = format!(
                "upgrade to {version}, after a snapshot on each {place}; a failure pauses it"
            );
            plan.steps.extend(upgrades.then_some(step));
        }
        if section.encryption_key != old.and_then(|it| it.encryption_key) {
            plan.refusals.extend(fleet.obstacle_to_encryption(is_managed));
        }
        if section.snapshots.is_some() && has_no_etcd_of_its_own(fleet, spec) {
            plan.warnings.push(
                "no control plane runs kubeadm's etcd, so the scheduled snapshots will fail; back that etcd up yourself".into(),
            );
        }
        plan.steps.extend(changes(old.unwrap_or(&Kubernetes::default()), section));
    } else if old.is_some() {
        plan.warnings.push(
            "without `kubernetes`, the control plane and the add-ons stay as they are now".into(),
        );
    } else if fleet.cluster().is_none() && !spec.api_services.is_empty() {
        plan.refusals.push(
            "`apiServices` needs Kubernetes access; start the coordinator with --kubeconfig".into(),
        );
    }
    let had = before.map_or(&[][..], |it| &it.api_services);
    let new = spec.api_services.iter().filter(|it| !had.contains(it));
    plan.steps.extend(new.map(|it| format!("register the APIService {}", it.name)));
    let gone = had.iter().filter(|old| spec.api_services.iter().all(|it| it.name != old.name));
    plan.steps
        .extend(gone.map(|it| format!("remove the APIService {}, if Drover made it", it.name)));
}

fn has_no_etcd_of_its_own(fleet: &Fleet, spec: &Cluster) -> bool {
    members(fleet, spec).any(|(_, node, pool)| is_control(pool) && node.seen().has_joined())
        && fleet.cluster().is_some()
        && fleet.nodes().values().all(|it| it.seen().etcd == EtcdPod::Absent)
}

fn joining(fleet: &Fleet, spec: &Cluster, section: &Kubernetes, plan: &mut v1::Plan) {
    let first = founder(fleet, spec).unwrap_or_else(|why| {
        plan.refusals.push(why);
        None
    });
    if let Some((name, version)) = first.as_ref().zip(section.version) {
        plan.steps.push(format!("create a cluster of {version} on {name}"));
        plan.warnings.retain(|it| it != crate::kubernetes::WITHOUT_ACCESS);
    }
    let mut of_etcd = Vec::new();
    let mut planes = Vec::new();
    let mut workers = Vec::new();
    let mut left = Vec::new();
    for (name, _, pool) in members(fleet, spec)
        .filter(|(name, node, _)| node.seen().is_dormant() && Some(*name) != first.as_ref())
    {
        match spec.runs(pool) {
            Some(Runs::OnlyEtcd) => of_etcd.push(name),
            Some(_) => planes.push(name),
            None if pool.roles == [Role::Etcd] => left.push(name),
            None => workers.push(name),
        }
    }
    let with_etcd = match &first {
        Some(name) => format!("to etcd, one at a time, and then have {name} ask them"),
        None => "to etcd, and then restart the API servers, one at a time".into(),
    };
    for (names, how) in [
        (of_etcd, &*with_etcd),
        (planes, "as control planes, one at a time"),
        (workers, "as workers"),
    ] {
        plan.steps
            .extend((!names.is_empty()).then(|| format!("join {} {how}", some_of(&names, 6))));
    }
    if !left.is_empty() {
        plan.warnings.push(format!(
            "this cluster was not made with etcd on Drover's nodes, so these do not join, and an etcd on them gets no snapshot or upgrade: {}",
            some_of(&left, 6)
        ));
    }
}

/// No component moves onto or off a node that has joined.
fn changed_roles(fleet: &Fleet, spec: &Cluster) -> Vec<String> {
    let changed = members(fleet, spec).filter(|(_, node, pool)| {
        let has_settings = fleet.config(node.record().state.have.config).kubernetes.is_some();
        has_settings && !node.seen().is_dormant() && fleet.runs(node) != spec.runs(pool)
    });
    let refusal = |(name, ..): (&String, _, _)| {
        format!("{name} has joined with other roles; run `drover node remove {name} --reset` first")
    };
    changed.filter(|_| spec.etcd_is_apart()).map(refusal).collect()
}

fn skew(fleet: &Fleet, spec: &Cluster, version: Release) -> Vec<String> {
    let obstacle = |(name, node, pool): (&String, &Node, _)| {
        let kubelet = Release::parse(&node.record().facts.kubelet_version);
        if spec.runs(pool).is_some()
            && (!node.is_connected() || spec.maintenance.covers(&node.record().identity(name)))
        {
            return Some(format!(
                "an upgrade needs every control plane, and {name} is offline or in maintenance"
            ));
        }
        let old = kubelet.filter(|it| {
            !node.seen().is_dormant() && it.minor.saturating_add(MAX_SKEW) < version.minor
        })?;
        Some(format!("{name} has the kubelet {old}, which is too far behind {version}"))
    };
    members(fleet, spec).filter_map(obstacle).collect()
}

fn changes(old: &Kubernetes, new: &Kubernetes) -> Vec<String> {
    let mut steps = Vec::new();
    if old.encryption_key != new.encryption_key {
        let how = new.encryption_key.map_or("in the clear".into(), |key| format!("with key {key}"));
        steps.push(format!(
            "write every Secret {how}; for that, running API servers restart up to twice more"
        ));
    }
    if old.admins != new.admins {
        let names = if new.admins.is_empty() {
            "nobody".into()
        } else {
            some_of(&Vec::from_iter(&new.admins), 20)
        };
        steps.push(format!("bind {names} to cluster-admin"));
    }
    steps.extend(
        (old.kube_proxy != new.kube_proxy)
            .then(|| "change kube-proxy's settings, and restart it".into()),
    );
    let is_same = |new: &Addon| old.addons.iter().any(|it| has_same_objects(it, new));
    steps.extend(
        new.addons
            .iter()
            .filter(|it| !is_same(it))
            .map(|it| format!("apply the add-on {}", it.name)),
    );
    let gone = old.addons.iter().filter(|old| new.addons.iter().all(|it| it.name != old.name));
    steps.extend(gone.map(|it| format!("remove what Drover made for the add-on {}", it.name)));
    if old.snapshots != new.snapshots {
        steps.push(new.snapshots.map_or("take no more scheduled snapshots".into(), |it| {
            format!(
                "take a snapshot of etcd every {}, and keep {}",
                humantime::format_duration(it.interval),
                it.keep
            )
        }));
    }
    steps
}
