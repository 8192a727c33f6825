//! The way to a coordinator through an HTTP proxy. TLS runs inside the tunnel, so the proxy reads nothing.

use std::str::FromStr;
use std::{fmt, io};

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tower::ServiceExt;

use crate::text::error_chain;

/// Its URL, which may hold a password. That is never displayed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxy(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "that is no HTTP proxy; write http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, with %40 for an @ in the password"
)]
pub struct BadProxy;

impl FromStr for Proxy {
    type Err = BadProxy;

    fn from_str(text: &str) -> Result<Proxy, BadProxy> {
        let proxy = Proxy(text.trim().into());
        proxy.parts().map(|_| proxy).ok_or(BadProxy)
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts();
        f.write_str(parts.as_ref().and_then(|it| it.uri().authority()).map_or("", |it| it.as_str()))
    }
}

impl Proxy {
    /// The one that `$HTTPS_PROXY` names, unless `$NO_PROXY` covers all of `servers`.
    pub fn of_environment(servers: &str) -> Option<Proxy> {
        let matcher = Matcher::from_env();
        let mut targets = servers
            .split(',')
            .filter_map(|it| target(it.trim().trim_start_matches("https://")).ok());
        targets.find_map(|it| matcher.intercept(&it))?;
        ["HTTPS_PROXY", "https_proxy"].iter().find_map(|it| std::env::var(it).ok()?.parse().ok())
    }

    fn parts(&self) -> Option<Intercept> {
        // Without this, the start of a password with a slash in it would pass for the host.
        let after_scheme = self.0.trim_start_matches("http://").trim_end_matches('/');
        let is_bare = !after_scheme.contains(['/', '?', '#']);
        let parts = Matcher::builder()
            .all(self.0.as_str())
            .build_strict()
            .ok()?
            .intercept(&Uri::from_static("https://any"));
        parts.filter(|it| is_bare && it.uri().scheme_str() == Some("http"))
    }

    pub(crate) async fn connect(&self, address: &str) -> io::Result<TcpStream> {
        let parts = self.parts().ok_or_else(|| io::Error::other(BadProxy))?;
        let mut tunnel = Tunnel::new(parts.uri().clone(), HttpConnector::new());
        if let Some(login) = parts.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        let failed =
            |error| io::Error::other(format!("through the proxy {self}: {}", error_chain(&error)));
        Ok(tunnel.oneshot(target(address)?).await.map_err(failed)?.into_inner())
    }
}

fn target(address: &str) -> io::Result<Uri> {
    format!("https://{address}").parse().map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_displayed() {
        for text in [
            "http://gate:3128",
            "gate:3128",
            " http://me:hush@gate:3128/\n",
            "http://me:hush%40x@gate:3128",
        ] {
            assert_eq!(text.parse::<Proxy>().unwrap().to_string(), "gate:3128");
        }
        for text in
            ["", "https://gate", "socks5://gate:1080", "http://me:12/hush@gate:3128", "http://a b"]
        {
            assert!(text.parse::<Proxy>().is_err(), "{text}");
        }
    }
}
