//! The one table that says how much a change disturbs a node, and why.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a change costs, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Disruption {
    Live,
    Restart,
    Drain,
    Reboot,
}

impl fmt::Display for Disruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Disruption::Live => "live",
            Disruption::Restart => "restart",
            Disruption::Drain => "drain",
            Disruption::Reboot => "reboot",
        })
    }
}

macro_rules! rules {
    ($($rule:ident: $class:ident, $what:literal, $why:literal;)*) => {
        /// A row of the table. Rows are ordered by class, so the greatest rule is the one that decides.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub enum Rule { $(#[doc = $what] $rule,)* }

        impl Rule {
            pub const ALL: &[Rule] = &[$(Rule::$rule,)*];

            pub fn class(self) -> Disruption {
                match self { $(Rule::$rule => Disruption::$class,)* }
            }

            pub fn name(self) -> &'static str {
                match self { $(Rule::$rule => stringify!($rule),)* }
            }

            /// The change, as a noun phrase.
            pub fn what(self) -> &'static str {
                match self { $(Rule::$rule => $what,)* }
            }

            /// The reason for the class, as a clause.
            pub fn why(self) -> &'static str {
                match self { $(Rule::$rule => $why,)* }
            }
        }
    };
}

rules! {
    LabelAdded: Live, "a new label", "running pods do not notice it";
    LabelChanged: Live, "a changed or removed label", "it only steers pods that are not placed yet";
    LabelSteers: Live, "a label that load balancers or DaemonSets select nodes by", "it moves traffic or pods at once, so it soaks and takes a slot";
    TaintChanged: Live, "a NoSchedule or PreferNoSchedule taint, or a removed taint", "running pods stay where they are";
    TaintAdopted: Live, "a NoExecute taint that the Node has already", "the running pods tolerate it";
    MountAdded: Live, "a new mount", "no running pod uses it yet";
    MountMarked: Live, "a mount's `required`, `publish`, `adopt`, `ephemeral` or selector", "it stays mounted";
    VolumesChanged: Live, "a new, changed or removed entry of `volumes` or `volumeGroups`", "bound volumes stay as they are";
    DiskRetired: Live, "a retired disk", "only its own volume is affected";
    DiskFormatted: Live, "a blank disk that is formatted", "no pod uses it yet, but it takes a slot";
    HostSetting: Live, "a sysctl, module, file, package, service, firewall, SSH key or registry, or a secret's new version", "nothing has to be restarted for it, but it takes a slot";
    InstallSetting: Live, "`preInstallScript`, `programs` or `bootWithoutFallback`", "they matter only to a later install";
    PatchLevel: Live, "`patching`, or a patch that the node has already", "no package changes for it";
    ClusterSetting: Live, "a key of `kubernetes` that no running component depends on, or that it has already", "nothing has to be restarted for it";
    KubeletFlagAdopted: Live, "a kubelet flag that the installer passes too, with the same value", "the kubelet runs with it either way";
    KubeletSetting: Restart, "a kubelet flag or config field", "the kubelet reads it only at start; containers keep running";
    KubeletDns: Restart, "the cluster DNS servers, domain or resolver file", "new pods get the new value; running pods keep the old one";
    KubeletInput: Restart, "a file or sysctl that the kubelet reads at its start", "the kubelet is restarted, so that no fault waits for the next boot";
    ContainerdSetting: Restart, "the proxy, or a file or sysctl that containerd reads at its start", "containerd and the kubelet are restarted; containers keep running";
    ControlPlaneSetting: Restart, "a setting, key or certificate of the control plane", "its components on this node are started anew, one after another";
    Certificates: Restart, "a stage in the rotation of the cluster's CA", "the kubelet reads its CA only when it starts, as do the control plane's components";
    PackagesUpdated: Restart, "a patch, or a package that may touch the container runtime", "containerd and the kubelet are restarted, so that no fault waits for the next boot; containers keep running";
    DriftRestart: Restart, "a repair of the kubelet's settings", "the kubelet does not run with what was confirmed";
    NoExecuteTaintAdded: Drain, "a new or changed NoExecute taint", "it would remove pods without regard for their disruption budgets";
    MountRemoved: Drain, "a removed mount", "pods would go on writing to a filesystem that is no longer there";
    MountChanged: Drain, "a changed mount, or a new one above it", "it is unmounted first, and pods would keep the old one";
    FolderMoved: Drain, "a mount at the kubelet's or containerd's folder", "every pod is stopped while the folder is copied";
    CpuManager: Drain, "the CPU manager's policy or options, or the reserved CPUs", "the kubelet's record of pinned CPUs has to be deleted";
    MemoryManager: Drain, "the memory manager's policy or reserved memory", "the kubelet's record of pinned memory has to be deleted";
    TopologyManager: Drain, "the topology manager's policy, scope or options", "running pods are admitted again under new rules";
    UserNamespaces: Drain, "the size of pods' user namespaces", "the kubelet does not start while pods hold ranges of the old size";
    PodsDoNotFit: Drain, "a kubelet restart after which the running pods do not fit or are not admitted", "the kubelet would fail or evict them within seconds";
    Unforeseeable: Drain, "a setting of the kubelet or containerd whose effect on running pods cannot be foreseen", "it might end them";
    PodsDoNotMatch: Drain, "running pods that need a label the node loses or has lost", "the kubelet fails them at its next start";
    MountHidesPodPath: Drain, "a mount over a path that a running pod uses", "the pod would go on writing to the hidden folder";
    RuntimeUpdated: Drain, "another version of the container runtime or a network plug-in", "running pods would stay with the old one";
    DevicesAtRisk: Drain, "a change of systemd's units while pods have devices that systemd does not know of", "its reload would take those from them";
    Upgrade: Drain, "a new version of Kubernetes", "kubeadm upgrades the node, which cannot be taken back";
    Maintenance: Drain, "a node entering maintenance", "it is kept empty until it leaves the list";
    CgroupLayout: Reboot, "the cgroup driver or layout", "the old cgroups last until the machine restarts";
    KernelArguments: Reboot, "the kernel's arguments", "the kernel reads them only at boot";
    PackagesNeedBoot: Reboot, "another version of the kernel, a driver, the C library, systemd or the network's manager, or a package that asks for a reboot", "the old one runs until the machine restarts";
    RebootRequested: Reboot, "a requested reboot", "an operator asked for it";
}

