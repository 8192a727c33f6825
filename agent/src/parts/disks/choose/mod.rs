//! Decides which disks each mount gets, and what may be done to them. No I/O.

mod array;
mod group;
mod recognise;
pub mod renew;

use drover_spec::quantity::format_size;
use drover_spec::{
    ChosenDisk, DiskOrigin, DiskRequest, DiskRole, DiskSelector, Filesystem, MAX_DISKS, Mount,
    NodeConfig,
};

pub use self::recognise::{Preparation, is_the_disk, preparation, titles};
use self::recognise::{carries, left};
use super::contents::Contents;
use super::disk::Disk;
use super::format;
use super::usage::Use;
use crate::sys::luks;
use crate::sys::raid::Array;

#[derive(Debug, Default)]
pub struct Choice {
    pub disks: Vec<ChosenDisk>,
    pub formats: Vec<String>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

/// The candidate's disks that still stand, and those that its selectors would add.
pub fn choose(confirmed: &NodeConfig, candidate: &NodeConfig, disks: &[Disk]) -> Choice {
    let mut chooser = Chooser { confirmed, disks, choice: Choice::default() };
    let mut mounts: Vec<_> =
        candidate.mounts.iter().filter_map(|it| Some((it, it.disk_request()?))).collect();
    // A coordinator that was restored, or that enrolled this node anew, may not know of these.
    let is_still_retired = |old: &&ChosenDisk| {
        old.retired
            && (disks.iter().any(|it| carries(it, old))
                || !disks.iter().any(|it| is_the_disk(old, it)))
    };
    let retired: Vec<_> = confirmed.disks.iter().filter(is_still_retired).cloned().collect();
    let is_among_them =
        |it: &&ChosenDisk| retired.iter().any(|old| (&old.id, &old.uuid) == (&it.id, &it.uuid));
    let all = candidate.disks.iter().filter(|it| !is_among_them(it)).chain(&retired);
    let records = candidate.with_disks(&Vec::from_iter(all.cloned()));
    chooser.choice.disks.extend(records.disks.iter().filter(|it| it.retired).cloned());
    for (mount, request) in &mounts {
        for chosen in records.disks_of(mount) {
            match chosen.role {
                DiskRole::Whole => chooser.keep(mount, request, chosen),
                _ => chooser.keep_array(
                    mount,
                    request,
                    chosen,
                    &Vec::from_iter(records.members_of(chosen)),
                ),
            }
        }
    }
    chooser.choice.problems.extend(renew::no_longer_ephemeral(confirmed, &records, disks));
    candidate.volume_groups.iter().for_each(|group| chooser.keep_group(group, &records.disks));
    // A selector that names its disk gets it before one that would take any.
    mounts.sort_by_key(|(_, it)| (it.each, it.raid.is_some()));
    for is_named in [true, false] {
        for (mount, request) in mounts.iter().filter(|it| it.1.selector.names_a_disk() == is_named)
        {
            chooser.fill(mount, request);
        }
        for group in
            candidate.volume_groups.iter().filter(|it| it.selector.names_a_disk() == is_named)
        {
            chooser.fill_group(group);
        }
    }
    if chooser.choice.disks.len() > MAX_DISKS {
        chooser.choice.problems.push(format!("a node may have at most {MAX_DISKS} chosen disks"));
    }
    chooser.choice
}

struct Chooser<'a> {
    confirmed: &'a NodeConfig,
    disks: &'a [Disk],
    choice: Choice,
}

impl<'a> Chooser<'a> {
    fn request_before(&self, mount: &Mount) -> Option<&DiskRequest> {
        self.confirmed.mounts.iter().find(|old| old.path == mount.path)?.disk_request()
    }

    fn has(&self, chosen: &ChosenDisk) -> bool {
        self.confirmed.disks.iter().any(|had| had.uuid == chosen.uuid && !had.retired)
    }

    /// A blank disk with no serial has only its kernel name until it is formatted.
    fn has_taken(&self, chosen: &ChosenDisk, disk: &Disk) -> bool {
        let is_waiting = chosen.origin == DiskOrigin::Blank && !chosen.retired && !self.has(chosen);
        is_the_disk(chosen, disk) || (is_waiting && chosen.id == disk.device.id)
    }

    fn keep(&mut self, mount: &Mount, request: &DiskRequest, chosen: &ChosenDisk) {
        let selects = |disk: &Disk| request.selector.matches(&disk.device.hardware);
        if !self.has(chosen) {
            if self.still_stands(chosen, &request.selector)
                && mismatch(mount, request, chosen).is_none()
            {
                self.take(chosen.clone());
            }
        } else if self.request_before(mount).is_some_and(|old| old.selector == request.selector)
            || self.disks.iter().any(|disk| is_the_disk(chosen, disk) && selects(disk))
        {
            self.hold(mount, request, chosen);
        }
    }

