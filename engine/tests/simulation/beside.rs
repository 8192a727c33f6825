//! Single stories of a rollout beside other tools, people and dead nodes.

use drover_engine::Time;
use drover_engine::planner::RolloutState;
use drover_spec::{Disruption, Gate, MaxUnavailable, RolloutPolicy};
use fastrand::Rng;

use crate::examples::{LONG, workers};
use crate::host::Power;
use crate::scenario::{Revision, Scenario};
use crate::sim::Sim;

const FOR_GOOD: i64 = 100 * LONG;

impl Sim {
    fn soaks(&self, node: usize) -> bool {
        self.store.nodes[node].state.visit.is_some_and(|it| it.settled.is_some())
    }

    fn is_running_forward(&self) -> bool {
        self.store.rollout.is_forward() && self.store.rollout.state == RolloutState::Running
    }

    fn change_all_pools(&mut self) {
        let config = self.new_config(0, Disruption::Restart, None);
        self.apply(Revision {
            configs: vec![config; self.scenario.pools.len()],
            maintenance: None,
        });
    }
}

/// The first three have the change, and the last is held, so that the rollout stays open.
fn past_the_canary() -> Sim {
    let mut sim = workers(&[""; 4], MaxUnavailable::Count(2));
    sim.hold(3, FOR_GOOD);
    sim.change(Disruption::Restart);
    assert!(sim.run_until(LONG, |sim| (0..3).all(|it| sim.soaks(it))));
    sim
}

fn pools(sizes: &[(&str, usize, usize)]) -> Sim {
    let mut scenario = Scenario::empty();
    for (name, size, budget) in sizes {
        let max_unavailable = MaxUnavailable::Count(*budget);
        let policy = RolloutPolicy { max_unavailable, ..RolloutPolicy::default() };
        scenario.add_pool(name, &vec![""; *size], policy);
    }
    Sim::new(scenario, Rng::with_seed(0), true)
}

#[test]
fn nothing_that_others_do_to_a_soaking_canary_fails_the_change() {
    let deeds: [fn(&mut Sim); 6] = [
        |sim| sim.start_kured(0, true),
        |sim| sim.start_kured(0, false),
        |sim| sim.start_scaling_down(0),
        |sim| sim.power_off(0, Power::Cut, 300_000),
        |sim| sim.stop_api(100_000),
        |sim| sim.crash_pod(0),
    ];
    for deed in deeds {
        let mut sim = workers(&[""; 3], MaxUnavailable::Count(1));
        sim.scenario.pools[0].policy.gates = vec![Gate::ApiService { name: "a".into() }];
        sim.change(Disruption::Restart);
        assert!(sim.run_until(LONG, |sim| sim.soaks(0)));
        deed(&mut sim);
        sim.finish();
        assert!((0..3).all(|it| sim.is_updated(it)), "{}", sim.failure());
    }
}

#[test]
fn two_workloads_that_crash_together_on_a_canary_fail_the_change() {
    let mut sim = workers(&[""; 2], MaxUnavailable::Count(1));
    sim.scenario.gentle = false;
    sim.change(Disruption::Restart);
    assert!(sim.run_until(LONG, |sim| sim.soaks(0)));
    let now = sim.now;
    sim.crash_pod(0);
    sim.watched(0).seen.note_crash(now, 1, "so did another".into());
    sim.finish();
    assert!(sim.failure().contains("so did another"), "{}", sim.failure());
}

#[test]
fn a_canary_that_stays_silent_pauses_the_rollout() {
    let mut sim = workers(&[""; 3], MaxUnavailable::Count(3));
    sim.change(Disruption::Restart);
    assert!(sim.run_until(LONG, |sim| sim.soaks(0)));
    sim.power_off(0, Power::Cut, FOR_GOOD);
    assert!(sim.run_until(2 * LONG, |sim| sim.store.rollout.is_paused()));
    assert!(sim.status().contains("silent") && !sim.is_updated(1), "{}", sim.status());
}

#[test]
fn later_one_loss_goes_on_and_a_second_pauses() {
    let mut sim = past_the_canary();
    sim.power_off(0, Power::Cut, FOR_GOOD);
    assert!(!sim.run_until(LONG, |sim| !sim.is_running_forward()));
    sim.cut_off_from_api(1, Time(FOR_GOOD));
    assert!(sim.run_until(LONG, |sim| sim.store.rollout.is_paused()));
    assert!(sim.status().contains("w1 was lost too"), "{}", sim.status());
    sim.run_for(1);
    sim.resume();
    assert!(!sim.run_until(LONG, |sim| !sim.is_running_forward()));
}

