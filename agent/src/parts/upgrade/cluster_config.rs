//! What kubeadm keeps in the cluster, and writes each node's files from in an upgrade.

use std::time::Duration;

use drover_proto::durable::FileError;
use drover_proto::text::error_chain;
use serde_json::Value;

use crate::sys::error::HostError;
use crate::sys::http;
use crate::sys::reading::read_yaml;

/// The API's address may be moving from the control plane that was upgraded last.
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(2);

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
    let mut tries = 1;
    let map = loop {
        match get_as_kubelet(&url).await {
            Ok(map) => break map,
            Err(error) if tries == TRIES => return Err(unreadable(error_chain(&error))),
            Err(_) => tries += 1,
        }
        tokio::time::sleep(PAUSE).await;
    };
    let text = map["data"][key].as_str().ok_or_else(|| unreadable(format!("it has no {key}")))?;
    let parsed = serde_saphyr::from_str(text).ok().filter(Value::is_object);
    parsed.ok_or_else(|| unreadable(format!("its {key} is not a map in YAML")))
}

async fn get_as_kubelet(url: &str) -> Result<Value, HostError> {
    let read = |path: &str| std::fs::read(path).map_err(FileError::on("read", path.as_ref()));
    let authority = read("/etc/kubernetes/pki/ca.crt")?;
    let identity = read("/var/lib/kubelet/pki/kubelet-client-current.pem")?;
    let client = http::with_identity(&authority, &identity, Duration::from_secs(10))?;
    let body = client.get(url).send().await?.error_for_status()?.bytes().await?;
    Ok(serde_json::from_slice(&body).unwrap_or_default())
}
