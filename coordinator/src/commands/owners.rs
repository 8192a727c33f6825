//! Puts one owner's part of the spec together with the pools of the others, and ends claims.

use drover_proto::credentials::Role;
use drover_proto::text::one_line;
use drover_proto::v1;
use drover_spec::Source;
use drover_spec::owners::{Joined, Owner, Owners, Part, join};
use drover_spec::written::Written;

use crate::error::Error;
use crate::state::Fleet;
use crate::state::batch::Batch;
use crate::state::reach::beyond;
use crate::term::Coordinator;
use crate::trust::caller::Caller;

async fn in_force(fleet: &Fleet) -> Result<Vec<Source>, Error> {
    match fleet.revision_in_force() {
        0 => Ok(Vec::new()),
        revision => Ok(fleet.sources(revision).await?),
    }
}

fn join_one(base: &[Source], owners: &Owners, proposal: &v1::Proposal) -> Result<Joined, Error> {
    let files =
        proposal.files.iter().map(|it| Source { name: one_line(&it.name), text: it.text.clone() });
    let (files, claim) = (Vec::from_iter(files), proposal.claim.as_ref());
    if claim.is_none() && owners.is_empty() {
        return Ok(Joined {
            sources: files,
            owners: Owners::new(),
            own: Vec::new(),
            warnings: Vec::new(),
        });
    }
    let own = Written::of(&files);
    let is_free = |name: &String| !matches!(owners.get(name), Some(Owner::Claim(_)));
    let is_established =
        claim.is_some_and(|it| it.is_established) && own.pools.iter().all(|it| is_free(&it.0));
    let part = Part {
        owner: claim.map(|it| Owner::Claim(one_line(&it.id))),
        files: &files,
        is_only_pools: claim.is_some_and(|it| it.is_only_pools),
        takes_over: proposal.overwrite || is_established,
    };
    join(base, owners, &part).map_err(Error::Refused)
}

/// An operator's claims reach no further than their pools.
fn authorize(caller: &Caller, before: &Owners, after: &Owners) -> Result<(), Error> {
    let Some(pools) = caller.pools() else { return Ok(()) };
    match after
        .iter()
        .find(|(name, owner)| before.get(*name) != Some(owner) && !pools.contains(*name))
    {
        Some((name, _)) => Err(beyond(pools, &format!("{name} is another pool"))),
        None => Ok(()),
    }
}

impl Coordinator {
    pub(super) async fn join_parts(
        &self,
        caller: &Caller,
        proposal: &v1::Proposal,
    ) -> Result<Joined, Error> {
        let fleet = self.fleet.read().await;
        let before = fleet.cluster_record().owners.clone();
        let is_alone = proposal.claim.is_none() && before.is_empty();
        let mut base = if is_alone { Vec::new() } else { in_force(&fleet).await? };
        drop(fleet);
        let (proposal, mut owners) = (proposal.clone(), before.clone());
        let work = move || {
            for earlier in proposal.claim.iter().flat_map(|it| &it.after) {
                Joined { sources: base, owners, .. } = join_one(&base, &owners, earlier)?;
            }
            join_one(&base, &owners, &proposal)
        };
        let joined = tokio::task::spawn_blocking(work).await??;
        authorize(caller, &before, &joined.owners)?;
        Ok(joined)
    }

    pub async fn written_spec(&self, caller: &Caller) -> Result<v1::Spec, Error> {
        let fleet = self.fleet.read().await;
        let (sources, owners) = (in_force(&fleet).await?, fleet.cluster_record().owners.clone());
        let (cluster_id, revision) = (fleet.meta().coordinator.clone(), fleet.revision_in_force());
        drop(fleet);
        let written = tokio::task::spawn_blocking(move || Written::of(&sources)).await?;
        let pool = |(name, json): (String, serde_json::Value)| {
            let claim = if let Some(Owner::Claim(id)) = owners.get(&name) {
                id.clone()
            } else {
                String::new()
            };
            v1::WrittenPool { name, json: json.to_string(), claim }
        };
        let rest =
            (caller.role == Role::Admin).then(|| serde_json::Value::from(written.rest).to_string());
        let pools = written.pools.into_iter().map(pool).collect();
        Ok(v1::Spec { cluster_id, revision, rest: rest.unwrap_or_default(), pools })
    }

    pub async fn release_pools(&self, caller: &Caller, id: String) -> Result<String, Error> {
        let mut fleet = self.fleet.lock().await;
        let (mut record, claim, mut batch) =
            (fleet.cluster_record().clone(), Owner::Claim(id), Batch::default());
        for (name, owner) in record.owners.iter_mut().filter(|it| *it.1 == claim) {
            *owner = Owner::Released;
            batch.note(
                &caller.name,
                "",
                &format!("ended Terraform's ownership of pool {name}, which stays as it is"),
            );
        }
        authorize(caller, &fleet.cluster_record().owners, &record.owners)?;
        batch.lifecycle = Some(record);
        fleet.commit(batch).await?;
        Ok("the claim has ended".into())
    }
}
