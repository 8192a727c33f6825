//! The top level, pools and rollouts.

use crate::shape::{DURATION, NUMBER, SECRET, SIZE, Section, TEXT, TEXTS, section};
use crate::shape::Shape::{Choice, Either, Foreign, List, Map, Of, Switch};
use super::kubernetes::{API_SERVICE, KUBERNETES};
use super::settings::{DEFAULTS, HOST_KEY, KUBELET_KEY, LABELS, MOUNTS, TAINTS, VOLUME_GROUPS, VOLUMES};

pub const TOP: Section = section("Cluster", &[], &[
    ("apiVersion", Choice(&["drover/v1"]), "Needed in at least one file, like `kind` and `name`."),
    ("kind", Choice(&["Cluster"]), "What this file describes."),
    ("name", TEXT, "The cluster's name."),
    ("defaults", Of(&DEFAULTS), "Settings for every pool."),
    ("pools", List(&Of(&POOL)), "Control-plane and etcd pools roll out first, then the others as written."),
    ("rollout", Of(&ROLLOUT), "How changes travel, unless a pool says otherwise."),
    ("maintenance", Of(&MAINTENANCE), "Nodes that are drained and kept out until they leave this list."),
    ("kubernetes", Of(&KUBERNETES), "Has Drover create, tune, upgrade and back up the cluster."),
    ("apiServices", List(&Of(&API_SERVICE)), "Aggregated APIs to register."),
    ("notify", Either(&TEXT, &Of(&NOTIFY)), "A webhook that is told when a rollout starts, ends, fails or stalls."),
    ("attachments", Map(&TEXT), "The files that the spec names, and rendered charts. The command line fills this in."),
]);

pub const POOL: Section = section("Pool", &["name"], &[
    ("name", TEXT, "Up to 63 letters, digits, `-`, `_` and `.`."),
    ("roles", List(&Choice(&["control-plane", "etcd", "worker"])), "Default: `worker`."),
    ("nodes", List(&Either(&TEXT, &Of(&NODE))), "Names or addresses. Each may appear once in the spec."),
    ("match", Of(&MATCH), "Takes in nodes that no pool lists. A node must meet one entry of each key that is given."),
    LABELS, TAINTS, KUBELET_KEY, MOUNTS, VOLUMES, VOLUME_GROUPS, HOST_KEY,
    ("provision", Either(&Switch, &Of(&PROVISION)), "Machines with no kubelet credentials are installed and joined."),
    ("requires", Of(&REQUIRES), "What a machine must have before it joins."),
    ("rollout", Of(&ROLLOUT), "Overrides keys of the cluster's `rollout`."),
    ("patching", Of(&crate::patch::PATCHING), "Runs `drover patch` on a schedule, and switches the distribution's automatic updates off."),
    ("ephemeral", Switch, "Its tokens last long, and a disconnected node whose Node is gone is removed."),
    ("size", NUMBER, "How many nodes it should have. Without `machines`, the status only warns when there are fewer."),
    ("machines", Of(&MACHINES), "Has a driver make, replace and destroy the pool's machines. It implies `provision`."),
    ("repair", Either(&Switch, &Of(&crate::repair::REPAIR)), "Restarts, reboots or replaces a node that stays ill."),
]);

pub const MACHINES: Section = section("Machines", &["driver"], &[
    ("driver", TEXT, "`opentofu`, `metal`, or a program in the coordinator's `--drivers` folder."),
    ("options", Foreign, "For the driver. A change replaces every machine. Whoever may read the spec sees them."),
    ("credentials", SECRET, "For the driver. A change replaces nothing."),
    ("min", NUMBER, "The fewest nodes that the pool may be scaled to. Default: 0."),
    ("max", NUMBER, "The most. With it, cluster-autoscaler may scale the pool."),
    ("joinTimeout", DURATION, "A new machine that is not Ready by then is destroyed. Default: 15m, and 1h for `metal`."),
    ("replace", Choice(&["newFirst", "oldFirst"]), "Default: `newFirst`, which needs room for one more machine."),
    ("capacity", Map(&TEXT), "One machine's `cpu`, `memory` and other resources, so that the autoscaler can start from none."),
    ("autoscaler", Of(&AUTOSCALER), "Overrides cluster-autoscaler's flags for this pool."),
]);

pub const AUTOSCALER: Section = section("Autoscaler", &[], &[
    ("unneededTime", DURATION, "For `--scale-down-unneeded-time`."),
    ("unreadyTime", DURATION, "For `--scale-down-unready-time`."),
    ("utilizationThreshold", NUMBER, "For `--scale-down-utilization-threshold`."),
]);

pub const POWER: Section = section("Power", &["credentials"], &[
    ("redfish", TEXT, "The URL of the server's BMC, or of one system on it."),
    ("ipmi", TEXT, "In place of that, the BMC's host, with a port if that is not 623."),
    ("credentials", SECRET, "It holds `user:password`."),
    ("ca", TEXT, "In PEM, the CA of the Redfish certificate. Default: the system's."),
    ("skipVerify", Switch, "Sends the password to whoever answers at the Redfish URL."),
    ("legacyBoot", Switch, "The server boots through a BIOS, not UEFI. IPMI must be told which."),
]);

