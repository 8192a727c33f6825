//! An operator's commands that start an operation or call one off. Each refuses at once what cannot work.

use std::time::Duration;

use drover_engine::operation::{
    Operation, Outcome, Reboot, Rebuild, Release, Reset, Restore, Snapshot, State, UpgradeAgents,
    Verify, Work,
};
use drover_engine::planner::Management;
use drover_proto::v1::operation_request::Work as Asked;
use drover_proto::{now, v1};
use drover_spec::names::check_object_name;

use super::machines;
use crate::error::Error;
use crate::kubernetes::CONTROL_PLANE_LABEL;
use crate::state::batch::Batch;
use crate::state::goal::policy_of;
use crate::state::lock::Writing;
use crate::state::reach::beyond;
use crate::state::{Fleet, provision};
use crate::term::Coordinator;
use crate::term::snapshots::{SCHEDULED, named};
use crate::term::view::VIEW_PATIENCE;
use crate::trust::caller::Caller;

impl Coordinator {
    /// Asking for what is under way already gets that operation, and lets it go on at once.
    pub async fn start_operation(
        &self,
        actor: &str,
        request: v1::OperationRequest,
    ) -> Result<v1::OperationStarted, Error> {
        let unknown = || Error::Invalid("the coordinator does not know this operation".into());
        let mut asked = request.work.ok_or_else(unknown)?;
        if matches!(asked, Asked::Reset(_) | Asked::Destroy(_)) {
            self.await_view(VIEW_PATIENCE).await;
        }
        if asked == Asked::Verify(String::new()) {
            let newest = self.list_snapshots().await?.snapshots.pop();
            let none = || Error::Refused("there is no snapshot; see `drover etcd list`".into());
            asked = Asked::Verify(newest.ok_or_else(none)?.name);
        }
        let mut fleet = self.fleet.lock().await;
        let mut batch = Batch::default();
        let same = fleet.operations().open().find(|it| is_same(&it.work, &asked));
        let id = if let Some(same) = same {
            fleet.update_operation(&mut batch, same.resumed(fleet.rollout().revision, now()));
            same.id
        } else {
            let work = match asked {
                Asked::Reset(node) => reset(&fleet, &node)?,
                Asked::Release(node) => release(&fleet, &mut batch, actor, &node)?,
                Asked::Destroy(name) => machines::destroy(&fleet, &mut batch, &name)?,
                Asked::Power(request) => machines::power(&fleet, &request)?,
                Asked::Snapshot(name) => snapshot(&fleet, name)?,
                Asked::Restore(name) => restore(&fleet, &name)?,
                Asked::Rebuild(name) => rebuild(&fleet, &name)?,
                Asked::Verify(name) => verify(&fleet, name)?,
                Asked::UpgradeAgents(v1::NodeNames { names }) => {
                    names.iter().try_for_each(|it| fleet.node(it).map(drop))?;
                    refuse_beside(&fleet, |it| matches!(it, Work::UpgradeAgents(_)))?;
                    Work::UpgradeAgents(UpgradeAgents::new(names))
                }
            };
            fleet.start_operation(&mut batch, actor, work)
        };
        let last_event = fleet.last_event();
        fleet.commit(batch).await?;
        Ok(v1::OperationStarted { id, last_event })
    }

    /// Starts it, and answers with how it ends. It goes on if the caller or this coordinator goes away.
    pub async fn run_operation(
        &self,
        mut fleet: Writing<'_>,
        mut batch: Batch,
        actor: &str,
        work: Work,
    ) -> Result<String, Error> {
        refuse_beside(&fleet, |it| it.kind() == work.kind() && it.subject() == work.subject())?;
        let id = fleet.start_operation(&mut batch, actor, work);
        fleet.commit(batch).await?;
        drop(fleet);
        let has_ended = |fleet: &Fleet| fleet.operations().get(id).is_none_or(|it| !it.is_open());
        self.until(Duration::MAX, |fleet| has_ended(fleet) || !self.is_leading()).await;
        match self.fleet.read().await.operations().get(id).map(|it| it.state.clone()) {
            Some(State::Ended(Outcome::Done(message))) => Ok(message),
            Some(State::Ended(Outcome::Failed(why) | Outcome::CalledOff(why))) => {
                Err(Error::Refused(why))
            }
            _ => Err(Error::Refused(format!(
                "another coordinator goes on with it; run `drover operation wait {id}`"
            ))),
        }
    }

