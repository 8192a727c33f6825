//! Dials a coordinator over TLS, trusting only the CA with a known digest.

use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use drover_spec::Digest;
use jiff::Timestamp;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint, Identity};

use crate::SERVER_NAME;
use crate::credentials::{Credentials, der_of};
use crate::text::error_chain;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const KEEP_ALIVE: Duration = Duration::from_secs(30);
pub const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, thiserror::Error)]
pub enum DialError {
    #[error("{0:?} is not an address; write HOST:PORT")]
    Address(String),
    #[error("the credentials cannot be used: {0}")]
    Credentials(String),
    #[error("cannot reach the coordinator at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error(
        "the server is not this cluster's coordinator: its CA is not the pinned one; check the address"
    )]
    ForeignCa,
    #[error(
        "this machine's clock says {now}, but the coordinator's certificate is valid from {not_before} to \
         {not_after}; set the clock"
    )]
    Clock { now: Timestamp, not_before: Timestamp, not_after: Timestamp },
}

/// Call first in `main`, and in tests that use TLS.
pub fn install_crypto() {
    // An error only means that this has run before.
    let _ = provider().install_default();
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but kube and rcgen use it and two providers clash"
)]
fn provider() -> crypto::CryptoProvider {
    let mut provider = crypto::ring::default_provider();
    // X25519 first: the provider's own order costs several times the CPU per handshake.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}

pub async fn dial(credentials: &Credentials) -> Result<Channel, DialError> {
    let ca = der_of(&credentials.ca).map_err(|error| DialError::Credentials(error.to_string()))?;
    let tls = ClientTlsConfig::new()
        .identity(Identity::from_pem(&credentials.certificate, &credentials.key));
    connect(&credentials.server, Digest::of(&ca), tls).await
}

/// Without a client certificate, for enrollment. Nothing is sent before the pin has been checked.
pub async fn dial_pinned(server: &str, ca: Digest) -> Result<Channel, DialError> {
    connect(server, ca, ClientTlsConfig::new()).await
}

async fn connect(server: &str, ca: Digest, tls: ClientTlsConfig) -> Result<Channel, DialError> {
    let address = server.trim().trim_start_matches("https://").trim_end_matches('/');
    let endpoint = Endpoint::from_shared(format!("https://{address}")).ok();
    let endpoint =
        endpoint.filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/");
    let algorithms = provider().signature_verification_algorithms;
    let verifier = Arc::new(PinnedCa { ca, algorithms, refusal: Mutex::default() });
    let endpoint = (endpoint.ok_or_else(|| DialError::Address(server.to_owned()))?)
        .http2_keep_alive_interval(KEEP_ALIVE)
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .tls_config_with_verifier(tls.domain_name(SERVER_NAME), verifier.clone())
        .map_err(|error| DialError::Credentials(error_chain(&error)))?;
    let unreachable = |cause| DialError::Unreachable { server: address.to_owned(), cause };
    match tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect()).await {
        Ok(Ok(channel)) => Ok(channel),
        Ok(Err(error)) => {
            let refusal = verifier.refusal.lock().unwrap_or_else(PoisonError::into_inner).take();
            Err(refusal.unwrap_or_else(|| unreachable(root_cause(&error))))
        }
        Err(_) => Err(unreachable(format!("no answer in {}s", CONNECT_TIMEOUT.as_secs()))),
    }
}

/// What a failed call says to a person: the coordinator's own words, or what broke the connection.
pub fn describe(status: &tonic::Status) -> String {
    match status.source() {
        Some(source) => format!("the connection to the coordinator failed: {}", root_cause(source)),
        None => status.message().to_owned(),
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// Finds the pinned CA in the chain that the server sends, then verifies as usual against it alone.
#[derive(Debug)]
struct PinnedCa {
    ca: Digest,
    algorithms: WebPkiSupportedAlgorithms,
    /// The handshake's error loses its type on the way up, so the reason is kept here.
    refusal: Mutex<Option<DialError>>,
}

impl ServerCertVerifier for PinnedCa {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let refuse = |why| *self.refusal.lock().unwrap_or_else(PoisonError::into_inner) = why;
        let Some(ca) = chain.iter().find(|certificate| Digest::of(certificate) == self.ca) else {
            refuse(Some(DialError::ForeignCa));
            return Err(CertificateError::UnknownIssuer.into());
        };
        let mut roots = RootCertStore::empty();
        roots.add(ca.clone())?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider().into())
            .build()
            .map_err(|_| CertificateError::UnknownIssuer)?;
        verifier.verify_server_cert(leaf, &[], name, ocsp, now).inspect_err(|error| {
            refuse(match error {
                rustls::Error::InvalidCertificate(
                    CertificateError::ExpiredContext { .. }
                    | CertificateError::NotValidYetContext { .. },
                ) => clock_error(leaf, now),
                _ => Some(DialError::ForeignCa),
            });
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn clock_error(leaf: &[u8], now: UnixTime) -> Option<DialError> {
    let (_, certificate) = x509_parser::parse_x509_certificate(leaf).ok()?;
    let time = |seconds| Timestamp::from_second(seconds).ok();
    Some(DialError::Clock {
        now: time(i64::try_from(now.as_secs()).ok()?)?,
        not_before: time(certificate.validity().not_before.timestamp())?,
        not_after: time(certificate.validity().not_after.timestamp())?,
    })
}
