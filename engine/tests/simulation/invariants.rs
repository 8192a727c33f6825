//! What must hold, judged by the machines and the API. The planner's records only say what it
//! started and what the operator has left out.

use drover_engine::Time;
use drover_engine::message::{Progress, Report, Version};
use drover_engine::planner::{
    Cordon, Decision, Direction, Management, Mode, Purpose, Reason, RolloutState, Stage,
};
use drover_engine::trial::{Duty, Phase};
use drover_spec::Digest;

use crate::api::WATCH_LAG;
use crate::hooks::Flag;
use crate::host::Power;
use crate::network::KEEPALIVE;
use crate::scenario::Flaw;
use crate::sim::Sim;

/// How long the truth about a kubelet can take to reach the coordinator over the agent's stream.
const STREAM_LAG: i64 = KEEPALIVE + 4_000;
const UNCORDON_LAG: i64 = 30_000;

pub struct Audit {
    pub nodes: Vec<NodeAudit>,
}

#[derive(Clone, Default)]
pub struct NodeAudit {
    pub flag: Flag,
    pub admin_cordon: bool,
    pub taken_since: Option<Time>,
    serving_since: Option<Time>,
    out_since: Option<Time>,
    needless_cordon_since: Option<Time>,
    /// It was serving when Drover last started to disrupt it.
    took_slot: bool,
    /// The operator has left it out since then.
    slot_waived: bool,
    /// It has tried a bad config of the newest revision.
    harmed: bool,
    /// The operator has left it out of the newest revision, so another node may be the canary.
    canary_waived: bool,
    /// It had no stream when a trial last ran into its deadline.
    was_out_of_contact: bool,
    /// Configs that it was given while it was broken, when no pod could have shown their flaw.
    taken_broken: Vec<Digest>,
    confirmed: Vec<Digest>,
}

impl Audit {
    pub fn new(size: usize) -> Audit {
        Audit { nodes: vec![NodeAudit::default(); size] }
    }

    pub fn begin_revision(&mut self) {
        for node in &mut self.nodes {
            (node.harmed, node.canary_waived) = (false, false);
        }
    }
}

impl Sim {
    fn is_left_out(&self, node: usize) -> bool {
        self.store.nodes[node].state.skip.is_some()
            || self.in_maintenance(node)
            || !self.objects[node].exists
    }

    fn is_disrupted_by_drover(&self, node: usize) -> bool {
        let host = &self.hosts[node];
        let restarting = match (&host.ledger.phase, host.ledger.duty()) {
            (Phase::Verified { attempt, .. }, _)
            | (_, Some(Duty::Apply(attempt) | Duty::Revert(attempt))) => attempt.restart,
            _ => false,
        };
        !self.audit.nodes[node].slot_waived
            && (restarting
                || host.power == Power::Rebooting
                || self.objects[node].cordon == Cordon::Ours)
    }

    fn neighbours(&self, node: usize) -> impl Iterator<Item = usize> {
        let nodes = &self.scenario.nodes;
        (0..nodes.len()).filter(move |other| nodes[*other].pool == nodes[node].pool)
    }

    fn has_lasted(&self, since: Option<Time>, millis: i64) -> bool {
        since.is_some_and(|since| self.now.0 - since.0 > millis)
    }

    /// After every event.
    pub fn check_always(&mut self) {
        for node in 0..self.hosts.len() {
            let (object, runs) = (self.objects[node], self.hosts[node].invocation().is_some());
            let in_service =
                object.ready && object.cordon == Cordon::None && object.taken_by.is_none();
            let out = if self.scenario.kubernetes { !in_service } else { !runs };
            let left_out = self.is_left_out(node);
            let released = self.store.nodes[node].management == Management::Released;
            let audit = &mut self.audit.nodes[node];
            audit.serving_since = (runs && !out).then(|| audit.serving_since.unwrap_or(self.now));
            audit.out_since = (out && object.exists).then(|| audit.out_since.unwrap_or(self.now));
            audit.slot_waived |= left_out;
            audit.canary_waived |= left_out || released;
            self.check_cordon(node);
        }
        for (index, pool) in self.scenario.pools.iter().enumerate() {
            let taken = (0..self.hosts.len()).filter(|&node| {
                self.scenario.nodes[node].pool == index
                    && self.audit.nodes[node].took_slot
                    && self.is_disrupted_by_drover(node)
            });
            let (taken, name) = (taken.count(), &pool.name);
            assert!(taken <= pool.budget, "budget: Drover has {taken} nodes of pool {name} down");
        }
    }

