//! What `drover_cluster` and `drover_node_pool` have in common: each owns a part of the spec, and rolls it out.

use std::path::PathBuf;
use std::time::Duration;

use drover_client::connection::Client;
use drover_client::failure::{Failure, Outcome};
use drover_client::planning::{faults, user, whole_plan};
use drover_client::rollout::{Follower, Start};
use drover_client::{plan_text, spec_files};
use drover_proto::phase::RolloutPhase;
use drover_proto::text::some_of;
use drover_proto::v1;
use drover_spec::written::{Written, mentions};
use drover_spec::{Problem, Source};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::run::{CLUSTER_ID, Run, Said, duration};
use crate::schema::Type::{Block, Number, Switch, Text, Texts};
use crate::schema::Use::{Computed, Optional};
use crate::schema::{Field, Schema};
use crate::value::Values;

const POLL: Duration = Duration::from_millis(250);
const USUAL_TIMEOUT: Duration = Duration::from_hours(1);
/// For another resource of this run to be read, or destroyed, beside this one.
const RACE: Duration = Duration::from_secs(3);

pub const BASE_DIR: Field = Field(
    "base_dir",
    Text,
    Optional,
    "Where the paths of the spec's files and charts start. Default: the working directory.",
);
pub const RETRY: Field =
    Field("retry", Switch, Optional, "Accept settings that were rolled back before.");
pub const ID: Field = Field("id", Text, Computed, "Its claim on its pools.");
pub const REVISION: Field =
    Field("revision", Number, Computed, "The revision that its last apply made or found.");
pub const ERASES: Field = Field(
    "erases",
    Texts,
    Computed,
    "The disks that its last change formats, and the machines that it destroys. An apply erases no others.",
);
#[rustfmt::skip]
pub const TIMEOUTS: Field = Field("timeouts", Block(&[
    Field("create", Text, Optional, "Default: 1h."),
    Field("update", Text, Optional, "Default: 1h."),
]), Optional, "How long an apply waits. The rollout goes on after that.");

pub struct Part {
    pub schema: &'static Schema,
    pub is_only_pools: bool,
    /// Its text. `None` while some of that is unknown.
    pub write: fn(&Values) -> Outcome<Option<String>>,
    /// Brings the state in line with the spec in force. `None` if the part is gone.
    pub refresh: fn(Values, &v1::Spec) -> Outcome<Option<Values>>,
    /// Takes those values from the prior state that mean the same, so that an import is followed by no change.
    pub keep_equals: fn(&Values, &mut Values),
}

pub fn new_claim() -> Outcome<String> {
    let mut bytes = [0; 8];
    getrandom::fill(&mut bytes).map_err(|it| Failure::Failed(it.to_string()))?;
    Ok(hex::encode(bytes))
}

pub fn source(text: String) -> Source {
    Source { name: "the spec".into(), text }
}

fn erasures(plan: &v1::Plan) -> Vec<String> {
    let disks = plan
        .nodes
        .iter()
        .flat_map(|node| node.formats.iter().map(|it| format!("{}: {it}", node.name)));
    disks.chain(plan.destroys.iter().map(|it| format!("the machine {it}"))).collect()
}

fn refuse(reasons: &[String]) -> Outcome<()> {
    match reasons {
        [] => Ok(()),
        _ => Err(Failure::Failed(format!("Drover refuses it: {}", some_of(reasons, 5)))),
    }
}

/// The `source` of each entry in the `host.files` of a pool and of its nodes.
fn file_sources(pool: &Value) -> impl Iterator<Item = &str> {
    let layers = pool["nodes"].as_array().into_iter().flatten().chain([pool]);
    let files = layers.filter_map(|it| it["host"]["files"].as_array()).flatten();
    files.filter_map(|it| it["source"].as_str())
}

fn pools_of(proposal: &v1::Proposal) -> Vec<(String, Value)> {
    Written::of(&Vec::from_iter(proposal.files.iter().map(|it| source(it.text.clone())))).pools
}

impl Part {
    /// For messages, and for the history.
    fn title(&self, values: &Values) -> String {
        format!("{} {}", self.schema.name, values.text("name")).trim_end().into()
    }

