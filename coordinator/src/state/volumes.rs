//! A node's volumes: what its agent offers, put beside what the cluster has.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_engine::planner::Management;
use drover_proto::text::some_of;
use drover_proto::v1::{self, StorageReport};
use drover_spec::overlap;

use super::Fleet;
use super::node::Node;
use super::node_storage::Standing;
use crate::error::Error;
use crate::kubernetes::volumes::decide::{self, Listed, Row, Situation};
use crate::kubernetes::volumes::{ANYWHERE, HOSTNAME_LABEL, Volume};

impl Fleet {
    /// What a PersistentVolume names a node by. Some clouds do not use the Node's name.
    pub fn hostname<'a>(&'a self, name: &'a str) -> &'a str {
        let info = self.observed.cluster.as_ref().and_then(|cache| cache.nodes.get(name));
        info.and_then(|info| info.labels.get(HOSTNAME_LABEL)).map_or(name, String::as_str)
    }

    /// Every local volume on the node. Without Kubernetes access there are none.
    pub fn volumes_of(&self, name: &str) -> Result<Vec<Arc<Volume>>, &str> {
        let mut all = self.volumes_reaching(name)?;
        all.retain(|it| it.is_local);
        Ok(all)
    }

    /// Those, and the `hostPath` volumes that a pod on the node could have.
    pub fn volumes_reaching(&self, name: &str) -> Result<Vec<Arc<Volume>>, &str> {
        let Some(cache) = &self.observed.cluster else { return Ok(Vec::new()) };
        let view = cache.volumes.as_ref().map_err(String::as_str)?;
        let [pinned, loose] = [self.hostname(name), ANYWHERE]
            .map(|it| view.get(it).into_iter().flat_map(BTreeMap::values));
        let reaches = |it: &&Arc<Volume>| {
            cache.nodes.get(name).is_none_or(|node| it.selects.matches(name, &node.labels))
        };
        Ok(pinned.chain(loose.filter(reaches)).cloned().collect())
    }

    pub fn volume_rows(&self, name: &str) -> Result<Vec<Row>, String> {
        let Some(node) = self.nodes.get(name).filter(|_| self.observed.cluster.is_some()) else {
            return Err(
                "volumes need Kubernetes access; pass --kubeconfig to `drover serve`".into()
            );
        };
        // One that shows the whole machine is a way to look, and owns no files.
        let mut existing = self.volumes_reaching(name)?;
        existing.retain(|it| it.path != "/");
        Ok(decide::rows(&Situation {
            node: name,
            config: &self.config(node.record.state.have.config),
            offered: current_report(node).map(|report| &report.volumes[..]),
            existing: &existing,
            claims: &node.record.claims,
            shared_exports: &self.shared_exports(name, node),
        }))
    }

    /// The NFS folders that the node publishes and another does too, each with that other node.
    fn shared_exports(&self, name: &str, node: &Node) -> Vec<(String, String)> {
        let exports = |node: &Node| {
            self.config(node.record.state.have.config).published_exports().collect::<Vec<_>>()
        };
        let with_rival = |own: String| {
            let mut others = self.nodes.iter().filter(|(other, _)| *other != name);
            let (other, _) =
                others.find(|(_, it)| exports(it).iter().any(|it| overlap(it, &own)))?;
            Some((own, other.clone()))
        };
        exports(node).into_iter().filter_map(with_rival).collect()
    }

    /// `None` while the volumes are out of view.
    pub fn has_volume(&self, node: &str, volume: &str) -> Option<bool> {
        Some(self.volumes_of(node).ok()?.iter().any(|it| it.name == volume))
    }

    /// The volume, if its files may be deleted now.
    pub fn recyclable(&self, volume: &str) -> Result<Row, Error> {
        let mut rows = self.nodes.keys().filter_map(|name| self.volume_rows(name).ok()).flatten();
        let Some(row) = rows.find(|row| row.view.name == volume) else {
            return Err(Error::Refused(format!(
                "there is no volume named {volume:?}; see `drover volumes`"
            )));
        };
        let v1::Volume { node, path, phase, claim, .. } = &row.view;
        if row.phase != Listed::Released {
            let holder =
                if claim.is_empty() { String::new() } else { format!(" to the claim {claim}") };
            return Err(Error::Refused(format!(
                "{volume} is {phase}{holder}, and only a released volume is recycled"
            )));
        }
        // Its PersistentVolume is about to go, and the record is then all that keeps the files back.
        if let Some(why) = &row.obstacle {
            return Err(Error::Refused(format!("{volume} is not recycled: {why}")));
        } else if !self.node(node)?.has_current_agent() {
            return Err(Error::Refused(format!(
                "{node}: its agent is offline, or too old to tell what is at {path}"
            )));
        } else if !row.offered || !self.node(node)?.record.claims.contains_key(&row.key) {
            return Err(Error::Refused(format!(
                "{node} does not offer {path} now; see `drover nodes`"
            )));
        }
        Ok(row)
    }

    pub fn volume_work(&self, name: &str) -> Vec<Row> {
        let rows = self.tended_rows(name).and_then(Result::ok).unwrap_or_default();
        rows.into_iter().filter(|row| row.due.is_some()).collect()
    }

    /// `None` for a node that has nothing to do with volumes, or whose volumes are left alone.
    fn tended_rows(&self, name: &str) -> Option<Result<Vec<Row>, String>> {
        let node =
            self.nodes.get(name).filter(|node| node.record.management != Management::Held)?;
        self.observed.cluster.as_ref()?.node(name)?;
        let has_some = || self.volumes_of(name).is_ok_and(|all| !all.is_empty());
        (self.config(node.record.state.have.config).publishes() || has_some())
            .then(|| self.volume_rows(name))
    }

    pub(super) fn refresh_storage(&mut self, name: &str) -> Standing {
        let rows = self.tended_rows(name);
        let keys_due =
            self.nodes.get(name).is_some_and(|node| !self.keys_due(name, node).is_empty());
        let at_stake = if keys_due { self.keys_at_stake(name) } else { Vec::new() };
        let Some(node) = self.nodes.get_mut(name) else { return Standing::InStep };
        node.storage.keys_due = keys_due;
        let why = node
            .storage
            .key_error
            .as_deref()
            .unwrap_or("the vault gets the key when its agent connects");
        let mut warnings = Vec::from_iter(
            (!at_stake.is_empty())
                .then(|| format!("only this node can open {}: {why}", some_of(&at_stake, 3))),
        );
        let seen = rows.iter().flatten().flatten();
        let withheld =
            seen.clone().filter(|row| row.phase == Listed::Withheld && row.due.is_none());
        warnings.extend(
            withheld.map(|row| format!("{} is not published: {}", row.view.path, row.view.message)),
        );
        let has_work = seen.clone().any(|row| row.due.is_some());
        node.storage.warnings = warnings;
        node.storage.due = has_work || !node.storage.unrecorded_claims.is_empty();
        let publishes = self
            .derived
            .configs
            .get(&node.record.state.have.config)
            .is_some_and(|it| it.publishes());
        match rows {
            Some(Err(why)) => Standing::Behind(Some(why)),
            Some(Ok(_)) if has_work => Standing::Behind(node.storage.error.clone()),
            Some(Ok(_)) if publishes && current_report(node).is_none() => Standing::Behind(None),
            _ => Standing::InStep,
        }
    }
}

fn current_report(node: &Node) -> Option<&StorageReport> {
    let report = node.storage.report.as_deref();
    report.filter(|report| report.config.parse() == Ok(node.record.state.have.config))
}
