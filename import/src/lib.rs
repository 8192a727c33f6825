//! Turns other tools' descriptions of a cluster into a spec. No I/O, and nothing is executed.
//!
//! `read` and `hcl` bring every format to resources with one kind of tree. `choose` keeps those of one
//! cluster. `map` reads them into a `draft` through a `view`, which remembers what was read so that the
//! rest can be reported. `print` writes the draft out.
//!
//! A remark names keys. It quotes a value only if that was meant for the spec, so no secret reaches one.

mod choose;
mod draft;
mod hcl;
mod live;
mod map;
mod placeholder;
mod print;
mod read;
mod report;
mod resource;
mod settings;
mod tidy;
mod value;
mod view;

use drover_spec::Source;
pub use live::{LiveNode, from_cluster};
pub use print::Document;
pub use report::Remark;

use crate::report::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Rke,
    Bmctl,
    Terraform,
    /// Also the output of `terraform show -json`.
    TerraformState,
    Pulumi,
    ApiService,
}

/// Values for Terraform's variables. A later one wins.
pub enum Variables {
    One { name: String, value: String },
    File(Source),
}

/// Reads the file that a Terraform `cluster_yaml` names. No other file is ever asked for.
pub type Open<'a> = &'a dyn Fn(&str) -> Result<Source, String>;

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Recognised by content, if absent.
    pub format: Option<Format>,
    pub cluster: Option<&'a str>,
    pub variables: &'a [Variables],
    pub open: Option<Open<'a>>,
}

#[derive(Debug)]
pub struct Imported {
    /// The spec, for printing as JSON.
    pub document: Document,
    pub yaml: String,
    /// What was not carried over, or not as it stood.
    pub remarks: Vec<Remark>,
}

/// On failure, every reason that was found.
pub fn import(sources: &[Source], options: &Options) -> Result<Imported, Vec<Remark>> {
    let report = Report::default();
    let resources = read::resources(sources, options, &report);
    report.verdict()?;
    let (name, chosen) = choose::cluster(&resources, options.cluster, &report);
    report.verdict()?;
    let draft = map::draft(name, &chosen, options.open, &report);
    report.verdict()?;
    print::finish(draft, &report)
}
