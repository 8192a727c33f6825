//! What is stored, as JSON. Changing any of it means a new [`FORMAT`] and a migration, unless the
//! change is an added field with a default.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use drover_engine::Time;
use drover_engine::estate::Treated;
use drover_engine::machines::supply::Supply;
use drover_engine::planner::{Direction, Management, NodeState, Rollout, RolloutState};
use drover_proto::phase::RolloutPhase;
use drover_proto::v1::{self, Facts};
use drover_spec::kubernetes::authority::{Authority, Stage};
use drover_spec::patch::Patches;
use drover_spec::{Digest, NodeIdentity};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::disk_history::DiskHistory;
use crate::kubernetes::objects::ObjectName;
use crate::store::StoreError;

pub const FORMAT: u32 = 1;

/// Takes plain JSON, since a newer format's [`Meta`] may have any other shape.
pub fn refuse_newer(meta: &serde_json::Value) -> Result<(), StoreError> {
    let found = meta["format"].as_u64().unwrap_or_default().try_into().unwrap_or(u32::MAX);
    if found > FORMAT { Err(StoreError::Newer { found, known: FORMAT }) } else { Ok(()) }
}

/// Rewritten by every transaction, which makes a second writer fail.
#[derive(Clone, Serialize, Deserialize)]
pub struct Meta {
    pub format: u32,
    /// Agents obey only the coordinator that enrolled them.
    pub coordinator: String,
    pub transactions: u64,
    /// Set by a restore, until the first coordinator on it has put every node on hold.
    pub restored: bool,
    /// The highest version of any secret that was removed. A new secret starts above it, since a node
    /// that was away may still hold the old value under the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spent_secret_version: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecord {
    /// The digest of the node's public key. A certificate for any other is revoked.
    pub key: Digest,
    pub token: Digest,
    pub token_pool: Option<String>,
    /// Its token named it, as a control-plane node's must.
    pub named_by_token: bool,
    /// As of enrollment, so that a node cannot talk its way into another pool.
    pub addresses: Vec<IpAddr>,
    pub certificate_expires: Time,
    /// The CA of the newest certificate that the node is known to have stored.
    pub issuer: String,
    pub facts: Facts,
    pub management: Management,
    pub state: NodeState,
    #[serde(default, skip_serializing_if = "DiskHistory::is_empty")]
    pub disks: DiskHistory,
    /// By a volume's key, the claim that had it. Recycling the volume ends the entry.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, String>,
    /// Format 1's mark of a reset that was cut short. Opening the store makes that an operation.
    #[serde(default, skip_serializing)]
    pub leaving: bool,
    /// Where it enrolled from, if its token came by network boot, which anyone there could have asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seeded_from: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Box<DrainOrder>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offline_since: Option<Time>,
    /// The secrets of the settings that it kept when an apply left its pool out. A rollback may need them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kept_secrets: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub treated: Option<Treated>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switched_on: Option<Time>,
}

/// Of a pool that has, or had, `machines`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolRecord {
    pub supply: Supply,
    /// By the digest of a recipe, as a Node of it has been seen or its driver has said.
    pub shapes: BTreeMap<String, Shape>,
}

/// What the autoscaler must know of a machine that does not exist yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub capacity: BTreeMap<String, String>,
    pub allocatable: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
}

/// From `drover node drain`. It keeps the node in maintenance until someone resumes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DrainOrder {
    pub author: String,
    pub reason: String,
    pub time: Time,
}

/// What is left of a node that was removed, until its name enrolls again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FormerNode {
    pub key: Digest,
    pub disks: DiskHistory,
    pub claims: BTreeMap<String, String>,
}

