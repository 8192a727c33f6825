//! The coordinator: holds the spec, and orders rollouts. Start at [`serve`].
//!
//! Its rooms, from the top down. Each imports only those below it.
//!
//! - `server` is the process, which leads whenever the store lets it.
//! - `api` translates gRPC and HTTP.
//! - `commands` is what operators and new machines ask for.
//! - `executor` runs the engine, stores its decisions, and then acts. It starts every task of a term.
//! - `term` is one term of leadership, with the ways to ask its agents.
//! - `state` is the fleet: what is stored, observed and derived.
//! - `boot`, `drivers`, `kubernetes`, `trust` and [`store`] are formats, clients and pure rules, and know no fleet.

mod api;
mod boot;
mod commands;
mod drivers;
mod error;
mod executor;
mod kubernetes;
mod server;
mod state;
pub mod store;
mod term;
mod trust;

pub use self::boot::BootOptions;
pub use self::commands::backup;
pub use self::commands::secrets::MAX_SECRET_BYTES;
pub use self::error::Error;
pub use self::server::{Options, serve};

const VERSION: &str = env!("CARGO_PKG_VERSION");
