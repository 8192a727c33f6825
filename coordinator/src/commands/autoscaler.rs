//! What cluster-autoscaler asks of a pool with `max`. It sees only the machines that Drover made, or is about to.

use std::collections::{BTreeMap, HashMap};

use drover_engine::estate::{FailureKind, Life, MachineView};
use drover_engine::machines::supply::{Changes, Pool};
use drover_proto::autoscaler::instance_status::State;
use drover_proto::autoscaler::{self as wire, kube_node};
use drover_spec::Placement;

use crate::error::Error;
use crate::kubernetes::volumes::HOSTNAME_LABEL;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::state::estate::OWN_ID;
use crate::state::records::Shape;
use crate::term::Coordinator;

const OUT_OF_RESOURCES: i32 = 1;
const OTHER_ERROR: i32 = 99;

fn group(pool: &Pool<'_>) -> Option<wire::Group> {
    let own = |count: usize| count.saturating_sub(pool.foreign) as i32;
    Some(wire::Group {
        id: pool.name.into(),
        min_size: own(pool.machines.min),
        max_size: own(pool.machines.max?),
        debug: format!("Drover's pool {}", pool.name),
    })
}

/// A pool may have more than it should, where some could not be destroyed.
fn size(pool: &Pool<'_>) -> usize {
    pool.target().max(pool.count())
}

/// Stand-ins for what the pool lacks, each with the `serial` that makes its name void.
fn unmade(pool: &Pool<'_>) -> Vec<(String, u64)> {
    let free = pool.numbered_names().filter(|(name, _)| !(pool.is_taken)(name));
    free.take(size(pool) - pool.count()).collect()
}

