//! Decides which disks each mount gets, and what may be done to them. No I/O.

use drover_spec::quantity::format_size;
use drover_spec::{
    ChosenDisk, DiskId, DiskOrigin, DiskRequest, Filesystem, MAX_DISKS, Mount, NodeConfig,
};

use super::contents::Contents;
use super::disk::Disk;
use super::format;
use super::usage::Use;
use crate::sys::luks;

#[derive(Debug, Default)]
pub struct Choice {
    pub disks: Vec<ChosenDisk>,
    pub formats: Vec<String>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

pub enum Preparation<'a> {
    Keep(&'a Disk),
    Format(&'a Disk),
}

/// Also true for a disk that has lost what was on it, or can no longer be read.
pub fn is_the_disk(chosen: &ChosenDisk, disk: &Disk) -> bool {
    carries(disk, chosen)
        || (matches!(chosen.id, DiskId::Hardware(_)) && chosen.id == disk.device.id)
}

fn carries(disk: &Disk, chosen: &ChosenDisk) -> bool {
    // A copy has the UUID, and another serial.
    if matches!(chosen.id, DiskId::Hardware(_))
        && !disk.device.ids.is_empty()
        && !disk.device.ids.contains(&chosen.id)
    {
        return false;
    }
    has_uuid(disk, chosen)
}

fn has_uuid(disk: &Disk, chosen: &ChosenDisk) -> bool {
    let uuid = match &disk.contents {
        Contents::Unfinished { uuid } => uuid,
        contents => contents.uuid(),
    };
    !uuid.is_empty() && uuid == chosen.uuid
}

/// What a disk that the node has not mounted before needs, or why it cannot be used.
pub fn preparation<'a>(chosen: &ChosenDisk, disks: &'a [Disk]) -> Result<Preparation<'a>, String> {
    let name = chosen.name();
    if !chosen.is_well_formed() {
        return Err(format!("the disk {name:?} has no UUID that it could be found by"));
    }
    let disk = match disks.iter().filter(|disk| has_uuid(disk, chosen)).collect::<Vec<_>>()[..] {
        [disk] if carries(disk, chosen) => disk,
        [copy] => {
            return Err(format!("{} has the UUID of {name}, and is another disk", copy.title()));
        }
        [] => (disks.iter())
            .find(|disk| disk.device.id == chosen.id && disk.device.hardware.size == chosen.size)
            .ok_or_else(|| {
                format!("the disk {name} that was chosen for {} is gone", chosen.mount)
            })?,
        ref twins => return Err(format!("{} have the same UUID; unplug the copy", titles(twins))),
    };
    let title = disk.title();
    match (&disk.contents, disk.obstacle()) {
        (Contents::Luks { uuid, has_key: false, .. }, _) => Err(format!(
            "{title} holds LUKS, and this node has no key for it; put the one from `drover disk recovery-key` at {}",
            luks::key_file(uuid).display()
        )),
        (Contents::Filesystem { .. } | Contents::Luks { .. }, _) if carries(disk, chosen) => {
            Ok(Preparation::Keep(disk))
        }
        (_, None) if chosen.origin == DiskOrigin::Blank => Ok(Preparation::Format(disk)),
        (_, None) => Err(format!("{title} has lost the filesystem that it was chosen for")),
        (_, Some(obstacle)) => Err(format!("{title} {obstacle}, so it is left as it is")),
    }
}

fn titles(disks: &[&Disk]) -> String {
    disks.iter().map(|disk| disk.title()).collect::<Vec<_>>().join(", ")
}

