//! The command line.

mod access;
mod consent;
pub mod examples;
pub mod import;
mod lifecycle;
mod machines;
mod node;
mod serve;
mod storage;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

pub use self::access::{Ca, Context, Force, User};
pub use self::consent::Consent;
pub use self::import::Import;
pub use self::lifecycle::{Certs, Etcd, Kubeconfig};
pub use self::machines::{CloudInit, Pool, Secret, Token, TokenLimits};
pub use self::node::Node;
pub use self::serve::{Serve, StoreOptions};
pub use self::storage::{Disk, DiskName, Volume};

/// Changes Kubernetes nodes safely: shows what will happen, rolls it out in order, and takes a bad
/// change back.
#[derive(Parser)]
#[command(
    version,
    mut_subcommands = examples::with_examples,
    after_help = "Exit status: 0 done, 1 failed or rolled back, 2 bad input or usage."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args, Clone)]
pub struct Global {
    /// The coordinator's address and your credentials [default: those of the context in use]
    #[arg(long, global = true, env = "DROVER_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use this context, whatever $DROVER_CONFIG says
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Reach the coordinator here instead of where the config says; several may be given, with commas
    #[arg(long, global = true, value_name = "HOST:PORT")]
    pub server: Option<String>,
    /// The format of the result; only `plan` has markdown, and only `nodes` has wide
    #[arg(short, long, global = true, value_enum, default_value_t = Output::Text)]
    pub output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Text,
    Json,
    Markdown,
    Wide,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check a spec, offline
    Validate(SpecPath),
    /// Print what each listed node and each pool resolves to, offline
    Render(SpecPath),
    /// Print the spec's JSON Schema, for editors
    Schema,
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
        #[command(flatten)]
        reach: Reach,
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
        #[command(flatten)]
        reach: Reach,
    },
    /// Plan and roll out the distribution's updates
    Patch(Patch),
    /// Go back to an earlier revision
    Rollback {
        /// The revision to go back to [default: the last completed one before the current]
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        revision: Option<u64>,
        #[command(flatten)]
        options: ApplyOptions,
        /// Do not wait for a rollout window
        #[arg(long)]
        now: bool,
    },
    /// Give the cluster another name, which every later spec must have
    Rename {
        /// The cluster's new name
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Pause, resume, abort or follow the rollout and the operations under way
    #[command(subcommand)]
    Rollout(Rollout),
    /// List the joins, reboots, repairs, snapshots and other work under way, and what each waits for
    Operations {
        /// Also list the last hundred operations that have ended
        #[arg(long)]
        all: bool,
    },
    /// Follow or cancel one operation
    #[command(subcommand)]
    Operation(Operation),
    /// List the enrolled nodes
    Nodes {
        /// Only the nodes whose labels match, as in kubectl
        #[arg(short = 'l', long)]
        selector: Option<String>,
    },
    /// Show the rollout, and why it is not moving
    Status,
    /// Show a node's settings, where each comes from, and what the node waits for
    Explain {
        /// The node's name
        node: String,
    },
    /// List the revisions, or show what one changed
    History {
        /// Show what this revision changed
        revision: Option<u64>,
    },
    /// Show who did what
    Events {
        /// Keep printing new events; with `-o json`, one object per line
        #[arg(short, long)]
        follow: bool,
        /// Only the events of this node
        #[arg(long)]
        node: Option<String>,
        /// Start with this many past events
        #[arg(long, default_value_t = 200)]
        tail: u32,
    },
    /// Serve a read-only dashboard to your own browser
    Ui {
        /// A loopback address; port 0 is any free one [default: the same port each time, if it is free]
        #[arg(long, value_name = "ADDRESS:PORT")]
        listen: Option<std::net::SocketAddr>,
    },
    /// Check the connection, clocks, certificates, permissions and versions, and say what to fix
    Doctor,
    /// Switch between clusters
    #[command(subcommand)]
    Context(Context),
    /// Drain, reboot, hold, install or remove nodes, and read their logs
    #[command(subcommand)]
    Node(Node),
    /// List the machines that Drover has made
    Machines,
    /// Scale a pool that has `machines`
    #[command(subcommand)]
    Pool(Pool),
    /// List disks, what is on each, and whether it may be formatted
    Disks {
        /// Only this node's disks
        node: Option<String>,
    },
    /// Replace or wipe a disk, or save its recovery key
    #[command(subcommand)]
    Disk(Disk),
    /// List the published volumes and their claims
    Volumes {
        /// Only this node's volumes
        node: Option<String>,
    },
    /// Recycle a released volume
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
    /// Renew the control planes' certificates, or replace the cluster's CAs
    #[command(subcommand)]
    Certs(Certs),
    /// Manage who may use the coordinator
    #[command(subcommand)]
    User(User),
    /// Replace the certificate authority, in stages
    #[command(subcommand)]
    Ca(Ca),
    /// Save the coordinator's whole state to one encrypted file. The passphrase is $DROVER_BACKUP_PASSPHRASE, or you are asked for one
    Backup {
        /// The file to write
        file: PathBuf,
        /// Encrypt to this public age key, or to the keys in this file, instead of a passphrase; may be repeated
        #[arg(short, long, value_name = "KEY")]
        recipient: Vec<String>,
    },
    /// Fill an empty store from a backup, with no coordinator running on it
    Restore {
        /// A file from `drover backup`
        file: PathBuf,
        /// The private age key, for a backup that has no passphrase
        #[arg(short, long, value_name = "FILE")]
        identity: Option<PathBuf>,
        #[command(flatten)]
        store: StoreOptions,
    },
    /// Run the coordinator
    Serve(Serve),
    /// Print a shell's completion script; the packages install these themselves
    Completion {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },
    /// Print the versions of this command and of the coordinator
    Version,
}

