//! The commands for a cluster whose spec has a `kubernetes` section.

use std::time::Duration;

use clap::{Args, Subcommand};

use super::consent::Consent;

#[derive(Args)]
pub struct Kubeconfig {
    /// How long it lasts; at most 24h, since it cannot be revoked
    #[arg(long, default_value = "8h", value_parser = humantime::parse_duration)]
    pub ttl: Duration,
}

#[derive(Subcommand)]
pub enum Etcd {
    /// Take and verify a snapshot on every control plane, and in the bucket
    Snapshot {
        /// [default: manual-DATE-TIME]
        name: Option<String>,
    },
    /// List the snapshots, and where each is
    List,
    /// Stop the control plane, and take the cluster back to a snapshot
    Restore {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Subcommand)]
pub enum Certs {
    /// Renew the control planes' certificates, one node at a time
    Renew {
        #[command(flatten)]
        consent: Consent,
        /// Return once the rollout has started
        #[arg(long)]
        no_wait: bool,
    },
}
