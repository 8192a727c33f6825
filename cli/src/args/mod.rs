//! The command line.

pub mod import;
mod lifecycle;
mod machines;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
pub use import::Import;
pub use lifecycle::{Certs, Etcd, Kubeconfig};
pub use machines::{CloudInit, Secret};

/// Changes Kubernetes nodes safely: shows what will happen, rolls it out in order, and takes a bad
/// change back.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 failed or rolled back, 2 bad input or usage."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
pub struct Global {
    /// The coordinator's address and your credentials [default: ~/.config/drover/config.yaml]
    #[arg(long, global = true, env = "DROVER_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Reach the coordinator here instead of where the config says; several may be given, with commas
    #[arg(long, global = true, value_name = "HOST:PORT")]
    pub server: Option<String>,
    #[arg(short, long, global = true, value_enum, default_value_t = Output::Text)]
    pub output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check a spec, offline
    Validate(SpecPath),
    /// Print what each listed node and each pool resolves to, offline
    Render(SpecPath),
    /// Print a spec made from another tool's files, or from the enrolled nodes
    Import(Import),
    /// Show what applying a spec would do; change nothing
    Plan {
        #[command(flatten)]
        spec: SpecPath,
        /// Exit with status 3 if there are changes
        #[arg(long)]
        exit_code: bool,
        /// Plan a spec that was rolled back before
        #[arg(long)]
        retry: bool,
        /// Name every node and pod instead of the first few
        #[arg(long)]
        all: bool,
    },
    /// Show the plan, ask, and follow the rollout to its end
    Apply {
        #[command(flatten)]
        spec: SpecPath,
        #[command(flatten)]
        options: ApplyOptions,
    },
    /// Go back to an earlier revision
    Rollback {
        /// [default: the last completed revision before the current one]
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        revision: Option<u64>,
        #[command(flatten)]
        options: ApplyOptions,
    },
    /// Steer the rollout
    #[command(subcommand)]
    Rollout(Rollout),
    /// List the enrolled nodes
    Nodes,
    /// Show the rollout, and why it is not moving
    Status,
    /// Show a node's settings, where each comes from, and what the node waits for
    Explain { node: String },
    /// List the revisions
    History,
    /// Show who did what
    Events {
        /// Keep printing; with `-o json`, one object per line
        #[arg(short, long)]
        follow: bool,
        /// Only the events of this node
        #[arg(long)]
        node: Option<String>,
        /// Start with this many past events
        #[arg(long, default_value_t = 200)]
        tail: u32,
    },
    /// Act on one node
    #[command(subcommand)]
    Node(Node),
    /// List disks, what is on each, and whether it may be formatted
    Disks { node: Option<String> },
    /// Act on one disk
    #[command(subcommand)]
    Disk(Disk),
    /// List the published volumes and their claims
    Volumes { node: Option<String> },
    /// Act on one volume
    #[command(subcommand)]
    Volume(Volume),
    /// Manage enrollment tokens
    #[command(subcommand)]
    Token(Token),
    /// Manage the secrets that a spec names
    #[command(subcommand)]
    Secret(Secret),
    /// Print user data that installs the agent on a new machine and enrolls it
    CloudInit(CloudInit),
    /// Print a short-lived admin's kubeconfig for the cluster
    Kubeconfig(Kubeconfig),
    /// Take, list and restore snapshots of the cluster's etcd
    #[command(subcommand)]
    Etcd(Etcd),
    /// Act on the control planes' certificates
    #[command(subcommand)]
    Certs(Certs),
    /// Manage who may use the coordinator
    #[command(subcommand)]
    User(User),
    /// Replace the certificate authority, in stages
    #[command(subcommand)]
    Ca(Ca),
    /// Save the coordinator's state, CA key included, to one file
    Backup { file: PathBuf },
    /// Fill an empty store from a backup, with no coordinator running on it
    Restore {
        file: PathBuf,
        #[command(flatten)]
        store: StoreOptions,
    },
    /// Run the coordinator
    Serve(Serve),
}

#[derive(Args)]
pub struct SpecPath {
    /// A spec file, a folder of them, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    pub file: PathBuf,
}

