//! `plan`, `apply` and `rollback`. All three survey the fleet the same way; `apply` then stores a revision.

mod addon_objects;
pub mod aims;
mod file_diffs;
pub mod forecast;
pub mod intent;
pub mod machines;
mod order;
mod outdated;
mod patch;
pub mod remarks;
pub mod review;
pub mod rows;
mod scope;
mod spec_changes;
mod survey;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::operation::{Snapshot, Work};
use drover_engine::planner::{Management, RolloutState, Skip};
use drover_proto::credentials::Role;
use drover_proto::phase::RolloutPhase;
use drover_proto::text::{one_line, some_of};
use drover_proto::{now, v1};
use drover_spec::owners::{Joined, UNNAMED};
use drover_spec::text::count;
use drover_spec::{Problem, Source};
use tokio::time::{Instant, timeout_at};

use self::intent::{Intent, Ownership};
use self::survey::Survey;
use crate::error::Error;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::state::lock::Writing;
use crate::state::records::{Commit, Revision};
use crate::state::session::Answer;
use crate::term::Coordinator;
use crate::term::view::VIEW_PATIENCE;
use crate::trust::caller::Caller;

pub const CHECK_PATIENCE: Duration = Duration::from_secs(30);
/// An apply that follows its plan at once does not ask every agent twice.
const CHECK_REUSE: Duration = Duration::from_secs(10);

/// What only a node can tell, and so a planner's plan does not.
const LEFT_TO_APPLY: [&str; 4] = [
    "whether each node's kubelet, kernel and runtime accept the settings",
    "whether the running pods still fit, or need a drain",
    "which disks the mounts would choose or format",
    "whether the proof's pod can run",
];

impl Coordinator {
    pub async fn plan(&self, caller: &Caller, proposal: v1::Proposal) -> Result<v1::Plan, Error> {
        let (intent, survey, fleet) = self.survey(caller, &proposal, Duration::ZERO).await?;
        let addons = match &intent {
            Intent::Spec { cluster, .. } if survey.plan.has_changes => {
                addon_objects::Comparison::of(&fleet, cluster)
            }
            _ => None,
        };
        drop((intent, fleet));
        let Survey { mut plan, evictions, passing_refusals, .. } = survey;
        // Terraform's resources take turns, and the apply checks again.
        if proposal.claim.is_some() {
            plan.refusals.retain(|it| !passing_refusals.contains(it));
        }
        if let Some(addons) = addons {
            addons.describe(caller.role != Role::Planner, &mut plan).await?;
        }
        if caller.role == Role::Planner && plan.has_changes {
            plan.left_to_apply = LEFT_TO_APPLY.map(Into::into).into();
        }
        Ok(forecast::complete(self.kubernetes.get().map(|it| &**it), plan, &evictions).await)
    }

    pub async fn apply(
        &self,
        caller: &Caller,
        request: v1::ApplyRequest,
    ) -> Result<v1::ApplyResponse, Error> {
        let mut proposal = request.proposal.clone().unwrap_or_default();
        proposal.user.clone_from(&request.user);
        let author = author(&caller.name, &request.user);
        proposal.claim.iter_mut().for_each(|it| it.after.clear());
        let (intent, survey, mut fleet) = self.survey(caller, &proposal, CHECK_REUSE).await?;
        check_acceptable(&survey.plan, &request)?;
        let owners = intent.new_owners(&fleet)?;
        let store_owners = |fleet: &Fleet, batch: &mut Batch| {
            if let Some(owners) = &owners {
                batch.lifecycle.get_or_insert_with(|| fleet.cluster_record().clone()).owners =
                    owners.clone();
            }
        };
        let last_event = fleet.last_event();
        if survey.plan.has_changes {
            let commit = proposal.commit.as_ref().and_then(Commit::of);
            let origin = Origin { author, note: one_line(request.note.trim()), commit };
            let mut batch = start(&fleet, caller, intent, &survey, origin);
            store_owners(&fleet, &mut batch);
            fleet.commit(batch).await?;
            fleet.forget_planned_configs();
            let unused = fleet.unused_configs();
            if !unused.forgotten_configs.is_empty()
                && let Err(error) = fleet.commit(unused).await
            {
                log::warn!("cannot drop unused configs: {error}");
            }
        } else if owners.is_some() {
            let mut batch = Batch::default();
            store_owners(&fleet, &mut batch);
            fleet.commit(batch).await?;
        }
        Ok(v1::ApplyResponse {
            revision: fleet.rollout().revision,
            started: survey.plan.has_changes,
            last_event,
        })
    }

