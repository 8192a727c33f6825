//! What is due for the cluster as a whole. No I/O.

use std::borrow::Cow;
use std::time::Duration;

use drover_engine::operation::{ClusterStep, ClusterWork, Entry, Operation, Outcome, State, Work};
use drover_engine::planner::Scope;
use drover_proto::text::timestamp;
use drover_proto::{now, v1};
use drover_spec::kubernetes::{KEYRING, Keyring, Kubernetes, Release};
use drover_spec::{Cluster, Digest, OnFailure, Pool, Role, RolloutPolicy};
use serde_json::json;

use super::node::{Joining, Node};
use super::{Fleet, certificates, etcd_nodes};

/// An API server takes half a minute to end, and each component has to start again.
const TIME_FOR_COMPONENTS: Duration = Duration::from_secs(120);
/// For downloads, a snapshot and kubeadm's own waits.
const TIME_FOR_UPGRADE: Duration = Duration::from_secs(30 * 60);
/// What is due and is called off starts again after this.
const HELD_BACK_FOR: Duration = Duration::from_secs(3600);
pub const GETTING_CREDENTIALS: &str = "getting the coordinator its Kubernetes credentials";

pub fn members<'a>(
    fleet: &'a Fleet,
    spec: &'a Cluster,
) -> impl Iterator<Item = (&'a String, &'a Node, &'a Pool)> {
    fleet.nodes.iter().filter_map(|(name, node)| {
        let at = spec.place(&node.record.identity(name)).ok()??;
        Some((name, node, spec.pools.get(at.pool)?))
    })
}

pub fn is_control(pool: &Pool) -> bool {
    pool.roles.contains(&Role::ControlPlane)
}

/// The node that is to create the cluster; `None` if there is a cluster already.
pub fn founder(fleet: &Fleet, spec: &Cluster) -> Result<Option<String>, String> {
    let planes: Vec<_> = members(fleet, spec).filter(|(.., pool)| is_control(pool)).collect();
    let Some(section) = &spec.kubernetes else { return Ok(None) };
    let record = fleet.cluster_record();
    if record.exists
        || fleet.observed.cluster.is_some()
        || planes.iter().any(|(_, node, _)| node.seen.has_joined())
    {
        return Ok(None);
    }
    let has_version = section.version.is_some_and(|it| it >= Release::OLDEST_DRIVEN);
    if let Some(name) =
        record.founder.as_ref().filter(|it| has_version && fleet.nodes.contains_key(*it))
    {
        return Ok(Some(name.clone()));
    }
    // Any of these could be the control plane of a cluster that is only out of sight.
    let listed: usize =
        spec.pools.iter().filter(|it| is_control(it)).map(|it| it.nodes.len()).sum();
    let why = if let Some((name, ..)) =
        members(fleet, spec).find(|(_, node, _)| node.seen.has_joined())
    {
        format!("{name} is in a cluster already; enroll that cluster's control planes")
    } else if planes.len() < listed.max(1)
        || planes.iter().any(|(_, node, _)| !node.seen.is_dormant())
    {
        "every control-plane node must be enrolled and connected first".into()
    } else if !has_version {
        format!("it needs a `version` of {} or later", Release::OLDEST_DRIVEN)
    } else if section.etcd_is_apart
        && members(fleet, spec).all(|(.., pool)| !pool.roles.contains(&Role::Etcd))
    {
        "no node with the role `etcd` is enrolled".into()
    } else if section.etcd_is_apart && section.control_plane.endpoint.is_none() {
        "with etcd on nodes of its own, kubeadm needs an `endpoint` or a `vip`".into()
    } else if planes.len() > 1 && section.control_plane.endpoint.is_none() {
        "several control planes need an `endpoint` or a `vip`".into()
    } else {
        return Ok(planes.first().map(|(name, ..)| (*name).clone()));
    };
    Err(format!("the cluster cannot be created: {why}"))
}

