//! `host.preInstallScript`.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind::{Kind, Written, one, summary};
use crate::Rule;
use crate::reader::Reader;
use crate::shape::Shape::{Either, Of};
use crate::shape::{DURATION, Key, Section, TEXT, section};
use crate::tree::{Node, Pair};
use crate::value::parse_timeout;

#[rustfmt::skip]
const SCRIPT: Section = section("Script", &["script"], &[
    ("script", TEXT, "Run by `sh -e`, unless it starts with `#!`."),
    ("timeout", DURATION, "Default: 10m."),
]);
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    pub script: String,
    pub timeout: Duration,
}

impl Kind for Script {
    const KEY: Key = (
        "preInstallScript",
        Either(&TEXT, &Of(&SCRIPT)),
        "Runs once, as root, before the first join.",
    );

    fn read(reader: &mut Reader, written: &Pair) -> Vec<Written<Self>> {
        one(written, |node| read_value(reader, node))
    }

    fn id(&self) -> Option<String> {
        None
    }

    fn rule(&self) -> Rule {
        Rule::InstallSetting
    }

    fn secret(&self) -> Option<&str> {
        None
    }

    fn render(&self) -> Value {
        json!({"script": self.script, "timeout": humantime::format_duration(self.timeout).to_string()})
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, for at most {}",
            summary(&self.script),
            humantime::format_duration(self.timeout)
        )
    }
}

fn read_value(reader: &mut Reader, node: &Node) -> Option<Script> {
    let (script, record) = reader.short_or_long(node, "`preInstallScript`", &SCRIPT)?;
    let timeout = record.and_then(|record| record.get("timeout"));
    let timeout =
        timeout.map_or(Some(SCRIPT_TIMEOUT), |it| reader.parse(it, "`timeout`", parse_timeout));
    Some(Script { script: reader.lines(script, "`script`")?, timeout: timeout? })
}
