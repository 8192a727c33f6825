//! Verifies a coordinator against CAs that are known only by their digests.

use std::sync::{Arc, Mutex, PoisonError};

use drover_spec::Digest;
use jiff::Timestamp;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// Finds the pinned CA in the chain that the server sends, then verifies as usual against it alone.
#[derive(Debug)]
pub struct PinnedCa {
    pins: Vec<Digest>,
    algorithms: WebPkiSupportedAlgorithms,
    /// The handshake's error loses its type on the way up, so the reason is kept here.
    refusal: Mutex<Option<DialError>>,
}

impl PinnedCa {
    pub fn new(pins: Vec<Digest>) -> Arc<PinnedCa> {
        let algorithms = crypto_provider().signature_verification_algorithms;
        Arc::new(PinnedCa { pins, algorithms, refusal: Mutex::default() })
    }

    pub fn refusal(&self) -> Option<DialError> {
        self.refusal.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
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
        let Some(ca) =
            chain.iter().find(|certificate| self.pins.contains(&Digest::of(certificate)))
        else {
            refuse(Some(DialError::ForeignCa));
            return Err(CertificateError::UnknownIssuer.into());
        };
        let mut roots = RootCertStore::empty();
        roots.add(ca.clone())?;
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider().into())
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

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but kube and rcgen use it and two providers clash"
)]
pub fn crypto_provider() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // A client sends a key share for its first group, and the provider's own is the costly P-384.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}

/// Call first in `main`, and in tests that use TLS.
pub fn install_crypto() {
    // An error only means that this has run before.
    let _ = crypto_provider().install_default();
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum DialError {
    #[error("{0:?} is not an address; write HOST:PORT, or several with commas between them")]
    Address(String),
    #[error("the credentials cannot be used: {0}")]
    Credentials(String),
    #[error("cannot reach the coordinator at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("no coordinator leads just now; if that lasts, check that etcd has its quorum")]
    NoLeader,
    #[error(
        "the coordinator does not accept this certificate ({0}): it has expired, or its CA is foreign or retired"
    )]
    Rejected(String),
    #[error(
        "the server is not this cluster's coordinator: its CA is not the pinned one; check the address"
    )]
    ForeignCa,
    #[error(
        "this machine's clock says {now}, but the coordinator's certificates are valid from {not_before} to \
         {not_after}; set the clock"
    )]
    Clock { now: Timestamp, not_before: Timestamp, not_after: Timestamp },
}
