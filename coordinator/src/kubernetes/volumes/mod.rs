//! Local PersistentVolumes. [`decide`] says what is due, and the executor does it.

pub mod decide;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use drover_spec::quantity::parse_bytes;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};

use super::Kubernetes;
use super::selects::Selects;

pub const ANYWHERE: &str = "";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const NODE_ANNOTATION: &str = "drover/node";
pub const KEY_ANNOTATION: &str = "drover/volume";
pub const NOT_LISTED_YET: &str = "PersistentVolumes have not been listed yet";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    Available,
    /// With `namespace/name` of the claim.
    Bound(String),
    Released(String),
}

/// Any `local` or `hostPath` volume, whoever made it.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: String,
    pub resource_version: String,
    /// [`ANYWHERE`] unless it is tied to one.
    pub hostname: String,
    pub selects: Selects,
    pub is_local: bool,
    pub path: String,
    pub storage_class: String,
    pub capacity: u64,
    pub phase: Phase,
    pub deleting: bool,
    /// The node that Drover made it for. Empty for someone else's.
    pub owner: String,
    /// What its files are known by: their filesystem and the folder in it. An older agent's are known by their path.
    pub key: String,
}

impl Volume {
    pub fn of(source: PersistentVolume) -> Option<Volume> {
        let meta = source.metadata;
        let spec = source.spec?;
        let terms = spec.node_affinity.and_then(|it| it.required).map(|it| it.node_selector_terms);
        let only_host = || {
            let [term] = terms.as_deref()? else { return None };
            let named = term
                .match_expressions
                .iter()
                .flatten()
                .find(|it| it.key == HOSTNAME_LABEL && it.operator == "In")?;
            named.values.as_ref().filter(|it| it.len() == 1)?.first().cloned()
        };
        let (hostname, selects) = match only_host() {
            Some(hostname) => (hostname, Selects::default()),
            None => (ANYWHERE.into(), Selects::by_terms(terms)),
        };
        let claim = spec.claim_ref.map(|it| {
            format!("{}/{}", it.namespace.unwrap_or_default(), it.name.unwrap_or_default())
        });
        let phase = match (claim, source.status.and_then(|status| status.phase).as_deref()) {
            (None, _) => Phase::Available,
            (Some(claim), Some("Released" | "Failed")) => Phase::Released(claim),
            (Some(claim), _) => Phase::Bound(claim),
        };
        let capacity = spec.capacity.and_then(|all| parse_bytes(&all.get("storage")?.0).ok());
        let mut annotations = meta.annotations.unwrap_or_default();
        Some(Volume {
            name: meta.name?,
            resource_version: meta.resource_version.unwrap_or_default(),
            hostname,
            selects,
            is_local: spec.local.is_some(),
            path: spec.local.map(|it| it.path).or(spec.host_path.map(|it| it.path))?,
            storage_class: spec.storage_class_name.unwrap_or_default(),
            capacity: capacity.unwrap_or(0),
            phase,
            deleting: meta.deletion_timestamp.is_some(),
            owner: annotations.remove(NODE_ANNOTATION).unwrap_or_default(),
            key: annotations.remove(KEY_ANNOTATION).unwrap_or_default(),
        })
    }
}

/// By hostname label, then by name. `Err` says why they are out of view.
pub type View = Result<HashMap<String, BTreeMap<String, Arc<Volume>>>, String>;

impl Phase {
    pub fn claim(&self) -> Option<&str> {
        match self {
            Phase::Available => None,
            Phase::Bound(claim) | Phase::Released(claim) => Some(claim),
        }
    }
}

/// Fails if the volume has changed since it was seen, as it does when a claim binds it.
pub async fn delete(kubernetes: &Kubernetes, volume: &Volume) -> kube::Result<()> {
    let unchanged =
        Preconditions { resource_version: Some(volume.resource_version.clone()), uid: None };
    let params = DeleteParams::default().preconditions(unchanged);
    Api::<PersistentVolume>::all(kubernetes.client.clone())
        .delete(&volume.name, &params)
        .await
        .map(drop)
}
