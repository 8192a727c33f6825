//! `drover_cluster`.

use drover_client::failure::{Failure, Outcome};
use drover_proto::v1;
use drover_spec::written::{Written, as_text};
use serde_json::{Value, json};

use crate::part::{BASE_DIR, ERASES, ID, Part, RETRY, REVISION, TIMEOUTS, new_claim, source};
use crate::run::CLUSTER_ID;
use crate::schema::Type::{Any, Text};
use crate::schema::Use::Optional;
use crate::schema::{Field, Schema};
use crate::value::Values;

#[rustfmt::skip]
pub const SCHEMA: Schema = Schema {
    name: "drover_cluster",
    about: "The spec, but for the pools that others own. Destroying it changes nothing in the cluster. Import it by the cluster's name.",
    fields: &[
        Field("spec", Any, Optional, "The spec as an object, with the keys of its YAML. It needs no `apiVersion` or `kind`."),
        Field("yaml", Text, Optional, "In place of that, the spec as text."),
        BASE_DIR, RETRY, TIMEOUTS, ID, CLUSTER_ID, REVISION, ERASES,
    ],
};

pub const PART: Part = Part { schema: &SCHEMA, is_only_pools: false, write, refresh, keep_equals };

fn write(values: &Values) -> Outcome<Option<String>> {
    match values.known("spec").zip(values.known("yaml")) {
        None => Ok(None),
        Some((Value::Null, Value::String(text))) => Ok(Some(text)),
        Some((Value::Object(mut spec), Value::Null)) => {
            spec.entry("apiVersion").or_insert(json!("drover/v1"));
            spec.entry("kind").or_insert(json!("Cluster"));
            Ok(Some(format!("{:#}", Value::from(spec))))
        }
        Some(_) => Err(Failure::BadInput("give either `spec`, as an object, or `yaml`".into())),
    }
}

fn whole(mut rest: Value, pools: Vec<Value>) -> Value {
    if let (Some(rest), false) = (rest.as_object_mut(), pools.is_empty()) {
        rest.insert("pools".into(), pools.into());
    }
    rest
}

fn written(values: &Values) -> Option<Written> {
    Some(Written::of([&source(write(values).ok()??)]))
}

fn meaning(values: &Values) -> Option<Value> {
    written(values)
        .map(|it| as_text(&whole(it.rest.into(), it.pools.into_iter().map(|it| it.1).collect())))
}

fn keep_equals(prior: &Values, next: &mut Values) {
    for name in ["spec", "yaml"] {
        if !prior.json(name).is_null()
            && !next.json(name).is_null()
            && meaning(prior) == meaning(next)
        {
            next.copy(name, prior);
        }
    }
}

fn refresh(mut state: Values, spec: &v1::Spec) -> Outcome<Option<Values>> {
    // Only an admin may read it. For others, the plan shows what differs.
    let Ok(rest) = serde_json::from_str(&spec.rest) else { return Ok(Some(state)) };
    let (own, claim) = (written(&state), state.text(ID.0));
    let is_own = |pool: &&v1::WrittenPool| match &own {
        Some(own) => pool.claim == claim || own.pool(&pool.name).is_some(),
        None => pool.claim.is_empty() || pool.claim == claim,
    };
    let pools =
        spec.pools.iter().filter(is_own).filter_map(|it| serde_json::from_str(&it.json).ok());
    let in_force = whole(rest, pools.collect());
    if meaning(&state) == Some(as_text(&in_force)) {
    } else if state.json("spec").is_null() {
        state.set(
            "yaml",
            Text,
            serde_saphyr::to_string(&in_force).map_err(|it| Failure::Failed(it.to_string()))?,
        );
    } else {
        state.set("spec", Any, in_force);
    }
    Ok((spec.revision > 0).then_some(state))
}

pub fn import(name: &str, spec: &v1::Spec) -> Outcome<Values> {
    let rest: Value = serde_json::from_str(&spec.rest)
        .map_err(|_| Failure::Denied("only an admin may import the cluster".into()))?;
    if as_text(&rest["name"]) != name {
        return Err(Failure::BadInput(format!(
            "this coordinator's cluster is not named {name}; see `drover status`"
        )));
    }
    Ok(Values::of(
        SCHEMA.fields,
        &json!({"id": new_claim()?, "revision": spec.revision, "erases": []}),
    ))
}
