//! kube-proxy's flags as fields. kubeadm gives it a config file, beside which it ignores its flags.

use serde_json::{Value, json};

use crate::value::{ValueError, invalid, parse_bool, parse_int};

type Parse = fn(&str) -> Result<Value, ValueError>;

const TEXT: Parse = |text| Ok(json!(text));
const SWITCH: Parse = |text| parse_bool(text).map(Value::from);
const NUMBER: Parse = |text| parse_int(text, -1000, i32::MAX.into()).map(Value::from);
const LIST: Parse = |text| Ok(text.split(',').map(str::trim).collect());
const GATES: Parse = |text| {
    let gate = |pair: &str| match pair.split_once('=') {
        Some((name, value)) => Ok((name.trim().to_owned(), SWITCH(value.trim())?)),
        None => Err(invalid(pair, "a feature gate", "write Name=true")),
    };
    text.split(',').map(gate).collect::<Result<_, _>>().map(Value::Object)
};

pub const FLAGS: &[(&str, &str, Parse)] = &[
    ("bind-address", "bindAddress", TEXT),
    ("cluster-cidr", "clusterCIDR", TEXT),
    ("conntrack-max-per-core", "conntrack.maxPerCore", NUMBER),
    ("conntrack-min", "conntrack.min", NUMBER),
    ("conntrack-tcp-timeout-close-wait", "conntrack.tcpCloseWaitTimeout", TEXT),
    ("conntrack-tcp-timeout-established", "conntrack.tcpEstablishedTimeout", TEXT),
    ("detect-local-mode", "detectLocalMode", TEXT),
    ("feature-gates", "featureGates", GATES),
    ("healthz-bind-address", "healthzBindAddress", TEXT),
    ("iptables-min-sync-period", "iptables.minSyncPeriod", TEXT),
    ("iptables-sync-period", "iptables.syncPeriod", TEXT),
    ("ipvs-exclude-cidrs", "ipvs.excludeCIDRs", LIST),
    ("ipvs-min-sync-period", "ipvs.minSyncPeriod", TEXT),
    ("ipvs-scheduler", "ipvs.scheduler", TEXT),
    ("ipvs-strict-arp", "ipvs.strictARP", SWITCH),
    ("ipvs-sync-period", "ipvs.syncPeriod", TEXT),
    ("ipvs-tcp-timeout", "ipvs.tcpTimeout", TEXT),
    ("ipvs-tcpfin-timeout", "ipvs.tcpFinTimeout", TEXT),
    ("ipvs-udp-timeout", "ipvs.udpTimeout", TEXT),
    ("kube-api-burst", "clientConnection.burst", NUMBER),
    ("kube-api-qps", "clientConnection.qps", NUMBER),
    ("masquerade-all", "iptables.masqueradeAll", SWITCH),
    ("metrics-bind-address", "metricsBindAddress", TEXT),
    ("nodeport-addresses", "nodePortAddresses", LIST),
    ("oom-score-adj", "oomScoreAdj", NUMBER),
    ("profiling", "enableProfiling", SWITCH),
    ("proxy-mode", "mode", TEXT),
    ("v", "logging.verbosity", NUMBER),
];
