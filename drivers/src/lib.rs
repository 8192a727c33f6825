//! The [`protocol`] of machine drivers, and the two that Drover ships. The coordinator runs them like any other, each
//! call in a process of its own, as `drover driver NAME ACTION`.

mod channel;
mod error;
mod metal;
mod opentofu;
pub mod protocol;

use std::process::ExitCode;

use drover_spec::machines::METAL;

use self::error::Error;
use self::protocol::{Action, UNSUPPORTED};

pub const SHIPPED: [&str; 2] = [METAL, "opentofu"];

pub fn run(driver: &str, action: &str) -> ExitCode {
    let work = || {
        let action = Action::named(action).ok_or(Error::Unsupported)?;
        let request = channel::request()?;
        let reply = match driver {
            METAL => metal::run(action, &request)?,
            _ => opentofu::run(action, &request)?,
        };
        channel::send(&reply)
    };
    match work() {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Unsupported) => ExitCode::from(UNSUPPORTED),
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
