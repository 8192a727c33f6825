//! Commands and HTTP clients that reach the network through the config's proxy.

use std::path::Path;
use std::time::Duration;

use drover_engine::Backoff;
use drover_proto::text::error_chain;
use drover_spec::NodeConfig;
use drover_spec::host::Proxy;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use reqwest::{Client, ClientBuilder, NoProxy, StatusCode};
use tokio::process::Command;

use super::error::HostError;
use super::{http, secrets};

const NEVER_PROXIED: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const RETRIES: u32 = 3;
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(4) };

pub struct Tools(Vec<(String, String)>);

impl Tools {
    pub fn of(config: &NodeConfig) -> Result<Tools, HostError> {
        proxy_variables(config, &secrets::unproxied(), secrets::read).map(Tools)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.envs(self.0.iter().cloned()).env("DEBIAN_FRONTEND", "noninteractive");
        command
    }

    /// A script or a package manager may print its environment.
    pub fn without_login(&self, words: String) -> String {
        let logins = self.0.iter().filter_map(|(_, url)| url.split_once("://")?.1.split_once('@'));
        logins.fold(words, |words, (login, _)| words.replace(login, "(the login)"))
    }

    pub fn http(&self) -> Result<ClientBuilder, HostError> {
        let variable = |name: &str| self.0.iter().find(|it| it.0 == name).map(|it| &*it.1);
        let proxy = variable("https_proxy").map(reqwest::Proxy::all).transpose()?;
        let direct = variable("no_proxy").and_then(NoProxy::from_string);
        Ok(http::remote(proxy.map(|it| it.no_proxy(direct))))
    }

    /// A client that trusts the machine's CAs. One that has none can still reach a plain `http://` server.
    pub fn client(&self, adjust: fn(ClientBuilder) -> ClientBuilder) -> Result<Client, HostError> {
        match adjust(self.http()?).build() {
            Ok(client) => Ok(client),
            Err(_) => Ok(adjust(self.http()?).tls_certs_only([]).build()?),
        }
    }

    pub async fn download(&self, url: &str, file: &Path) -> Result<(), HostError> {
        let client = self.client(|it| it.read_timeout(http::STALL))?;
        let mut failures = 0;
        loop {
            let once = async {
                http::save_body(client.get(url).send().await?.error_for_status()?, file).await
            };
            match once.await {
                Err(HostError::Http(error)) if failures < RETRIES && may_pass(&error) => {}
                Err(error) => {
                    return Err(HostError::Refused(format!(
                        "cannot download {url}: {}",
                        error_chain(&error)
                    )));
                }
                Ok(()) => return Ok(()),
            }
            tokio::time::sleep(RETRY.after(failures)).await;
            failures += 1;
        }
    }

    pub fn masked(&self, error: HostError) -> HostError {
        HostError::Refused(self.without_login(error_chain(&error)))
    }
}

pub type ReadSecret<E> = fn(&NodeConfig, &str) -> Result<Vec<u8>, E>;

/// In both spellings: curl and apt read only the one, and other programs only the other.
pub fn proxy_variables<E>(
    config: &NodeConfig,
    unproxied: &[String],
    secret: ReadSecret<E>,
) -> Result<Vec<(String, String)>, E> {
    let Some(Proxy { url, no_proxy, credentials }) = config.proxy() else { return Ok(Vec::new()) };
    let mut url = url.clone();
    if let Some(name) = credentials {
        let login = secret(config, name)?;
        let parts = login.trim_ascii_end().splitn(2, |byte| *byte == b':');
        let parts: Vec<_> =
            parts.map(|part| percent_encode(part, NON_ALPHANUMERIC).to_string()).collect();
        url = url.replacen("://", &format!("://{}@", parts.join(":")), 1);
    }
    let direct: Vec<_> = NEVER_PROXIED
        .into_iter()
        .chain(no_proxy.iter().chain(unproxied).map(String::as_str))
        .collect();
    let variables =
        [("http_proxy", url.clone()), ("https_proxy", url), ("no_proxy", direct.join(","))];
    let both = |(name, value): (&str, String)| {
        [(name.to_uppercase(), value.clone()), (name.into(), value)]
    };
    Ok(variables.into_iter().flat_map(both).collect())
}

fn may_pass(error: &reqwest::Error) -> bool {
    match error.status() {
        Some(status) => status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
        None => error.is_timeout() || error.is_body() || error.is_decode(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_proxys_login_stays_out_of_errors() {
        let tools = super::Tools(vec![("http_proxy".into(), "http://me:p%40ss@proxy:3128".into())]);
        assert_eq!(
            tools.without_login("+ curl -x http://me:p%40ss@proxy:3128".into()),
            "+ curl -x http://(the login)@proxy:3128"
        );
    }
}
