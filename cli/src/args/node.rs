//! `drover node`.

use std::time::Duration;

use clap::Subcommand;

use super::consent::Consent;

#[derive(Subcommand)]
pub enum Node {
    /// Stop changes and repairs on a node for a time, with no drain
    Hold {
        node: String,
        /// How long
        #[arg(long = "for", value_name = "DURATION", default_value = "4h", value_parser = humantime::parse_duration)]
        length: Duration,
    },
    /// Drain a node and keep it out until it is resumed, with no edit of the spec
    Drain {
        node: String,
        /// For whoever finds it drained
        #[arg(long, value_name = "TEXT")]
        reason: String,
        #[command(flatten)]
        consent: Consent,
        /// Return once it has been asked for
        #[arg(long)]
        no_wait: bool,
    },
    /// End a node's hold and its drain, and let a node or a server that was given up have another try
    Resume { node: String },
    /// Show the end of a unit's journal on a node
    Logs {
        node: String,
        #[arg(default_value = "kubelet")]
        unit: String,
        /// At most this many entries
        #[arg(short = 'n', long, default_value_t = 200)]
        tail: u32,
        /// Only those of the last 10m, 2h and so on
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        since: Option<Duration>,
    },
    /// Revoke a node and free its name and its slot; the machine keeps its settings
    Remove {
        node: String,
        /// First drain it, take it out of etcd and the cluster, and run `kubeadm reset` on it
        #[arg(long)]
        reset: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drain a machine that Drover made and destroy it; its pool makes another
    Destroy {
        node: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Switch a machine through its BMC or its driver; a node that works is drained first
    Power {
        node: String,
        #[arg(value_parser = ["on", "off", "cycle"])]
        switch: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give new machines their pool's installer, if they boot from the network within the hour
    Approve {
        /// Its name in the spec, or its MAC address from `drover nodes`
        #[arg(required_unless_present = "pool")]
        machine: Option<String>,
        /// The pool for a MAC address; alone, all of that pool's listed machines that are not installed
        #[arg(long)]
        pool: Option<String>,
        /// For a machine that the spec does not list [default: node-MAC]
        #[arg(long, requires_all = ["machine", "pool"])]
        name: Option<String>,
        /// The serial of the disk to erase [default: the node's `installDisk`]
        #[arg(long, value_name = "SERIAL", requires = "machine")]
        disk: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give machines their pool's installer again, if they boot from the network within the hour
    Reinstall {
        #[arg(required_unless_present = "pool", conflicts_with = "pool")]
        nodes: Vec<String>,
        #[arg(long)]
        pool: Option<String>,
        /// The serial of the disk to erase [default: the node's `installDisk`]
        #[arg(long, value_name = "SERIAL", conflicts_with = "pool")]
        disk: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Take back everything that Drover set on a node
    Release {
        node: String,
        #[command(flatten)]
        consent: Consent,
        /// Return once it has been asked for
        #[arg(long)]
        no_wait: bool,
    },
    /// Give nodes the coordinator's own agent; one that does not connect gives way to the old
    #[command(group(clap::ArgGroup::new("which").required(true).args(["nodes", "pool", "selector"])))]
    UpgradeAgent {
        nodes: Vec<String>,
        #[arg(long)]
        pool: Option<String>,
        /// Those whose Node has these labels
        #[arg(short = 'l', long, value_name = "SELECTOR")]
        selector: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drain, reboot and gate a node or a pool, within the pool's budget
    Reboot {
        #[arg(required_unless_present = "pool", conflicts_with = "pool")]
        node: Option<String>,
        #[arg(long)]
        pool: Option<String>,
        #[command(flatten)]
        consent: Consent,
        /// Return once it has been asked for
        #[arg(long)]
        no_wait: bool,
    },
}
