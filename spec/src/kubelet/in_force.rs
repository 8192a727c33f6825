//! The values that a kubelet has now, for the plan to show beside the new ones.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::field_of_flag;
use crate::NodeConfig;
use crate::setting::{Entry, Key};

/// Those that people change most, and that are the same in every supported version.
const DEFAULTS: [(&str, &str); 15] = [
    ("containerLogMaxFiles", "5"),
    ("containerLogMaxSize", "10Mi"),
    ("cpuCFSQuota", "true"),
    ("cpuManagerPolicy", "none"),
    ("failSwapOn", "true"),
    ("imageGCHighThresholdPercent", "85"),
    ("imageGCLowThresholdPercent", "80"),
    ("kubeAPIBurst", "100"),
    ("kubeAPIQPS", "50"),
    ("maxPods", "110"),
    ("memoryManagerPolicy", "None"),
    ("podPidsLimit", "-1"),
    ("registryBurst", "10"),
    ("registryPullQPS", "5"),
    ("topologyManagerPolicy", "none"),
];

/// By flat name, for each kubelet setting that `to` adds or changes. `config` is the kubelet's effective one, and
/// `flags` are those of its installer.
pub fn in_force(
    config: &Map<String, Value>,
    flags: &BTreeMap<String, Vec<String>>,
    from: &NodeConfig,
    to: &NodeConfig,
) -> BTreeMap<String, String> {
    let had = from.entries();
    let mut found = BTreeMap::new();
    for (key, _) in to.entries().into_iter().filter(|(key, new)| had.get(key) != Some(new)) {
        let value = match &key {
            Key::Field(path) => Some(of_field(config, path.iter().map(String::as_str))),
            Key::Flag(flag) => match field_of_flag(flag) {
                Some(field) => Some(of_field(config, field.split('.'))),
                None => flags.get(flag).filter(|_| !had.contains_key(&key)).map(|it| it.join(", ")),
            },
            _ => None,
        };
        found.extend(value.map(|it| (key.to_string(), it)));
    }
    found
}

fn of_field<'a>(config: &Map<String, Value>, mut path: impl Iterator<Item = &'a str>) -> String {
    let top = path.next().unwrap_or_default();
    let value = config.get(top).and_then(|it| path.try_fold(it, |value, key| value.get(key)));
    // kubeadm writes `0s` for each duration that it leaves to the kubelet.
    match value.filter(|it| *it != "0s") {
        Some(value) => Entry::Field(value.clone()).to_string(),
        None => DEFAULTS.iter().find(|it| it.0 == top).map_or("the default", |it| it.1).into(),
    }
}