    pub async fn cancel_operation(&self, caller: &Caller, id: u64) -> Result<String, Error> {
        let actor = &caller.name;
        let mut fleet = self.fleet.lock().await;
        let mut operation = fleet.operations().get(id).cloned().ok_or_else(|| {
            Error::Refused(format!("there is no operation {id}; see `drover operations`"))
        })?;
        let title = operation.title();
        if let Some(pools) = caller.pools().filter(|_| !may_steer(&fleet, caller, &operation)) {
            return Err(beyond(pools, &format!("{title} is no reboot of their workers")));
        }
        if !operation.is_open() {
            return Err(Error::Refused(format!("{title} has ended already")));
        }
        if !operation.can_be_called_off() {
            let mut why = format!(
                "{title} is in a step that cannot be undone; follow it with `drover operation wait {id}`"
            );
            if let Some(node) = operation.work.node().filter(|_| operation.is_resting()) {
                why += &format!(
                    ", or see that etcd has no member on {node} and give it up with `drover node remove {node}`"
                );
            }
            return Err(Error::Refused(why));
        }
        let mut batch = Batch::default();
        let mut message = format!("called off {title}");
        match &operation.work {
            Work::Join(join) => {
                // Or the same join would be due again at once.
                fleet.edit_record(&mut batch, &join.node, |it| it.management = Management::Waiting);
                message += "; the node is left as it is until an apply lists it";
            }
            Work::Restore(restore) if restore.has_stopped => {
                message += "; the control planes may stay stopped until you restore again";
            }
            Work::Cluster(_) => {
                // The mark by which it is not started again at once.
                operation.paused = true;
                message +=
                    "; if it is still due, it starts again in an hour or with the next revision";
            }
            Work::Make(_) => message += "; the machine is destroyed",
            Work::Destroy(_) => message += "; the machine stays, and may be switched off",
            Work::Reset(_) if operation.is_resting() => {
                message += "; the node may be half erased, so reset it again before you rely on it";
            }
            _ => {}
        }
        let outcome = Outcome::CalledOff(format!("{actor} called it off"));
        fleet.update_operation(&mut batch, operation.ended(outcome, now()));
        batch.note(actor, "", &message);
        fleet.commit(batch).await?;
        Ok(message)
    }

    pub async fn reboot_nodes(
        &self,
        caller: &Caller,
        request: v1::RebootRequest,
    ) -> Result<v1::RebootResponse, Error> {
        let mut fleet = self.fleet.lock().await;
        let actor = &caller.name;
        let names = nodes_to_reboot(&fleet, caller, request)?;
        let mut batch = Batch::default();
        let last_event = fleet.last_event();
        let work = Work::Reboot(Reboot { nodes: names.clone() });
        let same = fleet.operations().open().find(|it| it.work == work);
        if let Some(same) = same.map(|it| it.resumed(fleet.rollout().revision, now())) {
            let operation = same.id;
            fleet.update_operation(&mut batch, same);
            fleet.commit(batch).await?;
            return Ok(v1::RebootResponse { nodes: names, last_event, operation });
        }
        for name in &names {
            require_drainable(&fleet, name, "so nothing is rebooted")?;
            let mut record = fleet.node(name)?.record().clone();
            record.state.reboot_due = true;
            record.state.skip = None;
            record.state.setback = None;
            batch.nodes.push((name.clone(), Some(record)));
            batch.note(actor, name, "is to be rebooted");
        }
        let operation = fleet.start_operation(&mut batch, actor, work);
        fleet.commit(batch).await?;
        Ok(v1::RebootResponse { nodes: names, last_event, operation })
    }
}

pub(super) fn may_steer(fleet: &Fleet, caller: &Caller, operation: &Operation) -> bool {
    caller.pools().is_none_or(|pools| {
        matches!(&operation.work, Work::Reboot(it) if it.nodes.iter().all(|it| fleet.is_within(it, pools)))
    })
}

