//! The `kubernetes` section and `apiServices`: the cluster as a whole, where the rest is about nodes.

mod control_plane;
pub(crate) mod proxy;
mod release;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::control_plane::{Audit, Bind, Bucket, Component, ControlPlane, Tuning, Vip, Webhook};
pub use self::release::Release;
use crate::Digest;
pub use crate::names::KEYRING;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Kubernetes {
    /// Without one, a cluster is neither created nor upgraded.
    pub version: Option<Release>,
    #[serde(flatten)]
    pub control_plane: ControlPlane,
    pub admins: BTreeSet<String>,
    pub prevents_deletion: bool,
    /// The number of the key that Secrets are to be written with.
    pub encryption_key: Option<u32>,
    /// Fields of kube-proxy's configuration, by their dotted paths.
    pub kube_proxy: BTreeMap<String, Value>,
    pub snapshots: Option<Schedule>,
    /// The secret that holds the age key for snapshots in the bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_key: Option<String>,
    pub addons: Vec<Addon>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Schedule {
    pub interval: Duration,
    pub keep: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Addon {
    pub name: String,
    pub manifest: Manifest,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Manifest {
    Text(String),
    /// A file that `attachments` does not have.
    Unread(String),
    Download {
        url: String,
        sha256: Digest,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ApiService {
    pub name: String,
    /// As Kubernetes takes it.
    #[serde(flatten)]
    pub spec: Value,
}

/// One node's part of the section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Membership {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Release>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<Box<ControlPlane>>,
    /// Those of its pool's `provision`, which hold for an upgrade too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore_preflight_errors: Vec<String>,
}

/// The value of the secret [`KEYRING`]. No key ever leaves it, since an old snapshot may need it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    /// In hex.
    pub keys: BTreeMap<u32, String>,
    /// With none, Secrets are written in the clear.
    pub writing: Option<u32>,
}

impl Kubernetes {
    pub fn unread_files(&self) -> impl Iterator<Item = &str> {
        self.addons.iter().filter_map(|addon| match &addon.manifest {
            Manifest::Unread(path) => Some(path.as_str()),
            _ => None,
        })
    }
}
