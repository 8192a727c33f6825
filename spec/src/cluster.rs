//! A spec that has been read and checked, and what it resolves to for each node.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;
use serde_json::json;

use crate::kubernetes::authority::Authority;
use crate::kubernetes::{ApiService, Kubernetes, Membership, Runs};
use crate::layer::{Layer, Merged};
use crate::machines::{Bmc, Machines};
use crate::matcher::{Index, Matcher};
use crate::names::KEYRING;
use crate::patch::{Patches, Patching};
use crate::provision::{Provision, Requirements};
use crate::setting::Entry;
use crate::{
    Digest, Location, Mac, NodeConfig, NodeIdentity, Placement, RepairPolicy, RolloutPolicy, Serial,
};

#[derive(Clone, Debug)]
pub struct Cluster {
    pub name: String,
    /// In rollout order: control-plane and etcd pools first, then as written.
    pub pools: Vec<Pool>,
    pub maintenance: Maintenance,
    pub kubernetes: Option<Kubernetes>,
    /// Sorted by name.
    pub api_services: Vec<ApiService>,
    pub notify: Option<crate::Notify>,
    /// What a stored spec holds that a new one may not.
    pub faults: Vec<String>,
    /// What `source` names, and `attachments` does not have.
    pub unread_sources: BTreeSet<String>,
    /// They come from the coordinator.
    pub patches: Patches,
    pub(crate) defaults: Layer,
    pub(crate) index: Index,
    pub(crate) files: Vec<String>,
    pub(crate) secrets: BTreeMap<String, u64>,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub roles: Vec<Role>,
    /// Its machines come and go without anyone applying a spec.
    pub ephemeral: bool,
    /// How many nodes it is expected to have.
    pub size: Option<usize>,
    pub machines: Option<Machines>,
    pub repair: Option<RepairPolicy>,
    /// The cluster's policy with this pool's on top.
    pub rollout: RolloutPolicy,
    pub nodes: Vec<ListedNode>,
    pub provision: Option<Provision>,
    pub patching: Option<Patching>,
    pub requires: Requirements,
    pub(crate) matcher: Option<Matcher>,
    pub(crate) layer: Layer,
}

/// An entry of a pool's `nodes`. It has a name, an address or both.
#[derive(Clone, Debug)]
pub struct ListedNode {
    pub name: Option<String>,
    pub address: Option<IpAddr>,
    /// An `address` that is a host name. It is for people: a node is never found by it.
    pub host_name: Option<String>,
    pub mac: Option<crate::Mac>,
    pub serial: Option<crate::Serial>,
    pub install_disk: Option<String>,
    pub power: Option<Box<Bmc>>,
    pub(crate) layer: Layer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Etcd,
    Worker,
}

/// The nodes that are to be drained and kept out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Maintenance {
    pub names: BTreeSet<String>,
    pub addresses: BTreeSet<IpAddr>,
    pub cidrs: BTreeSet<IpNet>,
}

/// Where a node's setting was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Origin {
    pub setting: String,
    pub value: String,
    pub location: Location,
}

impl Cluster {
    pub fn config(&self, at: Placement) -> NodeConfig {
        let mut config = self.merged(at).config();
        config.kubernetes = self.pools.get(at.pool).and_then(|pool| self.membership(pool));
        if let Some(pool) = self.pools.get(at.pool) {
            config.patch = self.patches.get(&pool.name).cloned().map(Box::new);
            config.is_patched_on_schedule = pool.patching.is_some();
        }
        let of_plane = config.control_plane().into_iter().flat_map(|plane| {
            plane.secrets().chain(self.secrets.contains_key(KEYRING).then_some(KEYRING))
        });
        let names = config.host.iter().filter_map(|setting| setting.secret()).chain(of_plane);
        config.secrets = names
            .map(|name| (name.to_owned(), self.secrets.get(name).copied().unwrap_or(0)))
            .collect();
        config
    }

    /// A pool of etcd alone has none in a cluster that was made without it.
    pub fn membership(&self, pool: &Pool) -> Option<Membership> {
        let runs = self.runs(pool);
        let section =
            self.kubernetes.as_ref().filter(|_| runs.is_some() || pool.roles != [Role::Etcd])?;
        let is_control = runs.is_some();
        let control_plane = runs.map(|it| section.control_plane.for_node(it).into());
        let ignore_preflight_errors =
            pool.provision.clone().unwrap_or_default().ignore_preflight_errors;
        let authority = match is_control {
            true => section.authority.clone(),
            false => section.authority.as_ref().map(|it| it.for_worker().into()),
        };
        Some(Membership {
            version: section.version,
            control_plane,
            ignore_preflight_errors,
            authority,
        })
    }

    /// Which of the control plane's components Drover has on the pool's nodes, if any.
    pub fn runs(&self, pool: &Pool) -> Option<Runs> {
        let has = |role| pool.roles.contains(&role);
        match (has(Role::ControlPlane), has(Role::Etcd), self.etcd_is_apart()) {
            (true, false, true) => Some(Runs::AllButEtcd),
            (true, ..) => Some(Runs::All),
            (false, true, true) => Some(Runs::OnlyEtcd),
            (false, ..) => None,
        }
    }

