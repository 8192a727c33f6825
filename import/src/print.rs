//! Writes a draft out, with its keys in the order that a person would choose.

use drover_spec::{MAX_NODES, MAX_POOLS, Role, Source};
use serde_json::{Value as Json, json};

use crate::document::Document;
use crate::draft::{Draft, Node, Pool};
use crate::outcome::Imported;
use crate::report::Report;
use crate::{Remark, tidy};

fn merged(mut keys: Json, more: Json) -> Json {
    if let (Json::Object(keys), Json::Object(more)) = (&mut keys, more) {
        keys.extend(more);
        keys.retain(|_, it| !it.is_null() && *it != json!({}) && *it != json!([]));
    }
    keys
}

fn node(node: &Node) -> Json {
    match (&node.name, &node.address) {
        (Some(only), None) | (None, Some(only)) if node.settings.0.is_empty() => json!(only),
        (name, address) => {
            merged(node.settings.to_json(), json!({"name": name, "address": address}))
        }
    }
}

fn pool(pool: Pool) -> Json {
    let roles = Some(&pool.roles).filter(|roles| !roles.iter().eq([&Role::Worker]));
    let mut own = json!({"name": pool.name, "roles": roles});
    own["nodes"] = pool.nodes.iter().map(node).collect();
    merged(merged(pool.settings.to_json(), pool.more), own)
}

pub fn finish(mut draft: Draft, report: &Report) -> Result<Imported, Vec<Remark>> {
    let nodes: usize = draft.pools.iter().map(|it| it.nodes.len()).sum();
    if nodes > MAX_NODES || draft.pools.len() > MAX_POOLS {
        report
            .refuse(None, format!("a spec holds at most {MAX_NODES} nodes and {MAX_POOLS} pools"));
    }
    report.verdict()?;
    tidy::tidy(&mut draft);
    let mut own = json!({"apiVersion": "drover/v1", "kind": "Cluster", "name": draft.name});
    own["defaults"] = draft.defaults.to_json();
    own["apiServices"] = draft.api_services.into();
    own["pools"] = draft.pools.into_iter().map(pool).collect();
    let document = Document(merged(draft.more, own));
    let text = serde_saphyr::to_string(&document).unwrap_or_else(|error| {
        report.refuse(None, format!("the spec cannot be written: {error}"));
        String::new()
    });
    let sources = [Source { name: "the spec".into(), text }];
    for problem in drover_spec::load(&sources).err().iter().flatten().filter(|it| it.is_error()) {
        report.refuse(None, format!("the spec would not be valid: {}", problem.message()));
    }
    report.verdict()?;
    let [Source { text: yaml, .. }] = sources;
    Ok(Imported { document, yaml, remarks: report.notes() })
}
