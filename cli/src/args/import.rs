//! `drover import`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Args)]
pub struct Import {
    /// A file, a Terraform module's folder, or - for standard input
    #[arg(required_unless_present = "from_cluster")]
    pub path: Option<PathBuf>,
    /// What the input is [default: recognised by its content]
    #[arg(long, value_enum, value_name = "FORMAT")]
    pub from: Option<Format>,
    /// The cluster to import, if the input has several; with --from-cluster, the name to give the spec
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// A value for a Terraform variable; it wins over any file
    #[arg(long, value_name = "NAME=VALUE")]
    pub var: Vec<String>,
    /// A .tfvars file; a later one wins
    #[arg(long, value_name = "FILE")]
    pub var_file: Vec<PathBuf>,
    /// Describe the enrolled nodes as they are now
    #[arg(long, conflicts_with_all = ["path", "from", "var", "var_file"])]
    pub from_cluster: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// RKE1's cluster.yml
    Rke,
    /// bmctl's Cluster and NodePools
    Bmctl,
    /// .tf files
    #[value(alias = "hcl")]
    Terraform,
    /// Terraform's state, or the output of `terraform show -json`
    Tfstate,
    /// The output of `pulumi stack export`
    Pulumi,
    /// APIService manifests
    Apiservice,
}