impl NodeRecord {
    pub fn identity<'a>(&'a self, name: &'a str) -> NodeIdentity<'a> {
        NodeIdentity { name, addresses: &self.addresses, token_pool: self.token_pool.as_deref() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenRecord {
    pub pool: Option<String>,
    pub node: Option<String>,
    pub replace: bool,
    pub expires: Time,
    pub uses_left: u32,
    #[serde(default)]
    pub max_nodes: Option<u32>,
    /// Anywhere, if there is none.
    #[serde(default)]
    pub networks: Vec<IpNet>,
    #[serde(default)]
    pub is_for_seed: bool,
}

impl TokenRecord {
    pub fn is_usable(&self) -> bool {
        self.uses_left > 0 && self.expires > drover_proto::now()
    }
}

/// The text is stored apart, and read only when it is needed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    pub author: String,
    pub time: Time,
    pub meaning: Digest,
    pub outcome: RolloutPhase,
    pub message: String,
    /// The version of each secret that it names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, u64>,
    /// How often the control planes' certificates had been renewed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<Box<Authority>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub etcd_is_apart: bool,
    #[serde(default, skip_serializing_if = "Patches::is_empty")]
    pub patches: Patches,
    /// The revision whose work Drover made this one to finish.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<u64>,
    /// What it is for, if no one applied a spec to make it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    /// What its author said about it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// The last completed revision when it was applied. Earlier releases did not store that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<u64>,
    /// The pools that it was applied to, unless that was all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<BTreeSet<String>>,
    /// The pools whose nodes its plan changed, if it had a plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached: Option<BTreeSet<String>>,
}

/// The git commit that a spec was applied from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Commit {
    pub id: String,
    pub time: Time,
    pub is_modified: bool,
    /// In the short form.
    ancestors: Vec<String>,
}

impl Commit {
    const KEPT_ANCESTORS: usize = 200;

    /// `None` if it does not look like one.
    pub fn of(told: &v1::Commit) -> Option<Commit> {
        let is_id = |id: &&String| {
            matches!(id.len(), 40 | 64) && id.bytes().all(|it| it.is_ascii_hexdigit())
        };
        let ancestors = told.ancestors.iter().filter(is_id).take(Self::KEPT_ANCESTORS);
        Some(Commit {
            id: Some(&told.id).filter(is_id)?.clone(),
            time: Time(told.seconds.saturating_mul(1000)),
            is_modified: told.is_modified,
            ancestors: ancestors.map(|id| shorten(id).into()).collect(),
        })
    }

    pub fn short(&self) -> &str {
        shorten(&self.id)
    }

    pub fn follows(&self, other: &Commit) -> bool {
        self.ancestors.iter().any(|it| it == other.short())
    }

    /// A shallow clone tells no ancestors, so then the times decide.
    pub fn is_older_than(&self, other: &Commit) -> bool {
        other.follows(self) || (self.time < other.time && !self.follows(other))
    }