    /// An earlier plan's choice that never reached the node is made again if it no longer holds.
    fn still_stands(&self, chosen: &ChosenDisk, selector: &DiskSelector) -> bool {
        preparation(chosen, self.disks).is_ok_and(|step| {
            let disk = step.disk();
            let is_in_place = matches!(step, Preparation::Keep(_)) && !chosen.role.is_whole();
            selector.matches(&disk.device.hardware)
                && (disk.in_use.is_none() || is_in_place)
                && (disk.doubt.is_none() || selector.names_a_disk())
        })
    }

    /// For one that the node has already.
    fn hold(&mut self, mount: &Mount, request: &DiskRequest, chosen: &ChosenDisk) {
        let problem = mismatch(mount, request, chosen);
        self.choice
            .problems
            .extend(problem.map(|it| format!("mount {}: {} {it}", mount.path, chosen.name())));
        self.choice.disks.push(chosen.clone());
    }

    fn take(&mut self, chosen: ChosenDisk) {
        let (kind, path) = (&chosen.fs_type, &chosen.mount);
        match preparation(&chosen, self.disks) {
            Ok(Preparation::Format(disk)) => {
                let purpose = match chosen.role {
                    DiskRole::Member { .. } => "a member of the array".into(),
                    DiskRole::PhysicalVolume => "an LVM physical volume".into(),
                    _ if chosen.encrypted => format!("encrypted {kind}"),
                    _ => kind.clone(),
                };
                self.choice.formats.push(format!("{} as {purpose} for {path}", disk.title()));
            }
            Ok(Preparation::Keep(disk)) if !self.has(&chosen) && chosen.role.has_filesystem() => {
                self.choice
                    .notes
                    .push(format!("{} has {kind}, and is mounted as it is", disk.title()));
            }
            Ok(Preparation::Keep(_)) | Err(_) => {}
        }
        self.choice.disks.push(chosen);
    }

    fn records_of<'s>(&'s self, path: &'s str) -> impl Iterator<Item = &'s ChosenDisk> {
        self.choice.disks.iter().filter(move |it| it.mount == path && !it.retired)
    }

    /// The disks that match and are not chosen yet. If there is none, and `needs_one`, the reasons why.
    fn offer(&mut self, selector: &DiskSelector, needs_one: bool) -> (Vec<&'a Disk>, Vec<String>) {
        let (system, free): (Vec<_>, Vec<_>) = (self.disks.iter())
            .filter(|disk| disk.array.is_none() && selector.matches(&disk.device.hardware))
            .filter(|disk| !self.choice.disks.iter().any(|chosen| self.has_taken(chosen, disk)))
            .partition(|disk| matches!(disk.in_use, Some(Use::System(_))));
        let (unnamed, free): (Vec<_>, Vec<_>) =
            free.into_iter().partition(|disk| disk.doubt.is_some() && !selector.names_a_disk());
        let passed_over =
            |disk: &Disk| match (&disk.in_use, disk.doubt.as_deref().unwrap_or_default()) {
                (Some(how), _) => format!("{} {how}", disk.title()),
                (None, doubt) => {
                    format!("{} {doubt}, so only its `serial` or `wwid` selects it", disk.title())
                }
            };
        let mut findings: Vec<_> = unnamed.into_iter().map(passed_over).collect();
        if !free.is_empty() {
            self.choice.notes.append(&mut findings);
        } else if needs_one && findings.is_empty() {
            findings.push(if system.is_empty() {
                format!("no free disk matches {selector}; see `drover disks`")
            } else {
                format!("only the system's own disk matches: {}", titles(&system))
            });
        }
        (free, findings)
    }

    /// What something that is in force cannot have must not hold up changes to other things.
    fn report(&mut self, subject: &str, findings: &[String], established: bool) {
        let lines = if established { &mut self.choice.notes } else { &mut self.choice.problems };
        lines.extend(findings.iter().map(|finding| format!("{subject}: {finding}")));
    }

    fn fill(&mut self, mount: &Mount, request: &DiskRequest) {
        let subject = format!("mount {}", mount.path);
        let own: Vec<_> =
            self.records_of(&mount.path).filter(|it| it.role.has_filesystem()).cloned().collect();
        // The blank disks that match may be the ones that it has come back as.
        let awaits_renewal = |it: &ChosenDisk| {
            it.ephemeral && self.has(it) && !self.disks.iter().any(|disk| is_the_disk(it, disk))
        };
        match &own[..] {
            [array] if array.role.level().is_some() => return self.fill_vacancies(request, array),
            [_, _, ..] if !request.each && request.raid.is_none() => {
                return self.report(
                    &subject,
                    &[format!("it has {} disks; keep `each: true`", own.len())],
                    false,
                );
            }
            [_, ..] if !request.each || own.iter().any(awaits_renewal) => return,
            _ => {}
        }
        let established = self.request_before(mount) == Some(request) || !own.is_empty();
        let (free, mut findings) = self.offer(&request.selector, own.is_empty());
        match (&free[..], request.raid) {
            ([], _) => {}
            (_, Some(level)) => {
                findings = self.fill_array(mount, request, level, &free, established)
            }
            ([_, _, ..], _) if !request.each => findings.push(format!(
                "{} disks match: {}; narrow the selector, or add `each: true`",
                free.len(),
                titles(&free)
            )),
            _ => {
                for disk in free {
                    match self.pick(mount, request, disk, established) {
                        Ok(chosen) => self.take(chosen),
                        Err(finding) => findings.push(finding),
                    }
                }
            }
        }
        self.report(&subject, &findings, established);
    }

