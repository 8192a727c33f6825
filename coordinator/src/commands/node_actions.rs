//! The plans of `node reboot`, `release`, `remove --reset`, `drain` and `upgrade-agent`.

use std::collections::HashMap;
use std::time::Duration;

use drover_engine::operation::Switch;
use drover_engine::planner::Management;
use drover_proto::v1::node_action::Action;
use drover_proto::v1::{self};
use drover_spec::{Disruption, NodeConfig, Placement};

use super::machines;
use super::operations::{nodes_to_reboot, reset};
use super::plan::aims::Aim;
use super::plan::rows::{self, Departures};
use super::plan::{CHECK_PATIENCE, forecast};
use crate::error::Error;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::state::goal::policy_of;
use crate::state::reach::beyond;
use crate::state::session::Answer;
use crate::term::Coordinator;
use crate::term::view::VIEW_PATIENCE;
use crate::trust::caller::Caller;

/// A plan, and for each of its nodes the pods that it evicts.
type Draft = (v1::Plan, Vec<rows::Pods>);

impl Coordinator {
    pub async fn plan_node_action(
        &self,
        caller: &Caller,
        request: v1::NodeAction,
    ) -> Result<v1::Plan, Error> {
        let unknown = || Error::Invalid("the coordinator does not know this action".into());
        let action = request.action.ok_or_else(unknown)?;
        let mut answers = HashMap::new();
        match (&action, caller.pools()) {
            (Action::Power(_), Some(pools)) => return Err(beyond(pools, "it switches a machine")),
            (Action::Release(_) | Action::Reset(_) | Action::Destroy(_), Some(pools)) => {
                return Err(beyond(pools, "it changes a pool's membership"));
            }
            (Action::UpgradeAgents(_), Some(pools)) => {
                return Err(beyond(pools, "it upgrades Drover"));
            }
            (Action::UpgradeAgents(_), None) => drop(self.site.agents.current().await?),
            (Action::Release(name), None) => {
                answers.extend(self.check_release(name).await.map(|it| (name.clone(), it)))
            }
            (Action::Reset(_) | Action::Destroy(_) | Action::Power(_), None) => {
                self.await_view(VIEW_PATIENCE).await
            }
            (Action::Reboot(_) | Action::Drain(_), _) => {}
        }
        let fleet = self.fleet.lock().await;
        let (mut plan, evictions) = match action {
            Action::Reboot(request) => {
                of_reboot(&fleet, &nodes_to_reboot(&fleet, caller, request)?)
            }
            Action::Release(name) => of_release(&fleet, &name, &answers)?,
            Action::Reset(name) => of_reset(&fleet, &name)?,
            Action::UpgradeAgents(asked) => of_agents(&fleet, &asked.names)?,
            Action::Destroy(name) => {
                machines::destroy(&fleet, &mut Batch::default(), &name)?;
                let step = format!(
                    "destroy {name} with its disks, and delete its Node; its pool then makes up for it"
                );
                with_step(&fleet, &name, fleet.nodes().contains_key(&name), step)
            }
            Action::Power(request) => {
                machines::power(&fleet, &request)?;
                let name = &request.node;
                let is_live = fleet
                    .nodes()
                    .get(name)
                    .and_then(|it| it.seen().node())
                    .is_some_and(|it| it.ready);
                let step = match machines::switch_named(&request.switch)? {
                    Switch::On => format!("switch {name} on"),
                    Switch::Cycle => format!("cut the power of {name}, and switch it on again"),
                    Switch::Off if is_live => format!("cut the power of {name}"),
                    Switch::Off => format!(
                        "cut the power of {name}, and mark its Node as out of service, which deletes its pods"
                    ),
                };
                with_step(&fleet, name, is_live && request.switch != "on", step)
            }
            Action::Drain(name) => {
                fleet.node_for(caller, &name)?;
                drained(
                    &fleet,
                    &[name],
                    Disruption::Drain,
                    "it stays empty until `drover node resume`",
                )
            }
        };
        plan.cluster = fleet.cluster_name().unwrap_or_default().into();
        plan.has_changes = true;
        plan.warnings.extend(fleet.outage());
        for name in plan.nodes.iter().map(|it| &it.name) {
            plan.offline.extend((!fleet.nodes()[name].is_connected()).then(|| name.clone()));
        }
        drop(fleet);
        Ok(forecast::complete(self.kubernetes.get().map(|it| &**it), plan, &evictions).await)
    }

    async fn check_release(&self, name: &str) -> Option<Answer> {
        let empty = NodeConfig::default();
        let mut fleet = self.fleet.lock().await;
        let session = fleet.session_mut(name)?;
        let mut answer = session.check(empty.digest(), &empty, Duration::ZERO);
        drop(fleet);
        drop(
            tokio::time::timeout(CHECK_PATIENCE, answer.wait_for(Option::is_some)).await.map(drop),
        );
        Some(answer)
    }
}

