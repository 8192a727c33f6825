//! Who may enroll, and as what.

use std::net::IpAddr;
use std::sync::Arc;

use drover_engine::message::{Generation, Version};
use drover_engine::planner::{Management, NodeState};
use drover_proto::text::{error_chain, timestamp};
use drover_proto::{now, v1};
use drover_spec::names::check_node_name;
use drover_spec::{Cluster, Digest, MAX_NODES, NodeConfig};

use super::tokens::UNLIMITED;
use crate::error::Error;
use crate::state::batch::Batch;
use crate::state::facts::tidy;
use crate::state::lock::Writing;
use crate::state::records::{FormerNode, NodeRecord, TokenRecord};
use crate::state::{DROVER, Fleet};
use crate::term::Coordinator;
use crate::trust::pki::RequestedKey;

/// Anyone can cause one, so they make room for each other and push no other event out.
const KEPT_REFUSALS: usize = 200;
const NEW_TOKEN: &str = "get another with `drover token create`";

impl Coordinator {
    pub async fn enroll(
        &self,
        peer: IpAddr,
        request: v1::EnrollRequest,
    ) -> Result<v1::EnrollResponse, Error> {
        let name: String = request.node.chars().take(253).collect();
        let mut fleet = self.fleet.lock().await;
        // Many machines may share an address, so failures there never keep a good token out.
        let outcome = self.admit(&mut fleet, peer, request).await;
        if let Err(error) = &outcome
            && self.enrollment_failures.lock().await.is_worth_recording(peer)
        {
            let mut batch = Batch::default();
            let message = format!("refused an enrollment from {peer}: {}", error_chain(error));
            batch.warn(DROVER, &name, &message);
            let mut record = fleet.cluster_record().clone();
            record.refusals.push(fleet.last_event() + 1);
            let surplus = record.refusals.len().saturating_sub(KEPT_REFUSALS);
            batch.forgotten_events.extend(record.refusals.drain(..surplus));
            batch.lifecycle = Some(record);
            fleet.commit(batch).await?;
        }
        outcome
    }

