//! Hooks that set a flag before a drain and clear it after the return, as for Ceph's `noout`.

use std::time::Duration;

use drover_engine::planner::HookRun;
use drover_spec::Hook;
use drover_spec::host::Script;

use crate::api::ApiEvent;
use crate::scenario::Scenario;
use crate::sim::{Event, Sim};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Flag {
    #[default]
    Clear,
    /// By a hook that then failed.
    HalfSet,
    Set,
}

impl Scenario {
    pub fn add_hooks(&mut self) {
        let script = Script { script: "true".into(), timeout: Duration::from_secs(60) };
        for pool in &mut self.pools {
            pool.policy.hooks = Hook::ALL.map(|hook| (hook, script.clone())).into();
        }
    }
}

impl Sim {
    pub fn steer_hook(&mut self, node: usize) {
        let (run, task) = (self.store.nodes[node].state.hook_run(), self.new_id());
        let watched = self.watched(node);
        if watched.hook.map(|it| it.0) != run {
            (watched.seen.hook, watched.hook) = (None, run.map(|run| (run, task)));
            self.after(10..=4_000, Event::Api(node, ApiEvent::Hook(task)));
        }
    }

    pub fn run_hook(&mut self, node: usize, run: HookRun, task: u64) {
        if !self.links[node].is_up() {
            return self.after(1_000..=1_000, Event::Api(node, ApiEvent::Hook(task)));
        }
        let fails = self.stormy && self.one_in(8);
        self.record(Some(node), if fails { "failed hook" } else { run.hook.name() });
        let flag = &mut self.audit.nodes[node].flag;
        *flag = match (run.hook, fails) {
            (Hook::BeforeDrain, false) => Flag::Set,
            (Hook::BeforeDrain, true) => Flag::HalfSet,
            (Hook::AfterReturn, false) => Flag::Clear,
            (Hook::AfterDrain, _) | (Hook::AfterReturn, true) => *flag,
        };
        let outcome = if fails { Err("it failed".into()) } else { Ok(()) };
        self.watched(node).seen.hook = Some(Box::new((run, outcome)));
        self.news();
    }

    pub fn check_flag_before_evicting(&self, node: usize) {
        let has_hooks =
            !self.scenario.pools[self.scenario.nodes[node].pool].policy.hooks.is_empty();
        // A dead node must still be drained.
        let is_dead = self.in_maintenance(node)
            && self.coordinator.as_ref().unwrap().nodes[node].seen.report().is_none();
        assert!(
            !has_hooks || is_dead || self.audit.nodes[node].flag == Flag::Set,
            "hooks: {} is drained before its first hook has passed",
            self.name(node)
        );
    }
}