fn drained(fleet: &Fleet, names: &[String], class: Disruption, why: &str) -> Draft {
    let mut plan = v1::Plan::default();
    let mut evictions = Vec::new();
    for name in names {
        let node = &fleet.nodes()[name];
        let policy = policy_of(fleet.governing_spec().map(|it| &**it), node.goal().pool).drain;
        let pods = fleet.cluster().map(|it| it.pods(name)).unwrap_or_default();
        let departures = Departures::of(&pods, &policy);
        let blockers = departures.evicted.iter().filter_map(|it| it.blocks_drain(&policy));
        plan.nodes.push(v1::NodePlan {
            name: name.clone(),
            pool: fleet.pool_of(node).map(|it| it.name.clone()).unwrap_or_default(),
            disruption: class.to_string(),
            reasons: vec![why.into()],
            blockers: blockers.collect(),
            ..departures.describe()
        });
        evictions.push(departures.evicted);
    }
    (plan, evictions)
}

fn with_step(fleet: &Fleet, name: &str, drains: bool, step: String) -> Draft {
    let names = Vec::from_iter(drains.then(|| name.into()));
    let (plan, evictions) = drained(fleet, &names, Disruption::Drain, "its machine goes down");
    (v1::Plan { steps: vec![step], ..plan }, evictions)
}

fn of_reboot(fleet: &Fleet, names: &[String]) -> Draft {
    let (mut plan, evictions) =
        drained(fleet, names, Disruption::Reboot, "an operator asks for it");
    let Some(pool) = names.first().and_then(|it| fleet.pool_of(&fleet.nodes()[it])) else {
        return (plan, evictions);
    };
    let is_member = |it: &&_| fleet.pool_of(it).is_some_and(|it| it.name == pool.name);
    let size = fleet.nodes().values().filter(is_member).count();
    let opening = pool.rollout.closed_until(jiff::Timestamp::now());
    plan.pools.push(v1::PoolPlan {
        name: pool.name.clone(),
        max_unavailable: pool.budget(size).try_into().unwrap_or(u32::MAX),
        closed_until: opening.map(|it| it.to_string()).unwrap_or_default(),
        gates: pool.rollout.gates.iter().map(ToString::to_string).collect(),
        ..Default::default()
    });
    if let Some(spec) = fleet.governing_spec() {
        let members: Vec<_> = fleet.nodes().values().filter_map(|it| fleet.pool_of(it)).collect();
        plan.warnings.extend(rows::outage_with(spec, &members, pool, &names[0]));
    }
    (plan, evictions)
}

fn of_agents(fleet: &Fleet, names: &[String]) -> Result<Draft, Error> {
    let mut plan = v1::Plan::default();
    for name in names {
        let node = fleet.node(name)?;
        let (old, new) =
            (Some(node.record().facts.agent_version.clone()), Some(crate::VERSION.into()));
        plan.nodes.push(v1::NodePlan {
            name: name.clone(),
            pool: fleet.pool_of(node).map(|it| it.name.clone()).unwrap_or_default(),
            disruption: Disruption::Live.to_string(),
            canary: plan.nodes.is_empty(),
            changes: vec![v1::Change { setting: "agent".into(), old, new, ..Default::default() }],
            reasons: vec!["only the agent is restarted, and a new one that does not connect gives way to the old".into()],
            checked: node.is_connected(),
            problems: Vec::from_iter((node.is_connected() && !node.has_current_agent()).then(|| {
                "its agent is too old to replace itself; upgrade it with apt or dnf".into()
            })),
            ..Default::default()
        });
    }
    Ok((plan, vec![Vec::new(); names.len()]))
}

fn of_release(
    fleet: &Fleet,
    name: &str,
    answers: &HashMap<String, Answer>,
) -> Result<Draft, Error> {
    let node = fleet.node(name)?;
    let aim = Aim {
        name: name.into(),
        at: node.goal().pool.map(|pool| Placement { pool, listed: None }),
        want: Management::Released.want(None, None),
        have: node.record().state.have.config,
        may_choose: false,
        adopted: false,
        keeps: None,
    };
    let pools = fleet.governing_spec().map_or(&[][..], |it| &it.pools);
    let row = rows::row(fleet, &aim, node, pools, answers);
    let (nodes, evictions) = row.into_iter().map(|it| (it.node, it.evictions)).unzip();
    let steps =
        vec![format!("{name} stays enrolled, and unmanaged until an applied spec lists it")];
    Ok((v1::Plan { nodes, steps, ..Default::default() }, evictions))
}

fn of_reset(fleet: &Fleet, name: &str) -> Result<Draft, Error> {
    let is_under_way = fleet
        .operations()
        .open()
        .any(|it| matches!(&it.work, drover_engine::operation::Work::Reset(it) if it.node == name));
    let is_control_plane = fleet.is_control_plane(fleet.node(name)?);
    if !is_under_way {
        reset(fleet, name)?;
    }
    let (mut plan, evictions) =
        drained(fleet, &[name.into()], Disruption::Drain, "it leaves the cluster");
    if is_control_plane && !fleet.lacks_etcd(fleet.node(name)?) {
        plan.steps.push(format!(
            "take {name} out of etcd, and delete its copy of the data and its snapshots"
        ));
        plan.steps.extend(
            fleet
                .etcd_has_moved()
                .then(|| "restart the API servers, one at a time, without its address".into()),
        );
    }
    plan.steps.push(format!("run `kubeadm reset` on {name}"));
    plan.steps.push("delete its Node, and revoke its agent".into());
    Ok((plan, evictions))
}
