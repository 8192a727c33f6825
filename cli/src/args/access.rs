//! The commands for credentials: your own, other users', and the CA.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::consent::Consent;

#[derive(Subcommand)]
pub enum Context {
    /// List the contexts, and mark the one in use
    List,
    /// Use this context from now on
    Use {
        /// The context's name
        name: String,
    },
    /// Save a config as a context; with --server, the context uses that address
    Add {
        /// The name to give the context
        name: String,
        /// admin.yaml, or a file from `drover user add`
        file: PathBuf,
    },
    /// Delete a context, and the copy of the config that it holds
    Remove {
        /// The context's name
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Subcommand)]
pub enum User {
    /// Make credentials for a user, and write them to a file
    Add {
        /// The user's name
        name: String,
        /// A viewer reads state, a planner also plans, and an operator also changes the workers of some pools. An autoscaler gets a Secret for cluster-autoscaler
        #[arg(long, value_parser = ["viewer", "planner", "operator", "admin", "autoscaler"])]
        role: String,
        /// A worker pool that the operator may change; may be repeated
        #[arg(long, visible_alias = "pools", value_delimiter = ',')]
        pool: Vec<String>,
        /// Where to write the credentials [default: NAME.yaml]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// For a job that cannot store a renewal: the access lasts this long, and then ends [default: 90 days, renewed on use]
        #[arg(long, value_parser = humantime::parse_duration)]
        ttl: Option<Duration>,
    },
    /// Give a user their access again after a restore
    Allow {
        /// The user's name
        name: String,
    },
    /// List the users
    List,
    /// End a user's access, and their open streams, at once
    Revoke {
        /// The user's name
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Rewrite your own config with a certificate from the newest CA
    Renew,
}

#[derive(Subcommand)]
pub enum Ca {
    /// Make a new CA and move every node to it; the old one stays trusted until it is retired
    Rotate(Force),
    /// Stop trusting the old CA
    Retire(Force),
    /// Show who still depends on the old CA
    Status,
}

#[derive(Args)]
pub struct Force {
    /// Retire the old CA even if that locks out nodes or users
    #[arg(long)]
    pub force: bool,
}
