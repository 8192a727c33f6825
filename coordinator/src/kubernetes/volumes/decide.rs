//! Which PersistentVolumes a node should have. No I/O.
//!
//! One rule stands above the rest: files that a claim may have written never go to another claim
//! unless the volume has been recycled.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_proto::v1::{self, OfferedVolume};
use drover_spec::{Digest, NodeConfig, Publication, overlap, touches_the_system};

use super::{Phase, Volume};

pub struct Situation<'a> {
    pub node: &'a str,
    pub config: &'a NodeConfig,
    /// `None` until the agent has reported on this config.
    pub offered: Option<&'a [OfferedVolume]>,
    pub existing: &'a [Arc<Volume>],
    /// By key, the claim of each volume that has not been recycled since.
    pub claims: &'a BTreeMap<String, String>,
    /// The NFS folders that another node publishes too, each with that node.
    pub shared_exports: &'a [(String, String)],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub view: v1::Volume,
    pub phase: Listed,
    pub key: String,
    pub offered: bool,
    /// Why its files are not its alone.
    pub obstacle: Option<String>,
    pub object: Option<Arc<Volume>>,
    pub due: Option<Action>,
}

/// How `drover volumes` shows one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listed {
    Available,
    Bound,
    Released,
    Withheld,
}

impl Listed {
    fn as_str(self) -> &'static str {
        match self {
            Listed::Available => "available",
            Listed::Bound => "bound",
            Listed::Released => "released",
            Listed::Withheld => "withheld",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Store that this claim has had the volume. Nothing else is done to it before that.
    Record(String),
    Create,
    /// Give this key to a volume that is known by its path.
    Identify(String),
    Resize,
    Delete,
    /// Kubernetes is deleting it.
    Wait,
}

pub fn rows(situation: &Situation<'_>) -> Vec<Row> {
    let offers = situation.offered.unwrap_or_default().iter();
    let offers: Vec<_> = offers
        .filter_map(|offer| Some((offer, situation.config.publication(&offer.path)?)))
        .map(|(offer, how)| (name(situation.node, &offer.path, how), offer, how))
        .collect();
    let ours = situation.existing.iter().filter(|volume| volume.owner == situation.node);
    let mut rows: Vec<_> = ours
        .map(|volume| {
            let offer = offers.iter().find(|(name, ..)| *name == volume.name);
            of_existing(situation, volume, offer.map(|(_, offer, _)| *offer))
        })
        .collect();
    let new =
        offers.iter().filter(|(name, ..)| !situation.existing.iter().any(|it| it.name == *name));
    let new: Vec<_> = new.collect();
    rows.extend(new.iter().map(|(name, offer, how)| {
        let twin =
            new.iter().find(|other| other.1.path != offer.path && reaches(offer, &other.1.path));
        of_offer(situation, name, offer, *how, twin.map(|it| &*it.1.path))
    }));
    rows.sort_by(|a, b| a.view.path.cmp(&b.view.path));
    rows
}

/// An older agent does not tell the filesystem.
fn key<'a>(offer: &'a OfferedVolume, how: Publication<'a>) -> &'a str {
    [how.uuid, &offer.key].into_iter().find(|it| !it.is_empty()).unwrap_or(&offer.path)
}

/// Whether the volume has any of the files at `path`, or the other way round.
fn reaches(offer: &OfferedVolume, path: &str) -> bool {
    offer.aliases.iter().chain([&offer.path]).any(|it| overlap(it, path))
}

/// Another PersistentVolume than `own` that has some of its files.
fn rival<'a>(situation: &Situation<'a>, offer: &OfferedVolume, own: &str) -> Option<&'a Volume> {
    let origin = situation.config.origin_of(&offer.path);
    let shares = |it: &Volume| {
        reaches(offer, &it.path) || overlap(&origin, &situation.config.origin_of(&it.path))
    };
    situation.existing.iter().map(|it| &**it).find(|it| it.name != own && shares(it))
}

fn obstacle(situation: &Situation<'_>, offer: &OfferedVolume, own: &str) -> Option<String> {
    let origin = situation.config.origin_of(&offer.path);
    let is_export = !origin.starts_with('/');
    if let Some(rival) = rival(situation, offer, own) {
        Some(format!("the PersistentVolume {} has some of the same files", rival.name))
    } else if let Some(path) =
        offer.aliases.iter().chain([&origin]).find(|it| touches_the_system(it))
    {
        Some(format!("it shows {path}, which the node needs"))
    } else if let Some((_, other)) =
        situation.shared_exports.iter().find(|it| overlap(&it.0, &origin))
    {
        Some(format!("{other} publishes the same NFS folder"))
    } else {
        (offer.is_remote && !is_export).then(|| {
            "other machines may have its filesystem too; use Kubernetes' own volumes for that"
                .into()
        })
    }
}

/// The source of a PersistentVolume cannot change, so all of it is in the name.
fn name(node: &str, path: &str, how: Publication<'_>) -> String {
    let digest = Digest::of(format!("{node}\n{path}\n{}", how.uuid).as_bytes());
    let host: String = node.chars().take_while(|c| *c != '.').take(40).collect();
    format!("drover-{host}-{}", digest.short())
}

