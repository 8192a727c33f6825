//! `pool scale`, `node destroy` and `node power`.

use drover_engine::estate::{Cause, Life};
use drover_engine::machines::supply::{Changes, Supply};
use drover_engine::operation::{Destroy, Power, Switch, Work};
use drover_proto::text::some_of;
use drover_proto::v1;

use super::plan::machines::describe_scaling;
use crate::error::Error;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::term::Coordinator;
use crate::term::view::VIEW_PATIENCE;

impl Coordinator {
    pub async fn scale_pool(
        &self,
        actor: &str,
        request: v1::ScaleRequest,
    ) -> Result<v1::Scaled, Error> {
        self.await_view(VIEW_PATIENCE).await;
        let mut fleet = self.fleet.lock().await;
        let (name, target) = (&request.pool, request.count as usize);
        let cluster = fleet.cluster_name().unwrap_or_default().into();
        let mut plan = v1::Plan { cluster, has_changes: true, ..Default::default() };
        let changes = fleet.with_pool(name, |world, pool| {
            if !pool.machines.admits(target) {
                let nearest = pool.machines.clamp(target);
                return Err(Error::Refused(format!(
                    "pool {name} can be scaled no further than to {nearest}; change its `min` or `max`"
                )));
            }
            describe_scaling(&fleet, world, pool, target, &mut plan);
            let mut changes = Changes::default();
            pool.surplus(world, target).iter().for_each(|(name, it)| changes.dismiss(name, it));
            changes.supplies.push((name.clone(), Supply { target, setback: None, ..pool.supply.clone() }));
            Ok(changes)
        })?;
        plan.refusals.extend(fleet.outage());
        let last_event = fleet.last_event();
        if !request.dry_run {
            if !plan.refusals.is_empty() {
                return Err(Error::Refused(some_of(&plan.refusals, 3)));
            } else if let Some(other) =
                plan.destroys.iter().find(|it| !request.destroys.contains(it))
            {
                return Err(Error::Refused(format!(
                    "{other} would be destroyed, which the plan did not name; run it again"
                )));
            }
            let mut batch = Batch::default();
            batch.note(actor, "", &format!("scaled pool {name} to {target}"));
            fleet.store_changes(&mut batch, actor, changes);
            fleet.commit(batch).await?;
        }
        Ok(v1::Scaled { plan: Some(plan), last_event })
    }
}

pub(super) fn destroy(fleet: &Fleet, batch: &mut Batch, name: &str) -> Result<Work, Error> {
    fleet.require_machines_to_move()?;
    let refuse = |why: &str| Err(Error::Refused(format!("{name} is not destroyed: it {why}")));
    let made = fleet.made().get(name).filter(|it| !matches!(it.life, Life::Spare | Life::SetAside));
    let Some(made) = made else {
        return refuse("is no machine that Drover made; see `drover machines`");
    };
    if let Some(why) = fleet.machine_view(name, made).protection() {
        return refuse(&why);
    } else if let Some(other) =
        fleet.operations().open().find(|it| matches!(&it.work, Work::Make(it) if it.name == name))
    {
        return refuse(&format!("is still being made; run `drover operation cancel {}`", other.id));
    }
    batch.made.push((name.into(), Some(made.with(Life::Leaving(Cause::Asked)))));
    Ok(Work::Destroy(Destroy::new(name, Cause::Asked)))
}

pub(super) fn switch_named(word: &str) -> Result<Switch, Error> {
    match word {
        "on" => Ok(Switch::On),
        "off" => Ok(Switch::Off),
        "cycle" => Ok(Switch::Cycle),
        _ => Err(Error::Invalid("a machine is switched on, off or through a cycle".into())),
    }
}

pub(super) fn power(fleet: &Fleet, request: &v1::PowerRequest) -> Result<Work, Error> {
    let name = &request.node;
    fleet.spare_coordinator(name)?;
    if !fleet.made().contains_key(name)
        && fleet.governing_spec().is_none_or(|it| it.bmc(name).is_none())
    {
        return Err(Error::Refused(format!(
            "Drover did not make {name}, and the spec gives it no `power`"
        )));
    }
    let is_rival = |it: &Work| {
        it.machine() == Some(name)
            || (matches!(it, Work::Power(_) | Work::Repair(_)) && it.node() == Some(name))
    };
    if let Some(rival) = fleet.operations().open().find(|it| is_rival(&it.work)) {
        return Err(Error::Refused(format!(
            "{} is under way; see `drover operations`",
            rival.title()
        )));
    }
    let pool = fleet.nodes().get(name).and_then(|it| fleet.pool_of(it));
    Ok(Work::Power(Power::new(
        name,
        pool.is_some_and(|it| it.is_control_plane()),
        switch_named(&request.switch)?,
    )))
}
