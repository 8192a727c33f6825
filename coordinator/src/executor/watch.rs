//! Follows Nodes, Leases and pods, and wakes the executor when one matters.

use std::collections::HashSet;
use std::sync::Arc;

use drover_engine::Time;
use drover_proto::now;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tokio::sync::Notify;

use crate::kubernetes::cache::{Kind, Sight};
use crate::kubernetes::feed::{Change, Followed, News, follow};
use crate::kubernetes::{Kubernetes, wire};
use crate::state::Fleet;
use crate::term::Coordinator;

pub(crate) async fn run(coordinator: Arc<Coordinator>) {
    let kubernetes = coordinator.kubernetes.wait().await;
    let in_reach = Notify::new();
    let look_around = async {
        loop {
            in_reach.notified().await;
            coordinator.look_around().await;
        }
    };
    tokio::join!(
        look_around,
        keep(&coordinator, kubernetes, &in_reach, Nodes),
        keep(&coordinator, kubernetes, &in_reach, Leases),
        keep(&coordinator, kubernetes, &in_reach, Pods::default()),
    );
}

/// How one kind of object gets into the fleet's view.
trait Keeper {
    type Object: Followed;
    const KIND: Kind;

    fn begin_list(&mut self, _: &mut Fleet) {}

    fn end_list(&mut self, _: &mut Fleet) {}

    /// Returns whether the planner should look.
    fn see(&mut self, fleet: &mut Fleet, change: Change<Self::Object>) -> bool;
}

async fn keep<K: Keeper>(
    coordinator: &Coordinator,
    kubernetes: &Kubernetes,
    in_reach: &Notify,
    mut keeper: K,
) {
    let listen = async |mut all: tokio::sync::mpsc::Receiver<_>| {
        let mut listed = 0;
        while let Some(news) = all.recv().await {
            // A watch that resumes sends no `Listing`.
            if matches!((K::KIND, &news), (Kind::Nodes, News::Listing | News::CaughtUp)) {
                in_reach.notify_one();
            }
            let fleet = &mut *coordinator.fleet.lock().await;
            let mut matters = false;
            let sight = match news {
                News::Listing => {
                    keeper.begin_list(fleet);
                    listed = 0;
                    Some(Sight::Reading(0))
                }
                News::Listed(objects) => {
                    listed += objects.len();
                    for object in objects {
                        keeper.see(fleet, Change { object, exists: true, is_fresh: false });
                    }
                    Some(Sight::Reading(listed))
                }
                News::ListEnded => {
                    keeper.end_list(fleet);
                    None
                }
                News::Changed(changes) => {
                    for change in changes {
                        matters |= keeper.see(fleet, change);
                    }
                    None
                }
                News::CaughtUp => Some(Sight::Clear),
                News::Lost(loss) => Some(Sight::Lost(loss.why)),
            };
            if let Some(sight) = sight {
                matters |= fleet.set_sight(K::KIND, sight);
            }
            if matters {
                coordinator.wake.notify_one();
            }
        }
    };
    follow(kubernetes.watcher.clone(), listen).await;
}

struct Nodes;

impl Keeper for Nodes {
    type Object = core::Node;
    const KIND: Kind = Kind::Nodes;

    fn begin_list(&mut self, fleet: &mut Fleet) {
        fleet.forget_kube_nodes();
    }

    fn see(&mut self, fleet: &mut Fleet, change: Change<core::Node>) -> bool {
        if change.exists {
            return fleet.see_node(change.object);
        }
        fleet.see_node_deleted(&change.object.name_any());
        true
    }
}

struct Leases;

impl Keeper for Leases {
    type Object = Lease;
    const KIND: Kind = Kind::Leases;

    fn see(&mut self, fleet: &mut Fleet, change: Change<Lease>) -> bool {
        if change.exists {
            // Only a fresh change tells how long ago the Lease was renewed.
            return fleet.see_lease(&change.object, if change.is_fresh { now() } else { Time(0) });
        }
        fleet.see_lease_deleted(&change.object.name_any());
        false
    }
}

/// Pods stay during a list, so that what happened to them unseen can still be told.
#[derive(Default)]
struct Pods {
    /// The UIDs that the list under way has shown.
    listed: Option<HashSet<Box<str>>>,
}

impl Keeper for Pods {
    type Object = wire::Pod;
    const KIND: Kind = Kind::Pods;

    fn begin_list(&mut self, _: &mut Fleet) {
        self.listed = Some(HashSet::new());
    }

    fn end_list(&mut self, fleet: &mut Fleet) {
        fleet.keep_only_pods(&self.listed.take().unwrap_or_default());
    }

    fn see(&mut self, fleet: &mut Fleet, change: Change<wire::Pod>) -> bool {
        if let Some(listed) = &mut self.listed {
            listed.insert(change.object.metadata.uid.as_str().into());
        }
        fleet.see_pod(&change.object, change.exists)
    }
}
