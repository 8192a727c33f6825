//! The flags and KubeletConfiguration fields of Kubernetes 1.29 to 1.37, as data.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::types::Field;
use super::types::Type::{self, *};

const I32: i64 = i32::MAX as i64;
const INT: Type = Int(-I32 - 1, I32);
const COUNT: Type = Int(0, I32);
const PORT: Type = Int(0, 65535);
const TEXTS: Type = List(&Text);
const RESERVED: Type = Map(&["cpu", "memory", "ephemeral-storage", "pid"], &Quantity);
const SIGNALS: &[&str] = &[
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];

pub(crate) const CONFIG: Type = Record(FIELDS);

#[rustfmt::skip]
const FIELDS: &[Field] = &[
    ("address", "address", Ip),
    ("allowedUnsafeSysctls", "allowed-unsafe-sysctls", TEXTS),
    ("authentication", "", Record(&[
        ("anonymous", "", Record(&[("enabled", "anonymous-auth", Bool)])),
        ("webhook", "", Record(&[
            ("cacheTTL", "authentication-token-webhook-cache-ttl", Duration),
            ("enabled", "authentication-token-webhook", Bool),
        ])),
        ("x509", "", Record(&[("clientCAFile", "client-ca-file", Text)])),
    ])),
    ("authorization", "", Record(&[
        ("mode", "authorization-mode", Choice(&["AlwaysAllow", "Webhook"])),
        ("webhook", "", Record(&[
            ("cacheAuthorizedTTL", "authorization-webhook-cache-authorized-ttl", Duration),
            ("cacheUnauthorizedTTL", "authorization-webhook-cache-unauthorized-ttl", Duration),
        ])),
    ])),
    ("cgroupDriver", "cgroup-driver", Choice(&["cgroupfs", "systemd"])),
    ("cgroupRoot", "cgroup-root", Text),
    ("cgroupsPerQOS", "cgroups-per-qos", Bool),
    ("clusterDNS", "cluster-dns", List(&Ip)),
    ("clusterDomain", "cluster-domain", Text),
    ("configMapAndSecretChangeDetectionStrategy", "", Choice(&["Get", "Cache", "Watch"])),
    ("containerLogMaxFiles", "container-log-max-files", Int(2, I32)),
    ("containerLogMaxSize", "container-log-max-size", Quantity),
    ("containerLogMaxWorkers", "", Int(1, I32)),
    ("containerLogMonitorInterval", "", Duration),
    ("containerRuntimeEndpoint", "container-runtime-endpoint", Text),
    ("contentType", "kube-api-content-type", Text),
    ("cpuCFSQuota", "cpu-cfs-quota", Bool),
    ("cpuCFSQuotaPeriod", "cpu-cfs-quota-period", Duration),
    ("cpuManagerPolicy", "cpu-manager-policy", Choice(&["none", "static"])),
    ("cpuManagerPolicyOptions", "cpu-manager-policy-options", Map(&[], &Text)),
    ("cpuManagerReconcilePeriod", "cpu-manager-reconcile-period", Duration),
    ("crashLoopBackOff", "", Record(&[("maxContainerRestartPeriod", "", Duration)])),
    ("defaultPodSysctls", "", Map(&[], &Text)),
    ("enableContentionProfiling", "contention-profiling", Bool),
    ("enableControllerAttachDetach", "enable-controller-attach-detach", Bool),
    ("enableDebugFlagsHandler", "", Bool),
    ("enableDebuggingHandlers", "enable-debugging-handlers", Bool),
    ("enableProfilingHandler", "", Bool),
    ("enableServer", "enable-server", Bool),
    ("enableSystemLogHandler", "", Bool),
    ("enableSystemLogQuery", "", Bool),
    ("enforceNodeAllocatable", "enforce-node-allocatable", List(&Choice(&[
        "none", "pods", "system-reserved", "system-reserved-compressible", "kube-reserved", "kube-reserved-compressible",
    ]))),
    ("eventBurst", "event-burst", COUNT),
    ("eventRecordQPS", "event-qps", COUNT),
    ("evictionHard", "eviction-hard", Map(SIGNALS, &Threshold)),
    ("evictionMaxPodGracePeriod", "eviction-max-pod-grace-period", INT),
    ("evictionMinimumReclaim", "eviction-minimum-reclaim", Map(SIGNALS, &Threshold)),
    ("evictionPressureTransitionPeriod", "eviction-pressure-transition-period", Duration),
    ("evictionSoft", "eviction-soft", Map(SIGNALS, &Threshold)),
    ("evictionSoftGracePeriod", "eviction-soft-grace-period", Map(SIGNALS, &Duration)),
    ("failCgroupV1", "fail-cgroupv1", Bool),
    ("failSwapOn", "fail-swap-on", Bool),
    ("featureGates", "feature-gates", Map(&[], &Bool)),
    ("fileCheckFrequency", "file-check-frequency", Duration),
    ("hairpinMode", "hairpin-mode", Choice(&["promiscuous-bridge", "hairpin-veth", "none"])),
    ("healthzBindAddress", "healthz-bind-address", Ip),
    ("healthzPort", "healthz-port", PORT),
    ("httpCheckFrequency", "http-check-frequency", Duration),
    ("imageGCHighThresholdPercent", "image-gc-high-threshold", Int(0, 100)),
    ("imageGCLowThresholdPercent", "image-gc-low-threshold", Int(0, 100)),
    ("imageMaximumGCAge", "", Duration),
    ("imageMinimumGCAge", "minimum-image-ttl-duration", Duration),
    ("imagePullCredentialsVerificationPolicy", "", Choice(&[
        "NeverVerify", "NeverVerifyPreloadedImages", "NeverVerifyAllowlistedImages", "AlwaysVerify",
    ])),
    ("imageServiceEndpoint", "image-service-endpoint", Text),
    ("iptablesDropBit", "", Int(0, 31)),
    ("iptablesMasqueradeBit", "", Int(0, 31)),
    ("kernelMemcgNotification", "kernel-memcg-notification", Bool),
    ("kubeAPIBurst", "kube-api-burst", COUNT),
    ("kubeAPIQPS", "kube-api-qps", COUNT),
    ("kubeReserved", "kube-reserved", RESERVED),
    ("kubeReservedCgroup", "kube-reserved-cgroup", Text),
    ("kubeletCgroups", "kubelet-cgroups", Text),
    ("localStorageCapacityIsolation", "local-storage-capacity-isolation", Bool),
    ("logging", "", Record(&[
        ("flushFrequency", "log-flush-frequency", DurationOrNanos),
        ("format", "logging-format", Choice(&["text", "json"])),
        ("options", "", Record(&[
            ("json", "", Record(&[
                ("infoBufferSize", "log-json-info-buffer-size", Quantity),
                ("splitStream", "log-json-split-stream", Bool),
            ])),
            ("text", "", Record(&[
                ("infoBufferSize", "log-text-info-buffer-size", Quantity),
                ("splitStream", "log-text-split-stream", Bool),
            ])),
        ])),
        ("verbosity", "v", COUNT),
        ("vmodule", "vmodule", List(&Record(&[("filePattern", "", Text), ("verbosity", "", COUNT)]))),
    ])),
    ("makeIPTablesUtilChains", "make-iptables-util-chains", Bool),
    ("maxOpenFiles", "max-open-files", Int(0, i64::MAX)),
    ("maxParallelImagePulls", "", Int(1, I32)),
    ("maxPods", "max-pods", COUNT),
    ("memoryManagerPolicy", "memory-manager-policy", Choice(&["None", "Static"])),
    ("memoryReservationPolicy", "", Choice(&["None", "TieredReservation"])),
    ("memorySwap", "", Record(&[("swapBehavior", "", Choice(&["", "NoSwap", "LimitedSwap", "UnlimitedSwap"]))])),
    ("memoryThrottlingFactor", "", Fraction),
    ("mergeDefaultEvictionSettings", "", Bool),
    ("nodeLeaseDurationSeconds", "", Int(1, I32)),
    ("nodeStatusMaxImages", "node-status-max-images", Int(-1, I32)),
    ("nodeStatusReportFrequency", "", Duration),
    ("nodeStatusUpdateFrequency", "node-status-update-frequency", Duration),
    ("oomScoreAdj", "oom-score-adj", Int(-1000, 1000)),
    ("podCIDR", "pod-cidr", Text),
    ("podLogsDir", "", Text),
    ("podPidsLimit", "pod-max-pids", Int(-1, i64::MAX)),
    ("podsPerCore", "pods-per-core", COUNT),
    ("port", "port", Int(1, 65535)),
    ("preloadedImagesVerificationAllowlist", "", TEXTS),
    ("protectKernelDefaults", "protect-kernel-defaults", Bool),
    ("providerID", "provider-id", Text),
    ("qosReserved", "qos-reserved", Map(&["memory"], &Percent)),
    ("readOnlyPort", "read-only-port", PORT),
    ("registerNode", "register-node", Bool),
    ("registerWithTaints", "register-with-taints", List(&Record(&[
        ("key", "", Text), ("value", "", Text), ("effect", "", Text),
    ]))),
    ("registryBurst", "registry-burst", COUNT),
    ("registryPullQPS", "registry-qps", COUNT),
    ("reservedMemory", "reserved-memory", List(&Record(&[("numaNode", "", COUNT), ("limits", "", Map(&[], &Quantity))]))),
    ("reservedSystemCPUs", "reserved-cpus", Cpus),
    ("resolvConf", "resolv-conf", Text),
    ("rotateCertificates", "rotate-certificates", Bool),
    ("runOnce", "runonce", Bool),
    ("runtimeRequestTimeout", "runtime-request-timeout", Duration),
    ("seccompDefault", "seccomp-default", Bool),
    ("serializeImagePulls", "serialize-image-pulls", Bool),
    ("serverTLSBootstrap", "rotate-server-certificates", Bool),
    ("showHiddenMetricsForVersion", "", Text),
    ("shutdownGracePeriod", "", Duration),
    ("shutdownGracePeriodByPodPriority", "", List(&Record(&[
        ("priority", "", INT), ("shutdownGracePeriodSeconds", "", Int(0, i64::MAX)),
    ]))),
    ("shutdownGracePeriodCriticalPods", "", Duration),
    ("singleProcessOOMKill", "", Bool),
    ("staticPodPath", "pod-manifest-path", Text),
    ("staticPodURL", "manifest-url", Text),
    ("staticPodURLHeader", "manifest-url-header", Map(&[], &TEXTS)),
    ("streamingConnectionIdleTimeout", "streaming-connection-idle-timeout", Duration),
    ("syncFrequency", "sync-frequency", Duration),
    ("systemCgroups", "system-cgroups", Text),
    ("systemReserved", "system-reserved", RESERVED),
    ("systemReservedCgroup", "system-reserved-cgroup", Text),
    ("tlsCertFile", "tls-cert-file", Text),
    ("tlsCipherSuites", "tls-cipher-suites", TEXTS),
    ("tlsCurvePreferences", "", List(&Int(1, 65535))),
    ("tlsMinVersion", "tls-min-version", Choice(&["", "VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"])),
    ("tlsPrivateKeyFile", "tls-private-key-file", Text),
    ("topologyManagerPolicy", "topology-manager-policy", Choice(&["none", "best-effort", "restricted", "single-numa-node"])),
    ("topologyManagerPolicyOptions", "topology-manager-policy-options", Map(&[], &Text)),
    ("topologyManagerScope", "topology-manager-scope", Choice(&["container", "pod"])),
    ("tracing", "", Record(&[("endpoint", "", Text), ("samplingRatePerMillion", "", Int(0, 1_000_000))])),
    ("userNamespaces", "", Record(&[("idsPerPod", "", Int(65536, 1 << 32))])),
    ("volumePluginDir", "volume-plugin-dir", Text),
    ("volumeStatsAggPeriod", "volume-stats-agg-period", Duration),
];

