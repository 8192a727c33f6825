//! Drover's decisions, as pure state machines with no runtime, clock or I/O.
//!
//! - [`planner`] runs in the coordinator and decides which node changes next.
//! - [`operation`] runs in the coordinator and decides the next step of all other work.
//! - [`machines`] runs there too, and decides which machines are made, destroyed or repaired, from the [`estate`].
//! - [`trial`] runs in the agent and decides whether a change is kept or taken back.
//! - [`impact`] says what a change would do to one node.
//! - [`message`] is what the planner and the trial say to each other.
//!
//! All are level-triggered: they turn a stored state into the next one, and what is to be done
//! follows from the stored state alone. An executor stores first and acts second, so it can be
//! killed at any point. The tests drive them through faults.

mod backoff;
pub mod estate;
pub mod impact;
pub mod machines;
pub mod message;
pub mod operation;
pub mod planner;
mod time;
pub mod trial;

pub use self::backoff::Backoff;
pub use self::time::Time;