pub fn entry(fleet: &Fleet) -> Entry {
    let Some((spec, section)) = fleet.governing_spec().zip(fleet.section()) else {
        return Entry::Open;
    };
    let lacks_keys = section.encryption_key.is_some() && !spec.secrets().contains_key(KEYRING);
    let sees_api = fleet.observed.cluster.is_some() && fleet.outage().is_none();
    match founder(fleet, spec) {
        Err(why) => Entry::Refused(why),
        Ok(Some(_)) if lacks_keys => Entry::Closed("the keys that encrypt Secrets"),
        Ok(Some(name)) => Entry::Founder(name),
        Ok(None) if !sees_api => Entry::Closed("the Kubernetes API"),
        Ok(None) if is_upgrading(fleet) => Entry::Closed("the upgrade to end"),
        Ok(None) if certificates::is_switching(fleet) => Entry::Closed("the new CA to be in use"),
        Ok(None) if section.etcd_is_apart && !fleet.etcd_has_moved() => {
            Entry::ForEtcd(fleet.etcd_nodes().map(|it| it.0.clone()).collect())
        }
        Ok(None) => Entry::Open,
    }
}

/// The open rollout's spec and the one before it, if both have the section.
fn ends(fleet: &Fleet) -> Option<[&Cluster; 2]> {
    let spec = |revision| {
        fleet.specs().get(&revision).map(|it| &**it).filter(|it| it.kubernetes.is_some())
    };
    fleet
        .rollout()
        .is_open()
        .then_some([spec(fleet.rollout().revision)?, spec(fleet.rollout().fallback)?])
}

fn is_upgrading(fleet: &Fleet) -> bool {
    ends(fleet)
        .map(|it| it.map(|spec| spec.kubernetes.as_ref()?.version))
        .is_some_and(|[new, old]| new != old)
}

/// Pods that lose the API server may well restart, and that is no harm of the kubelet's.
pub fn restarts_control_plane(fleet: &Fleet, node: &Node) -> bool {
    let settings = |spec: &'_ Cluster| {
        let of_section =
            spec.kubernetes.as_ref().map(|it| (it.control_plane.clone(), it.authority.clone()));
        (of_section, spec.secrets().clone())
    };
    fleet.config(node.record.state.have.config).control_plane().is_some()
        && ends(fleet).is_none_or(|[new, old]| settings(new) != settings(old))
}

/// The pools' policies, with the time that kubeadm's work takes. Neither an upgrade nor a new key can be
/// rolled back.
pub fn policies<'a>(fleet: &Fleet, pools: &'a [Pool]) -> Vec<Cow<'a, RolloutPolicy>> {
    let version = |digest| fleet.configs().get(&digest)?.version();
    let is_behind = |node: &Node| {
        let have = node.record.state.have.config;
        let want = node.goal.want.filter(|it| it.config != have).and_then(|it| version(it.config));
        want.is_some_and(|want| version(have).is_some_and(|have| have != want))
    };
    let has_section = fleet.section().is_some();
    let upgrades = has_section && (is_upgrading(fleet) || fleet.nodes.values().any(is_behind));
    let changes_keys = ends(fleet).is_some_and(|[new, old]| {
        new.secrets().get(KEYRING) != old.secrets().get(KEYRING)
            || new.authority() != old.authority()
    });
    let adjusted = |pool: &'a Pool| {
        let mut policy = Cow::Borrowed(&pool.rollout);
        if upgrades || changes_keys {
            policy.to_mut().on_failure = OnFailure::Pause;
        }
        if upgrades {
            policy.to_mut().health_timeout += TIME_FOR_UPGRADE;
        } else if has_section && fleet.governing_spec().is_some_and(|it| it.runs(pool).is_some()) {
            policy.to_mut().health_timeout += TIME_FOR_COMPONENTS;
        }
        policy
    };
    pools.iter().map(adjusted).collect()
}

/// `None` for a spec that asks for no objects.
fn digest_of_objects(spec: &Cluster) -> Option<Digest> {
    // An upgrade writes kube-proxy's settings anew.
    let has_objects = |it: &&Kubernetes| {
        !(it.admins.is_empty() && it.addons.is_empty() && it.kube_proxy.is_empty())
    };
    let section = spec
        .kubernetes
        .as_ref()
        .filter(has_objects)
        .map(|it| json!([it.admins, it.addons, it.kube_proxy, it.version]));
    (section.is_some() || !spec.api_services.is_empty())
        .then(|| Digest::of(json!([section, spec.api_services]).to_string().as_bytes()))
}