pub(super) fn require_drainable(fleet: &Fleet, name: &str, otherwise: &str) -> Result<(), Error> {
    let pool = fleet.node(name)?.goal().pool;
    let policy = policy_of(fleet.governing_spec().map(|spec| &**spec), pool).drain;
    let blocker = match fleet.cluster() {
        None => Some("the coordinator has no Kubernetes access".into()),
        Some(cache) => (cache.pods(name).iter().filter(|pod| pod.is_evicted_by_drain()))
            .find_map(|pod| pod.blocks_drain(&policy)),
    };
    blocker.map_or(Ok(()), |why| {
        Err(Error::Refused(format!("{name} cannot be drained, {otherwise}: {why}")))
    })
}

fn is_same(work: &Work, asked: &Asked) -> bool {
    match (work, asked) {
        (Work::Reset(it), Asked::Reset(node)) => it.node == *node,
        (Work::Release(it), Asked::Release(node)) => it.node == *node,
        (Work::Destroy(it), Asked::Destroy(name)) => it.name == *name,
        (Work::Snapshot(it), Asked::Snapshot(name)) => it.name == *name,
        (Work::Restore(it), Asked::Restore(name)) => it.name == *name,
        (Work::UpgradeAgents(it), Asked::UpgradeAgents(asked)) => it.nodes == asked.names,
        (Work::Rebuild(it), Asked::Rebuild(name)) => it.name == *name,
        (Work::Verify(it), Asked::Verify(name)) => it.name == *name,
        _ => false,
    }
}

fn refuse_beside(fleet: &Fleet, is_rival: impl Fn(&Work) -> bool) -> Result<(), Error> {
    match fleet.operations().open().find(|it| is_rival(&it.work)).map(Operation::title) {
        Some(rival) => {
            Err(Error::Refused(format!("{rival} is under way; see `drover operations`")))
        }
        None => Ok(()),
    }
}

pub(super) fn reset(fleet: &Fleet, name: &str) -> Result<Work, Error> {
    let node = fleet.node(name)?;
    fleet.spare_coordinator(name)?;
    let (_, section) = fleet.require_section()?;
    let refuse = |why: &str| Err(Error::Refused(format!("{name} is not reset: {why}")));
    if section.prevents_deletion {
        return refuse("`deletionPolicy` is `prevent`");
    }
    if node.is_connected() && !node.has_current_agent() {
        return refuse("its agent is too old to delete the cluster's Secrets; upgrade it");
    }
    if fleet.config(node.record().state.have.config).kubernetes.is_none() {
        return refuse("it has no `kubernetes` settings, so Drover does not know that it may go");
    }
    let Some(cache) = fleet.cluster() else { return refuse("the cluster is not in view") };
    if let Some(outage) = cache.outage() {
        return refuse(&outage);
    }
    let is_control_plane = fleet.is_control_plane(node)
        || cache.node(name).is_some_and(|it| it.labels.contains_key(CONTROL_PLANE_LABEL));
    if is_control_plane && fleet.working_control_planes().iter().all(|it| it == name) {
        return refuse("it is the last working control plane");
    }
    if fleet.working_api_servers() == [name] || fleet.working_members() == [name] {
        return refuse("no other working node has its roles");
    }
    refuse_beside(fleet, |it| matches!(it, Work::Release(it) if it.node == name))?;
    Ok(Work::Reset(Reset::new(name, is_control_plane)))
}

fn release(fleet: &Fleet, batch: &mut Batch, actor: &str, name: &str) -> Result<Work, Error> {
    let node = fleet.node(name)?;
    refuse_beside(fleet, |it| matches!(it, Work::Reset(it) if it.node == name))?;
    if node.goal().maintenance {
        return Err(Error::Refused(format!(
            "{name} is in maintenance, where Drover leaves it alone; take it off that list or resume it first"
        )));
    }
    fleet.edit_record(batch, name, |record| {
        record.management = Management::Released;
        record.state.skip = None;
        record.state.setback = None;
    });
    batch.note(actor, name, "is to give up Drover's settings");
    Ok(Work::Release(Release { node: name.into(), before: node.record().management }))
}