    fn check_cordon(&mut self, node: usize) {
        let (object, rollout) = (self.objects[node], &self.store.rollout);
        let in_view = (self.coordinator.as_ref())
            .is_some_and(|it| it.sees_api && it.nodes[node].seen.report().is_some());
        // A node that is about to go back keeps its cordon, so that it is not drained twice.
        let going_back = rollout.state == RolloutState::Running && !rollout.is_forward();
        let needless = (self.keeps_our_cordon(node) && in_view && !going_back)
            && self.store.nodes[node].state.mode == Mode::Idle
            && (object.ready && self.hosts[node].invocation().is_some());
        let audit = &mut self.audit.nodes[node];
        let since = needless.then(|| audit.needless_cordon_since.unwrap_or(self.now));
        audit.needless_cordon_since = since;
        assert!(
            !audit.admin_cordon || object.cordon == Cordon::Theirs,
            "cordons: the admin's on {} was removed",
            self.name(node)
        );
        assert!(
            !self.has_lasted(since, UNCORDON_LAG),
            "cordons: ours is left on {}",
            self.name(node)
        );
    }

    /// Before a decision is stored.
    pub fn check_decision(&mut self, decision: &Decision) {
        for (node, state) in &decision.nodes {
            if state.visit.is_some_and(|it| it.lost == Some(self.now)) {
                self.count("loss after its turn");
            }
            let Some(job) = state.job() else { continue };
            if matches!(state.stage(), Some(Stage::Confirming { .. })) {
                self.audit.nodes[*node].confirmed.push(job.to.config);
            }
            let earlier = self.store.nodes[*node].state.job();
            if earlier.is_some_and(|it| (it.before.at, it.to) == (job.before.at, job.to)) {
                continue;
            }
            match job.purpose {
                Purpose::CatchUp => self.count("catch-up"),
                Purpose::SameSettings => self.count("repair or reboot"),
                _ => {}
            }
            let starts_no_pod = self.hosts[*node].disk.flaw == Some(Flaw::BreaksPods);
            self.audit.nodes[*node]
                .taken_broken
                .extend((!job.before.healthy || starts_no_pod).then_some(job.to.config));
            assert!(
                !self.has_lasted(self.audit.nodes[*node].taken_since, WATCH_LAG)
                    && state.hold.is_none(),
                "hands off: {} starts while someone else has it",
                self.name(*node)
            );
            if job.slot {
                self.check_room_for(*node);
            }
        }
        let Some(rollout) = &decision.rollout else { return };
        if rollout.passed.len() > self.store.rollout.passed.len() {
            self.count("pool passed");
        }
        if rollout.direction != self.store.rollout.direction {
            self.count("automatic rollback");
            let direction = &rollout.direction;
            // A node that alone falls silent after its change cannot be told from one that the change cut off.
            let fell_silent = (0..self.hosts.len()).any(|node| {
                let blame =
                    format!("{}: the proof `connection` failed: it lost contact", self.name(node));
                self.audit.nodes[node].was_out_of_contact
                    && matches!(direction, Direction::Back { why, .. } if why.starts_with(&blame))
            });
            if fell_silent {
                self.count("blamed for lost contact");
            }
            assert!(
                !self.scenario.gentle || fell_silent,
                "blame: a good revision was rolled back: {direction:?}"
            );
        }
        match rollout.state {
            RolloutState::Paused { fault: true, .. } => self.count("pause by a fault"),
            RolloutState::Done if rollout.is_forward() => self.count("completed rollout"),
            _ => {}
        }
    }

