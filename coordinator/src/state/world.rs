//! The fleet as the engine sees it.

use drover_engine::Time;
use drover_engine::planner::{NodeView, PoolView, World};
use drover_proto::now;
use drover_spec::{Cluster, Pool, Role, RolloutPolicy};

use super::{Fleet, due};

/// Nodes are in the fleet's own order.
pub fn with_world<T>(fleet: &Fleet, decide: impl FnOnce(&World<'_>) -> T) -> T {
    let pools = fleet.governing_spec().map_or(&[][..], |spec| &spec.pools);
    // Nodes with no pool can still be released, rebooted or rolled back, one at a time.
    let no_pool = pools.len();
    let default_policy = RolloutPolicy::default();
    let mut sizes = vec![0; pools.len() + 1];
    let nodes: Vec<_> = (fleet.nodes.iter())
        .map(|(name, node)| NodeView {
            name,
            pool: node.goal.pool.unwrap_or(no_pool),
            zone: &node.zone,
            want: node.goal.want,
            maintenance: node.goal.maintenance,
            paused: fleet.operations.has_paused_work_for(name),
            state: &node.record.state,
            seen: &node.seen,
        })
        .inspect(|node| sizes[node.pool] += 1)
        .collect();
    let is_stacked = is_stacked(fleet.governing_spec().map(|it| &**it));
    let policies = due::policies(fleet, pools);
    let pools: Vec<_> = (pools.iter().zip(sizes).zip(&policies))
        .map(|((pool, size), policy)| pool_view(pool, policy, size, is_stacked))
        .chain([PoolView {
            name: "(none)",
            policy: &default_policy,
            budget: 1,
            is_control_plane: false,
            runs_etcd: false,
            closed_until: None,
        }])
        .collect();
    decide(&World {
        now: now(),
        awake_since: fleet.observed.awake_since,
        rollout: fleet.rollout(),
        pools: &pools,
        nodes: &nodes,
        claims: &fleet.operations.claims(),
    })
}

pub fn pool_view<'a>(
    pool: &'a Pool,
    policy: &'a RolloutPolicy,
    size: usize,
    is_stacked: bool,
) -> PoolView<'a> {
    let opening = policy.closed_until(jiff::Timestamp::now());
    PoolView {
        name: &pool.name,
        policy,
        budget: pool.budget(size),
        is_control_plane: pool.is_control_plane(),
        runs_etcd: pool.roles.contains(&Role::Etcd) || (is_stacked && pool.is_control_plane()),
        closed_until: opening.map(|it| Time(it.as_millisecond())),
    }
}

/// kubeadm runs etcd on every control plane, unless the spec says where it is.
pub fn is_stacked(spec: Option<&Cluster>) -> bool {
    let Some(spec) = spec else { return true };
    let mut with_etcd = spec.pools.iter().filter(|pool| pool.roles.contains(&Role::Etcd));
    with_etcd.all(|pool| spec.kubernetes.is_some() && pool.roles.contains(&Role::ControlPlane))
}

#[cfg(test)]
mod tests {
    use drover_spec::Source;

    use super::*;

    #[test]
    fn control_planes_are_no_members_where_etcd_has_nodes_of_its_own() {
        let is_stacked_beside = |roles: &str| {
            let text = format!(
                "{{apiVersion: drover/v1, kind: Cluster, name: a, kubernetes: {{version: 1.33.4}}, \
                 pools: [{{name: b, roles: [{roles}], nodes: [b]}}, {{name: c, roles: [control-plane], nodes: [c]}}]}}"
            );
            is_stacked(Some(
                &drover_spec::load(&[Source { name: "a".into(), text }]).unwrap().cluster,
            ))
        };
        assert!(is_stacked_beside("worker") && is_stacked_beside("control-plane, etcd"));
        assert!(!is_stacked_beside("etcd"));
    }
}
