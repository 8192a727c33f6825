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
    /// Save the vault's key to an encrypted disk, also of a node that is gone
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
    pub node: String,
    /// Its identity, kernel name or UUID, from `drover disks`
    pub disk: String,
}

#[derive(Subcommand)]
pub enum Volume {
    /// Delete the files of a released volume, and offer it to new claims
    Recycle {
        /// The name of its PersistentVolume
        volume: String,
        #[command(flatten)]
        consent: Consent,
    },
}
