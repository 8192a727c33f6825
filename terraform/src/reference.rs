//! Makes the provider's reference from its schema.

use crate::run;
use crate::schema::{Field, Schema, Type, Use};
use crate::service::{DATA_SOURCES, EPHEMERAL_RESOURCES, RESOURCES};

fn rows(fields: &[Field], above: &str) -> String {
    let row = |Field(name, kind, usage, about): &Field| {
        let (kind, inner) = match *kind {
            Type::Text => ("string", &[][..]),
            Type::Number => ("number", &[][..]),
            Type::Switch => ("bool", &[][..]),
            Type::Texts => ("list of strings", &[][..]),
            Type::TextMap => ("map of strings", &[][..]),
            Type::Any => ("any object", &[][..]),
            Type::Object(inner) => ("object", inner),
            Type::Objects(inner) => ("list of objects", inner),
            Type::Block(inner) => ("block", inner),
            Type::Blocks(inner) => ("blocks", inner),
        };
        let usage = match usage {
            Use::Required => ", required",
            Use::Optional => "",
            Use::WriteOnly => ", required, write-only",
            Use::Computed => ", read-only",
            Use::ComputedSecret => ", read-only, sensitive",
        };
        format!(
            "| `{above}{name}` | {kind}{usage} | {about} |\n{}",
            rows(inner, &format!("{above}{name}."))
        )
    };
    fields.iter().map(row).collect()
}

#[test]
fn the_reference_is_current() {
    let mut page = "# The Terraform provider\n\nThis page is made from the provider's schema. [The guide](../guides/terraform.md) says how to use it.\n".to_owned();
    let kinds = [
        ("provider", &[&run::SCHEMA][..]),
        ("resource", RESOURCES),
        ("ephemeral", EPHEMERAL_RESOURCES),
        ("data", DATA_SOURCES),
    ];
    for (kind, all) in kinds {
        for Schema { name, about, fields } in all {
            page += &format!(
                "\n## {kind} \"{name}\"\n\n{about}\n\n| Name | Type | Meaning |\n| --- | --- | --- |\n{}",
                rows(fields, "")
            );
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/terraform.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run the tests with UPDATE_DOCS=1");
}
