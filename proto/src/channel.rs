//! Finds the leading coordinator among some addresses, and connects to it over TLS.

use std::error::Error;
use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use drover_spec::Digest;
use futures::stream::{FuturesUnordered, StreamExt};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Channel, Endpoint};

use crate::SERVER_NAME;
use crate::credentials::{CredentialError, Credentials, der_of, digests_of};
use crate::pinning::PinnedCa;
pub use crate::pinning::{DialError, crypto_provider, install_crypto};
use crate::text::one_line;
use crate::tunnel::Proxy;
use crate::v1::LocateRequest;
use crate::v1::leadership_client::LeadershipClient;

/// How long to wait for a coordinator, and how often to ask whether it is still there.
#[derive(Clone, Copy)]
pub struct Patience {
    connect: Duration,
    ping_interval: Duration,
    ping_timeout: Duration,
}

impl Patience {
    /// Someone is waiting.
    pub const COMMAND: Patience = Patience::seconds(5, 3, 10);
    /// One of thousands. Giving up early on a busy coordinator would only make it busier.
    pub const AGENT: Patience = Patience::seconds(30, 30, 10);

    const fn seconds(connect: u64, ping_interval: u64, ping_timeout: u64) -> Patience {
        Patience {
            connect: Duration::from_secs(connect),
            ping_interval: Duration::from_secs(ping_interval),
            ping_timeout: Duration::from_secs(ping_timeout),
        }
    }
}

pub async fn dial(credentials: &Credentials, patience: Patience) -> Result<Channel, DialError> {
    let unusable = |error: CredentialError| DialError::Credentials(error.to_string());
    let pins = digests_of(&credentials.ca).map_err(unusable)?;
    let certificate = der_of(&credentials.certificate).map_err(unusable)?;
    let key = PrivateKeyDer::from_pem_slice(credentials.key.as_bytes());
    let key = key.map_err(|_| DialError::Credentials("the private key cannot be read".into()))?;
    Dialler { pins, identity: Some((certificate, key)), proxy: credentials.proxy.clone(), patience }
        .find_leader(&credentials.server)
        .await
}

/// Without a client certificate, for enrollment. Nothing is sent before the pin has been checked.
pub async fn dial_pinned(
    servers: &str,
    proxy: Option<Proxy>,
    ca: Digest,
    patience: Patience,
) -> Result<Channel, DialError> {
    Dialler { pins: vec![ca], identity: None, proxy, patience }.find_leader(servers).await
}

struct Dialler {
    pins: Vec<Digest>,
    identity: Option<(CertificateDer<'static>, PrivateKeyDer<'static>)>,
    proxy: Option<Proxy>,
    patience: Patience,
}

enum Found {
    Leader(Channel),
    /// With the leader's address, if it knows one.
    Standby(String),
}

impl Dialler {
    /// Asks all at once, so that one which hangs costs nothing.
    async fn find_leader(&self, servers: &str) -> Result<Channel, DialError> {
        let mut asked: Vec<_> =
            servers.split(',').map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect();
        let mut answers: FuturesUnordered<_> =
            asked.iter().map(|server| self.ask(server.clone())).collect();
        let mut errors = Vec::new();
        let most = 2 * asked.len();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(Found::Leader(channel)) => return Ok(channel),
                Ok(Found::Standby(leader)) => {
                    errors.push(DialError::NoLeader);
                    if !leader.is_empty() && !asked.contains(&leader) && asked.len() < most {
                        answers.push(self.ask(leader.clone()));
                        asked.push(leader);
                    }
                }
                Err(error @ DialError::Address(_)) => return Err(error),
                Err(error) => errors.push(error),
            }
        }
        // What a coordinator said tells more than that another is down.
        errors.sort_by_key(|error| {
            (matches!(error, DialError::Unreachable { .. }), matches!(error, DialError::NoLeader))
        });
        Err(errors.into_iter().next().unwrap_or_else(|| DialError::Address(servers.to_owned())))
    }

    async fn ask(&self, server: String) -> Result<Found, DialError> {
        let address = server.trim_start_matches("https://").trim_end_matches('/');
        // The scheme only tells tonic to add no TLS of its own.
        let endpoint = Endpoint::from_shared(format!("http://{address}")).ok();
        let endpoint = endpoint
            .filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/");
        let endpoint = (endpoint.ok_or_else(|| DialError::Address(server.clone()))?)
            .http2_keep_alive_interval(self.patience.ping_interval)
            .keep_alive_timeout(self.patience.ping_timeout);
        let unreachable =
            |cause: String| DialError::Unreachable { server: address.to_owned(), cause };
        let locate = async {
            // A channel gets one connection. After losing it, the leader has to be found again.
            let mut stream = Some(TokioIo::new(self.handshake(address).await?));
            let once = tower::service_fn(move |_| {
                ready(stream.take().ok_or_else(|| io::Error::other("it was closed")))
            });
            let channel = endpoint
                .connect_with_connector(once)
                .await
                .map_err(|error| unreachable(root_cause(&error)))?;
            let located = LeadershipClient::new(channel.clone()).locate(LocateRequest {}).await;
            let located = located.map_err(|status| unreachable(root_cause(&status)))?.into_inner();
            Ok(if located.leading {
                Found::Leader(channel)
            } else {
                Found::Standby(one_line(&located.leader))
            })
        };
        let silent = |_| unreachable(format!("no answer in {}s", self.patience.connect.as_secs()));
        tokio::time::timeout(self.patience.connect, locate).await.map_err(silent)?
    }

    async fn handshake(&self, address: &str) -> Result<TlsStream<TcpStream>, DialError> {
        let unusable = |error: rustls::Error| DialError::Credentials(error.to_string());
        let verifier = PinnedCa::new(self.pins.clone());
        // Given a choice, the coordinator takes P-384, which costs it several times the CPU.
        let mut provider = crypto_provider();
        provider.kx_groups.retain(|group| group.name() == rustls::NamedGroup::X25519);
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions();
        let config = config
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
        let mut config = match &self.identity {
            Some((certificate, key)) => config
                .with_client_auth_cert(vec![certificate.clone()], key.clone_key())
                .map_err(unusable)?,
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        config.resumption = Resumption::disabled();
        let connect = async {
            let socket = match &self.proxy {
                Some(proxy) => Box::pin(proxy.connect(address)).await?,
                None => TcpStream::connect(address).await?,
            };
            socket.set_nodelay(true)?;
            let name = SERVER_NAME.try_into().map_err(io::Error::other)?;
            let mut stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
            // In TLS 1.3 the server judges our certificate last. Its first bytes, or its alert, are the verdict.
            stream.fill_buf().await?;
            Ok::<_, io::Error>(stream)
        };
        connect.await.map_err(|error| {
            match (verifier.refusal(), error.get_ref().and_then(|it| it.downcast_ref())) {
                (Some(refusal), _) => refusal,
                (None, Some(rustls::Error::AlertReceived(alert))) => {
                    DialError::Rejected(format!("{alert:?}"))
                }
                (None, _) => {
                    DialError::Unreachable { server: address.to_owned(), cause: root_cause(&error) }
                }
            }
        })
    }
}

/// What a failed call says to a person: the coordinator's own words, or what broke the connection.
pub fn describe(status: &tonic::Status) -> String {
    match status.source() {
        Some(source) => format!("the connection to the coordinator failed: {}", root_cause(source)),
        None => status.message().to_owned(),
    }
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |&error| error.source())
        .last()
        .unwrap_or(error)
        .to_string();
    if root.contains("close_notify") { "it was closed at the other end".into() } else { root }
}
