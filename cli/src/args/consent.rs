//! The question before anything that disturbs or erases.

use clap::Args;

#[derive(Args)]
pub struct Consent {
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}
