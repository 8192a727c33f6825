//! The manual's table of disruption classes is the code's own. `UPDATE_DOCS=1` writes it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use drover_spec::Rule;

#[test]
fn the_table_of_classes_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/rollouts.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (before, rest) = page.split_once("<!-- classes -->\n").unwrap();
    let (_, after) = rest.split_once("<!-- /classes -->").unwrap();
    let rows: String = Rule::ALL
        .iter()
        .map(|it| format!("| {} | {} | {} |\n", it.class(), it.what(), it.why()))
        .collect();
    let current = format!(
        "{before}<!-- classes -->\n| Class | Change | Why |\n| --- | --- | --- |\n{rows}<!-- /classes -->{after}"
    );
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert_eq!(page, current, "run `UPDATE_DOCS=1 cargo test -p drover --test docs`");
}
