//! `drover cloud-init`, and listing and revoking tokens.

use drover_proto::token::Token;
use drover_proto::v1;
use drover_spec::Digest;

use crate::args::{CloudInit, Global};
use crate::client;
use crate::failure::Outcome;
use crate::output::{count, print_done, say, table};

pub async fn cloud_init(global: &Global, options: CloudInit) -> Outcome {
    let request = v1::UserDataRequest {
        pool: options.pool,
        node: options.node.unwrap_or_default(),
        ttl_millis: options.ttl.map(|ttl| ttl.as_millis().try_into().unwrap_or(u64::MAX)),
        uses: options.uses,
        server: options.join,
    };
    let made = client::connect(global).await?.make_user_data(request).await?.into_inner();
    let machines =
        made.uses.map_or("any number of machines".into(), |uses| count(uses as usize, "machine"));
    say(&format!(
        "This enrolls {machines} at {}, until {}. It holds a token, so keep it secret.",
        made.server, made.expires
    ));
    global.output.print(&made, || made.user_data.clone())
}

pub async fn list_tokens(global: &Global) -> Outcome {
    let tokens =
        client::connect(global).await?.list_tokens(v1::Query {}).await?.into_inner().tokens;
    let row = |token: &v1::TokenInfo| {
        let [pool, node] = [&token.pool, &token.node].map(|it| it.clone().unwrap_or("-".into()));
        let uses = token.uses_left.map_or("unlimited".into(), |uses| uses.to_string());
        [token.id.clone(), pool, node, uses, token.expires.clone()]
    };
    global.output.print(&tokens, || {
        table(&["ID", "POOL", "NODE", "USES LEFT", "EXPIRES"], tokens.iter().map(row))
    })
}

pub async fn revoke_token(global: &Global, given: String) -> Outcome {
    let id = given.parse().map_or(given, |it: Token| Digest::of(it.secret.as_bytes()).short());
    let done = client::connect(global).await?.revoke_token(v1::TokenRequest { id }).await?;
    print_done(global, done.into_inner())
}
