//! Single stories on the same model, with no faults but their own.

use drover_engine::Time;
use drover_engine::planner::{Cordon, Reason, RolloutState};
use drover_spec::{Disruption, MaxUnavailable, RolloutPolicy};
use fastrand::Rng;

use crate::host::Power;
use crate::network::KEEPALIVE;
use crate::scenario::{Flaw, Revision, Scenario};
use crate::sim::Sim;

pub const LONG: i64 = 1_000_000;

pub fn workers(zones: &[&'static str], max_unavailable: MaxUnavailable) -> Sim {
    let mut scenario = Scenario::empty();
    scenario.add_pool("w", zones, RolloutPolicy { max_unavailable, ..RolloutPolicy::default() });
    Sim::new(scenario, Rng::with_seed(0), true)
}

fn with_w5_not_ready(budget: usize) -> Sim {
    let mut sim = workers(&[""; 5], MaxUnavailable::Count(budget));
    sim.cut_off_from_api(4, Time(i64::MAX));
    assert!(sim.run_until(LONG, |sim| !sim.objects[4].ready));
    sim.run_for(1_000);
    sim
}

impl Sim {
    pub fn change(&mut self, class: Disruption) {
        let configs = vec![self.new_config(0, class, None)];
        self.apply(Revision { configs, maintenance: None });
    }

    pub fn is_updated(&self, node: usize) -> bool {
        self.hosts[node].disk == self.store.newest().configs[self.scenario.nodes[node].pool]
    }

    fn cordoned(&self, nodes: std::ops::Range<usize>) -> usize {
        self.objects[nodes].iter().filter(|object| object.cordon != Cordon::None).count()
    }

    pub fn finish(&mut self) {
        assert!(self.run_until(LONG, Sim::has_converged), "{}", self.status());
    }
}

#[test]
fn only_our_cordon_comes_off_after_a_restart_however_the_rollout_ends() {
    let endings: [fn(&mut Sim); 3] = [|_| {}, Sim::roll_back, Sim::abort];
    for end in endings {
        let mut sim = workers(&[""; 3], MaxUnavailable::Count(2));
        sim.admin_cordon(1);
        sim.run_for(1_000);
        sim.change(Disruption::Drain);
        assert!(sim.run_until(LONG, |sim| sim.objects[0].cordon == Cordon::Ours));
        sim.crash_coordinator(5_000);
        sim.run_for(5_001);
        end(&mut sim);
        sim.run_for(LONG);
        assert!(!sim.store.rollout.is_open());
        let cordons: Vec<_> = sim.objects.iter().map(|object| object.cordon).collect();
        assert_eq!(cordons, [Cordon::None, Cordon::Theirs, Cordon::None]);
    }
}

#[test]
fn a_node_that_is_down_uses_up_a_budget_of_one_until_it_recovers() {
    let mut sim = with_w5_not_ready(1);
    sim.change(Disruption::Drain);
    assert!(!sim.run_until(LONG, |sim| sim.cordoned(0..4) > 0));
    assert!(sim.status().contains("used up by w5 (its Node is NotReady)"), "{}", sim.status());
    sim.cut_off_from_api(4, sim.now);
    sim.finish();
    assert!(sim.is_updated(0));
}

#[test]
fn with_a_budget_of_two_the_others_go_singly_and_the_rollout_stays_open() {
    let mut sim = with_w5_not_ready(2);
    sim.change(Disruption::Drain);
    assert!(!sim.run_until(LONG, |sim| sim.cordoned(0..4) > 1));
    assert!((0..4).all(|node| sim.is_updated(node)), "{}", sim.status());
    assert_eq!(sim.store.rollout.state, RolloutState::Running);
    sim.cut_off_from_api(4, sim.now);
    sim.finish();
}

#[test]
fn a_tenth_of_five_nodes_is_one() {
    let mut sim = workers(&[""; 5], MaxUnavailable::Percent(10));
    sim.change(Disruption::Drain);
    assert!(!sim.run_until(LONG, |sim| sim.cordoned(0..5) > 1));
    assert!(sim.has_converged());
}

#[test]
fn a_closed_window_holds_a_restart_but_not_a_live_change() {
    let mut sim = workers(&[""; 2], MaxUnavailable::Count(1));
    sim.scenario.pools[0].windows = true;
    let opening = sim.scenario.pools[0].closed_until(sim.now).unwrap();
    sim.change(Disruption::Live);
    sim.finish();
    sim.change(Disruption::Restart);
    sim.run_for(1_000);
    let (_, wait) = sim.coordinator.as_ref().unwrap().decision.headline().unwrap();
    assert_eq!((&wait.reason, wait.until), (&Reason::Window, Some(opening)));
    assert!(sim.run_until(LONG, |sim| sim.store.nodes[0].state.job().is_some()));
    assert_eq!(sim.now, opening);
}

#[test]
fn one_zone_is_finished_before_the_next_begins() {
    let mut sim = workers(&["b", "a", "b", "a"], MaxUnavailable::Count(4));
    sim.change(Disruption::Restart);
    assert!(sim.run_until(LONG, |sim| [0, 2].iter().any(|it| !sim.hosts[*it].ledger.is_settled())));
    assert!(sim.is_updated(1) && sim.is_updated(3));
    sim.finish();
}

#[test]
fn a_canary_in_a_later_zone_may_try_again() {
    let mut sim = workers(&["a", "b"], MaxUnavailable::Count(2));
    sim.power_off(0, Power::Cut, 20_000);
    sim.run_for(KEEPALIVE + 1);
    sim.skip(0);
    sim.change(Disruption::Restart);
    assert!(sim.run_until(LONG, |sim| !sim.hosts[1].ledger.is_settled()));
    sim.power_off(1, Power::Cut, 60_000);
    sim.finish();
}

#[test]
fn control_planes_go_singly_when_cordoned_and_when_two_pools_go_back() {
    let mut scenario = Scenario::empty();
    for pool in ["cp-a", "cp-b"] {
        scenario.add_pool(pool, &[""; 3], RolloutPolicy::default());
    }
    let mut sim = Sim::new(scenario, Rng::with_seed(0), true);
    (0..6).for_each(|node| sim.admin_cordon(node));
    sim.run_for(1_000);
    let busy = |sim: &Sim| sim.store.nodes.iter().filter(|it| it.state.job().is_some()).count();
    let configs = [0, 1].map(|pool| sim.new_config(pool, Disruption::Restart, None)).into();
    sim.apply(Revision { configs, maintenance: None });
    assert!(sim.run_until(LONG, |sim| busy(sim) > 1 || sim.store.nodes[4].state.job().is_some()));
    assert_eq!(busy(&sim), 1);
    sim.roll_back();
    assert!(!sim.run_until(LONG, |sim| busy(sim) > 1));
    assert!(sim.has_converged(), "{}", sim.status());
}

impl Sim {
    fn break_with(&mut self, flaw: Flaw) {
        self.scenario.gentle = false;
        let configs = vec![self.new_config(0, Disruption::Live, Some(flaw))];
        self.apply(Revision { configs, maintenance: None });
    }

    fn trying(&self) -> Vec<usize> {
        (0..self.hosts.len()).filter(|it| !self.hosts[*it].ledger.is_settled()).collect()
    }

    pub fn failure(&self) -> String {
        format!("{:?}", self.store.rollout.direction)
    }
}

#[test]
fn a_live_change_that_breaks_the_node_is_never_made_permanent() {
    for (flaw, step) in [(Flaw::BreaksPods, "`pod`"), (Flaw::CutsOff, "`connection`")] {
        let mut sim = workers(&[""; 3], MaxUnavailable::Count(3));
        sim.break_with(flaw);
        assert!(
            !sim.run_until(LONG, |sim| sim.is_updated(0) || sim.trying().iter().any(|it| *it > 0))
        );
        assert!(sim.failure().contains(step) && sim.has_converged(), "{}", sim.failure());
    }
}

#[test]
fn a_change_that_an_outage_keeps_from_its_proof_is_tried_again() {
    let mut sim = workers(&[""; 2], MaxUnavailable::Count(1));
    sim.change(Disruption::Restart);
    assert!(sim.run_until(LONG, |sim| sim.trying() == [0]));
    sim.set_api_in_view(false);
    assert!(sim.run_until(LONG, |sim| sim.trying().is_empty()) && !sim.is_updated(0));
    sim.set_api_in_view(true);
    sim.finish();
    assert!(sim.is_updated(0) && sim.is_updated(1));
}

#[test]
fn the_canary_has_room_for_the_proof_and_each_platform_has_its_own() {
    let mut sim = workers(&[""; 4], MaxUnavailable::Count(4));
    (sim.hosts[0].is_full, sim.hosts[3].platform) = (true, 1);
    sim.change(Disruption::Restart);
    for canary in [1, 3] {
        assert!(sim.run_until(LONG, |sim| !sim.trying().is_empty()));
        assert_eq!(sim.trying(), [canary]);
        assert!(sim.run_until(LONG, |sim| sim.trying() != [canary]));
    }
    sim.finish();

    sim.hosts[3].is_full = true;
    sim.change(Disruption::Restart);
    assert!(sim.run_until(LONG, |sim| sim.store.rollout.is_paused()));
    assert!(sim.status().contains("it is full") && !sim.is_updated(2), "{}", sim.status());
}
