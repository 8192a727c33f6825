//! The keys of `host`, and a pool's `provision` and `requires`.

mod guarded;
mod values;

use std::collections::HashSet;
use std::time::Duration;

use super::rollout::parse_timeout;
use super::{Reader, Record};
use crate::host::{Content, HostSetting, Program, Provision, Proxy, Registry, Requirements};
use crate::keys;
use crate::kubernetes::KEYRING;
use crate::layer::Item;
use crate::setting::{Entry, Key};
use crate::text::quote;
use crate::tree::{Node, Pair, Span};
use crate::value::{parse_bool, parse_int};
use crate::{mount, names};

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(600);

fn set(setting: HostSetting, span: Span) -> Item {
    Item { key: Key::Host(setting.key()), entry: Some(Entry::Host(setting)), span }
}

fn unset(key: String, span: Span) -> Item {
    Item { key: Key::Host(key), entry: None, span }
}

fn login_flaw(registry: &Registry) -> Option<(&'static str, &'static str)> {
    let is_in_the_clear = |url: &String| {
        let host = url.strip_prefix("http://").and_then(|it| it.split([':', '/']).next());
        host.is_some_and(|it| !["127.0.0.1", "localhost"].contains(&it))
    };
    if registry.usable_mirrors() != registry.mirrors {
        Some((
            "would go to its mirrors too, so they are not used",
            "remove `mirrors` or `credentials`; if the login is the mirrors' own, add `loginIsForMirrors: true`",
        ))
    } else if !registry.login_is_for_mirrors {
        None
    } else if registry.mirrors.is_empty() || registry.credentials.is_none() {
        Some((
            "is said to be for mirrors",
            "give `mirrors` and `credentials`, or remove `loginIsForMirrors`",
        ))
    } else {
        registry
            .mirrors
            .iter()
            .any(is_in_the_clear)
            .then_some(("would cross the network in the clear", "use https://"))
    }
}

