//! Turns other tools' descriptions of a cluster into a spec. No I/O, and nothing is executed.
//!
//! `read` and `hcl` bring every format to resources with one kind of tree. `choose` keeps those of one
//! cluster. `map` reads them into a `draft` through a `view`, which remembers what was read so that the
//! rest can be reported. `print` writes the draft out.
//!
//! A remark names keys. It quotes a value only if that was meant for the spec, so no secret reaches one.

mod choose;
mod document;
mod draft;
mod hcl;
mod live;
mod live_edits;
mod map;
mod options;
mod outcome;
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

pub use self::document::Document;
pub use self::live::{LiveNode, from_cluster};
pub use self::options::{Format, Options, Variables};
pub use self::outcome::{Imported, Open};
pub use self::report::Remark;
use self::report::Report;

/// On failure, every reason that was found.
pub fn import(sources: &[Source], options: &Options) -> Result<Imported, Vec<Remark>> {
    let report = Report::default();
    let resources = read::resources(sources, options, &report);
    report.verdict()?;
    let (name, chosen) = choose::cluster(&resources, options.cluster, &report);
    report.verdict()?;
    let draft = map::draft(name, &chosen, options.open, &report);
    report.verdict()?;
    if draft.pools.is_empty() && draft.api_services.is_empty() {
        report.refuse(None, "there is nothing to import: it has no nodes, pools or APIServices");
        // What was passed over may be the reason.
        let notes = report.notes().into_iter().take(drover_spec::MAX_PROBLEMS);
        report.verdict().map_err(|errors| notes.chain(errors).collect::<Vec<_>>())?;
    }
    print::finish(draft, &report)
}
