//! `host.registries`.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind::{Kind, Written, each, entry, login, summary};
use crate::Rule;
use crate::reader::Reader;
use crate::shape::Shape::{List, Of, Switch};
use crate::shape::{Key, REMOVE, SECRET, Section, TEXT, TEXTS, section};
use crate::text::quote;
use crate::tree::{Node, Pair};
use crate::value::{ValueError, without_defaults, word};

#[rustfmt::skip]
const REGISTRY: Section = section("Registry", &["host"], &[
    ("host", TEXT, "As in an image's name, such as `docker.io`."),
    ("mirrors", TEXTS, "URLs that are tried first, in order."),
    ("loginIsForMirrors", Switch, "`credentials` go to the mirrors, and the registry itself is never asked."),
    ("ca", TEXT, "A certificate, in PEM."),
    ("credentials", SECRET, "It holds `user:password`."),
    REMOVE,
]);
pub const REGISTRIES: &str = "/etc/containerd/certs.d";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub host: String,
    pub mirrors: Vec<String>,
    /// PEM.
    pub ca: Option<String>,
    /// The secret that holds `user:password`.
    pub credentials: Option<String>,
    #[serde(default, rename = "loginIsForMirrors", skip_serializing_if = "std::ops::Not::not")]
    pub login_is_for_mirrors: bool,
}

impl Registry {
    /// containerd shows a pull's login to every host that it asks, so a registry with a login of its own gets none.
    pub fn usable_mirrors(&self) -> &[String] {
        if self.credentials.is_some() && !self.login_is_for_mirrors { &[] } else { &self.mirrors }
    }

    /// Its `hosts.toml`, and then its CA's file, as far as it needs them.
    pub fn files(&self) -> Vec<PathBuf> {
        let needed = [
            (self.ca.is_some() || !self.mirrors.is_empty(), "hosts.toml"),
            (self.ca.is_some(), "ca.crt"),
        ];
        let folder = Path::new(REGISTRIES).join(&self.host);
        needed.iter().filter(|(needed, _)| *needed).map(|(_, name)| folder.join(name)).collect()
    }
}

impl Kind for Registry {
    const KEY: Key = ("registries", List(&Of(&REGISTRY)), "Mirrors, CAs and logins for images.");

    fn read(reader: &mut Reader, written: &Pair) -> Vec<Written<Self>> {
        each(reader, written, read_entry)
    }

    fn id(&self) -> Option<String> {
        Some(self.host.clone())
    }

    fn rule(&self) -> Rule {
        Rule::HostSetting
    }

    fn secret(&self) -> Option<&str> {
        self.credentials.as_deref()
    }

    fn render(&self) -> Value {
        json!([without_defaults(json!(self))])
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = if self.login_is_for_mirrors { " for them" } else { "" };
        let ca =
            self.ca.as_ref().map(|pem| format!(", a CA of {}", summary(pem))).unwrap_or_default();
        write!(f, "mirrors [{}]{ca}{}{whose}", self.mirrors.join(", "), login(self.secret()))
    }
}

fn read_entry(reader: &mut Reader, node: &Node) -> Option<Written<Registry>> {
    let record = reader.record(node, "a registry", &REGISTRY)?;
    let host = reader.required(&record, "host", registry_host);
    let mirrors = reader.list(record.get("mirrors"), "`mirrors`");
    let mut seen = HashSet::new();
    let mut mirror = |node: &Node| {
        let url = reader.url(node, "`mirrors`")?;
        if !seen.insert(url.trim_end_matches('/').to_ascii_lowercase()) {
            // containerd would reject the whole file.
            reader.forbid(node.span, format!("duplicate mirror {}", quote(&url)), "keep one");
        }
        Some(url)
    };
    let mirrors = mirrors.iter().filter_map(&mut mirror).collect();
    let ca = record.get("ca").and_then(|node| reader.certificate(node));
    let credentials = reader.secret(&record, "credentials");
    let login_is_for_mirrors = reader.switch(&record, "loginIsForMirrors");
    let registry = Registry { host: host?, mirrors, ca, credentials, login_is_for_mirrors };
    if let Some((flaw, help)) = login_flaw(&registry) {
        reader.forbid(node.span, format!("the login for {} {flaw}", quote(&registry.host)), help);
    }
    Some(entry(reader, registry, Some(&record), node.span))
}

fn registry_host(text: &str) -> Result<String, ValueError> {
    let help =
        "write a host as it stands in image names, such as docker.io or registry.example.com:5000";
    Ok(word(text, "_-.:", "a registry", help)?.to_ascii_lowercase())
}

fn login_flaw(registry: &Registry) -> Option<(&'static str, &'static str)> {
    let is_in_the_clear = |url: &String| {
        let host = url.strip_prefix("http://").and_then(|it| it.split([':', '/']).next());
        host.is_some_and(|it| !["127.0.0.1", "localhost"].contains(&it))
    };
    if registry.usable_mirrors() != registry.mirrors {
        Some((
            "would go to its mirrors too, so they are not used",
            "remove `mirrors` or `credentials`; if the login is the mirrors' own, add `loginIsForMirrors: true`",
        ))
    } else if !registry.login_is_for_mirrors {
        None
    } else if registry.mirrors.is_empty() || registry.credentials.is_none() {
        Some((
            "is said to be for mirrors",
            "give `mirrors` and `credentials`, or remove `loginIsForMirrors`",
        ))
    } else {
        registry
            .mirrors
            .iter()
            .any(is_in_the_clear)
            .then_some(("would cross the network in the clear", "use https://"))
    }
}