/// Flags with no field behind them.
#[rustfmt::skip]
const FLAGS_ONLY: &[(Type, &[&str])] = &[
    (Text, &[
        "bootstrap-kubeconfig", "cert-dir", "cloud-provider", "config", "config-dir", "experimental-mounter-path",
        "hostname-override", "image-credential-provider-bin-dir", "image-credential-provider-config", "kubeconfig",
        "lock-file", "root-dir", "runtime-cgroups",
    ]),
    (Bool, &["exit-on-lock-contention", "experimental-allocatable-ignore-eviction", "help", "version"]),
    (INT, &["maximum-dead-containers", "maximum-dead-containers-per-container"]),
    (Duration, &["minimum-container-ttl-duration"]),
    (Ips, &["node-ip"]),
    (Map(&[], &Text), &["node-labels"]),
    // cAdvisor's, which the kubelet takes but leaves out of its help.
    (Text, &[
        "boot-id-file", "container-hints", "containerd", "containerd-namespace", "event-storage-age-limit",
        "event-storage-event-limit", "machine-id-file", "storage-driver-db", "storage-driver-host",
        "storage-driver-password", "storage-driver-table", "storage-driver-user",
    ]),
    (Bool, &["enable-load-reader", "log-cadvisor-usage", "storage-driver-secure"]),
    (INT, &["application-metrics-count-limit"]),
    (Duration, &["global-housekeeping-interval", "housekeeping-interval", "storage-driver-buffer-duration"]),
];