impl Fleet {
    fn with_group<T>(
        &self,
        id: &str,
        look: impl FnOnce(&Pool<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.with_pool(id, |_, pool| match pool.machines.max {
            Some(_) => look(pool),
            None => {
                Err(Error::Refused(format!("pool {id} has no `max`, and so is not autoscaled")))
            }
        })
    }

    fn instance_id(&self, name: &str, machine: &MachineView<'_>) -> String {
        let of_node =
            self.cluster().and_then(|it| it.nodes.get(name)).map(|it| it.provider_id.clone());
        of_node
            .filter(|it| !it.is_empty())
            .or(machine.made.provider_id.clone())
            .unwrap_or_else(|| format!("{OWN_ID}{name}"))
    }

    fn is_called(&self, (name, machine): (&str, &MachineView<'_>), node: &wire::NodeName) -> bool {
        node.name == name
            || node.provider_id.strip_prefix(OWN_ID) == Some(name)
            || node.provider_id == self.instance_id(name, machine)
    }

    pub fn groups(&self) -> Vec<wire::Group> {
        self.with_pools(self.supplied_spec(), |_, _, pools| {
            pools.iter().filter_map(group).collect()
        })
    }

    pub fn group_of(&self, node: &wire::NodeName) -> Option<wire::Group> {
        // It asks for every Node in every round, and most are not ours.
        if self.nodes().contains_key(&node.name) && !self.made().contains_key(&node.name) {
            return None;
        }
        self.with_pools(self.supplied_spec(), |_, _, pools| {
            let has_it = |pool: &&Pool<'_>| {
                pool.own.iter().any(|it| is_listed(it.1) && self.is_called(*it, node))
                    || unmade(pool)
                        .iter()
                        .any(|it| node.provider_id.strip_prefix(OWN_ID) == Some(&it.0))
            };
            pools.iter().find(has_it).and_then(group)
        })
    }

    pub fn target_of(&self, id: &str) -> Result<i32, Error> {
        self.with_group(id, |pool| Ok((size(pool) - pool.foreign) as i32))
    }

    pub fn instances_of(&self, id: &str) -> Result<Vec<wire::Instance>, Error> {
        let instance = |id, state: State, error_info| wire::Instance {
            id,
            status: Some(wire::InstanceStatus { instance_state: state.into(), error_info }),
        };
        self.with_group(id, |pool| {
            let made = pool.own.iter().filter(|it| is_listed(it.1)).map(|(name, machine)| {
                let state = match machine.made.life {
                    Life::Coming { .. } | Life::Arrived { .. } => State::Creating,
                    Life::Serving => State::Running,
                    _ => State::Deleting,
                };
                instance(self.instance_id(name, machine), state, None)
            });
            let is_trying = pool.own.iter().any(|(_, it)| it.made.is_coming());
            let setback =
                pool.setback().filter(|it| !is_trying || it.retry_at > drover_proto::now());
            let error = setback.map(|it| wire::InstanceError {
                error_code: format!("{:?}", it.failure.kind),
                error_message: it.failure.why.clone(),
                instance_error_class: if it.failure.kind == FailureKind::SoldOut {
                    OUT_OF_RESOURCES
                } else {
                    OTHER_ERROR
                },
            });
            let lacking = unmade(pool)
                .into_iter()
                .map(|it| instance(format!("{OWN_ID}{}", it.0), State::Creating, error.clone()));
            Ok(made.chain(lacking).collect())
        })
    }

    /// `None` if nothing is known of the pool's machines.
    pub fn template_of(&self, id: &str) -> Option<wire::KubeNode> {
        let spec = self.supplied_spec()?;
        let (index, pool) = spec.pools.iter().enumerate().find(|(_, it)| it.name == id)?;
        let declared = &pool.machines.as_ref()?.capacity;
        let shape =
            self.shape_of(pool).cloned().or_else(|| (!declared.is_empty()).then(Shape::default))?;
        let config = spec.config(Placement { pool: index, listed: None });
        let of_flag = config.kubelet.args.get("max-pods").and_then(|it| it.last()).cloned();
        let of_field = config.kubelet.config.get("maxPods").map(ToString::to_string);
        let resources = |seen: BTreeMap<String, String>| {
            let usual = [("pods".to_owned(), "110".to_owned())].into_iter();
            let pods = of_flag.clone().or(of_field.clone()).map(|it| ("pods".into(), it));
            let all = usual.chain(declared.clone()).chain(seen).chain(pods);
            all.map(|(name, text)| (name, kube_node::Quantity { text })).collect()
        };
        let name = format!("template-{index}");
        let usual = [
            (HOSTNAME_LABEL, &*name),
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", "amd64"),
        ];
        let usual = usual.map(|(key, value)| (key.to_owned(), value.to_owned())).into_iter();
        let labels: HashMap<_, _> =
            usual.chain(shape.labels).chain(config.labels.clone()).collect();
        let taints = config.taints.iter().map(|it| kube_node::Taint {
            key: it.key.clone(),
            value: it.value.clone(),
            effect: it.effect.to_string(),
        });
        Some(wire::KubeNode {
            metadata: Some(kube_node::Meta { name, labels }),
            spec: Some(kube_node::Spec { taints: taints.collect() }),
            status: Some(kube_node::Status {
                capacity: resources(shape.capacity),
                allocatable: resources(shape.allocatable),
                conditions: vec![kube_node::Condition {
                    r#type: "Ready".into(),
                    status: "True".into(),
                }],
            }),
        })
    }

    pub fn options_of(&self, id: &str, mut options: wire::Options) -> Result<wire::Options, Error> {
        self.with_group(id, |pool| {
            let own = &pool.machines.autoscaler;
            let set = |old: &mut Option<wire::Nanoseconds>,
                       new: &mut Option<wire::Seconds>,
                       to: Option<std::time::Duration>| {
                let Some(to) = to else { return };
                *old = Some(wire::Nanoseconds { duration: to.as_nanos() as i64 });
                *new = Some(wire::Seconds { seconds: to.as_secs() as i64, nanos: 0 });
            };
            let it = &mut options;
            set(
                &mut it.scale_down_unneeded_time,
                &mut it.scale_down_unneeded_duration,
                own.unneeded_time,
            );
            set(
                &mut it.scale_down_unready_time,
                &mut it.scale_down_unready_duration,
                own.unready_time,
            );
            // Drover gives a machine up itself, and says why. The first of a new recipe goes before the others.
            set(
                &mut it.max_node_provision_time,
                &mut it.max_node_provision_duration,
                Some(pool.machines.join_timeout * 2),
            );
            it.scale_down_utilization_threshold =
                own.utilization_threshold.unwrap_or(it.scale_down_utilization_threshold);
            Ok(options)
        })
    }
}

/// The extra machine of a replacement is not in the target, and so is none of the autoscaler's business yet.
fn is_listed(machine: &MachineView<'_>) -> bool {
    machine.counts() || matches!(machine.made.life, Life::Leaving(_) | Life::Failed(_))
}

impl Coordinator {
    /// Downwards, it only takes back what has not been begun.
    pub async fn resize_group(&self, actor: &str, id: &str, delta: i32) -> Result<(), Error> {
        self.change_group(actor, id, |_, pool, _| {
            let target = size(pool).saturating_add_signed(delta as isize);
            match target {
                _ if target < pool.count() => Err(Error::Refused(format!(
                    "pool {id} has those machines already; name the ones to delete"
                ))),
                _ => Ok((target, pool.supply.serial)),
            }
        })
        .await
    }

