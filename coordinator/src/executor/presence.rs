//! Records when a node goes offline and when it is back.

use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_engine::planner::{Agent, Stage};
use drover_proto::now;
use drover_proto::text::{error_chain, some_of, timestamp};

use crate::state::batch::Batch;
use crate::state::node::Node;
use crate::state::records::NodeRecord;
use crate::state::{DROVER, Fleet};
use crate::term::Coordinator;

const INTERVAL: Duration = Duration::from_secs(2);
/// An agent that restarts is back sooner.
const WORTH_A_WORD: Duration = Duration::from_secs(10);
/// A large fleet takes this long to find a new coordinator.
const TIME_TO_GATHER: Duration = Duration::from_secs(60);
/// More than this many share one event, so that an outage does not push the rest out of the record.
const NAMED_ALONE: usize = 20;

pub async fn run(coordinator: Arc<Coordinator>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let mut fleet = coordinator.fleet.lock().await;
        let batch = news(&fleet);
        if !batch.nodes.is_empty()
            && let Err(error) = fleet.commit(batch).await
        {
            log::warn!("cannot record which nodes are offline: {}", error_chain(&error));
        }
    }
}

fn news(fleet: &Fleet) -> Batch {
    let mut batch = Batch::default();
    let mut gone = Vec::new();
    let mut back = Vec::new();
    let mut off_for_work = Vec::new();
    for (name, node) in fleet.nodes() {
        let offline_since = match (node.record().offline_since, has_left(fleet, node)) {
            (Some(_), _) if node.is_connected() => None,
            (None, Some(since)) => Some(since),
            _ => continue,
        };
        match offline_since {
            Some(_) if node.goal().maintenance => {
                off_for_work.push((name, "is offline, and in maintenance".to_owned()));
            }
            Some(since) => gone.push((name, format!("is offline since {}", timestamp(since)))),
            None => back.push((name, "is connected again".to_owned())),
        }
        batch
            .nodes
            .push((name.clone(), Some(NodeRecord { offline_since, ..node.record().clone() })));
    }
    tell(&mut batch, Batch::warn, &gone, "are offline");
    tell(&mut batch, Batch::note, &off_for_work, "are offline, and in maintenance");
    tell(&mut batch, Batch::note, &back, "are connected again");
    batch
}

fn has_left(fleet: &Fleet, node: &Node) -> Option<Time> {
    let Agent::Offline { since } = node.seen().agent else { return None };
    let is_rebooting = matches!(node.record().state.stage(), Some(Stage::Rebooting { .. }));
    let patience = if node.has_connected() { WORTH_A_WORD } else { TIME_TO_GATHER };
    (!is_rebooting && now() >= since.max(fleet.awake_since()) + patience).then_some(since)
}

fn tell(
    batch: &mut Batch,
    record: fn(&mut Batch, &str, &str, &str),
    nodes: &[(&String, String)],
    of_many: &str,
) {
    if nodes.len() <= NAMED_ALONE {
        return nodes.iter().for_each(|(name, text)| record(batch, DROVER, name, text));
    }
    let names: Vec<_> = nodes.iter().map(|it| it.0).collect();
    record(batch, DROVER, "", &format!("{} {of_many}", some_of(&names, NAMED_ALONE)));
}
