//! One try at all of the spec's objects: what it has recorded, and how it waits.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use drover_engine::operation::Work;
use drover_proto::text::some_of;
use kube::Client;

use crate::error::Error;
use crate::kubernetes::objects::{Applier, ObjectName};
use crate::kubernetes::progress::Awaited;
use crate::kubernetes::readiness::Readiness;
use crate::state::DROVER;
use crate::state::batch::Batch;
use crate::state::records::ClusterRecord;
use crate::term::Coordinator;

pub const API_SERVICE: &str = "APIService";
const FIRST_POLL: Duration = Duration::from_millis(500);
const LONGEST_POLL: Duration = Duration::from_secs(5);
/// A longer wait gets an event.
const QUIET_WAIT: Duration = Duration::from_secs(10);

pub struct Run<'a> {
    pub coordinator: &'a Coordinator,
    pub client: Client,
    pub applier: Applier,
    /// What is not among these at the end has left the spec.
    pub wanted: BTreeSet<ObjectName>,
    revision: u64,
    /// The nodes that were not Ready before any object was applied.
    down: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Spec,
    Addon,
}

/// The time that all objects of one add-on share.
pub struct Patience<'a> {
    subject: &'a str,
    began: Instant,
    timeout: Duration,
    has_told: bool,
}

impl Patience<'_> {
    pub fn new(subject: &str, timeout: Duration) -> Patience<'_> {
        Patience { subject, began: Instant::now(), timeout, has_told: false }
    }
}

impl Run<'_> {
    pub async fn new(coordinator: &Coordinator, revision: u64, client: Client) -> Run<'_> {
        let fleet = coordinator.fleet.read().await;
        // Its start and not this try's, or a node that an add-on has broken would be excused the next time.
        let operation = fleet.operations().open().find(|it| matches!(it.work, Work::Cluster(_)));
        let view = fleet.cluster().zip(operation);
        let down = view.map(|(cache, it)| cache.down_since_before(it.began)).unwrap_or_default();
        let applier = Applier::new(client.clone());
        Run { coordinator, client, applier, wanted: BTreeSet::new(), revision, down }
    }

    pub async fn stop_if_outdated(&self) -> Result<(), Error> {
        self.coordinator.stop_if_held().await?;
        let is_current = self.coordinator.fleet.read().await.rollout().revision == self.revision;
        if is_current { Ok(()) } else { Err(Error::Refused("a newer revision has come".into())) }
    }

    /// Before it is applied, so that nothing is made that a later coordinator would not know of.
    pub async fn remember(&mut self, name: &ObjectName, owner: Owner) -> Result<(), Error> {
        let of_addon = owner == Owner::Addon && name.kind == API_SERVICE;
        let fleet = self.coordinator.fleet.read().await;
        let known = fleet.cluster_record();
        let is_recorded =
            known.objects.contains(name) && known.of_addons.contains(name) == of_addon;
        drop(fleet);
        if !is_recorded {
            let note = |record: &mut ClusterRecord| {
                record.objects.insert(name.clone());
                record.of_addons.remove(name);
                record.of_addons.extend(of_addon.then(|| name.clone()));
            };
            self.coordinator.record(Batch::default(), note).await?;
        }
        self.wanted.insert(name.clone());
        Ok(())
    }

    /// Sleeps until the next look. `subject` is what is not ready, and `lacking` is why.
    pub async fn wait(
        &self,
        patience: &mut Patience<'_>,
        subject: &str,
        lacking: &str,
    ) -> Result<(), Error> {
        self.stop_if_outdated().await?;
        let waited = patience.began.elapsed();
        if waited > patience.timeout {
            let timeout = humantime::format_duration(patience.timeout);
            return Err(Error::Invalid(format!(
                "{subject} is not ready after {timeout}: {lacking}"
            )));
        }
        if waited > QUIET_WAIT && !patience.has_told {
            patience.has_told = true;
            let mut batch = Batch::default();
            batch.note(
                DROVER,
                "",
                &format!("{}: waits for {subject}: {lacking}", patience.subject),
            );
            self.coordinator.fleet.lock().await.commit(batch).await?;
        }
        tokio::time::sleep((waited / 20).clamp(FIRST_POLL, LONGEST_POLL)).await;
        Ok(())
    }

    /// Looks at each once, keeps those that are not ready, and returns the first of them with its reason.
    pub async fn look(&self, all: &mut Vec<Awaited>) -> Result<Option<(String, String)>, Error> {
        let mut first = None;
        for mut awaited in std::mem::take(all) {
            let readiness = awaited.look(&self.client, &self.down).await;
            let name = &awaited.target.name;
            match readiness {
                Readiness::Ready => {}
                Readiness::ReadyWithout(nodes) => {
                    let mut batch = Batch::default();
                    let nodes = some_of(&nodes, 5);
                    let text = format!("{name} is ready, except on {nodes}, which was down before");
                    batch.warn(DROVER, "", &text);
                    self.coordinator.fleet.lock().await.commit(batch).await?;
                }
                Readiness::Failed(why) => {
                    return Err(Error::Invalid(format!(
                        "{name} has failed: {why}; change it, or delete it to run it again"
                    )));
                }
                Readiness::HeldUpBy(nodes) => {
                    return Err(Error::Invalid(format!(
                        "Kubernetes does not update {name} while {} is down; bring that back, delete its Node, \
                         or raise the DaemonSet's `maxUnavailable`",
                        some_of(&nodes, 5)
                    )));
                }
                Readiness::Lacks(what) => {
                    first.get_or_insert((name.to_string(), what));
                    all.push(awaited);
                }
            }
        }
        Ok(first)
    }

    pub async fn await_ready(
        &self,
        mut all: Vec<Awaited>,
        patience: &mut Patience<'_>,
    ) -> Result<(), Error> {
        while let Some((name, lacking)) = self.look(&mut all).await? {
            self.wait(patience, &name, &lacking).await?;
        }
        Ok(())
    }
}
