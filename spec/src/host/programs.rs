//! `host.programs`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind::{Kind, Written, one};
use crate::reader::Reader;
use crate::shape::Shape::{List, Of};
use crate::shape::{Key, PATH, Section, TEXT, section};
use crate::tree::{Node, Pair};
use crate::value::without_defaults;
use crate::{Digest, Rule, mount};

#[rustfmt::skip]
const PROGRAM: Section = section("Program", &["url", "sha256"], &[
    ("url", TEXT, "Of a deb, an rpm, a tar archive or a program."),
    ("sha256", TEXT, "Of the download."),
    ("into", PATH, "Default: `/usr/local` for an archive, and `/usr/local/bin` for a program."),
]);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Programs(pub Vec<Program>);

/// A download that takes the place of the distribution's packages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub url: String,
    pub sha256: Digest,
    /// Where an archive is unpacked, or a single program put.
    pub into: Option<String>,
}

impl Kind for Programs {
    const KEY: Key = (
        "programs",
        List(&Of(&PROGRAM)),
        "Downloads to install instead of the distribution's packages.",
    );

    fn read(reader: &mut Reader, written: &Pair) -> Vec<Written<Self>> {
        one(written, |node| {
            let entries = reader.list(Some(node), "`programs`");
            Some(Programs(entries.iter().filter_map(|it| read_entry(reader, it)).collect()))
        })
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
        self.0.iter().map(|it| without_defaults(json!(it))).collect()
    }
}

impl fmt::Display for Programs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let downloads = self.0.iter().map(|it| format!("{} ({})", it.url, it.sha256.short()));
        f.write_str(&downloads.collect::<Vec<_>>().join(", "))
    }
}

fn read_entry(reader: &mut Reader, node: &Node) -> Option<Program> {
    let record = reader.record(node, "a program", &PROGRAM)?;
    let url = reader.require(&record, "url").and_then(|it| reader.url(it, "`url`"));
    let sha256 = reader.required(&record, "sha256", str::parse);
    let into = reader.optional(&record, "into", mount::clean_path);
    Some(Program { url: url?, sha256: sha256?, into })
}
