//! `host.kernelArgs`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind::{Kind, Written, one};
use crate::Rule;
use crate::reader::Reader;
use crate::reader::common::Refusal;
use crate::shape::{Key, TEXTS};
use crate::tree::{Node, Pair};
use crate::value::{ValueError, invalid, word};

/// These choose what the machine boots from, or stop the boot short of its services.
#[rustfmt::skip]
const BOOT_ARGUMENTS: &[&str] = &[
    "0", "1", "6", "BOOT_IMAGE", "S", "boot", "break", "emergency", "fstab", "initrd", "luks", "nfsroot", "noinitrd",
    "nomodule", "rescue", "rootflags", "rootfstype", "s", "single", "systemd.confirm_spawn", "systemd.debug_shell",
    "systemd.mask", "systemd.run", "systemd.unit", "systemd.volatile",
];
/// What NVIDIA's driver asks for. No root disk depends on it.
const NOUVEAU: &str = "rd.driver.blacklist=nouveau";

/// One setting, since their order matters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelArgs(pub Vec<String>);

impl Kind for KernelArgs {
    const KEY: Key =
        ("kernelArgs", TEXTS, "For the kernel's command line. A change needs a reboot.");

    fn read(reader: &mut Reader, written: &Pair) -> Vec<Written<Self>> {
        one(written, |node| Some(read_words(reader, node)))
    }

    fn id(&self) -> Option<String> {
        None
    }

    fn rule(&self) -> Rule {
        Rule::KernelArguments
    }

    fn secret(&self) -> Option<&str> {
        None
    }

    fn render(&self) -> Value {
        json!(self.0)
    }
}

impl fmt::Display for KernelArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}

fn read_words(reader: &mut Reader, node: &Node) -> KernelArgs {
    let words = reader.words(node, "kernelArgs", ' ', kernel_arg);
    for word in &words {
        reader.guard(refusal(word), "the kernel argument", word, node.span);
    }
    KernelArgs(words)
}

fn kernel_arg(text: &str) -> Result<String, ValueError> {
    let help = "write `name` or `name=value`, with no quotes, `$` or `;`";
    if matches!(text.split('=').next(), Some("root" | "init" | "rdinit")) {
        return Err(invalid(
            text,
            "a safe kernel argument",
            "leave how the machine boots to its installer",
        ));
    }
    word(text, "_-.,:=/@+", "a kernel argument", help)
}

fn refusal(word: &str) -> Option<Refusal> {
    let name = word.split('=').next()?.replace('-', "_");
    (BOOT_ARGUMENTS.contains(&&*name) || (name.starts_with("rd.") && word != NOUVEAU)).then_some((
        "the machine might not boot as far as its agent",
        "leave how the machine boots to its installer",
    ))
}
