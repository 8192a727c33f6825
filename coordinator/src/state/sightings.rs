//! Takes in what the watches of the Kubernetes API show, and refreshes the nodes that it bears on.
//!
//! Where these return a `bool`, it says whether the planner should look.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use drover_engine::Time;
use drover_engine::planner::KubeView;
use drover_proto::now;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

use super::Fleet;
use super::due::restarts_control_plane;
use crate::kubernetes::anchors::Anchors;
use crate::kubernetes::cache::{self, Kind, NodeInfo, Sight};
use crate::kubernetes::pods::{Harm, Pod};
use crate::kubernetes::surroundings::Surroundings;
use crate::kubernetes::volumes::{ANYWHERE, HOSTNAME_LABEL, View, Volume};
use crate::kubernetes::wire;

type VolumesByHost = HashMap<String, BTreeMap<String, Arc<Volume>>>;

impl Fleet {
    pub fn set_sight(&mut self, kind: Kind, sight: Sight) -> bool {
        let Some(cache) = &mut self.observed.cluster else { return false };
        let known_loss = cache.loss().cloned();
        let has_turned = cache.set_sight(kind, sight);
        if let Some(why) = cache.loss().filter(|it| known_loss.as_ref() != Some(it)) {
            log::warn!("lost sight of the Kubernetes API: {why}");
        }
        if has_turned {
            self.refresh_all();
        }
        has_turned
    }

    /// They are about to be listed again, and the outage lasts until they have been.
    pub fn forget_kube_nodes(&mut self) {
        if let Some(cache) = &mut self.observed.cluster {
            cache.nodes.clear();
        }
    }

    pub fn see_node(&mut self, node: core::Node) -> bool {
        let Some(cache) = &mut self.observed.cluster else { return false };
        let name = node.name_any();
        if !cache.put_node(&name, NodeInfo::of(node)) {
            return false;
        }
        self.refresh(&name);
        self.nodes.contains_key(&name)
    }

    pub fn see_node_deleted(&mut self, name: &str) {
        if let Some(cache) = &mut self.observed.cluster {
            cache.nodes.remove(name);
            self.refresh(name);
        }
    }

    /// Leases are renewed all the time, so this is cheap and wakes nobody for an idle, healthy node.
    pub fn see_lease(&mut self, lease: &Lease, seen: Time) -> bool {
        let Some(cache) = &mut self.observed.cluster else { return false };
        let name = lease.name_any();
        let renew_time = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
        let renewed = Time(renew_time.map_or(0, |at| at.0.as_millisecond()));
        let known = cache.leases.entry(name.clone()).or_default();
        if known.renewed != renewed {
            *known = cache::Lease { renewed, seen };
        }
        let Some(node) = self.nodes.get_mut(&name) else { return false };
        if let KubeView::Node(kube) = &mut node.seen.cluster {
            kube.lease = known.renewed;
            kube.lease_seen = known.seen;
        }
        let health = node.seen.health();
        node.seen.judge(now());
        node.record.state.job().is_some() || node.seen.health() != health
    }

    pub fn see_lease_deleted(&mut self, name: &str) {
        if let Some(cache) = &mut self.observed.cluster {
            cache.leases.remove(name);
        }
    }

    pub fn see_pod(&mut self, source: &wire::Pod, exists: bool) -> bool {
        let Some(cache) = &mut self.observed.cluster else { return false };
        let name = &source.spec.node_name;
        if name.is_empty() || source.is_probe() {
            return false;
        }
        let pod = Arc::new(Pod::of(source));
        let pods = cache.pods.entry(name.clone()).or_default();
        let id = pod.id().into_boxed_str();
        let before = if exists { pods.insert(id, pod.clone()) } else { pods.remove(&id) };
        if pods.is_empty() {
            cache.pods.remove(name);
        }
        let is_empty = cache.is_empty(name);
        let etcd = cache.etcd_pod(name);
        let is_near_outage = cache.is_near_outage();
        let booted = self.nodes.get(name).map_or(0, |it| it.record.facts.booted);
        let booted = Time(booted.saturating_mul(1000));
        let exit = before.as_ref().and_then(|before| pod.exit_since(before, booted));
        let harm = before.filter(|_| exists).and_then(|before| pod.harm_since(&before, now()));
        let harm = harm
            .filter(|_| self.nodes.get(name).is_some_and(|it| !restarts_control_plane(self, it)));
        let Some(node) = self.nodes.get_mut(name) else { return false };
        let mut matters = harm.is_some() || node.seen.assessment.take().is_some();
        matters |= std::mem::replace(&mut node.seen.etcd, etcd) != etcd;
        if let KubeView::Node(kube) = &mut node.seen.cluster {
            matters |= std::mem::replace(&mut kube.is_empty, is_empty) != is_empty;
        }
        if let Some(harm) = harm {
            // The Lease's last renewal is known on both clocks.
            let kube = node.seen.node().filter(|it| it.lease > Time(0) && it.lease_seen > Time(0));
            let at = exit.zip(kube).map_or(now(), |(exit, kube)| {
                let skew = kube.lease_seen.0.saturating_sub(kube.lease.0);
                Time(exit.0.saturating_add(skew)).min(now())
            });
            match harm {
                Harm::ByNode(what) => node.seen.note_casualty(at, what),
                Harm::Crash(_) if is_near_outage => {}
                Harm::Crash(what) => node.seen.note_crash(at, pod.workload, what),
            }
        }
        node.tasks.tell_of_pods();
        matters
    }

