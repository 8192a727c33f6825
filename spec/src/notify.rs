//! `notify`: the webhook that is told how rollouts go.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::reader::Reader;
use crate::tree::Node;
use crate::value::{has_host_and_port, parse_duration};
use crate::{Digest, keys};

const STALLED_AFTER: Duration = Duration::from_mins(15);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Notify {
    pub webhook: Webhook,
    pub stalled_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Webhook {
    Url(String),
    /// The name of a secret that holds the URL.
    Secret(String),
}

impl Webhook {
    /// `None` if it is no HTTP URL.
    pub fn host_of(url: &str) -> Option<String> {
        let url: http::Uri = url.parse().ok()?;
        let is_http = matches!(url.scheme_str(), Some("http" | "https"));
        url.authority().filter(|it| is_http && has_host_and_port(it)).map(|it| it.host().to_owned())
    }

    pub fn secret(&self) -> Option<&str> {
        match self {
            Webhook::Url(_) => None,
            Webhook::Secret(name) => Some(name),
        }
    }
}

/// Whoever knows a webhook's path can post to it, so only its host is shown.
impl fmt::Display for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Webhook::Url(url) => {
                let host = Webhook::host_of(url).unwrap_or_default();
                write!(f, "a URL at {host} ({})", Digest::of(url.as_bytes()).short())
            }
            Webhook::Secret(name) => write!(f, "the URL in the secret {name}"),
        }
    }
}

impl Reader<'_> {
    pub(crate) fn notify(&mut self, node: &Node) -> Option<Notify> {
        if node.as_map().is_none() {
            return Some(Notify { webhook: self.webhook_url(node)?, stalled_after: STALLED_AFTER });
        }
        let record = self.record(node, "`notify`", &keys::NOTIFY)?;
        let webhook = match (record.get("url"), record.get("secret")) {
            (Some(url), None) => self.webhook_url(url),
            (None, Some(_)) => self.secret(&record, "secret").map(Webhook::Secret),
            _ => self.fail_unquoted(
                node.span,
                "`notify` needs either `url` or `secret`",
                "store the URL with `drover secret set NAME`, and write `secret: NAME`",
            ),
        };
        let stalled_after = self.optional(&record, "stalledAfter", parse_duration);
        Some(Notify { webhook: webhook?, stalled_after: stalled_after.unwrap_or(STALLED_AFTER) })
    }

    fn webhook_url(&mut self, node: &Node) -> Option<Webhook> {
        match node.as_str().filter(|it| Webhook::host_of(it).is_some()) {
            Some(url) => Some(Webhook::Url(url.into())),
            None => self.fail_unquoted(
                node.span,
                "`notify` needs one HTTP URL",
                "write `notify: {url: https://...}`, or `notify: {secret: NAME}`",
            ),
        }
    }
}
