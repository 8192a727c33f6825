//! Enrollment: trades a token for a certificate.

use std::time::Duration;

use drover_engine::message::Generation;
use drover_proto::channel::{self, DialError, Patience};
use drover_proto::credentials::{self, CredentialError, Credentials, Holder};
use drover_proto::token::Token;
use drover_proto::tunnel::Proxy;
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
    /// The only way to take.
    pub proxy: Option<Proxy>,
    /// The machine's own, for a coordinator that cannot be reached directly.
    pub usual_proxy: Option<Proxy>,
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
    let ways = ways(store, &request);
    if let Some(identity) = working_identity(store, &request, &ways).await? {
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
    let (channel, proxy) = dial_patiently(&request, &ways).await?;
    let mut client = EnrollmentClient::new(channel);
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
            proxy,
        },
    })?;
    store.forget_pending_key()?;
    Ok(Joined::Enrolled)
}

/// Through a proxy, or directly.
type Way = Option<Proxy>;

fn ways(store: &StateFolder, request: &Request) -> Vec<Way> {
    if request.proxy.is_some() {
        return vec![request.proxy.clone()];
    }
    let earlier = store.identity().ok().and_then(|it| it.credentials.proxy);
    let proxies = earlier.into_iter().chain(request.usual_proxy.clone());
    [None].into_iter().chain(proxies.map(Some)).collect()
}

/// The first on which a coordinator answers.
async fn first_way<F: Future<Output = Result<Channel, DialError>>>(
    ways: &[Way],
    dial: impl Fn(Way) -> F,
) -> Result<(Channel, Way), DialError> {
    let mut outcome = Err(DialError::NoLeader);
    for way in ways {
        outcome = dial(way.clone()).await.map(|channel| (channel, way.clone()));
        if !matches!(outcome, Err(DialError::Unreachable { .. })) {
            break;
        }
    }
    outcome
}

/// The stored identity, if it is this machine's, in this cluster, and not known to be revoked.
/// First-boot scripts run again with tokens that have long expired.
async fn working_identity(
    store: &StateFolder,
    request: &Request,
    ways: &[Way],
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
    let dial = |proxy| {
        let credentials = Credentials { proxy, ..moved.clone() };
        async move { channel::dial(&credentials, Patience::COMMAND).await }
    };
    let is_moved = moved.server != identity.credentials.server
        || (request.proxy.is_some() && request.proxy != identity.credentials.proxy);
    let (channel, proxy) = match first_way(ways, dial).await {
        Err(DialError::Rejected(_)) => return Ok(None),
        Err(DialError::Unreachable { .. }) if expired => return Ok(None),
        Err(DialError::Unreachable { .. } | DialError::NoLeader | DialError::Clock { .. })
            if !is_moved =>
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
            identity.credentials = Credentials { certificate, ca, proxy, ..moved };
            Ok(Some(identity))
        }
        Err(status) if matches!(status.code(), Code::PermissionDenied | Code::Unauthenticated) => {
            Ok(None)
        }
        Err(status) => Err(JoinError::Refused(status)),
    }
}

async fn dial_patiently(request: &Request, ways: &[Way]) -> Result<(Channel, Way), DialError> {
    let dial =
        |way| channel::dial_pinned(&request.server, way, request.token.ca, Patience::COMMAND);
    let began = Instant::now();
    let mut said = None;
    loop {
        let error = match first_way(ways, dial).await {
            Ok(found) => return Ok(found),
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
