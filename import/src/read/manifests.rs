//! Documents in the manner of Kubernetes: bmctl's, and APIServices.

use crate::report::Report;
use crate::resource::{Resource, Type, skipped};
use crate::value::{Kind, Value};
use crate::view::Spelling;

pub const BMCTL: &str = "baremetal.cluster.gke.io/";

pub fn resources(mut body: Value, report: &Report) -> Vec<Resource> {
    let kind = body.text_at("kind").unwrap_or_default().to_owned();
    if kind.ends_with("List")
        && let Some(Value { kind: Kind::List(items), .. }) = body.get_mut("items")
    {
        return items.drain(..).flat_map(|item| resources(item, report)).collect();
    }
    let version = body.text_at("apiVersion").unwrap_or_default();
    let (of, spelling) = match kind.as_str() {
        "APIService" => (Type::ApiService, Spelling::CamelCase),
        "Cluster" if version.starts_with(BMCTL) => (Type::BmctlCluster, Spelling::Exact),
        "NodePool" if version.starts_with(BMCTL) => (Type::BmctlPool, Spelling::Exact),
        "" if !body.fields().is_empty() => (Type::BmctlKeys, Spelling::Exact),
        "" => {
            match &body.kind {
                Kind::Unknown(unknown) => report.refuse(&body.place, unknown.to_string()),
                _ => report.note(&body.place, "left out this document: it is not a map"),
            }
            return Vec::new();
        }
        other => {
            report.note(&body.place, skipped("kind", other));
            return Vec::new();
        }
    };
    let label = body.text_at("metadata.name").unwrap_or_default().to_owned();
    let namespace = body.text_at("metadata.namespace").unwrap_or("default");
    vec![Resource { of, address: format!("{namespace}/{label}"), label, body, spelling }]
}
