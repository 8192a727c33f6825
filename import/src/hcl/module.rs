//! What the files of one Terraform module declare, and the values that it is given.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use drover_spec::Source;
use drover_spec::text::quote;
use hcl_edit::Span;
use hcl_edit::expr::Expression;
use hcl_edit::structure::{Body, Structure};

use crate::options::Variables;
use crate::report::Report;
use crate::resource::skipped;
use crate::value::Place;

pub struct File {
    name: Rc<str>,
    line_starts: Vec<usize>,
    body: Body,
}

/// An attribute or a block, with the file that it is in.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub file: &'a File,
    pub structure: &'a Structure,
}

pub struct Declared<'a> {
    pub place: Place,
    pub items: Rc<[Item<'a>]>,
}

#[derive(Default)]
pub struct Module<'a> {
    pub variables: HashMap<&'a str, Declared<'a>>,
    pub locals: HashMap<&'a str, &'a Expression>,
    /// By type and label.
    pub resources: BTreeMap<(&'a str, &'a str), Declared<'a>>,
}

pub enum Input {
    Written(Expression),
    Json(serde_json::Value),
}

impl File {
    /// An error quotes nothing from the file.
    pub fn parse(source: &Source, report: &Report) -> Option<File> {
        let text = source.text.replace("\r\n", "\n");
        let name: Rc<str> = source.name.as_str().into();
        let body = hcl_edit::parser::parse_body(&text).map_err(|error| {
            let line = error.location().line();
            let why = match ["{{", "{%", "<%"].iter().any(|it| error.line().contains(it)) {
                true => "this is an unfilled template; fill it in first".into(),
                false => format!("not valid HCL: {}", error.message()),
            };
            report.refuse(&Place { file: name.clone(), line }, why);
        });
        let line_starts = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        Some(File { body: body.ok()?, name, line_starts })
    }

    fn is_override(&self) -> bool {
        let name = self.name.rsplit('/').next().unwrap_or_default();
        name == "override.tf" || name.ends_with("_override.tf")
    }

    pub fn items<'a>(&'a self, body: &'a Body) -> Rc<[Item<'a>]> {
        body.iter().map(|structure| Item { file: self, structure }).collect()
    }
}

impl<'a> Item<'a> {
    pub fn place(&self) -> Place {
        let offset = self.structure.span().unwrap_or_default().start;
        let line = 1 + self.file.line_starts.partition_point(|start| *start <= offset);
        Place { file: self.file.name.clone(), line }
    }

    /// For a `dynamic` block, that of the blocks that it makes.
    pub fn key(&self) -> &'a str {
        match self.structure {
            Structure::Attribute(attribute) => attribute.key.as_str(),
            Structure::Block(block) => match block.labels.first() {
                Some(label) if block.has_ident("dynamic") => label.as_str(),
                _ => block.ident.as_str(),
            },
        }
    }
}

pub fn attribute<'a>(items: &[Item<'a>], key: &str) -> Option<&'a Expression> {
    let mut attributes = items.iter().filter_map(|it| it.structure.as_attribute());
    attributes.find(|it| it.has_key(key)).map(|it| &it.value)
}

