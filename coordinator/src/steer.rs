//! An operator's commands that are not an apply.

use drover_engine::planner::{Cordon, NodeState, RolloutState, Setback, Skip, Stage};
use drover_proto::v1::steer_request::Action;
use drover_proto::{now, v1};

use crate::fleet::Batch;
use crate::fleet::policy_of;
use crate::fleet::records::{Management, Outcome};
use crate::kubernetes::sync;
use crate::{Coordinator, Error};

impl Coordinator {
    pub async fn steer(&self, actor: &str, request: v1::SteerRequest) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let mut batch = Batch::default();
        let mut rollout = fleet.rollout.clone();
        let revision = rollout.revision;
        if request.action() == Action::Abort {
            for (name, node) in &fleet.nodes {
                let mut record = node.record.clone();
                batch.nodes.extend(
                    call_off_reboot(&mut record.state, actor).then(|| (name.clone(), Some(record))),
                );
            }
        }
        let message = match request.action() {
            Action::Unspecified => {
                return Err(Error::Invalid("the coordinator does not know this action".into()));
            }
            Action::Skip => {
                let node = fleet.node(&request.node)?;
                let is_up = node.session.is_some() && node.seen.health().is_available();
                let mut record = node.record.clone();
                call_off_reboot(&mut record.state, actor);
                record.state.skip =
                    Some(if is_up { Skip::UntilNextApply } else { Skip::UntilBack });
                batch.nodes.push((request.node.clone(), Some(record)));
                let until = if is_up {
                    "the next apply"
                } else {
                    "it is back and healthy, when it catches up"
                };
                format!("skipped {} until {until}", request.node)
            }
            Action::Abort if !rollout.is_open() && !batch.nodes.is_empty() => {
                format!("called off {} reboot(s)", batch.nodes.len())
            }
            _ if !rollout.is_open() => {
                let last = if revision == 0 {
                    String::new()
                } else {
                    format!("; revision {revision} is {}", Outcome::of(&rollout).as_str())
                };
                return Err(Error::Refused(format!("no rollout is under way{last}")));
            }
            Action::Pause if rollout.is_paused() => {
                return Ok(format!("revision {revision} is paused already"));
            }
            Action::Resume if !rollout.is_paused() => {
                return Ok(format!("revision {revision} is running already"));
            }
            Action::Pause => {
                rollout.state = RolloutState::Paused {
                    why: format!("paused by {actor}"),
                    fault: false,
                    since: now(),
                };
                format!("paused revision {revision}; trials that have begun will finish")
            }
            Action::Resume => {
                rollout.resume(now());
                format!("resumed revision {revision}")
            }
            Action::Abort => {
                rollout.state = RolloutState::Aborted;
                format!("aborted revision {revision}; nodes stay as they are")
            }
        };
        batch.rollout = Some(rollout).filter(|rollout| *rollout != fleet.rollout);
        batch.note(actor, "", &message);
        fleet.commit(batch).await?;
        Ok(message)
    }

    pub async fn remove_node(&self, actor: &str, name: &str) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let mut batch = Batch::default();
        fleet.disown_machine(name, &mut batch);
        let is_approved = fleet
            .machines
            .get(name)
            .is_some_and(|it| it.approved.is_some() || it.install_until.is_some());
        if is_approved && !fleet.nodes.contains_key(name) {
            let message = format!("took back the approval of {name}, which had not enrolled");
            batch.note(actor, "", &message);
            fleet.commit(batch).await?;
            return Ok(message);
        }
        let node = fleet.node(name)?;
        let cordoned = node.record.state.cordon || node.seen.cordon() == Cordon::Ours;
        let mut message =
            format!("removed {name} and revoked its certificate; the machine keeps its settings");
        batch.note(actor, "", &message);
        fleet.remove(name, &mut batch);
        fleet.commit(batch).await?;
        drop(fleet);
        if let Some(kubernetes) = self.kubernetes.get().filter(|_| cordoned)
            && let Err(error) = sync::uncordon(kubernetes, name).await
        {
            message += &format!("; its cordon is left ({error}), so run `kubectl uncordon {name}`");
        }
        Ok(message)
    }

    pub async fn release_node(&self, actor: &str, name: &str) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        if fleet.node(name)?.goal.maintenance {
            return Err(Error::Refused(format!(
                "{name} is in maintenance, where Drover leaves it alone; take it off that list first"
            )));
        }
        let mut record = fleet.node(name)?.record.clone();
        (record.management, record.state.skip, record.state.setback) =
            (Management::Released, None, None);
        let mut batch = Batch::default();
        let message =
            format!("released {name}; take it out of the spec, or the next apply manages it again");
        batch.note(actor, "", &message);
        batch.nodes.push((name.to_owned(), Some(record)));
        fleet.commit(batch).await?;
        Ok(message)
    }

    pub async fn reboot_nodes(
        &self,
        actor: &str,
        request: v1::RebootRequest,
    ) -> Result<v1::RebootResponse, Error> {
        let mut fleet = self.fleet.lock().await;
        if fleet.cluster.is_none() {
            return Err(Error::Refused(
                "a reboot needs a drain, and the coordinator has no Kubernetes access".into(),
            ));
        }
        let names: Vec<String> = if request.pool.is_empty() {
            if fleet.node(&request.node)?.goal.maintenance {
                return Err(Error::Refused(format!(
                    "{} is in maintenance, where Drover leaves it alone",
                    request.node
                )));
            }
            vec![request.node]
        } else {
            let pool = fleet
                .governing_spec()
                .and_then(|spec| spec.pools.iter().position(|it| it.name == request.pool));
            let pool = pool.ok_or_else(|| {
                Error::Refused(format!("the spec has no pool named {:?}", request.pool))
            })?;
            let members = fleet.nodes.iter().filter(|(_, node)| node.goal.pool == Some(pool));
            let present = members
                .filter(|(_, node)| !node.goal.maintenance && node.record.state.skip.is_none());
            present.map(|(name, _)| name.clone()).collect()
        };
        let (mut batch, last_event) = (Batch::default(), fleet.last_event());
        for name in &names {
            let node = fleet.node(name)?;
            let policy =
                policy_of(fleet.governing_spec().map(|spec| &**spec), node.goal.pool).drain;
            let pods = fleet.cluster.iter().flat_map(|cache| cache.pods(name));
            if let Some(blocker) = pods
                .filter(|pod| pod.is_evicted_by_drain())
                .find_map(|pod| pod.blocks_drain(&policy))
            {
                return Err(Error::Refused(format!(
                    "{name} cannot be drained, so nothing is rebooted: {blocker}"
                )));
            }
            let mut record = node.record.clone();
            (record.state.reboot_due, record.state.skip, record.state.setback) = (true, None, None);
            batch.nodes.push((name.clone(), Some(record)));
            batch.note(actor, name, "is to be rebooted");
        }
        fleet.commit(batch).await?;
        Ok(v1::RebootResponse { nodes: names, last_event })
    }
}

/// Returns whether there was one that had not got past its drain.
fn call_off_reboot(state: &mut NodeState, actor: &str) -> bool {
    let in_time = state.reboot_due
        && state.stage().is_none_or(|stage| matches!(stage, Stage::Draining | Stage::Baseline));
    if in_time {
        let why = format!("{actor} called its reboot off");
        state.setback = Some(Setback {
            config: state.have.config,
            at: now(),
            why,
            attempts: 0,
            retry_at: Some(now()),
        });
        state.reboot_due = false;
    }
    in_time
}