/// Flags by the first minor version that refuses to start with them.
#[rustfmt::skip]
const REMOVED: &[(u32, Type, &[&str])] = &[
    (24, Text, &[
        "cni-bin-dir", "cni-cache-dir", "cni-conf-dir", "docker-endpoint", "dynamic-config-dir",
        "image-pull-progress-deadline", "network-plugin", "network-plugin-mtu", "non-masquerade-cidr",
    ]),
    (25, Bool, &["experimental-kernel-memcg-notification"]),
    (26, Text, &["log-backtrace-at", "log-dir", "log-file", "log-file-max-size", "stderrthreshold"]),
    (26, Bool, &["add-dir-header", "alsologtostderr", "logtostderr", "one-output", "skip-headers", "skip-log-headers"]),
    (27, Text, &["container-runtime", "master-service-namespace"]),
    (30, Text, &["azure-container-registry-config"]),
    (31, Bool, &["keep-terminated-pod-volumes"]),
    (31, INT, &["iptables-drop-bit", "iptables-masquerade-bit"]),
    (34, Text, &["cloud-config"]),
    (34, Bool, &["register-schedulable"]),
    (35, Text, &["pod-infra-container-image"]),
];

/// Fields by the first minor version that reads them, where that is after 1.29.
#[rustfmt::skip]
pub(super) const ADDED: &[(u32, &[&str])] = &[
    (30, &["containerLogMaxWorkers", "containerLogMonitorInterval", "podLogsDir"]),
    (31, &["failCgroupV1"]),
    (32, &["crashLoopBackOff", "singleProcessOOMKill"]),
    (33, &[
        "imagePullCredentialsVerificationPolicy", "mergeDefaultEvictionSettings", "preloadedImagesVerificationAllowlist",
        "userNamespaces",
    ]),
    (36, &["memoryReservationPolicy", "tlsCurvePreferences"]),
    (37, &["defaultPodSysctls"]),
];