impl<'a> Module<'a> {
    pub fn of(files: &'a [File], report: &Report) -> Module<'a> {
        let mut module = Module::default();
        let (overrides, plain): (Vec<_>, Vec<_>) = files.iter().partition(|it| it.is_override());
        for file in plain.into_iter().chain(overrides) {
            file.items(&file.body).iter().for_each(|item| module.declare(*item, report));
        }
        module
    }

    fn declare(&mut self, item: Item<'a>, report: &Report) {
        let Some(block) = item.structure.as_block() else {
            let why = "this is no block; if the file holds variables, pass it with --var-file";
            return report.refuse(&item.place(), why);
        };
        let twice = |name: &str| {
            if !item.file.is_override() {
                report.refuse(&item.place(), format!("{} is declared twice", quote(name)));
            }
        };
        let declared = |earlier: Option<Declared<'a>>, name: &str| {
            let items = item.file.items(&block.body);
            let Some(earlier) = earlier else { return Declared { place: item.place(), items } };
            twice(name);
            let replaced: HashSet<_> = items.iter().map(Item::key).collect();
            let kept = earlier.items.iter().filter(|it| !replaced.contains(it.key()));
            Declared { items: kept.chain(items.iter()).copied().collect(), place: earlier.place }
        };
        let labels: Vec<_> = block.labels.iter().map(|it| it.as_str()).collect();
        match (block.ident.as_str(), labels.as_slice()) {
            ("variable", &[name]) => {
                let merged = declared(self.variables.remove(name), &format!("var.{name}"));
                self.variables.insert(name, merged);
            }
            ("resource", &[of, label]) => {
                let merged =
                    declared(self.resources.remove(&(of, label)), &format!("{of}.{label}"));
                self.resources.insert((of, label), merged);
            }
            ("locals", _) => block.body.attributes().for_each(|it| {
                if self.locals.insert(it.key.as_str(), &it.value).is_some() {
                    twice(&format!("local.{}", it.key.as_str()));
                }
            }),
            ("resource", _) => report.refuse(&item.place(), "a resource needs a type and a name"),
            ("data", &[of, ..]) => report.note(&item.place(), skipped("data source", of)),
            ("module", &[name]) => report.note(
                &item.place(),
                format!("left out the module {}: import its own folder, or the state", quote(name)),
            ),
            _ => {}
        }
    }
}

pub fn inputs(given: &[Variables], module: &Module, report: &Report) -> HashMap<String, Input> {
    let mut inputs = HashMap::new();
    for variables in given {
        match variables {
            Variables::One { name, value } => match typed_in(module, name, value) {
                Ok(input) => drop(inputs.insert(name.clone(), input)),
                Err(why) => report.refuse(None, format!("--var {}: {why}", quote(name))),
            },
            Variables::File(source) => {
                for (name, input) in from_file(source, report) {
                    if !module.variables.contains_key(name.as_str()) {
                        let (name, file) = (quote(&name), &source.name);
                        report.note(
                            None,
                            format!("left out {name} of {file}: no such variable is declared"),
                        );
                    }
                    inputs.insert(name, input);
                }
            }
        }
    }
    inputs
}

/// On the command line a value is plain text, unless the variable holds a collection.
fn typed_in(module: &Module, name: &str, value: &str) -> Result<Input, String> {
    let items = &module.variables.get(name).ok_or("no such variable is declared")?.items;
    let is_collection = match attribute(items, "type") {
        Some(of) => {
            of.as_variable().is_none_or(|it| !["string", "number", "bool"].contains(&it.as_str()))
        }
        None => attribute(items, "default").is_some_and(|it| it.is_array() || it.is_object()),
    };
    match is_collection {
        true => hcl_edit::parser::parse_expr(value.trim())
            .map(Input::Written)
            .map_err(|error| format!("not valid HCL: {}", error.message())),
        false => Ok(Input::Json(value.into())),
    }
}

fn from_file(source: &Source, report: &Report) -> Vec<(String, Input)> {
    if !source.text.trim_start().starts_with('{') {
        let attributes =
            File::parse(source, report).into_iter().flat_map(|it| it.body.into_attributes());
        return attributes.map(|it| (it.key.as_str().into(), Input::Written(it.value))).collect();
    }
    match serde_json::from_str::<serde_json::Map<_, _>>(&source.text) {
        Ok(values) => values.into_iter().map(|(name, it)| (name, Input::Json(it))).collect(),
        Err(error) => {
            report.refuse(
                &Place { file: source.name.as_str().into(), line: error.line() },
                "not valid JSON",
            );
            Vec::new()
        }
    }
}
