//! The settings of one level, and the two simplest kinds: labels and taints.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::host::{self, HostItem};
use crate::layer::{Item, Layer};
use crate::reader::{Reader, Record};
use crate::setting::{Entry, Key};
use crate::text::quote;
use crate::tree::{Node, Pair, Span};
use crate::{Taint, TaintEffect, keys, names};

/// Sections already read, so that an anchor costs the same however many nodes use it.
pub(super) type Sections = HashMap<(&'static str, Span), Arc<[Item]>>;

impl Reader<'_> {
    pub(super) fn layer(&mut self, record: &Record, sections: &mut Sections) -> Layer {
        let mut layer = Layer::default();
        for key in keys::DEFAULTS.names() {
            let Some(node) = record.get(key) else { continue };
            layer.weight += node.weight();
            let section = sections.get(&(key, node.span)).cloned().unwrap_or_else(|| {
                let section: Arc<[Item]> = self.section(key, node).unwrap_or_default().into();
                sections.insert((key, node.span), section.clone());
                section
            });
            layer.weight += section.iter().map(Item::length_of_text).sum::<usize>();
            layer.sections.push(section);
        }
        layer
    }

    fn section(&mut self, key: &str, node: &Node) -> Option<Vec<Item>> {
        let what = format!("`{key}`");
        self.check_size(node, &what)?;
        let items: Vec<Item> = match key {
            "labels" => self.map(node, &what)?.iter().filter_map(|pair| self.label(pair)).collect(),
            "taints" => {
                self.list(Some(node), &what).iter().filter_map(|node| self.taint(node)).collect()
            }
            "mounts" => {
                self.list(Some(node), &what).iter().filter_map(|node| self.mount(node)).collect()
            }
            "host" => {
                let item = |(key, setting, span): HostItem| Item {
                    key: Key::Host(key),
                    entry: setting.map(Entry::Host),
                    span,
                };
                host::read(self, node)?.into_iter().map(item).collect()
            }
            "volumes" => self
                .list(Some(node), &what)
                .iter()
                .filter_map(|node| self.volume_set(node))
                .collect(),
            "volumeGroups" => self
                .list(Some(node), &what)
                .iter()
                .filter_map(|node| self.volume_group(node))
                .collect(),
            _ => {
                let record = self.record(node, "`kubelet`", &keys::KUBELET)?;
                let mut items = record.get("args").map(|args| self.args(args)).unwrap_or_default();
                items.extend(
                    record.get("config").map(|config| self.fields(config)).unwrap_or_default(),
                );
                items
            }
        };
        // The tree has refused keys that are spelt alike; these are the ones that only mean the same.
        let mut seen = BTreeMap::new();
        for item in &items {
            if let Some(first) = seen.insert(&item.key, item) {
                let shown = |item: &Item| {
                    item.entry
                        .as_ref()
                        .map_or("a removal".to_owned(), |entry| quote(&entry.to_string()))
                };
                let what = format!(
                    "setting {}: first {}, then {}",
                    quote(&item.key.to_string()),
                    shown(first),
                    shown(item)
                );
                self.duplicate(what, item.span, first.span);
            }
        }
        Some(items)
    }

    fn label(&mut self, Pair { key, key_span, value }: &Pair) -> Option<Item> {
        let key_ok = self.check(*key_span, "a label", names::check_label_key(key));
        let entry = match value.is_null() {
            true => None,
            false => Some(Entry::Label(self.checked(
                value,
                &format!("label {}", quote(key)),
                names::check_label_value,
            )?)),
        };
        key_ok.map(|()| Item { key: Key::Label(key.to_string()), entry, span: *key_span })
    }

    fn taint(&mut self, node: &Node) -> Option<Item> {
        let (taint, remove) = if node.as_map().is_some() {
            let record = self.record(node, "a taint", &keys::TAINT)?;
            let key = self
                .require(&record, "key")
                .and_then(|key| self.checked(key, "a taint", names::check_label_key));
            let value = record
                .get("value")
                .and_then(|value| self.checked(value, "a taint", names::check_label_value));
            let effect = self.required(&record, "effect", str::parse::<TaintEffect>);
            let remove = self.is_removal(&record);
            (Taint { key: key?, value: value.unwrap_or_default(), effect: effect? }, remove)
        } else {
            (self.parse(node, "`taints`", str::parse::<Taint>)?, false)
        };
        Some(Item {
            key: Key::Taint(taint.id()),
            entry: (!remove).then_some(Entry::Taint(taint)),
            span: node.span,
        })
    }
}
