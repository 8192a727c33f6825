//! The coordinator that the command line names.

use std::path::PathBuf;

use drover_client::connection::{self, Target};
pub use drover_client::connection::{Client, reach};
use drover_proto::credentials::Credentials;
use drover_proto::v1;

use crate::args::Global;
use crate::failure::Outcome;

fn target(Global { config, context, server, .. }: &Global) -> Target {
    Target { config: config.clone(), context: context.clone(), server: server.clone() }
}

pub async fn connect(global: &Global) -> Outcome<Client> {
    connection::connect(&target(global)).await
}

pub fn config_path(global: &Global) -> Outcome<PathBuf> {
    connection::config_path(&target(global))
}

pub fn credentials(global: &Global) -> Outcome<Credentials> {
    connection::credentials(&target(global))
}

/// `None` until a spec has been applied.
pub async fn cluster_name(global: &Global) -> Outcome<Option<String>> {
    let status = connect(global).await?.get_status(v1::Query {}).await?.into_inner();
    Ok(Some(status.cluster).filter(|it| !it.is_empty()))
}
