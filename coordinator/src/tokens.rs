//! Listing and revoking tokens. A token's id is the start of the digest that it is stored under.

use drover_proto::{now, v1};

use crate::fleet::{Batch, timestamp};
use crate::{Coordinator, Error};

/// A number of uses that is never counted down.
pub const UNLIMITED: u32 = u32::MAX;

impl Coordinator {
    /// Those that can still be used, the first to expire first.
    pub async fn list_tokens(&self) -> Vec<v1::TokenInfo> {
        let fleet = self.fleet.lock().await;
        let usable = fleet.tokens.iter().filter(|(_, it)| it.uses_left > 0 && it.expires > now());
        let mut tokens: Vec<_> = usable
            .map(|(digest, token)| v1::TokenInfo {
                id: digest.short(),
                pool: token.pool.clone(),
                node: token.node.clone(),
                expires: timestamp(token.expires),
                uses_left: Some(token.uses_left).filter(|uses| *uses != UNLIMITED),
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
            .extend(fleet.tokens.keys().filter(|it| it.short() == id).map(|it| (*it, None)));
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
