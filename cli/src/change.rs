//! `plan`, `apply`, `patch` and `rollback`.

use std::path::Path;
use std::process::ExitCode;

use drover_client::planning::{faults, user, whole_plan};
use drover_proto::v1;

use crate::args::{ApplyOptions, Global, Output, Reach};
use crate::failure::{Failure, Outcome, say};
use crate::{client, follow, git, plan_text, spec_files};

const HAS_CHANGES: u8 = 3;

pub fn proposal(path: &Path, retry: bool, reach: Reach) -> Outcome<v1::Proposal> {
    let files = spec_files::load(path)?
        .sources
        .into_iter()
        .map(|file| v1::SpecFile { name: file.name, text: file.text });
    Ok(v1::Proposal {
        files: files.collect(),
        retry,
        overwrite: reach.overwrite,
        pools: reach.pool,
        now: reach.now,
        commit: git::commit_of(path),
        user: user(),
        ..v1::Proposal::default()
    })
}

pub async fn plan(
    global: &Global,
    mut proposal: v1::Proposal,
    exit_code: bool,
    all: bool,
) -> Outcome {
    let plan = whole_plan(&mut client::connect(global).await?, &mut proposal).await?;
    global.output.print(&plan, || match global.output {
        Output::Markdown => plan_text::markdown(&plan, all),
        Output::Text | Output::Json | Output::Wide => plan_text::render(&plan, all),
    })?;
    if let Some(reason) = faults(&plan).next() {
        return Err(Failure::Failed(format!("apply would refuse this: {reason}")));
    }
    Ok(if exit_code && plan.has_changes { ExitCode::from(HAS_CHANGES) } else { ExitCode::SUCCESS })
}

pub async fn apply(global: &Global, mut proposal: v1::Proposal, options: &ApplyOptions) -> Outcome {
    let mut client = client::connect(global).await?;
    let plan = whole_plan(&mut client, &mut proposal).await?;
    if !proposal.pools.is_empty() && plan.nodes.iter().any(|it| !proposal.pools.contains(&it.pool))
    {
        return Err(Failure::Failed("this coordinator is too old for --pool; upgrade it".into()));
    }
    show(global, &plan)?;
    if let Some(reason) = faults(&plan).next() {
        return Err(Failure::Failed(format!("refused, and nothing was changed: {reason}")));
    }
    let expect = match options.expect {
        Some(digest) => digest.to_string(),
        // Only the disks and the machines that were just shown may be erased.
        None if options.consent.yes
            && (plan.nodes.iter().any(|node| !node.formats.is_empty())
                || !plan.destroys.is_empty()) =>
        {
            plan.digest.clone()
        }
        None if options.consent.yes || !plan.has_changes => String::new(),
        // What the operator agrees to is what happens, however long they take.
        None => options
            .consent
            .ask(&format!("Apply this to the cluster {}?", plan.cluster))
            .map(|()| plan.digest.clone())?,
    };
    let request = v1::ApplyRequest {
        proposal: Some(proposal),
        base_revision: plan.base_revision,
        expect,
        user: user(),
        note: options.message.clone().unwrap_or_default(),
    };
    let applied = client.apply(request).await?.into_inner();
    let status = client.get_status(v1::Query {}).await?.into_inner();
    let is_unfinished = status
        .kubernetes
        .as_ref()
        .is_some_and(|it| !(it.pending.is_empty() && it.failure.is_empty()));
    let is_over = !applied.started && !status.typed_phase().is_open() && !is_unfinished;
    if options.no_wait || is_over {
        return match global.output {
            Output::Text if is_over => Ok(ExitCode::SUCCESS),
            output => output.print(&status, || {
                format!(
                    "Revision {} is {}. Follow it with `drover rollout wait`.",
                    status.revision, status.phase
                )
            }),
        };
    }
    let rolling_back = applied.started && plan_is_turn_back(&plan, &applied);
    follow::rollout(
        global,
        client,
        follow::Start {
            after: Some(applied.last_event),
            revision: Some(applied.revision),
            rolling_back,
            pools: plan.supplied_pools,
        },
    )
    .await
}

/// Before a question. With JSON, standard output is kept for the result.
pub fn show(global: &Global, plan: &v1::Plan) -> Outcome<()> {
    let text = plan_text::render(plan, false);
    match global.output {
        Output::Json => say(text.trim_end()),
        output => drop(output.print(&(), || text)?),
    }
    Ok(())
}

/// Any other apply makes a new revision.
fn plan_is_turn_back(plan: &v1::Plan, applied: &v1::ApplyResponse) -> bool {
    applied.revision == plan.base_revision
}