/// Every API server must be able to read with a key before any writes with it.
fn key_step(
    wanted: Option<u32>,
    keyring: Option<&Keyring>,
    is_new_cluster: bool,
) -> Option<ClusterStep> {
    let writing = keyring.and_then(|it| it.writing);
    let lacking = wanted.filter(|key| keyring.is_none_or(|it| !it.keys.contains_key(key)));
    let next = if lacking.is_some() && !is_new_cluster { writing } else { wanted };
    (writing != wanted).then_some(ClusterStep::ChangeKeys { key: lacking, writing: next })
}

/// The coordinator is to get credentials of its own, from a control plane.
pub fn needs_credentials(fleet: &Fleet) -> bool {
    let may_connect = fleet.section().is_some()
        || (fleet.governing_spec().is_some() && fleet.observed.cluster.is_some());
    !fleet.observed.has_credentials && may_connect && !fleet.working_api_servers().is_empty()
}

/// `keyring` is the one that the spec in force has. It is `None` if the vault cannot be opened.
pub fn cluster_step(fleet: &Fleet, keyring: Option<Option<&Keyring>>) -> Option<ClusterStep> {
    let spec = fleet.governing_spec()?;
    let is_restoring = fleet.operations.claims().iter().any(|it| it.scope == Scope::Cluster);
    if is_restoring
        || fleet.rollout().is_open()
        || fleet.rollout().goal().is_none()
        || fleet.on_hold().next().is_some()
    {
        return None;
    }
    // First, since nothing else works for long once the certificates have ended.
    if certificates::is_renewal_due(fleet) {
        return Some(ClusterStep::RenewCertificates);
    }
    if let Some(step) = certificates::rotation_step(fleet).or_else(|| etcd_nodes::step(fleet, spec))
    {
        return Some(step);
    }
    match keyring.and_then(|it| encryption_step(fleet, spec, it)) {
        // What has refused a Secret may be an add-on, and the next revision its cure.
        Some(step @ ClusterStep::RewriteSecrets(version))
            if fleet.cluster_record().unwritten_under(version).is_some_and(|it| it.are_refused) =>
        {
            objects_step(fleet).or(Some(step))
        }
        step => step.or_else(|| objects_step(fleet)),
    }
}

fn encryption_step(
    fleet: &Fleet,
    spec: &Cluster,
    keyring: Option<&Keyring>,
) -> Option<ClusterStep> {
    let section = spec.kubernetes.as_ref()?;
    let pinned = spec.secrets().get(KEYRING).copied();
    // A keyring that was rolled back is left to the next apply.
    if pinned != fleet.secrets().get(KEYRING).map(|it| it.newest()) || needs_credentials(fleet) {
        return None;
    }
    let record = fleet.cluster_record();
    let is_new = record.founder.is_none() && matches!(founder(fleet, spec), Ok(Some(_)));
    let mut planes = members(fleet, spec).filter(|(.., pool)| spec.runs(pool).is_some());
    let all_have_it = planes.all(|(_, node, _)| {
        let has = fleet.config(node.record.state.have.config).secrets.get(KEYRING).copied();
        has == pinned && node.seen.has_joined() && !node.seen.has_drifted()
    });
    let connected = fleet.observed.has_credentials;
    if !(is_new || (connected && all_have_it)) {
        return None;
    }
    let rewrite = pinned.filter(|it| connected && *it != record.rewritten);
    key_step(section.encryption_key, keyring, is_new).or(rewrite.map(ClusterStep::RewriteSecrets))
}

fn objects_step(fleet: &Fleet) -> Option<ClusterStep> {
    let applied = fleet.cluster_record().applied;
    // A spec with no objects still has the earlier ones pruned.
    let wanted = fleet.objects_digest().or(applied.map(|_| Digest::of(b"")))?;
    let is_on_its_way = |operation: &Operation| match &operation.work {
        Work::Join(join) => {
            !operation.is_resting()
                && fleet
                    .nodes
                    .get(&join.node)
                    .is_some_and(|it| !matches!(it.joining, Joining::Failed(_)))
        }
        _ => false,
    };
    // The first add-ons may need every node.
    let awaits_nodes = applied.is_none() && fleet.operations.open().any(is_on_its_way);
    let is_due = fleet.observed.has_credentials && Some(wanted) != applied && !awaits_nodes;
    is_due.then_some(ClusterStep::ApplyObjects(wanted))
}

pub fn work_for(fleet: &Fleet, step: &ClusterStep) -> Work {
    Work::Cluster(ClusterWork { step: step.clone(), revision: fleet.rollout().revision })
}

