//! The commands for disks and volumes.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::consent::Consent;

#[derive(Subcommand)]
pub enum Disk {
    /// Retire a disk, so that the next apply picks another; nothing is written to it
    Replace {
        #[command(flatten)]
        disk: DiskName,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make a disk that is not in use blank; all data on it is lost
    Wipe {
        #[command(flatten)]
        disk: DiskName,
        /// The disk's identity, instead of typing it when asked
        #[arg(long, value_name = "IDENTITY")]
        confirm: Option<String>,
    },
    /// Write the key of an encrypted disk to a file, even if its node is gone
    RecoveryKey {
        #[command(flatten)]
        disk: DiskName,
        /// A new file, or - for standard output [default: NODE-DISK.key]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct DiskName {
    /// The node's name
    pub node: String,
    /// The disk's identity, kernel name or UUID, from `drover disks`
    pub disk: String,
}

#[derive(Subcommand)]
pub enum Volume {
    /// Delete the files of a released volume, and offer it to new claims
    Recycle {
        /// The PersistentVolume's name
        volume: String,
        #[command(flatten)]
        consent: Consent,
    },
}