    pub fn has_forked_from(&self, other: &Commit) -> bool {
        let is_related = self.ancestors.iter().any(|it| other.ancestors.contains(it));
        is_related && self.id != other.id && !self.follows(other)
    }
}

fn shorten(commit: &str) -> &str {
    commit.get(..12).unwrap_or(commit)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SecretRecord {
    /// Nonce and ciphertext, in hex. Older versions stay while a revision may need them.
    pub versions: BTreeMap<u64, String>,
    pub updated: Time,
}

impl SecretRecord {
    pub fn newest(&self) -> u64 {
        self.versions.keys().next_back().copied().unwrap_or(0)
    }
}

/// Why a rollout is paused or going back, and whether a failure caused that.
pub fn cause_of(rollout: &Rollout) -> (String, bool) {
    match (&rollout.state, &rollout.direction) {
        (RolloutState::Paused { why, fault, .. }, Direction::Forward) => (why.clone(), *fault),
        (RolloutState::Paused { why, fault, .. }, Direction::Back { why: first, .. }) => {
            (format!("{why} (while rolling back after: {first})"), *fault)
        }
        (_, Direction::Back { why, fault }) => (why.clone(), *fault),
        (_, Direction::Forward) => (String::new(), false),
    }
}

pub type Secrets = BTreeMap<String, SecretRecord>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterRecord {
    /// From `drover rename`. Until then, the spec in force has the name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Stored before it runs `kubeadm init`, so that no second node ever does.
    pub founder: Option<String>,
    /// The coordinator has had credentials of its own for it.
    pub exists: bool,
    pub renewal: u64,
    pub renewed: Time,
    /// The first expiry when that renewal began.
    pub renewed_before: Option<Time>,
    /// The last one of the cluster's CA, also once it has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_nodes: Option<EtcdNodes>,
    /// When the last of the kubeconfigs ends that were handed out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grants_end: Option<Time>,
    pub last_snapshot: Option<Time>,
    /// For each pool with `patching`, when its present interval began.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub patched: BTreeMap<String, Time>,
    /// The version of the keyring after which every Secret was written again.
    pub rewritten: u64,
    /// What the last try at that has left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unwritten: Option<Unwritten>,
    /// Of the objects that were last applied in full.
    pub applied: Option<Digest>,
    /// Those that Drover may have made.
    pub objects: BTreeSet<ObjectName>,
    /// The APIServices among them that came with an add-on.
    pub of_addons: BTreeSet<ObjectName>,
    pub proxy_fields: BTreeSet<String>,
    /// Format 1's mark of a restore that was cut short. It is only read.
    #[serde(skip_serializing)]
    pub restoring: bool,
    /// When the last backup with the vault's key was taken.
    pub backed_up: Time,
    /// The revision and the outcome that the webhook was last told of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notified: Option<(u64, RolloutPhase)>,
    /// The numbers of the events that tell of a refused enrollment, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<u64>,
    /// The last restore from a backup. Machines get other names from then on, since some of the next ones may exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<Time>,
    /// The pools with machines that no apply has reached since. While there is one, no machine is made or destroyed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub waiting_pools: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub owners: drover_spec::owners::Owners,
}

/// Of a cluster whose etcd has nodes of its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdNodes {
    /// Each node's URL for clients.
    pub urls: BTreeMap<String, String>,
    /// The list of those that each API server was last given.
    pub given: BTreeMap<String, String>,
    /// The member that the cluster was made with is gone.
    pub has_moved: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unwritten {
    /// The version of the keyring.
    pub version: u64,
    /// By namespace and name.
    pub secrets: Vec<(String, String)>,
    /// Each has been tried. Otherwise the try was cut short.
    pub are_refused: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    /// The last stage that was begun.
    pub authority: Authority,
    /// The stage that the cluster's own objects have.
    pub published: Option<Stage>,
    /// From then on, every node has trusted the new CA and nothing was signed by the old one.
    pub switched: Option<Time>,
    /// As it was then.
    pub grants_end: Option<Time>,
}

impl ClusterRecord {
    pub fn authority(&self) -> Option<&Authority> {
        self.rotation.as_ref().map(|it| &it.authority)
    }

    pub fn unwritten_under(&self, version: u64) -> Option<&Unwritten> {
        self.unwritten.as_ref().filter(|it| it.version == version)
    }

    /// What Drover has done in the cluster since the snapshot may be gone, and is done again.
    pub fn forget_what_a_restore_undoes(&mut self) {
        self.applied = None;
        self.rotation.iter_mut().for_each(|it| it.published = None);
        self.etcd_nodes.iter_mut().for_each(|it| it.given.clear());
        self.rewritten = 0;
        self.unwritten = None;
    }
}

/// The configs that a record refers to, which must be stored with it.
pub fn configs_of(record: &NodeRecord) -> impl Iterator<Item = Digest> + use<> {
    let had =
        if let Management::Managed { had, .. } = record.management { Some(had) } else { None };
    [Some(record.state.have), record.state.job().map(|job| job.to), had]
        .into_iter()
        .flatten()
        .map(|it| it.config)
}
