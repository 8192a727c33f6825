//! Tokens and cloud-init data. Nothing here revokes a token, since a machine may be booting with it.

use std::time::Duration;

use drover_client::failure::Outcome;
use drover_proto::v1;

use crate::run::{CLUSTER_ID, Run, duration};
use crate::schema::Type::Text;
use crate::schema::Use::{Computed, ComputedSecret, Optional, Required};
use crate::schema::{Field, Schema};
use crate::value::Values;

/// Each plan makes one too, which nothing uses.
const USUAL_LIFE: Duration = Duration::from_mins(30);

const POOL: Field = Field("pool", Text, Required, "The pool that the machine joins.");
const NODE: Field = Field("node", Text, Optional, "The only name that may enroll with it.");
const TTL: Field = Field("ttl", Text, Optional, "How long it is good for. Default: 30m.");
const SERVER: Field = Field(
    "server",
    Text,
    Optional,
    "Where the machine reaches the coordinator. Default: the address that it advertises.",
);
const USER_DATA: Field = Field("user_data", Text, ComputedSecret, "For cloud-init.");
const EXPIRES: Field = Field("expires", Text, Computed, "When its token ends.");

#[rustfmt::skip]
pub const TOKEN: Schema = Schema {
    name: "drover_token",
    about: "A token that enrolls one machine. It is in no plan and no state.",
    fields: &[
        Field("pool", Text, Optional, POOL.3), NODE, TTL,
        Field("token", Text, ComputedSecret, "For `drover-agent join`."), EXPIRES,
    ],
};

pub const CLOUD_INIT: Schema = Schema {
    name: "drover_cloud_init",
    about: "User data that installs the agent and enrolls one machine. It is in no plan and no state.",
    fields: &[POOL, NODE, TTL, SERVER, USER_DATA, EXPIRES],
};

pub const STORED_CLOUD_INIT: Schema = Schema {
    name: CLOUD_INIT.name,
    about: "User data for an argument that takes no ephemeral value. **The state holds its token**, which is good once and expires. \
        It stays the same after that, so its machine is not replaced. Replace it along with its machine.",
    fields: &[POOL, NODE, TTL, SERVER, USER_DATA, EXPIRES, CLUSTER_ID],
};

fn life(values: &Values) -> Outcome<u64> {
    Ok(duration(TTL.0, &values.text(TTL.0), USUAL_LIFE)?.as_millis().try_into().unwrap_or(u64::MAX))
}

pub async fn token(run: &Run, mut values: Values) -> Outcome<Values> {
    let (pool, node) = (values.text(POOL.0), values.text(NODE.0));
    let request = v1::CreateTokenRequest {
        pool,
        node,
        ttl_millis: life(&values)?,
        uses: 1,
        ..Default::default()
    };
    let created = run.connect().await?.create_token(request).await?.into_inner();
    values.set("token", Text, created.token);
    values.set(EXPIRES.0, Text, created.expires);
    Ok(values)
}

pub async fn cloud_init(run: &Run, mut values: Values) -> Outcome<Values> {
    let request = v1::UserDataRequest {
        pool: values.text(POOL.0),
        node: values.text(NODE.0),
        ttl_millis: Some(life(&values)?),
        uses: Some(1),
        server: values.json(SERVER.0).as_str().map(Into::into),
        limits: None,
    };
    // This is only a plan, and the pool comes with its apply.
    let is_to_come = run.seen.lock().await.pools.contains(&request.pool);
    let made = match is_to_come {
        true => v1::UserData::default(),
        false => run.connect().await?.make_user_data(request).await?.into_inner(),
    };
    values.set(USER_DATA.0, Text, made.user_data);
    values.set(EXPIRES.0, Text, made.expires);
    Ok(values)
}

pub async fn store(run: &Run, mut next: Values) -> Outcome<Values> {
    next.set(CLUSTER_ID.0, Text, run.open(&next).await?.1.cluster_id);
    run.seen.lock().await.pools.remove(&next.text(POOL.0));
    cloud_init(run, next).await
}

pub fn plan(prior: Option<&Values>, mut next: Values) -> Outcome<Values> {
    life(&next)?;
    if prior.is_none() {
        [USER_DATA.0, EXPIRES.0, CLUSTER_ID.0].into_iter().for_each(|it| next.set_unknown(it));
    }
    Ok(next)
}
