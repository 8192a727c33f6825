//! The pools with `machines`, as `status` and `machines` show them.

use drover_engine::estate::{Life, MachineView};
use drover_engine::machines::supply::{Pool, obstacle_to_replacing};
use drover_engine::planner::World;
use drover_proto::text::{some_of, timestamp};
use drover_proto::v1;

use super::Fleet;

impl Fleet {
    pub fn pool_statuses(&self) -> Vec<v1::PoolStatus> {
        if self.supplied_pools().next().is_none() {
            return Vec::new();
        }
        self.with_pools(self.supplied_spec(), |world, _, pools| {
            pools.iter().map(|it| self.pool_status(world, it)).collect()
        })
    }

    fn pool_status(&self, world: &World<'_>, pool: &Pool<'_>) -> v1::PoolStatus {
        let serving = pool.own.iter().filter(|(_, it)| it.counts() && !it.made.is_coming()).count();
        let is_of_it = |name: &str| pool.own.iter().any(|it| it.0 == name);
        let open = || self.operations.open().filter(|it| it.work.machine().is_some_and(is_of_it));
        let stuck = open().filter(|it| it.is_resting()).find_map(|it| it.reported_failure());
        let is_making = pool.own.iter().any(|(_, it)| it.made.is_coming());
        let busy = open().any(|it| !it.is_resting());
        let failure = match stuck {
            _ if self.machines_wait() => None,
            Some(why) => Some(why.into()),
            None if is_making => None,
            None => setback(pool).or_else(|| mismatch(world, pool).filter(|_| !busy)),
        };
        v1::PoolStatus {
            name: pool.name.into(),
            target: pool.target() as u32,
            nodes: (pool.foreign + serving) as u32,
            busy,
            failure: failure.unwrap_or_default(),
        }
    }

    pub(super) fn warnings_of_machines(&self) -> Vec<String> {
        let mut warnings = self.derived.unrepaired.clone();
        warnings.extend(self.require_machines_to_move().err().map(|it| it.to_string()));
        for (pool, listed) in &self.observed.strangers {
            warnings.extend(match listed {
                Err(why) => Some(format!("the machines of pool {pool} cannot be listed: {why}")),
                Ok(names) => (!names.is_empty()).then(|| {
                    let names = some_of(names, 5);
                    format!("pool {pool} has machines that Drover does not know, and never deletes: {names}")
                }),
            });
        }
        let left = self
            .made()
            .iter()
            .filter(|(name, it)| it.life == Life::Serving && !self.nodes.contains_key(*name));
        let left = Vec::from_iter(left.map(|it| it.0));
        warnings.extend((!left.is_empty()).then(|| {
            format!(
                "Drover made machines that are not enrolled: {}; see `drover machines`",
                some_of(&left, 5)
            )
        }));
        warnings
    }

    pub fn machine_list(&self) -> Vec<v1::Machine> {
        let mut all: Vec<_> = self.with_pools(self.supplied_spec(), |world, estate, pools| {
            let row = |(name, machine): (&&str, &MachineView<'_>)| {
                let made = machine.made;
                let is_outdated = pools.iter().any(|it| it.name == made.pool && it.is_outdated(machine));
                let work = self.operations.open().find(|it| it.work.machine() == Some(name));
                let (phase, remark) = match made.life {
                    Life::Coming { .. } | Life::Arrived { .. } => ("coming", None),
                    Life::Failed(_) | Life::Leaving(_) => ("leaving", None),
                    Life::Spare => ("spare", None),
                    Life::SetAside => ("set-aside", Some(format!("is not taken until `drover node resume {name}`"))),
                    Life::Serving if !self.nodes.contains_key(*name) => (
                        "left",
                        Some(format!("is not enrolled; run `drover node destroy {name}`, or forget it with `drover node remove {name}`")),
                    ),
                    Life::Serving if is_outdated => ("outdated", obstacle_to_replacing(world, name, machine)),
                    Life::Serving => ("serving", machine.protection()),
                };
                v1::Machine {
                    name: (*name).into(),
                    pool: made.pool.clone(),
                    driver: made.recipe.driver.clone(),
                    phase: phase.into(),
                    provider_id: made.provider_id.clone().unwrap_or_default(),
                    made: timestamp(made.began),
                    message: work.map(|it| self.operations.view(it).message).or(remark).unwrap_or_default(),
                }
            };
            estate.machines.iter().map(row).collect()
        });
        for (pool, names) in &self.observed.strangers {
            all.extend(names.iter().flatten().map(|name| v1::Machine {
                name: name.clone(),
                pool: pool.clone(),
                phase: "unknown".into(),
                message: "its driver lists it, and Drover has no record of it".into(),
                ..Default::default()
            }));
        }
        all
    }
}

fn setback(pool: &Pool<'_>) -> Option<String> {
    let setback = pool.setback()?;
    let next = match (
        pool.count() < pool.target(),
        pool.own.iter().any(|(_, it)| pool.is_outdated(it)),
    ) {
        (false, false) => return None,
        (false, true) if pool.has_stopped_replacing() => format!(
            "the old machines stay. Apply other options, or try again with `drover pool scale {} {}`",
            pool.name,
            pool.target()
        ),
        _ => format!("the next try is at {}", timestamp(setback.retry_at)),
    };
    Some(format!("{}; {next}", setback.failure.why))
}

fn mismatch(world: &World<'_>, pool: &Pool<'_>) -> Option<String> {
    let (name, count, target) = (pool.name, pool.count(), pool.target());
    let lacks_a_server = pool.next_names().next().is_none();
    if count > target {
        let advice = match pool.surplus(world, target).is_empty() {
            true => "Drover did not make the others, or they are protected; see `drover machines`"
                .into(),
            false => format!("run `drover pool scale {name} {target}`"),
        };
        Some(format!("it has {count} nodes, and should have {target}; {advice}"))
    } else if lacks_a_server
        && (count < target
            || (!pool.machines.old_first && pool.own.iter().any(|it| pool.is_outdated(it.1))))
    {
        Some("it has no spare server; see `drover machines`".into())
    } else {
        None
    }
}
