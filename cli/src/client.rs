//! Finds the coordinator and connects to it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use drover_proto::MAX_ADMIN_MESSAGE;
use drover_proto::channel::{DialError, Patience, dial};
use drover_proto::credentials::Credentials;
use drover_proto::v1::admin_client::AdminClient;
use drover_spec::Source;
use tonic::transport::Channel;

use crate::args::Global;
use crate::failure::{Failure, Outcome};

const ELECTION_PATIENCE: Duration = Duration::from_secs(15);
const ELECTION_POLL: Duration = Duration::from_millis(250);

pub type Client = AdminClient<Channel>;

pub async fn connect(global: &Global) -> Outcome<Client> {
    let mut credentials = stored(global)?;
    credentials.server = global.server.clone().unwrap_or(credentials.server);
    let began = Instant::now();
    loop {
        match dial(&credentials, Patience::COMMAND).await {
            Err(DialError::NoLeader) if began.elapsed() < ELECTION_PATIENCE => {
                tokio::time::sleep(ELECTION_POLL).await
            }
            channel => {
                return Ok(AdminClient::new(channel?).max_decoding_message_size(MAX_ADMIN_MESSAGE));
            }
        }
    }
}

pub fn config_path(global: &Global) -> PathBuf {
    global
        .config
        .clone()
        .or_else(|| Some(dirs::config_dir()?.join("drover/config.yaml")))
        .unwrap_or_default()
}

pub fn stored(global: &Global) -> Outcome<Credentials> {
    let path = config_path(global);
    let hint = "point --config or $DROVER_CONFIG at a copy of admin.yaml from the coordinator's data folder";
    let bytes = std::fs::read(&path).map_err(|error| {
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
