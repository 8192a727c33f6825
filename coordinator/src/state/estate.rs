//! The made machines and the ill nodes as the engine sees them, and what the end of an operation leaves of them.

use drover_engine::estate::{Data, Estate, Illness, Life, MachineView, Made, Treated};
use drover_engine::operation::{Outcome, Switch, Work};
use drover_engine::planner::Management;
use drover_proto::now;

use super::Fleet;
use super::batch::Batch;
use super::node::Node;
use super::records::DrainOrder;
use crate::error::Error;
use crate::kubernetes::cache::NOT_READY;
use crate::kubernetes::selects::Selects;
use crate::kubernetes::volumes::{ANYWHERE, Volume};

/// Begins the id of a machine that its provider has given none, or none yet.
pub const OWN_ID: &str = "drover://";
const SWITCHED_OFF: &str = "it is switched off";

/// In the vault, the secret of a machine's token.
pub fn token_of(machine: &str) -> String {
    format!("machine/{machine}/token")
}

/// In the vault, what its driver has stored.
pub fn state_of(machine: &str) -> String {
    format!("machine/{machine}/state")
}

const HOME_LABEL: &str = "node-restriction.kubernetes.io/drover-coordinator";

impl Fleet {
    pub fn estate(&self) -> Estate<'_> {
        let pools = self.governing_spec().map_or(&[][..], |it| &it.pools);
        let repairs: Vec<_> = pools.iter().map(|it| it.repair.as_ref()).collect();
        let repaired = self.nodes.iter().filter(|_| repairs.iter().any(Option::is_some));
        Estate {
            in_view_since: self
                .cluster()
                .filter(|it| it.outage().is_none())
                .map(|it| it.watched_since),
            machines: self
                .made()
                .iter()
                .map(|(name, made)| (&**name, self.machine_view(name, made)))
                .collect(),
            ill: repaired
                .filter_map(|(name, node)| Some((&**name, self.illness(name, node)?)))
                .collect(),
            repairs,
        }
    }

    pub fn machine_view<'a>(&self, name: &str, made: &'a Made) -> MachineView<'a> {
        let node = self.nodes.get(name);
        let info = self.cluster().and_then(|it| it.node(name));
        MachineView {
            made,
            is_member: node.and_then(|it| self.pool_of(it)).is_some_and(|it| it.name == made.pool),
            has_node: info.is_some(),
            data: self.data_on(name, made.has_served()),
            attached: info.map_or(0, |it| it.attached.len()),
            hands_off: node.and_then(|it| self.hands_off(name, it)),
        }
    }

    /// The shipped manifest runs the coordinator there, with its data on that node's disk.
    pub fn hosts_coordinator(&self, name: &str) -> bool {
        self.cluster()
            .and_then(|it| it.node(name))
            .is_some_and(|it| it.labels.contains_key(HOME_LABEL))
    }

    pub fn spare_coordinator(&self, name: &str) -> Result<(), Error> {
        if !self.hosts_coordinator(name) {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "the coordinator runs on {name}, by the label {HOME_LABEL}; move it to another node first"
        )))
    }

    pub(super) fn data_on(&self, name: &str, has_served: bool) -> Data {
        if self.hosts_coordinator(name) {
            return Data::Volume("of the coordinator".into());
        }
        let cache = self.cluster().filter(|it| it.is_clear());
        let (Some(cache), Ok(volumes)) = (cache, self.volumes_reaching(name)) else {
            return Data::OutOfView;
        };
        // With no Node to ask for its labels, a volume that fits no other Node may be this one's.
        let is_stranded = |it: &Volume| {
            !cache.nodes.iter().any(|(name, node)| it.selects.matches(name, &node.labels))
        };
        let is_tied = |it: &Volume| {
            it.hostname != ANYWHERE
                || (it.selects != Selects::default()
                    && (cache.nodes.contains_key(name) || (has_served && is_stranded(it))))
        };
        let claimed =
            volumes.iter().find(|it| it.phase.claim().is_some() && is_tied(it)).map(|it| &it.name);
        let of_drivers =
            || cache.anchors.on(name).or_else(|| cache.anchors.on(self.hostname(name)));
        let claims = self
            .nodes
            .get(name)
            .map(|it| &it.record.claims)
            .or(self.former().get(name).map(|it| &it.claims));
        let remembered = || claims?.values().next().map(|it| format!("of the claim {it}"));
        claimed.or_else(of_drivers).cloned().or_else(remembered).map_or(Data::None, Data::Volume)
    }

    fn hands_off(&self, name: &str, node: &Node) -> Option<&'static str> {
        let newest = self.specs().get(&self.rollout().revision);
        let is_listed = newest.is_some_and(|it| it.maintenance.covers(&node.record.identity(name)));
        match node.record.management {
            _ if node.is_held() => Some("is held"),
            _ if is_listed || node.record.drain.is_some() => Some("is in maintenance"),
            Management::Managed { .. } => None,
            _ => Some("is left as it is until an apply lists it"),
        }
    }

    fn illness(&self, name: &str, node: &Node) -> Option<Illness> {
        let policy = self.pool_of(node)?.repair.as_ref()?;
        let complaints = self.cluster()?.node(name)?.complaints.iter();
        let counted =
            complaints.filter(|(what, _)| what == NOT_READY || policy.conditions.contains(what));
        let (what, since) = counted.min_by_key(|it| it.1).cloned()?;
        Some(Illness {
            what,
            since,
            hands_off: self.hands_off(name, node),
            treated: node.record.treated,
            switched_on: node.record.switched_on,
        })
    }

    /// The autoscaler deletes a machine whose Node has none. A cloud's controller has had its turn by the proof's end.
    pub(super) fn provider_id(&self, name: &str) -> Option<String> {
        let made = self.made().get(name)?;
        let is_autoscaled = || {
            self.supplied_pools().any(|it| {
                it.name == made.pool && it.machines.as_ref().is_some_and(|it| it.max.is_some())
            })
        };
        let own =
            || (made.life == Life::Serving && is_autoscaled()).then(|| format!("{OWN_ID}{name}"));
        made.provider_id.clone().or_else(own)
    }

    /// It would drain such a node before it learns that Drover refuses.
    pub(super) fn must_outlast_the_autoscaler(&self, name: &str) -> bool {
        self.made()
            .get(name)
            .is_some_and(|made| self.machine_view(name, made).protection().is_some())
    }

    /// A node that was given up is repaired again once it has been well.
    pub fn forgive_the_cured(&self, estate: &Estate<'_>, batch: &mut Batch) {
        let given_up =
            self.nodes.iter().filter(|(_, it)| it.record.treated == Some(Treated::GivenUp));
        for (name, _) in given_up
            .filter(|(name, it)| it.seen.node().is_some() && !estate.ill.contains_key(&***name))
        {
            self.edit_record(batch, name, |it| it.treated = None);
        }
    }

    pub(super) fn end_work_on_machine(
        &self,
        batch: &mut Batch,
        author: &str,
        work: &Work,
        outcome: &Outcome,
    ) {
        let Some(name) = work.machine().or(work.node()) else { return };
        let made = self.made().get(name);
        let is_done = matches!(outcome, Outcome::Done(_));
        let next = match work {
            Work::Make(make) => made.map(|it| Some(make.leaves(it, outcome))),
            Work::Destroy(destroy) => {
                if let Some(power) = destroy.sequel(outcome) {
                    self.start_operation(batch, author, Work::Power(power));
                }
                made.map(|it| destroy.leaves(it, outcome))
            }
            Work::Repair(repair) => {
                let treated = repair.treated(outcome, now());
                self.edit_record(batch, name, |it| it.treated = treated.or(it.treated));
                made.map(|it| Some(repair.leaves(it, outcome)))
            }
            Work::Power(power) if is_done => {
                let order =
                    DrainOrder { author: author.into(), reason: SWITCHED_OFF.into(), time: now() };
                return self.edit_record(batch, name, |it| match power.switch {
                    Switch::Off => _ = it.drain.get_or_insert(order.into()),
                    Switch::On | Switch::Cycle => {
                        it.drain.take_if(|it| it.reason == SWITCHED_OFF);
                        it.switched_on = Some(now());
                    }
                });
            }
            _ => return,
        };
        if is_done && matches!(work, Work::Destroy(_)) {
            self.disown_machine(name, batch);
            self.forget_secrets_of(name, batch);
            match next.as_ref().is_some_and(Option::is_some) {
                true => self.remove(name, batch),
                // Such names come without end, so none leaves a record.
                false => batch.nodes.push((name.into(), None)),
            }
        }
        batch.made.extend(next.filter(|it| it.as_ref() != made).map(|it| (name.to_owned(), it)));
    }

    pub fn forget_secrets_of(&self, name: &str, batch: &mut Batch) {
        let stored = [token_of(name), state_of(name)]
            .into_iter()
            .filter(|it| self.secrets().contains_key(it));
        batch.secrets.extend(stored.map(|it| (it, None)));
        let own = self.tokens().iter().filter(|(_, it)| it.node.as_deref() == Some(name));
        let own: Vec<_> =
            own.filter(|(it, _)| batch.tokens.iter().all(|known| known.0 != **it)).collect();
        batch.tokens.extend(own.into_iter().map(|(digest, _)| (*digest, None)));
    }

    /// After a restore, one that was coming or going may be at work by now, and a spare may be in use.
    pub(super) fn keep_all_machines(&self, batch: &mut Batch) {
        for (name, made) in self.made() {
            let is_idle = matches!(made.life, Life::Spare | Life::SetAside);
            batch.made.push((
                name.clone(),
                Some(made.with(if is_idle { Life::SetAside } else { Life::Serving })),
            ));
        }
        for (name, record) in &self.stored.pools {
            let mut record = record.clone();
            record.supply.named.clear();
            batch.pools.push((name.clone(), Some(record)));
        }
        let record = batch.lifecycle.get_or_insert_with(|| self.cluster_record().clone());
        record.restored = Some(now());
        let pools = self.specs().values().flat_map(|it| &it.pools);
        record.waiting_pools =
            pools.filter(|it| it.machines.is_some()).map(|it| it.name.clone()).collect();
    }
}