impl Rule {
    /// Whether it changes the machine, so that the node must show that it still works.
    pub fn needs_proof(self) -> bool {
        use Rule::*;
        !matches!(
            self,
            LabelAdded
                | LabelChanged
                | LabelSteers
                | TaintChanged
                | TaintAdopted
                | NoExecuteTaintAdded
                | MountMarked
                | InstallSetting
                | PatchLevel
                | ClusterSetting
                | KubeletFlagAdopted
        )
    }

    pub fn named(name: &str) -> Option<Rule> {
        Rule::ALL.iter().copied().find(|rule| rule.name() == name)
    }

    /// Whether it counts against `maxUnavailable`.
    pub fn takes_slot(self) -> bool {
        self.class() > Disruption::Live
            || matches!(self, Rule::LabelSteers | Rule::DiskFormatted | Rule::HostSetting)
    }

    /// The rule for a top-level KubeletConfiguration field.
    pub(crate) fn of_kubelet_field(field: &str) -> Rule {
        match field {
            "clusterDNS" | "clusterDomain" | "resolvConf" => Rule::KubeletDns,
            "cpuManagerPolicy" | "cpuManagerPolicyOptions" | "reservedSystemCPUs" => {
                Rule::CpuManager
            }
            "memoryManagerPolicy" | "reservedMemory" => Rule::MemoryManager,
            "topologyManagerPolicy" | "topologyManagerScope" | "topologyManagerPolicyOptions" => {
                Rule::TopologyManager
            }
            "userNamespaces" => Rule::UserNamespaces,
            "cgroupDriver"
            | "cgroupRoot"
            | "cgroupsPerQOS"
            | "kubeletCgroups"
            | "systemCgroups"
            | "kubeReservedCgroup"
            | "systemReservedCgroup"
            | "qosReserved" => Rule::CgroupLayout,
            _ => Rule::KubeletSetting,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_ordered_by_class() {
        assert!(Rule::ALL.is_sorted_by_key(|rule| rule.class()));
    }
}
