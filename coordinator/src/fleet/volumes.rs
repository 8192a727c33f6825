//! A node's volumes: what its agent offers, put beside what the cluster has.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_proto::text::{one_line, some_of};
use drover_proto::v1::StorageReport;
use drover_spec::{MAX_DISKS, MAX_VOLUMES};

use super::records::Management;
use super::{Fleet, Node};
use crate::kubernetes::volumes::decide::{self, Row, Situation, WITHHELD};
use crate::kubernetes::volumes::{HOSTNAME_LABEL, Volume};

const MAX_PATH: usize = 4096;

#[derive(Default)]
pub struct Storage {
    pub report: Option<Box<StorageReport>>,
    /// By the volume's key. Seen in the cluster, and not stored yet.
    pub unrecorded_claims: BTreeMap<String, String>,
    pub due: bool,
    pub running: bool,
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

impl Storage {
    /// Returns whether it is news.
    pub fn set_report(&mut self, mut report: Option<StorageReport>) -> bool {
        if let Some(StorageReport { config, volumes, without_recovery_key }) = &mut report {
            *config = one_line(config);
            volumes.retain(|it| it.path.len() < MAX_PATH && !it.path.contains(char::is_control));
            volumes.truncate(MAX_VOLUMES);
            volumes.shrink_to_fit();
            *without_recovery_key =
                without_recovery_key.iter().take(MAX_DISKS).map(|name| one_line(name)).collect();
        }
        let is_news = self.report.as_deref() != report.as_ref();
        self.report = report.map(Box::new);
        is_news
    }
}

/// Whether a node's volumes are in Kubernetes as they should be.
pub(super) enum Standing {
    InStep,
    /// With the reason, if it is more than a matter of time.
    Behind(Option<String>),
}

impl Fleet {
    /// What a PersistentVolume names a node by. Some clouds do not use the Node's name.
    pub fn hostname<'a>(&'a self, name: &'a str) -> &'a str {
        let info = self.cluster.as_ref().and_then(|cache| cache.nodes.get(name));
        info.and_then(|info| info.labels.get(HOSTNAME_LABEL)).map_or(name, String::as_str)
    }

    /// Every local volume on the node. Without Kubernetes access there are none.
    pub fn volumes_of(&self, name: &str) -> Result<Vec<Arc<Volume>>, &str> {
        let Some(cache) = &self.cluster else { return Ok(Vec::new()) };
        let of_node = cache.volumes.as_ref().map_err(String::as_str)?.get(self.hostname(name));
        Ok(of_node.into_iter().flat_map(|all| all.values().cloned()).collect())
    }

    pub fn volume_rows(&self, name: &str) -> Result<Vec<Row>, String> {
        let Some(node) = self.nodes.get(name).filter(|_| self.cluster.is_some()) else {
            return Err(
                "volumes need Kubernetes access; pass --kubeconfig to `drover serve`".into()
            );
        };
        Ok(decide::rows(&Situation {
            node: name,
            config: &self.config(node.record.state.have.config),
            offered: current_report(node).map(|report| &report.volumes[..]),
            existing: &self.volumes_of(name)?,
            claims: &node.record.claims,
        }))
    }

    pub fn volume_work(&self, name: &str) -> Vec<Row> {
        let rows = self.tended_rows(name).and_then(Result::ok).unwrap_or_default();
        rows.into_iter().filter(|row| row.due.is_some()).collect()
    }

    /// `None` for a node that has nothing to do with volumes, or whose volumes are left alone.
    fn tended_rows(&self, name: &str) -> Option<Result<Vec<Row>, String>> {
        let node =
            self.nodes.get(name).filter(|node| node.record.management != Management::Held)?;
        self.cluster.as_ref()?.node(name)?;
        let has_some = || self.volumes_of(name).is_ok_and(|all| !all.is_empty());
        (self.config(node.record.state.have.config).publishes() || has_some())
            .then(|| self.volume_rows(name))
    }

    pub(super) fn refresh_storage(&mut self, name: &str) -> Standing {
        let rows = self.tended_rows(name);
        let Some(node) = self.nodes.get_mut(name) else { return Standing::InStep };
        let mut warnings = Vec::new();
        if let Some(report) =
            node.storage.report.as_ref().filter(|it| !it.without_recovery_key.is_empty())
        {
            warnings.push(format!(
                "only this node can open {}; run `drover disk recovery-key {name} DISK`",
                some_of(&report.without_recovery_key, 3)
            ));
        }
        let seen = rows.iter().flatten().flatten();
        let withheld = seen.clone().filter(|row| row.view.phase == WITHHELD && row.due.is_none());
        warnings.extend(
            withheld.map(|row| format!("{} is not published: {}", row.view.path, row.view.message)),
        );
        let has_work = seen.clone().any(|row| row.due.is_some());
        node.storage.warnings = warnings;
        node.storage.due = has_work || !node.storage.unrecorded_claims.is_empty();
        let publishes =
            self.configs.get(&node.record.state.have.config).is_some_and(|it| it.publishes());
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
