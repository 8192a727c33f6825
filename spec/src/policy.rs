//! How a change is rolled out to a pool.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::value::{ValueError, invalid, parse_int};
use crate::{Hooks, MAX_NODES, ProofStep, ProofSteps, Window};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RolloutPolicy {
    /// How many nodes of the pool go first.
    pub canary: usize,
    /// How long they must stay healthy before the rest start.
    pub soak: Duration,
    pub max_unavailable: MaxUnavailable,
    pub health_timeout: Duration,
    pub reboot_timeout: Duration,
    pub on_failure: OnFailure,
    pub drain: DrainPolicy,
    /// A node label whose values are finished one at a time.
    pub topology_key: Option<String>,
    /// When disruptive work may start. Empty means always.
    pub windows: Vec<Window>,
    pub gates: Vec<Gate>,
    /// Left out of the digest while empty, so that stored revisions keep theirs.
    #[serde(skip_serializing_if = "ProofSteps::is_empty")]
    pub skipped_proof: ProofSteps,
    #[serde(skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
}

impl Default for RolloutPolicy {
    fn default() -> Self {
        RolloutPolicy {
            canary: 1,
            soak: Duration::from_secs(30),
            max_unavailable: MaxUnavailable::Percent(10),
            health_timeout: Duration::from_mins(2),
            reboot_timeout: Duration::from_mins(15),
            on_failure: OnFailure::Rollback,
            drain: DrainPolicy::default(),
            topology_key: None,
            windows: Vec::new(),
            gates: Vec::new(),
            skipped_proof: ProofSteps::NONE,
            hooks: Hooks::new(),
        }
    }
}

impl RolloutPolicy {
    /// The steps that are not skipped. Without a pod, only `connection` is left.
    pub fn proof(&self) -> ProofSteps {
        let skipped = self.skipped_proof;
        let possible =
            if skipped.has(ProofStep::Pod) { ProofSteps::CONNECTION } else { ProofSteps::ALL };
        possible.without(skipped)
    }

    /// The next opening, or `None` if there are no windows or one is open.
    pub fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        // An open window gives `None`, which is less than any time.
        self.windows.iter().map(|window| window.closed_until(now)).min().flatten()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum MaxUnavailable {
    Count(usize),
    Percent(u8),
}

impl MaxUnavailable {
    pub(crate) fn parse(text: &str) -> Result<MaxUnavailable, ValueError> {
        let budget =
            match text.strip_suffix('%') {
                Some(percent) => parse_int(percent.trim_end(), 1, 100)
                    .map(|it| MaxUnavailable::Percent(it as u8)),
                None => parse_int(text, 1, MAX_NODES as i64)
                    .map(|it| MaxUnavailable::Count(it as usize)),
            };
        budget.map_err(|_| {
            invalid(text, "a number of nodes", format!("write 1 to {MAX_NODES}, or 1% to 100%"))
        })
    }

    /// The number of nodes out of `size`: rounded down, but at least 1.
    pub fn of(self, size: usize) -> usize {
        match self {
            MaxUnavailable::Count(count) => count,
            MaxUnavailable::Percent(percent) => size.saturating_mul(percent.into()) / 100,
        }
        .max(1)
    }
}

impl fmt::Display for MaxUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MaxUnavailable::Count(count) => write!(f, "{count}"),
            MaxUnavailable::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum OnFailure {
    Rollback,
    Pause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct DrainPolicy {
    pub timeout: Duration,
    pub delete_empty_dir_data: bool,
    /// Whether to evict pods that no controller would bring back.
    pub evict_unmanaged: bool,
    /// Left out of the digest while off, so that stored revisions keep theirs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub evict_protected: bool,
}

impl Default for DrainPolicy {
    fn default() -> Self {
        DrainPolicy {
            timeout: Duration::from_mins(10),
            delete_empty_dir_data: false,
            evict_unmanaged: false,
            evict_protected: false,
        }
    }
}

/// A check that must pass, besides the node's own health, before a rollout goes on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Gate {
    /// An empty `command` runs the image's own.
    ProbePod {
        image: String,
        command: Vec<String>,
        namespace: String,
    },
    /// The URL may hold `{node}` and `{address}`.
    Http {
        url: String,
    },
    Workload {
        kind: WorkloadKind,
        namespace: String,
        name: String,
    },
    ApiService {
        name: String,
    },
    /// Unlike the others, it is asked before a node starts. It passes while the query returns nothing.
    Prometheus {
        url: String,
        query: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

impl fmt::Display for WorkloadKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Gate::ProbePod { image, .. } => write!(f, "probe pod {image}"),
            Gate::Http { url } => write!(f, "GET {url}"),
            Gate::Workload { kind, namespace, name } => write!(f, "{kind} {namespace}/{name}"),
            Gate::ApiService { name } => write!(f, "APIService {name}"),
            Gate::Prometheus { url, query } => write!(f, "Prometheus at {url} with {query}"),
        }
    }
}
