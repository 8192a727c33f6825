//! The plan's order is the real one.

use drover_engine::Time;
use drover_engine::planner::{self, NodeView, Purpose, Rollout};
use drover_spec::MaxUnavailable;
use fastrand::Rng;

use crate::scenario::Scenario;
use crate::sim::Sim;

const SEEDS: u64 = 150;
const LONG: i64 = 6_000_000;

impl Sim {
    /// For the revision that has just been applied: each node that changes, and whether it is a canary.
    fn foreseen(&mut self) -> Vec<(usize, bool)> {
        let mut seen = Vec::new();
        for node in 0..self.hosts.len() {
            let assessment = self.want(node).map(|want| self.assessment(node, want.config));
            seen.push(self.watched(node).seen.clone());
            seen[node].assessment = assessment;
        }
        self.with_world(self.now, |world| {
            let mut order = Vec::new();
            for (index, pool) in world.pools.iter().enumerate() {
                let members: Vec<_> =
                    (0..seen.len()).filter(|it| world.nodes[*it].pool == index).collect();
                let nodes: Vec<_> = members
                    .iter()
                    .map(|it| NodeView { seen: &seen[*it], ..world.nodes[*it] })
                    .collect();
                let rollout = Rollout { resumed: world.now, ..world.rollout.clone() };
                let foreseen = planner::foresee(&rollout, pool, &nodes);
                order.extend(foreseen.iter().map(|it| (members[it.node], it.is_canary)));
            }
            order.retain(|(node, _)| !world.nodes[*node].maintenance);
            order
        })
    }
}

#[test]
fn every_seed_goes_in_the_order_foreseen() {
    let mut with_odd_canary = 0;
    let only = crate::seeds::number("DROVER_SEED");
    for seed in only.map_or(0..SEEDS, |seed| seed..seed + 1) {
        let mut rng = Rng::with_seed(seed);
        let mut scenario = Scenario::random(&mut rng);
        for pool in &mut scenario.pools {
            // Nodes that start together have no order.
            (pool.policy.max_unavailable, pool.budget) = (MaxUnavailable::Count(1), 1);
        }
        let mut sim = Sim::new(scenario, rng, false);
        sim.run_for(20_000);
        if sim.scenario.kubernetes {
            for node in 0..sim.hosts.len() {
                sim.hosts[node].platform = sim.rng.u64(..2);
            }
        }
        let mut revision = sim.store.newest().clone();
        for (pool, config) in revision.configs.iter_mut().enumerate() {
            *config = sim.new_config(pool, drover_spec::Disruption::Restart, None);
        }
        let first_worker = sim.scenario.nodes.iter().position(|it| it.name == "w1");
        revision.maintenance = first_worker.filter(|_| sim.scenario.kubernetes && sim.rng.bool());
        sim.apply(revision);
        let foreseen = sim.foreseen();

        let mut real = Vec::new();
        let end = Time(sim.now.0 + LONG);
        while real.len() < foreseen.len() && sim.now < end {
            sim.run_for(200);
            for (node, record) in sim.store.nodes.iter().enumerate() {
                if let Some(job) =
                    record.state.job().filter(|_| real.iter().all(|(it, _)| *it != node))
                {
                    real.push((node, job.purpose == Purpose::Canary));
                }
            }
        }
        assert!(real == foreseen, "DROVER_SEED={seed}: order: it was {real:?}, not {foreseen:?}");
        with_odd_canary += usize::from(foreseen.windows(2).any(|pair| pair[0].0 > pair[1].0));
    }
    assert!(
        only.is_some() || with_odd_canary > 10,
        "only {with_odd_canary} seeds leave the order of the names"
    );
}
