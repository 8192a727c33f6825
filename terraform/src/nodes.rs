//! The data source `drover_nodes`.

use drover_client::failure::Outcome;
use drover_proto::v1;
use serde_json::{Value, json};

use crate::run::Run;
use crate::schema::Type::{Objects, Switch, Text, Texts};
use crate::schema::Use::{Computed, Optional};
use crate::schema::{Field, Schema};
use crate::value::Values;

#[rustfmt::skip]
const NODES: Field = Field("nodes", Objects(&[
    Field("name", Text, Computed, "The Node's name."),
    Field("pool", Text, Computed, "Null if it has none."),
    Field("zone", Text, Computed, "From its Node's labels."),
    Field("addresses", Texts, Computed, "The machine's own."),
    Field("connected", Switch, Computed, "Its agent is."),
    Field("in_sync", Switch, Computed, "It runs with the spec's settings."),
    Field("health", Text, Computed, "As `drover nodes` shows it."),
]), Computed, "By name.");

pub const SCHEMA: Schema = Schema {
    name: "drover_nodes",
    about: "The enrolled nodes.",
    fields: &[Field("pool", Text, Optional, "Only those of this pool."), NODES],
};

pub async fn read(run: &Run, mut values: Values) -> Outcome<Values> {
    let all = run.connect().await?.list_nodes(v1::Query {}).await?.into_inner().nodes;
    let pool = values.json("pool");
    let describe = |it: v1::Node| {
        let addresses = it.facts.unwrap_or_default().addresses;
        json!({"name": it.name, "pool": it.pool, "zone": it.zone, "addresses": addresses, "connected": it.connected, "in_sync": it.in_sync, "health": it.health})
    };
    let wanted = all.into_iter().map(describe).filter(|it| pool.is_null() || it["pool"] == pool);
    values.set(NODES.0, NODES.1, wanted.collect::<Value>());
    Ok(values)
}
