//! Keeps `docs/reference/spec.md` current. `UPDATE_DOCS=1` writes it.

use super::cluster::TOP;
use crate::shape::{Section, Shape};

const HEAD: &str = "# Every key of the spec

Made from the code. [The spec](spec-format.md) says how files are read and settings merge. A key in bold is required, and a
boolean is false unless it says otherwise. A duration is like `1h30m`, and a size like `500Gi` or `2T`.
";

/// Adds the sections that it names to `met`.
fn takes(shape: Shape, met: &mut Vec<&'static Section>) -> String {
    match shape {
        Shape::Value(kind) => kind.into(),
        Shape::Switch => "boolean".into(),
        Shape::Choice(words) => format!("`{}`", words.join("`, `")),
        Shape::List(item) => format!("list of {}", takes(*item, met)),
        Shape::Map(value) => format!("map of {}", takes(*value, met)),
        Shape::Of(section) => {
            if met.iter().all(|it| it.title != section.title) {
                met.push(section);
            }
            format!("[{}](#{})", section.title, section.title.to_lowercase().replace(' ', "-"))
        }
        Shape::Either(one, other) => format!("{} or {}", takes(*one, met), takes(*other, met)),
        Shape::KubeletFlags => "the kubelet's flags".into(),
        Shape::KubeletFields => "fields of a KubeletConfiguration".into(),
        Shape::Foreign => "map".into(),
    }
}

fn write(section: &Section, met: &mut Vec<&'static Section>, page: &mut String) {
    let first_new = met.len();
    *page += &format!("\n## {}\n\n| Key | Takes | Meaning |\n| --- | --- | --- |\n", section.title);
    for (name, shape, about) in section.keys {
        let bold = if section.required.contains(name) { "**" } else { "" };
        *page += &format!("| {bold}`{name}`{bold} | {} | {about} |\n", takes(*shape, met));
    }
    for at in first_new..met.len() {
        write(met[at], met, page);
    }
}

#[test]
fn the_reference_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/spec.md");
    let mut page = HEAD.to_owned();
    write(&TOP, &mut Vec::new(), &mut page);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run `UPDATE_DOCS=1 cargo test`");
}