    /// Returns with the fleet still locked, so that an apply stores exactly what was surveyed.
    async fn survey(
        &self,
        caller: &Caller,
        proposal: &v1::Proposal,
        reuse: Duration,
    ) -> Result<(Intent, Survey, Writing<'_>), Error> {
        let base = self.fleet.lock().await.rollout().revision;
        let author = &author(&caller.name, &proposal.user);
        let intent = self.intent(caller, proposal).await?;
        // Before any node sees the caller's input.
        scope::authorize(&*self.fleet.lock().await, caller, &intent)?;
        let mut answers = HashMap::new();
        if caller.role == Role::Planner {
            self.fleet.lock().await.forget_planned_configs();
        } else {
            if matches!(&intent, Intent::Spec { cluster, .. } if cluster.selects_disks()) {
                self.look_at_all_disks().await;
            }
            answers = survey::ask_agents(&mut *self.fleet.lock().await, &intent, reuse);
        }
        let deadline = Instant::now() + CHECK_PATIENCE;
        let checks = async {
            for answer in answers.values_mut() {
                // An agent that goes away or stays silent is shown as unchecked.
                drop(timeout_at(deadline, answer.wait_for(Option::is_some)).await.map(drop));
            }
        };
        let view = async {
            self.await_view(VIEW_PATIENCE).await;
            if self.fleet.lock().await.outage().is_none() {
                self.look_around().await;
            }
        };
        tokio::join!(checks, view);
        let checked = match &intent {
            Intent::Spec { cluster, .. } if intent.brings_a_spec() => {
                self.check_machines(cluster, caller.role != Role::Planner).await
            }
            _ => Default::default(),
        };
        let no_proof = self.obstacle_to_proof(&answers).await;
        let mut fleet = self.fleet.lock().await;
        if fleet.rollout().revision != base {
            return Err(stale(base, fleet.rollout().revision));
        }
        scope::authorize(&fleet, caller, &intent)?;
        let mut survey = survey::take(&mut fleet, &intent, &answers, checked, proposal.retry);
        if let Intent::Spec { cluster, copy_of, ownership, .. } = &intent {
            survey.plan.warnings.extend(ownership.iter().flat_map(|it| it.warnings.clone()));
            if survey.plan.has_changes
                && copy_of.is_none()
                && intent.brings_a_spec()
                && !proposal.overwrite
                // Terraform has just compared it with the spec in force.
                && proposal.claim.is_none()
            {
                let commit = proposal.commit.as_ref().and_then(Commit::of);
                survey.plan.refusals.extend(outdated::refusal(
                    &fleet,
                    cluster,
                    commit.as_ref(),
                    author,
                ));
            }
            let needs_pod = survey.needs_proof_pod;
            survey.plan.refusals.extend(no_proof.filter(|_| needs_pod && survey.plan.has_changes));
            survey.plan.refusals.extend(self.vault.refusals(fleet.secrets(), cluster));
            if survey.plan.has_changes && intent.brings_a_spec() {
                crate::commands::plan::review::review(
                    &fleet,
                    cluster,
                    survey.upgrades,
                    &mut survey.plan,
                );
                survey.plan.refusals.extend(self.obstacle_to_uploads(&fleet, cluster));
            }
        }
        Ok((intent, survey, fleet))
    }

