//! Terraform's own files, evaluated as far as they can be without an apply.
//!
//! What cannot be known is a value like any other, so it does harm only where a mapping needs it.

mod blocks;
mod data;
mod encodings;
mod eval;
mod functions;
mod module;
mod strings;
mod template;
mod types;

use drover_spec::Source;

use self::eval::Evaluator;
use self::module::{File, Module};
use crate::options::Variables;
use crate::report::Report;
use crate::resource::{Resource, Type, skipped};
use crate::view::Spelling;

/// For all files together.
const MAX_BYTES: usize = 4 << 20;
/// The parser's tree takes up to 600 bytes for each of these signs.
const SIGNS: &[u8] = b".,=([{+-*/%?<>!&|";
const MAX_SIGNS: usize = 300_000;

fn signs(text: &str) -> usize {
    let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    code.flat_map(str::bytes).filter(|byte| SIGNS.contains(byte)).count()
}

pub fn resources(sources: &[&Source], variables: &[Variables], report: &Report) -> Vec<Resource> {
    let values = variables.iter().map(|it| match it {
        Variables::One { value, .. } => value,
        Variables::File(source) => &source.text,
    });
    let texts: Vec<_> = sources.iter().map(|it| &it.text).chain(values).collect();
    if texts.iter().map(|it| it.len()).sum::<usize>() > MAX_BYTES
        || texts.iter().map(|it| signs(it)).sum::<usize>() > MAX_SIGNS
    {
        let limit = format!("{} MiB and {MAX_SIGNS} punctuation marks", MAX_BYTES >> 20);
        report.refuse(None, format!("Terraform files may have {limit} in all; import the state"));
        return Vec::new();
    }
    let files: Vec<_> = sources.iter().filter_map(|it| File::parse(it, report)).collect();
    let module = Module::of(&files, report);
    let inputs = module::inputs(variables, &module, report);
    if report.has_refused() {
        return Vec::new();
    }
    let evaluator = Evaluator::new(&module, &inputs);
    let mut found = Vec::new();
    for (&(type_name, label), declared) in &module.resources {
        let Some(of) = Type::named(type_name) else {
            report.note(&declared.place, skipped("resource type", type_name));
            continue;
        };
        let all = evaluator.resource(type_name, label).known();
        let instances = all.map(|it| it.instances()).unwrap_or_else(|why| {
            report.refuse(&declared.place, format!("cannot count `{type_name}.{label}`: {why}"));
            Vec::new()
        });
        found.extend(instances.iter().map(|it| Resource {
            of,
            address: it.address.clone(),
            label: label.into(),
            body: evaluator.body(&it.items, &it.scope, &declared.place),
            spelling: Spelling::Exact,
        }));
        if evaluator.is_spent() {
            report.refuse(&declared.place, eval::TOO_MUCH);
            break;
        }
    }
    found
}
