//! Snapshots of the cluster's etcd. Each control plane keeps its own, and one sends it to the bucket.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_proto::now;
use drover_proto::text::{one_line, some_of};
use drover_proto::v1::{self, Ping, cluster_errand::Task};
use drover_spec::kubernetes::Schedule;
use drover_spec::names::check_object_name;
use futures::future::{join_all, try_join_all};

use super::Record;
use super::shrink::runs_on;
use crate::fleet::{Batch, DROVER, Node};
use crate::{Coordinator, Error};

const SCHEDULED: &str = "scheduled";
/// The API's address may have to move, and the coordinator may need new credentials.
const TIME_TO_SEE: Duration = Duration::from_secs(120);

fn named(kind: &str) -> String {
    format!("{kind}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"))
}

fn check_name(name: &str) -> Result<(), Error> {
    check_object_name(name).map_err(|error| Error::Invalid(error.to_string()))
}

impl Coordinator {
    /// Returns where it is. It fails if that is not everywhere that the spec asks for.
    async fn take(&self, name: &str, keep: u32) -> Result<Vec<String>, Error> {
        let fleet = self.fleet.lock().await;
        let mut is_owed = fleet.require_section()?.1.control_plane.s3.is_some();
        let encrypts = |name: String| (fleet.nodes.get(&name).is_some_and(Node::guards_data), name);
        let planes: Vec<_> = fleet.working_control_planes().into_iter().map(encrypts).collect();
        drop(fleet);
        let (mut places, mut errors) =
            (Vec::new(), Vec::from_iter(self.snapshot_keys().await.err().map(|it| it.to_string())));
        let has_keys = errors.is_empty();
        if is_owed && planes.iter().all(|it| !it.0) && !planes.is_empty() {
            errors.push(
                "no control plane's agent can encrypt it for the bucket; upgrade them".into(),
            );
        }
        for (encrypts, node) in planes {
            let upload = is_owed && encrypts && has_keys;
            match self
                .ask(
                    &node,
                    Task::TakeSnapshot(v1::TakeSnapshot { name: name.into(), keep, upload }),
                )
                .await
            {
                Ok(_) => {
                    is_owed &= !upload;
                    places.extend([node].into_iter().chain(upload.then(|| "s3".into())));
                }
                Err(error) => errors.push(error.to_string()),
            }
        }
        match (places.is_empty(), errors.is_empty()) {
            (false, true) => Ok(places),
            (true, true) => Err(Error::Refused("no control plane is connected".into())),
            (_, false) => Err(Error::Refused(some_of(&errors, 3))),
        }
    }

    /// A retry keeps its name, so that it pushes no older snapshot out.
    pub(super) async fn take_scheduled_snapshot(&self, schedule: Schedule) -> Result<(), Error> {
        let _alone = self.etcd_turn.lock().await;
        let mut fleet = self.fleet.lock().await;
        let owed = &mut fleet.lifecycle.owed_snapshot;
        owed.take_if(|(_, since)| now().since(*since) >= schedule.interval);
        let name = owed.get_or_insert_with(|| (named(SCHEDULED), now())).0.clone();
        drop(fleet);
        let (places, mut batch) = (self.take(&name, schedule.keep).await?, Batch::default());
        batch.note(DROVER, "", &format!("took the snapshot {name}, on {}", places.join(", ")));
        self.record(batch, |record| record.last_snapshot = Some(now())).await
    }

    pub async fn save_snapshot(&self, actor: &str, name: String) -> Result<String, Error> {
        let (name, _alone) =
            (if name.is_empty() { named("manual") } else { name }, self.etcd_turn.lock().await);
        check_name(&name)?;
        if name.starts_with(SCHEDULED)
            || self.list_snapshots().await?.snapshots.iter().any(|it| it.name == name)
        {
            return Err(Error::Refused(format!("the name {name} is taken; choose another")));
        }
        let places = self.take(&name, 0).await?;
        let (message, mut batch) = (
            format!("took and verified the snapshot {name}, on {}", places.join(", ")),
            Batch::default(),
        );
        batch.note(actor, "", &message);
        self.fleet.lock().await.commit(batch).await?;
        Ok(message)
    }

