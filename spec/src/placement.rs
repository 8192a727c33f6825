//! Which pool a node belongs to: the one that lists it, else its token's, else the one that it matches.

use std::collections::BTreeSet;

use crate::matcher::{NodeIdentity, Placement};
use crate::text::quote;
use crate::{Cluster, ListedNode, Pool};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlacementError {
    #[error("node {} matches both pool `{first}` and pool `{second}`; list it in one of them, or narrow a `match`", quote(.node))]
    TwoMatches { node: String, first: String, second: String },
    #[error("node {} is listed twice, as {first} in pool `{first_pool}` and as {second} in pool `{second_pool}`; keep one entry", quote(.node))]
    TwoAddresses {
        node: String,
        first: String,
        first_pool: String,
        second: String,
        second_pool: String,
    },
}

impl Cluster {
    /// The node's place, or `None` if no pool takes it. A token's pool that the spec lacks is passed over.
    pub fn place(&self, node: &NodeIdentity) -> Result<Option<Placement>, PlacementError> {
        if let Some(at) = self.index.names.get(node.name) {
            return Ok(Some(*at));
        }
        if let Some(at) = self.listed_by_address(node)? {
            return Ok(Some(at));
        }
        if let Some(pool) =
            node.token_pool.and_then(|name| self.pools.iter().position(|pool| pool.name == name))
        {
            return Ok(Some(Placement { pool, listed: None }));
        }
        let mut matches =
            self.pools.iter().enumerate().filter(|(_, pool)| {
                pool.matcher.as_ref().is_some_and(|matcher| matcher.matches(node))
            });
        match (matches.next(), matches.next()) {
            (Some((_, first)), Some((_, second))) => Err(PlacementError::TwoMatches {
                node: node.name.to_owned(),
                first: first.name.clone(),
                second: second.name.clone(),
            }),
            (only, _) => Ok(only.map(|(pool, _)| Placement { pool, listed: None })),
        }
    }

    /// Every pool that lists the node's name or one of its addresses, in rollout order.
    pub fn pools_listing(&self, node: &NodeIdentity) -> Vec<&Pool> {
        let by_address = node.ips().filter_map(|ip| self.index.addresses.get(&ip));
        let pools: BTreeSet<usize> =
            by_address.chain(self.index.names.get(node.name)).map(|at| at.pool).collect();
        pools.into_iter().filter_map(|pool| self.pools.get(pool)).collect()
    }

    /// Addresses get reused, so an entry that has a name is never found by its address.
    fn listed_by_address(&self, node: &NodeIdentity) -> Result<Option<Placement>, PlacementError> {
        let mut found = node.ips().filter_map(|ip| {
            let at = *self.index.addresses.get(&ip)?;
            self.entry(at)
                .filter(|(_, entry)| entry.name.is_none())
                .map(|(pool, entry)| (at, pool, entry))
        });
        let Some((at, pool, entry)) = found.next() else { return Ok(None) };
        match found.find(|(other, ..)| *other != at) {
            None => Ok(Some(at)),
            Some((_, second_pool, second)) => Err(PlacementError::TwoAddresses {
                node: node.name.to_owned(),
                first: entry.id(),
                first_pool: pool.name.clone(),
                second: second.id(),
                second_pool: second_pool.name.clone(),
            }),
        }
    }

    fn entry(&self, at: Placement) -> Option<(&Pool, &ListedNode)> {
        let pool = self.pools.get(at.pool)?;
        Some((pool, pool.nodes.get(at.listed?)?))
    }
}
