//! What kubeadm keeps in the cluster, and writes each node's files from in an upgrade.

use std::time::Duration;

use drover_proto::durable::FileError;
use drover_proto::text::error_chain;
use serde_json::{Value, json};

use crate::sys::error::HostError;
use crate::sys::http;
use crate::sys::kubeadm::manifest::Manifest;
use crate::sys::reading::read_yaml;

pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// kubeadm sets these for each node, or each release.
const PER_NODE: [&str; 3] = ["apiVersion", "kind", "containerRuntimeEndpoint"];
pub const SYSTEMD_RESOLVER: &str = "/run/systemd/resolve/resolv.conf";
/// These follow from the member's name and peers, or change with the release.
const ETCD_OWN: [&str; 7] = [
    "name",
    "initial-cluster",
    "initial-cluster-state",
    "experimental-initial-corrupt-check",
    "experimental-watch-progress-notify-interval",
    "feature-gates",
    "watch-progress-notify-interval",
];

/// One key of a ConfigMap in `kube-system`, which kubeadm lets every kubelet read.
pub async fn read(name: &str, key: &str) -> Result<Value, HostError> {
    let server =
        read_yaml("/etc/kubernetes/kubelet.conf")?["clusters"][0]["cluster"]["server"].take();
    let url = format!(
        "{}/api/v1/namespaces/kube-system/configmaps/{name}",
        server.as_str().unwrap_or_default()
    );
    let unreadable =
        |why: String| HostError::Refused(format!("cannot read the ConfigMap {name}: {why}"));
    let map = get_as_kubelet(&url).await.map_err(|error| unreadable(error_chain(&error)))?;
    let text = map["data"][key].as_str().ok_or_else(|| unreadable(format!("it has no {key}")))?;
    serde_saphyr::from_str(text).map_err(|_| unreadable(format!("its {key} is not YAML")))
}

async fn get_as_kubelet(url: &str) -> Result<Value, HostError> {
    let read = |path: &str| std::fs::read(path).map_err(FileError::on("read", path.as_ref()));
    let authority = read("/etc/kubernetes/pki/ca.crt")?;
    let identity = read("/var/lib/kubelet/pki/kubelet-client-current.pem")?;
    let client = http::with_identity(&authority, &identity, Duration::from_secs(10))?;
    let body = client.get(url).send().await?.error_for_status()?.bytes().await?;
    Ok(serde_json::from_slice(&body).unwrap_or_default())
}

/// The fields of the config `one` that `other` has otherwise, and the spec does not set. kubeadm names systemd's
/// resolver by itself where that runs, so with `has_resolved` that value is no difference.
pub fn kubelet_differences(
    one: &Value,
    other: &Value,
    spec: &Value,
    has_resolved: bool,
) -> Vec<String> {
    let mut found = Vec::new();
    for (key, value) in one.as_object().into_iter().flatten() {
        if PER_NODE.contains(&&**key) || (has_resolved && value == SYSTEMD_RESOLVER) {
            continue;
        }
        let is_unset = other[key].is_null() && is_written_for_unset(key, value);
        if value.is_object() {
            let inner = kubelet_differences(value, &other[key], &spec[key], has_resolved);
            found.extend(inner.iter().map(|it| format!("{key}.{it}")));
        } else if *value != other[key] && spec[key].is_null() && !is_unset {
            found.push(key.clone());
        }
    }
    found
}

/// Go writes these for a field that is not set. Most numbers it leaves out, and there a 0 has a meaning.
fn is_written_for_unset(key: &str, value: &Value) -> bool {
    [json!("0s"), json!(""), json!("0"), Value::Null].contains(value)
        || (["verbosity", "flushFrequency"].contains(&key) && *value == 0)
}

