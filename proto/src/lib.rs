//! The `drover.v1` API, and what both of its ends need: credentials, tokens, the TLS channel,
//! durable files and logging.

pub mod channel;
mod codec;
mod convert;
pub mod credentials;
pub mod durable;
pub mod finding;
pub mod kubeconfig;
mod lifetime;
pub mod logging;
pub mod phase;
mod pinning;
pub mod succession;
pub mod text;
pub mod token;
pub mod tunnel;

use std::time::Duration;

pub use convert::BadMessage;

#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("drover.v1");
}

pub mod autoscaler {
    tonic::include_proto!("clusterautoscaler.cloudprovider.v1.externalgrpc");
}

/// The protos, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Every coordinator's certificate carries this name, so clients may reach it at any address.
/// The private CA is what identifies it.
pub const SERVER_NAME: &str = "coordinator.drover.internal";

/// The label of the pods that Drover starts to test a node. An agent enters no others.
pub const PROBE_LABEL: &str = "drover/probe";
/// Where the proof's pods run.
pub const NAMESPACE: &str = "drover-system";

/// In the metadata of a refusal: this very key's node was removed.
pub const REMOVED: &str = "drover-removed";

/// Room for the largest spec, or for a plan that lists every node.
pub const MAX_ADMIN_MESSAGE: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
#[error("a hold lasts more than no time, and at most 30 days")]
pub struct BadHold;

/// A hold that is forgotten must end some day.
pub fn check_hold(length: Duration) -> Result<Duration, BadHold> {
    let is_fit = !length.is_zero() && length <= Duration::from_hours(30 * 24);
    is_fit.then_some(length).ok_or(BadHold)
}

/// The wall clock, in the engine's unit.
pub fn now() -> drover_engine::Time {
    drover_engine::Time(jiff::Timestamp::now().as_millisecond())
}

/// An agent that says less in its hello keeps its settings, and is refused what it could not do safely.
pub const AGENT_PROTOCOL: u32 = 1;

/// Among a site's files, the name of the one with the edits to the manifests. It is never written there.
pub const SITE_EDITS: &str = "/etc/kubernetes/drover/edits.json";