/// The last operation for `step`, if it was called off a short while ago, and under this revision.
pub fn held_back<'a>(fleet: &'a Fleet, step: &ClusterStep) -> Option<&'a Operation> {
    let work = work_for(fleet, step);
    let last = fleet.operations.all().rev().find(|it| it.work == work)?;
    let is_called_off = matches!(last.state, State::Ended(Outcome::CalledOff(_))) && last.paused;
    (is_called_off && now().since(last.since) < HELD_BACK_FOR).then_some(last)
}

fn cluster_failure(fleet: &Fleet) -> Option<String> {
    if fleet.pass().needs_credentials {
        let (revision, failure) = fleet.observed.credentials_failure.clone()?;
        return (revision == fleet.rollout().revision).then_some(failure);
    }
    let step = fleet.pass().cluster_step.as_ref()?;
    if let Some(operation) = held_back(fleet, step) {
        let until = timestamp(operation.since + HELD_BACK_FOR);
        return Some(format!(
            "{} was called off, until {until} or the next revision",
            step.describe()
        ));
    }
    // An earlier revision's may still be open, with the failure that this one corrects.
    let work = work_for(fleet, step);
    fleet.operations.open().find(|it| it.work == work)?.reported_failure().map(Into::into)
}

pub fn status(fleet: &Fleet) -> Option<v1::ClusterStatus> {
    let spec = fleet.governing_spec()?;
    let pass = fleet.pass();
    let work = if pass.needs_credentials {
        Some(GETTING_CREDENTIALS)
    } else {
        pass.cluster_step.as_ref().map(ClusterStep::describe)
    };
    if spec.kubernetes.is_none() && spec.api_services.is_empty() && work.is_none() {
        return None;
    }
    let mut pending = None;
    let mut failure = None;
    for (name, node) in fleet.nodes.iter().filter(|_| spec.kubernetes.is_some()) {
        match &node.joining {
            Joining::No => {}
            Joining::Doing(what) => pending = Some(format!("{name} {what}")),
            Joining::Waiting(what) => drop(pending.get_or_insert_with(|| format!("{name} {what}"))),
            Joining::Failed(why) => drop(failure.get_or_insert_with(|| format!("{name} {why}"))),
        }
    }
    Some(v1::ClusterStatus {
        version: fleet
            .section()
            .and_then(|it| it.version)
            .map(|it| it.to_string())
            .unwrap_or_default(),
        pending: work.map(Into::into).or(pending).unwrap_or_default(),
        failure: failure.or_else(|| cluster_failure(fleet)).unwrap_or_default(),
        certificates_expire: super::certificates::first_expiry(fleet)
            .map(timestamp)
            .unwrap_or_default(),
        last_snapshot: fleet.cluster_record().last_snapshot.map(timestamp).unwrap_or_default(),
        api_services: fleet.observed.api_services.clone(),
    })
}

impl Fleet {
    /// Of the spec in force, once its rollout has ended.
    pub fn digest_objects(&mut self) {
        let revision = self.revision_in_force();
        if !self.rollout().is_open()
            && self.derived.objects_digest.is_none_or(|(of, _)| of != revision)
        {
            let digest = self.governing_spec().and_then(|spec| digest_of_objects(spec));
            self.derived.objects_digest = Some((revision, digest));
        }
    }

    fn objects_digest(&self) -> Option<Digest> {
        self.derived.objects_digest?.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_known_everywhere_before_it_is_written_with() {
        let keyring = |keys: &[u32], writing| Keyring {
            keys: keys.iter().map(|it| (*it, String::new())).collect(),
            writing,
        };
        let step = |key, writing| Some(ClusterStep::ChangeKeys { key, writing });
        assert_eq!(key_step(None, None, false), None);
        assert_eq!(key_step(Some(1), None, false), step(Some(1), None));
        assert_eq!(key_step(Some(1), None, true), step(Some(1), Some(1)));
        assert_eq!(key_step(Some(2), Some(&keyring(&[1], Some(1))), false), step(Some(2), Some(1)));
        assert_eq!(key_step(Some(2), Some(&keyring(&[1, 2], Some(1))), false), step(None, Some(2)));
        assert_eq!(key_step(Some(2), Some(&keyring(&[1, 2], Some(2))), false), None);
        assert_eq!(key_step(None, Some(&keyring(&[1], Some(1))), false), step(None, None));
    }
}