    pub fn asks_for_etcd_apart(&self) -> bool {
        self.pools.iter().any(Pool::is_etcd_apart)
    }

    pub fn etcd_is_apart(&self) -> bool {
        self.kubernetes.as_ref().is_some_and(|it| it.etcd_is_apart)
    }

    pub fn pin_etcd(&mut self, is_apart: bool) {
        let Some(section) = self.kubernetes.as_mut().filter(|_| is_apart) else { return };
        section.etcd_is_apart = true;
        // No kubelet may get ahead of the API servers.
        self.pools.sort_by_key(|pool| (!pool.is_control_plane(), pool.is_etcd_apart()));
        self.index = Index::of(&self.pools);
    }

    /// Makes the number of renewals so far part of the spec's meaning.
    pub fn pin_renewal(&mut self, renewal: u64) {
        self.kubernetes.iter_mut().for_each(|it| it.control_plane.renewal = renewal);
    }

    pub fn pin_authority(&mut self, authority: Option<&Authority>) {
        self.kubernetes.iter_mut().for_each(|it| it.authority = authority.cloned().map(Box::new));
    }

    pub fn authority(&self) -> Option<&Authority> {
        self.kubernetes.as_ref()?.authority.as_deref()
    }

    /// Makes these versions of the secrets that the spec names part of its meaning.
    pub fn pin_secrets(&mut self, versions: &BTreeMap<String, u64>) {
        let of_pools = self
            .pools
            .iter()
            .flat_map(|pool| pool.nodes.iter().map(|it| &it.layer).chain([&pool.layer]));
        let names =
            of_pools.chain([&self.defaults]).flat_map(Layer::items).filter_map(|item| match &item
                .entry
            {
                Some(Entry::Host(setting)) => setting.secret(),
                _ => None,
            });
        let of_plane = self.kubernetes.iter().flat_map(|section| {
            section.control_plane.secrets().chain(versions.contains_key(KEYRING).then_some(KEYRING))
        });
        let names: BTreeSet<_> = names.chain(of_plane).collect();
        self.secrets = names
            .into_iter()
            .map(|it| (it.to_owned(), versions.get(it).copied().unwrap_or(0)))
            .collect();
    }

    pub fn selects_disks(&self) -> bool {
        let of_pools = self
            .pools
            .iter()
            .flat_map(|pool| pool.nodes.iter().map(|it| &it.layer).chain([&pool.layer]));
        let mut items = of_pools.chain([&self.defaults]).flat_map(Layer::items);
        items.any(|item| match &item.entry {
            Some(Entry::Mount(mount)) => mount.disk_request().is_some(),
            entry => matches!(entry, Some(Entry::VolumeGroup(_))),
        })
    }

    /// As pinned; 0 for a secret that was not set.
    pub fn secrets(&self) -> &BTreeMap<String, u64> {
        &self.secrets
    }

    pub fn origins(&self, at: Placement) -> Vec<Origin> {
        let merged = self.merged(at);
        let origins = merged.entries().map(|(item, entry)| Origin {
            setting: item.key.to_string(),
            value: entry.to_string(),
            location: Location {
                file: self.files.get(item.span.file).cloned().unwrap_or_default(),
                line: item.span.line,
            },
        });
        origins.collect()
    }

    /// A digest of what the spec asks for, whatever its layout, spelling, comments and order of nodes.
    pub fn meaning(&self) -> Digest {
        let pools = self.pools.iter().enumerate().map(|(index, pool)| {
            // A patch means the same in whichever revision it comes.
            let digest = |listed| {
                let mut config = self.config(Placement { pool: index, listed });
                config.patch.iter_mut().for_each(|it| it.revision = 0);
                config.digest()
            };
            let shared = digest(None);
            let nodes = pool.nodes.iter().enumerate().map(|(listed, node)| {
                (
                    &node.name,
                    node.address,
                    if node.layer.sections.is_empty() { shared } else { digest(Some(listed)) },
                )
            });
            let meaning = json!([
                pool.name,
                pool.roles,
                pool.matcher,
                pool.rollout,
                shared,
                nodes.collect::<BTreeSet<_>>()
            ]);
            // Stored revisions have the digest that a pool without these always had.
            let is_plain = pool.provision.is_none() && pool.requires == Requirements::default();
            let meaning =
                if is_plain { meaning } else { json!([meaning, pool.provision, pool.requires]) };
            let meaning =
                if pool.patching.is_none() { meaning } else { json!([meaning, pool.patching]) };
            let power: BTreeMap<_, _> = pool.bmcs().collect();
            let is_plain = pool.machines.is_none() && pool.repair.is_none() && power.is_empty();
            if is_plain { meaning } else { json!([meaning, pool.machines, pool.repair, power]) }
        });
        let is_about_nodes = self.kubernetes.is_none() && self.api_services.is_empty();
        let whole = (!is_about_nodes).then(|| json!([self.kubernetes, self.api_services]));
        let notify = self.notify.as_ref().map(|it| json!(it));
        let parts: Vec<_> = pools.chain(self.supply()).chain(whole).chain(notify).collect();
        Digest::of(json!([self.name, parts, self.maintenance]).to_string().as_bytes())
    }

