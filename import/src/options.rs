//! What is asked of an import.

use drover_spec::Source;

use crate::outcome::Open;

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

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Recognised by content, if absent.
    pub format: Option<Format>,
    pub cluster: Option<&'a str>,
    pub variables: &'a [Variables],
    pub open: Option<Open<'a>>,
}

/// Values for Terraform's variables. A later one wins.
pub enum Variables {
    One { name: String, value: String },
    File(Source),
}
