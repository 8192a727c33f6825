//! What a plan says about the machines of pools, and what its apply stores for them.

use std::collections::BTreeMap;

use drover_drivers::protocol::Action;
use drover_engine::machines::supply::{Pool, obstacle_to_replacing};
use drover_engine::planner::World;
use drover_proto::text::{error_chain, some_of};
use drover_proto::v1;
use drover_spec::Cluster;
use drover_spec::text::count;

use super::intent::Intent;
use super::rows::Departures;
use crate::drivers::Ending;
use crate::kubernetes::permissions::PROVISION;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::state::goal::policy_of;
use crate::state::records::Shape;
use crate::term::Coordinator;

/// What the drivers and the cluster have said of a spec.
#[derive(Default)]
pub struct Checked {
    refusals: Vec<String>,
    /// By pool.
    capacities: BTreeMap<String, BTreeMap<String, String>>,
    /// A planner's plan runs no driver.
    is_whole: bool,
}

impl Coordinator {
    /// Of the pools whose `machines` change.
    pub(super) async fn check_machines(&self, spec: &Cluster, may_run_drivers: bool) -> Checked {
        let mut checked = Checked { is_whole: may_run_drivers, ..Checked::default() };
        let fleet = self.fleet.read().await;
        let is_new = |pool: &&drover_spec::Pool| {
            fleet.supplied_pools().all(|it| it.name != pool.name || it.machines != pool.machines)
        };
        let changed: Vec<_> = spec
            .pools
            .iter()
            .filter(is_new)
            .filter_map(|it| Some((&it.name, it.machines.as_ref()?)))
            .collect();
        let unset = spec
            .secrets_of_drivers()
            .into_iter()
            .map(|it| self.vault.open_newest(fleet.secrets(), it));
        checked.refusals.extend(unset.filter_map(Result::err).map(|it| it.to_string()));
        drop(fleet);
        let may_run_drivers = may_run_drivers && checked.refusals.is_empty();
        for (pool, machines) in &changed {
            let answer = match may_run_drivers {
                true => self.ask_driver_of_pool(pool, machines, Action::Check).await,
                false => {
                    self.drivers.require(&machines.recipe.driver).map(|()| Ending::Unsupported)
                }
            };
            match answer {
                Ok(Ending::Done(reply)) => {
                    checked.capacities.extend(reply.capacity.map(|it| ((*pool).clone(), it)))
                }
                Ok(Ending::Unsupported) => {}
                Ok(Ending::Failed { why, .. }) => {
                    checked.refusals.push(format!("pool {pool}: {why}"))
                }
                Err(error) => {
                    checked.refusals.push(format!("pool {pool}: {}", error_chain(&error)))
                }
            }
        }
        if !changed.is_empty() {
            checked
                .refusals
                .extend(self.site.agents.current().await.err().map(|it| error_chain(&it)));
            if let Some(kubernetes) = self.kubernetes.get()
                && let Ok(lacks) = kubernetes.lacks(&PROVISION).await
                && !lacks.is_empty()
            {
                checked.refusals.push(format!(
                    "for `machines`, the coordinator must be allowed to {}; run `kubectl apply -f /usr/share/drover/kubernetes/{}`",
                    some_of(&lacks, 3),
                    PROVISION.file
                ));
            }
        }
        checked
    }
}

pub fn describe(fleet: &Fleet, intent: &Intent, checked: &Checked, plan: &mut v1::Plan) {
    let Intent::Spec { cluster, only, .. } = intent else { return };
    plan.refusals.extend_from_slice(&checked.refusals);
    let before = |name: &str| fleet.supplied_pools().find(|it| it.name == name);
    let needs_the_api = cluster.pools.iter().any(|it| it.machines.is_some() || it.repair.is_some());
    if needs_the_api && fleet.cluster().is_none() && cluster.kubernetes.is_none() {
        plan.refusals.push("`machines` and `repair` need Kubernetes access; start the coordinator with --kubeconfig".into());
    }
    for pool in fleet
        .supplied_pools()
        .filter(|it| cluster.pool(&it.name).is_none_or(|it| it.machines.is_none()))
    {
        plan.warnings.push(format!(
            "pool {} keeps the machines that Drover made, and is no longer scaled",
            pool.name
        ));
    }
    if cluster.pools.iter().all(|it| it.machines.is_none()) {
        return;
    }
    fleet.with_pools(Some(cluster), |world, _, pools| {
        for (pool, written) in pools.iter().filter_map(|it| Some((it, cluster.pool(it.name)?))) {
            let (name, machines) = (pool.name, pool.machines);
            let is_same = before(name).is_some_and(|it| {
                it.machines == written.machines && it.size == pool.size && it.servers().eq(written.servers())
            });
            if only.as_ref().is_some_and(|it| !it.contains(name)) {
                plan.refusals.extend((!is_same).then(|| {
                    format!("the machines of pool {name} cannot be left for later; add it with --pool")
                }));
            } else if !is_same || fleet.cluster_record().waiting_pools.contains(name) {
                plan.supplied_pools.push(name.into());
                let target = pool.target();
                describe_scaling(fleet, world, pool, if pool.has_new_bounds() { target } else { target.max(pool.count()) }, plan);
                describe_replacement(world, pool, plan);
                let is_known = !machines.capacity.is_empty() || fleet.shape_of(written).is_some() || checked.capacities.contains_key(name);
                if machines.max.is_some() && target == 0 && !is_known && checked.is_whole {
                    plan.refusals.push(format!(
                        "pool {name} would start with no node, and the autoscaler could not tell what one offers; \
                         give it `machines.capacity`, or a `min` or `size` of at least 1"
                    ));
                }
                let spares: Vec<_> = pool.spares.iter().filter(|it| !plan.makes.iter().any(|name| name == *it)).collect();
                plan.warnings.extend((!spares.is_empty()).then(|| {
                    format!("pool {name} may later install these servers without asking, which erases them: {}", some_of(&spares, 50))
                }));
            }
        }
    });
}

