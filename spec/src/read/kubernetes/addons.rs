//! `addons`, and the `attachments` that hold their files and rendered charts.

use std::collections::HashMap;
use std::time::Duration;

use crate::kubernetes::{Addon, CHART, FOR_UPGRADE, Manifest};
use crate::reader::{Reader, Record};
use crate::tree::{self, Node};
use crate::value::parse_timeout;
use crate::{Source, keys, names};

const MAX_ADDONS: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(300);

impl Reader<'_> {
    pub(super) fn addons(&mut self, section: &Record, attachments: Option<&Node>) -> Vec<Addon> {
        let (written, mut seen) = (self.list(section.get("addons"), "`addons`"), HashMap::new());
        if let Some(extra) = written.get(MAX_ADDONS) {
            self.error(
                extra.span,
                format!("there are more than {MAX_ADDONS} add-ons"),
                "merge some",
            );
            return Vec::new();
        }
        let addon = |node: &Node| {
            let record = self.record(node, "an add-on", &keys::ADDON)?;
            let name = self
                .require(&record, "name")
                .and_then(|it| self.checked(it, "`name`", names::check_pool_name));
            if let Some(first) = name.clone().and_then(|it| seen.insert(it, node.span)) {
                self.duplicate("add-on", node.span, first);
            }
            let timeout = self.optional(&record, "timeout", parse_timeout).unwrap_or(TIMEOUT);
            let namespace = record
                .get("namespace")
                .and_then(|it| self.checked(it, "`namespace`", names::check_namespace));
            let for_upgrade =
                format!("{CHART}{}{FOR_UPGRADE}", name.as_deref().unwrap_or_default());
            let chart = self.chart(&record, attachments.and_then(|it| it.get(&for_upgrade)));
            let manifest = self.manifest(node, &record, name.as_deref(), attachments)?;
            Some(Addon { name: name?, manifest, timeout, namespace, chart })
        };
        written.iter().filter_map(addon).collect()
    }

    fn manifest(
        &mut self,
        addon: &Node,
        record: &Record,
        name: Option<&str>,
        attachments: Option<&Node>,
    ) -> Option<Manifest> {
        let written = ["manifest", "file", "chart", "url"].map(|key| record.get(key));
        let (place, text) = match written {
            [Some(inline), None, None, None] => (inline, self.lines(inline, "`manifest`")?),
            [None, Some(place), None, None] | [None, None, Some(place), None] => {
                let key = match record.get("chart") {
                    Some(_) => format!("{CHART}{}", name?),
                    None => self.text(place, "`file`")?.to_owned(),
                };
                match attachments.and_then(|it| it.get(&key)) {
                    Some(content) => (place, self.lines(content, "an attachment")?),
                    None => return Some(Manifest::Unread(key)),
                }
            }
            [None, None, None, Some(url)] => {
                let sha256 = self.required(record, "sha256", str::parse);
                return Some(Manifest::Download { url: self.url(url, "`url`")?, sha256: sha256? });
            }
            _ => {
                return self.fail(
                    addon.span,
                    "an add-on needs one of `manifest`, `file`, `url` and `chart`",
                    "give it exactly one",
                );
            }
        };
        let text = text.replace("\r\n", "\n");
        match flaw(&text) {
            // It may hold a Secret.
            Some(flaw) => {
                self.fail_unquoted(place.span, &format!("in this manifest, {flaw}"), "correct it")
            }
            None => Some(Manifest::Text(text)),
        }
    }
}

fn flaw(manifest: &str) -> Option<String> {
    let documents =
        match tree::parse_foreign(&Source { name: String::new(), text: manifest.into() }) {
            Ok(documents) if documents.is_empty() => return Some("there is no object".into()),
            Ok(documents) => documents,
            Err(problem) => {
                return Some(format!(
                    "line {} is {}",
                    problem.location().map_or(1, |it| it.line),
                    problem.message()
                ));
            }
        };
    let mut objects =
        documents.iter().flat_map(|it| match it.get("items").and_then(Node::as_list) {
            Some(items) if it.get("metadata").is_none_or(|it| it.get("name").is_none()) => items,
            _ => std::slice::from_ref(it),
        });
    let lacks = |it: &&Node| {
        [it.get("apiVersion"), it.get("kind"), it.get("metadata").and_then(|it| it.get("name"))]
            .iter()
            .any(|part| part.and_then(Node::as_str).is_none())
    };
    let line = objects.find(lacks)?.span.line;
    Some(format!("the object on line {line} lacks `apiVersion`, `kind` or `metadata.name`"))
}