    fn merged(&self, at: Placement) -> Merged<'_> {
        let pool = self.pools.get(at.pool);
        let node = pool.zip(at.listed).and_then(|(pool, listed)| pool.nodes.get(listed));
        Merged::of(
            [Some(&self.defaults), pool.map(|pool| &pool.layer), node.map(|node| &node.layer)]
                .into_iter()
                .flatten(),
        )
    }
}

impl Pool {
    /// Whether its nodes run the control plane or etcd.
    pub fn is_control_plane(&self) -> bool {
        self.roles.iter().any(|role| *role != Role::Worker)
    }

    /// By the node's name.
    pub fn bmcs(&self) -> impl Iterator<Item = (&str, &Bmc)> {
        self.nodes.iter().filter_map(|it| it.name.as_deref().zip(it.power.as_deref()))
    }

    /// The names of those that can be switched on and installed with nobody there.
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        let usable = self.nodes.iter().filter(|it| it.mac.is_some() && it.power.is_some());
        usable.filter_map(|it| it.name.as_deref())
    }

    fn is_etcd_apart(&self) -> bool {
        self.roles.contains(&Role::Etcd) && !self.roles.contains(&Role::ControlPlane)
    }

    /// How many of the pool's `size` nodes may be unavailable at once.
    pub fn budget(&self, size: usize) -> usize {
        if self.is_control_plane() { 1 } else { self.rollout.max_unavailable.of(size) }
    }
}

impl ListedNode {
    /// The name, or else the address.
    pub fn id(&self) -> String {
        self.name
            .clone()
            .or_else(|| self.address.map(|address| address.to_string()))
            .unwrap_or_default()
    }
}

impl Maintenance {
    pub fn covers(&self, node: &NodeIdentity) -> bool {
        self.names.contains(node.name)
            || node.ips().any(|ip| {
                self.addresses.contains(&ip) || self.cidrs.iter().any(|cidr| cidr.contains(&ip))
            })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Role::ControlPlane => "control-plane",
            Role::Etcd => "etcd",
            Role::Worker => "worker",
        })
    }
}

impl Cluster {
    /// The entries that give a `mac` or a `serial`, each with its pool and its name.
    pub fn machines(&self) -> impl Iterator<Item = (&Pool, &str, Option<Mac>, Option<&Serial>)> {
        let entries =
            self.pools.iter().flat_map(|pool| pool.nodes.iter().map(move |it| (pool, it)));
        entries.filter(|(_, node)| node.mac.is_some() || node.serial.is_some()).filter_map(
            |(pool, node)| Some((pool, node.name.as_deref()?, node.mac, node.serial.as_ref())),
        )
    }

    pub fn install_disk(&self, name: &str) -> Option<&str> {
        let mut listed = self.pools.iter().flat_map(|pool| &pool.nodes);
        listed.find(|it| it.name.as_deref() == Some(name))?.install_disk.as_deref()
    }

    pub fn bmc(&self, name: &str) -> Option<&Bmc> {
        let at = self.index.names.get(name)?;
        self.pools.get(at.pool)?.nodes.get(at.listed?)?.power.as_deref()
    }

    /// Those that only the coordinator uses, in their newest version.
    pub fn secrets_of_drivers(&self) -> BTreeSet<&str> {
        let of_pools =
            self.pools.iter().filter_map(|it| it.machines.as_ref()?.credentials.as_deref());
        of_pools
            .chain(self.pools.iter().flat_map(Pool::bmcs).map(|(_, it)| &*it.credentials))
            .collect()
    }

    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// The part of the spec's meaning that is about where machines come from. `None` if it has
    /// none, so that such a spec keeps the digest that is stored for it.
    pub(crate) fn supply(&self) -> Option<serde_json::Value> {
        let pools = self.pools.iter().filter(|pool| pool.ephemeral || pool.size.is_some());
        let pools: Vec<_> = pools.map(|pool| (&pool.name, pool.ephemeral, pool.size)).collect();
        let mut machines: Vec<_> =
            self.machines().map(|(_, name, mac, serial)| (name, mac, serial)).collect();
        machines.sort();
        let listed = self.pools.iter().flat_map(|pool| &pool.nodes);
        let disks: BTreeMap<_, _> =
            listed.filter_map(|it| it.name.as_ref().zip(it.install_disk.as_ref())).collect();
        let supply = (!pools.is_empty() || !machines.is_empty())
            .then(|| serde_json::json!([pools, machines]));
        if disks.is_empty() { supply } else { Some(serde_json::json!([supply, disks])) }
    }
}

impl Index {
    pub fn of(pools: &[Pool]) -> Index {
        let mut index = Index::default();
        for (pool, Pool { nodes, .. }) in pools.iter().enumerate() {
            for (listed, node) in nodes.iter().enumerate() {
                let at = Placement { pool, listed: Some(listed) };
                index.names.extend(node.name.clone().map(|name| (name, at)));
                index.addresses.extend(node.address.map(|address| (address, at)));
            }
        }
        index
    }
}