    /// Tried for one of the nodes whose change may need the proof's pod.
    async fn obstacle_to_proof(&self, answers: &HashMap<String, Answer>) -> Option<String> {
        let image = |answer: &Answer| {
            Some(answer.borrow().as_ref()?.sandbox_image.clone()).filter(|it| !it.is_empty())
        };
        let (node, image) = answers.iter().find_map(|(node, it)| Some((node, image(it)?)))?;
        let is_in_view = self.fleet.lock().await.outage().is_none();
        crate::executor::proof::obstacle(
            self.kubernetes.get().filter(|_| is_in_view)?,
            node,
            &image,
        )
        .await
    }

    async fn intent(&self, caller: &Caller, proposal: &v1::Proposal) -> Result<Intent, Error> {
        if let Some(request) = &proposal.patch {
            return self.intent_to_patch(caller, proposal, request).await;
        }
        let mut proposal = proposal.clone();
        let (sources, copy_of, ownership) = if proposal.rollback {
            let fleet = self.fleet.lock().await;
            let Some(revision) = rollback_target(&fleet, proposal.revision)? else {
                return Ok(Intent::TurnBack);
            };
            (fleet.sources(revision).await?, Some(revision), None)
        } else {
            let before = self.fleet.read().await.cluster_record().owners.clone();
            let Joined { sources, owners, own, warnings } =
                self.join_parts(caller, &proposal).await?;
            if proposal.claim.as_ref().is_some_and(|it| it.is_only_pools) {
                proposal.pools = own;
            }
            (sources, None, Some(Box::new(Ownership { before, owners, warnings })))
        };
        let fleet = self.fleet.lock().await;
        let secrets = scope::secret_versions(&fleet, caller);
        let renewal = fleet.cluster_record().renewal;
        // A stage that was rolled back returns only with its own command.
        let authority = match fleet.section() {
            Some(_) => fleet.authority().cloned(),
            None => fleet.cluster_record().authority().cloned(),
        };
        let etcd_is_apart = fleet.etcd_is_apart();
        let mut patches = patch::pinned(&fleet, copy_of);
        let own_name = fleet
            .cluster_name()
            .filter(|it| copy_of.is_none() && *it != UNNAMED)
            .map(str::to_owned);
        let only = scope::pools(&fleet, caller, &proposal)?;
        drop(fleet);
        let asked_for = proposal.pools.clone();
        let ignores_windows = proposal.now;
        // The way back to a revision stays open, whatever newer rules say of it.
        let load = move |sources: &[Source]| match copy_of {
            Some(_) => drover_spec::load_stored(sources),
            None => drover_spec::load(sources).map(|loaded| loaded.cluster),
        };
        let read = move || match load(&sources) {
            Ok(mut cluster) => {
                if let Some(own) = own_name.filter(|it| *it != cluster.name) {
                    return Err(for_another_cluster(&cluster.name, &own));
                }
                if let Some(name) = asked_for.iter().find(|it| cluster.pool(it).is_none()) {
                    return Err(Error::Invalid(format!("the spec has no pool named {name:?}")));
                }
                if let Some(name) = cluster.unread_sources.first() {
                    return Err(Error::Invalid(format!(
                        "the file {name:?} was not sent with the spec"
                    )));
                }
                patches.retain(|pool, _| cluster.pool(pool).is_some());
                cluster.patches = patches;
                cluster.pin_secrets(&secrets);
                cluster.pin_renewal(renewal);
                cluster.pin_authority(authority.as_ref());
                cluster.pin_etcd(etcd_is_apart.unwrap_or(cluster.asks_for_etcd_apart()));
                Ok(Intent::Spec {
                    meaning: cluster.meaning(),
                    cluster: Arc::new(cluster),
                    sources,
                    copy_of,
                    only,
                    ignores_windows,
                    patching: None,
                    ownership,
                })
            }
            Err(problems) => {
                let errors: Vec<_> =
                    problems.iter().filter(|it| it.is_error()).map(Problem::one_line).collect();
                Err(Error::Invalid(some_of(&errors, 10)))
            }
        };
        tokio::task::spawn_blocking(read).await?
    }
}

