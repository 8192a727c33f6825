//! The files that the API server's flags name.
//!
//! Each is named after what it holds. So a new one is a new flag, and the old one is there to go back to.

use std::path::Path;

use base64::Engine;
use drover_proto::durable::{self, PRIVATE};
use drover_spec::kubernetes::{KEYRING, Keyring, Runs};
use drover_spec::{Digest, NodeConfig};
use serde_json::{Value, json};

use super::manifest::Manifest;
use crate::sys::error::HostError;
use crate::sys::secrets;

pub const FOLDER: &str = "/etc/kubernetes/drover/files";
pub const ENCRYPTION: &str = "encryption-provider-config";

pub struct File {
    pub flag: &'static str,
    pub path: String,
    content: Content,
}

enum Content {
    Json(Value),
    Secret(String),
}

pub fn of(config: &NodeConfig) -> Vec<File> {
    let Some(plane) = config.control_plane().filter(|it| it.runs != Runs::OnlyEtcd) else {
        return Vec::new();
    };
    let mut plugins = Vec::new();
    let mut plugin = |name: &str, group: &str, kind: &str, mut settings: Value| {
        settings["apiVersion"] = json!(group);
        settings["kind"] = json!(kind);
        plugins.push(json!({"name": name, "configuration": settings}));
    };
    if !plane.event_rate_limit.is_empty() {
        let limits = json!({"limits": plane.event_rate_limit});
        plugin(
            "EventRateLimit",
            "eventratelimit.admission.k8s.io/v1alpha1",
            "Configuration",
            limits,
        );
    }
    if let Some(settings) = plane.pod_security.clone().filter(Value::is_object) {
        plugin(
            "PodSecurity",
            "pod-security.admission.config.k8s.io/v1",
            "PodSecurityConfiguration",
            settings,
        );
    }
    let admission = (!plugins.is_empty()).then(|| {
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins})
    });
    let webhook = plane.authentication_webhook.as_ref();
    let contents = [
        ("audit-policy-file", plane.audit.as_ref().map(|it| Content::Json(it.policy.clone()))),
        ("admission-control-config-file", admission.map(Content::Json)),
        (
            "authentication-token-webhook-config-file",
            webhook.map(|it| Content::Secret(it.secret.clone())),
        ),
        (ENCRYPTION, config.secrets.get(KEYRING).map(|_| Content::Secret(KEYRING.into()))),
    ];
    let file = |(flag, content): (&'static str, Option<Content>)| {
        let mut identity = match content.as_ref()? {
            Content::Json(json) => json.clone(),
            Content::Secret(name) => json!([name, config.secrets.get(name)]),
        };
        identity.sort_all_objects();
        let path =
            format!("{FOLDER}/{flag}-{}.yaml", Digest::of(identity.to_string().as_bytes()).short());
        Some(File { flag, path, content: content? })
    };
    contents.into_iter().filter_map(file).collect()
}

/// `running` is the API server as it is now, if there is one.
pub fn write(config: &NodeConfig, running: Option<&Manifest>) -> Result<(), HostError> {
    for file in of(config) {
        let bytes = match &file.content {
            Content::Json(json) => format!("{json:#}\n").into_bytes(),
            Content::Secret(name) if file.flag == ENCRYPTION => encryption(
                &secrets::read(config, name)?,
                running.and_then(|it| it.flag(ENCRYPTION)),
            )?,
            Content::Secret(name) => secrets::read(config, name)?,
        };
        durable::create_private_folder(Path::new(FOLDER))?;
        durable::write(Path::new(&file.path), &bytes, PRIVATE)?;
    }
    Ok(())
}

fn encryption(keyring: &[u8], in_use: Option<&str>) -> Result<Vec<u8>, HostError> {
    let unreadable = || HostError::Refused(format!("the secret {KEYRING} holds no keys"));
    let keyring: Keyring = serde_json::from_slice(keyring).map_err(|_| unreadable())?;
    let mut keys = Vec::new();
    for (number, key) in &keyring.keys {
        let secret = base64::engine::general_purpose::STANDARD
            .encode(hex::decode(key).map_err(|_| unreadable())?);
        // The first key of the first provider is the one that writes.
        let at = if keyring.writing == Some(*number) { 0 } else { keys.len() };
        keys.insert(at, json!({"name": format!("key{number}"), "secret": secret}));
    }
    let before =
        in_use.map(|it| durable::read(Path::new(it))).transpose()?.flatten().unwrap_or_default();
    let before: Value = serde_json::from_str(&before).unwrap_or_default();
    let providers = before["resources"][0]["providers"].as_array().into_iter().flatten();
    if providers
        .filter_map(|it| it["secretbox"]["keys"].as_array())
        .flatten()
        .any(|it| !keys.contains(it))
    {
        return Err(HostError::Refused(
            "the API server has an encryption key that the coordinator lacks; restore a newer backup of the coordinator".into(),
        ));
    }
    let mut providers = [json!({"identity": {}}), json!({"secretbox": {"keys": keys}})];
    providers.rotate_left(usize::from(keyring.writing.is_some()));
    let file = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    });
    Ok(format!("{file:#}\n").into_bytes())
}

pub fn keep_only(config: &NodeConfig) -> Result<(), HostError> {
    let needed: Vec<_> = of(config).into_iter().map(|it| it.path.into()).collect();
    Ok(durable::keep_only(FOLDER, &needed)?)
}
