//! Follows PersistentVolumes. It stands apart from the main watch, since a role that may not list
//! them is good enough for everything else.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use tokio::sync::mpsc::Receiver;

use crate::kubernetes::anchors::Anchors;
use crate::kubernetes::feed::{Change, Loss, News, follow};
use crate::kubernetes::volumes::{NOT_LISTED_YET, Volume};
use crate::state::Fleet;
use crate::term::Coordinator;

pub(crate) async fn run(coordinator: Arc<Coordinator>) {
    let kubernetes = coordinator.kubernetes.wait().await;
    let listen = async |mut all: Receiver<_>| {
        let mut known = Known::default();
        while let Some(news) = all.recv().await {
            if known.take(&mut *coordinator.fleet.lock().await, news) {
                coordinator.wake.notify_one();
            }
        }
    };
    follow(kubernetes.watcher.clone(), listen).await;
}

/// The fleet has no volumes while the watch is broken, and gets them back from here.
#[derive(Default)]
struct Known {
    volumes: HashMap<String, Volume>,
    /// Those of the list under way.
    anchors: Anchors,
}

impl Known {
    /// Returns whether the planner should look.
    fn take(&mut self, fleet: &mut Fleet, news: News<PersistentVolume>) -> bool {
        match news {
            News::Listing => {
                *self = Known::default();
                fleet.see_volumes(Err(NOT_LISTED_YET.into()))
            }
            News::Listed(sources) => {
                for source in sources {
                    self.anchors.see(&source, true);
                    self.volumes.extend(Volume::of(source).map(|it| (it.name.clone(), it)));
                }
                false
            }
            News::ListEnded => {
                fleet.see_anchors(std::mem::take(&mut self.anchors));
                false
            }
            News::Changed(changes) => {
                changes.into_iter().filter(|change| self.change(fleet, change)).count() > 0
            }
            News::CaughtUp => fleet.see_volumes(Ok(self.volumes.values().cloned().collect())),
            News::Lost(loss) => fleet.see_volumes(Err(explain(&loss, fleet.outage().is_some()))),
        }
    }

    fn change(&mut self, fleet: &mut Fleet, change: &Change<PersistentVolume>) -> bool {
        let matters = fleet.see_anchor(&change.object, change.exists);
        self.volumes.remove(&change.object.name_any());
        let Some(volume) = Volume::of(change.object.clone()) else { return matters };
        if change.exists {
            self.volumes.insert(volume.name.clone(), volume.clone());
        }
        fleet.see_volume(volume, change.exists);
        true
    }
}

/// After an outage they are back as soon as the API is, and a plan waits for that.
fn explain(loss: &Loss, is_in_outage: bool) -> String {
    if is_in_outage || loss.code.is_none() {
        return NOT_LISTED_YET.into();
    }
    let help = "the role in packaging/kubernetes/rbac.yaml allows it";
    format!("PersistentVolumes are out of view ({help}): {}", loss.why)
}
