//! Settings of the machine under the kubelet, and what a pool says about new machines.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::kubelet::KERNEL_DEFAULTS;
use crate::quantity::format_size;
use crate::{Digest, NodeConfig, Rule};

pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
pub const REGISTRIES: &str = "/etc/containerd/certs.d";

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

/// One entry of `host`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum HostSetting {
    Sysctl {
        name: String,
        value: String,
    },
    KernelModule(String),
    /// One setting, since their order matters.
    KernelArgs(Vec<String>),
    SshKey {
        user: String,
        key: String,
    },
    File {
        path: String,
        content: Content,
        mode: u32,
    },
    Proxy(Proxy),
    Registry(Registry),
    PreInstallScript {
        script: String,
        timeout: Duration,
    },
    Programs(Vec<Program>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Content {
    Text(String),
    /// By name.
    Secret(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Proxy {
    pub url: String,
    pub no_proxy: Vec<String>,
    /// The secret that holds `user:password`.
    pub credentials: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub host: String,
    pub mirrors: Vec<String>,
    /// PEM.
    pub ca: Option<String>,
    /// The secret that holds `user:password`.
    pub credentials: Option<String>,
    #[serde(default, rename = "loginIsForMirrors", skip_serializing_if = "std::ops::Not::not")]
    pub login_is_for_mirrors: bool,
}

/// A download that takes the place of the distribution's packages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub url: String,
    pub sha256: Digest,
    /// Where an archive is unpacked, or a single program put.
    pub into: Option<String>,
}

/// A pool's `provision`: its machines are made to join the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provision {
    pub ignore_preflight_errors: Vec<String>,
}

/// The least that a pool's machines must have. Sizes are in bytes, and 0 asks for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Requirements {
    pub cores: u32,
    pub memory: u64,
    pub disk: u64,
}

impl Requirements {
    /// What a machine with `found` lacks. The firmware, the kernel and the filesystem keep part of
    /// what was bought, so a tenth less counts as enough.
    pub fn unmet(&self, found: Requirements) -> Vec<String> {
        let short = |what: &str, needed: u64, has: u64| {
            (has < needed - needed / 10).then(|| {
                format!("{} of {what}, and it has {}", format_size(needed), format_size(has))
            })
        };
        let cores = (found.cores < self.cores)
            .then(|| format!("{} cores, and it has {}", self.cores, found.cores));
        let lacks = [
            cores,
            short("memory", self.memory, found.memory),
            short("disk", self.disk, found.disk),
        ];
        lacks.into_iter().flatten().map(|lack| format!("its pool requires {lack}")).collect()
    }
}

impl HostSetting {
    /// What it merges by, as the part of its flat name after `host.`.
    pub(crate) fn key(&self) -> String {
        match self {
            HostSetting::Sysctl { name, .. } => format!("sysctl.{name}"),
            HostSetting::KernelModule(name) => format!("kernelModules.{name}"),
            HostSetting::KernelArgs(_) => "kernelArgs".into(),
            HostSetting::SshKey { user, key } => {
                // The same key with another comment is the same key.
                let bare =
                    key.split(' ').max_by_key(|word| word.starts_with("AAAA")).unwrap_or(key);
                format!("sshKeys.{user}.{}", Digest::of(bare.as_bytes()).short())
            }
            HostSetting::File { path, .. } => format!("files.{path}"),
            HostSetting::Proxy(_) => "proxy".into(),
            HostSetting::Registry(registry) => format!("registries.{}", registry.host),
            HostSetting::PreInstallScript { .. } => "preInstallScript".into(),
            HostSetting::Programs(_) => "programs".into(),
        }
    }

    /// Its flat name, as in [`NodeConfig::settings`].
    pub fn name(&self) -> String {
        format!("host.{}", self.key())
    }

    pub fn secret(&self) -> Option<&str> {
        match self {
            HostSetting::File { content: Content::Secret(name), .. } => Some(name),
            HostSetting::Proxy(Proxy { credentials, .. })
            | HostSetting::Registry(Registry { credentials, .. }) => credentials.as_deref(),
            _ => None,
        }
    }

    pub fn rule(&self) -> Rule {
        match self {
            HostSetting::KernelArgs(_) => Rule::KernelArguments,
            HostSetting::Proxy(_) => Rule::ContainerdSetting,
            HostSetting::File { path, .. } if path == CONTAINERD_CONFIG => Rule::ContainerdSetting,
            HostSetting::Sysctl { name, .. } if CONTAINERD_SYSCTLS.contains(&&**name) => {
                Rule::ContainerdSetting
            }
            HostSetting::Sysctl { name, .. } if is_read_at_start(name) => Rule::KubeletInput,
            HostSetting::PreInstallScript { .. } | HostSetting::Programs(_) => Rule::InstallSetting,
            _ => Rule::HostSetting,
        }
    }
}