pub(crate) const DEFAULT_EVICTION_HARD: [(&str, &str); 5] = [
    ("memory.available", "100Mi"),
    ("nodefs.available", "10%"),
    ("nodefs.inodesFree", "5%"),
    ("imagefs.available", "15%"),
    ("imagefs.inodesFree", "5%"),
];

pub(crate) struct Flag {
    pub ty: Type,
    /// The dotted path of the field that it sets.
    pub field: Option<String>,
    pub removed_in: Option<u32>,
}

pub(crate) static FLAGS: LazyLock<BTreeMap<&'static str, Flag>> = LazyLock::new(|| {
    let mut flags = BTreeMap::new();
    collect(FIELDS, "", &mut flags);
    let current = FLAGS_ONLY.iter().map(|&(ty, names)| (None, ty, names));
    let removed = REMOVED.iter().map(|&(minor, ty, names)| (Some(minor), ty, names));
    for (removed_in, ty, names) in current.chain(removed) {
        flags.extend(names.iter().map(|name| (*name, Flag { ty, field: None, removed_in })));
    }
    flags
});

fn collect(fields: &[Field], prefix: &str, flags: &mut BTreeMap<&'static str, Flag>) {
    for &(name, flag, ty) in fields {
        if let Record(inner) = ty {
            collect(inner, &format!("{prefix}{name}."), flags);
        } else if !flag.is_empty() {
            flags.insert(
                flag,
                Flag { ty, field: Some(format!("{prefix}{name}")), removed_in: None },
            );
        }
    }
}
