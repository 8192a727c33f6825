//! `drover node`.

use std::time::Duration;

use clap::Subcommand;

use super::consent::Consent;

#[derive(Subcommand)]
pub enum Node {
    /// Stop changes and repairs on a node for a time, with no drain
    Hold {
        /// The node's name
        node: String,
        /// How long the hold lasts
        #[arg(long = "for", value_name = "DURATION", default_value = "4h", value_parser = humantime::parse_duration)]
        length: Duration,
    },
    /// Drain a node and keep it out until it is resumed, with no edit of the spec
    Drain {
        /// The node's name
        node: String,
        /// Why the node is drained, for whoever finds it so
        #[arg(long, value_name = "TEXT")]
        reason: String,
        #[command(flatten)]
        consent: Consent,
        /// Start the work and return at once, without following it
        #[arg(long)]
        no_wait: bool,
    },
    /// End a node's hold or drain. If Drover has given up on the node or server, it tries again
    Resume {
        /// The node's name
        node: String,
    },
    /// Show the end of a unit's journal on a node
    Logs {
        /// The node's name
        node: String,
        /// The systemd unit
        #[arg(default_value = "kubelet")]
        unit: String,
        /// At most this many entries
        #[arg(short = 'n', long, default_value_t = 200)]
        tail: u32,
        /// Only entries newer than this, such as 10m or 2h
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        since: Option<Duration>,
    },
    /// Revoke a node's certificate, and free its name and its place in the pool's budget; the machine keeps its settings
    Remove {
        /// The node's name
        node: String,
        /// First drain it, take it out of etcd and the cluster, and run `kubeadm reset` on it
        #[arg(long)]
        reset: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drain a machine that Drover made and destroy it; its pool makes another
    Destroy {
        /// The node's name
        node: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Switch a machine through its BMC or its driver; a node that works is drained first
    Power {
        /// The node's name
        node: String,
        /// What to do with its power
        #[arg(value_parser = ["on", "off", "cycle"])]
        switch: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Allow new machines to be installed by network boot within the next hour, which erases their install disk
    Approve {
        /// The machine's name in the spec, or its MAC address from `drover nodes`
        #[arg(required_unless_present = "pool")]
        machine: Option<String>,
        /// With a MAC address, the pool that the machine joins. Alone, approves every listed machine of the pool that is not installed yet
        #[arg(long)]
        pool: Option<String>,
        /// The name for a machine that the spec does not list [default: node-MAC]
        #[arg(long, requires_all = ["machine", "pool"])]
        name: Option<String>,
        /// The serial of the disk to erase [default: the node's `installDisk`]
        #[arg(long, value_name = "SERIAL", requires = "machine")]
        disk: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Allow machines to be installed again by network boot within the next hour, which erases their install disk
    Reinstall {
        /// The nodes' names
        #[arg(required_unless_present = "pool", conflicts_with = "pool")]
        nodes: Vec<String>,
        /// Every node of this pool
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
        /// The node's name
        node: String,
        #[command(flatten)]
        consent: Consent,
        /// Start the work and return at once, without following it
        #[arg(long)]
        no_wait: bool,
    },
    /// Upgrade agents to the coordinator's version. If a new agent does not connect, the old one runs again
    #[command(group(clap::ArgGroup::new("which").required(true).args(["nodes", "pool", "selector"])))]
    UpgradeAgent {
        /// The nodes' names
        nodes: Vec<String>,
        /// Every node of this pool
        #[arg(long)]
        pool: Option<String>,
        /// The nodes that have these labels, as in kubectl
        #[arg(short = 'l', long, value_name = "SELECTOR")]
        selector: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drain and reboot a node or a pool within the pool's budget, and check that each node works again
    Reboot {
        /// The node's name
        #[arg(required_unless_present = "pool", conflicts_with = "pool")]
        node: Option<String>,
        /// Every node of this pool
        #[arg(long)]
        pool: Option<String>,
        #[command(flatten)]
        consent: Consent,
        /// Start the work and return at once, without following it
        #[arg(long)]
        no_wait: bool,
    },
}
