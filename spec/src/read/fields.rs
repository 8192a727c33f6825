//! `kubelet.config`: KubeletConfiguration fields, typed by the catalog.

use serde_json::{Map, Value};

use super::args::CARRIED;
use crate::kubelet::catalog::CONFIG;
use crate::kubelet::field_of_flag;
use crate::kubelet::flags::flag_name;
use crate::kubelet::types::Type;
use crate::layer::Item;
use crate::reader::Reader;
use crate::setting::{Entry, Key};
use crate::text::{closest, quote, suggest};
use crate::tree::{Kind, Node, Pair, Span};

/// What a file that was pasted whole starts with. The agent writes these itself.
const HEADER: [(&str, &str); 2] =
    [("apiVersion", "kubelet.config.k8s.io/v1beta1"), ("kind", "KubeletConfiguration")];

impl Reader<'_> {
    pub(super) fn fields(&mut self, node: &Node) -> Vec<Item> {
        let mut items = Vec::new();
        for pair in self.map(node, "`config`").unwrap_or_default() {
            match HEADER.iter().find(|(key, _)| *key == &*pair.key) {
                Some((_, expected)) if pair.value.as_str() == Some(expected) => {}
                Some((key, expected)) => self.error(
                    pair.key_span,
                    format!("the `{key}` of `config` must be {expected}"),
                    "remove it",
                ),
                None => drop(self.field(pair, Some(CONFIG), &[], &mut items)),
            }
        }
        items
    }

    /// Maps are taken apart so that they merge by key. Anything else is one setting.
    fn field(
        &mut self,
        pair: &Pair,
        parent: Option<Type>,
        above: &[String],
        items: &mut Vec<Item>,
    ) -> Option<()> {
        let Pair { key, key_span: span, value } = pair;
        // Each setting keeps its whole path, so long keys would multiply.
        if key.len() > 253 || above.len() > 8 {
            return self.fail(
                *span,
                format!("the field {} is too long or too deeply nested", quote(key)),
                "check the indentation",
            );
        }
        let path = [above, &[self.safe(key, *span, "a field's name")?.to_owned()]].concat();
        let name = path.join(".");
        let ty = self.type_of(pair, parent, &above.join("."));
        let entry = match (&value.kind, ty) {
            (Kind::Null, _) => None,
            // kubeadm writes this for "not set". Laid over the node's file, it would undo the installer's choice.
            _ if name == "containerRuntimeEndpoint" && value.as_str() == Some("") => {
                return Some(());
            }
            (_, Some(Type::Record(_) | Type::Map(..))) | (Kind::Map(_), None) => {
                for inner in self.map(value, &quote(&name))? {
                    self.field(inner, ty, &path, items);
                }
                return Some(());
            }
            _ => {
                let value = self.value(value, ty, &name)?;
                self.allow_field(&name, &value, *span)?;
                Some(Entry::Field(value))
            }
        };
        items.push(Item { key: Key::Field(path), entry, span: *span });
        Some(())
    }

    fn value(&mut self, node: &Node, ty: Option<Type>, name: &str) -> Option<Value> {
        let what = quote(name);
        match (ty, &node.kind) {
            (Some(Type::List(_)), _) | (None, Kind::List(_)) => {
                let item_type =
                    if let Some(Type::List(item_type)) = ty { Some(*item_type) } else { None };
                let items: Vec<_> = self
                    .list(Some(node), &what)
                    .iter()
                    .map(|item| self.value(item, item_type, name))
                    .collect();
                items.into_iter().collect()
            }
            (Some(Type::Record(_) | Type::Map(..)), _) | (None, Kind::Map(_)) => {
                let mut map = Map::new();
                for pair in self.map(node, &what)?.iter().filter(|pair| !pair.value.is_null()) {
                    let inner = self.type_of(pair, ty, name);
                    let key = self.safe(&pair.key, pair.key_span, "a field's name");
                    map.extend(key.map(str::to_owned).zip(self.value(&pair.value, inner, name)));
                }
                Some(map.into())
            }
            (Some(ty), _) => self.parse(node, &what, |text| ty.scalar(text)),
            (None, Kind::Scalar { plain: true, .. }) => self.text(node, &what).map(guess),
            (None, _) => self.text(node, &what).map(Value::from),
        }
    }

    /// The type of a key inside `parent`, or `None`, with a warning, for a field that the catalog lacks.
    fn type_of(
        &mut self,
        Pair { key, key_span, .. }: &Pair,
        parent: Option<Type>,
        parent_name: &str,
    ) -> Option<Type> {
        match parent? {
            Type::Map(known, ty) => {
                self.check_map_key(key, known, &quote(parent_name), *key_span);
                Some(*ty)
            }
            Type::Record(fields) => {
                let found = fields.iter().find(|(name, ..)| *name == &**key);
                if found.is_none() {
                    let name = if parent_name.is_empty() {
                        key.to_string()
                    } else {
                        format!("{parent_name}.{key}")
                    };
                    self.warn(
                        *key_span,
                        format!("unknown kubelet config field {}", quote(&name)),
                        || {
                            let likely = field_of_flag(&flag_name(key))
                                .or_else(|| closest(key, fields.iter().map(|(name, ..)| *name)));
                            likely.map_or(CARRIED.to_owned(), |field| {
                                format!("did you mean `{field}`?")
                            })
                        },
                    );
                }
                found.map(|(.., ty)| *ty)
            }
            _ => None,
        }
    }

    pub(super) fn check_map_key(&mut self, key: &str, known: &[&str], what: &str, span: Span) {
        if !known.is_empty() && !known.contains(&key) {
            self.warn(span, format!("unknown key {} in {what}", quote(key)), || {
                suggest(key, known)
            });
        }
    }
}

/// An unquoted value of an unknown field is a boolean or number only if that loses nothing that was written.
fn guess(text: &str) -> Value {
    match text {
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => {
            let number =
                text.parse::<serde_json::Number>().ok().filter(|number| number.to_string() == text);
            number.map_or_else(|| text.into(), Value::Number)
        }
    }
}