fn snapshot(fleet: &Fleet, name: String) -> Result<Work, Error> {
    let name = if name.is_empty() { named("manual") } else { name };
    check_object_name(&name).map_err(|error| Error::Invalid(error.to_string()))?;
    fleet.require_section()?;
    if name.starts_with(SCHEDULED) {
        return Err(Error::Refused(format!("the name {name} is taken; choose another")));
    }
    if fleet.working_control_planes().is_empty() {
        return Err(Error::Refused("no control plane is connected".into()));
    }
    Ok(Work::Snapshot(Snapshot::new(&name, None)))
}

fn verify(fleet: &Fleet, name: String) -> Result<Work, Error> {
    check_object_name(&name).map_err(|error| Error::Invalid(error.to_string()))?;
    fleet.require_section()?;
    if fleet.working_control_planes().is_empty() {
        return Err(Error::Refused("no control plane is connected".into()));
    }
    Ok(Work::Verify(Verify { name }))
}

fn check_can_go_back(fleet: &Fleet, name: &str) -> Result<(), Error> {
    check_object_name(name).map_err(|error| Error::Invalid(error.to_string()))?;
    fleet.require_section()?;
    refuse_beside(fleet, |it| matches!(it, Work::Restore(_) | Work::Rebuild(_)))?;
    // One that is left out would go on with the old data.
    match fleet.control_planes().find(|(_, node)| !node.is_connected()) {
        Some((node, _)) => Err(Error::Refused(format!(
            "{node} is offline; bring it back, or `drover node remove` it and keep it off"
        ))),
        None => Ok(()),
    }
}

fn restore(fleet: &Fleet, name: &str) -> Result<Work, Error> {
    check_can_go_back(fleet, name)?;
    Ok(Work::Restore(Restore::new(name)))
}

fn rebuild(fleet: &Fleet, name: &str) -> Result<Work, Error> {
    check_can_go_back(fleet, name)?;
    match (fleet.working_api_servers().first(), fleet.working_members().first()) {
        (Some(node), Some(_)) => {
            return Err(Error::Refused(format!(
                "{node} is still a control plane; use `drover etcd restore`"
            )));
        }
        (Some(node), None) | (None, Some(node)) => {
            return Err(Error::Refused(format!(
                "{node} is still in the cluster; take a last snapshot if etcd works, see that the bucket or a new control plane has it, `drover node remove` {node}, and keep it off"
            )));
        }
        (None, None) => {}
    }
    let spec = fleet.governing_spec().map(|it| &**it);
    let mut blank = fleet
        .control_planes()
        .filter(|(_, node)| provision::due(spec, node).is_some_and(crate::state::due::is_control));
    let (node, _) = blank.next().ok_or_else(|| {
        Error::Refused(
            "no blank control plane has its settings; remove the lost ones, enroll new ones, and see `drover nodes`".into(),
        )
    })?;
    Ok(Work::Rebuild(Rebuild::new(name, node)))
}

pub(super) fn nodes_to_reboot(
    fleet: &Fleet,
    caller: &Caller,
    request: v1::RebootRequest,
) -> Result<Vec<String>, Error> {
    let names = named_for_reboot(fleet, request)?;
    names.iter().try_for_each(|name| fleet.node_for(caller, name).map(drop))?;
    if fleet.cluster().is_none() {
        return Err(Error::Refused(
            "a reboot needs a drain, and the coordinator has no Kubernetes access".into(),
        ));
    }
    Ok(names)
}

fn named_for_reboot(fleet: &Fleet, request: v1::RebootRequest) -> Result<Vec<String>, Error> {
    if request.pool.is_empty() {
        if fleet.node(&request.node)?.goal().maintenance {
            return Err(Error::Refused(format!(
                "{} is in maintenance, where Drover leaves it alone",
                request.node
            )));
        }
        return Ok(vec![request.node]);
    }
    let mut pools = fleet.governing_spec().into_iter().flat_map(|spec| &spec.pools);
    let pool = pools
        .position(|it| it.name == request.pool)
        .ok_or_else(|| Error::Refused(format!("the spec has no pool named {:?}", request.pool)))?;
    let members = fleet.nodes().iter().filter(|(_, node)| node.goal().pool == Some(pool));
    let present =
        members.filter(|(_, node)| !node.goal().maintenance && node.record().state.skip.is_none());
    Ok(present.map(|(name, _)| name.clone()).collect())
}