impl Registry {
    /// containerd shows a pull's login to every host that it asks, so a registry with a login of its own gets none.
    pub fn usable_mirrors(&self) -> &[String] {
        if self.credentials.is_some() && !self.login_is_for_mirrors { &[] } else { &self.mirrors }
    }

    /// Its `hosts.toml`, and then its CA's file, as far as it needs them.
    pub fn files(&self) -> Vec<PathBuf> {
        let needed = [
            (self.ca.is_some() || !self.mirrors.is_empty(), "hosts.toml"),
            (self.ca.is_some(), "ca.crt"),
        ];
        let folder = Path::new(REGISTRIES).join(&self.host);
        needed.iter().filter(|(needed, _)| *needed).map(|(_, name)| folder.join(name)).collect()
    }
}

fn is_read_at_start(sysctl: &str) -> bool {
    KERNEL_DEFAULTS.iter().any(|(name, _)| *name == sysctl)
        || SYSCTLS_AT_START.iter().any(|start| sysctl.starts_with(start))
}

/// A sysctl's name, whether it was written with dots or as a path.
pub(crate) fn dotted(name: &str) -> String {
    let is_path = name.chars().find(|c| matches!(c, '.' | '/')) == Some('/');
    if is_path { swap_separators(name) } else { name.to_owned() }
}

/// Between a sysctl's name and its path below `/proc/sys`, either way. A part may itself hold a dot.
pub fn swap_separators(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c == '.' {
                '/'
            } else if c == '/' {
                '.'
            } else {
                c
            }
        })
        .collect()
}

impl NodeConfig {
    pub fn sysctls(&self) -> BTreeMap<&str, &str> {
        let pairs = self.host.iter().filter_map(|setting| match setting {
            HostSetting::Sysctl { name, value } => Some((&**name, &**value)),
            _ => None,
        });
        pairs.collect()
    }

    pub fn proxy(&self) -> Option<&Proxy> {
        self.host
            .iter()
            .find_map(|it| if let HostSetting::Proxy(it) = it { Some(it) } else { None })
    }

    pub fn has_file(&self, wanted: &str) -> bool {
        self.host.iter().any(|it| matches!(it, HostSetting::File { path, .. } if path == wanted))
    }
}

impl fmt::Display for HostSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text =
            |text: &str| format!("{} bytes ({})", text.len(), Digest::of(text.as_bytes()).short());
        let login = |secret: &Option<String>| {
            secret.as_ref().map(|name| format!(", with the secret {name}")).unwrap_or_default()
        };
        match self {
            HostSetting::Sysctl { value, .. } => f.write_str(value),
            HostSetting::KernelModule(_) => f.write_str("loaded"),
            HostSetting::KernelArgs(words) => f.write_str(&words.join(" ")),
            HostSetting::SshKey { key, .. } => {
                let words =
                    key.split(' ').map(|word| if word.starts_with("AAAA") { "…" } else { word });
                f.write_str(&words.collect::<Vec<_>>().join(" "))
            }
            HostSetting::File { content: Content::Text(content), mode, .. } => {
                write!(f, "{}, mode {mode:04o}", text(content))
            }
            HostSetting::File { content: Content::Secret(name), mode, .. } => {
                write!(f, "the secret {name}, mode {mode:04o}")
            }
            HostSetting::Proxy(Proxy { url, no_proxy, credentials }) => {
                write!(f, "{url}{}, not for [{}]", login(credentials), no_proxy.join(", "))
            }
            HostSetting::Registry(Registry {
                mirrors,
                ca,
                credentials,
                login_is_for_mirrors,
                ..
            }) => {
                let whose = if *login_is_for_mirrors { " for them" } else { "" };
                let ca =
                    ca.as_ref().map(|pem| format!(", a CA of {}", text(pem))).unwrap_or_default();
                write!(f, "mirrors [{}]{ca}{}{whose}", mirrors.join(", "), login(credentials))
            }
            HostSetting::PreInstallScript { script, timeout } => {
                write!(f, "{}, for at most {}", text(script), humantime::format_duration(*timeout))
            }
            HostSetting::Programs(programs) => {
                let each = programs.iter().map(|it| format!("{} ({})", it.url, it.sha256.short()));
                f.write_str(&each.collect::<Vec<_>>().join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_of_the_nominal_size_is_enough() {
        let needed = Requirements { cores: 4, memory: 8 << 30, disk: 0 };
        assert!(needed.unmet(Requirements { cores: 4, memory: 7700 << 20, disk: 0 }).is_empty());
        assert_eq!(
            needed.unmet(Requirements { cores: 2, memory: 4 << 30, disk: 0 }),
            [
                "its pool requires 4 cores, and it has 2",
                "its pool requires 8Gi of memory, and it has 4Gi"
            ]
        );
    }
}