pub const NODE: Section = section("Node", &[], &[
    ("name", TEXT, "The Node's name."),
    ("address", TEXT, "Alone, it identifies the node. Beside a `name`, it may be a host name, which is only shown."),
    ("mac", TEXT, "Gives this name and pool to the machine that boots from the network with it."),
    ("serial", TEXT, "The same, by the machine's serial number."),
    ("installDisk", TEXT, "The serial of the disk that an installer erases. It stands for `{disk}` in the image's config."),
    ("power", Of(&POWER), "Lets Drover switch the server on and off."),
    LABELS, TAINTS, KUBELET_KEY, MOUNTS, VOLUMES, VOLUME_GROUPS, HOST_KEY,
]);

pub const MATCH: Section = section("Match", &[], &[
    ("names", TEXTS, "Patterns with `*` and `?`."),
    ("cidrs", TEXTS, "Networks that hold an address which the node had when it enrolled."),
]);

pub const PROVISION: Section = section("Provision", &[], &[
    ("ignorePreflightErrors", TEXTS, "Checks for kubeadm's flag of that name."),
]);

pub const REQUIRES: Section = section("Requirements", &[], &[
    ("cores", NUMBER, "Logical CPUs."),
    ("memory", SIZE, "A tenth less counts as enough."),
    ("disk", SIZE, "Of the filesystem that holds `/var/lib`. A tenth less counts as enough."),
]);

pub const MAINTENANCE: Section = section("Maintenance", &[], &[
    ("nodes", TEXTS, "Names or addresses."),
    ("cidrs", TEXTS, "Every node with an address in these networks."),
]);

pub const ROLLOUT: Section = section("Rollout", &[], &[
    ("canary", NUMBER, "Nodes per pool that go first. Default: 1."),
    ("soak", DURATION, "How long they must stay healthy before the rest start. Default: 30s."),
    ("maxUnavailable", TEXT, "A count or a share of the pool, rounded down, at least 1. Control plane and etcd: always 1. Default: 10%."),
    ("healthTimeout", DURATION, "How long a changed node has to become healthy. Default: 2m."),
    ("rebootTimeout", DURATION, "How long a rebooted node has to come back. Default: 15m."),
    ("onFailure", Choice(&["rollback", "pause"]), "Default: `rollback`."),
    ("drain", Of(&DRAIN), "How pods are evicted."),
    ("topologyKey", TEXT, "A node label; one of its values is finished before the next starts."),
    ("windows", List(&Of(&WINDOW)), "When disruptive work may start. Default: always."),
    ("proof", Of(&PROOF), "What a node must show before it keeps a change."),
    ("gates", List(&Of(&GATE)), "Checks that must pass besides the node's health."),
    ("hooks", Of(&crate::hooks::HOOKS), "Scripts that a node runs around its drain. One that fails pauses the rollout."),
]);

pub const NOTIFY: Section = section("Notify", &[], &[
    ("url", TEXT, "Of a Slack or Mattermost webhook, or of anything else that takes JSON."),
    ("secret", TEXT, "In place of `url`, the name of a secret that holds it."),
    ("stalledAfter", DURATION, "How long one wait may last before it counts as a stall. Default: 15m."),
]);

pub const PROOF: Section = section("Proof", &[], &[
    ("skip", List(&Choice(&crate::ProofStep::NAMES)), "Steps to leave out. Without `pod`, only `connection` is left. Default: none."),
]);

pub const DRAIN: Section = section("Drain", &[], &[
    ("timeout", DURATION, "How long evictions may take. Default: 10m."),
    ("deleteEmptyDirData", Switch, "Evict pods that have `emptyDir` volumes."),
    ("evictUnmanaged", Switch, "Evict pods that no controller would bring back."),
    ("evictProtected", Switch, "Evict pods that are marked as not to be disrupted, instead of waiting for them to end."),
]);

pub const WINDOW: Section = section("Window", &[], &[
    ("days", TEXTS, "Such as `Sat` or `Mon-Fri`. Default: every day."),
    ("hours", TEXT, "Such as `22:00-04:00`. Default: all day."),
    ("timeZone", TEXT, "An IANA name. Default: UTC."),
]);

pub const GATE: Section = section("Gate", &[], &[
    ("probePod", Of(&PROBE_POD), "Passes when this pod starts on the canary. A gate has exactly one of these keys."),
    ("http", Either(&TEXT, &Of(&HTTP_GATE)), "Passes when a GET of this URL succeeds."),
    ("workload", Of(&WORKLOAD), "Passes when it is available."),
    ("apiService", Either(&TEXT, &Of(&API_SERVICE_GATE)), "Passes when the APIService of this name is available."),
    ("prometheus", Of(&PROMETHEUS), "No node starts while the query returns anything."),
]);

pub const PROMETHEUS: Section = section("Prometheus gate", &["url", "query"], &[
    ("url", TEXT, "Of the server, such as `http://prometheus:9090`."),
    ("query", TEXT, "In PromQL."),
]);

pub const PROBE_POD: Section = section("Probe pod", &["image"], &[
    ("image", TEXT, "Its only container's."),
    ("command", TEXTS, "Not run by a shell. Default: the image's."),
    ("namespace", TEXT, "Default: `drover-system`."),
]);

pub const HTTP_GATE: Section = section("HTTP gate", &["url"], &[
    ("url", TEXT, "It may hold `{node}` and `{address}`, but no password."),
]);

pub const API_SERVICE_GATE: Section = section("APIService gate", &["name"], &[
    ("name", TEXT, "Such as `v1beta1.metrics.k8s.io`."),
]);

pub const WORKLOAD: Section = section("Workload", &["name"], &[
    ("kind", Choice(&["Deployment", "StatefulSet", "DaemonSet"]), "Default: `Deployment`."),
    ("namespace", TEXT, "Default: `default`."),
    ("name", TEXT, "The workload's."),
]);