    /// A node that is down for any reason uses a slot, once the coordinator has had time to know.
    fn check_room_for(&mut self, node: usize) {
        let serving = self.has_lasted(self.audit.nodes[node].serving_since, STREAM_LAG)
            && !self.is_disrupted_by_drover(node);
        let lag = if self.scenario.kubernetes { WATCH_LAG } else { STREAM_LAG };
        let down = self.neighbours(node).filter(|&other| {
            let audit = &self.audit.nodes[other];
            !self.is_left_out(other)
                && (self.is_disrupted_by_drover(other) || self.has_lasted(audit.out_since, lag))
        });
        let down: Vec<_> = down.map(|other| self.name(other)).collect();
        let budget = self.scenario.pools[self.scenario.nodes[node].pool].budget;
        assert!(
            !serving || down.len() < budget,
            "budget: {} starts while {down:?} use up the budget of {budget}",
            self.name(node)
        );
        (self.audit.nodes[node].took_slot, self.audit.nodes[node].slot_waived) = (serving, false);
    }

    pub fn note_deadline(&mut self, node: usize) {
        self.audit.nodes[node].was_out_of_contact = !self.links[node].is_up();
    }

    /// When an agent begins a trial.
    pub fn check_canary(&mut self, node: usize, version: Version) {
        let pool = self.scenario.nodes[node].pool;
        let canaries = self.scenario.pools[pool].policy.canary;
        let Some(flaw) = self.config(version.config).flaw else { return };
        let is_new = version.config != self.hosts[node].disk.digest;
        if version.revision != self.store.rollout.revision || !is_new || canaries == 0 {
            return;
        }
        self.count(match flaw {
            Flaw::Refused => "bad canary: Refused",
            Flaw::StepFails => "bad canary: StepFails",
            Flaw::DiesAtOnce => "bad canary: DiesAtOnce",
            Flaw::DiesAfterLease => "bad canary: DiesAfterLease",
            Flaw::Mute => "bad canary: Mute",
            Flaw::DiesLate => "bad canary: DiesLate",
            Flaw::BreaksPods => "bad canary: BreaksPods",
            Flaw::CutsOff => "bad canary: CutsOff",
            Flaw::BreaksGates => "bad canary: BreaksGates",
        });
        let audit = &mut self.audit.nodes[node];
        audit.harmed = true;
        audit.canary_waived |=
            flaw == Flaw::BreaksPods && audit.taken_broken.contains(&version.config);
        let audits = &self.audit.nodes;
        let harmed =
            || (0..audits.len()).filter(|it| audits[*it].harmed && !audits[*it].canary_waived);
        assert!(
            audits[node].canary_waived
                || (harmed().count() <= canaries
                    && harmed().all(|other| self.scenario.nodes[other].pool == pool)),
            "canary: revision {} ({flaw:?}) has reached {:?}",
            version.revision,
            harmed().map(|other| self.name(other)).collect::<Vec<_>>()
        );
    }

    pub fn check_boot(&self, node: usize) {
        let (disk, name) = (self.hosts[node].disk, self.name(node));
        let confirmed = self.audit.nodes[node].confirmed.contains(&disk.digest);
        assert!(
            confirmed || disk == self.configs[0],
            "{name} boots a config that nobody confirmed"
        );
        let unseen = disk.flaw == Some(Flaw::BreaksPods)
            && self.audit.nodes[node].taken_broken.contains(&disk.digest);
        assert!(
            unseen || matches!(disk.flaw, None | Some(Flaw::DiesLate | Flaw::BreaksGates)),
            "{name} boots a config that could not have passed a trial: {disk:?}"
        );
    }