#[derive(Args)]
pub struct Consent {
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct ApplyOptions {
    #[command(flatten)]
    pub consent: Consent,
    /// Return once the rollout has started
    #[arg(long)]
    pub no_wait: bool,
    /// Go ahead, without asking, only if the plan has this digest
    #[arg(long, value_name = "DIGEST")]
    pub expect: Option<drover_spec::Digest>,
    /// Accept a spec that was rolled back before
    #[arg(long)]
    pub retry: bool,
}

#[derive(Subcommand)]
pub enum Rollout {
    /// Start no more nodes; trials that have begun finish
    Pause,
    /// Go on, and try failed nodes again
    Resume,
    /// End the rollout, call off reboots, and leave every node as it is
    Abort,
    /// Follow the rollout to its end
    Wait {
        /// Give up, with status 1, after this long
        #[arg(long, value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Go on without this node
    Skip { node: String },
}

#[derive(Subcommand)]
pub enum Node {
    /// Revoke a node and free its name and its slot; the machine keeps its settings
    Remove {
        node: String,
        /// First drain it, take it out of etcd and the cluster, and run `kubeadm reset` on it
        #[arg(long)]
        reset: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Let a machine that waits at network boot have its pool's image, which may erase its disks
    Approve {
        /// Its MAC address, from `drover nodes`
        mac: String,
        #[arg(long)]
        pool: String,
        /// [default: node-MAC]
        #[arg(long)]
        name: Option<String>,
    },
    /// Give a machine its pool's image again, if it boots from the network within the hour
    Reinstall {
        node: String,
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

#[derive(Subcommand)]
pub enum Disk {
    /// Retire a disk, so that the next apply picks another; nothing is written to it
    Replace {
        #[command(flatten)]
        disk: DiskName,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make a disk that is not in use blank; all data on it is lost
    Wipe {
        #[command(flatten)]
        disk: DiskName,
        /// The disk's identity, instead of typing it when asked
        #[arg(long, value_name = "IDENTITY")]
        confirm: Option<String>,
    },
    /// Add a second key to an encrypted disk, and save it
    RecoveryKey {
        #[command(flatten)]
        disk: DiskName,
        /// A new file, or - for standard output [default: NODE-DISK.key]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct DiskName {
    pub node: String,
    /// Its identity, kernel name or UUID, from `drover disks`
    pub disk: String,
}

#[derive(Subcommand)]
pub enum Volume {
    /// Delete the files of a released volume, and offer it to new claims
    Recycle {
        /// The name of its PersistentVolume
        volume: String,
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
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        ttl: Duration,
        #[arg(long, default_value_t = 1)]
        uses: u32,
        /// Let a reinstalled machine take over the enrolled node of that name, and its settings
        #[arg(long, requires = "node")]
        replace: bool,
    },
    /// List the tokens that can still be used
    List,
    /// End a token; nodes that enrolled with it stay enrolled
    Revoke {
        /// Its id from `drover token list`, or the token itself
        id: String,
    },
}

#[derive(Subcommand)]
pub enum User {
    /// Make credentials for a user, and write them to a file
    Add {
        name: String,
        /// A viewer can read state, and change nothing
        #[arg(long, value_parser = ["viewer", "admin"])]
        role: String,
        /// [default: NAME.yaml]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// List the users
    List,
    /// End a user's access, and their open streams, at once
    Revoke {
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

#[derive(Args)]
pub struct StoreOptions {
    /// Holds admin.yaml and, without --etcd, the database
    #[arg(long, value_name = "DIR", env = "DROVER_DATA_DIR")]
    pub data_dir: PathBuf,
    /// Keep the state in etcd, which several coordinators may share
    #[arg(long, value_name = "URL,...", value_delimiter = ',', env = "DROVER_ETCD")]
    pub etcd: Vec<String>,
    /// The CA of etcd's certificate [default: the system's]
    #[arg(long, value_name = "FILE", env = "DROVER_ETCD_CA", requires = "etcd")]
    pub etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, value_name = "FILE", env = "DROVER_ETCD_CERT", requires_all = ["etcd", "etcd_key"])]
    pub etcd_cert: Option<PathBuf>,
    #[arg(long, value_name = "FILE", env = "DROVER_ETCD_KEY", requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,
    /// All of Drover's keys start with this
    #[arg(long, value_name = "PREFIX", env = "DROVER_ETCD_PREFIX", default_value = "/drover/")]
    pub etcd_prefix: String,
    /// Discard etcd's history once it is this old; 0s if something else compacts it
    #[arg(long, value_name = "DURATION", env = "DROVER_ETCD_COMPACTION", default_value = "5m", value_parser = humantime::parse_duration)]
    pub etcd_compaction: Duration,
}

/// Gives `--some-flag` the variable `DROVER_SOME_FLAG`, so that it can live in the unit's config file.
fn with_variable(flag: clap::Arg) -> clap::Arg {
    let Some(long) = flag.get_long().filter(|_| flag.get_env().is_none()) else { return flag };
    let name: &str = format!("DROVER_{}", long.to_uppercase().replace('-', "_")).leak();
    flag.env(name)
}

#[derive(Args)]
#[command(mut_args = with_variable)]
pub struct Serve {
    #[command(flatten)]
    pub store: StoreOptions,
    /// Where others reach this coordinator; standbys send clients there [default: the listening address, or the host name]
    #[arg(long, value_name = "HOST:PORT", env = "DROVER_ADVERTISE")]
    pub advertise: Option<String>,
    #[arg(long, value_name = "HOST:PORT", env = "DROVER_LISTEN", default_value = "0.0.0.0:7443")]
    pub listen: String,
    /// Credentials for the Kubernetes API [default: the pod's, if it runs in one; else none]
    #[arg(long, value_name = "FILE", env = "DROVER_KUBECONFIG")]
    pub kubeconfig: Option<PathBuf>,
    /// Agents renew their certificates at 70% of this
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = humantime::parse_duration)]
    pub node_certificate_life: Duration,
    /// Serve network boot here, over plain HTTP
    #[arg(long, value_name = "HOST:PORT", env = "DROVER_BOOT_LISTEN")]
    pub boot_listen: Option<String>,
    /// Holds a folder of boot files for each pool, or one named default [default: DATA_DIR/boot]
    #[arg(long, value_name = "DIR", env = "DROVER_BOOT_DIR")]
    pub boot_dir: Option<PathBuf>,
    /// Holds the agent that new machines install [default: /usr/lib/drover/agent, else the one beside this program]
    #[arg(long, value_name = "DIR", env = "DROVER_AGENT_DIR")]
    pub agent_dir: Option<PathBuf>,
}
