//! HTTP requests, and bare connections to a server.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use drover_proto::durable::FileError;
use reqwest::{Client, ClientBuilder, Proxy, Response};

use super::error::HostError;

const SERVER_PATIENCE: Duration = Duration::from_secs(5);
const CONNECT_PATIENCE: Duration = Duration::from_secs(20);
/// A transfer that stalls for this long has failed.
pub const STALL: Duration = Duration::from_secs(60);

/// Opens a connection to the host of a URL, and sends nothing. The error begins with the address.
pub async fn try_server(url: &str) -> Result<(), String> {
    let uri: http::Uri = url.parse().map_err(|_| "an address that is not a URL")?;
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("http") { 80 } else { 443 });
    let address = format!("{}:{port}", uri.host().unwrap_or_default());
    let connect = tokio::time::timeout(SERVER_PATIENCE, tokio::net::TcpStream::connect(&address));
    let outcome = connect.await.unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()));
    outcome.map(drop).map_err(|error| format!("{address}: {error}"))
}

/// Asks a health endpoint, directly. It sends no secret, so any certificate will do.
pub async fn ask_health(url: &str, limit: Duration) -> reqwest::Result<Response> {
    let client = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).timeout(limit);
    client.build()?.get(url).send().await
}

pub async fn is_healthy(url: &str, limit: Duration) -> bool {
    ask_health(url, limit).await.is_ok_and(|answer| answer.status().is_success())
}

/// For servers that the spec names. With no `proxy`, the agent's environment says whether there is one.
pub fn remote(proxy: Option<Proxy>) -> ClientBuilder {
    let client = Client::builder().connect_timeout(CONNECT_PATIENCE).tcp_user_timeout(STALL);
    match proxy {
        Some(proxy) => client.proxy(proxy),
        None => client,
    }
}

pub async fn save_body(mut answer: Response, path: &Path) -> Result<(), HostError> {
    let mut file = File::create(path).map_err(FileError::on("write", path))?;
    while let Some(chunk) = answer.chunk().await? {
        file.write_all(&chunk).map_err(FileError::on("write", path))?;
    }
    Ok(())
}
