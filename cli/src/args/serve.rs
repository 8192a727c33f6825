//! The options of `serve` and `restore`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

#[derive(Args)]
pub struct StoreOptions {
    /// The folder for admin.yaml and, without --etcd, the database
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
    /// The private key of that certificate
    #[arg(long, value_name = "FILE", env = "DROVER_ETCD_KEY", requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,
    /// All of Drover's keys start with this
    #[arg(long, value_name = "PREFIX", env = "DROVER_ETCD_PREFIX", default_value = "/drover/")]
    pub etcd_prefix: String,
    /// Discard the history of an etcd that only Drover uses once it is this old; 0s if something else compacts it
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
    /// The address on which agents and users connect
    #[arg(long, value_name = "HOST:PORT", env = "DROVER_LISTEN", default_value = "0.0.0.0:7443")]
    pub listen: String,
    /// Credentials for the Kubernetes API [default: the pod's, if it runs in one; else none]
    #[arg(long, value_name = "FILE", env = "DROVER_KUBECONFIG")]
    pub kubeconfig: Option<PathBuf>,
    /// How long an agent's certificate is valid; it is renewed at 70% of this
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = humantime::parse_duration)]
    pub node_certificate_life: Duration,
    /// Serve network boot here, over plain HTTP
    #[arg(long, value_name = "HOST:PORT", env = "DROVER_BOOT_LISTEN")]
    pub boot_listen: Option<String>,
    /// The folder of boot files, with a subfolder for each pool or one named default [default: DATA_DIR/boot]
    #[arg(long, value_name = "DIR", env = "DROVER_BOOT_DIR")]
    pub boot_dir: Option<PathBuf>,
    /// The folder with the agent that new machines install [default: /usr/lib/drover/agent, else the agent beside this program]
    #[arg(long, value_name = "DIR", env = "DROVER_AGENT_DIR")]
    pub agent_dir: Option<PathBuf>,
    /// The folder with your own machine drivers, and OpenTofu modules under modules/ [default: /usr/lib/drover/drivers]
    #[arg(long, value_name = "DIR")]
    pub drivers: Option<PathBuf>,
    /// Serve Prometheus metrics, /healthz and /readyz here, over plain HTTP and to anyone
    #[arg(long, value_name = "HOST:PORT")]
    pub metrics_listen: Option<String>,
}
