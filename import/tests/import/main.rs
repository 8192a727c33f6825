//! Imports, judged by what the spec that comes out means.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod accounting;
mod control_plane;
mod google;
mod limits;
mod live;
mod machines;
mod misreadings;
mod properties;
mod rke;
mod state;
mod terraform;

use drover_import::{Imported, Options, Remark, import};
use drover_spec::Source;
use serde_json::{Value, json};

/// Every made-up secret in these tests has this in it.
const SECRET: &str = "hush";

const RKE: &str = include_str!("files/rke.yml");
const BMCTL: &str = include_str!("files/bmctl.yaml");
const MODULE: &str = include_str!("files/rke.tf");
const POOLS: &str = include_str!("files/pools.tf");
const STATE: &str = include_str!("files/pools.tfstate");
const PULUMI: &str = include_str!("files/pools.pulumi.json");

struct Outcome {
    yaml: String,
    /// The spec as written, and as rendered.
    spec: Value,
    meaning: Value,
    notes: String,
}

impl Outcome {
    #[track_caller]
    fn says(&self, words: &[&str]) -> &Outcome {
        has_all(&self.notes, words);
        self
    }

    fn node(&self, name: &str) -> &Value {
        &self.meaning["nodes"][name]
    }
}

#[track_caller]
fn has_all(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in:\n{text}"));
}

fn source(name: &str, text: &str) -> Source {
    Source::from_bytes(name.into(), text.as_bytes()).unwrap()
}

fn lines(remarks: &[Remark]) -> String {
    let text: String = remarks.iter().map(|it| format!("{it}\n")).collect();
    assert!(!text.contains(SECRET), "{text}");
    text
}

fn judge(result: Result<Imported, Vec<Remark>>) -> Result<Outcome, String> {
    let imported = result.map_err(|it| lines(&it))?;
    assert!(!imported.yaml.contains(SECRET), "{}", imported.yaml);
    let meaning = |text: &str| drover_spec::load(&[source("spec", text)]).unwrap().cluster.render();
    let spec = json!(imported.document);
    assert_eq!(meaning(&imported.yaml), meaning(&spec.to_string()), "{}", imported.yaml);
    Ok(Outcome {
        spec,
        meaning: meaning(&imported.yaml),
        notes: lines(&imported.remarks),
        yaml: imported.yaml,
    })
}

fn attempt(text: &str, options: &Options) -> Result<Outcome, String> {
    judge(import(&[source("in", text)], options))
}

#[track_caller]
fn imported(text: &str) -> Outcome {
    attempt(text, &Options::default()).unwrap()
}

#[track_caller]
fn refused(text: &str, words: &[&str]) {
    match attempt(text, &Options::default()) {
        Ok(outcome) => panic!("imported as:\n{}", outcome.yaml),
        Err(reasons) => has_all(&reasons, words),
    }
}
