//! Which PersistentVolumes a node should have. No I/O.
//!
//! One rule stands above the rest: files that a claim may have written never go to another claim
//! unless the volume has been recycled.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use drover_proto::v1::{self, OfferedVolume};
use drover_spec::{Digest, NodeConfig, Publication};

use super::{Phase, RELEASED, Volume};

pub struct Situation<'a> {
    pub node: &'a str,
    pub config: &'a NodeConfig,
    /// `None` until the agent has reported on this config.
    pub offered: Option<&'a [OfferedVolume]>,
    pub existing: &'a [Arc<Volume>],
    /// By key, the claim of each volume that has not been recycled since.
    pub claims: &'a BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub view: v1::Volume,
    pub key: String,
    pub offered: bool,
    pub object: Option<Arc<Volume>>,
    pub due: Option<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Store that this claim has had the volume. Nothing else is done to it before that.
    Record(String),
    Create,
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
    rows.extend(new.map(|(name, offer, how)| of_offer(situation, name, offer, *how)));
    rows.sort_by(|a, b| a.view.path.cmp(&b.view.path));
    rows
}

fn key<'a>(path: &'a str, how: Publication<'a>) -> &'a str {
    if how.uuid.is_empty() { path } else { how.uuid }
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
        .filter(|how| key(&volume.path, *how) == volume.key);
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
            if is_missing || how.storage_class != volume.storage_class =>
        {
            Some(Action::Delete)
        }
        // What ZFS and btrfs call their size drifts.
        _ => (capacity.abs_diff(volume.capacity) > volume.capacity / 100).then_some(Action::Resize),
    };
    let message = match (&volume.phase, how) {
        (_, None) => "it has left the spec, or its disk was retired",
        _ if is_missing => "its disk or folder is missing",
        (Phase::Released(_), _) => KEPT,
        _ => "",
    };
    let phase = match volume.phase {
        Phase::Available => "available",
        Phase::Bound(_) => "bound",
        Phase::Released(_) => RELEASED,
    };
    let view = v1::Volume {
        name: volume.name.clone(),
        node: situation.node.to_owned(),
        path: volume.path.clone(),
        storage_class: volume.storage_class.clone(),
        capacity_bytes: capacity,
        phase: phase.to_owned(),
        claim: volume.phase.claim().unwrap_or_default().to_owned(),
        message: message.to_owned(),
    };
    Row {
        view,
        key: volume.key.clone(),
        offered: offer.is_some(),
        object: Some(volume.clone()),
        due,
    }
}

const KEPT: &str = "it keeps its data until `drover volume recycle`";
pub const WITHHELD: &str = "withheld";

fn of_offer(
    situation: &Situation<'_>,
    name: &str,
    offer: &OfferedVolume,
    how: Publication<'_>,
) -> Row {
    let (key, path) = (key(&offer.path, how), Path::new(&offer.path));
    let rival = (situation.existing.iter())
        .find(|other| path.starts_with(&other.path) || Path::new(&other.path).starts_with(path));
    let claim = situation.claims.get(key);
    let (phase, message, due) = match (rival, claim) {
        (Some(rival), _) => {
            // That claim's pods can write here now.
            let due = match &rival.phase {
                Phase::Bound(writer) if claim.is_none() => Some(Action::Record(writer.clone())),
                _ => None,
            };
            (WITHHELD, format!("the PersistentVolume {} has this path", rival.name), due)
        }
        (None, Some(_)) => (RELEASED, KEPT.to_owned(), None),
        _ if offer.holds_files && !how.may_hold_files => {
            (WITHHELD, "it holds files; add `adopt: true` to publish them".to_owned(), None)
        }
        _ => (WITHHELD, "it is being published".to_owned(), Some(Action::Create)),
    };
    let view = v1::Volume {
        name: name.to_owned(),
        node: situation.node.to_owned(),
        path: offer.path.clone(),
        storage_class: how.storage_class.to_owned(),
        capacity_bytes: offer.capacity_bytes,
        phase: phase.to_owned(),
        claim: claim.filter(|_| phase == RELEASED).cloned().unwrap_or_default(),
        message,
    };
    Row { view, key: key.to_owned(), offered: true, object: None, due }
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
        let set = VolumeSet {
            path: "/mnt/disks".into(),
            kind: VolumeKind::Discover,
            storage_class: "local".into(),
            adopt: false,
        };
        let offer = |&(path, capacity_bytes, holds_files): &(&str, u64, bool)| OfferedVolume {
            path: path.into(),
            capacity_bytes,
            holds_files,
        };
        let situation = Situation {
            node: "w1",
            config: &NodeConfig { volumes: vec![set], ..NodeConfig::default() },
            offered: offered.map(|all| &*Vec::from_iter(all.iter().map(offer)).leak()),
            existing: &Vec::from_iter(existing.iter().cloned().map(Arc::new)),
            claims: &BTreeMap::from_iter(claimed.then(|| (PATH.into(), "a/b".into()))),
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

    #[test]
    fn capacity_follows_growth_and_not_noise() {
        let after = |size| due(Some(&[(PATH, size, false)]), &[volume(Phase::Available)], false);
        assert_eq!([after(1010), after(2000)], [vec![], vec![Action::Resize]]);
    }
}
