//! A pod, reduced to what decides a drain, a re-admission and the health gate.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use drover_engine::Time;
use drover_proto::text::one_line;
use drover_spec::quantity::{parse_bytes, parse_milli};
use drover_spec::{DrainPolicy, Taint};

use super::needs::Needs;
use super::others;
use super::selects::Selects;
use super::wire::{self, Amounts, time};

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// A container that was restarting anyway says nothing about a change.
const STABLE_FOR: Duration = Duration::from_secs(600);
/// How the kubelet begins its reason for failing a pod itself.
const KUBELET_REASONS: [&str; 6] = [
    "Evicted",
    "OutOf",
    "NodeAffinity",
    "UnexpectedAdmissionError",
    "TopologyAffinityError",
    "Preempting",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Static,
    DaemonSet(Box<str>),
    Controller,
    Nobody,
}

impl Owner {
    pub fn stays_on_node(&self) -> bool {
        matches!(self, Owner::Static | Owner::DaemonSet(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Life {
    Active,
    Terminating,
    TornDown,
    /// With the kubelet's reason, if it gave one.
    Finished(Option<Box<str>>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Harm {
    /// The kubelet or the runtime did it.
    ByNode(String),
    /// The pod may have done it to itself.
    Crash(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    pub cpu_millis: u64,
    pub memory: u64,
    pub storage: u64,
}

/// A pod's labels as one line, which takes a fifth of the memory of a map. Neither part of a label can hold `=` or `,`.
#[derive(Debug, PartialEq)]
pub struct Labels(Box<str>);

impl Labels {
    fn of(labels: &BTreeMap<String, String>) -> Labels {
        Labels(
            labels
                .iter()
                .flat_map(|(key, value)| [key, "=", value, ","])
                .collect::<String>()
                .into(),
        )
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|it| it.split_once('='))
    }
}

/// One that lasts for good. An empty key or effect stands for any.
#[derive(Debug, PartialEq)]
struct Toleration {
    key: Box<str>,
    effect: Box<str>,
    /// `None` for any.
    value: Option<Box<str>>,
}

/// There may be 150,000 of these.
#[derive(Debug, PartialEq)]
pub struct Pod {
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    pub created: Time,
    pub labels: Labels,
    pub owner: Owner,
    /// Equal for the pods of one controller.
    pub workload: u64,
    pub requests: Requests,
    pub needs: Needs,
    pub selects: Selects,
    pub host_paths: Box<[Box<str>]>,
    /// How many of its volumes are PersistentVolumes.
    pub claims: usize,
    pub ready: bool,
    life: Life,
    has_run: bool,
    runs_for_ever: bool,
    has_empty_dir: bool,
    is_protected: bool,
    /// The runtime had lost track of a container that last ended.
    was_lost: bool,
    /// Kubernetes has marked it as ended from outside, which it does not for a pod over its own limits.
    is_disruption_target: bool,
    address: Option<std::net::IpAddr>,
    restarts: i32,
    last_exit: Option<Time>,
    /// The latest start among the containers that have ended.
    last_ended_start: Option<Time>,
    tolerations: Box<[Toleration]>,
}

impl Requests {
    fn of(amounts: &Amounts) -> Requests {
        let amount = |name: &str| amounts.get(name).map_or("0", |it| it.text.as_str());
        Requests {
            cpu_millis: parse_milli(amount("cpu"))
                .ok()
                .and_then(|millis| millis.try_into().ok())
                .unwrap_or(0),
            memory: parse_bytes(amount("memory")).unwrap_or(0),
            storage: parse_bytes(amount("ephemeral-storage")).unwrap_or(0),
        }
    }

    fn combine(self, other: Requests, how: fn(u64, u64) -> u64) -> Requests {
        Requests {
            cpu_millis: how(self.cpu_millis, other.cpu_millis),
            memory: how(self.memory, other.memory),
            storage: how(self.storage, other.storage),
        }
    }

    pub fn plus(self, other: Requests) -> Requests {
        self.combine(other, u64::saturating_add)
    }

    /// As the kubelet counts: init containers run one at a time, beside the sidecars before them.
    /// After a resize it goes by what it has granted, whatever the spec asks for by now.
    fn of_pod(spec: &wire::Spec, status: &wire::Status) -> Requests {
        let asked = |container: &wire::Container| {
            let granted = status.of_container(&container.name).map(|it| &it.allocated_resources);
            Requests::of(
                granted.filter(|it| !it.is_empty()).unwrap_or(&container.resources.requests),
            )
        };
        let mut sidecars = Requests::default();
        let mut peak = Requests::of(&spec.resources.requests);
        for init in &spec.init_containers {
            let during = sidecars.plus(asked(init));
            peak = peak.combine(during, u64::max);
            if init.restart_policy == "Always" {
                sidecars = during;
            }
        }
        let running = spec.containers.iter().fold(sidecars, |sum, it| sum.plus(asked(it)));
        running.combine(peak, u64::max).plus(Requests::of(&spec.overhead))
    }
}

impl Pod {
    pub fn of(pod: &wire::Pod) -> Pod {
        let wire::Pod { metadata: meta, spec, status } = pod;
        let controller = meta.owner_references.iter().find(|owner| owner.controller);
        // A static pod's controller is its Node.
        let of_many = controller.filter(|it| it.kind != "Node").map(|it| &it.uid);
        let mut workload = DefaultHasher::new();
        of_many.unwrap_or(&meta.uid).hash(&mut workload);
        let holds =
            |kind: &str| status.conditions.iter().any(|it| it.kind == kind && it.status == "True");
        let owner = match controller {
            _ if meta.annotations.contains_key(MIRROR_ANNOTATION) => Owner::Static,
            Some(owner) if owner.kind == "DaemonSet" => {
                Owner::DaemonSet(owner.name.as_str().into())
            }
            Some(_) => Owner::Controller,
            None => Owner::Nobody,
        };
        let containers = || status.container_statuses.iter();
        let volumes = || spec.volumes.iter().map(|it| &it.source);
        // The kubelet's last act, once it has unmounted the volumes, is to delete it with no grace.
        let is_torn_down = meta.deletion_grace_period_seconds == Some(0)
            && containers().all(|it| it.state.running.is_none());
        let life = match status.phase.as_str() {
            // Only a finalizer keeps the object.
            _ if is_torn_down => Life::TornDown,
            // Its containers end before its volumes are unmounted, so it counts until the object is gone.
            _ if meta.deletion_timestamp.is_some() => Life::Terminating,
            "Succeeded" | "Failed" => {
                Life::Finished((!status.reason.is_empty()).then(|| status.reason.as_str().into()))
            }
            _ => Life::Active,
        };
        let ends = || containers().filter_map(|it| it.last_state.terminated.as_ref());
        let lasting = spec.tolerations.iter().filter(|it| it.toleration_seconds.is_none());
        Pod {
            namespace: meta.namespace.as_str().into(),
            name: meta.name.as_str().into(),
            uid: meta.uid.as_str().into(),
            created: time(meta.creation_timestamp).unwrap_or(Time(0)),
            labels: Labels::of(&meta.labels),
            owner,
            requests: Requests::of_pod(spec, status),
            needs: Needs::of(spec, status),
            selects: Selects::of_pod(spec),
            host_paths: volumes()
                .filter_map(|volume| Some(volume.host_path.as_ref()?.path.as_str().into()))
                .collect(),
            claims: volumes()
                .filter(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some())
                .count(),
            ready: holds("Ready"),
            is_disruption_target: holds("DisruptionTarget"),
            workload: workload.finish(),
            life,
            has_run: status.phase == "Running",
            runs_for_ever: matches!(spec.restart_policy.as_str(), "" | "Always"),
            has_empty_dir: volumes().any(|volume| volume.empty_dir.is_some()),
            is_protected: others::is_protected(&meta.annotations),
            was_lost: ends().any(|it| matches!(&*it.reason, "Unknown" | "ContainerStatusUnknown")),
            address: status.pod_ip.parse().ok(),
            restarts: containers().fold(0, |sum, it| it.restart_count.saturating_add(sum)),
            last_ended_start: ends().filter_map(|it| time(it.started_at)).max(),
            last_exit: ends().filter_map(|it| time(it.finished_at)).max(),
            tolerations: lasting
                .map(|it| Toleration {
                    key: it.key.as_str().into(),
                    effect: it.effect.as_str().into(),
                    value: (it.operator != "Exists").then(|| it.value.as_str().into()),
                })
                .collect(),
        }
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_active(&self) -> bool {
        self.life == Life::Active
    }

    /// It counts against `maxPods`.
    pub fn takes_room(&self) -> bool {
        matches!(self.life, Life::Active | Life::Terminating)
    }

    pub fn is_terminating(&self) -> bool {
        self.life == Life::Terminating
    }

    /// A finished pod holds nothing but its logs, so a drain leaves it for its owner to read.
    pub fn is_evicted_by_drain(&self) -> bool {
        !self.owner.stays_on_node() && self.takes_room()
    }

    /// A drain waits for it to end by itself.
    pub fn is_awaited(&self, policy: &DrainPolicy) -> bool {
        self.is_protected && self.is_active() && !policy.evict_protected
    }

    /// What evicting it would lose for good, unless the spec allows that.
    pub fn blocks_drain(&self, policy: &DrainPolicy) -> Option<String> {
        let losses = [
            (
                self.owner == Owner::Nobody && !policy.evict_unmanaged,
                "has no controller to bring it back (allow with rollout.drain.evictUnmanaged)",
            ),
            (
                self.has_empty_dir && !policy.delete_empty_dir_data,
                "would lose its emptyDir data (allow with rollout.drain.deleteEmptyDirData)",
            ),
        ];
        let losses: Vec<_> =
            losses.iter().filter(|(applies, _)| *applies).map(|(_, loss)| *loss).collect();
        (self.is_active() && !self.is_awaited(policy) && !losses.is_empty())
            .then(|| format!("pod {} {}", self.id(), losses.join(" and ")))
    }

    /// For good, not just for some seconds.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|it| {
            (it.key.is_empty() || *it.key == taint.key)
                && (it.effect.is_empty() || *it.effect == taint.effect.to_string())
                && it.value.as_deref().is_none_or(|value| value == taint.value)
        })
    }

    /// What the node did to this pod since `before`. A blink of readiness, a deletion, or a job
    /// that ends is no harm.
    pub fn harm_since(&self, before: &Pod, now: Time) -> Option<Harm> {
        if self.uid != before.uid || !before.is_active() || !before.has_run {
            return None;
        }
        let was_stable = before.restarts == 0
            || before.last_exit.is_some_and(|exit| now.since(exit) > STABLE_FOR);
        let id = self.id();
        match &self.life {
            Life::Terminating | Life::TornDown => None,
            Life::Finished(Some(reason))
                if **reason == *"Evicted" && !self.is_disruption_target =>
            {
                Some(Harm::Crash(format!("pod {id} was evicted")))
            }
            Life::Finished(reason) => {
                let by_kubelet = reason
                    .as_ref()
                    .is_some_and(|it| KUBELET_REASONS.iter().any(|start| it.starts_with(start)));
                let reason = one_line(reason.as_deref().unwrap_or("it was stopped"));
                (by_kubelet || self.runs_for_ever)
                    .then(|| Harm::ByNode(format!("the kubelet ended pod {id} ({reason})")))
            }
            Life::Active
                if self.restarts <= before.restarts || !was_stable || !self.runs_for_ever =>
            {
                None
            }
            // No process can give its own pod a new address.
            Life::Active if self.was_lost || self.address != before.address => {
                Some(Harm::ByNode(format!("the node started pod {id} anew")))
            }
            Life::Active => Some(Harm::Crash(format!("a container of pod {id} restarted"))),
        }
    }

    /// When a container that has been restarted since `before` had ended at the latest, on the node's clock.
    /// The kubelet may tell of that much later, as it does after a boot.
    pub fn exit_since(&self, before: &Pod, booted: Time) -> Option<Time> {
        let is_new = self.restarts > before.restarts && self.last_exit != before.last_exit;
        // For a container that went down with the machine, containerd gives the time at which it noticed.
        if is_new && self.was_lost && self.last_ended_start.is_some_and(|it| it < booted) {
            return Some(booted);
        }
        // It is given in whole seconds.
        self.last_exit.filter(|_| is_new).map(|it| it + Duration::from_secs(1))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(spec: Value, status: Value) -> Pod {
        let metadata = json!({"namespace": "a", "name": "b", "uid": "c"});
        Pod::of(
            &serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status}))
                .unwrap(),
        )
    }

    #[test]
    fn requests_count_sidecars_the_largest_init_container_and_overhead() {
        let asks = |cpu: &str, memory: &str| json!({"requests": {"cpu": cpu, "memory": memory}});
        let spec = json!({
            "initContainers": [
                {"name": "sidecar", "restartPolicy": "Always", "resources": asks("100m", "10")},
                {"name": "setup", "resources": asks("1", "1")},
            ],
            "containers": [{"name": "main", "resources": asks("200m", "100")}],
            "overhead": {"cpu": "5m"},
        });
        assert_eq!(
            pod(spec, json!({})).requests,
            Requests { cpu_millis: 1105, memory: 110, storage: 0 }
        );
    }

    #[test]
    fn a_restart_is_dated_by_the_containers_end() {
        let ended = |restarts: i32, at: &str| {
            let last = json!({"terminated": {"exitCode": 255, "finishedAt": at}});
            let container = json!({"name": "c", "image": "", "imageID": "", "ready": true, "restartCount": restarts, "lastState": last});
            pod(json!({"containers": []}), json!({"containerStatuses": [container]}))
        };
        let before = ended(1, "1970-01-01T00:00:05Z");
        assert_eq!(
            ended(2, "1970-01-01T00:00:09Z").exit_since(&before, Time(0)),
            Some(Time(10_000))
        );
        assert_eq!(ended(2, "1970-01-01T00:00:05Z").exit_since(&before, Time(0)), None);
    }

    #[test]
    fn only_what_the_node_did_to_a_stable_pod_is_harm() {
        let running = |restarts: i32| {
            let container = json!({"name": "c", "image": "", "imageID": "", "ready": true, "restartCount": restarts});
            json!({"phase": "Running", "containerStatuses": [container]})
        };
        let harm = |policy: &str, before: Value, after: Value| {
            let spec = json!({"containers": [], "restartPolicy": policy});
            pod(spec.clone(), after).harm_since(&pod(spec, before), Time(0)).is_some()
        };
        assert!(harm("Always", running(0), running(1)));
        assert!(harm("Always", running(0), json!({"phase": "Succeeded"})));
        assert!(harm("Never", running(0), json!({"phase": "Failed", "reason": "OutOfpods"})));
        assert!(!harm("Never", running(0), json!({"phase": "Failed"})));
        assert!(!harm("Always", running(7), running(8)));
        assert!(!harm("Always", running(0), running(0)));

        let at = |restarts: i32, address: &str| {
            let mut status = running(restarts);
            status["podIP"] = address.into();
            pod(json!({"containers": []}), status)
        };
        let after = |address| at(1, address).harm_since(&at(0, "10.0.0.1"), Time(0));
        assert!(matches!(after("10.0.0.1"), Some(Harm::Crash(_))));
        assert!(matches!(after("10.0.0.2"), Some(Harm::ByNode(_))));
    }

    #[test]
    fn a_container_from_before_the_boot_has_ended_by_then() {
        let ended = json!({"exitCode": 255, "reason": "Unknown", "startedAt": "1970-01-01T00:00:10Z", "finishedAt": "1970-01-01T00:00:30Z"});
        let container = json!({"name": "a", "image": "a", "imageID": "", "ready": true, "restartCount": 1, "lastState": {"terminated": ended}});
        let [before, after] = [json!({}), json!({"containerStatuses": [container]})]
            .map(|it| pod(json!({"containers": []}), it));
        assert_eq!(after.exit_since(&before, Time(20_000)), Some(Time(20_000)));
        assert_eq!(after.exit_since(&before, Time(5_000)), Some(Time(31_000)));
    }
}
