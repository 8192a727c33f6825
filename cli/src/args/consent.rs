//! The question before anything that disturbs or erases.

use clap::Args;

#[derive(Args)]
pub struct Consent {
    /// Go ahead without asking for confirmation
    #[arg(short, long)]
    pub yes: bool,
}
