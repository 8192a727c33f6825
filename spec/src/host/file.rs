//! `host.files`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::guarded_paths;
use super::kind::{Kind, Written, each, summary};
use crate::Rule;
use crate::mount::{clean_path, is_within};
use crate::reader::Reader;
use crate::shape::Shape::{List, Of};
use crate::shape::{Key, PATH, REMOVE, SECRET, Section, TEXT, section};
use crate::tree::{Node, Pair};
use crate::value::{ValueError, invalid};

#[rustfmt::skip]
const FILE: Section = section("File", &["path"], &[
    ("path", PATH, "A file that was there comes back when this one leaves the spec."),
    ("content", TEXT, "The file's text. It is stored in the clear."),
    ("secret", SECRET, "Instead of `content`."),
    ("mode", TEXT, "In octal. Default: 0644, or 0600 with `secret`, which others may never read."),
    REMOVE,
]);
/// A wrong line in these locks people out, breaks the boot, or fights with the rest of Drover.
const NOT_FILES: &[&str] = &[
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/etc/drover",
    "/etc/fstab",
    "/etc/group",
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/pki",
    "/etc/passwd",
    "/etc/shadow",
    "/etc/systemd/system/kubelet.service.d",
    "/var/lib/drover-agent",
    "/var/lib/kubelet/config.json",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/kubelet/pki",
];
pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: String,
    pub content: Content,
    pub mode: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Content {
    Text(String),
    /// By name.
    Secret(String),
}

impl Kind for File {
    const KEY: Key = ("files", List(&Of(&FILE)), "They belong to root.");

    fn read(reader: &mut Reader, written: &Pair) -> Vec<Written<Self>> {
        each(reader, written, read_entry)
    }

    fn id(&self) -> Option<String> {
        Some(self.path.clone())
    }

    fn rule(&self) -> Rule {
        if self.path == CONTAINERD_CONFIG { Rule::ContainerdSetting } else { Rule::HostSetting }
    }

    fn secret(&self) -> Option<&str> {
        match &self.content {
            Content::Secret(name) => Some(name),
            Content::Text(_) => None,
        }
    }

    fn render(&self) -> Value {
        let (source, value) = match &self.content {
            Content::Text(text) => ("content", text),
            Content::Secret(name) => ("secret", name),
        };
        json!([{"path": self.path, source: value, "mode": format!("{:04o}", self.mode)}])
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Content::Text(text) => write!(f, "{}, mode {:04o}", summary(text), self.mode),
            Content::Secret(name) => write!(f, "the secret {name}, mode {:04o}", self.mode),
        }
    }
}

fn read_entry(reader: &mut Reader, node: &Node) -> Option<Written<File>> {
    let record = reader.record(node, "a file", &FILE)?;
    let path = reader.required(&record, "path", file_path);
    if reader.is_removal(&record) {
        return Some(Written::Removed(Some(path?), node.span));
    }
    if let Some((path, written)) = path.as_ref().zip(record.get("path")) {
        reader.guard(guarded_paths::refusal(path), "a file at", path, written.span);
    }
    let (content, usual_mode) = match (record.get("content"), record.get("secret")) {
        (Some(text), None) => (reader.lines(text, "`content`").map(Content::Text), 0o644),
        (None, Some(_)) => (reader.secret(&record, "secret").map(Content::Secret), 0o600),
        _ if record.is_excused("content") || record.is_excused("secret") => return None,
        _ => {
            let help = "give it one of them; an empty file has `content: \"\"`";
            return reader.fail(node.span, "a file needs either `content` or `secret`", help);
        }
    };
    let mode =
        record.get("mode").map_or(Some(usual_mode), |it| reader.parse(it, "`mode`", parse_mode));
    if let (Some(Content::Secret(_)), Some(written)) = (&content, record.get("mode"))
        && mode.is_some_and(|it| it & 0o007 != 0)
    {
        let message = "with this `mode`, every user of the node could use the secret";
        reader.forbid(written.span, message, "end the mode in 0, such as 0600");
    }
    Some(Written::Set(File { path: path?, content: content?, mode: mode? }, node.span))
}

fn file_path(text: &str) -> Result<String, String> {
    let path = clean_path(text).map_err(|error| error.to_string())?;
    let is_keys = path.ends_with("/.ssh/authorized_keys");
    match NOT_FILES.iter().find(|it| is_within(&path, it) || is_within(it, &path)) {
        Some(taken) => Err(format!("Drover writes no file at or in {taken}; choose another path")),
        None if is_keys => Err("that would replace other people's keys; use `sshKeys`".into()),
        None => Ok(path),
    }
}

/// Always octal, however it is written.
fn parse_mode(text: &str) -> Result<u32, ValueError> {
    let digits = text.strip_prefix("0o").unwrap_or(text);
    let mode =
        u32::from_str_radix(digits, 8).ok().filter(|mode| digits.len() >= 3 && *mode <= 0o777);
    mode.ok_or_else(|| invalid(text, "a file's mode", "write one such as 0644"))
}