/// The candidate's disks that still stand, and those that its selectors would add.
pub fn choose(confirmed: &NodeConfig, candidate: &NodeConfig, disks: &[Disk]) -> Choice {
    let mut chooser = Chooser { confirmed, disks, choice: Choice::default() };
    let mut mounts: Vec<_> =
        candidate.mounts.iter().filter_map(|it| Some((it, it.disk_request()?))).collect();
    for (mount, request) in &mounts {
        // A coordinator that was restored, or that enrolled this node anew, may not know of these.
        let is_still_retired = |old: &&ChosenDisk| {
            old.retired
                && (disks.iter().any(|it| carries(it, old))
                    || !disks.iter().any(|it| is_the_disk(old, it)))
        };
        let retired: Vec<_> = confirmed.disks.iter().filter(is_still_retired).collect();
        let is_among_them =
            |it: &ChosenDisk| retired.iter().any(|old| (&old.id, &old.uuid) == (&it.id, &it.uuid));
        let all =
            candidate.disks.iter().filter(|it| !is_among_them(it)).chain(retired.iter().copied());
        all.filter(|chosen| chosen.mount == mount.path)
            .for_each(|chosen| chooser.keep(mount, request, chosen));
    }
    // A selector that names its disk gets it before one that would take any.
    mounts.sort_by_key(|(_, it)| (!it.selector.names_a_disk(), it.each));
    for (mount, request) in &mounts {
        chooser.fill(mount, request);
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

impl Chooser<'_> {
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
        if chosen.retired {
            return self.choice.disks.push(chosen.clone());
        }
        let selects = |disk: &Disk| request.selector.matches(&disk.device.hardware);
        if !self.has(chosen) {
            // An earlier plan's choice that never reached the node is made again if it no longer holds.
            if let Ok(Preparation::Keep(disk) | Preparation::Format(disk)) =
                preparation(chosen, self.disks)
                && selects(disk)
                && disk.in_use.is_none()
                && (disk.doubt.is_none() || request.selector.names_a_disk())
                && mismatch(mount, request, chosen).is_none()
            {
                self.take(chosen.clone());
            }
        } else if self.request_before(mount).is_some_and(|old| old.selector == request.selector)
            || self.disks.iter().any(|disk| is_the_disk(chosen, disk) && selects(disk))
        {
            let name = chosen.name();
            let problem = mismatch(mount, request, chosen);
            self.choice
                .problems
                .extend(problem.map(|it| format!("mount {}: {name} {it}", mount.path)));
            self.choice.disks.push(chosen.clone());
        }
    }

    fn take(&mut self, chosen: ChosenDisk) {
        let kind = &chosen.fs_type;
        let path = &chosen.mount;
        match preparation(&chosen, self.disks) {
            Ok(Preparation::Format(disk)) => {
                let encrypted = if chosen.encrypted { "encrypted " } else { "" };
                self.choice
                    .formats
                    .push(format!("{} as {encrypted}{kind} for {path}", disk.title()));
            }
            Ok(Preparation::Keep(disk)) if !self.has(&chosen) => {
                self.choice
                    .notes
                    .push(format!("{} has {kind}, and is mounted as it is", disk.title()));
            }
            Ok(Preparation::Keep(_)) | Err(_) => {}
        }
        self.choice.disks.push(chosen);
    }

    fn fill(&mut self, mount: &Mount, request: &DiskRequest) {
        let own =
            self.choice.disks.iter().filter(|it| it.mount == mount.path && !it.retired).count();
        if own > 1 && !request.each {
            let problem = format!("mount {}: it has {own} disks; keep `each: true`", mount.path);
            self.choice.problems.push(problem);
        }
        if own > 0 && !request.each {
            return;
        }
        // What a mount that is in force cannot have must not hold up changes to other things.
        let established = self.request_before(mount) == Some(request) || own > 0;
        let (system, free): (Vec<_>, Vec<_>) = (self.disks.iter())
            .filter(|disk| request.selector.matches(&disk.device.hardware))
            .filter(|disk| !self.choice.disks.iter().any(|chosen| self.has_taken(chosen, disk)))
            .partition(|disk| matches!(disk.in_use, Some(Use::System(_))));
        let (unnamed, free): (Vec<_>, Vec<_>) = free
            .into_iter()
            .partition(|disk| disk.doubt.is_some() && !request.selector.names_a_disk());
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
        }
        match free[..] {
            [] if own > 0 || !findings.is_empty() => {}
            [] if system.is_empty() => findings
                .push(format!("no free disk matches {}; see `drover disks`", request.selector)),
            [] => findings.push(format!("only the system's own disk matches: {}", titles(&system))),
            [_, _, ..] if !request.each => findings.push(format!(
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
        let lines = if established { &mut self.choice.notes } else { &mut self.choice.problems };
        lines.extend(findings.iter().map(|finding| format!("mount {}: {finding}", mount.path)));
    }

    fn pick(
        &self,
        mount: &Mount,
        request: &DiskRequest,
        disk: &Disk,
        established: bool,
    ) -> Result<ChosenDisk, String> {
        let title = disk.title();
        let left = |what: &str| format!("{title} {what}, so it is left as it is");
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
        let least = if fs_type == "xfs" { 300 << 20 } else { 16 << 20 }
            + if request.encrypt { luks::OVERHEAD } else { 0 };
        if label.is_none() && disk.device.hardware.size < least {
            return Err(format!("{title} is too small: {fs_type} needs {}", format_size(least)));
        }
        let fresh = ChosenDisk {
            mount: mount.path.clone(),
            id: disk.device.id.clone(),
            uuid: disk.contents.uuid().to_owned(),
            fs_type: fs_type.to_owned(),
            encrypted: matches!(disk.contents, Contents::Luks { .. })
                || (label.is_none() && request.encrypt),
            size: disk.device.hardware.size,
            origin: match label {
                None => DiskOrigin::Blank,
                Some(it) if it.len() == own_label.len() && it.starts_with(format::LABEL_PREFIX) => {
                    DiskOrigin::Drover
                }
                Some(_) => DiskOrigin::Foreign,
            },
            retired: false,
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

/// How a disk's filesystem is not what its mount asks for, as the rest of a sentence about the disk.
fn mismatch(mount: &Mount, request: &DiskRequest, chosen: &ChosenDisk) -> Option<String> {
    let wanted = request.format.map(Filesystem::as_str).filter(|kind| *kind != chosen.fs_type);
    if let Some(wanted) = wanted {
        Some(format!("holds {}, not {wanted}, and is never formatted again", chosen.fs_type))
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
