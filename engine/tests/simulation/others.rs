//! What other tools, clouds and workloads do to a cluster. None of it says anything about a change.

use drover_engine::Time;
use drover_engine::planner::Cordon;
use drover_spec::Disruption;

use crate::api::ApiEvent;
use crate::faults::Recovery;
use crate::host::Power;
use crate::sim::{Event, Sim};

#[derive(Debug)]
pub enum OthersEvent {
    KuredReboots,
    KuredIsDone,
    AutoscalerRemoves,
}

impl Sim {
    pub fn others_act(&mut self, node: usize) {
        let is_worker = !self.name(node).starts_with("cp");
        match self.rng.u8(..6) {
            0 | 1 => {
                let annotates = self.rng.bool();
                self.start_kured(node, annotates);
            }
            2 if is_worker => self.start_scaling_down(node),
            3 => {
                let millis = self.rng.i64(20_000..=140_000);
                self.take_down(node, "lost spot machine", millis);
            }
            4 => {
                let millis = self.rng.i64(5_000..=140_000);
                self.stop_api(millis);
            }
            _ => self.crash_pod(node),
        }
    }

    pub fn start_kured(&mut self, node: usize, annotates: bool) {
        if self.objects[node].taken_by.is_none() && self.objects[node].exists {
            self.admin_cordon(node);
            self.mark(node, annotates.then_some("kured"));
            self.after(2_000..=20_000, Event::Other(node, OthersEvent::KuredReboots));
        }
    }

    pub fn start_scaling_down(&mut self, node: usize) {
        if self.objects[node].taken_by.is_none() && self.objects[node].exists {
            self.mark(node, Some("cluster-autoscaler"));
            self.after(2_000..=20_000, Event::Other(node, OthersEvent::AutoscalerRemoves));
        }
    }

    pub fn on_others(&mut self, node: usize, event: OthersEvent) {
        match event {
            OthersEvent::KuredReboots => {
                // A virtual machine may be back while its pods are still being watched.
                let millis = self.rng.i64(5_000..=70_000);
                self.take_down(node, "reboot by kured", millis);
                self.after(75_000..=90_000, Event::Other(node, OthersEvent::KuredIsDone));
            }
            OthersEvent::KuredIsDone => {
                self.admin_uncordon(node);
                if self.objects[node].taken_by == Some("kured") {
                    self.mark(node, None);
                }
            }
            OthersEvent::AutoscalerRemoves => {
                // Every node must converge in the end, so the machine is bought again.
                if self.take_down(node, "removal by an autoscaler", 120_000) {
                    self.delete_node(node);
                }
                self.mark(node, None);
            }
        }
    }

    pub fn delete_node(&mut self, node: usize) {
        let object = &mut self.objects[node];
        (object.exists, object.ready, object.cordon) = (false, false, Cordon::None);
        self.audit.nodes[node].admin_cordon = false;
        self.announce(node);
    }

    fn mark(&mut self, node: usize, tool: Option<&'static str>) {
        self.trace(format_args!("{}: marked by {tool:?}", self.name(node)));
        self.objects[node].taken_by = tool;
        self.audit.nodes[node].taken_since = tool.map(|_| self.now);
        self.announce(node);
    }

    /// A machine that does not return from Drover's own reboot is evidence, so that one is left alone.
    fn take_down(&mut self, node: usize, what: &'static str, millis: i64) -> bool {
        let job = self.store.nodes[node].state.job();
        let is_free = self.hosts[node].power == Power::On
            && job.is_none_or(|it| it.class != Disruption::Reboot);
        if is_free {
            self.record(Some(node), what);
            self.power_off(node, Power::Cut, millis);
            self.hosts[node].lost_its_pods = true;
        }
        is_free
    }

    /// After a boot, the kubelet tells that every container has restarted.
    pub fn tell_of_lost_pods(&mut self, node: usize) {
        let now = self.now;
        if self.coordinator.is_some() && std::mem::take(&mut self.hosts[node].lost_its_pods) {
            self.watched(node).seen.note_casualty(now, "the runtime lost its pods".into());
        }
    }

    /// For the coordinator and for every kubelet.
    pub fn stop_api(&mut self, millis: i64) {
        self.record(None, "outage of the API");
        let until = Time(self.now.0 + millis).max(self.api_cut_until);
        self.api_cut_until = until;
        self.set_api_in_view(false);
        self.at(until, Event::Recovery(Recovery::Api));
        for node in 0..self.hosts.len() {
            self.hosts[node].api_cut_until = self.hosts[node].api_cut_until.max(until);
            self.at(until, Event::Api(node, ApiEvent::LeaseMayExpire));
        }
    }

    pub fn crash_pod(&mut self, node: usize) {
        let now = self.now;
        if self.coordinator.is_some() && now.0 > self.workload_dips_until.0 + 10_000 {
            self.record(Some(node), "own crash of a pod");
            self.watched(node).seen.note_crash(now, 0, "a container restarted".into());
            self.workload_dips_until = Time(now.0 + 12_000);
            self.news();
        }
    }
}
