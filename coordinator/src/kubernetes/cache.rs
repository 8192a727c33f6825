//! The little that the coordinator keeps of each Node, Lease and pod.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use drover_engine::Time;
use drover_engine::planner::{
    Cordon, EtcdPod, KubeNode, KubeView, Labels, Pressure, RECOVERY_FROM_OUTAGE,
};
use drover_proto::now;
use drover_spec::quantity::parse_bytes;
use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;

use super::others;
use super::pods::Pod;

pub const CORDON_ANNOTATION: &str = "drover/cordoned";
/// The shields that Drover has put up, with the values that they had.
pub const SHIELD_ANNOTATION: &str = "drover/shielded";
pub const NOT_READY: &str = "NotReady";
pub const OWNED_ANNOTATION: &str = "drover/owned";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeInfo {
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    /// Whole, since a write replaces the list and must keep other people's entries as they are.
    pub taints: Vec<core::Taint>,
    pub unschedulable: bool,
    pub has_our_mark: bool,
    pub cordoned_by_others: bool,
    pub taken_by: Option<&'static str>,
    /// Those of [`others::SHIELDS`] that it has, whoever set them.
    pub shields: BTreeMap<String, String>,
    pub shielded: Option<String>,
    pub runtime: String,
    pub owned: Option<String>,
    ready: bool,
    /// The kubelet's words, while it is not Ready.
    pub not_ready: Option<String>,
    /// When `ready` last changed.
    since: Time,
    heartbeat: Time,
    pub pressure: Pressure,
    pub addresses: Vec<std::net::IpAddr>,
    pub pod_ranges: Vec<IpNet>,
    pub max_pods: u64,
    /// How many extended resources it has any of.
    devices: usize,
    /// The handles of the volumes that CSI drivers have attached.
    pub attached: Vec<String>,
    pub provider_id: String,
    /// `NotReady` and the types of its other conditions that are true, each with when this coordinator first saw it.
    pub complaints: Vec<(String, Time)>,
}

impl NodeInfo {
    pub fn known_taints(&self) -> impl Iterator<Item = drover_spec::Taint> {
        self.taints.iter().filter_map(|it| {
            let value = it.value.as_deref().unwrap_or_default();
            drover_spec::Taint::new(&it.key, value, it.effect.parse().ok()?).ok()
        })
    }

    pub fn of(node: core::Node) -> NodeInfo {
        let taken_by = others::taken_by(&node);
        let cordoned_by_others = others::has_cordoned(&node);
        let spec = node.spec.unwrap_or_default();
        let mut annotations = node.metadata.annotations.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let conditions = status.conditions.unwrap_or_default();
        let allocatable = status.allocatable.unwrap_or_default();
        let max_pods = allocatable.get("pods").and_then(|it| parse_bytes(&it.0).ok());
        let condition = |kind: &str| conditions.iter().find(|condition| condition.type_ == kind);
        let holds =
            |kind: &str| condition(kind).is_some_and(|condition| condition.status == "True");
        let heartbeat = condition("Ready").and_then(|ready| ready.last_heartbeat_time.as_ref());
        let changed = condition("Ready").and_then(|ready| ready.last_transition_time.as_ref());
        let others = conditions.iter().filter(|it| it.type_ != "Ready" && it.status == "True");
        let complaints =
            (!holds("Ready")).then_some(NOT_READY).into_iter().chain(others.map(|it| &*it.type_));
        NodeInfo {
            provider_id: spec.provider_id.unwrap_or_default(),
            complaints: complaints.map(|it| (it.into(), now())).collect(),
            resource_version: node.metadata.resource_version.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            taints: spec.taints.unwrap_or_default(),
            unschedulable: spec.unschedulable.unwrap_or(false),
            has_our_mark: annotations.contains_key(CORDON_ANNOTATION),
            cordoned_by_others,
            taken_by,
            shields: others::SHIELDS
                .iter()
                .filter_map(|it| annotations.remove_entry(*it))
                .collect(),
            shielded: annotations.remove(SHIELD_ANNOTATION),
            runtime: status.node_info.map(|it| it.container_runtime_version).unwrap_or_default(),
            owned: annotations.remove(OWNED_ANNOTATION),
            ready: holds("Ready"),
            not_ready: condition("Ready")
                .filter(|it| it.status != "True")
                .and_then(|it| it.message.clone()),
            since: Time(changed.map_or(0, |time| time.0.as_millisecond())),
            heartbeat: Time(heartbeat.map_or(0, |time| time.0.as_millisecond())),
            pressure: Pressure {
                memory: holds("MemoryPressure"),
                disk: holds("DiskPressure"),
                pid: holds("PIDPressure"),
            },
            addresses: status
                .addresses
                .iter()
                .flatten()
                .filter_map(|it| it.address.parse().ok())
                .collect(),
            max_pods: max_pods.unwrap_or(u64::MAX),
            devices: allocatable
                .iter()
                .filter(|(name, count)| name.contains('/') && count.0 != "0")
                .count(),
            attached: (status.volumes_attached.into_iter().flatten())
                .filter_map(|it| Some(it.name.split_once('^')?.1.to_owned()))
                .collect(),
            pod_ranges: spec
                .pod_cidrs
                .unwrap_or_default()
                .iter()
                .filter_map(|range| range.parse().ok())
                .collect(),
        }
    }

