//! A driver's end of the protocol.

use std::io::{self, Write};

use serde_json::Value;

use crate::error::Error;
use crate::protocol::{Reply, Request};

fn line() -> Result<String, Error> {
    Ok(io::stdin().lines().next().ok_or(Error::Refused("the coordinator has gone".into()))??)
}

pub fn request() -> Result<Request, Error> {
    Ok(serde_json::from_str(&line()?)?)
}

pub fn send(reply: &Reply) -> Result<(), Error> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(reply)?)?)
}

/// Returns once the coordinator has it safe.
pub fn store(state: Value) -> Result<(), Error> {
    send(&Reply { state: Some(state), ..Reply::default() })?;
    line().map(drop)
}
