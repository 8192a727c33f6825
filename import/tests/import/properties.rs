//! What must hold for any input. The seed is fixed; `PROPTEST_CASES` runs more.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::*;

const PIECES: &[&str] = &[
    "", "\n", "{", "}", "[", "]", "\"", "${", "%{", "{{", ": ", "- ", "*deck", "&a ", "<<: ",
    "null", "é", "-1", "1e999", "...", "[*]", ".0", "(", ")", "---\n", "\t", "@", "0",
];
/// Values that YAML would take for something else, if they were printed carelessly.
const AWKWARD: &[&str] =
    &["", "null", "Null", "no", "007", "1.10", "1e3", "0x1F", "1_000", "true", "2001-01-01", "y"];

#[test]
fn how_a_file_was_saved_makes_no_difference() {
    for text in [RKE, BMCTL, MODULE] {
        let clean = imported(text).yaml;
        let indented: String = text
            .lines()
            .map(|line| {
                let depth = line.len() - line.trim_start().len();
                format!(
                    "{}{line}\n",
                    if text == MODULE { "\t".repeat(depth) } else { String::new() }
                )
            })
            .collect();
        for variant in [
            text.replace('\n', "\r\n"),
            format!("\u{feff}{text}"),
            format!("# Größe, façade, 港\n{text}"),
            text.trim_end().to_owned(),
            indented,
        ] {
            assert_eq!(imported(&variant).yaml, clean);
        }
    }
    let block = "services:\n      kubelet:\n            fail_swap_on: true\nnodes:\n    -   role:\n        - worker\n        address: a\n";
    let flow = r#"{"nodes": [{"address": "a", "role": ["worker"]}], "services": {"kubelet": {"fail_swap_on": true}}}"#;
    assert_eq!(imported(block).yaml, imported(flow).yaml);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_file_gives_a_valid_spec_or_a_reason(
        text in select(&[RKE, BMCTL, MODULE, POOLS, STATE, PULUMI][..]),
        edits in prop::collection::vec((any::<Index>(), 0..12usize, select(PIECES)), 1..3),
    ) {
        // Damage can make a key or a label of a secret, and then it is no longer one.
        let cluster = [(POOLS, "forge"), (STATE, "kiln"), (PULUMI, "quarry")].into_iter().find(|it| it.0 == text);
        let (cluster, mut text) = (cluster.map(|it| it.1), text.replace(SECRET, "x"));
        for (at, length, piece) in edits {
            let start = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + length), piece);
        }
        if let Err(reasons) = attempt(&text, &Options { cluster, ..Options::default() }) {
            prop_assert!(!reasons.is_empty() && !reasons.contains("would not be valid"), "{reasons}");
        }
    }

    #[test]
    fn the_printed_spec_gives_each_node_what_the_file_did(
        nodes in prop::collection::vec((
            select(vec![vec!["worker"], vec!["etcd"], vec!["controlplane", "worker"]]),
            prop::collection::btree_map(select(&AWKWARD[1..]), select(AWKWARD), 0..3),
            prop::option::of(select(AWKWARD)),
        ), 1..8),
    ) {
        let written = nodes.iter().enumerate().map(|(at, (roles, labels, taint))| json!({
            "address": format!("192.0.2.{at}"), "role": roles, "labels": labels,
            "taints": Vec::from_iter(taint.map(|value| json!({"key": "k", "value": value, "effect": "NoExecute"}))),
        }));
        let outcome = imported(&json!({"nodes": written.collect::<Value>()}).to_string());
        for (at, (roles, labels, taint)) in nodes.iter().enumerate() {
            let node = outcome.node(&format!("192.0.2.{at}"));
            let taint = taint.map(|value| format!("k={value}:NoExecute").replace("=:", ":"));
            prop_assert_eq!(&node["labels"], &json!(labels));
            prop_assert_eq!(&node["taints"], &json!(Vec::from_iter(taint)));
            prop_assert_eq!(node["roles"].to_string().replace('-', ""), json!(roles).to_string());
        }
    }
}
