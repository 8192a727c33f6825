//! Operations: work that takes time and is not a change of settings.
//!
//! An [`Operation`] is stored. [`decide`] asks its [`Work`] for the next [`Step`], and returns the
//! operations to store anew and what each of the others is doing. The executor stores first, and
//! then carries out each [`Effect`]. An agent keeps an effect's result, so asking again is harmless.
//! Claims, retries, pauses and offline nodes are handled in [`driver`], for all kinds alike.

mod cluster;
mod destroy;
mod driver;
mod effect;
mod emptying;
mod join;
mod make;
mod power;
mod procedure;
mod reboot;
mod rebuild;
mod recycle;
mod release;
mod repair;
mod reset;
mod restore;
mod snapshot;
mod stored;
mod upgrade_agents;
mod verify;
mod wait;
mod wipe;
mod world;

pub use self::cluster::ClusterWork;
pub use self::destroy::Destroy;
pub use self::driver::{Activity, Decision, Note, Open, decide};
pub use self::effect::{Answer, ClusterStep, Effect, MachineEffect, Member};
pub use self::join::Join;
pub use self::make::Make;
pub use self::power::{Power, Switch};
pub use self::procedure::Outcome;
pub use self::reboot::Reboot;
pub use self::rebuild::Rebuild;
pub use self::recycle::Recycle;
pub use self::release::Release;
pub use self::repair::Repair;
pub use self::reset::Reset;
pub use self::restore::Restore;
pub use self::snapshot::{Schedule, Snapshot};
pub use self::stored::{Operation, State, Work};
pub use self::upgrade_agents::UpgradeAgents;
pub use self::verify::Verify;
pub use self::wait::Reason;
pub use self::wipe::Wipe;
pub use self::world::{Entry, Joining, Role, World};