    /// Drover may take the cordon off: no one else has written it, and no other tool is at work behind it.
    pub fn cordon_is_ours(&self) -> bool {
        self.has_our_mark && !self.cordoned_by_others && self.taken_by.is_none()
    }

    /// With how many pods it can give an address: not its first, its last, or the gateway's.
    pub fn smallest_pod_range(&self) -> Option<(IpNet, u64)> {
        let size = |range: &IpNet| {
            2u64.saturating_pow((range.max_prefix_len() - range.prefix_len()).into())
                .saturating_sub(3)
        };
        self.pod_ranges.iter().map(|range| (*range, size(range))).min_by_key(|(_, size)| *size)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Lease {
    pub renewed: Time,
    pub seen: Time,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Nodes,
    Leases,
    Pods,
}

/// How well one kind of object is known.
#[derive(Clone, Debug, PartialEq)]
pub enum Sight {
    Lost(String),
    /// With how many have been listed so far.
    Reading(usize),
    Clear,
}

pub struct Cache {
    /// By [`Kind`]. The view is trusted only while all are clear.
    sights: [Sight; 3],
    pub watched_since: Time,
    /// How often the API has come into view.
    sightings: u32,
    pub nodes: HashMap<String, NodeInfo>,
    pub leases: HashMap<String, Lease>,
    /// By node, then by `namespace/name`.
    pub pods: HashMap<String, BTreeMap<Box<str>, Arc<Pod>>>,
    pub surroundings: super::surroundings::Surroundings,
    pub volumes: super::volumes::View,
    pub anchors: super::anchors::Anchors,
}

impl Default for Cache {
    fn default() -> Cache {
        Cache {
            sights: [(); 3].map(|()| Sight::Lost("it has not answered yet".into())),
            watched_since: now(),
            sightings: 0,
            nodes: HashMap::new(),
            leases: HashMap::new(),
            pods: HashMap::new(),
            surroundings: Default::default(),
            anchors: Default::default(),
            volumes: Err(super::volumes::NOT_LISTED_YET.into()),
        }
    }
}

impl Cache {
    /// The Nodes that have not been Ready since before `time`. None while no Node is, as before the
    /// network's add-on.
    pub fn down_since_before(&self, time: Time) -> BTreeSet<String> {
        if !self.nodes.values().any(|it| it.ready) {
            return BTreeSet::new();
        }
        let down = self.nodes.iter().filter(|(_, it)| !it.ready && it.since <= time);
        down.map(|(name, _)| name.clone()).collect()
    }

    pub fn is_clear(&self) -> bool {
        self.sights.iter().all(|it| *it == Sight::Clear)
    }

    pub fn is_reading(&self) -> bool {
        !self.is_clear() && self.loss().is_none()
    }

    pub fn loss(&self) -> Option<&String> {
        self.sights.iter().find_map(|it| if let Sight::Lost(why) = it { Some(why) } else { None })
    }

    /// Why the view cannot be trusted just now.
    pub fn outage(&self) -> Option<String> {
        match (self.loss(), &self.sights[Kind::Pods as usize]) {
            (Some(why), _) => Some(format!("the Kubernetes API is out of reach: {why}")),
            _ if self.is_clear() => None,
            (None, Sight::Reading(count)) => {
                Some(format!("Drover is still reading the cluster, and has {count} pods so far"))
            }
            (None, _) => Some("Drover is still reading the cluster's Nodes".into()),
        }
    }

    /// Returns whether the view as a whole has come or gone.
    pub fn set_sight(&mut self, kind: Kind, sight: Sight) -> bool {
        let was_clear = self.is_clear();
        self.sights[kind as usize] = sight;
        if was_clear == self.is_clear() {
            return false;
        }
        self.sightings = self.sightings.saturating_add(self.is_clear().into());
        self.watched_since = now();
        true
    }

    /// Controllers exit when they cannot renew their Lease, so an outage makes many pods crash together.
    pub fn is_near_outage(&self) -> bool {
        !self.is_clear()
            || (self.sightings > 1 && now() < self.watched_since + RECOVERY_FROM_OUTAGE)
    }

    pub fn node(&self, name: &str) -> Option<&NodeInfo> {
        self.nodes.get(name).filter(|_| self.is_clear())
    }

    pub fn pods(&self, node: &str) -> Vec<Arc<Pod>> {
        self.pods.get(node).map(|pods| pods.values().cloned().collect()).unwrap_or_default()
    }

    pub fn is_empty(&self, node: &str) -> bool {
        !self.pods.get(node).into_iter().flatten().any(|(_, pod)| pod.is_evicted_by_drain())
    }

    pub fn etcd_pod(&self, node: &str) -> EtcdPod {
        let id = format!("kube-system/etcd-{node}");
        match self.pods.get(node).and_then(|pods| pods.get(&*id)) {
            Some(pod) if pod.ready && pod.is_active() => EtcdPod::Ready,
            Some(_) => EtcdPod::NotReady,
            None => EtcdPod::Absent,
        }
    }

    /// For a pod of Drover's, with a place to spare for the scheduler's next.
    pub fn has_room(&self, node: &str) -> bool {
        let pods = self.pods.get(node).into_iter().flatten().filter(|(_, pod)| pod.takes_room());
        self.node(node).is_some_and(|it| pods.count() as u64 + 2 <= it.max_pods)
    }

    /// The answer to a write often overtakes the watch, whose older copy must not undo it.
    /// Returns whether this one was news.
    pub fn put_node(&mut self, name: &str, mut node: NodeInfo) -> bool {
        let version = |node: &NodeInfo| node.resource_version.parse::<u64>().ok();
        let known = self.nodes.get(name).and_then(version);
        let is_news = known.zip(version(&node)).is_none_or(|(known, new)| new > known);
        if is_news {
            for (what, since) in &mut node.complaints {
                let mut earlier = self.nodes.get(name).into_iter().flat_map(|it| &it.complaints);
                *since = earlier.find(|it| it.0 == *what).map_or(*since, |it| it.1);
            }
            self.nodes.insert(name.to_owned(), node);
        }
        is_news
    }

    pub fn view(&self, name: &str, labels: Labels) -> KubeView {
        let Some(node) = self.node(name) else {
            return if !self.is_clear() { KubeView::Unreachable } else { KubeView::Missing };
        };
        let lease = self.leases.get(name).copied().unwrap_or_default();
        let cordon = match (node.unschedulable, node.cordon_is_ours()) {
            (false, _) => Cordon::None,
            (true, true) => Cordon::Ours,
            (true, false) => Cordon::Theirs,
        };
        let NodeInfo { ready, pressure, heartbeat, .. } = *node;
        KubeView::Node(KubeNode {
            ready,
            pressure,
            heartbeat,
            lease: lease.renewed,
            lease_seen: lease.seen,
            cordon,
            taken_by: node.taken_by,
            is_empty: self.is_empty(name),
            devices: node.devices,
            labels,
        })
    }
}
