//! Drover's two decisions, as pure state machines with no runtime, clock or I/O.
//!
//! - [`planner`] runs in the coordinator and decides which node changes next.
//! - [`trial`] runs in the agent and decides whether a change is kept or taken back.
//! - [`message`] is what they say to each other.
//!
//! Both are level-triggered: they turn a stored state into the next one, and what is to be done
//! follows from the stored state alone. An executor stores first and acts second, so it can be
//! killed at any point. `tests/simulation` drives both through faults.

pub mod message;
pub mod planner;
mod time;
pub mod trial;

pub use time::Time;
