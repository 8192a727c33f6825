//! Which machines are to join the cluster: those of `provision` pools, and all of a spec with `kubernetes`.

use drover_engine::planner::{Management, Mode};
use drover_proto::v1;
use drover_spec::provision::Requirements;
use drover_spec::{Cluster, Pool, Role};

use super::node::Node;

/// What a machine lacks of its pool's `requires`. An older agent does not tell its disk's size.
pub fn shortfalls(pool: &Pool, facts: &v1::Facts) -> Vec<String> {
    let disk = if facts.system_disk_bytes == 0 { u64::MAX } else { facts.system_disk_bytes };
    pool.requires.unmet(Requirements { cores: facts.cpus, memory: facts.memory_bytes, disk })
}

/// The node's pool, if the node should join now.
pub fn due<'a>(spec: Option<&'a Cluster>, node: &Node) -> Option<&'a Pool> {
    let pool = spec?.pools.get(node.goal.pool?)?;
    let state = &node.record.state;
    let is_member =
        spec?.kubernetes.is_some() && (pool.roles != [Role::Etcd] || spec?.etcd_is_apart());
    let is_due = (pool.provision.is_some() || is_member)
        && node.seen.is_dormant()
        && matches!(node.record.management, Management::Managed { .. })
        && node.goal.want.is_some_and(|want| want.config == state.have.config)
        && state.mode == Mode::Idle
        && !state.reboot_due
        && !node.is_held()
        && !node.goal.maintenance;
    is_due.then_some(pool)
}
