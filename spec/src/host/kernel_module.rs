//! `host.kernelModules`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind::{Kind, Written, each, entry};
use crate::Rule;
use crate::reader::Reader;
use crate::shape::Shape::{Either, List, Of};
use crate::shape::{Key, REMOVE, Section, TEXT, section};
use crate::tree::{Node, Pair};
use crate::value::{ValueError, word};

#[rustfmt::skip]
const KERNEL_MODULE: Section = section("Kernel module", &["name"], &[("name", TEXT, "As for `modprobe`."), REMOVE]);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelModule(pub String);

impl Kind for KernelModule {
    const KEY: Key = (
        "kernelModules",
        List(&Either(&TEXT, &Of(&KERNEL_MODULE))),
        "Loaded now, and at every boot.",
    );

    fn read(reader: &mut Reader, written: &Pair) -> Vec<Written<Self>> {
        each(reader, written, read_entry)
    }

    fn id(&self) -> Option<String> {
        Some(self.0.clone())
    }

    fn rule(&self) -> Rule {
        Rule::HostSetting
    }

    fn secret(&self) -> Option<&str> {
        None
    }

    fn render(&self) -> Value {
        json!([self.0])
    }
}

impl fmt::Display for KernelModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("loaded")
    }
}

fn read_entry(reader: &mut Reader, node: &Node) -> Option<Written<KernelModule>> {
    let (name, record) = reader.short_or_long(node, "a kernel module", &KERNEL_MODULE)?;
    let name = reader.parse(name, "`kernelModules`", module)?;
    Some(entry(reader, KernelModule(name), record.as_ref(), node.span))
}

/// The kernel takes `-` and `_` for the same.
fn module(text: &str) -> Result<String, ValueError> {
    Ok(word(text, "_-", "the name of a module", "write one such as br_netfilter")?
        .replace('-', "_"))
}