/// The revision to apply again, or `None` to turn the current rollout back.
fn rollback_target(fleet: &Fleet, asked: u64) -> Result<Option<u64>, Error> {
    let rollout = fleet.rollout();
    let on_hold = fleet.on_hold().next().is_some();
    if asked == 0 && on_hold {
        return Err(Error::Refused(
            "after a restore, name the revision to go to, or apply a spec".into(),
        ));
    }
    let completed = RolloutPhase::of(rollout) == RolloutPhase::Completed;
    if !completed && !on_hold && (asked == 0 || asked == rollout.fallback) {
        return Ok(None);
    }
    if asked != 0 {
        let known = fleet.revisions().contains_key(&asked).then_some(Some(asked));
        return known.ok_or_else(|| {
            Error::Refused(format!("there is no revision {asked}; see `drover history`"))
        });
    }
    let current = fleet.revisions().get(&rollout.revision).map(|revision| revision.meaning);
    let mut earlier = fleet.revisions().values().rev();
    match earlier.find(|it| it.outcome == RolloutPhase::Completed && Some(it.meaning) != current) {
        Some(revision) => Ok(Some(revision.number)),
        None => Err(Error::Refused(
            "there is no earlier completed revision; apply a spec without the settings to take them off".into(),
        )),
    }
}

fn for_another_cluster(named: &str, own: &str) -> Error {
    Error::Refused(format!(
        "this spec is for the cluster {named}, and this coordinator's is {own}; choose the other with --context, \
         or, to give this one that name, run `drover rename {named}`"
    ))
}

/// `user` is who the caller says is at the keyboard.
fn author(actor: &str, user: &str) -> String {
    match one_line(user.trim()) {
        user if user.is_empty() || user == actor => actor.to_owned(),
        user => format!("{actor} ({user})"),
    }
}

fn stale(base: u64, current: u64) -> Error {
    Error::Refused(format!(
        "the plan was made against revision {base}, and now there is {current}; plan again"
    ))
}

fn check_acceptable(plan: &v1::Plan, request: &v1::ApplyRequest) -> Result<(), Error> {
    if request.base_revision != plan.base_revision {
        return Err(stale(request.base_revision, plan.base_revision));
    }
    if !request.expect.is_empty() && request.expect != plan.digest {
        let now = &plan.digest;
        return Err(Error::Refused(format!(
            "this is not the plan that was reviewed: its digest is {now}, since the spec, the revision in force, \
             or what the nodes must go through is another; review it again"
        )));
    }
    if request.expect.is_empty() && plan.nodes.iter().any(|node| !node.formats.is_empty()) {
        return Err(Error::Refused(
            "there is now a disk to format that the plan did not name; plan again".into(),
        ));
    }
    if request.expect.is_empty() && !plan.destroys.is_empty() {
        return Err(Error::Refused(
            "there is now a machine to destroy that the plan did not name; plan again".into(),
        ));
    }
    let of_nodes = plan.nodes.iter().flat_map(|node| {
        node.problems
            .iter()
            .chain(&node.blockers)
            .map(|problem| format!("{}: {problem}", node.name))
    });
    let reasons: Vec<_> = plan.refusals.iter().cloned().chain(of_nodes).collect();
    if reasons.is_empty() {
        Ok(())
    } else {
        Err(Error::Refused(format!("refused, and nothing was changed: {}", some_of(&reasons, 3))))
    }
}

/// Who applied a spec, why, and from where.
struct Origin {
    author: String,
    note: String,
    commit: Option<Commit>,
}

