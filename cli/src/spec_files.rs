//! Shows what is wrong with a spec.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use drover_client::spec_files::{Spec, read};
use drover_spec::Problem;
use miette::{GraphicalReportHandler, GraphicalTheme};
use serde_json::json;

use crate::args::Output;
use crate::failure::{Failure, Outcome, say};
use crate::output::count;

/// Prints every problem; fails if one is an error.
pub fn load(path: &Path) -> Outcome<Spec> {
    let outcome = read(path);
    let problems = outcome.as_ref().map_or_else(|problems| problems, |spec| &spec.warnings);
    problems.iter().for_each(show);
    outcome.map_err(|problems| failure(path, &problems))
}

pub fn validate(path: &Path, output: Output) -> Outcome {
    if output == Output::Text {
        let spec = load(path)?;
        let nodes = spec.cluster.pools.iter().map(|pool| pool.nodes.len()).sum::<usize>();
        let (pools, nodes) = (count(spec.cluster.pools.len(), "pool"), count(nodes, "listed node"));
        return output
            .print(&(), || format!("Cluster {} is valid: {pools}, {nodes}.", spec.cluster.name));
    }
    let problems = read(path).map_or_else(|problems| problems, |spec| spec.warnings);
    let describe = |problem: &Problem| {
        let (file, line) = problem.location().map(|at| (at.file, at.line)).unzip();
        json!({"file": file, "line": line, "message": problem.message(), "help": problem.help()})
    };
    let (errors, warnings): (Vec<_>, Vec<_>) =
        problems.iter().partition(|problem| problem.is_error());
    let [error_list, warning_list] =
        [&errors, &warnings].map(|list| list.iter().map(|it| describe(it)).collect::<Vec<_>>());
    output.print(
        &json!({"valid": errors.is_empty(), "errors": error_list, "warnings": warning_list}),
        String::new,
    )?;
    if errors.is_empty() { Ok(ExitCode::SUCCESS) } else { Err(failure(path, &problems)) }
}

fn failure(path: &Path, problems: &[Problem]) -> Failure {
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    Failure::BadInput(format!("{} has {}", path.display(), count(errors, "error")))
}

fn show(problem: &Problem) {
    let coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let theme = if coloured { GraphicalTheme::unicode() } else { GraphicalTheme::none() };
    let mut text = String::new();
    match GraphicalReportHandler::new_themed(theme)
        .with_wrap_lines(false)
        .render_report(&mut text, problem)
    {
        Ok(()) => say(&text),
        Err(_) => say(&problem.one_line()),
    }
}
