//! A user who has made a call, and how far they may go.

use std::collections::BTreeSet;

use drover_proto::credentials::{Holder, Role};

use super::pki::Trust;

#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    pools: BTreeSet<String>,
}

impl Caller {
    pub fn of(holder: Holder, trust: &Trust) -> Caller {
        let pools = trust.users.get(&holder.name).map(|it| it.pools.clone()).unwrap_or_default();
        Caller { name: holder.name, role: holder.role, pools }
    }

    /// Those that an operator is confined to.
    pub fn pools(&self) -> Option<&BTreeSet<String>> {
        (self.role == Role::Operator).then_some(&self.pools)
    }
}
