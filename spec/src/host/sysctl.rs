//! `host.sysctl`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind::{Kind, Written};
use crate::Rule;
use crate::kubelet::KERNEL_DEFAULTS;
use crate::reader::Reader;
use crate::reader::common::Refusal;
use crate::shape::Shape::Map;
use crate::shape::{Key, TEXT};
use crate::text::quote;
use crate::tree::Pair;
use crate::value::{ValueError, invalid, word};

/// What the kubelet reads or uses up as it starts, besides [`KERNEL_DEFAULTS`]. Each is the start of a name.
#[rustfmt::skip]
const SYSCTLS_AT_START: [&str; 14] = [
    "fs.file-max", "fs.inotify.max_user_", "fs.nr_open", "kernel.pid_max", "kernel.threads-max",
    "net.ipv4.ip_nonlocal_bind", "net.ipv6.bindv6only", "net.ipv6.conf.all.disable_ipv6",
    "net.ipv6.conf.lo.disable_ipv6", "net.ipv6.ip_nonlocal_bind", "user.max_inotify_", "vm.max_map_count",
    "vm.nr_hugepages", "vm.nr_overcommit_hugepages",
];
/// Those that containerd depends on too.
const CONTAINERD_SYSCTLS: [&str; 3] =
    ["fs.inotify.max_user_instances", "fs.nr_open", "user.max_inotify_instances"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sysctl {
    pub name: String,
    pub value: String,
}

impl Kind for Sysctl {
    const KEY: Key = ("sysctl", Map(&TEXT), "Kernel parameters.");

    fn read(reader: &mut Reader, written: &Pair) -> Vec<Written<Self>> {
        if written.value.is_null() {
            return Vec::new();
        }
        let pairs = reader.map(&written.value, "`sysctl`").unwrap_or_default();
        pairs.iter().filter_map(|pair| read_entry(reader, pair)).collect()
    }

    fn id(&self) -> Option<String> {
        Some(self.name.clone())
    }

    fn rule(&self) -> Rule {
        if CONTAINERD_SYSCTLS.contains(&&*self.name) {
            Rule::ContainerdSetting
        } else if is_read_at_start(&self.name) {
            Rule::KubeletInput
        } else {
            Rule::HostSetting
        }
    }

    fn secret(&self) -> Option<&str> {
        None
    }

    fn render(&self) -> Value {
        json!({&self.name: self.value})
    }
}

impl fmt::Display for Sysctl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.value)
    }
}

fn read_entry(
    reader: &mut Reader,
    Pair { key, key_span, value }: &Pair,
) -> Option<Written<Sysctl>> {
    let name = reader.check(*key_span, "`sysctl`", sysctl_name(key))?;
    if value.is_null() {
        return Some(Written::Removed(Some(name), *key_span));
    }
    let words = reader.text(value, &format!("sysctl {}", quote(key)))?.split_whitespace();
    let value = words.collect::<Vec<_>>().join(" ");
    reader.guard(refusal(&name, &value), "the sysctl", &name, *key_span);
    Some(Written::Set(Sysctl { name, value }, *key_span))
}

fn is_read_at_start(sysctl: &str) -> bool {
    KERNEL_DEFAULTS.iter().any(|(name, _)| *name == sysctl)
        || SYSCTLS_AT_START.iter().any(|start| sysctl.starts_with(start))
}

/// As `sysctl` does, it takes slashes for dots too.
fn sysctl_name(text: &str) -> Result<String, ValueError> {
    let (what, help) = ("the name of a sysctl", "write one such as net.core.somaxconn");
    let name = word(text, "_-./", what, help)?;
    if name.len() > 200 || name.split(['.', '/']).any(str::is_empty) || !name.contains(['.', '/']) {
        return Err(invalid(text, what, help));
    }
    Ok(crate::names::dotted(&name))
}

/// Neighbours go by what they remember for a while, so this would cut the node off only after its trial.
fn refusal(name: &str, value: &str) -> Option<Refusal> {
    (name.starts_with("net.ipv4.conf.") && name.ends_with(".arp_ignore") && value == "8")
        .then_some(("with 8, the node answers no neighbour", "use 0, 1 or 2"))
}
