//! The disks that plans have chosen on one node, by the revision from which each set holds.

use std::collections::BTreeMap;

use drover_spec::{ChosenDisk, DiskOrigin};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DiskHistory(BTreeMap<u64, Vec<ChosenDisk>>);

impl DiskHistory {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn at(&self, revision: u64) -> &[ChosenDisk] {
        self.0.range(..=revision).next_back().map_or(&[], |(_, disks)| disks)
    }

    /// Keeps only what `revision` and its `fallback` need.
    pub fn set(&mut self, revision: u64, disks: &[ChosenDisk], fallback: u64) {
        let needed = self.0.range(..=fallback).next_back().map(|(since, _)| *since);
        self.0.retain(|since, disks| Some(*since) == needed && !disks.is_empty());
        if self.at(revision) != disks {
            self.0.insert(revision, disks.to_vec());
        }
    }

    /// In every revision, so that no rollback brings the disk back.
    pub fn retire(&mut self, uuid: &str) {
        let entries = self.0.values_mut().flatten();
        entries.filter(|disk| disk.uuid == uuid).for_each(|disk| disk.retired = true);
    }

    /// For a reinstalled machine: the plan that allowed a format was for the machine before it.
    #[must_use]
    pub fn without_formats(mut self, has: &[ChosenDisk]) -> DiskHistory {
        let blank = self.0.values_mut().flatten().filter(|disk| disk.origin == DiskOrigin::Blank);
        blank.filter(|disk| !has.contains(disk)).for_each(|disk| disk.origin = DiskOrigin::Drover);
        self
    }

    pub fn forget(&mut self, identity: &str) {
        self.0.values_mut().for_each(|disks| disks.retain(|disk| disk.name() != identity));
    }
}

#[cfg(test)]
mod tests {
    use drover_spec::DiskId;

    use super::*;

    fn disks(names: &[&str]) -> Vec<ChosenDisk> {
        let disk = |name: &&str| ChosenDisk {
            mount: "/mnt/a".into(),
            id: DiskId::Hardware(name.to_string()),
            uuid: name.to_string(),
            fs_type: "xfs".into(),
            encrypted: false,
            size: 1,
            origin: DiskOrigin::Blank,
            retired: false,
            role: Default::default(),
            ephemeral: false,
        };
        names.iter().map(disk).collect()
    }

    #[test]
    fn a_rollback_finds_its_disks_and_a_failed_revision_leaves_none_behind() {
        let mut history = DiskHistory::default();
        history.set(1, &[], 0);
        assert!(history.is_empty());
        history.set(2, &disks(&["a"]), 1);
        history.set(3, &disks(&["a", "b"]), 2);
        assert_eq!([1, 2, 3].map(|revision| history.at(revision).len()), [0, 1, 2]);
        history.set(4, &disks(&["a"]), 2);
        assert_eq!((history.at(4), history.0.len()), (&disks(&["a"])[..], 1));
        assert_eq!(history.clone().without_formats(&disks(&["a"])), history);
        assert_eq!(history.clone().without_formats(&[]).at(4)[0].origin, DiskOrigin::Drover);
        history.set(5, &[], 4);
        history.retire("a");
        assert!(history.at(4)[0].retired && history.at(5).is_empty());
    }
}
