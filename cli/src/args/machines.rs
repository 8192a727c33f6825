//! The commands that supply machines and their secrets.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::Consent;

#[derive(Args)]
pub struct CloudInit {
    /// The pool that the machines go into
    #[arg(long)]
    pub pool: String,
    /// Only the machine with this host name may use it; a control-plane node needs this
    #[arg(long)]
    pub node: Option<String>,
    /// How long its token lasts [default: 1h; in an ephemeral pool, 365d]
    #[arg(long, value_parser = humantime::parse_duration)]
    pub ttl: Option<Duration>,
    /// How many machines may use it [default: 1; in an ephemeral pool, any number]
    #[arg(long)]
    pub uses: Option<u32>,
    /// Where the machines reach the coordinator; several may be given, with commas [default: its --advertise]
    #[arg(long, value_name = "HOST:PORT")]
    pub join: Option<String>,
}

#[derive(Subcommand)]
pub enum Secret {
    /// Store a value, byte for byte; nodes get it with the next apply
    Set {
        name: String,
        /// [default: standard input]
        #[arg(short, long, value_name = "FILE")]
        file: Option<PathBuf>,
    },
    /// List the secrets, without their values
    List,
    /// Delete a secret that the spec no longer names
    Remove {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}
