//! What an import gives.

use drover_spec::Source;

use crate::document::Document;
use crate::report::Remark;

#[derive(Debug)]
pub struct Imported {
    /// The spec, for printing as JSON.
    pub document: Document,
    pub yaml: String,
    /// What was not carried over, or not as it stood.
    pub remarks: Vec<Remark>,
}

/// Reads the file that a Terraform `cluster_yaml` names. No other file is ever asked for.
pub type Open<'a> = &'a dyn Fn(&str) -> Result<Source, String>;
