//! Enrollment: trades a token for a certificate.

use std::time::Duration;

use drover_engine::message::Generation;
use drover_proto::channel::{self, DialError, Patience};
use drover_proto::credentials::{self, CredentialError, Credentials, Holder};
use drover_proto::token::Token;
use drover_proto::v1::agent_client::AgentClient;
use drover_proto::v1::enrollment_client::EnrollmentClient;
use drover_proto::v1::{EnrollRequest, Facts, RenewRequest, RenewResponse};
use tokio::time::{Instant, sleep};
use tonic::Code;
use tonic::transport::Channel;

use crate::state::{Identity, StateError, StateFolder};

/// A new machine's clock is usually set within minutes of its first boot.
const CLOCK_PATIENCE: Duration = Duration::from_secs(15 * 60);
const ELECTION_PATIENCE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(1);

pub struct Request {
    pub server: String,
    pub token: Token,
    pub node: String,
    pub facts: Facts,
    pub has_kubelet: bool,
    pub installed: drover_spec::NodeConfig,
    /// How long to keep trying a coordinator that is out of reach, or a wrong clock.
    pub wait: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Joined {
    Enrolled,
    /// The token was not used.
    Already {
        node: String,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{}", channel::describe(.0))]
    Refused(tonic::Status),
    #[error("the coordinator answered with another CA than the token pins")]
    OtherCa,
    #[error(transparent)]
    Credentials(#[from] CredentialError),
    #[error(transparent)]
    State(#[from] StateError),
}

pub async fn join(store: &StateFolder, request: Request) -> Result<Joined, JoinError> {
    if let Some(identity) = working_identity(store, &request).await? {
        store.save_identity(&identity)?;
        return Ok(Joined::Already { node: identity.node });
    }
    let key = store.pending_key()?;
    let earlier = store
        .identity()
        .ok()
        .filter(|it| it.hostname == request.facts.hostname && !store.was_removed(it));
    let enroll = EnrollRequest {
        token_secret: request.token.secret.clone(),
        node: request.node.clone(),
        signing_request: credentials::signing_request(&key)?,
        earlier_signing_request: earlier
            .and_then(|it| credentials::signing_request(&it.credentials.key).ok())
            .unwrap_or_default(),
        facts: Some(request.facts.clone()),
        confirmed_config: store
            .trial()?
            .map_or(request.installed.clone(), |trial| trial.confirmed)
            .to_json(),
        has_kubelet: request.has_kubelet,
    };
    let mut client = EnrollmentClient::new(dial_patiently(&request).await?);
    let answer = client.enroll(enroll).await.map_err(JoinError::Refused)?.into_inner();
    if !credentials::digests_of(&answer.ca)?.contains(&request.token.ca) {
        return Err(JoinError::OtherCa);
    }
    store.save_identity(&Identity {
        node: request.node,
        hostname: request.facts.hostname,
        coordinator: answer.coordinator,
        generation: Generation(answer.generation),
        credentials: Credentials {
            server: request.server,
            ca: answer.ca,
            certificate: answer.certificate,
            key,
        },
    })?;
    store.forget_pending_key()?;
    Ok(Joined::Enrolled)
}

/// The stored identity, if it is this machine's, in this cluster, and not known to be revoked.
/// First-boot scripts run again with tokens that have long expired.
async fn working_identity(
    store: &StateFolder,
    request: &Request,
) -> Result<Option<Identity>, JoinError> {
    let mut identity = match store.identity() {
        Err(StateError::NotEnrolled) => return Ok(None),
        identity => identity?,
    };
    if identity.hostname != request.facts.hostname
        || store.was_removed(&identity)
        || identity.node != request.node
        || !credentials::digests_of(&identity.credentials.ca)?.contains(&request.token.ca)
    {
        return Ok(None);
    }
    let moved = Credentials { server: request.server.clone(), ..identity.credentials.clone() };
    let expired = Holder::from_pem(&moved.certificate)?.not_after < jiff::Timestamp::now();
    let channel = match channel::dial(&moved, Patience::COMMAND).await {
        Err(DialError::Rejected(_)) => return Ok(None),
        Err(DialError::Unreachable { .. }) if expired => return Ok(None),
        Err(DialError::Unreachable { .. } | DialError::NoLeader | DialError::Clock { .. })
            if moved.server == identity.credentials.server =>
        {
            return Ok(Some(identity));
        }
        channel => channel?,
    };
    let signing_request = credentials::signing_request(&moved.key)?;
    match AgentClient::new(channel).renew(RenewRequest { signing_request, in_passing: false }).await
    {
        Ok(renewed) => {
            let RenewResponse { certificate, ca } = renewed.into_inner();
            identity.credentials = Credentials { certificate, ca, ..moved };
            Ok(Some(identity))
        }
        Err(status) if matches!(status.code(), Code::PermissionDenied | Code::Unauthenticated) => {
            Ok(None)
        }
        Err(status) => Err(JoinError::Refused(status)),
    }
}

async fn dial_patiently(request: &Request) -> Result<Channel, DialError> {
    let began = Instant::now();
    let mut said = None;
    loop {
        let error = match channel::dial_pinned(&request.server, request.token.ca, Patience::COMMAND)
            .await
        {
            Ok(channel) => return Ok(channel),
            Err(error) => error,
        };
        let patience = match error {
            DialError::Clock { .. } => request.wait.unwrap_or(CLOCK_PATIENCE),
            DialError::Unreachable { .. } => request.wait.unwrap_or_default(),
            DialError::NoLeader => request.wait.unwrap_or(ELECTION_PATIENCE),
            _ => Duration::ZERO,
        };
        if began.elapsed() >= patience {
            return Err(error);
        }
        if said.replace(std::mem::discriminant(&error)) != Some(std::mem::discriminant(&error)) {
            log::warn!("{error} (trying again for up to {})", humantime::format_duration(patience));
        }
        sleep(RETRY).await;
    }
}
