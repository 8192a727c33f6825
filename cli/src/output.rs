//! Results go to standard output; progress, warnings and questions to standard error.

pub use drover_spec::text::count;
use std::io::{self, Write};
use std::process::ExitCode;

use comfy_table::{ContentArrangement, Table, presets};
use drover_proto::text::one_line;
use serde::Serialize;

use crate::args::{Consent, Global, Output};
use crate::failure::{Failure, Outcome, say};

impl Output {
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Outcome {
        let shown = match self {
            Output::Text | Output::Markdown | Output::Wide => text(),
            Output::Json => serde_json::to_string_pretty(value).map_err(io::Error::from)?,
        };
        writeln!(io::stdout(), "{}", shown.trim_end())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Columns with no rules between them, and no header if `header` is empty.
pub fn table(
    header: &[&str],
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    // Only a terminal has a width. In a pipe, a row stays one line.
    if let Some((_, width)) = console::Term::stdout().size_checked() {
        table.set_width(width).set_content_arrangement(ContentArrangement::Dynamic);
    }
    if !header.is_empty() {
        table.set_header(header);
    }
    table.add_rows(
        rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(|cell| one_line(&cell)))),
    );
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

impl Consent {
    pub fn ask(&self, question: &str) -> Outcome<()> {
        if self.yes {
            return Ok(());
        }
        let answer = prompt(&format!("{question} [y/N]"), "--yes")?;
        let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        agreed.then_some(()).ok_or_else(|| Failure::Failed("cancelled; nothing was changed".into()))
    }
}

/// `flag` is what answers the question in a script.
pub fn prompt(question: &str, flag: &str) -> Outcome<String> {
    write!(io::stderr(), "{} ", one_line(question))?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        say("");
        return Err(Failure::BadInput(format!(
            "nobody answered, and nothing was changed; pass {flag} to go ahead unasked"
        )));
    }
    Ok(answer)
}

pub fn yes_or_no(value: bool) -> String {
    if value { "yes" } else { "no" }.to_owned()
}

pub fn print_done(global: &Global, done: drover_proto::v1::Done) -> Outcome {
    global.output.print(&done, || one_line(&done.message))
}