impl Reader<'_> {
    pub(super) fn host(&mut self, node: &Node) -> Option<Vec<Item>> {
        let record = self.record(node, "`host`", &keys::HOST)?;
        let sysctls = record.get("sysctl").and_then(|node| self.map(node, "`sysctl`"));
        let mut items: Vec<_> =
            sysctls.into_iter().flatten().filter_map(|it| self.sysctl(it)).collect();
        for key in ["kernelModules", "sshKeys", "files", "registries"] {
            for node in self.list(record.get(key), &format!("`{key}`")) {
                items.extend(match key {
                    "kernelModules" => self.kernel_module(node),
                    "sshKeys" => self.ssh_key(node),
                    "files" => self.file(node),
                    _ => self.registry(node),
                });
            }
        }
        for key in ["kernelArgs", "proxy", "preInstallScript", "programs"] {
            let Some(Pair { key_span, value, .. }) = record.pair(key) else { continue };
            let setting = match key {
                _ if value.is_null() => {
                    items.push(unset(key.to_owned(), *key_span));
                    continue;
                }
                "kernelArgs" => Some(self.kernel_args(value)),
                "proxy" => self.proxy(value),
                "preInstallScript" => self.script(value),
                _ => Some(HostSetting::Programs(
                    self.list(Some(value), "`programs`")
                        .iter()
                        .filter_map(|it| self.program(it))
                        .collect(),
                )),
            };
            items.extend(setting.map(|setting| set(setting, *key_span)));
        }
        Some(items)
    }

    /// A list, whose entries may each hold several with `separator` between them.
    fn words(
        &mut self,
        node: &Node,
        key: &str,
        separator: char,
        parse: values::Parse,
    ) -> Vec<String> {
        let (what, mut words) = (format!("`{key}`"), Vec::new());
        for entry in self.list(Some(node), &what) {
            let written = self.text(entry, &what).unwrap_or_default().split(separator);
            for word in written.map(str::trim).filter(|word| !word.is_empty()) {
                words.extend(self.check(entry.span, &what, parse(word)));
            }
        }
        words
    }

    fn kernel_args(&mut self, node: &Node) -> HostSetting {
        let words = self.words(node, "kernelArgs", ' ', values::kernel_arg);
        for word in &words {
            self.guard(guarded::kernel_argument(word), "the kernel argument", word, node.span);
        }
        HostSetting::KernelArgs(words)
    }

    fn guard(&mut self, refusal: Option<guarded::Refusal>, what: &str, name: &str, span: Span) {
        if let Some((why, help)) = refusal {
            self.forbid(span, format!("{what} {} is refused: {why}", quote(name)), help);
        }
    }

    /// Unlike other values, it may have several lines.
    pub(super) fn lines(&mut self, node: &Node, what: &str) -> Option<String> {
        match node.as_str() {
            Some(text) if !text.contains('\0') => Some(text.to_owned()),
            _ => self.fail(node.span, format!("{what} must be text"), "start it with `|`"),
        }
    }

    pub(super) fn secret(&mut self, record: &Record, key: &str) -> Option<String> {
        let node = record.get(key)?;
        // The error must not quote it: it may be the password itself.
        let name = node.get("secret").unwrap_or(node).as_str();
        match name.filter(|name| names::check_secret_name(name).is_ok() && *name != KEYRING) {
            Some(name) => Some(name.to_owned()),
            None => self.fail_unquoted(
                node.span,
                &format!("`{key}` must be the name of a secret"),
                "store the value with `drover secret set NAME`, and write only NAME here",
            ),
        }
    }

    fn entry(&mut self, setting: HostSetting, record: Option<&Record>, span: Span) -> Option<Item> {
        let removes = record.is_some_and(|record| self.is_removal(record));
        Some(if removes { unset(setting.key(), span) } else { set(setting, span) })
    }

    fn sysctl(&mut self, Pair { key, key_span, value }: &Pair) -> Option<Item> {
        let name = self.check(*key_span, "`sysctl`", values::sysctl_name(key))?;
        if value.is_null() {
            return Some(unset(format!("sysctl.{name}"), *key_span));
        }
        let words = self.text(value, &format!("sysctl {}", quote(key)))?.split_whitespace();
        let value = words.collect::<Vec<_>>().join(" ");
        self.guard(guarded::sysctl(&name, &value), "the sysctl", &name, *key_span);
        Some(set(HostSetting::Sysctl { name, value }, *key_span))
    }

    /// An entry that is either just the value of the section's first key, or a map.
    pub(super) fn short_or_long<'n>(
        &mut self,
        node: &'n Node,
        what: &'static str,
        section: &keys::Section,
    ) -> Option<(&'n Node, Option<Record<'n>>)> {
        if node.as_map().is_none() {
            return Some((node, None));
        }
        let record = self.record(node, what, section)?;
        Some((self.require(&record, section.names().next()?)?, Some(record)))
    }

    fn kernel_module(&mut self, node: &Node) -> Option<Item> {
        let (name, record) = self.short_or_long(node, "a kernel module", &keys::KERNEL_MODULE)?;
        let name = self.parse(name, "`kernelModules`", values::module)?;
        self.entry(HostSetting::KernelModule(name), record.as_ref(), node.span)
    }

    fn ssh_key(&mut self, node: &Node) -> Option<Item> {
        let (key, record) = self.short_or_long(node, "an SSH key", &keys::SSH_KEY)?;
        let Some(key) = key.as_str().and_then(values::public_key) else {
            let help = "paste the one line of a .pub file, and never a private key";
            return self.fail_unquoted(key.span, "an entry of `sshKeys` is not a public key", help);
        };
        let user = match record.as_ref().and_then(|record| record.get("user")) {
            Some(user) => self.parse(user, "`user`", values::user)?,
            None => "root".into(),
        };
        self.entry(HostSetting::SshKey { user, key }, record.as_ref(), node.span)
    }

    fn file(&mut self, node: &Node) -> Option<Item> {
        let record = self.record(node, "a file", &keys::FILE)?;
        let path = self.required(&record, "path", values::file_path);
        if self.is_removal(&record) {
            return Some(unset(format!("files.{}", path?), node.span));
        }
        if let Some((path, written)) = path.as_ref().zip(record.get("path")) {
            self.guard(guarded::file(path), "a file at", path, written.span);
        }
        let (content, usual_mode) = match (record.get("content"), record.get("secret")) {
            (Some(text), None) => (self.lines(text, "`content`").map(Content::Text), 0o644),
            (None, Some(_)) => (self.secret(&record, "secret").map(Content::Secret), 0o600),
            _ if record.is_excused("content") || record.is_excused("secret") => return None,
            _ => {
                let help = "give it one of them; an empty file has `content: \"\"`";
                return self.fail(node.span, "a file needs either `content` or `secret`", help);
            }
        };
        let mode = record
            .get("mode")
            .map_or(Some(usual_mode), |it| self.parse(it, "`mode`", values::mode));
        if let (Some(Content::Secret(_)), Some(written)) = (&content, record.get("mode"))
            && mode.is_some_and(|it| it & 0o007 != 0)
        {
            let message = "with this `mode`, every user of the node could use the secret";
            self.forbid(written.span, message, "end the mode in 0, such as 0600");
        }
        Some(set(HostSetting::File { path: path?, content: content?, mode: mode? }, node.span))
    }

    pub(super) fn url(&mut self, node: &Node, what: &str) -> Option<String> {
        if node.as_str().is_some_and(values::has_login) {
            let help = "put `user:password` into a secret, and name that in `credentials`";
            return self.fail_unquoted(
                node.span,
                &format!("{what} holds a user or a password"),
                help,
            );
        }
        self.parse(node, what, values::url)
    }

    fn proxy(&mut self, node: &Node) -> Option<HostSetting> {
        let (url, record) = self.short_or_long(node, "`proxy`", &keys::PROXY)?;
        let url = self.url(url, "`proxy`");
        let no_proxy = record.as_ref().and_then(|record| record.get("noProxy"));
        let no_proxy = no_proxy.map(|it| self.words(it, "noProxy", ',', values::no_proxy));
        let credentials = record.and_then(|record| self.secret(&record, "credentials"));
        Some(HostSetting::Proxy(Proxy {
            url: url?,
            no_proxy: no_proxy.unwrap_or_default(),
            credentials,
        }))
    }

    fn registry(&mut self, node: &Node) -> Option<Item> {
        let record = self.record(node, "a registry", &keys::REGISTRY)?;
        let host = self.required(&record, "host", values::registry);
        let mirrors = self.list(record.get("mirrors"), "`mirrors`");
        let mut seen = HashSet::new();
        let mut mirror = |node: &Node| {
            let url = self.url(node, "`mirrors`")?;
            if !seen.insert(url.trim_end_matches('/').to_ascii_lowercase()) {
                // containerd would reject the whole file.
                self.forbid(node.span, format!("duplicate mirror {}", quote(&url)), "keep one");
            }
            Some(url)
        };
        let mirrors = mirrors.iter().filter_map(&mut mirror).collect();
        let ca = record.get("ca").and_then(|node| self.certificate(node));
        let credentials = self.secret(&record, "credentials");
        let login_is_for_mirrors = self.switch(&record, "loginIsForMirrors");
        let registry = Registry { host: host?, mirrors, ca, credentials, login_is_for_mirrors };
        if let Some((flaw, help)) = login_flaw(&registry) {
            self.forbid(node.span, format!("the login for {} {flaw}", quote(&registry.host)), help);
        }
        self.entry(HostSetting::Registry(registry), Some(&record), node.span)
    }

    pub(super) fn certificate(&mut self, node: &Node) -> Option<String> {
        let pem = self.lines(node, "`ca`")?;
        if pem.contains("-----BEGIN CERTIFICATE-----") && !pem.contains("PRIVATE KEY") {
            return Some(pem);
        }
        self.fail_unquoted(node.span, "`ca` is not a certificate", "paste the CA's PEM, and no key")
    }

    fn script(&mut self, node: &Node) -> Option<HostSetting> {
        let (script, record) = self.short_or_long(node, "`preInstallScript`", &keys::SCRIPT)?;
        let timeout = record.and_then(|record| record.get("timeout"));
        let timeout =
            timeout.map_or(Some(SCRIPT_TIMEOUT), |it| self.parse(it, "`timeout`", parse_timeout));
        Some(HostSetting::PreInstallScript {
            script: self.lines(script, "`script`")?,
            timeout: timeout?,
        })
    }

    fn program(&mut self, node: &Node) -> Option<Program> {
        let record = self.record(node, "a program", &keys::PROGRAM)?;
        let url = self.require(&record, "url").and_then(|it| self.url(it, "`url`"));
        let sha256 = self.required(&record, "sha256", str::parse);
        let into = self.optional(&record, "into", mount::clean_path);
        Some(Program { url: url?, sha256: sha256?, into })
    }

    pub(super) fn provision(&mut self, node: &Node) -> Option<Provision> {
        if node.as_map().is_none() {
            return self.parse(node, "`provision`", parse_bool)?.then(Provision::default);
        }
        let key = "ignorePreflightErrors";
        let ignored = self.record(node, "`provision`", &keys::PROVISION)?.get(key);
        let ignored = ignored.map(|it| self.words(it, key, ',', values::preflight_check));
        Some(Provision { ignore_preflight_errors: ignored.unwrap_or_default() })
    }

    pub(super) fn requirements(&mut self, node: &Node) -> Option<Requirements> {
        let record = self.record(node, "`requires`", &keys::REQUIRES)?;
        let cores = self.optional(&record, "cores", |it| parse_int(it, 1, 8192));
        let [memory, disk] =
            ["memory", "disk"].map(|key| self.optional(&record, key, values::size).unwrap_or(0));
        Some(Requirements {
            cores: cores.and_then(|it| it.try_into().ok()).unwrap_or(0),
            memory,
            disk,
        })
    }
}
