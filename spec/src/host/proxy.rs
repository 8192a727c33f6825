//! `host.proxy`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind::{Kind, Written, login, one};
use crate::Rule;
use crate::reader::Reader;
use crate::shape::Shape::{Either, Of};
use crate::shape::{Key, SECRET, Section, TEXT, TEXTS, section};
use crate::tree::{Node, Pair};
use crate::value::{ValueError, invalid, without_defaults};

#[rustfmt::skip]
const PROXY: Section = section("Proxy", &["url"], &[
    ("url", TEXT, "Without a password."),
    ("noProxy", TEXTS, "Hosts, domains and networks that are reached directly."),
    ("credentials", SECRET, "It holds `user:password`."),
]);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Proxy {
    pub url: String,
    pub no_proxy: Vec<String>,
    /// The secret that holds `user:password`.
    pub credentials: Option<String>,
}

impl Kind for Proxy {
    const KEY: Key = (
        "proxy",
        Either(&TEXT, &Of(&PROXY)),
        "For containerd's pulls, and for installing a new machine.",
    );

    fn read(reader: &mut Reader, written: &Pair) -> Vec<Written<Self>> {
        one(written, |node| read_value(reader, node))
    }

    fn id(&self) -> Option<String> {
        None
    }

    fn rule(&self) -> Rule {
        Rule::ContainerdSetting
    }

    fn secret(&self) -> Option<&str> {
        self.credentials.as_deref()
    }

    fn render(&self) -> Value {
        without_defaults(json!(self))
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}, not for [{}]", self.url, login(self.secret()), self.no_proxy.join(", "))
    }
}

fn read_value(reader: &mut Reader, node: &Node) -> Option<Proxy> {
    let (url, record) = reader.short_or_long(node, "`proxy`", &PROXY)?;
    let url = reader.url(url, "`proxy`");
    let no_proxy = record.as_ref().and_then(|record| record.get("noProxy"));
    let no_proxy = no_proxy.map(|it| reader.words(it, "noProxy", ',', direct_host));
    let credentials = record.and_then(|record| reader.secret(&record, "credentials"));
    Some(Proxy { url: url?, no_proxy: no_proxy.unwrap_or_default(), credentials })
}

fn direct_host(text: &str) -> Result<String, ValueError> {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:/*[]".contains(c)) {
        return Ok(text.to_owned());
    }
    Err(invalid(
        text,
        "a host, a domain or a network",
        "write one such as .example.com or 10.0.0.0/8",
    ))
}
