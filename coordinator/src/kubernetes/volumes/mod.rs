//! Local PersistentVolumes. [`watch`] sees them, [`decide`] says what is due, and [`sync`] does it.

pub mod decide;
pub mod sync;
pub mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use drover_spec::quantity::parse_bytes;
use k8s_openapi::api::core::v1::PersistentVolume;
pub use sync::delete;

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const NODE_ANNOTATION: &str = "drover/node";
const KEY_ANNOTATION: &str = "drover/volume";
pub const NOT_LISTED_YET: &str = "PersistentVolumes have not been listed yet";
pub const RELEASED: &str = "released";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    Available,
    /// With `namespace/name` of the claim.
    Bound(String),
    Released(String),
}

/// Any local volume that is tied to one node, whoever made it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub name: String,
    pub resource_version: String,
    pub hostname: String,
    pub path: String,
    pub storage_class: String,
    pub capacity: u64,
    pub phase: Phase,
    pub deleting: bool,
    /// The node that Drover made it for. Empty for someone else's.
    pub owner: String,
    /// What its files are known by: the disk's UUID, or else the path.
    pub key: String,
}

impl Volume {
    fn of(source: PersistentVolume) -> Option<Volume> {
        let (meta, spec) = (source.metadata, source.spec?);
        let terms = spec.node_affinity?.required?.node_selector_terms;
        let mut expressions = terms.into_iter().filter_map(|term| term.match_expressions).flatten();
        let hostnames =
            expressions.find(|it| it.key == HOSTNAME_LABEL && it.operator == "In")?.values?;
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
            hostname: hostnames.into_iter().next()?,
            path: spec.local?.path,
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