pub fn describe_scaling(
    fleet: &Fleet,
    world: &World<'_>,
    pool: &Pool<'_>,
    target: usize,
    plan: &mut v1::Plan,
) {
    let (name, recipe) = (pool.name, &pool.machines.recipe);
    let lacking = target.saturating_sub(pool.count());
    let new: Vec<_> = pool.next_names().take(lacking).map(|it| it.0).collect();
    if new.len() < lacking {
        plan.refusals.push(format!(
            "pool {name} lacks {}, and has {}; a server that was installed by other means, or is set aside, is no spare", count(lacking, "node"), count(new.len(), "spare server")
        ));
    }
    plan.steps.extend(new.iter().map(|it| match recipe.takes_servers() {
        true => format!("switch the server {it} on and install it for pool {name}, which erases its system's disk"),
        false => format!("make the machine {it} for pool {name}, with the driver {}", recipe.driver),
    }));
    plan.makes.extend(new);
    let surplus = pool.surplus(world, target);
    let kept = pool.count().saturating_sub(target + surplus.len());
    if kept > 0 {
        let protected = pool.own.iter().filter(|(_, it)| it.counts());
        let mut reasons = Vec::from_iter(
            protected.filter_map(|(name, it)| Some(format!("{name} {}", it.protection()?))),
        );
        reasons.extend(
            (pool.foreign > 0)
                .then(|| format!("Drover did not make {} of its nodes", pool.foreign)),
        );
        plan.warnings.push(format!(
            "pool {name} keeps {} more than {target}: {}",
            count(kept, "node"),
            some_of(&reasons, 5)
        ));
    }
    for (machine, _) in surplus {
        let evicted = evictions(fleet, machine, plan);
        plan.steps.push(format!("drain {machine} and destroy it{evicted}"));
        plan.destroys.push(machine.into());
    }
}

fn evictions(fleet: &Fleet, name: &str, plan: &mut v1::Plan) -> String {
    let pool = fleet.nodes().get(name).and_then(|it| it.goal().pool);
    let policy = policy_of(fleet.governing_spec().map(|it| &**it), pool).drain;
    let departures =
        Departures::of(&fleet.cluster().map(|it| it.pods(name)).unwrap_or_default(), &policy);
    let blockers = departures.evicted.iter().filter_map(|it| it.blocks_drain(&policy));
    let blockers = Vec::from_iter(blockers.map(|it| format!("{name} cannot be drained: {it}")));
    plan.refusals.extend(blockers);
    match departures.describe().evictions {
        none if none.is_empty() => String::new(),
        pods => format!(", which evicts {}", some_of(&pods, 5)),
    }
}

fn describe_replacement(world: &World<'_>, pool: &Pool<'_>, plan: &mut v1::Plan) {
    let mut outdated = pool.own.clone();
    outdated
        .retain(|(name, it)| pool.is_outdated(it) && !plan.destroys.iter().any(|it| it == name));
    outdated.sort_by_key(|(_, it)| it.made.began);
    let taken = pool.target().saturating_sub(pool.count());
    let mut successors = pool.next_names().skip(taken).map(|it| it.0).peekable();
    if !outdated.is_empty() && successors.peek().is_none() && !pool.machines.old_first {
        plan.refusals.push(format!(
            "pool {} has no spare server to replace its nodes with; list one more, or set `machines.replace: oldFirst`",
            pool.name
        ));
    }
    for (name, machine) in outdated {
        let new = match pool.machines.recipe.takes_servers() {
            true => "a newly installed server".into(),
            false => {
                successors.next().inspect(|it| plan.makes.push(it.clone())).unwrap_or_default()
            }
        };
        let later = obstacle_to_replacing(world, name, machine)
            .map(|it| format!("; not yet, since it {it}"));
        plan.steps.push(
            match pool.machines.old_first {
                true => format!("drain and destroy {name}, and then put {new} in its place"),
                false => format!(
                    "replace {name} with {new}: prove that first, and then drain and destroy {name}"
                ),
            } + &later.unwrap_or_default(),
        );
        plan.destroys.push(name.into());
    }
}

pub fn store(fleet: &Fleet, spec: &Cluster, checked: &Checked, plan: &v1::Plan, batch: &mut Batch) {
    if fleet.machines_wait() {
        let record = batch.lifecycle.get_or_insert_with(|| fleet.cluster_record().clone());
        record.waiting_pools.retain(|name| {
            spec.pool(name).is_some_and(|it| it.machines.is_some())
                && !plan.supplied_pools.contains(name)
        });
    }
    for pool in plan.supplied_pools.iter().filter_map(|it| spec.pool(it)) {
        // Those of a scale-in come first, and no more are taken than the pool has too many.
        let own = plan
            .destroys
            .iter()
            .filter(|it| fleet.made().get(*it).is_some_and(|it| it.pool == pool.name));
        fleet.edit_pool(batch, &pool.name, |it| {
            (it.supply.named, it.supply.setback) = (own.cloned().collect(), None)
        });
        if let Some(capacity) =
            checked.capacities.get(&pool.name).filter(|_| fleet.shape_of(pool).is_none())
        {
            let shape = Shape {
                capacity: capacity.clone(),
                allocatable: capacity.clone(),
                ..Shape::default()
            };
            fleet.remember_shape(batch, pool, shape);
        }
    }
}
