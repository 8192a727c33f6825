//! The steps of the proof that a node still works after a change.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProofStep {
    /// The node opens new connections to the coordinator and to the API server.
    Connection,
    /// A new pod starts there. The later steps use that pod.
    Pod,
    /// It reaches the `kubernetes` Service and another node's pod, and is reached.
    Network,
    /// It resolves a cluster name.
    Dns,
    /// The API server reaches the kubelet.
    KubeletApi,
    /// After a reboot, the Node offers its devices again. The planner sees that, and runs nothing for it.
    Devices,
}

impl ProofStep {
    pub const ALL: [ProofStep; 6] =
        [Self::Connection, Self::Pod, Self::Network, Self::Dns, Self::KubeletApi, Self::Devices];
    pub const NAMES: [&str; 6] = ["connection", "pod", "network", "dns", "kubeletApi", "devices"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl fmt::Display for ProofStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of steps. It is stored as a list of their names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<ProofStep>", into = "Vec<ProofStep>")]
pub struct ProofSteps(u8);

impl ProofSteps {
    pub const NONE: ProofSteps = ProofSteps(0);
    /// All that are run.
    pub const ALL: ProofSteps = ProofSteps((1 << ProofStep::Devices as u8) - 1);
    pub const CONNECTION: ProofSteps = ProofSteps::NONE.with(ProofStep::Connection);
    pub const WITH_POD: ProofSteps = ProofSteps::ALL.without(ProofSteps::CONNECTION);

    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    pub fn has(self, step: ProofStep) -> bool {
        self.with(step) == self
    }

    pub fn needs_pod(self) -> bool {
        !self.within(ProofSteps::WITH_POD).is_empty()
    }

    #[must_use]
    pub const fn with(self, step: ProofStep) -> ProofSteps {
        ProofSteps(self.0 | 1 << step as u8)
    }

    #[must_use]
    pub const fn and(self, other: ProofSteps) -> ProofSteps {
        ProofSteps(self.0 | other.0)
    }

    #[must_use]
    pub const fn within(self, other: ProofSteps) -> ProofSteps {
        ProofSteps(self.0 & other.0)
    }

    #[must_use]
    pub const fn without(self, other: ProofSteps) -> ProofSteps {
        ProofSteps(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = ProofStep> {
        ProofStep::ALL.into_iter().filter(move |step| self.has(*step))
    }

    pub fn names(self) -> Vec<String> {
        self.iter().map(|step| step.name().to_owned()).collect()
    }
}

impl FromIterator<ProofStep> for ProofSteps {
    fn from_iter<I: IntoIterator<Item = ProofStep>>(steps: I) -> ProofSteps {
        steps.into_iter().fold(ProofSteps::NONE, ProofSteps::with)
    }
}

impl From<Vec<ProofStep>> for ProofSteps {
    fn from(steps: Vec<ProofStep>) -> ProofSteps {
        steps.into_iter().collect()
    }
}

impl From<ProofSteps> for Vec<ProofStep> {
    fn from(steps: ProofSteps) -> Vec<ProofStep> {
        steps.iter().collect()
    }
}

impl fmt::Display for ProofSteps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().join(", "))
    }
}
