//! The coordinator's own requests. Any 2xx is a success, and no redirect is followed: only the given URL is asked.

use std::time::Duration;

use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn get(url: String) -> Result<(), String> {
    call(move |agent| agent.get(url).call()).await
}

pub async fn post_json(url: String, json: String) -> Result<(), String> {
    call(move |agent| agent.post(url).content_type("application/json").send(json)).await
}

async fn call(
    send: impl FnOnce(Agent) -> Result<Response<Body>, ureq::Error> + Send + 'static,
) -> Result<(), String> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let config = Agent::config_builder().tls_config(tls).timeout_global(Some(TIMEOUT));
    let agent = config.max_redirects(0).http_status_as_error(false).build().into();
    match tokio::task::spawn_blocking(|| send(agent)).await.map_err(|it| it.to_string())? {
        Ok(answer) if answer.status().is_success() => Ok(()),
        Ok(answer) => Err(format!("it answers {}", answer.status())),
        // Its words quote the URL, which may be a secret.
        Err(ureq::Error::BadUri(_)) => Err("its URL cannot be used".into()),
        Err(error) => Err(error.to_string()),
    }
}
