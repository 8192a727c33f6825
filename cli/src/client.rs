//! Finds the coordinator and connects to it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drover_proto::MAX_ADMIN_MESSAGE;
use drover_proto::channel::{DialError, Patience, dial};
use drover_proto::credentials::Credentials;
use drover_proto::v1::admin_client::AdminClient;
use drover_spec::Source;
use tonic::transport::Channel;

use crate::args::Global;
use crate::context;
use crate::failure::{Failure, Outcome};

const ELECTION_PATIENCE: Duration = Duration::from_secs(15);
const ELECTION_POLL: Duration = Duration::from_millis(250);

pub type Client = AdminClient<Channel>;

pub async fn connect(global: &Global) -> Outcome<Client> {
    Ok(reach(&credentials(global)?).await?)
}

pub async fn reach(credentials: &Credentials) -> Result<Client, DialError> {
    let began = Instant::now();
    loop {
        match dial(credentials, Patience::COMMAND).await {
            Err(DialError::NoLeader) if began.elapsed() < ELECTION_PATIENCE => {
                tokio::time::sleep(ELECTION_POLL).await
            }
            channel => {
                return Ok(AdminClient::new(channel?).max_decoding_message_size(MAX_ADMIN_MESSAGE));
            }
        }
    }
}

pub fn config_path(global: &Global) -> Outcome<PathBuf> {
    let from_variable = std::env::var_os("DROVER_CONFIG").map(PathBuf::from);
    match (&global.config, global.context.as_deref()) {
        (Some(path), None) => Ok(path.clone()),
        (Some(_), Some(_)) if global.config != from_variable => {
            Err(Failure::BadInput("--config and --context each name a cluster; keep one".into()))
        }
        (_, name) => context::config(name),
    }
}

/// With the address that `--server` gives.
pub fn credentials(global: &Global) -> Outcome<Credentials> {
    let stored = read(&config_path(global)?)?;
    Ok(Credentials { server: global.server.clone().unwrap_or(stored.server), ..stored })
}

pub fn read(path: &Path) -> Outcome<Credentials> {
    let hint = "give a copy of admin.yaml from the coordinator's data folder to `drover context add`, --config or $DROVER_CONFIG";
    let bytes = std::fs::read(path).map_err(|error| {
        Failure::BadInput(format!("cannot read {}: {error}; {hint}", path.display()))
    })?;
    // The parser's own message would quote the file, and with it the key.
    let parsed = Source::from_bytes(String::new(), &bytes)
        .ok()
        .and_then(|file| serde_saphyr::from_str(&file.text).ok());
    parsed.ok_or_else(|| {
        Failure::BadInput(format!(
            "{} does not hold `server`, `ca`, `certificate` and `key`; {hint}",
            path.display()
        ))
    })
}
