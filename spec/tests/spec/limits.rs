//! Large specs work, and those past a limit are refused.

use drover_spec::{MAX_NODES, MAX_POOLS, MAX_PROBLEMS, MAX_SPEC_BYTES, NodeIdentity};

use crate::*;

fn repeat(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

fn labels(count: usize) -> String {
    format!("{{{}}}", repeat(count, |n| format!("label-{n}: value, ")))
}

#[test]
fn every_node_of_a_full_fleet_may_use_one_anchor() {
    let nodes = repeat(MAX_NODES, |n| format!("  - {{name: n{n}, labels: *all}}\n"));
    let cluster =
        cluster(&format!("x-all: &all {}\npools:\n- name: p\n  nodes:\n{nodes}", labels(100)));
    let at = cluster
        .place(&NodeIdentity { name: "n19999", addresses: &[], token_pool: None })
        .unwrap()
        .unwrap();
    assert_eq!((at.listed, cluster.config(at).labels.len()), (Some(19_999), 100));
}

#[test]
fn counts_and_sizes() {
    let nodes = |count| format!("nodes: [{}]", repeat(count, |n| format!("n{n}, ")));
    assert_only(&errors(&with_pool(&nodes(MAX_NODES + 5))), "more than 20000 nodes");
    assert_only(
        &errors(&format!(
            "{HEADER}pools: [{}]",
            repeat(MAX_POOLS + 1, |n| format!("{{name: p{n}}}, "))
        )),
        "more than 1000 pools",
    );
    assert_only(&errors(&"#".repeat(MAX_SPEC_BYTES + 1)), "larger than 16 MiB");
    assert_only(&errors(&with_pool(&format!("labels: {}", labels(6000)))), "larger than 256 KiB");
    assert_only(
        &errors(&with_pool(&format!("labels: {}, {}", labels(4000), nodes(4000)))),
        "add up to more than 512 MiB",
    );
    assert_only(
        &errors(&with_pool(&format!("kubelet: {{args: {{provider-id: {}}}}}", "x".repeat(5000)))),
        "longer than 4096",
    );
}

#[test]
fn nesting_and_aliases() {
    let nested = |depth| format!("{HEADER}x-deep: {}{}", "[".repeat(depth), "]".repeat(depth));
    loaded(&nested(63));
    assert_only(&errors(&nested(64)), "deeper than 64");
    assert_only(&errors(&nested(100_000)), "deeper than 64");

    let chain = |uses| {
        format!(
            "{HEADER}x-0: &a0 x\n{}",
            repeat(80, |n| format!("x-{0}: &a{0} [{1}]\n", n + 1, format!("*a{n}, ").repeat(uses)))
        )
    };
    assert_only(&errors(&chain(1)), "deeper than 64");
    assert_only(&errors(&chain(10)), "aliases expand");
}

#[test]
fn problems_are_capped_and_not_repeated() {
    let many = errors(&format!("{HEADER}{}", repeat(5000, |n| format!("wrong{n}: 1\n"))));
    assert_eq!(many.len(), MAX_PROBLEMS + 1);
    assert!(many[MAX_PROBLEMS].starts_with("only the first 100 errors"));

    let nodes = repeat(50, |n| format!("{{name: n{n}, labels: {{<<: *bad}}}}, "));
    assert_only(
        &errors(&format!("{HEADER}x-bad: &bad {{a: b c}}\npools: [{{name: p, nodes: [{nodes}]}}]")),
        "a.yaml:4",
    );
}