    pub async fn list_snapshots(&self) -> Result<v1::SnapshotList, Error> {
        let fleet = self.fleet.lock().await;
        fleet.require_section()?;
        let planes: Vec<_> = fleet.control_planes().map(|(name, _)| name.clone()).collect();
        drop(fleet);
        let on_nodes =
            join_all(planes.iter().map(|node| self.ask(node, Task::ListSnapshots(Ping {})))).await;
        let in_bucket = self.ask_any("", Task::ListBucket(Ping {})).await.map(|(_, answer)| answer);
        let (mut all, mut warnings) = (BTreeMap::new(), Vec::new());
        for (place, answer) in planes.into_iter().zip(on_nodes).chain([("s3".into(), in_bucket)]) {
            let found =
                answer.map_err(|error| warnings.push(error.to_string())).unwrap_or_default();
            for snapshot in found.snapshots {
                let blank =
                    v1::Snapshot { name: one_line(&snapshot.name), places: Vec::new(), ..snapshot };
                all.entry(blank.name.clone()).or_insert(blank).places.push(place.clone());
            }
        }
        let mut snapshots: Vec<_> = all.into_values().collect();
        snapshots.sort_by(|a, b| a.time.cmp(&b.time));
        Ok(v1::SnapshotList { snapshots, warnings })
    }

    pub async fn restore_snapshot(&self, actor: &str, name: String) -> Result<String, Error> {
        check_name(&name)?;
        let alone = self.etcd_turn.lock().await;
        let fleet = self.fleet.lock().await;
        fleet.require_section()?;
        // One that is left out would go on with the old data.
        if let Some((node, _)) = fleet.control_planes().find(|(_, node)| node.session.is_none()) {
            return Err(Error::Refused(format!(
                "{node} is offline; bring it back, or `drover node remove` it and keep it off"
            )));
        } else if let Some((node, _)) =
            fleet.control_planes().find(|(_, node)| node.record.state.order().is_some())
        {
            return Err(Error::Refused(format!(
                "{node} is in the middle of a change; wait for that to end"
            )));
        }
        let planes = fleet.working_control_planes();
        let addresses = |it: &String| Some(fleet.nodes.get(it)?.record.facts.addresses.clone());
        let addresses: Vec<_> = planes.iter().filter_map(addresses).collect();
        drop(fleet);
        // No answer means no quorum, which is what a restore is for.
        let listed = self.ask_any("", Task::ListMembers(Ping {})).await.unwrap_or_default().1;
        let is_ours = |member: &v1::Member| {
            planes.iter().zip(&addresses).any(|(name, at)| runs_on(member, name, at))
        };
        if let Some(other) = listed.members.iter().find(|it| it.healthy && !is_ours(it)) {
            return Err(Error::Refused(format!(
                "etcd also runs at {}, which would go on with the old data; enroll that machine as a control plane, or turn it off",
                one_line(&other.peer_url)
            )));
        }
        let (seed, _) = self.ask_any("", Task::FetchSnapshot(name.clone())).await?;
        let mut batch = Batch::default();
        batch.warn(actor, "", &format!("stops the control plane, to restore the snapshot {name}"));
        self.record(batch, |record| record.restoring = true).await?;

        let outcome = match self.restore_from(&seed, &planes, &name).await {
            Ok(()) => Ok(format!("restored the snapshot {name} on {}", planes.join(", "))),
            Err(error) => {
                Err(format!("the restore stopped, and no data was deleted; run it again: {error}"))
            }
        };
        let mut batch = Batch::default();
        match &outcome {
            Ok(message) => batch.note(actor, "", message),
            Err(message) => batch.warn(actor, "", message),
        }
        self.record(batch, Record::end_restore).await?;
        drop(alone);
        let message = outcome.map_err(Error::Refused)?;
        // So that the operator's next command is not refused for the outage that this one made.
        self.await_view(TIME_TO_SEE).await;
        Ok(match self.fleet.lock().await.outage() {
            None => message,
            Some(outage) => format!("{message}, but {outage}; see `drover status`"),
        })
    }

    async fn restore_from(&self, seed: &str, planes: &[String], name: &str) -> Result<(), Error> {
        let stopped =
            try_join_all(planes.iter().map(|node| self.ask(node, Task::Stop(Ping {})))).await?;
        self.ask(seed, Task::Seed(name.into())).await?;
        for (node, mut answer) in planes.iter().zip(stopped).filter(|(node, _)| *node != seed) {
            let members = self
                .ask(seed, Task::Admit(answer.members.pop().unwrap_or_default()))
                .await?
                .members;
            self.ask(node, Task::Rejoin(v1::Members { members })).await?;
        }
        try_join_all(planes.iter().map(|node| self.ask(node, Task::Resume(Ping {}))))
            .await
            .map(drop)
    }
}
