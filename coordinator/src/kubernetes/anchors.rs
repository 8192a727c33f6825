//! The claimed volumes whose affinity names a node, as those of TopoLVM and local-path do, also once the Node is gone.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

/// The volumes' names, by each value that their affinity asks for. A node's name is among those, and so is a zone's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Anchors(HashMap<String, BTreeSet<String>>);

impl Anchors {
    /// Returns the values that it bears on.
    pub fn see(&mut self, volume: &PersistentVolume, exists: bool) -> Vec<String> {
        let Some(spec) = volume.spec.as_ref() else {
            return Vec::new();
        };
        let terms = spec
            .node_affinity
            .iter()
            .flat_map(|it| &it.required)
            .flat_map(|it| &it.node_selector_terms);
        let rules =
            terms.flat_map(|it| it.match_expressions.iter().chain(&it.match_fields).flatten());
        let values: Vec<_> = rules
            .filter(|it| it.operator == "In")
            .flat_map(|it| &it.values)
            .flatten()
            .cloned()
            .collect();
        for value in &values {
            let names = self.0.entry(value.clone()).or_default();
            if exists && spec.claim_ref.is_some() {
                names.insert(volume.name_any());
            } else {
                names.remove(&volume.name_any());
            }
            if names.is_empty() {
                self.0.remove(value);
            }
        }
        values
    }

    pub fn on(&self, node: &str) -> Option<&String> {
        self.0.get(node)?.first()
    }
}
