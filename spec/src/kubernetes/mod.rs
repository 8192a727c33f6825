//! The `kubernetes` section and `apiServices`: the cluster as a whole, where the rest is about nodes.

pub mod authority;
mod control_plane;
mod groups;
pub(crate) mod proxy;
mod release;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::authority::Authority;
pub use self::control_plane::{
    Audit, Bgp, Bind, Bucket, Component, ControlPlane, Peer, Runs, Tuning, Vip, Webhook,
};
pub use self::groups::is_built_in_group;
pub use self::release::Release;
use crate::Digest;
pub use crate::names::KEYRING;

/// A rendered chart's key among the attachments is this and its add-on's name.
pub(crate) const CHART: &str = "chart:";
/// Ends the key of the rendering for an upgrade.
pub const FOR_UPGRADE: &str = ":upgrade";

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<Box<Authority>>,
    /// The cluster was made with etcd on nodes of its own. It comes from the coordinator.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub etcd_is_apart: bool,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// What `manifest` is rendered from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart: Option<Chart>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Chart {
    /// A path, a URL, or a name in `repo`.
    pub source: String,
    pub repo: Option<String>,
    pub version: Option<String>,
    /// As YAML. They count only through the manifest.
    #[serde(skip)]
    pub values: String,
    pub api_versions: Vec<String>,
    /// Its objects in an upgrade, if those differ from the first install's.
    pub for_upgrade: Option<String>,
}

impl Chart {
    pub fn is_on_disk(&self) -> bool {
        self.source.starts_with(['.', '/'])
            || (self.source.ends_with(".tgz") && !self.source.contains("://"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Manifest {
    Text(String),
    /// A file or a rendered chart that `attachments` does not have, by its key there.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<Box<Authority>>,
}

/// The value of the secret [`KEYRING`]. No key ever leaves it, since an old snapshot may need it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    /// In hex.
    pub keys: BTreeMap<u32, String>,
    /// With none, Secrets are written in the clear.
    pub writing: Option<u32>,
}

impl Addon {
    /// `None` where that is its `manifest`.
    pub fn for_upgrade(&self) -> Option<&str> {
        self.chart.as_ref()?.for_upgrade.as_deref()
    }

    /// Of its objects that name none.
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }
}

impl Kubernetes {
    /// The add-ons whose attachment is missing, each with the key of that.
    pub fn unread(&self) -> impl Iterator<Item = (&Addon, &str)> {
        self.addons.iter().filter_map(|addon| match &addon.manifest {
            Manifest::Unread(key) => Some((addon, key.as_str())),
            _ => None,
        })
    }
}