fn of_existing(
    situation: &Situation<'_>,
    volume: &Arc<Volume>,
    offer: Option<&OfferedVolume>,
) -> Row {
    let how = (situation.config.publication(&volume.path))
        .filter(|how| name(situation.node, &volume.path, *how) == volume.name);
    let found = offer.zip(how).map(|(offer, how)| key(offer, how));
    let is_replaced =
        found.is_some_and(|it| it != volume.key && it != volume.path && volume.key != volume.path);
    let offer = offer.filter(|_| !is_replaced);
    let obstacle = match offer {
        Some(offer) => obstacle(situation, offer, &volume.name),
        None => is_replaced.then(|| format!("another filesystem is at {} now", volume.path)),
    };
    let is_missing = offer.is_none() && situation.offered.is_some();
    let capacity = offer.map_or(volume.capacity, |offer| offer.capacity_bytes);
    let due = match (&volume.phase, how) {
        (Phase::Bound(claim) | Phase::Released(claim), _)
            if !situation.claims.contains_key(&volume.key) =>
        {
            Some(Action::Record(claim.clone()))
        }
        (Phase::Available | Phase::Released(_), _) if volume.deleting => Some(Action::Wait),
        (Phase::Available | Phase::Released(_), None) => Some(Action::Delete),
        (Phase::Available, Some(how))
            if is_missing || obstacle.is_some() || how.storage_class != volume.storage_class =>
        {
            Some(Action::Delete)
        }
        _ if let Some(key) = found.filter(|it| volume.key == volume.path && *it != volume.path) => {
            Some(Action::Identify(key.into()))
        }
        // What ZFS and btrfs call their size drifts.
        _ => (capacity.abs_diff(volume.capacity) > volume.capacity / 100).then_some(Action::Resize),
    };
    let message = match (&volume.phase, how) {
        (_, None) => "it has left the spec, or its disk was retired",
        _ if let Some(why) = &obstacle => why,
        _ if is_missing => "its disk or folder is missing",
        (Phase::Released(_), _) => KEPT,
        _ => "",
    };
    let phase = match volume.phase {
        Phase::Available => Listed::Available,
        Phase::Bound(_) => Listed::Bound,
        Phase::Released(_) => Listed::Released,
    };
    let view = v1::Volume {
        name: volume.name.clone(),
        node: situation.node.to_owned(),
        path: volume.path.clone(),
        storage_class: volume.storage_class.clone(),
        capacity_bytes: capacity,
        phase: phase.as_str().to_owned(),
        claim: volume.phase.claim().unwrap_or_default().to_owned(),
        message: message.to_owned(),
    };
    Row {
        view,
        phase,
        key: volume.key.clone(),
        offered: offer.is_some(),
        obstacle,
        object: Some(volume.clone()),
        due,
    }
}

const KEPT: &str = "it keeps its data until `drover volume recycle`";

fn of_offer(
    situation: &Situation<'_>,
    name: &str,
    offer: &OfferedVolume,
    how: Publication<'_>,
    twin: Option<&str>,
) -> Row {
    let (key, recorded) = (key(offer, how), situation.claims.get(key(offer, how)));
    // What an earlier release stored by the path, what the node remembers, and who had a folder around it or in it.
    let mut around =
        situation.claims.iter().filter(|(other, _)| offer.holds_files && overlap(other, key));
    let claim = recorded
        .or(situation.claims.get(&offer.path).filter(|_| how.uuid.is_empty()))
        .or(Some(&offer.claim).filter(|it| !it.is_empty()))
        .or(around.next().map(|it| it.1));
    let record = |claim: &String| recorded.is_none().then(|| Action::Record(claim.clone()));
    let obstacle = obstacle(situation, offer, name)
        .or(twin.map(|it| format!("{it} has some of the same files")));
    let (phase, message, due) = match (&obstacle, claim) {
        (Some(why), _) => {
            // That claim's pods can write here now.
            let due = match rival(situation, offer, name).map(|it| &it.phase) {
                Some(Phase::Bound(writer)) => record(writer),
                _ => None,
            };
            (Listed::Withheld, why.clone(), due)
        }
        (None, Some(claim)) => (Listed::Released, KEPT.to_owned(), record(claim)),
        _ if offer.holds_files && !how.may_hold_files => {
            (Listed::Withheld, "it holds files; add `adopt: true` to publish them".to_owned(), None)
        }
        _ => (Listed::Withheld, "it is being published".to_owned(), Some(Action::Create)),
    };
    let view = v1::Volume {
        name: name.to_owned(),
        node: situation.node.to_owned(),
        path: offer.path.clone(),
        storage_class: how.storage_class.to_owned(),
        capacity_bytes: offer.capacity_bytes,
        phase: phase.as_str().to_owned(),
        claim: claim.filter(|_| phase == Listed::Released).cloned().unwrap_or_default(),
        message,
    };
    Row { view, phase, key: key.to_owned(), offered: true, obstacle, object: None, due }
}

#[cfg(test)]
mod tests {
    use drover_spec::{VolumeKind, VolumeSet};

    use super::*;

