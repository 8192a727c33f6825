//! Where machines come from: a pool's `ephemeral` and `size`, and a node's `mac` and `serial`.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use crate::reader::{Reader, Record};
use crate::tree::Span;
use crate::value::{parse_bool, parse_int};
use crate::{MAX_NODES, Role, Serial};

impl Reader<'_> {
    pub(super) fn ephemeral<'r>(
        &mut self,
        pool: &Record,
        mut roles: impl Iterator<Item = &'r Role>,
    ) -> Option<bool> {
        let node = pool.get("ephemeral")?;
        let ephemeral = self.parse(node, "`ephemeral`", parse_bool)?;
        if ephemeral && roles.any(|role| *role != Role::Worker) {
            let message = "a control-plane or etcd pool cannot be ephemeral";
            return self.fail(node.span, message, "remove `ephemeral`");
        }
        Some(ephemeral)
    }

    pub(super) fn pool_size(&mut self, pool: &Record) -> Option<usize> {
        let size = |text: &str| parse_int(text, 0, MAX_NODES as i64);
        self.parse(pool.get("size")?, "`size`", size)?.try_into().ok()
    }

    pub(super) fn serial(
        &mut self,
        entry: &Record,
        claimed: &mut HashMap<String, Span>,
    ) -> Option<Serial> {
        let serial: Serial = self.hardware(entry, "serial", claimed)?;
        if serial.is_placeholder() {
            let message =
                format!("many machines have the serial `{serial}`, so it identifies none");
            self.forbid(entry.get("serial")?.span, message, "give the node a `mac` instead");
        }
        Some(serial)
    }

    /// Reads `mac` or `serial`, which only one entry may have.
    pub(super) fn hardware<T: FromStr<Err: Display> + Display>(
        &mut self,
        entry: &Record,
        key: &str,
        claimed: &mut HashMap<String, Span>,
    ) -> Option<T> {
        let node = entry.get(key)?;
        let value: T = self.parse(node, &format!("`{key}`"), str::parse)?;
        let what = format!("{key} `{value}`");
        if let Some(first) = claimed.insert(what.clone(), node.span) {
            self.duplicate(what, node.span, first);
        }
        if entry.get("name").is_none() && !entry.is_excused("name") {
            let message = format!("a node with a `{key}` has no `name`");
            return self.fail(node.span, message, "add the name that the machine is to get");
        }
        Some(value)
    }
}
