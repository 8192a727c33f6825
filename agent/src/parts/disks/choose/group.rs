//! The disks of a volume group, by the rules for any disk.

use drover_spec::quantity::format_size;
use drover_spec::{ChosenDisk, DiskOrigin, DiskRole, VolumeGroup};

use super::{Chooser, blank_record, carries, left};
use crate::parts::disks::contents::Contents;
use crate::parts::disks::disk::Disk;

/// LVM's header and one extent, rounded up.
const LEAST_SIZE: u64 = 8 << 20;

impl Chooser<'_> {
    /// A disk stays whatever the selector says later, since volumes may be on it.
    pub(super) fn keep_group(&mut self, group: &VolumeGroup, records: &[ChosenDisk]) {
        for chosen in records.iter().filter(|it| it.mount == group.path() && !it.retired) {
            if self.has(chosen) {
                self.choice.disks.push(chosen.clone());
            } else if self.still_stands(chosen, &group.selector) {
                self.take(chosen.clone());
            }
        }
    }

    pub(super) fn fill_group(&mut self, group: &VolumeGroup) {
        let has_disks = self.records_of(&group.path()).next().is_some();
        let (free, mut findings) = self.offer(&group.selector, !has_disks);
        for disk in free {
            match self.pick_for_group(group, disk) {
                Ok(chosen) => chosen.into_iter().for_each(|it| self.take(it)),
                Err(finding) => findings.push(finding),
            }
        }
        let established = has_disks || self.confirmed.volume_groups.contains(group);
        self.report(&format!("volume group {}", group.name), &findings, established);
    }

    /// `None` for a disk that someone else has put into the group.
    fn pick_for_group(
        &self,
        group: &VolumeGroup,
        disk: &Disk,
    ) -> Result<Option<ChosenDisk>, String> {
        let blank = blank_record(&group.path(), disk, "lvm", DiskRole::PhysicalVolume);
        let is_in_it = disk.group.as_ref() == Some(&group.name);
        let is_in_none = disk.group.as_deref() == Some("") && disk.in_use.is_none();
        match (&disk.contents, disk.obstacle()) {
            (Contents::PhysicalVolume { uuid }, _)
                if disk.was_made_here && (is_in_it || is_in_none) =>
            {
                let had = self
                    .confirmed
                    .disks
                    .iter()
                    .find(|it| it.mount == blank.mount && carries(disk, it));
                Ok(Some(had.cloned().unwrap_or(ChosenDisk {
                    uuid: uuid.clone(),
                    origin: DiskOrigin::Drover,
                    ..blank
                })))
            }
            _ if is_in_it => Ok(None),
            (Contents::PhysicalVolume { .. }, _)
                if disk.group.is_none() && disk.in_use.is_none() =>
            {
                Err(format!(
                    "{} is a physical volume that LVM does not list; run `vgimportdevices`, or see the filters in lvm.conf",
                    disk.title()
                ))
            }
            (_, Some(obstacle)) => Err(left(disk, &obstacle)),
            _ if blank.size < LEAST_SIZE => {
                Err(format!("{} is too small: LVM needs {}", disk.title(), format_size(LEAST_SIZE)))
            }
            _ => Ok(Some(blank)),
        }
    }
}
