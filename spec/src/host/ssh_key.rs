//! `host.sshKeys`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind::{Kind, Written, each, entry};
use crate::reader::Reader;
use crate::shape::Shape::{Either, List, Of};
use crate::shape::{Key, REMOVE, Section, TEXT, section};
use crate::text::is_control;
use crate::tree::{Node, Pair};
use crate::value::{ValueError, word};
use crate::{Digest, Rule};

#[rustfmt::skip]
const SSH_KEY: Section = section("SSH key", &["key"], &[
    ("key", TEXT, "The one line of a `.pub` file."),
    ("user", TEXT, "Default: `root`."),
    REMOVE,
]);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SshKey {
    pub user: String,
    pub key: String,
}

impl Kind for SshKey {
    const KEY: Key =
        ("sshKeys", List(&Either(&TEXT, &Of(&SSH_KEY))), "Public keys that may log in.");

    fn read(reader: &mut Reader, written: &Pair) -> Vec<Written<Self>> {
        each(reader, written, read_entry)
    }

    fn id(&self) -> Option<String> {
        // The same key with another comment is the same key.
        let bare =
            self.key.split(' ').max_by_key(|word| word.starts_with("AAAA")).unwrap_or(&self.key);
        Some(format!("{}.{}", self.user, Digest::of(bare.as_bytes()).short()))
    }

    fn rule(&self) -> Rule {
        Rule::HostSetting
    }

    fn secret(&self) -> Option<&str> {
        None
    }

    fn render(&self) -> Value {
        if self.user == "root" { json!([self.key]) } else { json!([self]) }
    }
}

impl fmt::Display for SshKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words =
            self.key.split(' ').map(|word| if word.starts_with("AAAA") { "…" } else { word });
        f.write_str(&words.collect::<Vec<_>>().join(" "))
    }
}

fn read_entry(reader: &mut Reader, node: &Node) -> Option<Written<SshKey>> {
    let (key, record) = reader.short_or_long(node, "an SSH key", &SSH_KEY)?;
    let Some(key) = key.as_str().and_then(public_key) else {
        let help = "paste the one line of a .pub file, and never a private key";
        return reader.fail_unquoted(key.span, "an entry of `sshKeys` is not a public key", help);
    };
    let user = match record.as_ref().and_then(|record| record.get("user")) {
        Some(user) => reader.parse(user, "`user`", user_name)?,
        None => "root".into(),
    };
    Some(entry(reader, SshKey { user, key }, record.as_ref(), node.span))
}

fn user_name(text: &str) -> Result<String, ValueError> {
    word(text, "_-.", "a user's name", "write one such as root")
}

/// One line of `authorized_keys`, options and comment included.
fn public_key(text: &str) -> Option<String> {
    let line = text.trim();
    let words: Vec<_> = line.split(' ').filter(|word| !word.is_empty()).collect();
    let is_key = |pair: &[&str]| match pair {
        [kind, data] => {
            ["ssh-", "ecdsa-", "sk-"].iter().any(|start| kind.starts_with(start))
                && data.starts_with("AAAA")
                && data.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
        }
        _ => false,
    };
    (!line.contains(is_control) && !line.starts_with('#') && words.windows(2).any(is_key))
        .then(|| line.to_owned())
}