/// `live` with only what kubeadm would give it. `kubeadm upgrade diff` leaves etcd out.
pub fn fresh_etcd(live: &Manifest, cluster: &Value, address: &str) -> Manifest {
    let local = &cluster["etcd"]["local"];
    let (data, pki) = (
        local["dataDir"].as_str().unwrap_or("/var/lib/etcd"),
        cluster["certificatesDir"].as_str().unwrap_or("/etc/kubernetes/pki"),
    );
    let (host, loopback) = if address.contains(':') {
        (format!("[{address}]"), "[::1]")
    } else {
        (address.into(), "127.0.0.1")
    };
    let mut flags: Vec<String> = vec![
        "etcd".into(),
        format!("--advertise-client-urls=https://{host}:2379"),
        format!("--listen-client-urls=https://{loopback}:2379,https://{host}:2379"),
        format!("--initial-advertise-peer-urls=https://{host}:2380"),
        format!("--listen-peer-urls=https://{host}:2380"),
        format!("--listen-metrics-urls=http://{loopback}:2381"),
        format!("--data-dir={data}"),
        "--snapshot-count=10000".into(),
    ];
    for (prefix, own) in [("", "server"), ("peer-", "peer")] {
        let files = [
            ("cert-file", format!("{own}.crt")),
            ("key-file", format!("{own}.key")),
            ("trusted-ca-file", "ca.crt".into()),
        ];
        flags.extend(files.map(|(flag, file)| format!("--{prefix}{flag}={pki}/etcd/{file}")));
        flags.push(format!("--{prefix}client-cert-auth=true"));
    }
    flags.extend(ETCD_OWN.iter().filter_map(|name| Some(format!("--{name}={}", live.flag(name)?))));
    // A list of names and values, or a map before v1beta4.
    let listed = local["extraArgs"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| Some((it["name"].as_str()?, &it["value"])));
    let mapped =
        local["extraArgs"].as_object().into_iter().flatten().map(|(name, value)| (&**name, value));
    flags.extend(
        listed
            .chain(mapped)
            .map(|(name, value)| format!("--{name}={}", value.as_str().unwrap_or_default())),
    );
    let folders = [("etcd-data", data.to_owned()), ("etcd-certs", format!("{pki}/etcd"))];
    let mut fresh = live.clone();
    fresh.0["spec"]["volumes"] = folders
        .iter()
        .map(|(name, path)| json!({"name": name, "hostPath": {"path": path}}))
        .collect();
    let container = &mut fresh.0["spec"]["containers"][0];
    container["volumeMounts"] =
        folders.iter().map(|(name, path)| json!({"name": name, "mountPath": path})).collect();
    (container["command"], container["env"]) = (json!(flags), local["extraEnvs"].clone());
    container["resources"] = json!({"requests": {"cpu": "100m", "memory": "100Mi"}});
    let timings = [("liveness", 8, 10, 10), ("readiness", 3, 0, 1), ("startup", 24, 10, 10)];
    for (probe, failures, delay, period) in timings {
        container[format!("{probe}Probe")] = json!({"failureThreshold": failures, "initialDelaySeconds": delay, "periodSeconds": period, "timeoutSeconds": 15});
    }
    let only = json!([container.take()]);
    (fresh.0["spec"]["containers"], fresh.0["spec"]["initContainers"]) = (only, Value::Null);
    fresh
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_own_field_differs_unless_the_spec_keeps_it() {
        let own = json!({"maxPods": 50, "failSwapOn": false, "syncFrequency": "0s", "evictionHard": {"a": "1", "b": "2"}, "cgroupDriver": "systemd"});
        let cluster = json!({"evictionHard": {"a": "1"}, "cgroupDriver": "systemd"});
        let mut found = kubelet_differences(&own, &cluster, &json!({"maxPods": 50}), true);
        found.sort();
        assert_eq!(found, ["evictionHard.b", "failSwapOn"]);
    }

    #[test]
    fn a_resolver_that_the_node_lacks_differs_and_an_unset_number_does_not() {
        let cluster = json!({"resolvConf": SYSTEMD_RESOLVER, "logging": {"verbosity": 0, "flushFrequency": 0}});
        let found =
            |has_resolved| kubelet_differences(&cluster, &json!({}), &json!({}), has_resolved);
        assert_eq!(found(false), ["resolvConf"]);
        assert!(found(true).is_empty());
    }
}
