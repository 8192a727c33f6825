//! What a Node's labels, taints and cordon lack, and how the work on that goes.

use std::time::Duration;

use drover_engine::planner::Management;
use drover_proto::now;
use k8s_openapi::api::core::v1 as core;

use super::batch::Batch;
use super::{DROVER, Fleet};
use crate::kubernetes::cache::NodeInfo;
use crate::kubernetes::ownership::{self, Patch, Wanted};

/// This many repairs within the window mean that another controller wants something else.
const REPAIRS_IN_A_FIGHT: usize = 5;
const FIGHT_WINDOW: Duration = Duration::from_secs(300);
const TRUCE: Duration = Duration::from_secs(1800);

impl Fleet {
    /// What the Node lacks. `None` if there is no Node in view.
    pub(super) fn patch_for(&self, name: &str) -> Option<Patch> {
        let info = self.cluster()?.node(name)?;
        let node = self.nodes.get(name)?;
        if node.record.management == Management::Held && node.record.state.job().is_none() {
            return None;
        }
        let state = &node.record.state;
        let publishing = node.is_publishing();
        // A reinstalled machine has nothing yet. Its Node keeps its taints until it has caught up.
        let starting_over = state.have.revision == 0
            && node.goal.want.is_some_and(|want| want.config != state.have.config);
        let hands_off = node.record.management == Management::Waiting
            || starting_over
            || node.is_held()
            || node.sync.conflict.is_some();
        let config = self.config(state.have.config);
        let config = Some(&*config).filter(|_| publishing || !hands_off);
        let provider_id = self.provider_id(name);
        let shield = self.must_outlast_the_autoscaler(name);
        Some(ownership::patch(
            info,
            &Wanted {
                config,
                publishing,
                cordon: state.cordon,
                shield,
                provider_id: provider_id.as_deref(),
            },
        ))
    }

    /// For the task that writes the Node. If the patch has no body, that task counts as ended.
    pub fn next_patch(&mut self, name: &str) -> Patch {
        let Some(node) = self.nodes.get_mut(name) else { return Patch::default() };
        if node.sync.conflict.take_if(|(until, _)| *until <= now()).is_some() {
            self.refresh(name);
        }
        let patch = self.patch_for(name).unwrap_or_default();
        if let Some(node) = self.nodes.get_mut(name).filter(|_| patch.body.is_none()) {
            node.sync.running = false;
            node.sync.due = false;
            node.sync.error = None;
        }
        patch
    }

    /// Takes the Node as the API server has answered with it, or why it has not.
    pub fn end_patch(&mut self, name: &str, answer: Result<core::Node, String>) {
        if let Some(node) = self.nodes.get_mut(name) {
            node.sync.error = answer.as_ref().err().cloned();
        }
        if let (Ok(node), Some(cache)) = (answer, &mut self.observed.cluster)
            && cache.nodes.contains_key(name)
        {
            cache.put_node(name, NodeInfo::of(node));
        }
        self.refresh(name);
    }

    /// Returns the events that tell of it.
    pub fn count_repair(&mut self, name: &str, what: &str) -> Option<Batch> {
        let sync = &mut self.nodes.get_mut(name)?.sync;
        sync.recent_repairs.retain(|at| now().since(*at) < FIGHT_WINDOW);
        sync.recent_repairs.push_back(now());
        let mut batch = Batch::default();
        batch.warn(DROVER, name, &format!("repaired drift: set {what} again"));
        if sync.recent_repairs.len() >= REPAIRS_IN_A_FIGHT {
            let conflict = format!(
                "conflict: something else keeps changing {what}, so Drover leaves the Node alone for {} minutes; \
                 stop the other writer, or take it out of the spec",
                TRUCE.as_secs() / 60
            );
            batch.warn(DROVER, name, &conflict);
            sync.conflict = Some((now() + TRUCE, conflict));
        }
        Some(batch)
    }

    /// How many Nodes wait for their turn at the API server.
    pub fn queued_patches(&self) -> usize {
        self.nodes.values().filter(|node| node.sync.running && node.sync.due).count()
    }

    /// Leaves out a Node whose patch keeps failing.
    pub fn is_patching(&self) -> bool {
        self.nodes.values().any(|node| node.sync.running && node.sync.error.is_none())
    }
}
