//! Has agents fetch a new CA, and renew what an old one issued.

use drover_proto::v1::{self, to_agent};

use crate::state::node::Node;
use crate::trust::pki::Authority;

/// Spreads a fleet's renewals out, at about 300 a second.
const RENEWAL_MILLIS_PER_NODE: u64 = 3;

/// Ends a stream whose certificate no longer counts, and tells an agent when the CAs have changed.
pub fn keep_current(authority: &Authority, node: &mut Node, fleet_size: usize) {
    let Some(session) = &mut node.session else { return };
    if authority.trust.check(&session.holder).is_err() {
        return node.disconnect();
    }
    let soon = v1::RenewSoon { within_millis: fleet_size as u64 * RENEWAL_MILLIS_PER_NODE };
    if session.trusted != authority.digests && session.send(to_agent::Message::RenewSoon(soon)) {
        session.trusted.clone_from(&authority.digests);
    }
}
