//! Finds the coordinator and connects to it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drover_proto::channel::{DialError, Patience, dial};
use drover_proto::credentials::{Credentials, Holder, USER_LIFE, signing_request};
use drover_proto::v1::admin_client::AdminClient;
use drover_proto::{MAX_ADMIN_MESSAGE, v1};
use tonic::transport::Channel;

use crate::config::{self, read};
use crate::failure::{Failure, Outcome, say};

const ELECTION_PATIENCE: Duration = Duration::from_secs(15);
const ELECTION_POLL: Duration = Duration::from_millis(250);
const RENEW_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);
/// Longer than any `--ttl`.
const FROM_EARLIER_RELEASE: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub type Client = AdminClient<Channel>;

/// What a user has said about which coordinator they mean.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub config: Option<PathBuf>,
    pub context: Option<String>,
    pub server: Option<String>,
}

pub async fn connect(target: &Target) -> Outcome<Client> {
    let credentials = credentials(target)?;
    let mut client = reach(&credentials).await?;
    if let Ok(holder) = Holder::from_pem(&credentials.certificate)
        && is_due(&holder)
        && let Err(failure) = renew(&mut client, &config_path(target)?).await
        && (holder.renew_at() < jiff::Timestamp::now() || holder.life() > FROM_EARLIER_RELEASE)
    {
        let end = match holder.life() > FROM_EARLIER_RELEASE {
            true => "90 days after the coordinator's upgrade".into(),
            false => format!("on {}", holder.not_after),
        };
        say(&format!("warning: your certificate ends {end}, and was not renewed: {failure}"));
    }
    Ok(client)
}

/// One with another life is for a user who was added for a set time.
fn is_due(holder: &Holder) -> bool {
    let is_usual = holder.life().abs_diff(USER_LIFE) < Duration::from_secs(60);
    (is_usual && holder.age() > RENEW_AFTER) || holder.life() > FROM_EARLIER_RELEASE
}

async fn renew(client: &mut Client, path: &Path) -> Outcome<()> {
    let path = path.canonicalize()?;
    // Replacing it would make it another user's, which the coordinator could not read.
    if !path.is_file() || path.metadata()?.uid() != nix::unistd::geteuid().as_raw() {
        return Err(Failure::Failed(format!("{} is not a file of your own", path.display())));
    }
    let stored = read(&path)?;
    let request =
        v1::RenewRequest { signing_request: signing_request(&stored.key)?, in_passing: true };
    let v1::RenewResponse { certificate, ca } = client.renew_user(request).await?.into_inner();
    Ok(Credentials { certificate, ca, ..stored }.save(&path)?)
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

pub fn config_path(target: &Target) -> Outcome<PathBuf> {
    let from_variable = std::env::var_os("DROVER_CONFIG").map(PathBuf::from);
    match (&target.config, target.context.as_deref()) {
        (Some(path), None) => Ok(path.clone()),
        (Some(_), Some(_)) if target.config != from_variable => {
            Err(Failure::BadInput("--config and --context each name a cluster; keep one".into()))
        }
        (_, name) => config::config(name),
    }
}

/// With the address that `--server` gives.
pub fn credentials(target: &Target) -> Outcome<Credentials> {
    let stored = read(&config_path(target)?)?;
    Ok(Credentials { server: target.server.clone().unwrap_or(stored.server), ..stored })
}
