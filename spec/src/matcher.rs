//! How a node is recognised, and where in the spec it stands.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Serialize, Serializer};
use wildmatch::WildMatch;

#[derive(Clone, Copy, Debug)]
pub struct NodeIdentity<'a> {
    pub name: &'a str,
    pub addresses: &'a [IpAddr],
    /// The pool that its enrollment token was bound to.
    pub token_pool: Option<&'a str>,
}

impl NodeIdentity<'_> {
    /// A dual-stack socket reports an IPv4 peer as `::ffff:a.b.c.d`.
    pub(crate) fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().map(IpAddr::to_canonical)
    }
}

/// Indexes into [`Cluster::pools`] and [`Pool::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    pub pool: usize,
    pub listed: Option<usize>,
}

/// A pool's `match`. A node must meet one entry of each list that is not empty.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Matcher {
    #[serde(serialize_with = "patterns")]
    pub names: Vec<WildMatch>,
    pub cidrs: BTreeSet<IpNet>,
}

impl Matcher {
    pub fn matches(&self, node: &NodeIdentity) -> bool {
        (self.names.is_empty() || self.names.iter().any(|pattern| pattern.matches(node.name)))
            && (self.cidrs.is_empty()
                || node.ips().any(|ip| self.cidrs.iter().any(|cidr| cidr.contains(&ip))))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    pub names: HashMap<String, Placement>,
    pub addresses: HashMap<IpAddr, Placement>,
}

fn patterns<S: Serializer>(names: &[WildMatch], serializer: S) -> Result<S::Ok, S::Error> {
    names.iter().map(WildMatch::to_string).collect::<BTreeSet<_>>().serialize(serializer)
}