    async fn admit(
        &self,
        fleet: &mut Writing<'_>,
        peer: IpAddr,
        request: v1::EnrollRequest,
    ) -> Result<v1::EnrollResponse, Error> {
        let name = &request.node;
        let digest = Digest::of(request.token_secret.as_bytes());
        let unknown =
            || Error::Denied(format!("the coordinator does not know this token; {NEW_TOKEN}"));
        let token = fleet.tokens().get(&digest).cloned().ok_or_else(unknown)?;
        if token.expires <= now() {
            return Err(Error::Denied(format!(
                "the token has expired, on {}; {NEW_TOKEN}",
                timestamp(token.expires)
            )));
        }
        if !token.networks.is_empty() && !token.networks.iter().any(|it| it.contains(&peer)) {
            return Err(Error::Denied(format!(
                "the token does not work from {peer}; see `drover token list`"
            )));
        }
        check_node_name(name).map_err(|error| Error::Invalid(error.to_string()))?;
        let key = RequestedKey::from_request(&request.signing_request)?;
        let authority = self.authority();
        let certificate = authority.node(name, &key)?;
        let present = fleet.nodes().get(name).map(|node| node.record().clone());
        let answer = |fleet: &Fleet, generation: Generation| v1::EnrollResponse {
            certificate,
            ca: authority.bundle.clone(),
            coordinator: fleet.meta().coordinator.clone(),
            generation: generation.0,
        };
        if let Some(same) =
            present.as_ref().filter(|record| record.key == key.digest() && record.token == digest)
        {
            // The first answer was lost. A target may have been numbered since, and must not be skipped.
            let pending = u64::from(same.state.order().is_some());
            return Ok(answer(fleet, Generation(same.state.generation.0.saturating_sub(pending))));
        }
        // A name whose certificate has expired, or lost its CA, is still its machine's.
        let can_connect = |record: &NodeRecord| {
            record.certificate_expires > now() && authority.trust.has_ca(&record.issuer)
        };
        let earlier_key =
            RequestedKey::from_request(&request.earlier_signing_request).ok().map(|it| it.digest());
        let is_taken = |record: &NodeRecord| {
            can_connect(record) || (token.node.is_none() && earlier_key != Some(record.key))
        };
        check_token(&token, name, present.as_ref().is_some_and(is_taken))?;
        let others = || {
            fleet
                .nodes()
                .iter()
                .filter(|(other, it)| it.record().token == digest && *other != name)
                .count()
        };
        if let Some(most) = fleet.max_nodes(&token).filter(|most| others() >= *most as usize) {
            return Err(Error::Denied(format!(
                "the token has its limit of {most} nodes; remove those that are gone, or make one with a higher --max-nodes"
            )));
        }
        if present.is_none() && fleet.nodes().len() >= MAX_NODES {
            return Err(Error::Refused(format!(
                "the coordinator holds its limit of {MAX_NODES} nodes"
            )));
        }
        let confirmed = NodeConfig::from_json(&request.confirmed_config).map_err(|error| {
            Error::Invalid(format!("the node's present settings cannot be read: {error}"))
        })?;
        let have = Version { revision: 0, config: confirmed.digest() };
        let facts = tidy(request.facts.unwrap_or_default());
        // Behind NAT or a load balancer, `peer` is not the node's own.
        let mut addresses: Vec<IpAddr> =
            facts.addresses.iter().filter_map(|it| it.parse().ok()).collect();
        addresses.sort_by_key(|it| *it != peer);
        addresses.extend(addresses.is_empty().then_some(peer));
        let (disks, claims) = match (&present, fleet.former().get(name)) {
            (Some(NodeRecord { disks, claims, .. }), _)
            | (None, Some(FormerNode { disks, claims, .. })) => (disks.clone(), claims.clone()),
            (None, None) => Default::default(),
        };
        let generation = present.as_ref().map_or(Generation(0), |record| record.state.generation);
        let mut record = NodeRecord {
            leaving: false,
            key: key.digest(),
            token: digest,
            token_pool: token.pool.clone().or_else(|| present.as_ref()?.token_pool.clone()),
            named_by_token: token.node.is_some(),
            addresses,
            certificate_expires: now() + authority.node_life,
            issuer: authority.trust.current.name.clone(),
            facts,
            management: Management::Waiting,
            state: NodeState {
                cordon: present.as_ref().is_some_and(|it| it.state.cordon),
                hold: present.as_ref().and_then(|it| it.state.hold.clone()),
                ..NodeState::new(generation, have)
            },
            // A reinstalled machine still has its other disks, and their data.
            disks: disks.without_formats(&confirmed.disks),
            claims,
            seeded_from: token.is_for_seed.then_some(peer),
            drain: present.as_ref().and_then(|it| it.drain.clone()),
            offline_since: None,
            treated: None,
            switched_on: None,
            kept_secrets: present.as_ref().map(|it| it.kept_secrets.clone()).unwrap_or_default(),
        };
        fleet.specs().values().try_for_each(|spec| check_claim(spec, &token, name, &record))?;
        // Nobody applies a spec for each machine that such a pool gets.
        let is_automatic = fleet.governing_spec().is_some_and(|spec| {
            let at = spec.place(&record.identity(name)).ok().flatten();
            at.and_then(|at| spec.pools.get(at.pool))
                .is_some_and(|pool| pool.ephemeral || pool.provision.is_some())
        });
        record.management = match &present {
            Some(replaced) => replaced.management,
            None if request.has_kubelet && !is_automatic => Management::Waiting,
            // With no kubelet to disturb, it takes its settings at once, and its Node is born with them.
            None => {
                let completed = fleet.resolver(fleet.rollout().last_completed());
                let since = if completed.place(name, &record).is_some() {
                    completed.revision
                } else {
                    fleet.rollout().revision
                };
                Management::Managed { since, had: have }
            }
        };
        fleet.remember(confirmed);
        let mut batch = Batch::default();
        let what = if present.is_some() {
            "enrolled again, and its old certificate is revoked"
        } else {
            "enrolled"
        };
        batch.note(DROVER, name, &format!("{what} (from {peer})"));
        let has_secrets = |spec: &Arc<Cluster>| {
            spec.place(&record.identity(name)).ok().flatten().is_some_and(|at| {
                spec.pools[at.pool].is_control_plane() || !spec.config(at).secrets.is_empty()
            })
        };
        if token.is_for_seed && fleet.specs().values().any(has_secrets) {
            record.management = Management::Waiting;
            batch.warn(
                DROVER,
                name,
                "came by network boot and would get secrets, so it waits for an apply",
            );
        }
        batch.former.extend(fleet.former().contains_key(name).then(|| (name.clone(), None)));
        let uses_left = token.uses_left - u32::from(token.uses_left != UNLIMITED);
        batch.tokens.push((digest, Some(TokenRecord { uses_left, ..token })));
        batch.nodes.push((name.clone(), Some(record)));
        fleet.commit(batch).await?;
        Ok(answer(fleet, generation))
    }
}

fn check_token(token: &TokenRecord, name: &str, name_is_taken: bool) -> Result<(), Error> {
    Err(Error::Denied(match &token.node {
        _ if token.uses_left == 0 => format!("the token has been used up; {NEW_TOKEN}"),
        Some(node) if node != name => {
            format!("the token is for the node {node}, and this machine is {name}")
        }
        _ if name_is_taken && !token.replace => format!(
            "a node named {name} is already enrolled; to replace it, join with a token from \
             `drover token create --node {name} --replace`, or run `drover node remove {name}` first"
        ),
        _ => return Ok(()),
    }))
}

fn check_claim(
    spec: &Cluster,
    token: &TokenRecord,
    name: &str,
    record: &NodeRecord,
) -> Result<(), Error> {
    let identity = record.identity(name);
    if let Some(own) = &token.pool
        && let Some(other) = spec.pools_listing(&identity).iter().find(|pool| pool.name != *own)
    {
        let other = &other.name;
        return Err(Error::Denied(format!(
            "the token is for pool {own}, and pool {other} lists this name or address"
        )));
    }
    let at = spec.place(&identity).map_err(|error| Error::Refused(error.to_string()))?;
    if token.node.is_none()
        && at.and_then(|at| spec.pools.get(at.pool)).is_some_and(|pool| pool.is_control_plane())
    {
        return Err(Error::Denied(format!(
            "{name} is a control-plane node, which needs a token of its own: `drover token create --node {name}`"
        )));
    }
    Ok(())
}
