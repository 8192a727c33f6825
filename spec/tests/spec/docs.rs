//! The reference's examples are valid.

use crate::*;

#[test]
fn the_examples_together_are_one_spec_without_warnings() {
    let blocks = include_str!("../../../docs/reference/spec-format.md").split("```yaml\n").skip(1);
    let files: Vec<_> =
        blocks.map(|block| source("spec.md", block.split("```").next().unwrap())).collect();
    assert!(files.len() > 1);
    let loaded = load(&files).unwrap_or_else(|problems| panic!("{:#?}", lines(&problems)));
    assert_eq!(lines(&loaded.warnings), [""; 0]);
}
