//! Making, listing and revoking tokens. A token's id is the start of the digest that it is stored under.

use std::net::IpAddr;
use std::time::Duration;

use drover_proto::text::timestamp;
use drover_proto::token::{SECRET_BYTES, Token};
use drover_proto::{now, v1};
use drover_spec::Digest;
use drover_spec::names::{check_node_name, check_pool_name};
use drover_spec::text::count;
use ipnet::IpNet;

use crate::error::Error;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::state::records::TokenRecord;
use crate::term::Coordinator;
use crate::trust::pki;

/// A number of uses that is never counted down.
pub const UNLIMITED: u32 = u32::MAX;
const DAY: Duration = Duration::from_secs(24 * 3600);
const LONGEST_TTL: Duration = DAY.saturating_mul(365);
const LONGEST_EPHEMERAL_TTL: Duration = LONGEST_TTL.saturating_mul(10);
/// An expired token is kept this long, to tell its user what went wrong.
const TOKEN_MEMORY: Duration = DAY.saturating_mul(30);
/// For a token with no end of uses, unless its pool's `size` asks for more.
const USUAL_MAX_NODES: u32 = 100;
const MAX_NETWORKS: usize = 32;

impl Fleet {
    /// How many of the nodes that a token has enrolled there may be at once.
    pub fn max_nodes(&self, token: &TokenRecord) -> Option<u32> {
        let size =
            token.pool.as_ref().and_then(|it| self.pool_named(it).ok()?.size?.try_into().ok());
        let usual = USUAL_MAX_NODES.max(size.unwrap_or(0_u32).saturating_mul(2));
        token.max_nodes.or((token.uses_left == UNLIMITED).then_some(usual))
    }
}

fn networks(limits: &v1::TokenLimits) -> Result<Vec<IpNet>, Error> {
    if limits.networks.len() > MAX_NETWORKS || limits.max_nodes == Some(0) {
        return Err(Error::Invalid(format!(
            "a token has room for at least one node, and at most {MAX_NETWORKS} networks"
        )));
    }
    let network = |text: &String| {
        let parsed =
            text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        parsed.map_err(|_| {
            Error::Invalid(format!("{text:?} is not a network; write one such as 192.0.2.0/24"))
        })
    };
    limits.networks.iter().map(network).collect()
}

impl Coordinator {
    pub async fn create_token(
        &self,
        actor: &str,
        request: v1::CreateTokenRequest,
    ) -> Result<v1::CreateTokenResponse, Error> {
        let [pool, node] =
            [request.pool, request.node].map(|name| Some(name).filter(|name| !name.is_empty()));
        let names = pool
            .iter()
            .map(|name| check_pool_name(name))
            .chain(node.iter().map(|name| check_node_name(name)));
        names.collect::<Result<(), _>>().map_err(|error| Error::Invalid(error.to_string()))?;
        let ttl = Duration::from_millis(request.ttl_millis);
        let mut fleet = self.fleet.lock().await;
        let is_ephemeral = |name| fleet.pool_named(name).is_ok_and(|pool| pool.ephemeral);
        let longest = if pool.as_deref().is_some_and(is_ephemeral) {
            LONGEST_EPHEMERAL_TTL
        } else {
            LONGEST_TTL
        };
        if ttl.is_zero() || ttl > longest || request.uses == 0 {
            return Err(Error::Invalid(
                "a token needs at least one use, and a life of up to 365 days (3650 in an ephemeral pool)".into(),
            ));
        }
        if request.replace && node.is_none() {
            return Err(Error::Invalid(
                "a token that replaces a node must name it with --node".into(),
            ));
        }
        let token = Token {
            ca: self.authority().presented,
            secret: hex::encode(pki::random::<SECRET_BYTES>()?),
        };
        let limits = request.limits.unwrap_or_default();
        let record = TokenRecord {
            pool,
            node,
            replace: request.replace,
            expires: now() + ttl,
            uses_left: request.uses,
            max_nodes: limits.max_nodes,
            networks: networks(&limits)?,
            is_for_seed: false,
        };
        let expires = timestamp(record.expires);
        let mut batch = Batch::default();
        let scope = record.pool.as_ref().map(|pool| format!(" in pool {pool}")).unwrap_or_default();
        let uses = match record.uses_left {
            UNLIMITED => "any number of".into(),
            uses => uses.to_string(),
        };
        let of_node = record.node.as_ref().map(|it| format!(" of {it}")).unwrap_or_default();
        let message = format!(
            "created a token for {}{of_node}{scope}, good until {expires}",
            count(uses, "enrollment")
        );
        batch.note(actor, record.node.as_deref().unwrap_or_default(), &message);
        let forgotten =
            fleet.tokens().iter().filter(|(_, token)| token.expires + TOKEN_MEMORY < now());
        batch.tokens.extend(forgotten.map(|(digest, _)| (*digest, None)));
        batch.tokens.push((Digest::of(token.secret.as_bytes()), Some(record)));
        fleet.commit(batch).await?;
        Ok(v1::CreateTokenResponse { token: token.reveal(), expires })
    }

    /// Those that can still be used, the first to expire first.
    pub async fn list_tokens(&self) -> Vec<v1::TokenInfo> {
        let fleet = self.fleet.read().await;
        let usable = fleet.tokens().iter().filter(|(_, it)| it.is_usable());
        let mut tokens: Vec<_> = usable
            .map(|(digest, token)| v1::TokenInfo {
                id: digest.short(),
                pool: token.pool.clone(),
                node: token.node.clone(),
                expires: timestamp(token.expires),
                uses_left: Some(token.uses_left).filter(|uses| *uses != UNLIMITED),
                limits: Some(v1::TokenLimits {
                    max_nodes: fleet.max_nodes(token),
                    networks: token.networks.iter().map(IpNet::to_string).collect(),
                }),
            })
            .collect();
        tokens.sort_by(|a, b| (&a.expires, &a.id).cmp(&(&b.expires, &b.id)));
        tokens
    }

    pub async fn revoke_token(&self, actor: &str, id: &str) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let mut batch = Batch::default();
        batch
            .tokens
            .extend(fleet.tokens().keys().filter(|it| it.short() == id).map(|it| (*it, None)));
        if batch.tokens.is_empty() {
            // What was given is not repeated, since it may be most of a token.
            return Err(Error::Refused("no token has that id; see `drover token list`".into()));
        }
        let message = format!("revoked the token {id}; nodes that enrolled with it stay enrolled");
        batch.note(actor, "", &message);
        fleet.commit(batch).await?;
        Ok(message)
    }
}
