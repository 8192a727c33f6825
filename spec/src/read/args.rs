//! `kubelet.args`: a map of flags, or a list of `--flag=value`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::kubelet::catalog::{DEFAULT_EVICTION_HARD, FLAGS};
use crate::kubelet::flags::{flag_name, flag_pairs, flag_value, split_flag};
use crate::kubelet::types::Type;
use crate::layer::Item;
use crate::reader::Reader;
use crate::setting::{Entry, Key};
use crate::text::{closest, quote};
use crate::tree::{Node, Pair, Span};

/// One value of a flag, and where it was written.
type Written = (String, Span);

impl Reader<'_> {
    pub(super) fn args(&mut self, node: &Node) -> Vec<Item> {
        if let Some(pairs) = node.as_map() {
            return pairs.iter().filter_map(|pair| self.arg_pair(pair)).collect();
        }
        let mut flags = BTreeMap::<String, (Span, Vec<Written>)>::new();
        for word in self.list(Some(node), "`args`") {
            let Some((name, value)) = self.arg_word(word) else { continue };
            flags.entry(name).or_insert((word.span, Vec::new())).1.push((value, word.span));
        }
        flags
            .into_iter()
            .filter_map(|(name, (span, values))| self.flag(name, span, values))
            .collect()
    }

    fn arg_pair(&mut self, Pair { key, key_span, value }: &Pair) -> Option<Item> {
        let name = self.valid_flag_name(flag_name(key), *key_span)?;
        let what = format!("`--{name}`");
        if value.is_null() {
            return Some(Item { key: Key::Flag(name), entry: None, span: *key_span });
        }
        if value.as_map().is_some() {
            let help = match crate::kubelet::field_of_flag(&name) {
                Some(field) => {
                    format!("write it as on a command line, or set `{field}` under `config`")
                }
                None => "write it as on a command line".to_owned(),
            };
            return self.fail(value.span, format!("{what} takes text, not a map"), help);
        }
        let nodes = self.list(Some(value), &what);
        if nodes.is_empty() {
            return self.fail(
                value.span,
                format!("{what} has no value"),
                "write \"\" for an empty value, or null to remove the flag",
            );
        }
        let values: Vec<_> = nodes
            .iter()
            .map(|node| Some((self.text(node, &what)?.to_owned(), node.span)))
            .collect();
        self.flag(name, *key_span, values.into_iter().collect::<Option<_>>()?)
    }

    fn arg_word(&mut self, node: &Node) -> Option<(String, String)> {
        let (name, value) = split_flag(self.text(node, "an entry of `args`")?);
        let name = self.valid_flag_name(name, node.span)?;
        match value {
            Some(value) if value.contains(" --") => self.fail(
                node.span,
                "an entry of `args` holds several flags",
                "give each flag an entry of its own",
            ),
            Some(value) => Some((name, value.to_owned())),
            None if FLAGS.get(name.as_str()).is_none_or(|flag| matches!(flag.ty, Type::Bool)) => {
                Some((name, "true".to_owned()))
            }
            None => self.fail(
                node.span,
                format!("`--{name}` has no value"),
                format!("write `--{name}=VALUE`"),
            ),
        }
    }

    pub(super) fn valid_flag_name(&mut self, name: String, span: Span) -> Option<String> {
        let fits = name.len() <= 100
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'));
        if fits {
            return Some(name);
        }
        self.fail(
            span,
            format!("{} is not the name of a flag", quote(&name)),
            "write `flag: value` in a map, or `--flag=value` in a list",
        )
    }

    fn flag(&mut self, name: String, span: Span, written: Vec<Written>) -> Option<Item> {
        // Before the type check, which would only send people to fix a flag that they cannot use.
        self.allow_flag(&name, &Value::Null, span)?;
        let values = match FLAGS.get(name.as_str()) {
            Some(flag) => {
                if let Some(minor) = flag.removed_in {
                    let message = format!("`--{name}` was removed in Kubernetes 1.{minor}");
                    self.warn(span, message, || {
                        format!("remove it; nodes at 1.{minor} or later will refuse it")
                    });
                }
                self.typed_flag(&name, flag.ty, span, written)?
            }
            None => {
                self.warn(span, format!("unknown kubelet flag `--{name}`"), || {
                    unknown_flag_help(&name)
                });
                written.into_iter().map(|(value, _)| value).collect()
            }
        };
        Some(Item { key: Key::Flag(name), entry: Some(Entry::Flag(values)), span })
    }

    fn typed_flag(
        &mut self,
        name: &str,
        ty: Type,
        span: Span,
        written: Vec<Written>,
    ) -> Option<Vec<String>> {
        let what = format!("`--{name}`");
        let mut check = |(text, span): Written| {
            let value =
                self.check(span, &what, flag_value(name, ty, std::slice::from_ref(&text)))?;
            self.allow_flag(name, &value, span)?;
            let canonical = match value {
                Value::Bool(_) | Value::Number(_) => value.to_string(),
                Value::String(choice) => choice,
                _ => text,
            };
            Some((canonical, span))
        };
        let checked: Vec<_> = written.into_iter().map(&mut check).collect();
        let mut checked: Vec<Written> = checked.into_iter().collect::<Option<_>>()?;
        if !matches!(ty, Type::List(_) | Type::Map(..)) {
            checked.dedup_by(|a, b| a.0 == b.0);
            if let [(first, _), (second, span), ..] = checked.as_slice() {
                let message = format!(
                    "{what} takes one value, but has both {} and {}",
                    quote(first),
                    quote(second)
                );
                return self.fail(*span, message, "keep one");
            }
        }
        let values: Vec<String> = checked.into_iter().map(|(value, _)| value).collect();
        // A header may be given several values; the keys of other maps may not.
        if let Type::Map(known, _) = ty
            && name != "manifest-url-header"
        {
            self.check_flag_keys(name, known, &values, span);
        }
        Some(values)
    }

    fn check_flag_keys(&mut self, name: &str, known: &[&str], values: &[String], span: Span) {
        let mut seen = BTreeMap::new();
        for (key, value) in flag_pairs(name, values).unwrap_or_default() {
            self.check_map_key(key, known, &format!("`--{name}`"), span);
            if let Some(first) = seen.insert(key, value).filter(|first| *first != value) {
                let message = format!(
                    "`--{name}` sets {} to both {} and {}",
                    quote(key),
                    quote(first),
                    quote(value)
                );
                self.error(span, message, "keep one");
            }
        }
        let lost: BTreeSet<_> = DEFAULT_EVICTION_HARD
            .iter()
            .map(|(signal, _)| *signal)
            .filter(|signal| !seen.contains_key(signal))
            .collect();
        if name == "eviction-hard" && !lost.is_empty() {
            let message = format!(
                "`--eviction-hard` turns off the default thresholds for {}",
                Vec::from_iter(lost).join(", ")
            );
            self.warn(
                span,
                message,
                || "add them, or set `evictionHard` under `config`, which keeps them",
            );
        }
    }
}

pub(super) const CARRIED: &str =
    "it may be newer than Drover; each node checks it before any restart";

fn unknown_flag_help(name: &str) -> String {
    let current = || FLAGS.iter().filter(|(_, flag)| flag.removed_in.is_none());
    let by_field =
        current().find(|(_, flag)| flag.field.as_deref() == Some(name)).map(|(name, _)| *name);
    match by_field.or_else(|| closest(name, current().map(|(name, _)| *name))) {
        Some(flag) => format!("did you mean `--{flag}`?"),
        None => CARRIED.to_owned(),
    }
}