#[test]
fn losses_that_are_explained_do_not_add_up() {
    let mut sim = past_the_canary();
    sim.power_off(0, Power::Cut, 100_000);
    sim.hosts[0].followed_a_crash = false;
    sim.run_for(200_000);
    sim.start_kured(1, false);
    sim.start_scaling_down(2);
    sim.run_for(200_000);
    sim.power_off(1, Power::Cut, FOR_GOOD);
    assert!(!sim.run_until(LONG, |sim| !sim.is_running_forward()), "{}", sim.status());
}

#[test]
fn machines_that_crash_and_come_straight_back_pause_the_rollout() {
    for second in [0, 1] {
        let mut sim = past_the_canary();
        sim.power_off(0, Power::Cut, 5_000);
        assert!(!sim.run_until(LONG, |sim| !sim.is_running_forward()));
        sim.power_off(second, Power::Cut, 5_000);
        assert!(sim.run_until(LONG, |sim| sim.store.rollout.is_paused()));
        assert!(sim.status().contains("crashed"), "{}", sim.status());
    }
}

#[test]
fn canaries_that_die_and_are_deleted_pause_the_rollout_at_the_second() {
    let mut sim = workers(&[""; 4], MaxUnavailable::Count(1));
    sim.change(Disruption::Restart);
    for canary in [0, 1] {
        assert!(sim.run_until(LONG, |sim| sim.soaks(canary)));
        sim.power_off(canary, Power::Cut, FOR_GOOD);
        sim.run_for(120_000);
        sim.delete_node(canary);
    }
    sim.run_for(LONG);
    assert!(sim.store.rollout.is_paused() && !sim.is_updated(2), "{}", sim.status());
}

#[test]
fn a_pause_that_is_confined_to_one_pool_lets_another_reboot() {
    let mut sim = pools(&[("a", 2, 1), ("b", 1, 1)]);
    let mut revision = sim.store.newest().clone();
    revision.configs[0] = sim.new_config(0, Disruption::Restart, None);
    sim.apply(revision);
    sim.store.rollout.confined_to = Some(["a".to_owned()].into());
    sim.store.rollout.state =
        RolloutState::Paused { why: String::new(), fault: false, since: sim.now };
    sim.store.nodes[2].state.reboot_due = true;
    assert!(sim.run_until(LONG, |sim| !sim.store.nodes[2].state.reboot_due) && !sim.is_updated(0));
}

#[test]
fn a_cordoned_pool_that_runs_pods_goes_within_its_budget() {
    let mut sim = workers(&[""; 4], MaxUnavailable::Count(1));
    (0..4).for_each(|node| sim.admin_cordon(node));
    sim.run_for(1_000);
    sim.change(Disruption::Drain);
    let busy = |sim: &Sim| sim.store.nodes.iter().filter(|it| it.state.job().is_some()).count();
    assert!(!sim.run_until(LONG, |sim| busy(sim) > 1));
    assert!(sim.has_converged(), "{}", sim.status());
}

#[test]
fn later_pools_pass_a_dead_worker_once_a_canary_has_proved_the_change() {
    // With a budget of one, only the canary of the pool before it can prove anything.
    let cases = [
        (vec![("a", 3, 2), ("b", 2, 1)], true),
        (vec![("first", 1, 1), ("a", 3, 1), ("b", 2, 1)], true),
        (vec![("a", 3, 1), ("b", 2, 1)], false),
    ];
    for (sizes, passes) in cases {
        let mut sim = pools(&sizes);
        let (dead, last) = (sim.hosts.len() - 3, sim.hosts.len() - 1);
        sim.power_off(dead, Power::Cut, LONG + 100_000);
        sim.run_for(60_000);
        sim.change_all_pools();
        sim.run_for(LONG);
        assert_eq!(sim.is_updated(last), passes, "{sizes:?}: {}", sim.status());
        assert_eq!(sim.store.rollout.passed.contains("a"), passes);
        assert_eq!(sim.is_updated(dead - 1), sizes[0].2 == 2);
        sim.finish();
        assert!(sim.is_updated(dead));
    }
}

#[test]
fn a_dead_worker_does_not_hold_up_the_next_zone() {
    let mut sim = workers(&["a", "a", "b"], MaxUnavailable::Count(2));
    sim.power_off(0, Power::Cut, FOR_GOOD);
    sim.run_for(60_000);
    sim.change(Disruption::Restart);
    assert!(sim.run_until(LONG, |sim| sim.is_updated(2)));
}

#[test]
fn a_reboot_that_waits_for_a_member_of_etcd_lets_that_member_be_repaired() {
    let mut sim = pools(&[("cp", 3, 1)]);
    sim.scenario.pools[0].policy.canary = 0;
    sim.change(Disruption::Reboot);
    assert!(sim.run_until(LONG, |sim| !sim.hosts[0].ledger.is_settled()));
    sim.restart_kubelet(1, FOR_GOOD..=FOR_GOOD);
    sim.turn_agent(1, None);
    sim.finish();
}
