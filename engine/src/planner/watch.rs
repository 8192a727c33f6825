//! Keeps the nodes that a rollout has updated under watch until it ends. Blame needs evidence.

use std::time::Duration;

use super::observed::{Agent, Baseline, Cordon, GateKind, GateRun, Health, KubeView};
use super::pass::Pass;
use super::state::{Mode, Stage, Visit};
use crate::message::Kubelet;
use crate::time::Time;

/// Someone restarting a kubelet by hand is no failure.
const GRACE: Duration = Duration::from_secs(5);
/// A kubelet turns pods away within seconds of its start. Later deaths are the pods' own.
const POD_WATCH: Duration = Duration::from_secs(30);
/// After an outage of the API, Nodes are NotReady until their kubelets have found it again.
pub const RECOVERY_FROM_OUTAGE: Duration = Duration::from_secs(60);

impl Pass<'_> {
    /// The visit of the rollout that is open and going forward.
    pub(super) fn visit(&self, index: usize) -> Option<Visit> {
        let revision = self.rollout.revision;
        let visit = self.states[index].visit.as_ref().filter(|it| it.revision == revision)?;
        let counts =
            self.rollout.is_open() && self.rollout.is_forward() && !self.is_left_out(index);
        // A node that was released since says nothing about the revision any more.
        let follows = self.node(index).want.is_none_or(|want| want.revision == revision);
        (counts && follows).then_some(*visit)
    }

    pub(super) fn edit_visit(&mut self, index: usize, edit: impl FnOnce(&mut Visit)) {
        if let Some(visit) = &mut self.edit(index).visit {
            edit(visit);
        }
    }

    pub(super) fn is_left_out(&self, index: usize) -> bool {
        self.states[index].skip.is_some() || self.node(index).maintenance
    }

    pub(super) fn is_cleared(&self, pool: usize) -> bool {
        let view = &self.world.pools[pool];
        view.policy.canary == 0 || self.rollout.cleared.contains(view.name)
    }

    /// A failure now is the change's: the node is in its own trial, or is a canary.
    pub(super) fn is_on_probation(&self, index: usize, visit: &Visit) -> bool {
        visit.settled.is_none() || !self.is_cleared(self.node(index).pool)
    }

    pub(super) fn watch(&mut self, index: usize) {
        let Some(visit) = self.visit(index) else { return };
        let confirmed = match &self.states[index].mode {
            Mode::Idle => self.lacks(index).is_none(),
            Mode::Working { stage, .. } => {
                visit.settled.is_none() && matches!(stage, Stage::Probing | Stage::Returning)
            }
            Mode::Parking { .. } | Mode::Parked { .. } => false,
        };
        if !confirmed || !visit.before.healthy {
            return;
        }
        let harm = self.harm_to_pods(index, &visit).or_else(|| self.failed_gate(index, &visit));
        if let Some(why) = harm {
            return self.fail(index, &why);
        }
        self.forget_explained_loss(index, &visit);
        self.count_crash(index, &visit);
        let illness = self.illness(index, &visit.before);
        if !self.is_on_probation(index, &visit) {
            illness.inspect(|why| self.count_loss(index, why));
        } else if let Some(why) = illness.filter(|_| self.node(index).seen.report().is_some()) {
            self.fail(index, &why);
        } else if let Some((since, why)) = self.doubt(index, &visit)
            && self.hands_off(index).is_none()
            && self.reached(self.clock_start(since) + self.policy(index).reboot_timeout)
        {
            self.pause(index, &format!("{why}, and nothing shows whether the change did that"));
        }
    }

    /// What keeps a canary from passing, though it is no evidence against the change, and since when.
    fn doubt(&self, index: usize, visit: &Visit) -> Option<(Time, String)> {
        let seen = self.node(index).seen;
        if let Agent::Offline { since } = seen.agent {
            return (visit.soak || !seen.health().is_available())
                .then(|| (since, "it stays silent".into()));
        } else if seen.health().is_broken() {
            return Some((seen.health_since(), seen.health().to_string()));
        }
        let run = self.soak_gates(index, visit)?;
        let result = seen.gate(run).filter(|it| it.recovered.is_some())?;
        let since = run.round.max(seen.watched_since) + self.policy(index).soak;
        Some((since, format!("a gate keeps failing: {}", result.failing.as_ref()?.1)))
    }

    fn harm_to_pods(&mut self, index: usize, visit: &Visit) -> Option<String> {
        if !visit.guards_pods {
            return None;
        }
        if self.was_disturbed(index, &visit.before) {
            self.edit_visit(index, |it| it.guards_pods = false);
            return None;
        }
        // Only its agent can tell whether the machine was rebooted.
        let seen = self.node(index).seen;
        let (at, what) = seen.report().and(seen.casualty())?;
        let watch_ends = visit
            .settled
            .map_or(Time(i64::MAX), |settled| settled + POD_WATCH.max(self.policy(index).soak));
        (visit.before.at.max(self.rollout.resumed)..=watch_ends)
            .contains(at)
            .then(|| format!("after the change, {what}"))
    }

    /// What is wrong with the node, unless someone else's doing explains it.
    fn illness(&mut self, index: usize, before: &Baseline) -> Option<String> {
        let seen = self.node(index).seen;
        if self.is_in_other_hands(index) {
            return None;
        }
        if let Some(Kubelet::Crashed { error }) = seen.report().map(|report| &report.kubelet)
            && self.reached(self.end_of_boot(index, before))
        {
            return Some(format!("its kubelet died after the change: {error}"));
        }
        if seen.health().is_broken()
            && !self.was_cordoned_since(index, before)
            && self.reached(self.surely_broken_at(index, before))
        {
            return Some(format!("after the change, {}", seen.health()));
        }
        let condition = seen.new_pressure(before)?;
        Some(format!("after the change, its Node reports {condition}"))
    }

    /// From when a node that is broken now can no longer be taken for one that is on its way back.
    pub(super) fn surely_broken_at(&self, index: usize, before: &Baseline) -> Time {
        let seen = self.node(index).seen;
        let mut moment = self.clock_start(seen.health_since()) + GRACE;
        if seen.health() == Health::NotReady {
            moment = moment.max(seen.watched_since + RECOVERY_FROM_OUTAGE);
        }
        moment.max(self.end_of_boot(index, before))
    }

    /// Until when the node may still be starting up from someone else's reboot.
    fn end_of_boot(&self, index: usize, before: &Baseline) -> Time {
        let seen = self.node(index).seen;
        match seen.agent {
            Agent::Connected { since, .. } if seen.has_rebooted(before) => {
                since + self.policy(index).health_timeout
            }
            _ => Time(0),
        }
    }

    /// Another tool or a person has the node now, or has removed it.
    pub(super) fn is_in_other_hands(&self, index: usize) -> bool {
        self.hands_off(index).is_some() || self.node(index).seen.cluster == KubeView::Missing
    }

    pub(super) fn was_cordoned_since(&self, index: usize, before: &Baseline) -> bool {
        self.node(index).seen.cordon() == Cordon::Theirs && !before.cordoned
    }

    /// Someone else has drained, rebooted or removed the node since then, or is about to.
    pub(super) fn was_disturbed(&self, index: usize, before: &Baseline) -> bool {
        self.is_in_other_hands(index)
            || self.was_cordoned_since(index, before)
            || self.node(index).seen.has_rebooted(before)
    }

    /// The run of the cluster's gates that a canary has while it soaks.
    pub(super) fn soak_gates(&self, index: usize, visit: &Visit) -> Option<GateRun> {
        let soaks = visit.soak && visit.before.healthy && !self.is_cleared(self.node(index).pool);
        let round = visit.settled.filter(|_| soaks && self.has_cluster_gates(index))?;
        Some(GateRun { kind: GateKind::KubeView, round })
    }

    /// A workload dips whenever one of its pods crashes or is moved, so a gate has as long here as after a trial.
    fn failed_gate(&mut self, index: usize, visit: &Visit) -> Option<String> {
        let run = self.soak_gates(index, visit)?;
        self.decision.gates.push((index, run));
        let seen = self.node(index).seen;
        let (since, why) = seen.gate(run)?.failing.as_ref()?;
        if self.is_in_other_hands(index) {
            return None;
        }
        let since = self.clock_start(seen.in_view_since()?.max(*since));
        self.reached(since + self.policy(index).health_timeout)
            .then(|| format!("a gate failed during the soak: {why}"))
    }

    /// Nothing has failed yet, but something is wrong that may turn into a failure.
    pub(super) fn is_doubtful(&self, index: usize, visit: &Visit) -> bool {
        let health = self.node(index).seen.health();
        let matters = self.is_on_probation(index, visit) || health == Health::ApiUnreachable;
        matters && visit.before.healthy && !health.is_available()
    }
}
