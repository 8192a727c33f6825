//! `drover version`.

use drover_proto::text::one_line;
use drover_proto::v1;
use serde_json::json;

use crate::args::Global;
use crate::client;
use crate::failure::Outcome;

/// It succeeds with no coordinator too, since scripts use it to see that the command is installed.
pub async fn run(global: &Global) -> Outcome {
    let own = env!("CARGO_PKG_VERSION");
    let theirs = coordinators(global).await;
    global.output.print(&json!({"command": own, "coordinator": theirs.as_ref().ok()}), || {
        let theirs = theirs.as_ref().map_or_else(|why| format!("unknown: {why}"), String::clone);
        format!("drover {own}\ncoordinator {}", one_line(&theirs))
    })
}

async fn coordinators(global: &Global) -> Outcome<String> {
    Ok(client::connect(global).await?.identify(v1::Query {}).await?.into_inner().version)
}
