//! Terraform's values. They are kept as they came, since JSON has no place for their types or for what is unknown.

use std::collections::BTreeMap;

use drover_client::failure::{Failure, Outcome};
use rmpv::Value as Packed;
use serde_json::{Value, json};

use crate::schema::{Field, Type};
use crate::wire::Encoded;

/// The attributes of a resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values {
    all: BTreeMap<String, Packed>,
}

impl Values {
    /// `None` for null.
    pub fn decode(encoded: Option<&Encoded>) -> Outcome<Option<Values>> {
        let mut bytes = encoded.map_or(&[][..], |it| &it.msgpack);
        let packed = rmpv::decode::read_value(&mut bytes)
            .map_err(|_| Failure::Failed("Terraform has sent no MessagePack".into()))?;
        let Packed::Map(pairs) = packed else { return Ok(None) };
        let all = pairs.into_iter().filter_map(|(key, it)| Some((key.as_str()?.to_owned(), it)));
        Ok(Some(Values { all: all.collect() }))
    }

    pub fn encode(values: Option<&Values>) -> Option<Encoded> {
        let map = |it: &Values| {
            Packed::Map(it.all.iter().map(|(key, it)| (key.as_str().into(), it.clone())).collect())
        };
        let mut msgpack = Vec::new();
        rmpv::encode::write_value(&mut msgpack, &values.map_or(Packed::Nil, map)).ok()?;
        Some(Encoded { msgpack, json: Vec::new() })
    }

    /// Those that `json` lacks are null.
    pub fn of(fields: &[Field], json: &Value) -> Values {
        Values {
            all: fields
                .iter()
                .map(|Field(name, kind, ..)| ((*name).into(), pack(*kind, &json[name])))
                .collect(),
        }
    }

    /// `None` while any part of it is unknown.
    pub fn known(&self, name: &str) -> Option<Value> {
        self.all.get(name).map_or(Some(Value::Null), unpack)
    }

    /// Null while it is unknown.
    pub fn json(&self, name: &str) -> Value {
        self.known(name).unwrap_or_default()
    }

    /// Empty while it is null or unknown.
    pub fn text(&self, name: &str) -> String {
        self.json(name).as_str().unwrap_or_default().into()
    }

    pub fn set(&mut self, name: &str, kind: Type, json: impl Into<Value>) {
        self.all.insert(name.into(), pack(kind, &json.into()));
    }

    pub fn set_unknown(&mut self, name: &str) {
        self.all.insert(name.into(), Packed::Ext(0, vec![0]));
    }

    pub fn copy(&mut self, name: &str, from: &Values) {
        self.all.insert(name.into(), from.all.get(name).cloned().unwrap_or(Packed::Nil));
    }
}

fn unpack(packed: &Packed) -> Option<Value> {
    Some(match packed {
        Packed::Nil | Packed::Binary(_) => Value::Null,
        Packed::Boolean(it) => json!(it),
        Packed::Integer(it) => it.as_i64().map_or(json!(it.as_u64()), Into::into),
        Packed::F32(_) | Packed::F64(_) => json!(packed.as_f64()),
        Packed::String(it) => json!(it.as_str()),
        // A value of any type comes with that type.
        Packed::Array(pair) if let [Packed::Binary(_), inner] = &pair[..] => unpack(inner)?,
        Packed::Array(items) => items.iter().map(unpack).collect::<Option<_>>()?,
        Packed::Map(pairs) => {
            pairs.iter().map(|(key, it)| key.as_str().zip(unpack(it))).collect::<Option<_>>()?
        }
        Packed::Ext(..) => return None,
    })
}

fn pack(kind: Type, json: &Value) -> Packed {
    let object = |fields: &[Field], json: &Value| {
        Packed::Map(
            fields
                .iter()
                .map(|Field(name, kind, ..)| ((*name).into(), pack(*kind, &json[name])))
                .collect(),
        )
    };
    match (kind, json) {
        (Type::Blocks(_), Value::Null) => Packed::Array(Vec::new()),
        (_, Value::Null) => Packed::Nil,
        (Type::Any, _) => {
            Packed::Array(vec![type_of(json).to_string().into_bytes().into(), pack_as_it_is(json)])
        }
        (Type::Object(fields) | Type::Block(fields), _) => object(fields, json),
        (Type::Objects(fields) | Type::Blocks(fields), Value::Array(items)) => {
            items.iter().map(|it| object(fields, it)).collect()
        }
        _ => pack_as_it_is(json),
    }
}

fn pack_as_it_is(json: &Value) -> Packed {
    match json {
        Value::Null => Packed::Nil,
        Value::Bool(it) => (*it).into(),
        Value::Number(it) => {
            it.as_i64().map_or_else(|| it.as_f64().unwrap_or_default().into(), Into::into)
        }
        Value::String(it) => it.as_str().into(),
        Value::Array(items) => items.iter().map(pack_as_it_is).collect(),
        Value::Object(map) => Packed::Map(
            map.iter().map(|(key, it)| (key.as_str().into(), pack_as_it_is(it))).collect(),
        ),
    }
}

fn type_of(json: &Value) -> Value {
    match json {
        Value::Null | Value::String(_) => json!("string"),
        Value::Bool(_) => json!("bool"),
        Value::Number(_) => json!("number"),
        Value::Array(items) => json!(["tuple", items.iter().map(type_of).collect::<Value>()]),
        Value::Object(map) => {
            json!(["object", map.iter().map(|(key, it)| (key, type_of(it))).collect::<Value>()])
        }
    }
}
