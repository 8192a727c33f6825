//! Describes attributes once, for Terraform's schema, for the encoding of values and for the reference.

use serde_json::{Value, json};

use crate::wire::{self, Nesting};

#[derive(Clone, Copy)]
pub enum Type {
    Text,
    Number,
    Switch,
    Texts,
    TextMap,
    Any,
    Object(&'static [Field]),
    Objects(&'static [Field]),
    Block(&'static [Field]),
    Blocks(&'static [Field]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Required,
    Optional,
    /// It is required, and never stored.
    WriteOnly,
    Computed,
    ComputedSecret,
}

/// Its name, and what it means.
pub struct Field(pub &'static str, pub Type, pub Use, pub &'static str);

pub struct Schema {
    pub name: &'static str,
    pub about: &'static str,
    pub fields: &'static [Field],
}

impl Schema {
    pub fn for_terraform(&self) -> wire::Schema {
        wire::Schema { block: Some(block(self.fields, self.about)) }
    }
}

fn block(fields: &[Field], about: &str) -> wire::Block {
    let mut own = wire::Block { description: about.into(), ..Default::default() };
    for field @ Field(name, kind, _, about) in fields {
        let (inner, nesting) = match kind {
            Type::Block(inner) => (inner, Nesting::Single),
            Type::Blocks(inner) => (inner, Nesting::List),
            _ => {
                own.attributes.push(attribute(field));
                continue;
            }
        };
        own.blocks.push(wire::NestedBlock {
            name: (*name).into(),
            block: Some(block(inner, about)),
            nesting: nesting.into(),
        });
    }
    own
}

fn attribute(&Field(name, kind, usage, about): &Field) -> wire::Attribute {
    let plain = |it: Value| (it.to_string().into_bytes(), None);
    let nested = |inner: &[Field], nesting: Nesting| {
        (
            Vec::new(),
            Some(wire::NestedAttributes {
                attributes: inner.iter().map(attribute).collect(),
                nesting: nesting.into(),
            }),
        )
    };
    let (plain_type, nested_type) = match kind {
        Type::Text => plain(json!("string")),
        Type::Number => plain(json!("number")),
        Type::Switch => plain(json!("bool")),
        Type::Texts => plain(json!(["list", "string"])),
        Type::TextMap => plain(json!(["map", "string"])),
        Type::Any => plain(json!("dynamic")),
        Type::Object(inner) | Type::Block(inner) => nested(inner, Nesting::Single),
        Type::Objects(inner) | Type::Blocks(inner) => nested(inner, Nesting::List),
    };
    wire::Attribute {
        name: name.into(),
        plain_type,
        nested_type,
        description: about.into(),
        required: matches!(usage, Use::Required | Use::WriteOnly),
        optional: usage == Use::Optional,
        computed: matches!(usage, Use::Computed | Use::ComputedSecret),
        sensitive: matches!(usage, Use::WriteOnly | Use::ComputedSecret),
        write_only: usage == Use::WriteOnly,
    }
}
