//! The commands for a cluster whose spec has a `kubernetes` section.

use std::time::Duration;

use clap::{Args, Subcommand};

use super::consent::Consent;

#[derive(Args)]
pub struct Kubeconfig {
    /// How long the kubeconfig is valid; at most 24h, since it cannot be revoked
    #[arg(long, default_value = "8h", value_parser = humantime::parse_duration)]
    pub ttl: Duration,
}

#[derive(Subcommand)]
pub enum Etcd {
    /// Take and verify a snapshot on every control plane, and in the bucket
    Snapshot {
        /// The snapshot's name [default: manual-DATE-TIME]
        name: Option<String>,
    },
    /// List the snapshots, and where each is
    List,
    /// Restore a snapshot in a scratch folder, and count its objects
    Verify {
        /// The snapshot's name [default: the newest]
        name: Option<String>,
    },
    /// Bring the cluster back on blank machines, when every control plane is lost
    Rebuild {
        /// The snapshot's name
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Stop the control plane, and take the cluster back to a snapshot
    Restore {
        /// The snapshot's name
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Subcommand)]
pub enum Certs {
    /// Renew the control planes' certificates, one node at a time
    Renew(Rolling),
    /// Replace the cluster's CAs and its service account key, and go on trusting the old ones
    RotateCa(Rolling),
    /// Stop trusting the old CAs and key, once nothing needs them
    RetireCa {
        /// Go ahead even if that cuts off tokens, kubeconfigs, pods, or Nodes that Drover does not manage
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        rolling: Rolling,
    },
}

#[derive(clap::Args)]
pub struct Rolling {
    #[command(flatten)]
    pub consent: Consent,
    /// Start the rollout and return at once, without following it
    #[arg(long)]
    pub no_wait: bool,
}
