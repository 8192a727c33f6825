//! The members of an array, by the rules for any disk.

use drover_spec::quantity::format_size;
use drover_spec::text::count;
use drover_spec::{
    ChosenDisk, DiskId, DiskOrigin, DiskRequest, DiskRole, Filesystem, Mount, RaidLevel,
};

use super::{
    Chooser, blank_record, carries, is_the_disk, least_size, left, mismatch, preparation, titles,
};
use crate::parts::disks::contents::Contents;
use crate::parts::disks::disk::Disk;
use crate::sys::device::array_id;
use crate::sys::raid::DATA_OFFSET;

const KIND: &str = "raid";
/// An array loses less than this of each member to rounding.
const MIB: u64 = 1 << 20;

impl Chooser<'_> {
    pub(super) fn keep_array(
        &mut self,
        mount: &Mount,
        request: &DiskRequest,
        array: &ChosenDisk,
        members: &[&ChosenDisk],
    ) {
        let selector = &request.selector;
        if self.has(array) {
            let is_selected = |member: &&ChosenDisk| {
                self.disks
                    .iter()
                    .any(|it| is_the_disk(member, it) && selector.matches(&it.device.hardware))
            };
            if self.request_before(mount).is_none_or(|old| old.selector != *selector)
                && !members.iter().any(is_selected)
            {
                return;
            }
            self.hold(mount, request, array);
        } else if members.iter().all(|it| self.still_stands(it, selector))
            && mismatch(mount, request, array).is_none()
            && self.is_unused(array)
        {
            self.take(array.clone());
        } else {
            return;
        }
        for member in members {
            if self.has(member) {
                self.choice.disks.push((*member).clone());
            } else if self.still_stands(member, selector) {
                self.take((*member).clone());
            }
        }
    }

    fn is_unused(&self, array: &ChosenDisk) -> bool {
        match preparation(array, self.disks) {
            Ok(step) => step.disk().in_use.is_none(),
            Err(_) => {
                array.origin == DiskOrigin::Blank
                    && !self.disks.iter().any(|it| it.is_the_array(array))
            }
        }
    }

    /// For a mount that has no array. Returns its findings.
    pub(super) fn fill_array(
        &mut self,
        mount: &Mount,
        request: &DiskRequest,
        level: RaidLevel,
        free: &[&Disk],
        established: bool,
    ) -> Vec<String> {
        let mut running: Vec<_> = free.iter().filter_map(|it| it.array_among(self.disks)).collect();
        running.sort_by_key(|it| &it.device.name);
        running.dedup_by_key(|it| &it.device.name);
        match running[..] {
            [] if let Some(disk) =
                free.iter().find(|it| it.contents.array().is_some() && !established) =>
            {
                vec![format!(
                    "{} is a member of an array that does not run; start that with `mdadm --assemble --scan --run` to keep its files",
                    disk.title()
                )]
            }
            [] => self.new_array(mount, request, level, free, established),
            [array] => Vec::from_iter(self.adopt_array(mount, request, array, free).err()),
            _ => vec![format!(
                "disks of several arrays match: {}; narrow the selector",
                titles(&running)
            )],
        }
    }

    fn new_array(
        &mut self,
        mount: &Mount,
        request: &DiskRequest,
        level: RaidLevel,
        free: &[&Disk],
        established: bool,
    ) -> Vec<String> {
        let kind = request.format.map_or("", Filesystem::as_str);
        let shares = if level == RaidLevel::Stripe { free.len().max(1) as u64 } else { 1 };
        let least = (least_size(kind, request) / shares).next_multiple_of(MIB) + MIB;
        let (disks, mut findings) = fit(free, level, DATA_OFFSET + least);
        // Otherwise one new disk would stand in for an array whose good disks are not wiped yet.
        let earlier =
            self.choice.disks.iter().filter(|it| established && it.mount == mount.path).filter_map(
                |it| {
                    if let DiskRole::Array { members, .. } = it.role { Some(members) } else { None }
                },
            );
        let needed = earlier.max().unwrap_or(usize::from(level.number()) + 1);
        if disks.len() < needed {
            findings.push(format!(
                "{level} needs {} here, and {} match; see `drover disks`",
                count(needed, "blank disk"),
                disks.len()
            ));
            return findings;
        }
        let members = disks.iter().map(|it| {
            blank_record(&mount.path, it, KIND, DiskRole::Member { array: String::new() })
        });
        let members: Vec<_> = members.collect();
        let sizes = members.iter().map(|it| it.size - DATA_OFFSET);
        let array = members.first().map(|first| ChosenDisk {
            id: array_id(),
            fs_type: kind.into(),
            encrypted: request.encrypt,
            size: match level {
                RaidLevel::Stripe => sizes.sum(),
                RaidLevel::Mirror => sizes.min().unwrap_or_default(),
            },
            role: DiskRole::Array { array: String::new(), level, members: members.len() },
            ..first.clone()
        });
        members.into_iter().chain(array).for_each(|it| self.take(it));
        findings
    }

    fn adopt_array(
        &mut self,
        mount: &Mount,
        request: &DiskRequest,
        array: &Disk,
        free: &[&Disk],
    ) -> Result<(), String> {
        let Some(found) = array.array.as_ref().filter(|it| it.level.is_some()) else {
            return Err(left(array, "is neither RAID 0 nor RAID 1"));
        };
        let members: Vec<_> =
            free.iter().filter(|it| found.health_of(&it.device.name).is_some()).collect();
        if members.len() < found.members.len() {
            return Err(left(array, "has disks that the selector does not offer"));
        } else if !mount.adopt && !members.iter().any(|it| it.was_made_here) {
            return Err(format!(
                "{} is an array that this node did not make; add `adopt: true` to use it",
                array.title()
            ));
        }
        let chosen = self.pick(mount, request, array, false)?;
        for disk in &members {
            let objection = disk
                .use_beyond_array(self.disks)
                .filter(|_| !self.has(&chosen))
                .map(|it| left(disk, &it.to_string()));
            objection.or_else(|| nameless(disk, request.raid)).map_or(Ok(()), Err)?;
        }
        for disk in members {
            self.take(self.record_of_member(&chosen, disk));
        }
        self.take(chosen);
        Ok(())
    }

    /// For a disk that is in `array` already.
    fn record_of_member(&self, array: &ChosenDisk, disk: &Disk) -> ChosenDisk {
        let role = DiskRole::Member { array: array.role.array().unwrap_or_default().into() };
        let had = self
            .confirmed
            .disks
            .iter()
            .find(|it| !it.retired && it.id == disk.device.id && carries(disk, it));
        let uuid = if let Contents::Member { uuid, .. } = &disk.contents {
            uuid.clone()
        } else {
            String::new()
        };
        match had {
            Some(had) => ChosenDisk { mount: array.mount.clone(), ..had.clone() },
            None => ChosenDisk {
                uuid,
                origin: DiskOrigin::Foreign,
                ..blank_record(&array.mount, disk, KIND, role)
            },
        }
    }

    /// A mirror gets a disk for each that was retired.
    pub(super) fn fill_vacancies(&mut self, request: &DiskRequest, array: &ChosenDisk) {
        let DiskRole::Array { array: uuid, level: RaidLevel::Mirror, members } = &array.role else {
            return;
        };
        let all = || self.choice.disks.iter().filter(|it| it.is_member_of(array));
        let vacant = members.saturating_sub(all().filter(|it| !it.retired).count());
        if vacant == 0 || !self.has(array) {
            return;
        }
        let least = all().map(|it| it.size).fold(array.size + DATA_OFFSET, u64::min);
        let (free, mut findings) = self.offer(&request.selector, true);
        // It was added by hand, or by a change that was taken back.
        let is_in_it = |disk: &&Disk| {
            disk.contents.array() == Some(uuid) && disk.array_among(self.disks).is_some()
        };
        let (added, free): (Vec<_>, Vec<_>) = free.into_iter().partition(is_in_it);
        let (blank, unfit) = fit(&free, RaidLevel::Mirror, least);
        let added = added.iter().map(|it| self.record_of_member(array, it));
        let blank = blank.iter().map(|it| {
            blank_record(&array.mount, it, KIND, DiskRole::Member { array: uuid.clone() })
        });
        let new: Vec<_> = added.chain(blank).take(vacant).collect();
        if new.len() < vacant {
            findings.extend(unfit);
        }
        new.into_iter().for_each(|it| self.take(it));
        self.report(&format!("mount {}", array.mount), &findings, true);
    }
}

/// The disks that may become members, and why the others may not.
fn fit<'a>(free: &[&'a Disk], level: RaidLevel, least: u64) -> (Vec<&'a Disk>, Vec<String>) {
    let objection = |disk: &Disk| {
        let too_small = || {
            (disk.device.hardware.size < least).then(|| {
                format!("{} is too small: the array needs {}", disk.title(), format_size(least))
            })
        };
        disk.obstacle()
            .map(|it| left(disk, &it))
            .or_else(too_small)
            .or_else(|| nameless(disk, Some(level)))
    };
    let (mut fitting, mut objections) = (Vec::new(), Vec::new());
    for disk in free {
        match objection(disk) {
            Some(why) => objections.push(why),
            None => fitting.push(*disk),
        }
    }
    (fitting, objections)
}

fn nameless(disk: &Disk, level: Option<RaidLevel>) -> Option<String> {
    (level == Some(RaidLevel::Mirror) && matches!(disk.device.id, DiskId::KernelName(_))).then(|| {
        format!("{} has no serial or WWID of its own, so it could not be told from its mirror when one fails; give it one", disk.title())
    })
}
