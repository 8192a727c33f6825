//! What a restart with other settings can do to running pods, as far as the settings alone tell.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::Rule;

type Config = Map<String, Value>;

/// Gates that play no part in admitting, evicting or comparing a running pod.
#[rustfmt::skip]
const HARMLESS_GATES: &[&str] = &[
    "CPUManagerPolicyAlphaOptions", "CPUManagerPolicyBetaOptions", "ComponentFlagz", "ComponentStatusz",
    "ContainerCheckpoint", "ContextualLogging", "DisableNodeKubeProxyVersion", "ResourceHealthStatus",
    "CustomCPUCFSQuotaPeriod", "DisableKubeletCloudCredentialProviders", "GracefulNodeShutdown",
    "GracefulNodeShutdownBasedOnPodPriority", "ImageMaximumGCAge", "KubeletCrashLoopBackOffMax",
    "KubeletFineGrainedAuthz", "KubeletPSI", "KubeletPodResourcesDynamicResources", "KubeletPodResourcesGet",
    "KubeletServiceAccountTokenForCredentialProviders", "KubeletTracing", "LoggingAlphaOptions", "LoggingBetaOptions",
    "NodeLogQuery", "ReloadKubeletServerCertificateFile", "RotateKubeletServerCertificate", "SystemdWatchdog",
    "TopologyManagerPolicyAlphaOptions", "TopologyManagerPolicyBetaOptions",
];

/// Fields whose change reaches pods that are already running, each with its default.
const UNFORESEEABLE: [(&str, &str); 5] = [
    ("enableControllerAttachDetach", "true"),
    ("localStorageCapacityIsolation", "true"),
    ("podLogsDir", "/var/log/pods"),
    ("staticPodURL", ""),
    ("volumePluginDir", "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"),
];

/// The sysctls that any pod may set.
#[rustfmt::skip]
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range", "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_wmem",
];

/// The kubelet sets these at its start. With `protectKernelDefaults`, another value ends it instead.
pub const KERNEL_DEFAULTS: [(&str, &str); 6] = [
    ("kernel.keys.root_maxbytes", "25000000"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
];

/// The settings that differ between two effective configs, and whose effect on running pods is not known.
pub fn unforeseeable(before: &Config, after: &Config) -> Vec<String> {
    let fields = UNFORESEEABLE.iter().filter(|(field, default)| {
        let text = |config: &Config| match config.get(*field) {
            Some(Value::String(text)) => text.trim_end_matches('/').to_owned(),
            Some(other) => other.to_string(),
            None => (*default).to_owned(),
        };
        text(before) != text(after)
    });
    let [old, new] = [before, after].map(|it| it.get("featureGates").and_then(Value::as_object));
    let names: BTreeSet<_> = old.into_iter().chain(new).flat_map(Map::keys).collect();
    let gates = names.into_iter().filter(|name| {
        old.and_then(|it| it.get(*name)) != new.and_then(|it| it.get(*name))
            && !HARMLESS_GATES.contains(&name.as_str())
    });
    let gates = gates.map(|name| format!("the feature gate {name}"));
    fields.map(|(field, _)| (*field).to_owned()).chain(gates).collect()
}

/// The rules for the fields that differ between two effective configs.
pub fn rules_between(before: &Config, after: &Config) -> BTreeSet<Rule> {
    let changed = before.keys().chain(after.keys()).filter(|it| before.get(*it) != after.get(*it));
    changed.map(|field| Rule::of_kubelet_field(field)).collect()
}

/// Whether a kubelet with these `allowedUnsafeSysctls` admits a pod that sets `sysctl`.
pub fn admits_sysctl(allowed: &[String], sysctl: &str) -> bool {
    let sysctl = crate::names::dotted(sysctl);
    let allows = |pattern: &String| match crate::names::dotted(pattern).strip_suffix('*') {
        Some(prefix) => sysctl.starts_with(prefix),
        None => crate::names::dotted(pattern) == sysctl,
    };
    SAFE_SYSCTLS.contains(&&*sysctl) || allowed.iter().any(allows)
}
