//! Calls, and the functions on collections and numbers.

use std::collections::HashSet;
use std::rc::Rc;

use drover_spec::text::quote;
use hcl_edit::expr::FuncCall;

use super::data::{Data, Entries, Outcome, Scope, distinct, failed, unsupported};
use super::eval::Evaluator;
use super::{encodings, strings};
use crate::value::Unknown;

/// Terraform's own limit.
const MAX_RANGE: usize = 1024;

fn has_failed(value: &Data) -> bool {
    matches!(value, Data::Unknown(unknown) if matches!(**unknown, Unknown::Failed(_)))
}

impl<'a> Evaluator<'a> {
    pub fn call(&self, call: &'a FuncCall, scope: &Scope<'a>) -> Outcome<Data<'a>> {
        let mut arguments: Vec<_> = call.args.iter().map(|it| self.eval(it, scope)).collect();
        if call.args.expand_final()
            && let Some(last) = arguments.pop()
        {
            self.spend(last.items()?.len())?;
            arguments.extend_from_slice(last.items()?);
        }
        let name = call.name.name.as_str();
        if let Some(value) = self.pick(name, &arguments)? {
            return Ok(value);
        }
        self.spend(arguments.iter().map(Data::weight).fold(12, usize::saturating_add))?;
        let value = match name {
            "setproduct" => self.product(&arguments),
            _ => self.build(name, &arguments),
        }?;
        self.spend(value.weight()).map(|()| value)
    }

    /// The functions that copy little, and so may be called on a long list for every node.
    fn pick(&self, name: &str, arguments: &[Data<'a>]) -> Outcome<Option<Data<'a>>> {
        let first = |fits: fn(&Data) -> bool| match arguments.iter().find(|it| fits(it)) {
            Some(found) => Ok(found.clone()),
            None => failed(format!("no argument of `{name}` has a value")),
        };
        Ok(Some(match (name, arguments) {
            ("try", _) => first(|it| !has_failed(it))?,
            ("can", [value]) if has_failed(value) => Data::Bool(false),
            ("can", [value]) => value.clone().known().map(|_| Data::Bool(true))?,
            ("coalesce", _) => first(|it| {
                !matches!(it, Data::Null) && it.text().ok().is_none_or(|it| !it.is_empty())
            })?,
            ("coalescelist", _) => first(|it| it.items().ok().is_none_or(|it| !it.is_empty()))?,
            ("length", [Data::Map(map)]) => map.all.len().into(),
            ("length", [list]) if !matches!(list, Data::Text(_)) => list.items()?.len().into(),
            ("lookup", [map, key, default @ ..]) => match (self.index(map, key), default) {
                (Err(why), [default]) if matches!(*why, Unknown::Failed(_)) && !has_failed(map) => {
                    default.clone()
                }
                (found, _) => found?,
            },
            ("element", [list, at]) => {
                self.index(list, &(at.count()? % list.items()?.len().max(1)).into())?
            }
            ("one", [list]) => match list.items()? {
                [] => Data::Null,
                [only] => only.clone(),
                _ => return failed("`one` was given several"),
            },
            ("contains", [list, wanted]) => Data::Bool(self.position(list, wanted)?.is_some()),
            ("index", [list, wanted]) => match self.position(list, wanted)? {
                Some(at) => at.into(),
                None => return failed("`index` does not find the value"),
            },
            ("slice", [list, from, to]) => match list.items()?.get(from.count()?..to.count()?) {
                Some(items) => self.spend(items.len()).and_then(|()| Data::list(items.to_vec()))?,
                None => return failed("`slice` reaches past the end of its list"),
            },
            ("nonsensitive", [value]) => value.clone(),
            ("sensitive", [_]) => return Err(Rc::new(Unknown::Secret)),
            ("file", [path]) => return Err(Rc::new(Unknown::File(path.text()?.to_string()))),
            _ => return Ok(None),
        }))
    }

    fn position(&self, list: &Data<'a>, wanted: &Data<'a>) -> Outcome<Option<usize>> {
        self.spend(list.items()?.len() / 8)?;
        for (at, item) in list.items()?.iter().enumerate() {
            if self.equal(item, wanted)? {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    fn build(&self, name: &str, arguments: &[Data<'a>]) -> Outcome<Data<'a>> {
        let joined = || {
            Ok::<_, Rc<Unknown>>(
                arguments.iter().map(Data::items).collect::<Outcome<Vec<_>>>()?.concat(),
            )
        };
        let numbers = |all: &[Data]| all.iter().map(Data::number).collect::<Outcome<Vec<_>>>();
        let truths =
            |list: &Data| list.items()?.iter().map(Data::truth).collect::<Outcome<Vec<_>>>();
        match (name, arguments) {
            ("tostring" | "tonumber" | "tobool" | "tolist" | "toset" | "tomap", [Data::Null]) => {
                Ok(Data::Null)
            }
            ("tostring", [value]) => value.text().map(Data::Text),
            ("tonumber", [value]) => value.number().map(Data::Number),
            ("tobool", [value]) => value.truth().map(Data::Bool),
            ("merge" | "tomap", maps) => {
                let given = maps.iter().filter(|it| !matches!(it, Data::Null));
                let maps = given.map(|it| it.entries().cloned()).collect::<Outcome<Vec<_>>>()?;
                Data::map(maps.into_iter().flatten().collect())
            }
            ("concat" | "tolist", _) => Data::list(joined()?),
            ("toset" | "setunion", _) => Data::set(joined()?),
            ("setsubtract", [first, second]) => Data::set(sift(first.items()?, second, false)?),
            ("setintersection", [first, others @ ..]) => Data::set(
                others
                    .iter()
                    .try_fold(first.items()?.to_vec(), |kept, it| sift(&kept, it, true))?,
            ),
            ("distinct", [_]) => Data::list(distinct(joined()?)?),
            ("reverse", [_]) => Data::list(joined()?.into_iter().rev().collect()),
            ("flatten", [list]) => Data::list(flatten(list.items()?)?),
            ("compact", [list]) => {
                let is_kept = |it: &&Data| {
                    !matches!(it, Data::Null) && it.text().ok().is_none_or(|it| !it.is_empty())
                };
                Data::list(list.items()?.iter().filter(is_kept).cloned().collect())
            }
            ("sort", [list]) => {
                let mut texts =
                    list.items()?.iter().map(Data::text).collect::<Outcome<Vec<_>>>()?;
                texts.sort();
                Data::list(texts.into_iter().map(Data::Text).collect())
            }
            ("keys", [map]) => Data::list(map.entries()?.keys().cloned().map(Data::Text).collect()),
            ("values", [map]) => Data::list(map.entries()?.values().cloned().collect()),
            ("zipmap", [keys, values]) if keys.items()?.len() == values.items()?.len() => {
                let pairs = keys.items()?.iter().zip(values.items()?);
                Data::map(
                    pairs
                        .map(|(key, it)| Ok((key.text()?, it.clone())))
                        .collect::<Outcome<Entries>>()?,
                )
            }
            ("alltrue", [list]) => Ok(Data::Bool(!truths(list)?.contains(&false))),
            ("anytrue", [list]) => Ok(Data::Bool(truths(list)?.contains(&true))),
            ("range", _) => range(&numbers(arguments)?),
            ("min", [_, ..]) => {
                Ok(Data::Number(numbers(arguments)?.into_iter().fold(f64::MAX, f64::min)))
            }
            ("max", [_, ..]) => {
                Ok(Data::Number(numbers(arguments)?.into_iter().fold(f64::MIN, f64::max)))
            }
            ("sum", [list]) => Ok(Data::Number(numbers(list.items()?)?.iter().sum())),
            ("abs", [value]) => Ok(Data::Number(value.number()?.abs())),
            ("ceil", [value]) => Ok(Data::Number(value.number()?.ceil())),
            ("floor", [value]) => Ok(Data::Number(value.number()?.floor())),
            _ => match encodings::call(self, name, arguments)
                .or_else(|| strings::call(self, name, arguments))
            {
                Some(outcome) => outcome,
                None => unsupported(format!("this use of the function {}", quote(name))),
            },
        }
    }

    fn product(&self, factors: &[Data<'a>]) -> Outcome<Data<'a>> {
        let mut rows = vec![Vec::new()];
        for (at, factor) in factors.iter().enumerate() {
            let items = factor.items()?;
            self.spend(rows.len().saturating_mul(items.len()).saturating_mul(at + 4))?;
            let longer = |row: &Vec<Data<'a>>| {
                Vec::from_iter(items.iter().map(|it| [row, std::slice::from_ref(it)].concat()))
            };
            rows = rows.iter().flat_map(longer).collect();
        }
        Data::list(rows.into_iter().map(Data::list).collect::<Outcome<_>>()?)
    }
}

/// The items that are, or are not, in `other`.
fn sift<'a>(items: &[Data<'a>], other: &Data<'a>, are_in: bool) -> Outcome<Vec<Data<'a>>> {
    let other = other.items()?.iter().map(Data::identity).collect::<Outcome<HashSet<_>>>()?;
    let verdicts =
        items.iter().map(|it| Ok((other.contains(&it.identity()?) == are_in).then(|| it.clone())));
    verdicts.filter_map(Result::transpose).collect()
}

fn flatten<'a>(items: &[Data<'a>]) -> Outcome<Vec<Data<'a>>> {
    let mut flat = Vec::new();
    for item in items {
        match item {
            Data::List(it) | Data::Set(it) => flat.extend(flatten(&it.all)?),
            // It may be a list of any length.
            Data::Unknown(unknown) => return Err(unknown.clone()),
            _ => flat.push(item.clone()),
        }
    }
    Ok(flat)
}

fn range<'a>(bounds: &[f64]) -> Outcome<Data<'a>> {
    let (start, end, step) = match *bounds {
        [end] => (0.0, end, end.signum()),
        [start, end] => (start, end, (end - start).signum()),
        [start, end, step] if step != 0.0 => (start, end, step),
        _ => return failed("`range` takes a limit, or a start, a limit and a step"),
    };
    match ((end - start) / step).ceil() as usize {
        count @ 0..=MAX_RANGE => {
            Data::list((0..count).map(|at| Data::Number(start + step * at as f64)).collect())
        }
        _ => failed(format!("`range` gives more than {MAX_RANGE} values")),
    }
}