#[derive(Args)]
pub struct SpecPath {
    /// A spec file, a folder of them, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    pub file: PathBuf,
}

/// How far a spec may go.
#[derive(Args)]
pub struct Reach {
    /// Apply the spec to this pool only; other pools stay as they are until a later apply. May be repeated
    #[arg(long)]
    pub pool: Vec<String>,
    /// Do not wait for a rollout window
    #[arg(long)]
    pub now: bool,
    /// Accept a spec that seems older than the revision in force, and undo that revision. Also take over pools that Terraform owns
    #[arg(long)]
    pub overwrite: bool,
}

#[derive(Args)]
pub struct ApplyOptions {
    #[command(flatten)]
    pub consent: Consent,
    /// Start the rollout and return at once, without following it
    #[arg(long)]
    pub no_wait: bool,
    /// Go ahead, without asking, only if the plan has this digest
    #[arg(long, value_name = "DIGEST")]
    pub expect: Option<drover_spec::Digest>,
    /// Accept a spec that was rolled back before
    #[arg(long)]
    pub retry: bool,
    /// The reason for the change, which `drover history` shows
    #[arg(short, long, value_name = "TEXT")]
    pub message: Option<String>,
}

#[derive(Args)]
pub struct Patch {
    /// Patch only this pool; may be repeated [default: all pools]
    #[arg(long, value_name = "POOL")]
    pub pool: Vec<String>,
    /// Only the updates that the distribution marks as security fixes
    #[arg(long)]
    pub security: bool,
    /// Show the plan, and install nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Update the boot loader too, which can never be taken back
    #[arg(long)]
    pub boot_loader: bool,
    /// Allow this package to be removed if an update needs that; may be repeated
    #[arg(long, value_name = "PACKAGE")]
    pub allow_removal: Vec<String>,
    /// Do not wait for a rollout window
    #[arg(long)]
    pub now: bool,
    #[command(flatten)]
    pub options: ApplyOptions,
}

#[derive(Subcommand)]
pub enum Rollout {
    /// Start on no more nodes, and pause the operations. Trials under way, and steps that cannot be undone, still finish
    Pause,
    /// Continue a paused rollout, and try its failed nodes again
    Resume,
    /// End the rollout, cancel pending reboots, and leave every node as it is
    Abort,
    /// Follow the rollout and the operations to their end
    Wait {
        /// Give up, with status 1, after this long
        #[arg(long, value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Leave a node out. An offline node catches up when it returns; any other waits for the next `apply`
    Skip {
        /// The node's name
        node: String,
    },
}

#[derive(Subcommand)]
pub enum Operation {
    /// Follow an operation to its end
    Wait {
        /// Its id from `drover operations`
        id: u64,
    },
    /// Cancel an operation, unless it is in a step that cannot be undone
    Cancel {
        /// Its id from `drover operations`
        id: u64,
    },
}