    /// A coordinator holds a node whose settings are not the ones on record.
    pub fn check_no_surprise(&self, node: usize, report: &Report, confirmed: Digest) {
        let state = &self.store.nodes[node].state;
        let kept = report.generation == state.generation && report.progress == Progress::Kept;
        let job = state.job().filter(|_| kept && state.order().is_some());
        assert!(
            report.generation <= state.generation
                && confirmed == job.map_or(state.have, |job| job.to).config,
            "{} has other settings than the coordinator recorded",
            self.name(node)
        );
    }

    pub fn check_waits(&mut self, decision: &Decision) {
        for (node, record) in self.store.nodes.iter().enumerate() {
            let state = &record.state;
            let drifted = self.coordinator.as_ref().unwrap().nodes[node].seen.has_drifted();
            let lacks = self.want(node).is_some_and(|want| want.config != state.have.config);
            let unsettled =
                state.mode != Mode::Idle || state.cordon || state.reboot_due || drifted || lacks;
            assert!(
                !unsettled || decision.waits.iter().any(|(waiting, _)| *waiting == node),
                "{} waits for no stated reason: {state:?}",
                self.name(node)
            );
        }
        assert!(
            self.store.rollout.state != RolloutState::Running || decision.headline().is_some(),
            "the rollout waits for no stated reason: {:?}",
            self.store.rollout
        );
        for (_, wait) in &decision.waits {
            match wait.reason {
                Reason::Budget(_) => self.count("wait for a slot"),
                Reason::Taken(_) => self.count("wait for another tool"),
                Reason::Window => self.count("wait for a window"),
                Reason::Zone(_) => self.count("wait for a zone"),
                _ => {}
            }
        }
    }

    /// Before the clock jumps to `next`: with no news, the planner must have nothing new to say.
    pub fn check_sleep(&self, next: Time) {
        let Some(coordinator) = self.coordinator.as_ref().filter(|_| next.0 > self.now.0 + 500)
        else {
            return;
        };
        let (earlier, later) = (&coordinator.decision, self.decide(Time(next.0 - 1)));
        assert!(
            later.changes_nothing()
                && later.checks == earlier.checks
                && later.gates == earlier.gates
                && later.proofs == earlier.proofs,
            "the planner did not ask to be woken for {later:?}"
        );
    }

    fn node_has_converged(&self, node: usize) -> bool {
        let (host, object) = (&self.hosts[node], self.objects[node]);
        let state = &self.store.nodes[node].state;
        if self.in_maintenance(node) {
            return matches!(state.mode, Mode::Parked { .. });
        }
        (state.mode == Mode::Idle && !state.reboot_due && state.skip.is_none())
            && self.audit.nodes[node].flag == Flag::Clear
            && self.want(node).is_some_and(|want| want.config == host.disk.digest)
            && (host.disk.flaw.is_none() && host.candidate.is_none() && host.ledger.is_settled())
            && (host.invocation().is_some() && !host.needs_restart() && object.ready)
            && (object.labels == host.disk.digest || !self.scenario.kubernetes)
    }

    fn keeps_our_cordon(&self, node: usize) -> bool {
        let object = self.objects[node];
        object.cordon == Cordon::Ours && object.taken_by.is_none() && !self.in_maintenance(node)
    }

    pub fn has_converged(&self) -> bool {
        !self.store.rollout.is_open()
            && (0..self.hosts.len())
                .all(|it| self.node_has_converged(it) && !self.keeps_our_cordon(it))
    }

    pub fn check_end(&self) {
        for node in 0..self.hosts.len() {
            let idle = self.store.nodes[node].state.mode == Mode::Idle;
            assert!(
                !(idle && self.keeps_our_cordon(node)),
                "cordons: ours is left on {}: {}",
                self.name(node),
                self.status()
            );
        }
        assert!(self.has_converged(), "convergence: the fleet is stuck: {}", self.status());
    }
}