    fn pick(
        &self,
        mount: &Mount,
        request: &DiskRequest,
        disk: &Disk,
        established: bool,
    ) -> Result<ChosenDisk, String> {
        let title = disk.title();
        let left = |what: &str| left(disk, what);
        let had = self.confirmed.disks.iter().find(|had| !had.retired && carries(disk, had));
        if let Some(obstacle) = disk.obstacle().filter(|_| disk.in_use.is_some() && had.is_none()) {
            return Err(left(&obstacle));
        }
        let format = request.format.map(Filesystem::as_str);
        let (fs_type, label) = match (&disk.contents, format) {
            (Contents::Blank | Contents::Unfinished { .. }, None) => {
                return Err(format!("{title} is blank; add `format: ext4` or `xfs` to format it"));
            }
            (Contents::Blank | Contents::Unfinished { .. }, Some(kind)) => (kind, None),
            (Contents::Filesystem { kind, label, .. }, _) => (&**kind, Some(label)),
            (Contents::Luks { label, .. }, Some(kind)) if request.encrypt => (kind, Some(label)),
            _ => return Err(left(&disk.obstacle().unwrap_or_default())),
        };
        let own_label = format::label(&mount.path);
        if established && request.each && !mount.adopt && label.is_some_and(|it| *it != own_label) {
            return Err(left(&format!(
                "holds {} and the mount has no `adopt: true`",
                disk.contents
            )));
        }
        let least = least_size(fs_type, request);
        if label.is_none() && disk.device.hardware.size < least {
            return Err(format!("{title} is too small: {fs_type} needs {}", format_size(least)));
        }
        let fresh = ChosenDisk {
            uuid: disk.contents.uuid().to_owned(),
            encrypted: matches!(disk.contents, Contents::Luks { .. })
                || (label.is_none() && request.encrypt),
            origin: match label {
                None => DiskOrigin::Blank,
                Some(it) if it.len() == own_label.len() && it.starts_with(format::LABEL_PREFIX) => {
                    DiskOrigin::Drover
                }
                Some(_) => DiskOrigin::Foreign,
            },
            ..blank_record(&mount.path, disk, fs_type, role_of(disk))
        };
        let chosen =
            had.map_or(fresh, |had| ChosenDisk { mount: mount.path.clone(), ..had.clone() });
        preparation(&chosen, self.disks)?;
        let is_someones = label.is_some() && had.is_none() && !disk.was_made_here && !mount.adopt;
        let unasked = is_someones.then(|| {
            format!(
                "holds {} that this node did not make; add `adopt: true` to use it",
                disk.contents
            )
        });
        mismatch(mount, request, &chosen)
            .or(unasked)
            .map_or(Ok(chosen), |it| Err(format!("{title} {it}")))
    }
}

fn least_size(fs_type: &str, request: &DiskRequest) -> u64 {
    let header = if request.encrypt { luks::OVERHEAD } else { 0 };
    header + if fs_type == "xfs" { 300 << 20 } else { 16 << 20 }
}

fn role_of(disk: &Disk) -> DiskRole {
    let of_array = |it: &Array| {
        Some(DiskRole::Array { array: it.uuid.clone(), level: it.level?, members: it.slots })
    };
    disk.array.as_ref().and_then(of_array).unwrap_or_default()
}

fn blank_record(path: &str, disk: &Disk, kind: &str, role: DiskRole) -> ChosenDisk {
    ChosenDisk {
        mount: path.into(),
        id: disk.device.id.clone(),
        uuid: String::new(),
        fs_type: kind.into(),
        encrypted: false,
        size: disk.device.hardware.size,
        origin: DiskOrigin::Blank,
        retired: false,
        role,
        ephemeral: false,
    }
}

/// How a disk's filesystem is not what its mount asks for, as the rest of a sentence about the disk.
fn mismatch(mount: &Mount, request: &DiskRequest, chosen: &ChosenDisk) -> Option<String> {
    let wanted = request.format.map(Filesystem::as_str).filter(|kind| *kind != chosen.fs_type);
    if let Some(wanted) = wanted {
        Some(format!("holds {}, not {wanted}, and is never formatted again", chosen.fs_type))
    } else if chosen.role.level() != request.raid {
        let what = chosen.role.level().map_or("a single disk".into(), |it| it.to_string());
        Some(format!("is {what}, and Drover does not convert it; use another path for a new mount"))
    } else if chosen.encrypted != request.encrypt {
        let how = if chosen.encrypted { "is encrypted" } else { "is not encrypted" };
        Some(format!("{how}, and Drover does not convert a disk"))
    } else if mount.publish.is_some() && !mount.adopt && chosen.origin == DiskOrigin::Foreign {
        Some("has a filesystem that Drover did not make; add `adopt: true` to publish it".into())
    } else {
        None
    }
}

#[cfg(test)]
mod tests;
