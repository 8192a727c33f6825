//! Resources and their blocks, with `count`, `for_each` and `dynamic` written out.

use std::collections::BTreeMap;
use std::rc::Rc;

use drover_spec::MAX_NODES;
use hcl_edit::structure::{Block, Structure};

use super::data::{Data, Instance, Outcome, Scope, failed};
use super::eval::Evaluator;
use super::module::{Item, attribute};
use crate::value::{Field, Kind, Place, Unknown, Value};

/// They are about how Terraform makes the resource.
const META: [&str; 8] = [
    "count",
    "for_each",
    "provider",
    "depends_on",
    "lifecycle",
    "provisioner",
    "connection",
    "timeouts",
];
/// A [`Value`] takes this many times the memory of one unit of fuel.
const COST_OF_VALUE: usize = 4;

fn within_limit(count: usize) -> Outcome<usize> {
    match count {
        0..=MAX_NODES => Ok(count),
        _ => failed(format!(
            "it repeats more than {MAX_NODES} times, which is the most that a spec holds"
        )),
    }
}

fn turn<'a>(key: Data<'a>, value: Data<'a>) -> Outcome<Data<'a>> {
    Data::map([("key".into(), key), ("value".into(), value)].into())
}

impl<'a> Evaluator<'a> {
    /// An instance, or a list or a map of them.
    pub fn resource(&self, of: &'a str, label: &'a str) -> Data<'a> {
        self.once(of, label, || {
            let Some(declared) = self.module.resources.get(&(of, label)) else {
                return Err(Rc::new(Unknown::Computed(format!("{of}.{label}"))));
            };
            let top = Scope::default();
            let instance = |index: String, scope| {
                let address = format!("{of}.{label}{index}");
                self.spend(32 + address.len() / 16)?;
                Ok(Data::Instance(Rc::new(Instance {
                    address,
                    items: declared.items.clone(),
                    scope,
                })))
            };
            if let Some(count) = attribute(&declared.items, "count") {
                let instances = (0..within_limit(self.known(count, &top)?.count()?)?).map(|at| {
                    let count = Data::map([("index".into(), at.into())].into())?;
                    instance(format!("[{at}]"), top.with("count", count))
                });
                Data::list(instances.collect::<Outcome<_>>()?)
            } else if let Some(each) = attribute(&declared.items, "for_each") {
                let pairs = self.known(each, &top)?.pairs()?;
                within_limit(pairs.len())?;
                let instances = pairs.into_iter().map(|(key, value)| {
                    let name = key.text()?;
                    Ok((
                        name.clone(),
                        instance(format!("[{name:?}]"), top.with("each", turn(key, value)?))?,
                    ))
                });
                Data::map(instances.collect::<Outcome<_>>()?)
            } else {
                instance(String::new(), top)
            }
        })
    }

    /// What is not written in the resource is the provider's to compute.
    pub fn argument(&self, instance: &Instance<'a>, name: &str) -> Outcome<Data<'a>> {
        self.spend(4 + instance.items.len() / 16 + instance.address.len() / 16)?;
        let address = format!("{}.{name}", instance.address);
        let mut blocks = Vec::new();
        for item in instance.items.iter().filter(|it| it.key() == name) {
            match item.structure {
                Structure::Attribute(it) => return self.known(&it.value, &instance.scope),
                Structure::Block(block) => {
                    blocks.extend(self.expand(item, block, &instance.scope)?)
                }
            }
        }
        if blocks.is_empty() {
            return Err(Rc::new(Unknown::Computed(address)));
        }
        let instances = blocks.into_iter().enumerate().map(|(at, (items, scope))| {
            Data::Instance(Rc::new(Instance { address: format!("{address}[{at}]"), items, scope }))
        });
        Data::list(instances.collect())
    }

    /// The content and the scope of each block that a written one stands for.
    fn expand(
        &self,
        item: &Item<'a>,
        block: &'a Block,
        scope: &Scope<'a>,
    ) -> Outcome<Vec<(Rc<[Item<'a>]>, Scope<'a>)>> {
        self.spend(8 + block.body.len())?;
        if !block.has_ident("dynamic") {
            return Ok(vec![(item.file.items(&block.body), scope.clone())]);
        }
        let content = block.body.get_blocks("content").next();
        let Some((content, each)) = content.zip(block.body.get_attribute("for_each")) else {
            return failed("a `dynamic` block needs `for_each` and `content`");
        };
        let iterator = block.body.get_attribute("iterator").map(|it| &it.value);
        let name = iterator.and_then(|it| it.as_variable().map(|it| it.as_str()).or(it.as_str()));
        let (items, pairs) =
            (item.file.items(&content.body), self.known(&each.value, scope)?.pairs()?);
        self.spend(items.len() + 24 * within_limit(pairs.len())?)?;
        let bound = |(key, value)| {
            Ok((items.clone(), scope.with(name.unwrap_or(item.key()), turn(key, value)?)))
        };
        pairs.into_iter().map(bound).collect()
    }

    /// In the shape that a state has: every block is a list.
    pub fn body(&self, items: &[Item<'a>], scope: &Scope<'a>, place: &Place) -> Value {
        let mut fields = BTreeMap::<&str, Value>::new();
        for item in items.iter().filter(|it| !META.contains(&it.key())) {
            if self.spend(COST_OF_VALUE).is_err() {
                break;
            }
            let place = item.place();
            let kind = match item.structure {
                Structure::Attribute(it) => self.kind(&self.eval(&it.value, scope), &place),
                Structure::Block(block) => match self.expand(item, block, scope) {
                    Ok(all) => {
                        Kind::List(all.iter().map(|it| self.body(&it.0, &it.1, &place)).collect())
                    }
                    Err(unknown) => Kind::Unknown(unknown),
                },
            };
            match (fields.get_mut(item.key()).map(|it| &mut it.kind), kind) {
                (Some(Kind::List(earlier)), Kind::List(more)) => earlier.extend(more),
                (Some(Kind::Unknown(_)), _) => {}
                (_, kind) => drop(fields.insert(item.key(), Value { place, kind })),
            }
        }
        let fields = fields.into_iter().map(|(key, value)| Field::new(key.into(), value));
        Value { place: place.clone(), kind: Kind::Map(fields.collect()) }
    }

    fn kind(&self, data: &Data<'a>, place: &Place) -> Kind {
        match self.spend(data.weight().saturating_mul(COST_OF_VALUE)) {
            Ok(()) => plain(data, place).kind,
            Err(unknown) => Kind::Unknown(unknown),
        }
    }
}

fn plain(data: &Data, place: &Place) -> Value {
    let kind = match data {
        Data::Null => Kind::Null,
        Data::List(it) | Data::Set(it) => {
            Kind::List(it.all.iter().map(|it| plain(it, place)).collect())
        }
        Data::Map(it) => {
            // A null in a map is an argument that was not given.
            let given = it.all.iter().filter(|(_, it)| !matches!(it, Data::Null));
            Kind::Map(given.map(|(key, it)| Field::new(key.clone(), plain(it, place))).collect())
        }
        _ => data.text().map_or_else(Kind::Unknown, Kind::Text),
    };
    Value { place: place.clone(), kind }
}
