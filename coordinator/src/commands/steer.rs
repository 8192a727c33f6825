//! An operator's commands that are not an apply.

use drover_engine::operation::{self, Operation, Work};
use drover_engine::planner::{Cordon, RolloutState, Skip};
use drover_proto::phase::RolloutPhase;
use drover_proto::v1::steer_request::Action;
use drover_proto::{now, v1};
use drover_spec::text::count;

use super::operations::may_steer;
use crate::error::Error;
use crate::executor::sync;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::term::Coordinator;
use crate::trust::caller::Caller;

impl Coordinator {
    pub async fn steer(&self, caller: &Caller, request: v1::SteerRequest) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let mut batch = Batch::default();
        let actor = &caller.name;
        let mut rollout = fleet.rollout().clone();
        if rollout.is_open() && request.action() != Action::Skip {
            fleet.check_rollout_for(caller)?;
        }
        let revision = rollout.revision;
        let called_off = format!("{actor} called its reboot off");
        let steered = steer_operations(&fleet, caller, &mut batch, request.action());
        if request.action() == Action::Abort {
            let theirs = fleet.operations().open().filter(|it| may_steer(&fleet, caller, it));
            for reboot in theirs.filter(|it| matches!(it.work, Work::Reboot(_))) {
                let outcome = operation::Outcome::CalledOff(format!("{actor} called it off"));
                batch.operations.push((reboot.id, Some(reboot.ended(outcome, now()))));
            }
            for (name, node) in
                fleet.nodes().iter().filter(|it| fleet.node_for(caller, it.0).is_ok())
            {
                let mut record = node.record().clone();
                batch.nodes.extend(
                    record
                        .state
                        .call_off_reboot(&called_off, now())
                        .then(|| (name.clone(), Some(record))),
                );
            }
        }
        let mut message = match request.action() {
            Action::Unspecified => {
                return Err(Error::Invalid("the coordinator does not know this action".into()));
            }
            Action::Skip => {
                let node = fleet.node_for(caller, &request.node)?;
                let is_up = node.is_connected() && node.seen().health().is_available();
                let mut record = node.record().clone();
                record.state.call_off_reboot(&called_off, now());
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
                format!("called off {}", count(batch.nodes.len(), "reboot"))
            }
            Action::Pause if steered > 0 && (!rollout.is_open() || rollout.is_paused()) => {
                format!(
                    "paused {}; a step that cannot be undone will finish",
                    count(steered, "operation")
                )
            }
            Action::Resume if steered > 0 && !rollout.is_paused() => {
                format!("resumed {}", count(steered, "operation"))
            }
            Action::Pause
                if !rollout.is_open() && fleet.operations().open().any(|it| it.paused) =>
            {
                return Ok("the operations are paused already".into());
            }
            _ if !rollout.is_open() => {
                let last = if revision == 0 {
                    String::new()
                } else {
                    format!("; revision {revision} is {}", RolloutPhase::of(&rollout).as_str())
                };
                return Err(Error::Refused(format!("no rollout is under way{last}")));
            }
            Action::Pause
                if rollout.is_paused()
                    && (rollout.confined_to.is_none() || caller.pools().is_some()) =>
            {
                return Ok(format!("revision {revision} is paused already"));
            }
            Action::Resume if !rollout.is_paused() => {
                return Ok(format!("revision {revision} is running already"));
            }
            Action::Pause => {
                rollout.confined_to = caller.pools().cloned();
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
                rollout.confined_to = caller.pools().cloned();
                rollout.state = RolloutState::Aborted;
                format!("aborted revision {revision}; nodes stay as they are")
            }
        };
        batch.rollout = Some(rollout).filter(|rollout| *rollout != *fleet.rollout());
        if batch.rollout.is_some() && steered > 0 {
            message += &format!("; the same goes for {}", count(steered, "operation"));
        }
        batch.note(actor, "", &message);
        fleet.commit(batch).await?;
        Ok(message)
    }

    pub async fn remove_node(&self, actor: &str, name: &str) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let mut batch = Batch::default();
        if let Some(work) = fleet.operations().open().find(|it| it.work.machine() == Some(name)) {
            return Err(Error::Refused(format!(
                "{} is under way; see `drover operations`",
                work.title()
            )));
        }
        fleet.disown_machine(name, &mut batch);
        if fleet.made().contains_key(name) && !fleet.nodes().contains_key(name) {
            let message = format!("forgot the machine {name}; it is yours to delete");
            fleet.forget_secrets_of(name, &mut batch);
            batch.made.push((name.into(), None));
            batch.note(actor, "", &message);
            fleet.commit(batch).await?;
            return Ok(message);
        }
        let is_approved = fleet
            .machines()
            .get(name)
            .is_some_and(|it| it.approved.is_some() || it.install_until.is_some());
        if is_approved && !fleet.nodes().contains_key(name) {
            let message = format!("took back the approval of {name}, which had not enrolled");
            batch.note(actor, "", &message);
            fleet.commit(batch).await?;
            return Ok(message);
        }
        let node = fleet.node(name)?;
        let cordoned = node.record().state.cordon || node.seen().cordon() == Cordon::Ours;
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
}

/// Pauses or resumes the operations that a person may be waiting for. Returns how many that changes.
fn steer_operations(fleet: &Fleet, caller: &Caller, batch: &mut Batch, action: Action) -> usize {
    let before = batch.operations.len();
    let awaited = fleet.operations().open().filter(|it| !it.work.is_routine());
    for operation in awaited.filter(|it| may_steer(fleet, caller, it)) {
        let next = match action {
            Action::Pause if !operation.paused => Operation { paused: true, ..operation.clone() },
            Action::Resume if operation.paused || operation.is_resting() => {
                operation.resumed(fleet.rollout().revision, now())
            }
            _ => continue,
        };
        fleet.update_operation(batch, next);
    }
    batch.operations.len() - before
}
