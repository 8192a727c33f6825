//! The commands that supply machines and their secrets.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::consent::Consent;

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
    /// How many machines may use it [default: 1; in an ephemeral pool, any number, up to --max-nodes at once]
    #[arg(long)]
    pub uses: Option<u32>,
    /// Where the machines reach the coordinator; several may be given, with commas [default: its --advertise]
    #[arg(long, value_name = "HOST:PORT")]
    pub join: Option<String>,
    #[command(flatten)]
    pub limits: TokenLimits,
}

#[derive(Args)]
pub struct TokenLimits {
    /// The most nodes that may be enrolled with this token at one time [default: if its uses are unlimited, 100 or twice the pool's size]
    #[arg(long, value_name = "NUMBER")]
    pub max_nodes: Option<u32>,
    /// The token works only from these networks, as the coordinator sees them
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',')]
    pub network: Vec<String>,
}

#[derive(Subcommand)]
pub enum Secret {
    /// Store a value, byte for byte; nodes get it with the next apply
    Set {
        /// The secret's name
        name: String,
        /// Read the value from this file [default: standard input]
        #[arg(short, long, value_name = "FILE")]
        file: Option<PathBuf>,
    },
    /// List the secrets, without their values
    List,
    /// Delete a secret that the spec no longer names
    Remove {
        /// The secret's name
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Subcommand)]
pub enum Token {
    /// Print a token for `drover-agent join`
    Create {
        /// Nodes that the spec does not list go into this pool
        #[arg(long)]
        pool: Option<String>,
        /// Only the node of this name may use it; a control-plane node needs this
        #[arg(long)]
        node: Option<String>,
        /// How long the token is valid
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        ttl: Duration,
        /// How many machines may use it
        #[arg(long, default_value_t = 1)]
        uses: u32,
        /// Let a reinstalled machine take over the enrolled node of that name, and its settings
        #[arg(long, requires = "node")]
        replace: bool,
        #[command(flatten)]
        limits: TokenLimits,
    },
    /// List the tokens that can still be used
    List,
    /// Revoke a token; nodes that enrolled with it stay enrolled
    Revoke {
        /// The token's id from `drover token list`, or the token itself
        id: String,
    },
}

#[derive(Subcommand)]
pub enum Pool {
    /// Make or destroy machines until the pool has this many nodes. The count holds until the spec's `size` changes
    Scale {
        /// The pool's name
        pool: String,
        /// How many nodes it should have
        count: u32,
        #[command(flatten)]
        consent: Consent,
        /// Start the work and return at once, without following it
        #[arg(long)]
        no_wait: bool,
    },
}
