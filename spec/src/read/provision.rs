//! A pool's `provision` and `requires`.

use crate::provision::{Provision, Requirements};
use crate::reader::Reader;
use crate::tree::Node;
use crate::value::{ValueError, invalid, parse_bool, parse_int, word};
use crate::{keys, quantity};

impl Reader<'_> {
    pub(super) fn provision(&mut self, node: &Node) -> Option<Provision> {
        if node.as_map().is_none() {
            return self.parse(node, "`provision`", parse_bool)?.then(Provision::default);
        }
        let key = "ignorePreflightErrors";
        let ignored = self.record(node, "`provision`", &keys::PROVISION)?.get(key);
        let ignored = ignored.map(|it| self.words(it, key, ',', preflight_check));
        Some(Provision { ignore_preflight_errors: ignored.unwrap_or_default() })
    }

    pub(super) fn requirements(&mut self, node: &Node) -> Option<Requirements> {
        let record = self.record(node, "`requires`", &keys::REQUIRES)?;
        let cores = self.optional(&record, "cores", |it| parse_int(it, 1, 8192));
        let [memory, disk] =
            ["memory", "disk"].map(|key| self.optional(&record, key, size).unwrap_or(0));
        Some(Requirements {
            cores: cores.and_then(|it| it.try_into().ok()).unwrap_or(0),
            memory,
            disk,
        })
    }
}

fn preflight_check(text: &str) -> Result<String, ValueError> {
    word(text, "_-.", "the name of one of kubeadm's checks", "write one such as Swap")
}

fn size(text: &str) -> Result<u64, ValueError> {
    match quantity::parse_bytes(text)? {
        0..1_000_000 => Err(invalid(text, "a size", "write one with its unit, such as 8Gi")),
        bytes => Ok(bytes),
    }
}
