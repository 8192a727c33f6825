//! Looks at the pools with `machines` now and then: what a Node of each offers, and which machines its driver knows.
//!
//! A list is only reported. Nothing is made or destroyed because of what it has or lacks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use drover_drivers::protocol::Action;
use drover_engine::estate::Life;
use drover_proto::text::{error_chain, one_line};
use drover_spec::Pool;
use drover_spec::machines::Machines;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::Api;
use tokio::time::{Instant, sleep};

use crate::drivers::Ending;
use crate::state::batch::Batch;
use crate::state::records::Shape;
use crate::term::Coordinator;

const POLL: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_mins(10);
/// Every machine of one recipe has the same.
const SHARED_LABELS: [&str; 4] = [
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
];

pub async fn run(coordinator: Arc<Coordinator>) {
    tokio::join!(list_machines(&coordinator), learn_shapes(&coordinator));
}

async fn pools(coordinator: &Coordinator) -> Vec<Pool> {
    sleep(POLL).await;
    coordinator.fleet.read().await.supplied_pools().cloned().collect()
}

async fn list_machines(coordinator: &Coordinator) {
    let mut listed = HashMap::<String, (Machines, Instant)>::new();
    loop {
        let pools = pools(coordinator).await;
        let gone: Vec<_> =
            listed.extract_if(|name, _| pools.iter().all(|it| it.name != *name)).collect();
        for (name, _) in gone {
            coordinator.fleet.lock().await.see_strangers(&name, None);
        }
        for Pool { name, machines, .. } in pools {
            let Some(machines) = machines else { continue };
            if listed.get(&name).is_some_and(|(of, at)| *of == machines && at.elapsed() < INTERVAL)
            {
                continue;
            }
            let known: BTreeSet<_> =
                coordinator.fleet.read().await.made().keys().cloned().collect();
            let answer = coordinator.ask_driver_of_pool(&name, &machines, Action::List).await;
            let mut fleet = coordinator.fleet.lock().await;
            let is_unknown = |it: &String| !known.contains(it) && !fleet.made().contains_key(it);
            let strangers = match answer {
                Ok(Ending::Done(it)) => Ok(it
                    .machines
                    .into_iter()
                    .flatten()
                    .filter(is_unknown)
                    .map(|it| one_line(&it))
                    .collect()),
                Ok(Ending::Unsupported) => Ok(Vec::new()),
                Ok(Ending::Failed { why, .. }) => Err(why),
                Err(error) => Err(error_chain(&error)),
            };
            fleet.see_strangers(&name, Some(strangers));
            listed.insert(name, (machines, Instant::now()));
        }
    }
}

/// Again and again, since a device plug-in adds its resources some time after the Node is Ready.
async fn learn_shapes(coordinator: &Coordinator) {
    let mut learnt = HashMap::<String, (String, Instant)>::new();
    loop {
        for pool in pools(coordinator).await {
            let fleet = coordinator.fleet.read().await;
            let recipe = pool.machines.as_ref().map(|it| &it.recipe);
            let alike = fleet
                .made()
                .iter()
                .filter(|(_, it)| it.pool == pool.name && Some(&it.recipe) == recipe);
            let model =
                alike.filter(|(_, it)| it.life == Life::Serving).min_by_key(|(_, it)| it.began);
            let Some(model) = model.map(|it| it.0.clone()) else { continue };
            drop(fleet);
            if learnt
                .get(&pool.name)
                .is_some_and(|(of, at)| *of == model && at.elapsed() < INTERVAL / 10)
            {
                continue;
            }
            learnt.insert(pool.name.clone(), (model.clone(), Instant::now()));
            let Some(shape) = shape_of(coordinator, &model).await else { continue };
            let mut fleet = coordinator.fleet.lock().await;
            if fleet.shape_of(&pool) != Some(&shape) {
                let mut batch = Batch::default();
                fleet.remember_shape(&mut batch, &pool, shape);
                if let Err(error) = fleet.commit(batch).await {
                    log::warn!("{}", error_chain(&error));
                }
            }
        }
    }
}

async fn shape_of(coordinator: &Coordinator, name: &str) -> Option<Shape> {
    let node =
        Api::<Node>::all(coordinator.kubernetes.get()?.client.clone()).get(name).await.ok()?;
    let status = node.status?;
    let texts =
        |all: BTreeMap<String, Quantity>| all.into_iter().map(|(name, it)| (name, it.0)).collect();
    let mut labels = node.metadata.labels?;
    labels.retain(|key, _| SHARED_LABELS.contains(&key.as_str()));
    Some(Shape {
        capacity: texts(status.capacity?),
        allocatable: texts(status.allocatable?),
        labels,
    })
}
