//! What a variable's `type` does to its value.

use hcl_edit::expr::{Expression, Object, ObjectKey};

use super::data::{Data, Entries, Outcome, Scope, failed};
use super::eval::Evaluator;

/// `list(string)` gives `list` and `[string]`.
fn parts(of: &Expression) -> (&str, Vec<&Expression>) {
    match of {
        Expression::Variable(name) => (name.as_str(), Vec::new()),
        Expression::FuncCall(call) => (call.name.name.as_str(), call.args.iter().collect()),
        _ => ("any", Vec::new()),
    }
}

impl<'a> Evaluator<'a> {
    pub fn convert(&self, value: Data<'a>, of: &'a Expression) -> Outcome<Data<'a>> {
        self.spend(1)?;
        if matches!(value, Data::Null | Data::Unknown(_)) {
            return Ok(value);
        }
        let (name, arguments) = parts(of);
        let items = |of| {
            value
                .items()?
                .iter()
                .map(|it| self.convert(it.clone(), of))
                .collect::<Outcome<Vec<_>>>()
        };
        match (name, arguments.first().copied()) {
            ("string", _) => value.text().map(Data::Text),
            ("number", _) => value.number().map(Data::Number),
            ("bool", _) => value.truth().map(Data::Bool),
            ("optional", Some(inner)) => self.convert(value, inner),
            ("list", Some(inner)) => Data::list(items(inner)?),
            ("set", Some(inner)) => {
                let set = Data::list(items(inner)?)?;
                self.spend(set.weight())?;
                Data::set(set.items()?.to_vec())
            }
            ("map", Some(inner)) => {
                let entries = value.entries()?.iter();
                let entries =
                    entries.map(|(key, it)| Ok((key.clone(), self.convert(it.clone(), inner)?)));
                Data::map(entries.collect::<Outcome<_>>()?)
            }
            ("object", Some(Expression::Object(fields))) => self.fill(value.entries()?, fields),
            _ => Ok(value),
        }
    }

    fn fill(&self, given: &Entries<'a>, fields: &'a Object) -> Outcome<Data<'a>> {
        let mut entries = Entries::new();
        for (key, field) in fields.iter() {
            let key = match key {
                ObjectKey::Ident(name) => name.as_str(),
                ObjectKey::Expression(other) => other.as_str().unwrap_or_default(),
            };
            let (name, arguments) = parts(field.expr());
            let value = match (given.get(key), name, arguments.get(1)) {
                (None | Some(Data::Null), "optional", Some(default)) => {
                    self.eval(default, &Scope::default())
                }
                (None, "optional", None) => Data::Null,
                (Some(value), ..) => value.clone(),
                (None, ..) => {
                    return failed(format!(
                        "a variable's value lacks `{key}`, which its type asks for"
                    ));
                }
            };
            self.spend(4)?;
            entries.insert(key.into(), self.convert(value, field.expr())?);
        }
        Data::map(entries)
    }
}
