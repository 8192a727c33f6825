//! A pool's `machines`: how a driver makes them, and how many there may be.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Digest;

/// The driver that takes a pool's listed servers, where others make new machines.
pub const METAL: &str = "metal";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Machines {
    pub recipe: Recipe,
    /// The name of a secret.
    pub credentials: Option<String>,
    pub min: usize,
    /// Only a pool that has it is offered to the autoscaler.
    pub max: Option<usize>,
    pub join_timeout: Duration,
    pub old_first: bool,
    /// Kubernetes' quantities, by resource.
    pub capacity: BTreeMap<String, String>,
    pub autoscaler: AutoscalerOptions,
}

/// All that a machine is made from. When it changes, the machines are replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    pub driver: String,
    /// As the user wrote them, with every value as text and the keys sorted.
    pub options: Value,
}

/// Each stands in for cluster-autoscaler's flag, in one pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct AutoscalerOptions {
    pub unneeded_time: Option<Duration>,
    pub unready_time: Option<Duration>,
    pub utilization_threshold: Option<f64>,
}

/// How a server's management controller is reached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bmc {
    pub address: BmcAddress,
    /// The name of a secret that holds `user:password`.
    pub credentials: String,
    pub ca: Option<String>,
    pub skip_verify: bool,
    pub legacy_boot: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BmcAddress {
    Redfish(String),
    Ipmi { host: String, port: u16 },
}

impl Recipe {
    pub fn digest(&self) -> Digest {
        Digest::of(json!(self).to_string().as_bytes())
    }

    pub fn takes_servers(&self) -> bool {
        self.driver == METAL
    }
}

impl Machines {
    pub fn admits(&self, count: usize) -> bool {
        self.clamp(count) == count
    }

    pub fn clamp(&self, count: usize) -> usize {
        count.min(self.max.unwrap_or(crate::MAX_NODES)).max(self.min)
    }
}

impl std::fmt::Display for BmcAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            BmcAddress::Redfish(url) => write!(f, "Redfish at {url}"),
            BmcAddress::Ipmi { host, port } => write!(f, "IPMI at {host}, port {port}"),
        }
    }
}