    const PATH: &str = "/mnt/disks/a";

    fn volume(phase: Phase) -> Volume {
        let how = Publication { storage_class: "local", may_hold_files: false, uuid: "" };
        Volume {
            name: name("w1", PATH, how),
            resource_version: "1".into(),
            hostname: "w1".into(),
            selects: Default::default(),
            is_local: true,
            path: PATH.into(),
            storage_class: "local".into(),
            capacity: 1000,
            phase,
            deleting: false,
            owner: "w1".into(),
            key: PATH.into(),
        }
    }

    fn due(
        offered: Option<&[(&str, u64, bool)]>,
        existing: &[Volume],
        claimed: bool,
    ) -> Vec<Action> {
        let offer = |&(path, capacity_bytes, holds_files): &(&str, u64, bool)| OfferedVolume {
            path: path.into(),
            capacity_bytes,
            holds_files,
            ..OfferedVolume::default()
        };
        due_for(offered.map(|all| all.iter().map(offer).collect()), existing, claimed)
    }

    fn due_for(
        offered: Option<Vec<OfferedVolume>>,
        existing: &[Volume],
        claimed: bool,
    ) -> Vec<Action> {
        let set = VolumeSet {
            path: "/mnt/disks".into(),
            kind: VolumeKind::Discover,
            storage_class: "local".into(),
            adopt: false,
        };
        let situation = Situation {
            node: "w1",
            config: &NodeConfig { volumes: vec![set], ..NodeConfig::default() },
            offered: offered.as_deref(),
            existing: &Vec::from_iter(existing.iter().cloned().map(Arc::new)),
            claims: &BTreeMap::from_iter(claimed.then(|| (PATH.into(), "a/b".into()))),
            shared_exports: &[],
        };
        rows(&situation).into_iter().filter_map(|row| row.due).collect()
    }

    #[test]
    fn files_go_to_no_second_claim() {
        let (empty, claim) = (Some(&[(PATH, 1000, false)][..]), || "a/b".to_owned());
        assert_eq!(due(empty, &[], false), [Action::Create]);
        assert_eq!(due(empty, &[], true), []);
        assert_eq!(due(Some(&[(PATH, 1000, true)]), &[], false), []);
        assert_eq!(
            due(empty, &[volume(Phase::Released(claim()))], false),
            [Action::Record(claim())]
        );
        let theirs =
            Volume { name: "x".into(), owner: String::new(), ..volume(Phase::Bound(claim())) };
        assert_eq!(due(empty, &[theirs], false), [Action::Record(claim())]);
    }

    #[test]
    fn a_missing_disk_takes_away_only_a_volume_that_nobody_has_had() {
        assert_eq!(due(Some(&[]), &[volume(Phase::Available)], false), [Action::Delete]);
        assert_eq!(due(None, &[volume(Phase::Available)], false), []);
        for phase in [Phase::Bound("a/b".into()), Phase::Released("a/b".into())] {
            assert_eq!(due(Some(&[]), &[volume(phase)], true), []);
        }
    }

    #[test]
    fn a_node_cannot_publish_what_its_spec_does_not() {
        let offers = ["/etc", "/mnt/disks", "/mnt/disks/a/b", "/mnt/disks/.."];
        assert_eq!(due(Some(&offers.map(|path| (path, 1000, false))), &[], false), []);
    }

    fn offer(path: &str, key: &str, aliases: &[&str]) -> OfferedVolume {
        let aliases = aliases.iter().map(|it| it.to_string()).collect();
        OfferedVolume {
            path: path.into(),
            key: key.into(),
            aliases,
            capacity_bytes: 1000,
            ..OfferedVolume::default()
        }
    }

    #[test]
    fn files_that_something_else_has_too_are_not_published() {
        let twins = vec![offer(PATH, "u", &["/mnt/disks/b"]), offer("/mnt/disks/b", "u", &[PATH])];
        let remote = OfferedVolume { is_remote: true, ..offer(PATH, "u", &[]) };
        for offers in [twins, vec![offer(PATH, "u/etc", &["/etc"])], vec![remote.clone()]] {
            assert_eq!(due_for(Some(offers), &[], false), []);
        }
        assert_eq!(
            due_for(Some(vec![remote]), &[volume(Phase::Available)], false),
            [Action::Delete]
        );
    }

    #[test]
    fn what_was_known_by_its_path_keeps_its_claim_and_gets_its_filesystem() {
        let here = || Some(vec![offer(PATH, "u", &[])]);
        assert_eq!(due_for(here(), &[], true), [Action::Record("a/b".into())]);
        assert_eq!(
            due_for(here(), &[volume(Phase::Bound("a/b".into()))], true),
            [Action::Identify("u".into())]
        );
        let other = Volume { key: "earlier".into(), ..volume(Phase::Available) };
        assert_eq!(due_for(here(), &[other], false), [Action::Delete]);
    }

    #[test]
    fn capacity_follows_growth_and_not_noise() {
        let after = |size| due(Some(&[(PATH, size, false)]), &[volume(Phase::Available)], false);
        assert_eq!([after(1010), after(2000)], [vec![], vec![Action::Resize]]);
    }
}
