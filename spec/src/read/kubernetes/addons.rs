//! `addons`, and the `attachments` that hold the files which they name.

use std::collections::HashMap;
use std::time::Duration;

use crate::kubernetes::{Addon, Manifest};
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
            Some(Addon {
                manifest: self.manifest(node, &record, attachments)?,
                name: name?,
                timeout,
            })
        };
        written.iter().filter_map(addon).collect()
    }

    fn manifest(
        &mut self,
        addon: &Node,
        record: &Record,
        attachments: Option<&Node>,
    ) -> Option<Manifest> {
        let (place, text) = match ["manifest", "file", "url"].map(|key| record.get(key)) {
            [Some(inline), None, None] => (inline, self.lines(inline, "`manifest`")?),
            [None, Some(file), None] => {
                let path = self.text(file, "`file`")?;
                match attachments.and_then(|it| it.get(path)) {
                    Some(content) => (file, self.lines(content, "an attachment")?),
                    None => return Some(Manifest::Unread(path.into())),
                }
            }
            [None, None, Some(url)] => {
                let sha256 = self.required(record, "sha256", str::parse);
                return Some(Manifest::Download { url: self.url(url, "`url`")?, sha256: sha256? });
            }
            _ => {
                return self.fail(
                    addon.span,
                    "an add-on needs one of `manifest`, `file` and `url`",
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
