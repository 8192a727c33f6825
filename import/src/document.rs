//! A spec's keys in the order in which people read them.

use serde::ser::{Serialize, Serializer};
use serde_json::Value as Json;
use serde_saphyr::FlowSeq;

/// Maps whose keys are the user's own.
pub const FREE_MAPS: [&str; 5] = ["labels", "args", "config", "sysctl", "env"];
/// The keys that are not here come between `labels` and `nodes`, by name.
pub const ORDER: [&str; 25] = [
    "apiVersion",
    "kind",
    "name",
    "address",
    "path",
    "share",
    "discover",
    "url",
    "group",
    "version",
    "kubernetes",
    "roles",
    "size",
    "machines",
    "driver",
    "module",
    "requires",
    "defaults",
    "pools",
    "labels",
    "taints",
    "kubelet",
    "mounts",
    "volumes",
    "host",
];

/// A spec that keeps its order when it is serialised.
#[derive(Debug)]
pub struct Document(pub(crate) Json);

impl Serialize for Document {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Ordered { key: "", value: &self.0 }.serialize(serializer)
    }
}

pub struct Ordered<'a> {
    /// Where it stands in its parent.
    key: &'a str,
    value: &'a Json,
}

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.key, self.value) {
            ("roles", roles @ Json::Array(_)) => FlowSeq(roles).serialize(serializer),
            (key, Json::Array(items)) => {
                serializer.collect_seq(items.iter().map(|value| Ordered { key, value }))
            }
            (key, Json::Object(map)) if !FREE_MAPS.contains(&key) => {
                let mut entries: Vec<_> = map.iter().collect();
                let rank =
                    |key: &str| ORDER.iter().position(|it| *it == key).unwrap_or(ORDER.len());
                entries.sort_by_key(|(key, _)| (*key == "nodes", rank(key), *key));
                serializer
                    .collect_map(entries.iter().map(|(key, value)| (key, Ordered { key, value })))
            }
            (_, value) => value.serialize(serializer),
        }
    }
}