    fn proposal(
        &self,
        values: &Values,
        claim: String,
        is_established: bool,
    ) -> Outcome<Option<v1::Proposal>> {
        let (Some(text), Some(_)) = ((self.write)(values)?, values.known(BASE_DIR.0)) else {
            return Ok(None);
        };
        let invalid = |problems: Vec<Problem>| {
            let errors =
                Vec::from_iter(problems.iter().filter(|it| it.is_error()).map(Problem::one_line));
            Failure::BadInput(some_of(&errors, 10))
        };
        let mut sources = vec![source(text)];
        // A pool may be valid only with the cluster's `defaults`, so the coordinator judges it.
        let folder = PathBuf::from(values.text(BASE_DIR.0));
        match spec_files::complete(sources.clone(), &folder) {
            Ok(spec) => sources = spec.sources,
            Err(problems)
                if !self.is_only_pools || problems.iter().any(|it| it.location().is_none()) =>
            {
                return Err(invalid(problems));
            }
            Err(_) => {
                let pools = Written::of(&sources).pools;
                let names = pools.iter().flat_map(|it| file_sources(&it.1));
                let files =
                    spec_files::only_files(&folder, names).map_err(|it| invalid(vec![it]))?;
                sources.extend(files);
            }
        }
        let is_only_pools = self.is_only_pools;
        Ok(Some(v1::Proposal {
            files: sources
                .into_iter()
                .map(|it| v1::SpecFile { name: it.name, text: it.text })
                .collect(),
            retry: values.json(RETRY.0) == true,
            user: user(),
            claim: Some(v1::Claim { id: claim, is_only_pools, is_established, after: Vec::new() }),
            ..Default::default()
        }))
    }

    pub async fn read(&self, run: &Run, mut state: Values) -> Outcome<Option<Values>> {
        run.seen.lock().await.claims.insert(state.text(ID.0));
        let (_, spec) = run.open(&state).await?;
        state.set(CLUSTER_ID.0, Text, spec.cluster_id.clone());
        (self.refresh)(state, &spec)
    }

    pub async fn plan(
        &self,
        run: &Run,
        prior: Option<&Values>,
        mut next: Values,
        said: &mut Said,
    ) -> Outcome<Values> {
        for name in ["create", "update"] {
            duration(
                name,
                next.json(TIMEOUTS.0)[name].as_str().unwrap_or_default(),
                USUAL_TIMEOUT,
            )?;
        }
        if let Some(prior) = prior {
            (self.keep_equals)(prior, &mut next);
        }
        let (title, mut is_due, mut erased) = (self.title(&next), prior != Some(&next), Vec::new());
        if let Some(old) = prior.map(|it| it.text("name")).filter(|it| {
            next.known("name").is_none_or(|name| name.as_str().unwrap_or_default() != it)
        }) {
            said.warn(
                &format!("Pool {old} stays"),
                format!("A pool with another name is another pool. The machines of {old} keep running, and it stays in the spec with no owner. Nodes that both list move to the new one."),
            );
        }
        let claim = prior.map_or_else(new_claim, |it| Ok(it.text(ID.0)))?;
        match self.proposal(&next, claim, prior.is_some())? {
            Some(proposal) if run.is_configured().await => {
                let (mut client, spec) = run.open(&next).await?;
                let is_unclaimed = |name: &String| spec.pools.iter().any(|it| it.name == *name && it.claim.is_empty());
                for (name, _) in pools_of(&proposal).iter().filter(|it| is_unclaimed(&it.0)) {
                    is_due = true;
                    said.warn(&format!("Terraform takes pool {name} over"), "Once this is applied, take the pool out of any spec file.");
                }
                let (plan, has_new_secret) = preview(run, &mut client, &spec, proposal).await?;
                let status = client.get_status(v1::Query {}).await?.into_inner();
                let is_unfinished = status.typed_phase().is_open() && next.json(REVISION.0) == status.revision;
                // An offline node catches up by itself. A planner's plan checks no node.
                let is_behind = plan.nodes.iter().any(|it| it.checked || !plan.left_to_apply.is_empty());
                let is_felt = !(self.is_only_pools || plan.is_in_force) || is_behind || plan.adopts_nodes || !plan.supplied_pools.is_empty();
                is_due |= is_unfinished || has_new_secret || (plan.has_changes && is_felt);
                if is_due && plan.has_changes {
                    said.warn(&format!("Drover's plan for {title}"), indented(&plan_text::render(&plan, false)));
                }
                if is_due {
                    refuse(&Vec::from_iter(faults(&plan)))?;
                }
                erased = erasures(&plan);
            }
            _ => said.warn(
                &format!("Drover has no plan for {title} yet"),
                "Some of its values are known only during the apply, which checks them. It will format no disk and destroy no machine: \
                 if it would, Terraform stops with an \"inconsistent final plan\", and the next plan names them.",
            ),
        }
        if is_due {
            next.set_unknown(REVISION.0);
            next.set(ERASES.0, Texts, erased);
        }
        if prior.is_none() {
            [ID.0, CLUSTER_ID.0].into_iter().for_each(|it| next.set_unknown(it));
        }
        Ok(next)
    }

