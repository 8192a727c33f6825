//! What a revision changed, as a diff of the spec's text.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_proto::phase::RolloutPhase;
use drover_proto::text::one_line;
use drover_proto::v1;
use drover_spec::{Hide, Source};
use similar::TextDiff;

use crate::error::Error;
use crate::state::records::Revision;
use crate::term::Coordinator;

const MAX_LINES: usize = 5_000;
/// After this long, the diff is still right but no longer the shortest.
const EFFORT: Duration = Duration::from_secs(2);

impl Coordinator {
    pub(crate) async fn diff_revision(
        &self,
        number: u64,
        hide: Hide,
    ) -> Result<v1::RevisionDiff, Error> {
        let fleet = self.fleet.read().await;
        let unknown =
            || Error::Invalid(format!("there is no revision {number}; see `drover history`"));
        let revision = fleet.revisions().get(&number).ok_or_else(unknown)?;
        let mut earlier = fleet.revisions().range(..number).rev().map(|(_, it)| it);
        let base = match revision.replaced {
            Some(replaced) => fleet.revisions().get(&replaced),
            None => earlier.find(|it| it.outcome == RolloutPhase::Completed),
        };
        let old = match base {
            Some(base) => fleet.sources(base.number).await?,
            None => Vec::new(),
        };
        let mut diff = v1::RevisionDiff {
            revision: Some(revision.view()),
            against: base.map_or(0, |it| it.number),
            notes: beside_the_text(base, revision),
            files: Vec::new(),
        };
        let new = fleet.sources(number).await?;
        drop(fleet);
        diff.files = tokio::task::spawn_blocking(move || compare(old, new, hide)).await?;
        for file in diff.files.iter_mut().filter(|it| it.lines.len() > MAX_LINES) {
            let more = file.lines.split_off(MAX_LINES).len();
            diff.notes.push(format!("{more} more lines of {} are not shown", file.name));
        }
        Ok(diff)
    }
}

fn beside_the_text(old: Option<&Revision>, new: &Revision) -> Vec<String> {
    let is_new = |(name, version): &(&String, &u64)| {
        old.and_then(|it| it.secrets.get(*name)) != Some(version)
    };
    let secrets = new.secrets.iter().filter(is_new);
    let renews = new.renewal > old.and_then(|it| it.renewal);
    let renewal = renews.then(|| "it renews the control planes' certificates".into());
    let stage =
        new.authority.as_ref().filter(|it| old.and_then(|old| old.authority.as_ref()) != Some(it));
    secrets
        .map(|(name, version)| format!("it has version {version} of the secret {name}"))
        .chain(renewal)
        .chain(stage.map(|it| format!("it is {}", it.stage.purpose())))
        .collect()
}

/// What may be shown of the spec's own files, and of its add-ons' files.
fn texts(sources: &[Source], hide: Hide) -> [BTreeMap<String, String>; 2] {
    let [mut own, mut attached] = [BTreeMap::new(), BTreeMap::new()];
    for source in sources {
        let name = source.name.rsplit('/').next().unwrap_or_default();
        match hide.in_attachments(source) {
            Some(files) => attached.extend(files),
            None => drop(own.insert(name.into(), hide.in_spec(source))),
        }
    }
    [own, attached]
}

fn compare(old: Vec<Source>, new: Vec<Source>, hide: Hide) -> Vec<v1::FileDiff> {
    let ([mut old, old_attached], [new, new_attached]) = (texts(&old, hide), texts(&new, hide));
    // A spec of one file is the same spec under any name.
    if old.len() == 1 && new.len() == 1 {
        old = new.keys().cloned().zip(old.into_values()).collect();
    }
    [diff(&old, &new), diff(&old_attached, &new_attached)].concat()
}

pub(super) fn unified_diff(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|it| Vec::from_iter(it.lines()));
    let diff = TextDiff::configure().timeout(EFFORT).diff_slices(&old, &new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(hunk.header().to_string());
        lines
            .extend(hunk.iter_changes().map(|it| one_line(&format!("{}{}", it.tag(), it.value()))));
    }
    lines
}

fn diff(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Vec<v1::FileDiff> {
    let file = |name: &String| {
        let [old, new] = [old, new].map(|it| it.get(name).map_or("", String::as_str));
        let lines = unified_diff(old, new);
        (!lines.is_empty()).then(|| v1::FileDiff { name: one_line(name), lines })
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(file).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_path_nor_line_ends_make_a_difference() {
        let source = |name: &str, text: &str| Source { name: name.into(), text: text.into() };
        let compare = |old, new| compare(old, new, Hide::Secrets);
        let old = vec![source("/home/a/x.yaml", "a: 1\r\nb: 2\r\n"), source("gone.yaml", "c: 3")];
        let files = compare(old, vec![source("x.yaml", "a: 1\nb: 4")]);
        assert_eq!((&*files[0].name, &*files[0].lines[1]), ("gone.yaml", "-c: 3"));
        assert_eq!(files[1].lines, ["@@ -1,2 +1,2 @@", " a: 1", "-b: 2", "+b: 4"]);
        assert!(compare(vec![source("a", "a: 1")], vec![source("b", "a: 1\n")]).is_empty());

        let attached = source("", r#"{"attachments": {"cni/a.yaml": "b: 2\nc: 3\n"}}"#);
        let files = compare(vec![source("a", "a: 1")], vec![source("b", "a: 1"), attached]);
        assert_eq!((files.len(), &*files[0].name), (1, "cni/a.yaml"));
        assert_eq!(files[0].lines[1..], ["+b: 2", "+c: 3"]);
    }
}