    /// A pod whose UID is not `listed` was deleted while nobody watched.
    pub fn keep_only_pods(&mut self, listed: &HashSet<Box<str>>) {
        let Some(cache) = &mut self.observed.cluster else { return };
        cache.pods.retain(|_, pods| {
            pods.retain(|_, pod| listed.contains(&pod.uid));
            !pods.is_empty()
        });
    }

    /// No node's standing depends on them, so nothing is refreshed.
    pub fn surroundings_mut(&mut self) -> Option<&mut Surroundings> {
        Some(&mut self.observed.cluster.as_mut()?.surroundings)
    }

    /// Takes a whole list, or the reason why there is none.
    pub fn see_volumes(&mut self, listed: Result<Vec<Volume>, String>) -> bool {
        let Some(cache) = &mut self.observed.cluster else { return false };
        let view: View = listed.map(|volumes| {
            let mut view = VolumesByHost::new();
            volumes.into_iter().for_each(|volume| put(&mut view, volume, true));
            view
        });
        if cache.volumes == view {
            return false;
        }
        cache.volumes = view;
        self.refresh_all();
        true
    }

    pub fn see_anchors(&mut self, anchors: Anchors) {
        self.observed.cluster.iter_mut().for_each(|it| it.anchors.clone_from(&anchors));
        self.stored.made.keys().cloned().collect::<Vec<_>>().iter().for_each(|it| self.refresh(it));
    }

    pub fn see_anchor(&mut self, volume: &core::PersistentVolume, exists: bool) -> bool {
        let Some(cache) = &mut self.observed.cluster else { return false };
        let mut names = cache.anchors.see(volume, exists);
        names.retain(|it| self.made().contains_key(it));
        names.iter().for_each(|it| self.refresh(it));
        !names.is_empty()
    }

    pub fn see_volume(&mut self, volume: Volume, exists: bool) {
        let Some(cache) = &mut self.observed.cluster else { return };
        let name = if volume.owner.is_empty() {
            (cache.nodes.iter())
                .find(|(_, node)| node.labels.get(HOSTNAME_LABEL) == Some(&volume.hostname))
                .map_or(volume.hostname.clone(), |(name, _)| name.clone())
        } else {
            volume.owner.clone()
        };
        // The claim may be bound, released and its volume deleted before anything else gets to look.
        if let (Some(node), Some(claim)) = (self.nodes.get_mut(&name), volume.phase.claim())
            && volume.owner == name
            && !node.record.claims.contains_key(&volume.key)
        {
            node.storage.unrecorded_claims.insert(volume.key.clone(), claim.to_owned());
        }
        let is_for_many = volume.hostname == ANYWHERE && volume.is_local;
        if let Ok(view) = &mut cache.volumes {
            put(view, volume, exists);
        }
        if is_for_many { self.refresh_all() } else { self.refresh(&name) }
    }
}

fn put(view: &mut VolumesByHost, volume: Volume, exists: bool) {
    // It may have been tied to a node since.
    if let Some(loose) = view.get_mut(ANYWHERE) {
        loose.remove(&volume.name);
    }
    let of_node = view.entry(volume.hostname.clone()).or_default();
    if exists {
        of_node.insert(volume.name.clone(), Arc::new(volume));
    } else {
        of_node.remove(&volume.name);
    }
}
