//! The crate through its public API. One binary, so that it links once.

// Helpers outside `#[test]` functions may panic too.
#![allow(clippy::unwrap_used, clippy::panic)]

mod diff;
mod docs;
mod errors;
mod host;
mod kubelet;
mod kubernetes;
mod limits;
mod machines;
mod placement;
mod properties;
mod resolve;
mod rollout;
mod schema;
mod storage;
mod supply;

use drover_spec::{Cluster, Loaded, NodeConfig, Placement, Problem, Source, load};

const FULL: &str = include_str!("full.yaml");
const HEADER: &str = "apiVersion: drover/v1\nkind: Cluster\nname: test\n";

fn source(name: &str, text: &str) -> Source {
    Source { name: name.to_owned(), text: text.to_owned() }
}

fn lines(problems: &[Problem]) -> Vec<String> {
    problems.iter().map(Problem::one_line).collect()
}

fn loaded(text: &str) -> Loaded {
    load(&[source("a.yaml", text)]).unwrap_or_else(|problems| panic!("{:#?}", lines(&problems)))
}

/// A spec from what follows its header.
fn cluster(body: &str) -> Cluster {
    loaded(&format!("{HEADER}{body}")).cluster
}

/// A whole spec with one pool, whose other keys are given in flow style on line 4.
fn with_pool(keys: &str) -> String {
    format!("{HEADER}pools: [{{name: p, {keys}}}]\n")
}

fn config(keys: &str) -> NodeConfig {
    loaded(&with_pool(keys)).cluster.config(Placement { pool: 0, listed: None })
}

fn errors(text: &str) -> Vec<String> {
    let Err(problems) = load(&[source("a.yaml", text)]) else { panic!("accepted: {text:.400}") };
    problems.iter().filter(|problem| problem.is_error()).map(Problem::one_line).collect()
}

#[track_caller]
fn assert_only(found: &[String], expected: &str) {
    assert!(
        matches!(found, [only] if only.contains(expected)),
        "expected only {expected:?} in {found:#?}"
    );
}
