//! Who else may have a node's disks. An agent sees only its own machine, so it is told before it takes or wipes one.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use drover_proto::text::some_of;
use drover_proto::v1;
use drover_spec::{DiskOrigin, Hardware, NodeConfig};

use super::Fleet;
use super::node::Node;

/// A node that has not answered by then counts with the disks that it last reported.
pub const LOOK_PATIENCE: Duration = Duration::from_secs(8);

/// By a disk's `unique`, the nodes that see it.
struct Holders<'a>(HashMap<String, Vec<&'a str>>);

impl Node {
    /// What its disks are known by across the fleet.
    fn sightings(&self) -> impl Iterator<Item = String> {
        let disks = self.storage.hardware.as_ref().unwrap_or(&self.record.facts.disks);
        disks.iter().filter_map(|disk| {
            // An older agent leaves `unique` out.
            let serial = disk.serial.clone();
            let wwid = disk.wwid.clone();
            Some(disk.unique.clone()).filter(|it| !it.is_empty()).or_else(|| {
                Hardware { serial, wwid, size: disk.size_bytes, ..Hardware::default() }.unique()
            })
        })
    }
}

impl Fleet {
    /// Each node with the UUID of each disk that it has, or is getting.
    fn disks_in_use(&self) -> impl Iterator<Item = (&str, &str)> {
        self.nodes.iter().flat_map(move |(name, node)| {
            let state = &node.record.state;
            let configs = [Some(state.have), state.job().map(|it| it.to)].into_iter().flatten();
            let disks =
                configs.filter_map(|it| self.configs().get(&it.config)).flat_map(|it| &it.disks);
            disks.filter(|it| !it.retired).map(move |it| (&**name, &*it.uuid))
        })
    }

    /// The only sign that two nodes see a disk which has no `unique`.
    pub fn other_user(&self, name: &str, uuid: &str) -> Option<&str> {
        self.disks_in_use().find(|it| it.1 == uuid && it.0 != name).map(|it| it.0)
    }

    pub fn new_disk_problem(&self, name: &str, node: &Node, want: &NodeConfig) -> Option<String> {
        let have = self.config(node.record.state.have.config);
        want.new_disks(&have).find_map(|disk| {
            if node.session.is_some() && !node.has_current_agent() {
                Some(super::assess::storage::OLD_AGENT.into())
            } else if disk.encrypted
                && let Some(why) =
                    node.storage.key_error.as_ref().filter(|_| !self.has_key(name, &disk.uuid))
            {
                Some(format!("the vault cannot get the key to {}: {why}", disk.name()))
            } else if disk.origin == DiskOrigin::Blank {
                None
            } else {
                let other = self.other_user(name, &disk.uuid)?;
                Some(format!(
                    "{other} mounts the filesystem that is on {}; take it off that node first",
                    disk.name()
                ))
            }
        })
    }

    fn holders(&self) -> Holders<'_> {
        let mut holders = HashMap::<_, Vec<_>>::new();
        for (name, node) in &self.nodes {
            node.sightings().for_each(|it| holders.entry(it).or_default().push(&**name));
        }
        Holders(holders)
    }

    /// An earlier release could choose one disk for two nodes.
    pub fn disks_on_two_nodes(&self) -> Vec<String> {
        let mut first = HashMap::new();
        let mut shared = BTreeMap::new();
        for (name, uuid) in self.disks_in_use() {
            let other = *first.entry(uuid).or_insert(name);
            shared.extend((other != name).then_some((uuid, [other, name])));
        }
        let warning = |(uuid, names): (&str, [&str; 2])| {
            format!(
                "{} both mount the filesystem {uuid}; if that is one disk, run `drover disk replace` for one of them now",
                some_of(&names, 2)
            )
        };
        shared.into_iter().map(warning).collect()
    }

    fn reservations(&self, name: &str, node: &Node, holders: &Holders<'_>) -> v1::Reservations {
        let other = |key: &str| {
            holders.0.get(key)?.iter().find(|it| **it != name).map(|it| (*it).to_owned())
        };
        let seen_twice = node.sightings().filter_map(|key| Some((other(&key)?, key)));
        let mut found = v1::Reservations {
            shared: seen_twice.map(|(node, key)| (key, node)).collect(),
            ..Default::default()
        };
        let Some(cache) = &self.observed.cluster else {
            return v1::Reservations { lacks_access: !node.seen.is_dormant(), ..found };
        };
        match (self.volumes_reaching(name), cache.outage()) {
            (Ok(volumes), None) => {
                found.paths.extend(volumes.iter().map(|it| (it.path.clone(), it.name.clone())))
            }
            _ if node.seen.is_dormant() && self.section().is_some() && !node.seen.had_node() => {}
            (_, Some(why)) => found.unknown = why,
            (Err(why), _) => found.unknown = why.into(),
        }
        found.attached = cache.node(name).map(|it| it.attached.clone()).unwrap_or_default();
        found
    }

    /// Its agent takes other disks for an ephemeral mount by itself, and reports trouble until it has.
    pub fn may_renew_disks(&self, node: &Node) -> bool {
        !node.trouble.is_empty()
            && self.config(node.record.state.have.config).disks.iter().any(|it| it.ephemeral)
    }

    /// Tells each connected node that `needs_them`, unless it knows already.
    pub fn tell_reservations(&mut self, needs_them: impl Fn(&Fleet, &str, &Node) -> bool) {
        let asking = self
            .nodes
            .iter()
            .filter(|(name, node)| node.session.is_some() && needs_them(self, name, node));
        let asking: Vec<_> = asking.collect();
        if asking.is_empty() {
            return;
        }
        let holders = self.holders();
        let all: Vec<_> = asking
            .into_iter()
            .map(|(name, node)| (name.clone(), self.reservations(name, node, &holders)))
            .collect();
        for (name, reservations) in all {
            if let Some(node) = self.nodes.get_mut(&name)
                && node.session.as_mut().is_some_and(|it| it.reserve(reservations))
            {
                node.seen.assessment = None;
            }
        }
    }
}
