//! A rotation of the cluster's CAs and of its service account key. It comes from the coordinator, not from the
//! spec, and holds nothing secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Digest;

/// The file of the one CA that a worker has.
pub const CLUSTER_CA: &str = "ca.crt";
pub const ETCD_CA: &str = "etcd/ca.crt";
pub const TOKEN_KEY: &str = "sa.pub";

/// The cluster works while its nodes are at two neighbouring ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// Every node trusts both.
    Trust,
    /// The control planes sign with the new keys, and have certificates by them.
    Sign,
    /// So have the kubelets.
    Reissue,
    Retired,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Authority {
    pub stage: Stage,
    /// By their files in kubeadm's `pki` folder.
    pub files: BTreeMap<String, Succession>,
    /// New CAs, each signed by its old one. With that, a client that knows only the old one accepts the new.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bridges: BTreeMap<String, String>,
}

/// Both are PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Succession {
    pub old: String,
    pub new: String,
}

impl Stage {
    pub fn purpose(self) -> &'static str {
        match self {
            Stage::Trust => "to trust a new CA beside the old one",
            Stage::Sign => "to sign with the new CA",
            Stage::Reissue => "to give the kubelets certificates by the new CA",
            Stage::Retired => "to stop trusting the old CA",
        }
    }
}

impl Authority {
    pub fn of(&self, file: &str) -> Succession {
        self.files.get(file).cloned().unwrap_or_default()
    }

    pub fn id(&self) -> String {
        Digest::of(self.of(CLUSTER_CA).new.as_bytes()).short()
    }

    pub fn is_open(&self) -> bool {
        self.stage != Stage::Retired
    }

    pub fn describe(&self) -> String {
        format!("{} ({})", self.id(), format!("{:?}", self.stage).to_lowercase())
    }

    #[must_use]
    pub fn at(&self, stage: Stage) -> Authority {
        Authority { stage, ..self.clone() }
    }

    /// A worker has nothing to do while the control planes begin to sign.
    pub(crate) fn for_worker(&self) -> Authority {
        let stage = if self.stage == Stage::Sign { Stage::Trust } else { self.stage };
        let files = [(CLUSTER_CA.into(), self.of(CLUSTER_CA))].into();
        Authority { stage, files, bridges: BTreeMap::new() }
    }
}
