//! `drover cloud-init`, requests for the installer, and listing and revoking tokens.

use drover_proto::token::Token;
use drover_proto::v1;
use drover_spec::Digest;

use crate::args::{CloudInit, Consent, Global, TokenLimits};
use crate::client::{self, Client};
use crate::failure::{Outcome, say};
use crate::output::{count, print_done, table};

impl From<TokenLimits> for v1::TokenLimits {
    fn from(TokenLimits { max_nodes, network }: TokenLimits) -> v1::TokenLimits {
        v1::TokenLimits { max_nodes, networks: network }
    }
}

/// The request that is made names exactly the machines that were shown.
pub async fn install(
    global: &Global,
    mut client: Client,
    request: v1::InstallRequest,
    consent: &Consent,
) -> Outcome {
    let nodes = client
        .request_install(v1::InstallRequest { dry_run: true, ..request.clone() })
        .await?
        .into_inner()
        .nodes;
    if !consent.yes {
        nodes.iter().for_each(|name| say(&format!("  {name}")));
    }
    consent.ask_about(global, &format!(
        "Give the installer to {} at a network boot within the hour? It erases the system's disk.",
        count(nodes.len(), "machine")
    )).await?;
    let done = client.request_install(v1::InstallRequest { nodes, ..request }).await?.into_inner();
    global.output.print(&done, || done.message.clone())
}

pub async fn cloud_init(global: &Global, options: CloudInit) -> Outcome {
    let request = v1::UserDataRequest {
        pool: options.pool,
        node: options.node.unwrap_or_default(),
        ttl_millis: options.ttl.map(|ttl| ttl.as_millis().try_into().unwrap_or(u64::MAX)),
        uses: options.uses,
        server: options.join,
        limits: Some(options.limits.into()),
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
        let v1::TokenLimits { max_nodes, networks } = token.limits.clone().unwrap_or_default();
        let most = max_nodes.map_or("-".into(), |it| it.to_string());
        let from = if networks.is_empty() { "anywhere".into() } else { networks.join(", ") };
        [token.id.clone(), pool, node, uses, token.expires.clone(), most, from]
    };
    global.output.print(&tokens, || {
        table(
            &["ID", "POOL", "NODE", "USES LEFT", "EXPIRES", "MAX NODES", "FROM"],
            tokens.iter().map(row),
        )
    })
}

pub async fn revoke_token(global: &Global, given: String) -> Outcome {
    let id = given.parse().map_or(given, |it: Token| Digest::of(it.secret.as_bytes()).short());
    let done = client::connect(global).await?.revoke_token(v1::TokenRequest { id }).await?;
    print_done(global, done.into_inner())
}