    /// The state is true also after a failure.
    pub async fn apply(
        &self,
        run: &Run,
        prior: Option<Values>,
        mut next: Values,
        said: &mut Said,
    ) -> Option<Values> {
        let timeouts = next.json(TIMEOUTS.0);
        let timeout = timeouts[if prior.is_some() { "update" } else { "create" }]
            .as_str()
            .unwrap_or_default();
        let patience = duration("timeouts", timeout, USUAL_TIMEOUT).unwrap_or(USUAL_TIMEOUT);
        let Err(failure) =
            run.within(patience, self.roll_out(run, prior.is_some(), &mut next)).await
        else {
            return Some(next);
        };
        said.fail(&format!("{} has not been rolled out", self.title(&next)), &failure);
        if next.known(REVISION.0).is_none() {
            return prior;
        }
        let is_in_force =
            |spec: &v1::Spec| next.json(REVISION.0).as_u64().is_some_and(|it| it <= spec.revision);
        match run.open(&next).await {
            Ok((_, spec)) if !is_in_force(&spec) => {
                // No state will hold its new claim.
                if prior.is_none()
                    && let Err(failure) = self.destroy(run, &next).await
                {
                    said.fail("Its claim on its pools has not ended", &failure);
                }
                prior
            }
            _ => Some(next),
        }
    }

    async fn roll_out(&self, run: &Run, exists: bool, next: &mut Values) -> Outcome<()> {
        let note = format!("by {}", self.title(next));
        let claim = if exists { next.text(ID.0) } else { new_claim()? };
        let mut proposal = self.proposal(next, claim.clone(), exists)?.unwrap_or_default();
        let own = pools_of(&proposal);
        let _turn = run.turn.lock().await;
        let (plan, applied, cluster_id) = loop {
            let (mut client, spec) = run.open(next).await?;
            if !is_free(&mut client, &note).await? {
                sleep(POLL).await;
                continue;
            }
            let plan = match whole_plan(&mut client, &mut proposal).await {
                Err(_) if rival(&spec, &own, &claim).is_some() => {
                    sleep(RACE).await;
                    whole_plan(&mut client, &mut proposal).await?
                }
                plan => plan?,
            };
            if plan.has_changes && plan.supersedes.as_ref().is_some_and(|it| it.note != note) {
                continue;
            }
            refuse(&Vec::from_iter(faults(&plan)))?;
            let shown = next.json(ERASES.0);
            if let Some(other) = erasures(&plan).iter().find(|it| !mentions(&shown, it)) {
                return Err(Failure::Failed(format!(
                    "it would erase what the plan did not name ({other}); plan again"
                )));
            }
            let request = v1::ApplyRequest {
                proposal: Some(proposal.clone()),
                base_revision: plan.base_revision,
                expect: if erasures(&plan).is_empty() {
                    String::new()
                } else {
                    plan.digest.clone()
                },
                user: user(),
                note: note.clone(),
            };
            match client.apply(request).await {
                Ok(applied) => break (plan, applied.into_inner(), spec.cluster_id),
                // Another run has come first.
                Err(_)
                    if client.get_status(v1::Query {}).await?.get_ref().revision
                        != plan.base_revision => {}
                Err(refusal) => return Err(refusal.into()),
            }
        };
        next.set(ID.0, Text, claim);
        next.set(CLUSTER_ID.0, Text, cluster_id);
        let (mut client, spec) = run.open(next).await?;
        next.set(
            REVISION.0,
            Number,
            if applied.started { applied.revision } else { spec.revision },
        );
        let mut seen = run.seen.lock().await;
        seen.parts.retain(|it| it.files != proposal.files);
        seen.pools.retain(|name| own.iter().all(|it| it.0 != *name));
        drop(seen);
        if !applied.started
            && !client.get_status(v1::Query {}).await?.get_ref().typed_phase().is_open()
        {
            return Ok(());
        }
        let start = Start {
            after: Some(applied.last_event),
            revision: Some(applied.revision),
            rolling_back: false,
            pools: plan.supplied_pools,
        };
        follow(run, client, start).await
    }

    pub async fn destroy(&self, run: &Run, prior: &Values) -> Outcome<()> {
        let (mut client, _) = run.open(prior).await?;
        client.release_pools(v1::Claim { id: prior.text(ID.0), ..Default::default() }).await?;
        Ok(())
    }
}

/// Terraform wraps each line that starts at the margin.
fn indented(text: &str) -> String {
    Vec::from_iter(text.lines().map(|it| format!("  {it}"))).join("\n")
}

/// The claim of another resource on one of these pools.
fn rival<'a>(spec: &'a v1::Spec, own: &[(String, Value)], claim: &str) -> Option<&'a String> {
    let claims =
        spec.pools.iter().filter(|pool| own.iter().any(|it| it.0 == pool.name)).map(|it| &it.claim);
    claims.into_iter().find(|it| !it.is_empty() && *it != claim)
}

