//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};

/// Applies a Drover spec to this machine, and takes a bad change back by itself.
#[derive(Parser)]
#[command(version)]
pub enum Command {
    /// Enroll with a coordinator, then start drover-agent.service if it is installed
    #[command(
        after_help = "Examples:\n  drover-agent join --server drover.example.com:7443 --token-file token.txt"
    )]
    Join(Join),
    /// Install this program and drover-agent.service under /usr/local, on a machine without the package
    InstallService,
    /// Take back a change that is on trial, while the daemon is stopped; the package does this as it is removed
    EndTrial,
    /// Stop repairs and changes on this machine for a time, with no need for the coordinator
    #[command(after_help = "Examples:\n  drover-agent hold --for 2h")]
    Hold {
        /// How long the hold lasts
        #[arg(long = "for", value_name = "DURATION", default_value = "4h", value_parser = humantime::parse_duration)]
        length: Duration,
    },
    /// End the hold of `drover-agent hold`
    Resume,
    /// Run the daemon
    Run,
    /// Explain this node, with no need for the coordinator
    #[command(after_help = "Examples:\n  drover-agent status -o json")]
    Status {
        /// The format of the result
        #[arg(short, long, value_enum, default_value_t = Output::Text)]
        output: Output,
    },
}

#[derive(Args)]
pub struct Join {
    /// The coordinator's address, or several with commas between them
    #[arg(long, value_name = "HOST:PORT", env = "DROVER_SERVER")]
    pub server: String,
    /// Always reach it through this HTTP proxy [default: directly, or if that fails, through $HTTPS_PROXY]
    #[arg(long, value_name = "URL", env = "DROVER_PROXY", hide_env_values = true)]
    pub proxy: Option<String>,
    /// A token from `drover token create`
    #[arg(
        long,
        env = "DROVER_TOKEN",
        hide_env_values = true,
        required_unless_present = "token_file"
    )]
    pub token: Option<String>,
    /// Read the token from a file, which keeps it out of the process list
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The Node's name [default: the one that the kubelet uses]
    #[arg(long)]
    pub name: Option<String>,
    /// Keep trying for this long while the coordinator is out of reach or the clock is wrong
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub wait: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    Text,
    Json,
}
