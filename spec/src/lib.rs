//! The cluster spec: read it, check it, resolve it per node and compare the results. No I/O.
//!
//! [`load`] turns text into a [`Cluster`], or into every [`Problem`] that it has. [`Cluster::place`] finds a
//! node's pool, and [`Cluster::config`] merges the defaults, the pool and the node into a [`NodeConfig`].
//! [`diff`] compares two configs, and gives each [`Change`] the [`Rule`] that says how disruptive it is.
//!
//! ```
//! use drover_spec::{Disruption, NodeConfig, NodeIdentity, Source, diff, load};
//!
//! let text = "
//! apiVersion: drover/v1
//! kind: Cluster
//! name: prod
//! pools:
//!   - {name: web, nodes: [web-1], kubelet: {args: {max-pods: 150}}}
//! ";
//! let cluster = load(&[Source { name: "prod.yaml".into(), text: text.into() }]).unwrap().cluster;
//! let node = NodeIdentity { name: "web-1", addresses: &[], token_pool: None };
//! let want = cluster.config(cluster.place(&node).unwrap().unwrap());
//! assert_eq!(want.kubelet.argv(), ["--max-pods=150"]);
//! assert_eq!(diff(&NodeConfig::default(), &want)[0].rule.class(), Disruption::Restart);
//! ```

mod chosen_disk;
mod cluster;
mod config;
mod diff;
mod digest;
mod disk;
mod disruption;
mod hardware;
mod hooks;
pub mod host;
mod keys;
pub mod kubelet;
pub mod kubernetes;
mod layer;
mod location;
pub mod machines;
mod matcher;
mod mount;
pub mod names;
mod notify;
pub mod outline;
pub mod owners;
pub mod patch;
mod placement;
mod point;
mod policy;
mod problem;
mod proof;
pub mod provision;
pub mod quantity;
mod read;
mod reader;
mod redact;
mod render;
mod repair;
mod scope;
mod setting;
mod shape;
mod source;
mod taint;
pub mod text;
pub mod tree;
mod value;
mod volume;
mod window;
pub mod written;

pub use self::chosen_disk::{ChosenDisk, DiskId, DiskOrigin, DiskRole, name_blank_disks};
pub use self::cluster::{Cluster, ListedNode, Maintenance, Origin, Pool, Role};
pub use self::config::{KubeletSettings, NodeConfig};
pub use self::diff::{Change, diff};
pub use self::digest::{Digest, DigestError};
pub use self::disk::{
    DiskRequest, DiskSelector, Filesystem, Hardware, MAX_DISKS, RaidLevel, VolumeGroup,
};
pub use self::disruption::{Disruption, Rule};
pub use self::hardware::{HardwareError, Mac, Serial, check_install_disk};
pub use self::hooks::{Hook, Hooks};
pub use self::host::HostSetting;
pub use self::keys::schema::json_schema;
pub use self::location::Location;
pub use self::matcher::{NodeIdentity, Placement};
pub use self::mount::{Mount, MountSource, touches_the_system};
pub use self::notify::{Notify, Webhook};
pub use self::placement::PlacementError;
pub use self::point::MountPoint;
pub use self::policy::{DrainPolicy, Gate, MaxUnavailable, OnFailure, RolloutPolicy, WorkloadKind};
pub use self::problem::{MAX_PROBLEMS, Problem};
pub use self::proof::{ProofStep, ProofSteps};
pub use self::read::{Loaded, load, load_stored};
pub use self::reader::attachments::is_hidden;
pub use self::redact::Hide;
pub use self::repair::{RepairPolicy, RepairStep};
pub use self::source::Source;
pub use self::taint::{Taint, TaintEffect, TaintError};
pub use self::volume::{MAX_VOLUMES, Publication, VolumeKind, VolumeSet, overlap};
pub use self::window::Window;

/// For all of a spec's files together.
pub const MAX_SPEC_BYTES: usize = 16 << 20;
/// For all pools together.
pub const MAX_NODES: usize = 20_000;
pub const MAX_POOLS: usize = 1_000;
