//! What each kind of host setting has to say about itself.

use std::fmt::Display;

use serde_json::Value;

use crate::reader::{Reader, Record};
use crate::shape::Key;
use crate::tree::{Node, Pair, Span};
use crate::{Digest, Rule};

/// None of these has a default, so the compiler names whatever a new setting lacks.
pub(super) trait Kind: Sized + Display {
    /// Its key under `host`.
    const KEY: Key;

    fn read(reader: &mut Reader, written: &Pair) -> Vec<Written<Self>>;
    /// What entries merge by. `None` if the key holds only one.
    fn id(&self) -> Option<String>;
    /// How much a change of it disturbs a node.
    fn rule(&self) -> Rule;
    /// The name of the secret that it needs.
    fn secret(&self) -> Option<&str>;
    /// The key's value in a spec that has only this entry.
    fn render(&self) -> Value;
}

pub(super) enum Written<T> {
    Set(T, Span),
    /// The inherited entry with this id is dropped.
    Removed(Option<String>, Span),
}

/// For a key that holds one setting, which `null` drops.
pub(super) fn one<T>(written: &Pair, read: impl FnOnce(&Node) -> Option<T>) -> Vec<Written<T>> {
    if written.value.is_null() {
        return vec![Written::Removed(None, written.key_span)];
    }
    Vec::from_iter(read(&written.value).map(|setting| Written::Set(setting, written.key_span)))
}

/// For a key that holds a list.
pub(super) fn each<T: Kind>(
    reader: &mut Reader,
    written: &Pair,
    read: fn(&mut Reader, &Node) -> Option<Written<T>>,
) -> Vec<Written<T>> {
    let list = Some(&written.value).filter(|it| !it.is_null());
    let entries = reader.list(list, &format!("`{}`", T::KEY.0));
    entries.iter().filter_map(|node| read(reader, node)).collect()
}

/// An entry of a list, which may say `remove`.
pub(super) fn entry<T: Kind>(
    reader: &mut Reader,
    setting: T,
    record: Option<&Record>,
    span: Span,
) -> Written<T> {
    if record.is_some_and(|record| reader.is_removal(record)) {
        Written::Removed(setting.id(), span)
    } else {
        Written::Set(setting, span)
    }
}

/// Stands for a text that is too long or too private to show.
pub(super) fn summary(text: &str) -> String {
    format!("{} bytes ({})", text.len(), Digest::of(text.as_bytes()).short())
}

pub(super) fn login(secret: Option<&str>) -> String {
    secret.map(|name| format!(", with the secret {name}")).unwrap_or_default()
}
