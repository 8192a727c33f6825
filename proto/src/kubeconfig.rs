//! A kubeconfig for a cluster that Drover runs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::v1::KubernetesAccess;

/// `ca` is in base64 already.
pub fn of(name: &str, server: &str, ca: &str, user: Value) -> Value {
    let cluster = json!({"server": server, "certificate-authority-data": ca});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    })
}

pub fn with_user(name: &str, access: &KubernetesAccess, user: Value) -> Value {
    of(name, &access.server, &STANDARD.encode(&access.ca), user)
}

pub fn with_certificate(name: &str, access: &KubernetesAccess, key: &str) -> Value {
    let [certificate, key] = [&access.certificate, key].map(|pem| STANDARD.encode(pem));
    with_user(name, access, json!({"client-certificate-data": certificate, "client-key-data": key}))
}
