//! The machines that Drover has made and the nodes that are ill: what is stored of them, and what is seen.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_spec::machines::Recipe;
use drover_spec::text::count;
use drover_spec::{RepairPolicy, RepairStep};
use serde::{Deserialize, Serialize};

use crate::planner::{Agent, EtcdPod, Health, World};
use crate::time::Time;

/// Stored before its driver hears of it, and until that has destroyed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Made {
    pub pool: String,
    pub recipe: Recipe,
    /// The name of a secret.
    pub credentials: Option<String>,
    pub provider_id: Option<String>,
    pub began: Time,
    pub life: Life,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Life {
    Coming {
        replaces: Option<String>,
    },
    /// This and `Failed` last only until the pool has taken note.
    Arrived {
        replaces: Option<String>,
    },
    Failed(Failure),
    Serving,
    Leaving(Cause),
    /// A listed server that has been given back. Drover installed it, and so may do that again.
    Spare,
    /// The same, after it has failed. It is not taken again until someone resumes it.
    SetAside,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub why: String,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailureKind {
    SoldOut,
    NotMade,
    /// It was made, and so has cost money.
    DidNotWork,
}

/// Why a machine goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// A person or the autoscaler has named it.
    Asked,
    Replaced,
    NeverWorked,
    /// No step of a repair has helped.
    Broken,
    /// Its agent and its Node are both gone.
    Lost,
}

/// What earlier repairs of a node have come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Treated {
    Cured {
        by: RepairStep,
        at: Time,
    },
    /// Until it is well again, or someone resumes it.
    GivenUp,
}

#[derive(Default)]
pub struct Estate<'a> {
    /// `None` unless the Kubernetes API is in view.
    pub in_view_since: Option<Time>,
    pub machines: BTreeMap<&'a str, MachineView<'a>>,
    /// Of the pools that have `repair`.
    pub ill: BTreeMap<&'a str, Illness>,
    /// By the index of the planner's pool.
    pub repairs: Vec<Option<&'a RepairPolicy>>,
}

pub struct MachineView<'a> {
    pub made: &'a Made,
    /// It is enrolled, and still in the pool that it was made for.
    pub is_member: bool,
    /// Enrolled or not.
    pub has_node: bool,
    pub data: Data,
    /// How many network volumes its Node has.
    pub attached: usize,
    /// Says why a person has it: "is held", and so on.
    pub hands_off: Option<&'static str>,
}

/// What would be lost with a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    None,
    OutOfView,
    /// Names one local volume that is bound or released.
    Volume(String),
}

pub struct Illness {
    /// `NotReady`, or a condition's type.
    pub what: String,
    /// When this coordinator first saw it.
    pub since: Time,
    /// As for a machine.
    pub hands_off: Option<&'static str>,
    pub treated: Option<Treated>,
    /// When Drover last switched it on, other than to repair it.
    pub switched_on: Option<Time>,
}

impl Made {
    pub fn is_coming(&self) -> bool {
        matches!(self.life, Life::Coming { .. } | Life::Arrived { .. })
    }

    pub fn has_served(&self) -> bool {
        matches!(
            self.life,
            Life::Serving
                | Life::Leaving(Cause::Asked | Cause::Replaced | Cause::Broken | Cause::Lost)
        )
    }

    #[must_use]
    pub fn with(&self, life: Life) -> Made {
        Made { life, ..self.clone() }
    }
}

impl MachineView<'_> {
    /// The extra machine of a replacement does not, until the old one goes.
    pub fn counts(&self) -> bool {
        match &self.made.life {
            Life::Coming { replaces } | Life::Arrived { replaces } => replaces.is_none(),
            Life::Serving => self.is_member,
            Life::Failed(_) | Life::Leaving(_) | Life::Spare | Life::SetAside => false,
        }
    }

    /// Why it may not be destroyed now, as the rest of a sentence about it.
    pub fn protection(&self) -> Option<String> {
        match &self.data {
            Data::Volume(name) => Some(format!("has the local volume {name}")),
            Data::OutOfView => Some("may have local volumes, which are out of view".into()),
            Data::None => self.hands_off.map(Into::into),
        }
    }
}

impl Estate<'_> {
    /// Why nothing is done about nodes of this pool that look dead: the fault may well lie elsewhere.
    pub fn doubt(&self, fleet: &World<'_>, pool: usize) -> Option<String> {
        if self.in_view_since.is_none() {
            return Some("the Kubernetes API is out of reach, or is still being read".into());
        }
        let in_service = || fleet.nodes.iter().filter(|it| !it.maintenance);
        let is_most = |count: usize| count > 1 && count * 2 > in_service().count();
        let offline =
            in_service().filter(|it| matches!(it.seen.agent, Agent::Offline { .. })).count();
        let not_ready =
            in_service().filter(|it| it.seen.node().is_some_and(|it| !it.ready)).count();
        let members = || fleet.nodes.iter().filter(|it| it.pool == pool);
        let ill = members().filter(|it| !it.maintenance && self.ill.contains_key(it.name)).count();
        let most = self.repair(pool).map(|it| it.max_unhealthy.of(members().count()));
        if is_most(offline) {
            Some(format!(
                "{offline} agents are offline, so the coordinator may be the one that is cut off"
            ))
        } else if is_most(not_ready) {
            Some(format!("{not_ready} of the cluster's Nodes are NotReady at once"))
        } else {
            let most = most.filter(|it| ill > *it)?;
            Some(format!(
                "{ill} of the pool's nodes are ill at once, and `maxUnhealthy` allows {most}"
            ))
        }
    }

    pub fn repair(&self, pool: usize) -> Option<&RepairPolicy> {
        *self.repairs.get(pool)?
    }

    /// When what began at `since` will have lasted for `span` with the API in view.
    pub fn after(&self, since: Time, span: Duration) -> Option<Time> {
        Some(since.max(self.in_view_since?) + span)
    }
}

/// Why etcd could not do without this node for a while. Its member may vote although its kubelet is dead.
pub fn obstacle_to_going_down(fleet: &World<'_>, name: &str) -> Option<String> {
    let members = fleet.nodes.iter().filter(|it| {
        (fleet.pools[it.pool].runs_etcd || it.seen.etcd != EtcdPod::Absent)
            && it.seen.health() != Health::Dormant
    });
    let (own, others): (Vec<_>, Vec<_>) = members.partition(|it| it.name == name);
    let working = others
        .iter()
        .filter(|it| it.seen.health().is_available() && it.seen.etcd != EtcdPod::NotReady);
    let (working, all) = (working.count(), others.len() + 1);
    (!own.is_empty() && working <= all / 2).then(|| {
        format!("without {name}, only {working} of etcd's {} would work", count(all, "member"))
    })
}
