//! The manual's links work, and its table of disruption classes is the code's own. `UPDATE_DOCS=1` writes that.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::path::{Path, PathBuf};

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
        // By a rename, since the other test reads the page meanwhile.
        let draft = format!("{path}.new");
        std::fs::write(&draft, current).unwrap();
        return std::fs::rename(draft, path).unwrap();
    }
    assert_eq!(page, current, "run `UPDATE_DOCS=1 cargo test -p drover --test docs`");
}

fn pages_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let all = std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    all.filter(|it| it.extension().is_some_and(|it| it == "md"))
}

fn anchor(heading: &str) -> String {
    let kept = heading.trim_start_matches('#').trim().chars();
    let kept = kept.filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folders = ["", "docs", "docs/guides", "docs/reference", "docs/development"];
    let mut broken = Vec::new();
    for page in folders.iter().flat_map(|it| pages_in(&root.join(it))) {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|it| it.split(')').next().unwrap());
        for link in links.filter(|it| !it.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section = || {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|it| it.starts_with('#') && anchor(it) == section)
            };
            if !target.exists() || !(section.is_empty() || has_section()) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
