//! The planner: `(rollout, nodes as observed, now) → decision`.
//!
//! One call to [`plan`] moves the jobs in flight ([`job`]), looks at the nodes already updated
//! ([`watch`]), and starts what the order and the budget allow ([`admit`]). The executor stores the
//! new states, acts on them, and calls again until nothing changes.

mod absence;
mod admit;
mod budget;
mod canary;
mod claim;
mod clock;
mod foresight;
mod heartbeat;
mod hooks;
mod job;
mod loss;
mod maintenance;
mod management;
mod observed;
mod pass;
mod pool_order;
mod proof;
mod reboot;
mod state;
mod wait;
mod watch;
mod world;

pub use self::claim::obstacle_to_claim;
pub use self::clock::{latest_moment, set_back};
pub use self::foresight::{Foreseen, foresee};
pub use self::management::{Goal, Management};
pub use self::observed::{
    Agent, Assessment, Baseline, BootTrial, CLOUD_SHUTDOWN, Cordon, Drain, EtcdPod, GateKind,
    GateResult, GateRun, Health, HookRun, KubeNode, KubeView, Labels, Observed, Pressure,
    ProofResult, ProofRun, Verdict,
};
use self::pass::Pass;
pub use self::state::{
    Direction, Hold, Hooks, Job, Mode, NodeState, Purpose, Rollout, RolloutState, Setback, Skip,
    Stage, Visit,
};
pub use self::wait::{Reason, Wait};
pub use self::watch::RECOVERY_FROM_OUTAGE;
pub use self::world::{Claim, Decision, HookUse, NodeView, Note, PoolView, Scope, World};

pub fn plan(world: &World<'_>) -> Decision {
    let mut pass = Pass::new(world);
    for index in 0..world.nodes.len() {
        pass.advance(index);
        pass.watch(index);
    }
    // After a turn every `want` is out of date, so nothing may start until the next call.
    if pass.rollout.goal() == world.rollout.goal() {
        pass.admit();
    }
    pass.finish()
}
