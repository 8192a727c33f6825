//! Finds the coordinator and connects to it.

use drover_proto::MAX_ADMIN_MESSAGE;
use drover_proto::channel::dial;
use drover_proto::credentials::Credentials;
use drover_proto::v1::admin_client::AdminClient;
use drover_spec::Source;
use tonic::transport::Channel;

use crate::args::Global;
use crate::failure::{Failure, Outcome};

pub type Client = AdminClient<Channel>;

pub async fn connect(global: &Global) -> Outcome<Client> {
    Ok(AdminClient::new(dial(&credentials(global)?).await?)
        .max_decoding_message_size(MAX_ADMIN_MESSAGE))
}

fn credentials(global: &Global) -> Outcome<Credentials> {
    let path = global
        .config
        .clone()
        .or_else(|| Some(dirs::config_dir()?.join("drover/config.yaml")))
        .unwrap_or_default();
    let hint = "point --config or $DROVER_CONFIG at a copy of admin.yaml from the coordinator's data folder";
    let bytes = std::fs::read(&path).map_err(|error| {
        Failure::BadInput(format!("cannot read {}: {error}; {hint}", path.display()))
    })?;
    // The parser's own message would quote the file, and with it the key.
    let parsed = Source::from_bytes(String::new(), &bytes)
        .ok()
        .and_then(|file| serde_saphyr::from_str(&file.text).ok());
    let credentials: Credentials = parsed.ok_or_else(|| {
        Failure::BadInput(format!(
            "{} does not hold `server`, `ca`, `certificate` and `key`; {hint}",
            path.display()
        ))
    })?;
    Ok(Credentials { server: global.server.clone().unwrap_or(credentials.server), ..credentials })
}