fn start(fleet: &Fleet, caller: &Caller, intent: Intent, survey: &Survey, origin: Origin) -> Batch {
    let Origin { author, note, commit } = origin;
    let because = if note.is_empty() { String::new() } else { format!(": {note}") };
    let mut batch = Batch::default();
    let current = fleet.rollout();
    // This ends a pause, and would otherwise wait for the nodes of these. What erases stays paused.
    let holds_nodes = |it: &Work| matches!(it, Work::Join(_) | Work::Reboot(_) | Work::Release(_));
    let paused = fleet.operations().open().filter(|it| it.paused && holds_nodes(&it.work));
    for operation in paused.filter(|it| super::operations::may_steer(fleet, caller, it)) {
        fleet.update_operation(&mut batch, operation.resumed(current.revision, now()));
    }
    let Intent::Spec {
        sources, cluster, meaning, copy_of, only, ignores_windows, patching, ..
    } = intent
    else {
        let mut rollout = current.clone();
        rollout.turn_back(format!("rolled back by {author}{because}"), false, now());
        batch.note(&author, "", &format!("is rolling revision {} back", rollout.revision));
        batch.rollout = Some(rollout);
        return batch;
    };
    let number = current.revision + 1;
    let outcome = match current.state {
        _ if !current.is_forward() || copy_of.is_some_and(|copied| copied < current.revision) => {
            Some(RolloutPhase::RolledBack)
        }
        RolloutState::Running | RolloutState::Paused { .. } => Some(RolloutPhase::Superseded),
        RolloutState::Done | RolloutState::Aborted => None,
    };
    if let Some((previous, outcome)) = fleet.revisions().get(&current.revision).zip(outcome) {
        batch.revisions.insert(previous.number, Revision { outcome, ..previous.clone() });
    }
    let copied = copy_of.map(|copied| format!(", a copy of revision {copied}")).unwrap_or_default();
    let pools = only
        .as_ref()
        .map(|it| format!(" to {}", some_of(&Vec::from_iter(it), 5)))
        .unwrap_or_default();
    let what = if patching.is_some() { "a patch as revision" } else { "revision" };
    let hurry = if ignores_windows { " outside the windows" } else { "" };
    batch.note(
        &author,
        "",
        &format!(
            "applied {what} {number}{pools}{hurry}{copied}, which changes {}{because}",
            count(survey.plan.nodes.len(), "node")
        ),
    );
    fleet.keep_enrolled_hardware(&mut batch);
    let section = cluster.kubernetes.as_ref().filter(|it| it.etcd_is_apart && survey.upgrades);
    if let Some(version) = section.and_then(|it| it.version) {
        let name = crate::term::snapshots::named(&format!("before-{version}"));
        fleet.start_operation(&mut batch, &author, Work::Snapshot(Snapshot::before_upgrade(&name)));
    }
    let spec = cluster.clone();
    fleet.add_revision(sources, cluster, meaning, author, &mut batch);
    if patching.is_none() {
        machines::store(fleet, &spec, &survey.machines, &survey.plan, &mut batch);
    }
    if let Some(rollout) = &mut batch.rollout {
        rollout.ignores_windows = ignores_windows;
        rollout.confined_to = caller.pools().cloned();
    }
    if let Some(revision) = batch.revisions.get_mut(&number) {
        let of_original = || fleet.revisions().get(&copy_of?)?.commit.clone();
        revision.commit = commit.or_else(of_original);
        revision.note = note;
        revision.purpose = patching.map(|_| "to patch the nodes".into());
        revision.only = only;
        revision.reached = Some(survey.plan.nodes.iter().map(|it| it.pool.clone()).collect());
    }
    for (name, node) in fleet.nodes() {
        let mut record = node.record().clone();
        let left_out = survey.left_out.get(name);
        if let Some(&Some(had)) = left_out {
            record.kept_secrets = fleet.granted_secrets(name, node, &fleet.config(had.config));
            record.management = Management::Managed { since: number + 1, had };
        } else if survey.adopted.contains(name) {
            record.kept_secrets.clear();
            record.management = Management::Managed { since: number, had: record.state.have };
        } else if record.management == Management::Held {
            record.management = Management::Waiting;
        }
        let disks = survey.disks.get(name).map_or(&[][..], Vec::as_slice);
        record.disks.set(number, disks, current.last_completed());
        record.state.skip =
            record.state.skip.filter(|skip| *skip == Skip::UntilBack || left_out.is_some());
        batch.nodes.extend((record != *node.record()).then(|| (name.clone(), Some(record))));
    }
    batch
}