    /// One that is going already is passed over, so asking again changes nothing.
    pub async fn delete_from_group(
        &self,
        actor: &str,
        request: wire::Deletion,
    ) -> Result<(), Error> {
        let id = &request.id;
        self.change_group(actor, id, |fleet, pool, changes| {
            let (mut target, mut serial, mut unmade) =
                (size(pool), pool.supply.serial, unmade(pool));
            for node in &request.nodes {
                let stand_in = unmade
                    .iter()
                    .position(|it| node.provider_id.strip_prefix(OWN_ID) == Some(&it.0));
                match (pool.own.iter().find(|it| fleet.is_called(**it, node)), stand_in) {
                    (Some((name, it)), _)
                        if it.counts() && changes.machines.iter().all(|it| it.0 != *name) =>
                    {
                        if let Some(why) = it.protection() {
                            return Err(Error::Refused(format!(
                                "{name} is not destroyed: it {why}"
                            )));
                        }
                        changes.dismiss(name, it);
                    }
                    // It asks for all that have failed at once, whatever the pool's `min`.
                    (None, Some(_)) if target <= pool.machines.min => continue,
                    (None, Some(at)) => serial = serial.max(unmade.remove(at).1),
                    (None, None) if (pool.is_taken)(&node.name) => {
                        return Err(Error::Refused(format!(
                            "Drover did not make {} for pool {id}",
                            node.name
                        )));
                    }
                    _ => continue,
                }
                target -= 1;
            }
            Ok((target, serial))
        })
        .await
    }

    /// `decide` gives the pool's next target and `serial`.
    async fn change_group(
        &self,
        actor: &str,
        id: &str,
        decide: impl FnOnce(&Fleet, &Pool<'_>, &mut Changes) -> Result<(usize, u64), Error>,
    ) -> Result<(), Error> {
        let mut fleet = self.fleet.lock().await;
        let mut batch = Batch::default();
        let changes = fleet.with_group(id, |pool| {
            let mut changes = Changes::default();
            let (target, serial) = decide(&fleet, pool, &mut changes)?;
            let (min, max) = (pool.machines.min, pool.machines.max.unwrap_or_default());
            if target < min || (target > max && target > size(pool)) {
                return Err(Error::Refused(format!(
                    "pool {id} must have {min} to {max} nodes, and would have {target}"
                )));
            } else if target != size(pool) {
                batch.note(actor, "", &format!("scaled pool {id} to {target}"));
                let mut supply = pool.supply.clone();
                (supply.target, supply.serial) = (target, serial);
                changes.supplies.push((id.into(), supply));
            }
            Ok(changes)
        })?;
        if !changes.is_empty() {
            fleet.store_changes(&mut batch, actor, changes);
            fleet.commit(batch).await?;
        }
        Ok(())
    }
}