/// Terraform plans a resource again during the apply, when another may be making a revision.
async fn current_plan(client: &mut Client, proposal: &mut v1::Proposal) -> Outcome<v1::Plan> {
    loop {
        let before = client.get_status(v1::Query {}).await?.get_ref().revision;
        match whole_plan(client, proposal).await {
            Err(_) if client.get_status(v1::Query {}).await?.get_ref().revision != before => {}
            plan => return plan,
        }
    }
}

/// Also says whether it names a secret that this run sets.
async fn preview(
    run: &Run,
    client: &mut Client,
    spec: &v1::Spec,
    mut proposal: v1::Proposal,
) -> Outcome<(v1::Plan, bool)> {
    let (own, claim) = (pools_of(&proposal), proposal.claim.clone().unwrap_or_default());
    // One in this state is tainted, or is giving the pool up. If it is not, the apply refuses.
    if let Some(rival) = rival(spec, &own, &claim.id) {
        if !run.seen.lock().await.claims.contains(rival) {
            sleep(RACE).await;
        }
        proposal.overwrite = run.seen.lock().await.claims.contains(rival);
    }
    let mut plan = current_plan(client, &mut proposal).await;
    let mut earlier = run.seen.lock().await.parts.clone();
    earlier.retain(|it| it.files != proposal.files);
    if !earlier.is_empty() && plan.as_ref().map_or(true, |it| faults(it).next().is_some()) {
        let mut later =
            v1::Proposal { claim: Some(v1::Claim { after: earlier, ..claim }), ..proposal.clone() };
        plan = current_plan(client, &mut later).await.or(plan);
    }
    let (mut plan, mut seen) = (plan?, run.seen.lock().await);
    plan.refusals.retain(|it| {
        !seen.secrets.iter().any(|name| it.contains(&format!("the secret {name} is not set")))
    });
    let written =
        Written::of(&Vec::from_iter(proposal.files.iter().map(|it| source(it.text.clone()))));
    let all = json!([written.rest, Vec::from_iter(own.iter().map(|it| &it.1))]);
    let has_new_secret = seen.secrets.iter().any(|it| mentions(&all, it));
    if plan.has_changes {
        seen.pools.extend(
            own.into_iter()
                .map(|it| it.0)
                .filter(|name| spec.pools.iter().all(|it| it.name != *name)),
        );
        seen.parts.push(proposal);
    }
    Ok((plan, has_new_secret))
}

/// Whether an apply would supersede no rollout but an earlier one of the same resource.
async fn is_free(client: &mut Client, note: &str) -> Outcome<bool> {
    let status = client.get_status(v1::Query {}).await?.into_inner();
    let revisions = client.list_revisions(v1::Query {}).await?.into_inner().revisions;
    let is_own = revisions.iter().any(|it| it.revision == status.revision && it.note == note);
    match status.typed_phase() {
        RolloutPhase::Paused if !is_own && status.fault => Err(Failure::Failed(format!(
            "revision {} is paused: {}. Resume it or roll it back first",
            status.revision, status.message
        ))),
        RolloutPhase::RollingBack => Ok(false),
        phase => Ok(is_own || !phase.is_open()),
    }
}

/// A coordinator that restarts picks the rollout up again, so this waits for it.
async fn follow(run: &Run, mut client: Client, start: Start) -> Outcome<()> {
    let mut follower = Follower::new(start);
    loop {
        match client.get_status(v1::Query {}).await.map_err(Failure::from) {
            Ok(status) if follower.has_ended(status.get_ref()) => {
                return follower.verdict(status.get_ref()).map(drop).map_err(Failure::Failed);
            }
            Ok(_) => {}
            Err(failure @ Failure::Denied(_)) => return Err(failure),
            Err(_) => client = run.connect().await.unwrap_or(client),
        }
        sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::{PART, SCHEMA};

    #[test]
    fn a_pool_that_needs_the_clusters_section_sends_its_files_too() {
        let files = json!([{"path": "/etc/motd", "source": "Cargo.toml"}]);
        let settings =
            json!({"roles": ["control-plane"], "provision": true, "host": {"files": files}});
        let mut values = Values::of(
            SCHEMA.fields,
            &json!({"name": "p", "base_dir": env!("CARGO_MANIFEST_DIR")}),
        );
        values.set("settings", crate::schema::Type::Any, settings);
        let sent = PART.proposal(&values, "claim".into(), true).ok().flatten().unwrap().files;
        assert!(sent.iter().any(|it| it.text.contains(env!("CARGO_PKG_NAME"))));
    }
}
