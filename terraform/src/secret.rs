//! `drover_secret`.

use drover_client::connection::Client;
use drover_client::failure::{Failure, Outcome};
use drover_proto::v1;
use serde_json::json;

use crate::run::{CLUSTER_ID, Run, Said};
use crate::schema::Type::{Number, Text};
use crate::schema::Use::{Computed, Optional, Required, WriteOnly};
use crate::schema::{Field, Schema};
use crate::value::Values;

#[rustfmt::skip]
pub const SCHEMA: Schema = Schema {
    name: "drover_secret",
    about: "A secret in the coordinator's vault. Its value is in no plan and no state. One that the spec still names outlives the resource. Import it by its name.",
    fields: &[
        Field("name", Text, Required, "Use this attribute in a pool, so that the secret is set first."),
        Field("value_wo", Text, WriteOnly, "Its value."),
        Field("value_wo_version", Number, Optional, "Change it along with the value, which Terraform cannot compare."),
        Field("version", Number, Computed, "Drover's count of its values."),
        CLUSTER_ID,
    ],
};

async fn version(client: &mut Client, name: &str) -> Outcome<Option<u64>> {
    let all = client.list_secrets(v1::Query {}).await?.into_inner().secrets;
    Ok(all.iter().find(|it| it.name == name).map(|it| it.version))
}

/// It keeps the version that Terraform has set, by which a plan sees that someone has set another.
pub async fn read(run: &Run, mut state: Values) -> Outcome<Option<Values>> {
    let (mut client, spec) = run.open(&state).await?;
    let Some(version) = version(&mut client, &state.text("name")).await? else { return Ok(None) };
    if state.json("version").is_null() {
        state.set("version", Number, version);
    }
    state.set(CLUSTER_ID.0, Text, spec.cluster_id);
    Ok(Some(state))
}

pub async fn plan(run: &Run, prior: Option<&Values>, mut next: Values) -> Outcome<Values> {
    next.set("value_wo", Text, ());
    let name = next.text("name");
    let is_due = match prior {
        Some(prior) if *prior == next => {
            next.json("version").as_u64() != version(&mut run.open(prior).await?.0, &name).await?
        }
        _ => true,
    };
    if prior.is_none() {
        next.set_unknown(CLUSTER_ID.0);
    }
    if is_due {
        next.set_unknown("version");
        run.seen.lock().await.secrets.insert(name);
    }
    Ok(next)
}

pub async fn apply(run: &Run, is_new: bool, mut next: Values, config: &Values) -> Outcome<Values> {
    let ((mut client, spec), name) = (run.open(&next).await?, next.text("name"));
    let mut seen = run.seen.lock().await;
    client
        .set_secret(v1::SetSecretRequest {
            name: name.clone(),
            value: config.text("value_wo").into(),
            is_new,
        })
        .await?;
    seen.set_secrets.insert(name.clone());
    drop(seen);
    next.set("version", Number, version(&mut client, &name).await?);
    next.set(CLUSTER_ID.0, Text, spec.cluster_id);
    Ok(next)
}

pub async fn destroy(run: &Run, prior: &Values, said: &mut Said) -> Outcome<()> {
    let ((mut client, _), name) = (run.open(prior).await?, prior.text("name"));
    // A resource that has got another label is created and destroyed at the same time.
    let seen = run.seen.lock().await;
    if seen.set_secrets.contains(&name) {
        return Ok(());
    }
    match client.remove_secret(v1::SecretRequest { name: name.clone() }).await {
        Err(refusal) if refusal.code() == tonic::Code::FailedPrecondition => {
            said.warn(
                &format!("The secret {name} is not removed"),
                Failure::from(refusal).to_string(),
            );
        }
        removed => drop(removed?),
    }
    Ok(())
}

pub fn import(name: &str) -> Values {
    Values::of(SCHEMA.fields, &json!({"name": name}))
}
