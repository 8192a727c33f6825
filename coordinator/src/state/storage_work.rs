//! What the tasks that tend a node's volumes and keys read and report.

use std::collections::BTreeMap;

use drover_proto::v1::{self, StorageReport};

use super::Fleet;
use super::facts::tidy;
use super::node::Node;
use super::node_storage::Storage;

impl Node {
    pub fn storage_report(&self) -> Option<&StorageReport> {
        self.storage.report.as_deref()
    }

    pub fn unrecorded_claims(&self) -> &BTreeMap<String, String> {
        &self.storage.unrecorded_claims
    }

    pub fn forget_unrecorded_claims(&mut self) {
        self.storage.unrecorded_claims.clear();
    }

    /// Takes the disks that its agent has just listed.
    pub fn see_disks(&mut self, disks: Vec<v1::Disk>) {
        self.storage.hardware = Some(tidy(v1::Facts { disks, ..Default::default() }).disks);
    }
}

impl Fleet {
    fn change_storage(&mut self, name: &str, change: impl FnOnce(&mut Storage)) {
        if let Some(node) = self.nodes.get_mut(name) {
            change(&mut node.storage);
            self.refresh(name);
        }
    }

    pub fn set_volumes_error(&mut self, name: &str, error: Option<String>) {
        self.change_storage(name, |storage| storage.error = error);
    }

    pub fn end_volume_work(&mut self, name: &str) {
        self.change_storage(name, |storage| {
            storage.running = false;
            storage.error = None;
        });
    }

    pub fn set_key_error(&mut self, name: &str, error: String) {
        self.change_storage(name, |storage| storage.key_error = Some(error));
    }

    pub fn end_fetching_keys(&mut self, name: &str) {
        self.change_storage(name, |storage| {
            storage.fetching_keys = false;
            storage.key_error = None;
        });
    }
}
