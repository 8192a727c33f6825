//! What one node should have, in canonical form.
//!
//! The JSON of a [`NodeConfig`] is stored, sent and digested, so it is a stable format: empty fields are
//! left out, and a field that is added later must be too, or every node would seem to have changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::host::{Content, File, Firewall, Package, Proxy, Service, Sysctl};
use crate::kubernetes::{ControlPlane, Release, Runs};
use crate::patch::Patch;
use crate::{ChosenDisk, Digest, HostSetting, Mount, Taint, VolumeGroup, VolumeSet};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeConfig {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Sorted, and unique by key and effect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    #[serde(skip_serializing_if = "KubeletSettings::is_empty")]
    pub kubelet: KubeletSettings,
    /// Sorted by path, which puts parents first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
    /// Sorted by path.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<VolumeSet>,
    /// Sorted by name.
    #[serde(skip_serializing_if = "Vec::is_empty", rename = "volumeGroups")]
    pub volume_groups: Vec<VolumeGroup>,
    /// Sorted. They come from plans, not from the spec; see [`NodeConfig::with_disks`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<ChosenDisk>,
    /// Sorted by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host: Vec<HostSetting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<crate::kubernetes::Membership>,
    /// The version of each secret that these settings name; 0 for one that is not set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<Box<Patch>>,
    /// The distribution's own automatic updates are then off.
    #[serde(skip_serializing_if = "std::ops::Not::not", rename = "patching")]
    pub is_patched_on_schedule: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KubeletSettings {
    /// Flags without their dashes. Several values repeat the flag.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub args: BTreeMap<String, Vec<String>>,
    /// KubeletConfiguration fields, without `apiVersion` and `kind`.
    #[serde(skip_serializing_if = "Map::is_empty", serialize_with = "sorted")]
    pub config: Map<String, Value>,
}

/// Any crate in a build can make `serde_json` keep insertion order, which must not reach a digest.
fn sorted<S: serde::Serializer>(
    config: &Map<String, Value>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut value = Value::Object(config.clone());
    value.sort_all_objects();
    value.serialize(serializer)
}

impl KubeletSettings {
    pub fn is_empty(&self) -> bool {
        self.args.is_empty() && self.config.is_empty()
    }

    /// The flags as separate `--flag=value` arguments.
    pub fn argv(&self) -> Vec<String> {
        self.args
            .iter()
            .flat_map(|(flag, values)| values.iter().map(move |value| format!("--{flag}={value}")))
            .collect()
    }
}

impl NodeConfig {
    pub fn digest(&self) -> Digest {
        Digest::of(self.to_json().as_bytes())
    }

    /// Whether the two agree in `host`, in the secrets that it may name, and in their patches.
    pub fn has_same_host(&self, other: &NodeConfig) -> bool {
        self.host == other.host
            && self.secrets == other.secrets
            && self.patch == other.patch
            && self.is_patched_on_schedule == other.is_patched_on_schedule
    }

    pub fn has_same_packages(&self, other: &NodeConfig) -> bool {
        self.patch == other.patch && self.packages().eq(other.packages())
    }

    pub fn to_json(&self) -> String {
        // Every map here has string keys, so serializing cannot fail.
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn from_json(text: &str) -> Result<Self, serde_json::Error> {
        serde_json::from_str(text)
    }

    /// Every setting by its flat name, such as `kubelet.args.max-pods`, with its value as text.
    pub fn settings(&self) -> BTreeMap<String, String> {
        self.entries()
            .into_iter()
            .map(|(key, entry)| (key.to_string(), entry.to_string()))
            .collect()
    }
}

impl NodeConfig {
    pub fn sysctls(&self) -> BTreeMap<&str, &str> {
        let pairs = self.host.iter().filter_map(|setting| match setting {
            HostSetting::Sysctl(Sysctl { name, value }) => Some((&**name, &**value)),
            _ => None,
        });
        pairs.collect()
    }

    pub fn proxy(&self) -> Option<&Proxy> {
        self.host
            .iter()
            .find_map(|it| if let HostSetting::Proxy(it) = it { Some(it) } else { None })
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.host
            .iter()
            .filter_map(|it| if let HostSetting::File(it) = it { Some(it) } else { None })
    }

    /// Whether Drover decides what is at that path.
    pub fn has_file(&self, wanted: &str) -> bool {
        self.files().any(|it| it.path == wanted && it.content != Content::Theirs)
    }

    pub fn packages(&self) -> impl Iterator<Item = &Package> {
        self.host
            .iter()
            .filter_map(|it| if let HostSetting::Package(it) = it { Some(it) } else { None })
    }

    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.host
            .iter()
            .filter_map(|it| if let HostSetting::Service(it) = it { Some(it) } else { None })
    }

    pub fn firewall(&self) -> Option<&Firewall> {
        self.host
            .iter()
            .find_map(|it| if let HostSetting::Firewall(it) = it { Some(it) } else { None })
    }
}

impl NodeConfig {
    pub fn runs(&self) -> Option<Runs> {
        Some(self.control_plane()?.runs)
    }

    pub fn control_plane(&self) -> Option<&ControlPlane> {
        self.kubernetes.as_ref()?.control_plane.as_deref()
    }

    pub fn authority(&self) -> Option<&crate::kubernetes::authority::Authority> {
        self.kubernetes.as_ref()?.authority.as_deref()
    }

    pub fn version(&self) -> Option<Release> {
        self.kubernetes.as_ref()?.version
    }
}
