//! Asks for a plan, and says what is wrong with it.

use std::time::{Duration, Instant};

use drover_proto::v1;
use drover_spec::text::count;

use crate::connection::Client;
use crate::failure::{Outcome, say};

const TIME_TO_FETCH: Duration = Duration::from_secs(15 * 60);

/// Who is at the keyboard.
pub fn user() -> String {
    ["SUDO_USER", "USER"].iter().find_map(|name| std::env::var(name).ok()).unwrap_or_default()
}

/// Each try waits a little for the nodes that fetch what they would install. The first chooses a patch's versions.
pub async fn whole_plan(client: &mut Client, proposal: &mut v1::Proposal) -> Outcome<v1::Plan> {
    let (began, mut first_warnings) = (Instant::now(), None);
    loop {
        let mut plan = client.make_plan(proposal.clone()).await?.into_inner();
        if let Some(patch) = &mut proposal.patch {
            patch.chosen = std::mem::take(&mut plan.chosen);
            plan.warnings = first_warnings.get_or_insert(plan.warnings).clone();
        }
        if plan.fetching.is_empty() || began.elapsed() > TIME_TO_FETCH {
            return Ok(plan);
        }
        say(&format!("waiting for the downloads of {}", count(plan.fetching.len(), "node")));
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
}

pub fn faults(plan: &v1::Plan) -> impl Iterator<Item = String> {
    let of_nodes = plan.nodes.iter().flat_map(|node| {
        node.problems.iter().chain(&node.blockers).map(|it| format!("{}: {it}", node.name))
    });
    plan.refusals.iter().cloned().chain(of_nodes)
}
