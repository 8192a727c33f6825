//! Changes that are stored together.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_engine::estate::Made;
use drover_engine::operation::Operation;
use drover_engine::planner::Rollout;
use drover_proto::text::{one_line, timestamp};
use drover_proto::{now, v1};
use drover_spec::{Cluster, Digest, Source};

use super::records::{
    ClusterRecord, FormerNode, NodeRecord, PoolRecord, Revision, SecretRecord, TokenRecord,
};
use crate::boot::decide::Machine;
use crate::trust::pki::Trust;

/// `None` deletes.
#[derive(Default)]
pub struct Batch {
    pub rollout: Option<Rollout>,
    pub nodes: Vec<(String, Option<NodeRecord>)>,
    pub operations: Vec<(u64, Option<Operation>)>,
    pub former: Vec<(String, Option<FormerNode>)>,
    pub machines: Vec<(String, Option<Machine>)>,
    pub made: Vec<(String, Option<Made>)>,
    pub pools: Vec<(String, Option<PoolRecord>)>,
    pub tokens: Vec<(Digest, Option<TokenRecord>)>,
    pub revisions: BTreeMap<u64, Revision>,
    pub spec: Option<(u64, Vec<Source>, Arc<Cluster>)>,
    pub forgotten_revisions: Vec<u64>,
    pub trust: Option<Trust>,
    pub lifecycle: Option<ClusterRecord>,
    pub secrets: Vec<(String, Option<SecretRecord>)>,
    pub forgotten_configs: Vec<Digest>,
    pub forgotten_events: Vec<u64>,
    pub(super) events: Vec<v1::Event>,
    pub(super) newest_operation: Option<u64>,
}

impl Batch {
    pub fn note(&mut self, actor: &str, node: &str, message: &str) {
        let actor = one_line(actor);
        let node = one_line(node);
        let message = one_line(message);
        self.events.push(v1::Event {
            number: 0,
            time: timestamp(now()),
            actor,
            node,
            warning: false,
            message,
        });
    }

    pub fn warn(&mut self, actor: &str, node: &str, message: &str) {
        self.note(actor, node, message);
        self.events.last_mut().into_iter().for_each(|event| event.warning = true);
    }
}
